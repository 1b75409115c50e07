"""The file format in which a catalog, or a part of one, is cached and shared between processes.

A file holds a CRC-32, the section count, the section lengths, and the sections. The first section
is a pickle (protocol 5), and the others are its out-of-band buffers: the data of its arrays. Loaded
arrays are views of a read-only memory map, so all processes share one copy. The compiled kernels do
no bounds checking on these arrays, so the checksum is verified on every load.

Loading unpickles: use the format only for files that this program wrote.
"""

import mmap
import pickle
import struct
import zlib
from pathlib import Path
from typing import Any

from monitor.filesystem import open_atomic_writer

_ALIGNMENT_BYTES = 64  # one cache line
_INTEGER = struct.Struct("<Q")


def save_for_mapping(path: Path, value: object) -> None:
    """Write the picklable `value` to `path` atomically, for `load_memory_mapped`."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    sections = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
    header = b"".join(map(_INTEGER.pack, [len(sections), *map(len, sections)]))
    chunks: list[bytes | memoryview] = [header]
    offset = _INTEGER.size + len(header)
    for section in sections:
        padding = bytes(-offset % _ALIGNMENT_BYTES)
        chunks += [padding, section]
        offset += len(padding) + len(section)
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    with open_atomic_writer(path) as file:
        file.writelines([_INTEGER.pack(checksum), *chunks])


def load_memory_mapped(path: Path) -> Any:
    """Load the value saved at `path`. Raise ValueError if the file is empty or corrupt."""
    with path.open("rb") as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    checksum, body = data[: _INTEGER.size], data[_INTEGER.size :]
    if not body or checksum != _INTEGER.pack(zlib.crc32(body)):
        raise ValueError(f"{path}: corrupt catalog file (checksum mismatch)")
    (section_count,) = _INTEGER.unpack_from(body)
    lengths = body[_INTEGER.size :][: section_count * _INTEGER.size]
    offset, sections = 2 * _INTEGER.size + len(lengths), []
    for (length,) in _INTEGER.iter_unpack(lengths):
        offset += -offset % _ALIGNMENT_BYTES
        sections.append(data[offset : offset + length])
        offset += length
    return pickle.loads(sections[0], buffers=sections[1:])
