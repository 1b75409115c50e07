"""Attribution of all uncovered time of a live source to a reason."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Self

from monitor.exposures.gaps import CoverageGap, GapReason, append_gap
from monitor.exposures.segments import CoverageSpan, SegmentBatch, to_ms
from monitor.exposures.source import Source
from monitor.store.core import Store
from monitor.store.coverage import find_latest_span
from monitor.store.gaps import find_latest_gap
from monitor.store.sources import find_source

GAP_UPDATE_INTERVAL_MS = 1000  # how often the stored end of an outage advances; set by hand
# No video is expected in these gaps, so they are extended only when monitoring resumes.
_IDLE_REASONS = frozenset([GapReason.SOURCE_ENDED, GapReason.SHUTDOWN, GapReason.CRASH])


class GapTracker:
    """Produces the gaps that, with the spans, partition one source's timeline up to the present.

    `latest_video` is the last stored interval of decoded video, covered or frozen. `latest_gap` is
    the last stored gap. `get_time` returns POSIX seconds. See `monitor.store.gaps` for the time
    before the first frame.
    """

    def __init__(
        self,
        latest_video: CoverageSpan | None = None,
        latest_gap: CoverageGap | None = None,
        get_time: Callable[[], float] = time.time,
    ) -> None:
        self.latest_video = latest_video
        self._get_time = get_time
        self._resume_reasons: dict[int, GapReason] = {}
        self._unreported_gaps: list[CoverageGap] = []
        # The reason of the gap that is open at `_end_ms`, the end of the recorded timeline.
        self.open_reason: GapReason | None
        records = [record for record in (latest_gap, latest_video) if record]
        if not records:
            self.open_reason = GapReason.STARTING
            self._end_ms, self._utc_offset_ms = to_ms(get_time()), 0
            self._extend_open_gap(self._end_ms)
            return
        latest = max(records, key=lambda record: record.end_ms)
        self._end_ms, self._utc_offset_ms = latest.end_ms, latest.utc_offset_ms or 0
        if latest_gap is None:  # store format version 1 did not record shutdowns
            self.open_reason = GapReason.UNKNOWN
        elif latest is latest_gap and latest_gap.reason is GapReason.SHUTDOWN:
            self.open_reason = GapReason.SHUTDOWN
        else:
            self.open_reason = GapReason.CRASH

    @classmethod
    def from_store(
        cls, store: Store, source: Source, get_time: Callable[[], float] = time.time
    ) -> Self:
        """Continue the stored timeline of `source`, if it has one."""
        if not (stored_source := find_source(store, source.key)):
            return cls(get_time=get_time)
        span = find_latest_span(store, stored_source)
        freeze = find_latest_gap(store, stored_source, GapReason.FROZEN)
        batch = SegmentBatch(spans=[span] if span else [], gaps=[freeze] if freeze else [])
        latest_video = next(reversed(batch.list_video_intervals()), None)
        return cls(latest_video, find_latest_gap(store, stored_source), get_time)

    def add_gaps(
        self,
        batch: SegmentBatch,
        outage_reason: GapReason | None = None,
        resume_reasons: Mapping[int, GapReason] | None = None,
    ) -> SegmentBatch:
        """Return `batch` with the gaps before, between and after its intervals of video.

        Args:
            batch: The next results of the source.
            outage_reason: Why no video follows `batch`, or None if more is expected.
            resume_reasons: The reasons for gaps within a connection, by the source time in ms at
                which each ends. They may arrive before the batch that contains that time.
        """
        self._resume_reasons |= resume_reasons or {}
        if video_intervals := batch.list_video_intervals():
            if self.latest_video is None:
                self._convert_to_source_time(video_intervals[0])
            for interval in video_intervals:
                self._add_video(interval)
        if outage_reason:
            self._record_outage(outage_reason)
        elif self.open_reason is GapReason.STARTING:
            self._record_outage(GapReason.STARTING)
        gaps = [*batch.gaps, *self._unreported_gaps]
        self._unreported_gaps = []
        return replace(batch, gaps=sorted(gaps, key=lambda gap: (gap.start_ms, gap.end_ms)))

    def _convert_to_source_time(self, first_video: CoverageSpan) -> None:
        self._utc_offset_ms = first_video.utc_offset_ms or 0
        self._end_ms -= self._utc_offset_ms
        self._unreported_gaps.clear()
        if self.open_reason is GapReason.STARTING:
            # The first connection succeeded, so monitoring starts at the first frame.
            self._end_ms = first_video.start_ms
            self._extend_open_gap(self._end_ms)

    def _add_video(self, interval: CoverageSpan) -> None:
        resume_reason = self._resume_reasons.pop(interval.start_ms, GapReason.MISSING_VIDEO)
        if interval.start_ms > self._end_ms:
            self.open_reason = self.open_reason or resume_reason
            self._extend_open_gap(interval.start_ms)
        self.latest_video, self.open_reason = interval, None
        self._end_ms, self._utc_offset_ms = interval.end_ms, interval.utc_offset_ms or 0

    def _record_outage(self, reason: GapReason) -> None:
        """Open a gap for `reason` where the video or the previous gap ends, or extend it."""
        now_ms = max(to_ms(self._get_time()) - self._utc_offset_ms, self._end_ms)
        is_idle = reason in _IDLE_REASONS
        if reason is self.open_reason:
            if not is_idle and now_ms - self._end_ms >= GAP_UPDATE_INTERVAL_MS:
                self._extend_open_gap(now_ms)
            return
        reasons = {reason, self.open_reason}
        is_ended_source_idle = GapReason.SOURCE_ENDED in reasons and reasons <= _IDLE_REASONS
        if self.open_reason and not is_ended_source_idle:
            self._extend_open_gap(now_ms)
        self.open_reason = reason
        self._extend_open_gap(self._end_ms if is_idle else now_ms)

    def _extend_open_gap(self, end_ms: int) -> None:
        assert self.open_reason
        gap = CoverageGap(self._end_ms, end_ms, self.open_reason, self._utc_offset_ms)
        append_gap(self._unreported_gaps, gap)
        self._end_ms = end_ms
