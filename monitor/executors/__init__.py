"""Task execution in a process pool or on a Ray cluster."""
