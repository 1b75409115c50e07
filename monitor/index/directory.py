"""The index directory: listing, opening, merging and deleting shards.

Readers take no lock. Merging and deletion by age or source hold the directory's lock file.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from math import inf
from pathlib import Path

from filelock import FileLock

from monitor.errors import UsageError
from monitor.index.postings import POSTING_BYTES, IndexCoverage, IndexExtent, PostingBatch
from monitor.index.shard import (
    MAX_FRAMES_PER_SHARD,
    SHARD_SUFFIX,
    CorruptShardError,
    Shard,
    ShardHeader,
    write_shard,
)

TARGET_SHARD_POSTINGS = 4_000_000
"""64 MB, set by hand. Larger shards are faster to search, but need more memory to merge."""
SHARDS_PER_GROUP = 100
"""Set by hand. Bounds the memory that a search needs to rank frames."""
_MIN_SHARDS_TO_MERGE = 16  # set by hand
_SECONDS_PER_DAY = 86_400


def get_index_directory(data_dir: Path) -> Path:
    return data_dir / "index"


def list_shards(
    data_dir: Path, on_corrupt: Callable[[CorruptShardError], None], size_limit_bytes: float = inf
) -> list[ShardHeader]:
    """Return the headers of the shards smaller than `size_limit_bytes`, for any model.

    The directory is listed repeatedly until no new file appears, and shards that a merge has
    replaced are omitted. A concurrent merge therefore neither hides nor duplicates a posting.
    """
    directory = get_index_directory(data_dir)
    headers: list[ShardHeader] = []
    visited_names: set[str] = set()
    while new_names := {path.name for path in directory.glob(f"*{SHARD_SUFFIX}")} - visited_names:
        visited_names |= new_names
        for name in sorted(new_names):
            try:
                with suppress(FileNotFoundError):
                    if (directory / name).stat().st_size < size_limit_bytes:
                        headers.append(ShardHeader.from_file(directory / name))
            except CorruptShardError as error:
                on_corrupt(error)
    replaced_names = {name for header in headers for name in header.replaced_names}
    return [header for header in headers if header.path.name not in replaced_names]


def load_index_coverage(data_dir: Path, model_digest: str) -> IndexCoverage:
    """Return the intervals indexed with `model_digest`. Corrupt shards are deleted."""
    return IndexCoverage(
        extent
        for header in list_shards(data_dir, _delete_corrupt_shard)
        if header.model_digest == model_digest
        for extent in header.extents
    )


def open_shards(
    data_dir: Path, model_digest: str, on_warning: Callable[[str], None]
) -> Iterator[list[Shard]]:
    """Yield the shards written with `model_digest`, in groups of up to SHARDS_PER_GROUP.

    Each posting is yielded exactly once, even during a concurrent merge. Corrupt shards are
    reported to `on_warning`. Raises UsageError if no shard is usable.
    """
    while True:
        all_headers = list_shards(data_dir, lambda error: on_warning(str(error)))
        headers = [header for header in all_headers if header.model_digest == model_digest]
        if not headers:
            problem = "the index was built with another model" if all_headers else "no index found"
            raise UsageError(f"{data_dir}: {problem}; run `scan --index` to build one")
        # A mapping outlives its file, so map every shard that a merge could delete before yielding
        # any, and retry if one is gone. The others are mapped per group, to stay below the
        # kernel's limit on mappings.
        headers.sort(key=lambda header: header.posting_count)
        small_count = sum(header.posting_count < TARGET_SHARD_POSTINGS / 2 for header in headers)
        small_shards = _open_existing_shards(headers[:small_count])
        if len(small_shards) == small_count:
            break
    for start in range(0, len(headers), SHARDS_PER_GROUP):
        shards, small_shards = small_shards[:SHARDS_PER_GROUP], small_shards[SHARDS_PER_GROUP:]
        shards += _open_existing_shards(headers[start + len(shards) : start + SHARDS_PER_GROUP])
        if shards:
            yield shards


def _open_existing_shards(headers: list[ShardHeader]) -> list[Shard]:
    shards = []
    for header in headers:
        with suppress(FileNotFoundError):
            shards.append(Shard.open(header))
    return shards


def merge_small_shards(
    data_dir: Path, model_digest: str, max_postings: int = TARGET_SHARD_POSTINGS
) -> None:
    """Merge shards under half the size of `max_postings`, once there are _MIN_SHARDS_TO_MERGE.

    Each new shard has up to `max_postings` postings. Merging needs about 60 bytes per posting.
    `open_shards` requires that `max_postings` is at most TARGET_SHARD_POSTINGS.
    """
    with _lock_and_list_shards(data_dir, max_postings / 2 * POSTING_BYTES) as all_headers:
        headers = [header for header in all_headers if header.model_digest == model_digest]
        if len(headers) < _MIN_SHARDS_TO_MERGE:
            return
        for group in _group_for_merging(headers, max_postings):
            if len(group) > 1:
                batch = PostingBatch.concatenate(
                    [Shard.open(header).to_batch() for header in group]
                )
                replaced_names = [header.path.name for header in group]
                write_shard(get_index_directory(data_dir), model_digest, batch, replaced_names)
                for header in group:
                    header.path.unlink()


def delete_live_shards(
    data_dir: Path, before_utc: float, max_total_bytes: float = inf
) -> Iterator[tuple[float, int]]:
    """Delete shards of live footage: before the POSIX time `before_utc`, or over the size limit.

    The oldest are deleted first. Yields each one's end in POSIX seconds and its size in bytes.
    """
    if not get_index_directory(data_dir).is_dir():
        return
    with _lock_and_list_shards(data_dir) as headers:
        shards = sorted(
            (max(extent.end_utc or 0 for extent in header.extents), header.path)
            for header in headers
            if header.extents and all(extent.end_utc for extent in header.extents)
        )
        total_bytes = sum(path.stat().st_size for _, path in shards)
        for end_utc, path in shards:
            if end_utc < before_utc or total_bytes > max_total_bytes:
                size_bytes = path.stat().st_size
                path.unlink()
                total_bytes -= size_bytes
                yield end_utc, size_bytes


def delete_obsolete_shards(data_dir: Path, is_obsolete: Callable[[IndexExtent], bool]) -> None:
    """Delete each shard for which `is_obsolete` is true of every extent."""
    if get_index_directory(data_dir).is_dir():
        with _lock_and_list_shards(data_dir) as headers:
            for header in headers:
                if all(map(is_obsolete, header.extents)):
                    header.path.unlink()


def _delete_corrupt_shard(error: CorruptShardError) -> None:
    error.path.unlink()


@contextmanager
def _lock_and_list_shards(
    data_dir: Path, size_limit_bytes: float = inf
) -> Iterator[list[ShardHeader]]:
    """Hold the directory lock, delete corrupt and replaced shards, and yield the other headers."""
    directory = get_index_directory(data_dir)
    with FileLock(directory / "lock"):
        headers = list_shards(data_dir, _delete_corrupt_shard, size_limit_bytes)
        for name in (name for header in headers for name in header.replaced_names):
            # The name comes from a file, so restrict it to a shard in this directory.
            (directory / Path(name).with_suffix(SHARD_SUFFIX).name).unlink(missing_ok=True)
        yield headers


def _group_for_merging(
    headers: list[ShardHeader], max_postings: int
) -> Iterator[list[ShardHeader]]:
    """Partition `headers` into groups that each fit in one shard.

    A group holds either files or one UTC day of live footage, so retention can delete whole shards.
    """

    def get_utc_day(header: ShardHeader) -> float:
        return (header.extents[-1].end_utc or 0) // _SECONDS_PER_DAY

    for _, day_headers in groupby(sorted(headers, key=get_utc_day), get_utc_day):
        group: list[ShardHeader] = []
        for header in day_headers:
            if (
                sum(member.posting_count for member in [*group, header]) > max_postings
                or sum(member.frame_count for member in [*group, header]) > MAX_FRAMES_PER_SHARD
            ):
                yield group
                group = []
            group.append(header)
        yield group
