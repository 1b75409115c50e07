"""The name of a video in records and messages."""

import os

from monitor.urls import redact_url
from monitor.video.suffixes import PLAYLIST_SUFFIXES, VIDEO_SUFFIXES


def get_display_name(location: str) -> str:
    """Return a path or URL with secrets redacted and undecodable bytes escaped."""
    redacted = redact_url(location, file_suffixes={*VIDEO_SUFFIXES, *PLAYLIST_SUFFIXES})
    return os.fsencode(redacted).decode(errors="backslashreplace")
