"""Open the output file of a report or an export."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from monitor.errors import UsageError
from monitor.filesystem import find_standard_stream, open_atomic_writer
from monitor.store.core import STORE_FILE
from monitor.store.decisions import DECISIONS_FILE


@contextmanager
def open_output_file(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for atomic writing, unless its name is that of one of the store's files.

    A standard stream, a pipe or a device cannot be replaced and is written directly.
    """
    if path.name.startswith((STORE_FILE, DECISIONS_FILE)):
        raise UsageError(f"{path}: this file name is reserved for the store; choose another")
    if path.is_dir():
        raise UsageError(f"{path}: is a directory; expected a file path")
    stream_fd = find_standard_stream(path)
    if stream_fd or (path.exists() and not path.is_file()):
        with open(stream_fd or path, "wb", closefd=not stream_fd) as stream:
            yield stream
        return
    resolved_path = path.resolve()
    with ExitStack() as stack:
        try:
            resolved_path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(open_atomic_writer(resolved_path))
        except OSError as error:
            raise UsageError(f"{path}: cannot be written: {error.strerror}") from error
        yield file
