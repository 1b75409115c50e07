"""The video that each file source contains (table `contents`)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from monitor.exposures.source import Source
from monitor.store.core import Store
from monitor.store.sources import get_source_id, read_source
from monitor.video.stream_fingerprint import StreamFingerprint

# Set by hand: containers disagree about the duration of the last frames.
DURATION_TOLERANCE_S = 0.5
# In the field order of VideoContent and StreamFingerprint.
_CONTENT_COLUMNS = (
    "index_key, duration_s, image_digest, stream_digest, head_digest, checksums, byte_count"
)


@dataclass(frozen=True, slots=True)
class VideoContent:
    """A video stream and its presentation, which the container determines."""

    index_key: str  # identifies its frames in the search index
    duration_s: float  # measured
    image_digest: str  # of the first frame, as displayed
    fingerprint: StreamFingerprint

    def is_equivalent_to(self, other: VideoContent) -> bool:
        """Return whether both have the same stream, with the same first frame and duration."""
        return (
            self.fingerprint.digest == other.fingerprint.digest
            and self.image_digest == other.image_digest
            and abs(self.duration_s - other.duration_s) <= DURATION_TOLERANCE_S
        )

    def has_same_stream(self, other: VideoContent) -> bool:
        """Return whether the streams are equal, or one of them continues the other."""
        first, second = self.fingerprint, other.fingerprint
        return first == second or first.is_prefix_of(second) or second.is_prefix_of(first)


def save_content(store: Store, source: Source, content: VideoContent) -> None:
    fingerprint = content.fingerprint
    store.execute(
        f"INSERT OR REPLACE INTO contents (source_id, {_CONTENT_COLUMNS})"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        [
            get_source_id(store, source),
            *(content.index_key, content.duration_s, content.image_digest),
            *(fingerprint.digest, fingerprint.head_digest),
            *(fingerprint.checksums, fingerprint.byte_count),
        ],
    )


def find_content(store: Store, source_key: str) -> VideoContent | None:
    """Return the content of a file source, or None if it is missing or has no fingerprint."""
    rows = store.execute(
        f"SELECT {_CONTENT_COLUMNS} FROM contents WHERE stream_digest NOT NULL"
        " AND source_id = (SELECT id FROM sources WHERE key = ?)",
        [source_key],
    )
    return _parse_content(rows[0]) if rows else None


def find_sources_with_stream(store: Store, content: VideoContent) -> dict[Source, VideoContent]:
    """Return the sources for which `content.has_same_stream` is true, oldest first."""
    rows = store.execute(
        f"SELECT source_id, {_CONTENT_COLUMNS} FROM contents"
        " WHERE head_digest = ? AND stream_digest NOT NULL ORDER BY source_id",
        [content.fingerprint.head_digest],
    )
    contents = ((source_id, _parse_content(row)) for source_id, *row in rows)
    return {
        read_source(store, source_id): stored
        for source_id, stored in contents
        if stored.has_same_stream(content)
    }


def read_measured_duration_s(store: Store, source: Source) -> float:
    """Return the measured duration of a file source, or 0 for a live source."""
    sql = "SELECT duration_s FROM contents WHERE source_id = ?"
    return float(store.query_scalar(sql, [get_source_id(store, source)]) or 0)


def read_index_keys(store: Store) -> dict[str, tuple[str, float]]:
    """Return each file's index key and measured duration in seconds, by source key."""
    rows = store.execute(
        "SELECT key, index_key, contents.duration_s FROM contents JOIN sources ON id = source_id"
    )
    return {key: (index_key, duration_s) for key, index_key, duration_s in rows}


def find_unidentified_sources(store: Store, head_digest: str | None) -> list[Source]:
    """Return the sources of format 1 without a fingerprint whose file starts with `head_digest`.

    A `head_digest` of None selects those whose file has not been read.
    """
    rows = store.execute(
        "SELECT source_id FROM contents WHERE head_digest IS ? AND stream_digest IS NULL",
        [head_digest],
    )
    return [read_source(store, source_id) for (source_id,) in rows]


def save_head_digest(store: Store, source: Source, head_digest: str) -> None:
    """Record how the file of `source` starts, unless `source` already has a fingerprint."""
    store.execute(
        "UPDATE contents SET head_digest = ? WHERE stream_digest IS NULL"
        " AND source_id = (SELECT id FROM sources WHERE key = ?)",
        [head_digest, source.key],
    )


def _parse_content(row: Sequence[Any]) -> VideoContent:
    index_key, duration_s, image_digest, *fingerprint = row
    return VideoContent(index_key, duration_s, image_digest, StreamFingerprint(*fingerprint))
