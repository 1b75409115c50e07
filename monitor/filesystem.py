"""Directory listing that skips hidden and system entries, and helpers for output files."""

import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from monitor.errors import InputError

# Metadata and recycle-bin directories created by macOS, Synology NAS devices and Windows.
_SYSTEM_NAMES = {"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information"}


def list_directory(directory: Path) -> list[os.DirEntry[str]]:
    """Return the entries of `directory` sorted by name, without dotfiles and system entries."""
    try:
        with os.scandir(directory) as all_entries:
            entries = [
                entry
                for entry in all_entries
                if not entry.name.startswith(".") and entry.name not in _SYSTEM_NAMES
            ]
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}") from error
    return sorted(entries, key=lambda entry: entry.name)


def is_file_with_suffix(path: Path, suffixes: Collection[str]) -> bool:
    """Return whether `path` is a regular file with one of the lower-case `suffixes`.

    A dangling symlink also matches, so that the caller reports it on failing to open it.
    """
    return path.suffix.lower() in suffixes and (path.is_file() or not path.exists())


def find_files(directory: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """Recursively yield the files in `directory` that have one of the lower-case `suffixes`.

    Symlinks to directories are not followed.
    """
    for entry in list_directory(directory):
        path = Path(entry)
        if entry.is_dir(follow_symlinks=False):
            yield from find_files(path, suffixes)
        elif is_file_with_suffix(path, suffixes):
            yield path


def find_standard_stream(path: Path) -> int | None:
    """Return the descriptor, 1 or 2, if `path` refers to standard output or standard error.

    Write to that descriptor instead of opening `path`. Opening /dev/stdout fails if it is a socket,
    as under systemd, or a pipe that belongs to another user.
    """
    for file_descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(file_descriptor)):
                return file_descriptor
    return None


@contextmanager
def atomic_output_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` when the block succeeds.

    If the block raises, the temporary file is deleted and `path` is unchanged. The temporary name
    is hidden and unique, so concurrent writers do not collide. The parent directory must exist.
    """
    temporary_path = path.parent / f".{secrets.token_hex(8)}.partial"
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


@contextmanager
def open_atomic_writer(path: Path, *, fsync: bool = False) -> Iterator[BinaryIO]:
    """Yield a read-write binary file that atomically replaces `path` when the block succeeds.

    With `fsync`, the data reaches the disk before the rename, so that a power failure cannot leave
    a truncated file at `path`.
    """
    with atomic_output_path(path) as temporary_path, temporary_path.open("w+b") as file:
        yield file
        if fsync:
            file.flush()
            os.fsync(file.fileno())
