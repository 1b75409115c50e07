"""Index search: ranking of indexed frames, and scans around the best candidates."""
