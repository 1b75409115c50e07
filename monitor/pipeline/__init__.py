"""Per-frame analysis shared by scan, search and the daemon."""
