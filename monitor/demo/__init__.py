"""Synthetic logos and video clips with exact ground truth, for the demo, tests and benchmarks."""
