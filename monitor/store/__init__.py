"""Persistent storage: the SQLite databases and live snapshots in the data directory."""
