"""Demuxing and decoding of files and live sources into timestamped, upright frames."""
