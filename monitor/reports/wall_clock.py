"""Convert between source time (milliseconds from the first frame) and POSIX milliseconds."""

from collections.abc import Sequence
from datetime import tzinfo
from itertools import pairwise

import numpy as np

from monitor.arrays import Int64Array
from monitor.exposures.gaps import CoverageGap
from monitor.exposures.intervals import (
    INFINITE_TIME,
    intersect_intervals,
    intersect_with_indices,
    make_intervals,
    merge_intervals,
)
from monitor.exposures.segments import CoverageSpan
from monitor.reports.inputs.time_parser import TimePoint


class WallClockMapping:
    """A piecewise constant offset from source time to POSIX time.

    The offset of each of the sorted `records` applies until the next one starts, so unrecorded time
    has a wall-clock time too. `is_known` is false if no record has an offset.
    """

    def __init__(self, records: Sequence[CoverageSpan | CoverageGap]) -> None:
        offset_by_start_ms: dict[int, int] = {}
        previous_offset_ms = None
        for record in records:
            start_ms, offset_ms = record.start_ms, record.utc_offset_ms
            if offset_ms is not None and offset_ms != previous_offset_ms:
                offset_by_start_ms[start_ms] = previous_offset_ms = offset_ms
        self.is_known = bool(offset_by_start_ms)
        self._offsets_ms = np.array(list(offset_by_start_ms.values()), np.int64)
        edges = [-INFINITE_TIME, *list(offset_by_start_ms)[1:], INFINITE_TIME]
        # The source time in which each offset applies.
        self._offset_intervals = make_intervals(pairwise(edges) if self.is_known else ())

    def to_source_time(self, posix_intervals: Int64Array) -> tuple[Int64Array, Int64Array]:
        """Convert disjoint `posix_intervals` to source time, split where the offset changes.

        Returns the intervals and the index of each in `posix_intervals`.
        """
        intervals, offset_indices, input_indices = intersect_with_indices(
            self._offset_intervals + self._offsets_ms[:, None], posix_intervals
        )
        return intervals - self._offsets_ms[offset_indices, None], input_indices

    def to_posix_time(self, source_intervals: Int64Array) -> Int64Array:
        """Convert `source_intervals` to disjoint POSIX intervals; none if the offset is unknown."""
        intervals, _, indices = intersect_with_indices(source_intervals, self._offset_intervals)
        return merge_intervals(intervals + self._offsets_ms[indices, None])

    def get_offset_ms(self, time_ms: int) -> int | None:
        """Return POSIX time minus source time at the source time `time_ms`, or None if unknown."""
        if not self.is_known:
            return None
        index = np.searchsorted(self._offset_intervals[:, 1], time_ms, side="right")
        return int(self._offsets_ms[index])

    def format_time(self, time_ms: int, timezone: tzinfo) -> str:
        """Format the source time `time_ms` as a date and time if known, else as H:MM:SS.ss."""
        time_ms += self.get_offset_ms(time_ms) or 0
        return TimePoint(time_ms, self.is_known).format_time(timezone)

    def intersect_with(
        self, source_intervals: Int64Array, other_intervals: Int64Array, is_wall_clock: bool
    ) -> Int64Array:
        """Return the parts of `source_intervals` that are inside `other_intervals`.

        `other_intervals` may overlap. They are in POSIX time if `is_wall_clock`, else source time.
        """
        disjoint = merge_intervals(other_intervals)
        if is_wall_clock:
            disjoint = merge_intervals(self.to_source_time(disjoint)[0])
        return intersect_intervals(source_intervals, disjoint)
