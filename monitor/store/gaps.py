"""The reasons for coverage gaps (table `gaps`).

Source time 0 is the first frame, so a live source has no timeline until that frame arrives. Until
then its gaps are stored in POSIX time, with a UTC offset of 0. The first frame converts them to
negative source times.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from monitor.exposures.gaps import CoverageGap, GapReason
from monitor.exposures.intervals import make_intervals, merge_intervals, subtract_intervals
from monitor.exposures.segments import CoverageSpan, SegmentBatch, to_ms
from monitor.exposures.source import Source
from monitor.store.core import Store
from monitor.store.sources import get_source_id

_GAP_COLUMNS = "start_ms, end_ms, reason, utc_offset_ms"


def append_gaps(store: Store, source_id: int, batch: SegmentBatch) -> None:
    """Store the gaps of `batch`. One that continues a stored gap extends that row.

    The end of an outage is an estimate until video arrives, so stored gaps are first truncated at
    the start of the video in `batch`.
    """
    if video_intervals := batch.list_video_intervals():
        _truncate_gaps(store, source_id, video_intervals[0])
    for gap in batch.gaps:
        if not store.execute(
            "UPDATE gaps SET end_ms = ? WHERE reason = ?"
            " AND id = (SELECT max(id) FROM gaps WHERE source_id = ? AND end_ms = ?) RETURNING 1",
            [gap.end_ms, gap.reason, source_id, gap.start_ms],
        ):
            insert_gaps(store, source_id, [gap])


def insert_gaps(store: Store, source_id: int, gaps: Iterable[CoverageGap]) -> None:
    for gap in gaps:
        sql = f"INSERT INTO gaps (source_id, {_GAP_COLUMNS}) VALUES (?, ?, ?, ?, ?)"
        store.execute(sql, [source_id, *gap])


def delete_gaps(store: Store, source_id: int) -> None:
    store.execute("DELETE FROM gaps WHERE source_id = ?", [source_id])


def save_missing_video_gaps(store: Store, source: Source) -> None:
    """Store the time of the file `source` that has neither a span nor a gap as missing video."""
    source_id = get_source_id(store, source)
    rows = store.execute(
        "SELECT start_ms, end_ms FROM spans WHERE source_id = ?1"
        " UNION ALL SELECT start_ms, end_ms FROM gaps WHERE source_id = ?1",
        [source_id],
    )
    recorded = merge_intervals(make_intervals(rows))
    if end_ms := max([to_ms(source.duration_s or 0), *recorded[-1:, 1].tolist()]):
        missing = subtract_intervals(make_intervals([(0, end_ms)]), recorded).tolist()
        gaps = (CoverageGap(start, end, GapReason.MISSING_VIDEO) for start, end in missing)
        insert_gaps(store, source_id, gaps)


def read_gaps(store: Store, source: Source) -> list[CoverageGap]:
    """Return the gaps of `source` in time order. `source.start_utc` overrides their UTC offsets."""
    rows = store.execute(
        f"SELECT {_GAP_COLUMNS} FROM gaps WHERE source_id = ? ORDER BY start_ms, end_ms, id",
        [get_source_id(store, source)],
    )
    gaps = [_parse_gap(row) for row in rows]
    if source.start_utc:
        return [gap._replace(utc_offset_ms=to_ms(source.start_utc.timestamp())) for gap in gaps]
    return gaps


def find_latest_gap(
    store: Store, source: Source, reason: GapReason | None = None
) -> CoverageGap | None:
    """Return the gap of `source` that ends last, or None. `reason` limits the gaps considered."""
    rows = store.execute(
        f"SELECT {_GAP_COLUMNS} FROM gaps WHERE source_id = ? AND reason = coalesce(?, reason)"
        " ORDER BY end_ms DESC, id DESC LIMIT 1",
        [get_source_id(store, source), reason],
    )
    return _parse_gap(rows[0]) if rows else None


def _truncate_gaps(store: Store, source_id: int, video: CoverageSpan) -> None:
    """End the stored gaps at the start of `video`, and convert those in POSIX time."""
    rows = store.execute(
        f"DELETE FROM gaps WHERE source_id = ? AND end_ms > ? RETURNING {_GAP_COLUMNS}",
        [source_id, video.start_ms],
    )
    gaps = sorted(map(_parse_gap, rows))
    if all(gap.reason is GapReason.STARTING for gap in gaps):
        return  # the first connection succeeded, so monitoring starts at the first frame
    for gap in gaps:
        if gap.utc_offset_ms == 0 and (offset_ms := video.utc_offset_ms):
            gap = CoverageGap(
                gap.start_ms - offset_ms, gap.end_ms - offset_ms, gap.reason, offset_ms
            )
        if gap.start_ms < video.start_ms:
            insert_gaps(store, source_id, [gap._replace(end_ms=min(gap.end_ms, video.start_ms))])


def _parse_gap(row: Sequence[Any]) -> CoverageGap:
    start_ms, end_ms, reason, utc_offset_ms = row
    return CoverageGap(start_ms, end_ms, GapReason(reason), utc_offset_ms)
