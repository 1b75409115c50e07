"""Helpers for observing a `scan` command while it runs."""

import sqlite3
import time
from contextlib import closing, suppress

POLL_INTERVAL_S = 0.02


def wait_until(condition, process):
    """Return the first true result of `condition()`. Fails if `process` exits first."""
    while not (result := condition()):
        assert process.poll() is None, "the process exited before the condition was met"
        time.sleep(POLL_INTERVAL_S)
    return result


def count_checkpoints(data_dir):
    """Return the number of chunk checkpoints, or 0 if the store cannot be read yet."""
    with suppress(sqlite3.Error):
        uri = f"{(data_dir / 'store.sqlite').as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            return connection.execute("SELECT count(*) FROM chunks").fetchone()[0]
    return 0


def list_workers(process):
    """Return the pool workers of `process`, which excludes multiprocessing's resource tracker."""
    return [child for child in process.children() if "spawn_main" in " ".join(child.cmdline())]
