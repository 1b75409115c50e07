"""The index writer, used by both batch scans and the daemon."""

import time
from pathlib import Path
from typing import Self

from monitor.index.directory import TARGET_SHARD_POSTINGS, get_index_directory, merge_small_shards
from monitor.index.postings import PostingBatch
from monitor.index.shard import MAX_FRAMES_PER_SHARD, write_shard

_FLUSH_INTERVAL_S = 30  # set by hand; limits the work that is lost if the process is killed


class IndexWriter:
    """Buffers posting batches, writes them as shards, and merges small shards.

    Merged shards have up to `max_shard_postings` postings. Several writers may share `data_dir`.
    A failed write raises OSError and discards the buffer; the writer remains usable.
    """

    def __init__(
        self, data_dir: Path, model_digest: str, max_shard_postings: int = TARGET_SHARD_POSTINGS
    ) -> None:
        self._data_dir = data_dir
        self._model_digest = model_digest
        self._max_shard_postings = max_shard_postings
        self._buffered_batches: list[PostingBatch] = []
        self._buffered_posting_count = self._buffered_frame_count = 0
        self._last_flush_time_s = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    def add_batch(self, batch: PostingBatch) -> None:
        """Buffer `batch`. Flush at half of `max_shard_postings`, or after _FLUSH_INTERVAL_S."""
        if self._buffered_frame_count + len(batch.frames) > MAX_FRAMES_PER_SHARD:
            self.flush()
        self._buffered_batches.append(batch)
        self._buffered_posting_count += len(batch.words)
        self._buffered_frame_count += len(batch.frames)
        if (
            self._buffered_posting_count > self._max_shard_postings / 2
            or time.monotonic() > self._last_flush_time_s + _FLUSH_INTERVAL_S
        ):
            self.flush()

    def flush(self) -> None:
        """Write the buffered batches as one shard, then merge small shards."""
        batches, self._buffered_batches = self._buffered_batches, []
        self._buffered_posting_count = self._buffered_frame_count = 0
        self._last_flush_time_s = time.monotonic()
        if batches:
            batch = batches[0] if len(batches) == 1 else PostingBatch.concatenate(batches)
            write_shard(get_index_directory(self._data_dir), self._model_digest, batch)
            merge_small_shards(self._data_dir, self._model_digest, self._max_shard_postings)
