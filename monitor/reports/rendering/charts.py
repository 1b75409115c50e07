"""Lay out timelines and encode heat maps, with a bounded size for any number of exposures."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from monitor.arrays import Float64Array, Int64Array
from monitor.exposures.intervals import compute_covered_lengths, make_intervals
from monitor.exposures.segments import to_datetime
from monitor.reports.inputs.periods import DAY_S, iter_local_dates, local_time_to_posix_ms
from monitor.reports.inputs.time_parser import format_elapsed_time
from monitor.reports.source_view import SourceView

# Layout parameters, set by hand. The minimum sizes keep short exposures visible.
MAX_BAR_COUNT = 240
MIN_BAR_WIDTH_PERCENT, MIN_BAR_HEIGHT_PERCENT = 0.15, 12
MAX_TICK_COUNT = 7
TICK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
HEAT_MAP_RGB_STOPS = np.array([(243, 245, 248), (158, 202, 225), (49, 130, 189), (8, 40, 95)])
_EPSILON = 1e-9


class TimelineBar(NamedTuple):
    """A rectangle, in percent of a timeline row's width and height."""

    left: float
    width: float
    height: float


class TimelineAxis:
    """Maps the selected time of one source to horizontal positions from 0 to 100 percent."""

    def __init__(self, view: SourceView) -> None:
        self._view = view
        self._start_ms = int(view.selected_intervals[0, 0])
        self._end_ms = int(view.selected_intervals[-1, 1])

    def compute_bars(self, intervals: Int64Array, *, normalize: bool = False) -> list[TimelineBar]:
        """Return a bar for each of the disjoint `intervals`, or a histogram if there are too many.

        The histogram has MAX_BAR_COUNT bins. A bar's height is the fraction of its bin that
        `intervals` cover, divided by the largest fraction if `normalize` is set.
        """
        bar_intervals: Int64Array | Float64Array = intervals
        heights = np.ones(len(intervals))
        if len(intervals) > MAX_BAR_COUNT:
            bin_edges = np.linspace(self._start_ms, self._end_ms, MAX_BAR_COUNT + 1)
            bar_intervals = np.column_stack([bin_edges[:-1], bin_edges[1:]])
            bin_width_ms = bin_edges[1] - bin_edges[0]
            heights = compute_covered_lengths(intervals, bar_intervals) / bin_width_ms
            if normalize:
                heights /= heights.max()
        bars = []
        for (start_ms, end_ms), height in zip(
            bar_intervals.tolist(), heights.tolist(), strict=True
        ):
            if height > _EPSILON:
                left, right = self._to_percent(start_ms), self._to_percent(end_ms)
                bars.append(
                    TimelineBar(
                        left=round(min(left, 100 - MIN_BAR_WIDTH_PERCENT), 2),
                        width=round(max(right - left, MIN_BAR_WIDTH_PERCENT), 2),
                        height=round(max(100 * height, MIN_BAR_HEIGHT_PERCENT)),
                    )
                )
        return bars

    def compute_ticks(self) -> list[tuple[float, str]]:
        """Return the position in percent and the label of each tick."""
        min_step_s = (self._end_ms - self._start_ms) / 1000 / MAX_TICK_COUNT
        whole_days_step_s = DAY_S * (int(min_step_s // DAY_S) + 1)
        step_s = next((step for step in TICK_STEPS_S if step >= min_step_s), whole_days_step_s)
        if self._view.wall_clock.is_known:
            ticks = self._iter_wall_clock_ticks(step_s)
        else:
            ticks = self._iter_elapsed_time_ticks(step_s)
        return [
            (round(self._to_percent(time_ms), 2), label)
            for time_ms, label in ticks
            if self._start_ms <= time_ms <= self._end_ms
        ]

    def _iter_elapsed_time_ticks(self, step_s: int) -> Iterator[tuple[int, str]]:
        """Yield (source time in ms, label) at multiples of `step_s` from the first frame."""
        step_ms = 1000 * step_s
        for time_ms in range(self._start_ms // step_ms * step_ms, self._end_ms + 1, step_ms):
            yield time_ms, format_elapsed_time(time_ms, 0)

    def _iter_wall_clock_ticks(self, step_s: int) -> Iterator[tuple[int, str]]:
        """Yield (source time in ms, label) at multiples of `step_s` from each local midnight."""
        wall_clock, timezone = self._view.wall_clock, self._view.query.timezone
        posix_range = wall_clock.to_posix_time(make_intervals([(self._start_ms, self._end_ms)]))
        posix_start_ms, posix_end_ms = int(posix_range[0, 0]), int(posix_range[-1, 1])
        step_ms, step_days = 1000 * step_s, max(step_s // DAY_S, 1)
        time_format = "%H:%M:%S" if step_s < 60 else "%H:%M"
        for day in list(iter_local_dates(posix_start_ms, posix_end_ms, timezone))[::step_days]:
            midnight_ms = local_time_to_posix_ms(day, 0, timezone)
            next_midnight_ms = local_time_to_posix_ms(day, DAY_S, timezone)
            first_ms = midnight_ms + max(posix_start_ms - midnight_ms, 0) // step_ms * step_ms
            stop_ms = min(posix_end_ms + 1, next_midnight_ms - step_ms // 2)
            for posix_ms in range(first_ms, max(stop_ms, first_ms + 1), step_ms):
                local_time = to_datetime(posix_ms).astimezone(timezone)
                if posix_ms == midnight_ms:
                    label = f"{local_time.day} {local_time:%b}"
                else:
                    label = local_time.strftime(time_format)
                intervals, _ = wall_clock.to_source_time(make_intervals([(posix_ms, posix_ms + 1)]))
                if len(intervals):
                    yield int(intervals[0, 0]), label

    def _to_percent(self, time_ms: float) -> float:
        return 100 * (time_ms - self._start_ms) / (self._end_ms - self._start_ms)


def encode_heat_map_png(seconds: Float64Array) -> bytes:
    """Encode (rows, columns) `seconds` as a PNG, on a square-root scale up to their maximum."""
    levels = np.sqrt(seconds / max(seconds.max(), _EPSILON))
    stop_levels = np.linspace(0, 1, len(HEAT_MAP_RGB_STOPS))
    rgb = np.dstack([np.interp(levels, stop_levels, channel) for channel in HEAT_MAP_RGB_STOPS.T])
    buffer = io.BytesIO()
    Image.fromarray(rgb.round().astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()
