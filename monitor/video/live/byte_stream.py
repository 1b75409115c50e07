"""File-like adapters that pass downloaded or received bytes to the demuxer."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import repeat

from monitor.video.live.playback_cursor import PacketMarker

_MAX_SKIPPED_BYTES = 1 << 20  # a shorter forward seek reads instead of reconnecting; set by hand


class ByteStream:
    """Reads from an iterator of (bytes, marker of their first packet or None).

    An exception from the iterator is stored in `error` and reported as the end of file, because
    FFmpeg would otherwise continue to read.
    """

    def __init__(self, chunks: Iterator[tuple[bytes, PacketMarker | None]]) -> None:
        self.error: Exception | None = None
        self._chunks = chunks
        self._buffer = memoryview(b"")
        self._buffer_end_offset = 0
        self._markers: deque[tuple[int, PacketMarker]] = deque()  # with each chunk's byte offset

    @classmethod
    def from_chunks(cls, chunks: Iterable[bytes]) -> ByteStream:
        return cls(zip(chunks, repeat(None)))

    def read(self, size: int) -> bytes:
        while not self._buffer:
            try:
                chunk, marker = next(self._chunks)
            except StopIteration:
                return b""
            except Exception as error:
                self.error = error
                return b""
            if marker:
                self._markers.append((self._buffer_end_offset, marker))
            self._buffer_end_offset += len(chunk)
            self._buffer = memoryview(chunk)
        content, self._buffer = self._buffer[:size], self._buffer[size:]
        return bytes(content)

    def pop_marker(self, byte_offset: int | None) -> PacketMarker | None:
        """Return a chunk's marker if the packet at `byte_offset` is the first in that chunk."""
        marker = None
        while self._markers and self._markers[0][0] <= (byte_offset or 0):
            _, marker = self._markers.popleft()
        return marker


class SeekableByteStream(ByteStream):
    """A file of `size` bytes. `read_from_offset` yields its content from a byte offset on."""

    def __init__(self, read_from_offset: Callable[[int], Generator[bytes]], size: int) -> None:
        self._read_from_offset = read_from_offset
        self._size = size
        self._download = read_from_offset(0)
        super().__init__(zip(self._download, repeat(None)))

    def tell(self) -> int:
        return self._buffer_end_offset - len(self._buffer)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        offset += {os.SEEK_SET: 0, os.SEEK_CUR: self.tell(), os.SEEK_END: self._size}[whence]
        while 0 < offset - self.tell() <= _MAX_SKIPPED_BYTES and self.read(offset - self.tell()):
            pass
        if offset != self.tell():
            self.stop_download()
            if offset < self._size and not self.error:
                self._download = self._read_from_offset(offset)
            self._chunks = zip(self._download, repeat(None))
            self._buffer, self._buffer_end_offset = memoryview(b""), offset
        return offset

    def stop_download(self) -> None:
        self._download.close()
