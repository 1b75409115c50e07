"""Live sources: connecting, demuxing in a background thread, and wall-clock timing."""
