"""Convert between source time and SMPTE timecode."""

from dataclasses import replace
from datetime import UTC
from fractions import Fraction

from timecode.timecode import Timecode

from monitor.errors import UsageError
from monitor.exposures.segments import to_ms
from monitor.exposures.source import Source
from monitor.reports.inputs.time_parser import TimePoint

DEFAULT_FRAME_RATE = Fraction(25)  # PAL; used if the source's frame rate is unknown
MIDNIGHT_TIMECODE = "24:00:00:00"


class TimecodeConverter:
    """Converts between seconds, zero-based frame indices and SMPTE timecode for one source."""

    def __init__(self, source: Source) -> None:
        rate = source.timecode_rate or source.frame_rate or DEFAULT_FRAME_RATE
        self.frame_rate = _round_to_timecode_rate(rate)
        # NTSC video without embedded timecode defaults to drop-frame, which tracks real time.
        is_non_drop = source.timecode is not None and not {";", "."} & set(source.timecode)
        self._timecode = Timecode(self.frame_rate, force_non_drop_frame=is_non_drop)
        self.is_drop_frame = self._timecode.drop_frame
        self.first_frame_index = self.parse_timecode(source.timecode or "00:00:00:00")

    def parse_timecode(self, timecode: str) -> int:
        """Return the frame index of `timecode`."""
        return self._timecode.tc_to_frames(timecode.replace(".", ";")) - 1

    def count_frames(self, duration_s: float) -> int:
        """Return the number of frames in `duration_s`, rounded to the nearest."""
        return round(to_ms(duration_s) * self.frame_rate / 1000)

    def format_timecode(self, frame_index: int) -> str:
        """Format `frame_index` as timecode, without wrapping at 24 hours."""
        fields = self._timecode.frames_to_tc(frame_index + 1, skip_rollover=True)
        return self._timecode.tc_to_string(*fields)


def _round_to_timecode_rate(frame_rate: Fraction) -> Fraction:
    """Return the nearest integer rate, or NTSC rate (a multiple of 24 or 30, over 1.001)."""
    integer_rate = Fraction(max(round(frame_rate), 1))
    ntsc_rate = integer_rate * Fraction(1000, 1001)
    has_ntsc_variant = integer_rate % 24 == 0 or integer_rate % 30 == 0
    if has_ntsc_variant and frame_rate < (integer_rate + ntsc_rate) / 2:
        return ntsc_rate
    return integer_rate


def resolve_time_point(point: TimePoint, source: Source) -> TimePoint:
    """Convert a timecode to source time, which may be negative. Other points are not changed.

    The file's embedded timecode sets the origin and drop-frame counting. Without one, the origin
    is 00:00:00:00 and a semicolon in `point` selects drop-frame. Raises UsageError if the timecode
    does not exist at the source's frame rate.
    """
    if not point.timecode:
        return point
    origin = source.timecode or ("00:00:00;00" if ";" in point.timecode else "00:00:00:00")
    converter = TimecodeConverter(replace(source, timecode=origin))
    frame_index = converter.parse_timecode(point.timecode)
    # An overflowing or dropped frame number denotes a frame of another second.
    if converter.format_timecode(frame_index)[:8] != point.timecode[:8]:
        raise UsageError(
            f"{source.name}: timecode {point.timecode} does not exist at "
            f"{float(converter.frame_rate):.5g} fps{' drop-frame' * converter.is_drop_frame}"
        )
    frame_offset = frame_index - converter.first_frame_index
    if source.timecode:
        # Timecode wraps at midnight, so take the day that is nearest to the middle of the file. In
        # a file that is longer than a day, take the first day.
        frames_per_day = converter.parse_timecode(MIDNIGHT_TIMECODE)
        frame_count = round(converter.frame_rate * Fraction(source.duration_s or 0))
        margin = max(frames_per_day - frame_count, 0) // 2
        frame_offset = (frame_offset + margin) % frames_per_day - margin
    return TimePoint(round(1000 * frame_offset / converter.frame_rate), is_wall_clock=False)


def resolve_time_range(
    start: TimePoint, end: TimePoint, source: Source, subject: str
) -> tuple[int, int]:
    """Return `start` and `end` in milliseconds, with timecodes resolved for `source`.

    Raises UsageError, which names `subject`, unless `end` is after `start`.
    """
    start_ms, end_ms = (resolve_time_point(point, source).ms for point in (start, end))
    if end_ms <= start_ms:
        raise UsageError(
            f"{subject}: the end {end.format_time(UTC)} is not after the start "
            f"{start.format_time(UTC)} in {source.name}"
        )
    return start_ms, end_ms
