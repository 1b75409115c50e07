"""The shard file format: an immutable, memory-mapped inverted file from visual words to postings.

A shard has a line with the magic string and the format version, a line of JSON, and four arrays,
each aligned to 64 bytes:

1. the indexed frames;
2. the geometry of the postings, sorted by word;
3. the signatures of the postings, in the same order;
4. the index of each word's first posting.

A search scans the signatures of a logo's words sequentially, and reads the geometry of matches
only. Its SIMD loads may read past the last signature, so that array must not end the file.
"""

import json
import mmap
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from monitor.arrays import StructuredArray, UInt32Array, UInt64Array
from monitor.errors import InputError, UsageError
from monitor.features.quantization import WORD_COUNT
from monitor.filesystem import open_atomic_writer
from monitor.index.postings import (
    INDEXED_FRAME_DTYPE,
    POSTING_GEOMETRY_DTYPE,
    IndexExtent,
    PostingBatch,
)

SHARD_SUFFIX = ".shard"
MAX_FRAMES_PER_SHARD = 1 << 16  # a posting's frame index has 16 bits
_MAGIC = b"logo-monitor index "
_FORMAT_VERSION = 1
_ALIGNMENT_BYTES = 64
_ARRAY_DTYPES: tuple[np.dtype[np.generic], ...] = (
    INDEXED_FRAME_DTYPE,
    POSTING_GEOMETRY_DTYPE,
    np.dtype("<u8"),
    np.dtype("<u4"),
)
# Read limits for corrupt files. Set by hand.
_MAX_MAGIC_LINE_BYTES = 64
_MAX_JSON_LINE_BYTES = 1 << 26


class CorruptShardError(InputError):
    """The shard at `path` has an invalid header, size or word table."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: corrupt index shard; run `scan --index` to rebuild it")
        self.path = path


class _ArraySection(NamedTuple):
    dtype: np.dtype[np.generic]
    start_offset: int  # bytes
    end_offset: int


@dataclass(frozen=True, slots=True)
class ShardHeader:
    """The metadata of the shard at `path`."""

    path: Path
    model_digest: str  # identifies the model that computed the words and signatures
    extents: tuple[IndexExtent, ...]  # in the order of the frames
    posting_count: int
    # File names of the shards merged into this one. They may still exist after a crash.
    replaced_names: tuple[str, ...]
    data_offset: int  # byte offset of the first array

    @property
    def frame_count(self) -> int:
        return sum(extent.frame_count for extent in self.extents)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the header, and validate the file size and the word table against it.

        Raises CorruptShardError, or UsageError if the format version is too new.
        """
        with path.open("rb") as file:
            magic_line = file.readline(_MAX_MAGIC_LINE_BYTES)
            try:
                version = int(magic_line.removeprefix(_MAGIC))
                if version > _FORMAT_VERSION:
                    raise UsageError(
                        f"{path}: written by a newer logo-monitor (index format {version}; this "
                        f"version reads up to {_FORMAT_VERSION}); the file was not modified"
                    )
                fields = json.loads(file.readline(_MAX_JSON_LINE_BYTES))
                header = cls(
                    path,
                    str(fields["vocabulary"]),
                    tuple(IndexExtent.from_json(extent) for extent in fields["extents"]),
                    int(fields["postings"]),
                    tuple(map(str, fields["replaces"])),
                    _align_offset(file.tell()),
                )
                if header.posting_count < 0 or not header.extents:
                    raise ValueError("`postings` is negative or `extents` is empty")
                word_table = header.compute_layout()[-1]
                if word_table.end_offset != os.fstat(file.fileno()).st_size:
                    raise ValueError("the file size does not match the header")
                # Numba kernels index with `word_starts` and do not check bounds.
                file.seek(word_table.start_offset)
                word_starts = np.fromfile(file, word_table.dtype, WORD_COUNT + 1)
                is_sorted = (word_starts[:-1] <= word_starts[1:]).all()
                if word_starts[-1] != header.posting_count or not is_sorted:
                    raise ValueError("`word_starts` does not ascend to the posting count")
            except (ValueError, KeyError, TypeError, OverflowError) as error:
                raise CorruptShardError(path) from error
        return header

    def compute_layout(self) -> list[_ArraySection]:
        """Return the dtype and byte range of each of the four arrays, in file order."""
        lengths = self.frame_count, self.posting_count, self.posting_count, WORD_COUNT + 1
        sections, end_offset = [], self.data_offset
        for dtype, length in zip(_ARRAY_DTYPES, lengths, strict=True):
            start_offset = _align_offset(end_offset)
            end_offset = start_offset + length * dtype.itemsize
            sections.append(_ArraySection(dtype, start_offset, end_offset))
        return sections


@dataclass(frozen=True, slots=True)
class Shard:
    """Read-only views of a memory-mapped shard."""

    header: ShardHeader
    frames: StructuredArray  # (frame_count,) INDEXED_FRAME_DTYPE
    word_starts: UInt32Array  # (WORD_COUNT + 1,) index of each word's first posting
    signatures: UInt64Array  # (posting_count,)
    geometry: StructuredArray  # (posting_count,) POSTING_GEOMETRY_DTYPE

    @classmethod
    def open(cls, header: ShardHeader) -> Self:
        """Memory-map the shard that `header` describes. The result holds no file descriptor."""
        with header.path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        content = np.frombuffer(mapping, np.uint8)
        frames, geometry, signatures, word_starts = (
            content[start:end].view(dtype) for dtype, start, end in header.compute_layout()
        )
        return cls(header, frames, word_starts, signatures, geometry)

    def to_batch(self) -> PostingBatch:
        words = np.repeat(np.arange(WORD_COUNT, dtype=np.uint16), np.diff(self.word_starts))
        return PostingBatch(self.header.extents, self.frames, words, self.signatures, self.geometry)


def write_shard(
    directory: Path, model_digest: str, batch: PostingBatch, replaced_names: Sequence[str] = ()
) -> None:
    """Write `batch` atomically to a new, randomly named shard in `directory`."""
    word_order = np.argsort(batch.words, kind="stable")
    word_starts = np.concatenate([[0], np.cumsum(np.bincount(batch.words, minlength=WORD_COUNT))])
    fields = {
        "vocabulary": model_digest,
        "extents": [extent.to_json() for extent in batch.extents],
        "postings": len(word_order),
        "replaces": list(replaced_names),
    }
    arrays = (
        batch.frames,
        batch.geometry.take(word_order),
        batch.signatures[word_order],
        word_starts,
    )
    directory.mkdir(parents=True, exist_ok=True)
    with open_atomic_writer(directory / f"{uuid.uuid4().hex}{SHARD_SUFFIX}", fsync=True) as file:
        file.write(b"%s%d\n%s\n" % (_MAGIC, _FORMAT_VERSION, json.dumps(fields).encode()))
        for array, dtype in zip(arrays, _ARRAY_DTYPES, strict=True):
            file.write(bytes(_align_offset(file.tell()) - file.tell()))
            file.write(np.ascontiguousarray(array, dtype).view(np.uint8).data)


def _align_offset(offset: int) -> int:
    """Round `offset` up to a multiple of _ALIGNMENT_BYTES."""
    return -(-offset // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
