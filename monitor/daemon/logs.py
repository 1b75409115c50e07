"""Logging for all daemon processes: one line per message on stderr, with URLs redacted."""

import logging
import os
import sys
import threading
import time

from monitor.urls import redact_text

# The level prefixes of sd-daemon(3).
_SYSLOG_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Escape control characters, so that source names and server responses cannot inject log
        # lines or terminal escape sequences.
        text = "".join(
            character if character.isprintable() else repr(character)[1:-1]
            for character in record.getMessage()
        )
        if record.exc_info:
            text += "\n" + self.formatException(record.exc_info)
        if "JOURNAL_STREAM" in os.environ:  # journald adds the timestamp and parses the prefix
            return f"<{_SYSLOG_PRIORITIES[record.levelno]}>{redact_text(text)}"
        timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        return f"{timestamp} {record.levelname.lower()}: {redact_text(text)}"


def configure_logging() -> None:
    """Log this package from INFO, other libraries from WARNING, and uncaught exceptions."""
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log = logging.getLogger("monitor")
    log.setLevel(logging.INFO)
    sys.excepthook = lambda *exc_info: log.critical("uncaught exception", exc_info=exc_info)
    threading.excepthook = lambda arguments: log.critical(
        "uncaught exception", exc_info=arguments.exc_value
    )
