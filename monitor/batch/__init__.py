"""Batch processing of video files and images."""
