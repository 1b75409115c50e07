"""Accuracy evaluation on a labelled dataset of images or clips."""
