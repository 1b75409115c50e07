"""Parse and format times: offsets from a source's first frame, timecode or wall-clock times."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, tzinfo
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from monitor.errors import UsageError
from monitor.exposures.segments import to_datetime, to_ms

type DateOrder = Literal["day", "month"] | None
"""The first field of a date such as 01/02/2026, or None if that is unknown."""

_SECONDS_PATTERN = re.compile(r"\d{1,9}(\.\d+)?")
_ELAPSED_TIME_PATTERN = re.compile(r"(?:(\d{1,5}):)?(\d{1,4}):([0-5]\d)(?:[.,](\d+))?")
# SMPTE timecode. A semicolon indicates drop-frame; Adobe Premiere uses it for all separators.
_TIMECODE_PATTERN = re.compile(
    r"([01]?\d|2[0-4])[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d{2,3})", re.ASCII
)
# Groups: first field, separator, second field, third field, time of day.
_DATE_PATTERN = re.compile(r"(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})(?:[T, ]+(.+))?")
# 31 May 2026, 31-May-26 or May 31, 2026, followed by the time of day.
_NAMED_MONTH_PATTERN = re.compile(
    r"(\d{1,2}[ -][a-z]+|[a-z]+ \d{1,2}),?[ -](\d{4}|\d\d)(?![\d:])", re.IGNORECASE
)
# Groups: hours, minutes, seconds, the first letter of AM or PM.
_TIME_OF_DAY_PATTERN = re.compile(
    r"(\d{1,2})(?::([0-5]\d))?(?::([0-5]\d))?\s*(?:([ap])\.?m\.?)?", re.IGNORECASE
)
_VALID_YEARS = range(1900, 3000)  # set by hand
_MAX_SCHEDULE_HOUR = 47  # the last hour of the following day


class TimePoint(NamedTuple):
    """POSIX milliseconds if `is_wall_clock`, else milliseconds from the source's first frame.

    If `timecode` is set, the time depends on the source: use `timecode.resolve_time_point`.
    """

    ms: int  # 0 for a timecode
    is_wall_clock: bool
    timecode: str = ""  # HH:MM:SS:FF or HH:MM:SS;FF

    def is_at_or_before(self, other: TimePoint) -> bool:
        """Compare two points of one time base. False if either is a timecode, which can wrap."""
        return not (self.timecode or other.timecode) and self.ms <= other.ms

    def format_time(self, timezone: tzinfo) -> str:
        """Format a wall-clock time as a date and time in `timezone`, and an offset as H:MM:SS."""
        if self.is_wall_clock:
            return format_local_time(to_datetime(self.ms), timezone)
        return self.timecode or format_elapsed_time(self.ms)


def load_timezone(name: str | None) -> tzinfo:
    """Load the IANA time zone `name`, or the system time zone if `name` is empty."""
    from tzlocal import get_localzone

    try:
        return ZoneInfo(name) if name else get_localzone()
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        problem = f"unknown time zone {name!r}" if name else "cannot detect the system time zone"
        raise UsageError(
            f"{problem}; set --timezone to an IANA name such as Europe/Paris"
        ) from error


def parse_time_point(text: str, timezone: tzinfo, date_order: DateOrder = None) -> TimePoint:
    """Parse seconds, H:MM:SS.ss, a timecode, or a date and time, by default in `timezone`.

    Raises ValueError if `text` is invalid or ambiguous.
    """
    text = text.strip()
    if _SECONDS_PATTERN.fullmatch(text):
        return TimePoint(to_ms(float(text)), is_wall_clock=False)
    if match := _TIMECODE_PATTERN.fullmatch(text):
        return TimePoint(0, False, "{:0>2}:{}:{}{}{}".format(*match.groups()))
    if match := _ELAPSED_TIME_PATTERN.fullmatch(text):
        hours, minutes, seconds, fraction = match.groups()
        # A non-zero MM:SS with at most 24 minutes could also be HH:MM.
        if hours is None and fraction is None and int(minutes) <= 24 and int(minutes + seconds):
            raise ValueError(
                f"ambiguous time {text!r} (minutes or hours); write 0:{text} or {text}:00"
            )
        whole_seconds = 3600 * int(hours or 0) + 60 * int(minutes) + int(seconds)
        return TimePoint(to_ms(float(f"{whole_seconds}.{fraction or 0}")), is_wall_clock=False)
    timestamp = _parse_datetime(text, date_order)
    if timestamp.tzinfo is None:
        timestamp = timestamp.replace(tzinfo=timezone)
        if timestamp.utcoffset() != timestamp.replace(fold=1).utcoffset():
            raise ValueError(
                f"time {text!r} is in a daylight saving transition of {timezone}; "
                f"add the UTC offset, as in {timestamp.isoformat(' ', 'minutes')}"
            )
    return TimePoint(to_ms(timestamp.timestamp()), is_wall_clock=True)


def infer_date_order(texts: Iterable[str]) -> DateOrder:
    """Infer whether the dates in `texts` start with the day or the month, from fields above 12."""
    matches = [
        match for text in texts if (match := _DATE_PATTERN.fullmatch(text)) and len(match[1]) <= 2
    ]
    is_day_first = any(int(match[1]) > 12 for match in matches)
    is_month_first = any(int(match[3]) > 12 for match in matches)
    if is_day_first == is_month_first:
        return None
    return "day" if is_day_first else "month"


def parse_time_of_day(text: str) -> int:
    """Parse `text` as seconds after midnight. As in broadcast schedules, 25:00 is 01:00 next day.

    Raises ValueError if `text` is invalid.
    """
    match = _TIME_OF_DAY_PATTERN.fullmatch(text)
    if not match or int(match[1]) > (12 if match[4] else _MAX_SCHEDULE_HOUR):
        raise ValueError(f"invalid time of day {text!r}; expected HH:MM, such as 18:30")
    hours, minutes, seconds = (int(field or 0) for field in match.groups()[:3])
    if am_or_pm := match[4]:
        hours = hours % 12 + 12 * (am_or_pm.lower() == "p")
    return 3600 * hours + 60 * minutes + seconds


def format_elapsed_time(ms: int, decimals: int = 2) -> str:
    """Format `ms` as H:MM:SS with 0 to 3 `decimals`."""
    seconds, fraction = divmod(round(ms / 10 ** (3 - decimals)), 10**decimals)
    text = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{text}.{fraction:0{decimals}}" if decimals else text


def format_local_time(timestamp: datetime, timezone: tzinfo) -> str:
    """Format `timestamp` in `timezone`, such as 2026-05-31 20:45:00 CEST."""
    return f"{timestamp.astimezone(timezone):%Y-%m-%d %H:%M:%S %Z}"


def _parse_datetime(text: str, date_order: DateOrder) -> datetime:
    """Parse a date with an optional time. The result is naive unless `text` has a UTC offset."""
    if match := _DATE_PATTERN.fullmatch(_convert_month_name(text)):
        year, month, day = _parse_date_fields(match, date_order)
        time_text = (match[5] or "0:00").replace(" UTC", "Z")
        with suppress(ValueError):
            if _TIME_OF_DAY_PATTERN.fullmatch(time_text):
                time_text = format_elapsed_time(1000 * parse_time_of_day(time_text), 0).zfill(8)
            if year in _VALID_YEARS:
                return datetime.fromisoformat(f"{year}-{month:02}-{day:02}T{time_text}")
    raise ValueError(
        f"invalid time {text!r}; expected seconds (95.5), H:MM:SS.ss (0:01:35.5), "
        "a timecode (00:01:35:12) or a date and time (2026-05-31 20:45)"
    )


def _convert_month_name(text: str) -> str:
    """Rewrite a leading date that has an English month name as YYYY-MM-DD."""
    if match := _NAMED_MONTH_PATTERN.match(text):
        year = match[2] if len(match[2]) == 4 else f"20{match[2]}"
        date_text = f"{match[1].replace('-', ' ')} {year}"
        for date_format in ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"):
            with suppress(ValueError):
                return f"{date.strptime(date_text, date_format)}{text[match.end() :]}"
    return text


def _parse_date_fields(match: re.Match[str], date_order: DateOrder) -> tuple[int, int, int]:
    """Return the year, month and day of a `_DATE_PATTERN` match. Dotted dates are day-first."""
    first, second, third = int(match[1]), int(match[3]), int(match[4])
    if len(match[1]) == 4:
        return first, second, third
    year = third + 2000 if len(match[4]) == 2 else third
    if match[2] == "." or first == second:
        date_order = "day"
    date_order = date_order or infer_date_order([match[0]])
    if date_order is None:
        raise ValueError(
            f"ambiguous date {match[0]!r} (day or month first); write "
            f"{year}-{second:02}-{first:02} or {year}-{first:02}-{second:02}"
        )
    return (year, second, first) if date_order == "day" else (year, first, second)
