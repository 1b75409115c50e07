"""Open the store of a data directory, for any number of readers and writers and one daemon.

SQLite serializes the writers' transactions. Two lock files control access between processes: every
writer shares `store.lock`, which a writer opened with `is_exclusive` locks exclusively, and the
daemon also holds `daemon.lock`. The operating system releases a lock if its process dies.
"""

import fcntl
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from monitor.store.database import SCHEMA_DIRECTORY, Database, DatabaseSchema, StoreError
from monitor.video.display_name import get_display_name

STORE_FILE = "store.sqlite"
_SCHEMA = DatabaseSchema(int.from_bytes(b"LMst"), SCHEMA_DIRECTORY, [get_display_name])
# How long a writer waits for an exclusive operation to finish. Set by hand.
SHARED_LOCK_TIMEOUT_S = 10
_LOCK_POLL_INTERVAL_S = 0.02


class StoreInUseError(StoreError):
    """Another process holds a lock that conflicts with the requested access."""


class Store(Database):
    """The database of sources, coverage and exposures. Close it, or use it in a `with` block.

    It is writable only if it is given `release_locks`, which it calls on close.
    """

    def __init__(
        self,
        data_dir: Path,
        release_locks: Callable[[], None] | None,
        *,
        check_integrity: bool = True,
    ) -> None:
        super().__init__(
            data_dir / STORE_FILE,
            _SCHEMA,
            writable=release_locks is not None,
            check_integrity=check_integrity,
        )
        self.data_dir = data_dir
        self._release_locks = release_locks

    def close(self) -> None:
        super().close()
        if self._release_locks:
            self._release_locks()


def open_writer(data_dir: Path, *, is_daemon: bool = False, is_exclusive: bool = False) -> Store:
    """Create or migrate the store in `data_dir`, and open it for writing.

    Raises StoreInUseError if `is_daemon` and another daemon has the store open, or if
    `is_exclusive` and any other writer has.
    """
    locks = ExitStack()
    try:
        try:
            data_dir.mkdir(parents=True, exist_ok=True)
            if is_daemon:
                _acquire_lock(locks, data_dir / "daemon.lock", fcntl.LOCK_EX)
            operation = fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH
            _acquire_lock(locks, data_dir / "store.lock", operation)
        except OSError as error:
            message = f"{data_dir}: cannot be used as the data directory: {error.strerror}"
            raise StoreError(message) from error
        return Store(data_dir, locks.close)
    except BaseException:
        locks.close()
        raise


def open_existing_writer(data_dir: Path, *, is_exclusive: bool = False) -> Store:
    """Like `open_writer`, but raise StoreError instead of creating a store."""
    require_store(data_dir)
    return open_writer(data_dir, is_exclusive=is_exclusive)


def open_reader(data_dir: Path, *, check_integrity: bool = True) -> Store:
    """Open the store in `data_dir` read-only.

    `check_integrity` reads the whole file, so disable it when reopening for each request.
    """
    require_store(data_dir)
    return Store(data_dir, None, check_integrity=check_integrity)


def require_store(data_dir: Path) -> None:
    """Raise StoreError unless `data_dir` contains a store."""
    if not (data_dir / STORE_FILE).is_file():
        raise StoreError(f"{data_dir}: no store found; create one with `scan --data-dir` or `run`")


def _acquire_lock(locks: ExitStack, path: Path, operation: int) -> None:
    """Lock `path` until `locks` is closed. Only the `operation` LOCK_SH waits for the lock."""
    file = locks.enter_context(path.open("ab"))
    deadline = time.monotonic() + (SHARED_LOCK_TIMEOUT_S if operation == fcntl.LOCK_SH else 0)
    while True:
        try:
            return fcntl.flock(file, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                message = f"{path.parent}: in use by another logo-monitor process; stop it first"
                raise StoreInUseError(message) from None
            time.sleep(_LOCK_POLL_INTERVAL_S)
