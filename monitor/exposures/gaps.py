"""Coverage gaps: the intervals of a source that were not analysed, each with its reason."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import NamedTuple


class GapReason(StrEnum):
    """Why an interval is not covered. The values appear in the store, in events and in exports."""

    FROZEN = auto()
    """The image did not change for longer than `frozen_after_s`."""
    MISSING_VIDEO = auto()
    """Frames were missing or undecodable, or the timestamps were discontinuous."""
    STARTING = auto()
    """The daemon was connecting to the source for the first time."""
    SOURCE_LOST = auto()
    """A live source was unreachable or sent no frames."""
    SOURCE_ENDED = auto()
    """A recording or an event had been played to its end."""
    OVERLOAD = auto()
    """Queued packets were dropped to reduce the lag."""
    WORKER_FAILURE = auto()
    """The source's worker process exited or was unresponsive."""
    STORE_FULL = auto()
    """Analysis was paused because the store was not writable and the result buffer was full."""
    RELOAD = auto()
    """The source's connection settings or exposure rules changed."""
    SHUTDOWN = auto()
    """The daemon was stopped, or the source was removed from its configuration."""
    CRASH = auto()
    """The daemon had exited without a shutdown."""
    EXPIRED = auto()
    """The results were deleted under `record_retention_days`."""

    # The remaining reasons are derived when the store is read.
    NOT_ENROLLED = auto()
    """The video was analysed, but not for this brand."""
    NOT_MONITORED = auto()
    """The time is before a live source's first record or after its last."""
    UNKNOWN = auto()
    """No reason is stored, as in a store of format version 1."""


class CoverageGap(NamedTuple):
    """An interval [start_ms, end_ms) on the source's timeline that was not analysed."""

    start_ms: int
    end_ms: int
    reason: GapReason
    utc_offset_ms: int | None = None  # POSIX time minus source time

    def is_continuation_of(self, previous: CoverageGap) -> bool:
        """Return whether this gap starts at the end of `previous` and has the same reason."""
        return (self.start_ms, self.reason) == (previous.end_ms, previous.reason)


def append_gap(gaps: list[CoverageGap], gap: CoverageGap) -> None:
    """Append `gap` to `gaps`, or extend the last element if `gap` continues it."""
    if gaps and gap.is_continuation_of(gaps[-1]):
        gaps[-1] = gaps[-1]._replace(end_ms=gap.end_ms)
    else:
        gaps.append(gap)


def format_freeze_warnings(gaps: Iterable[CoverageGap]) -> tuple[str, ...]:
    """Return a warning to be prefixed with the file name, if any of its `gaps` is frozen."""
    if frozen_ms := sum(
        gap.end_ms - gap.start_ms for gap in gaps if gap.reason is GapReason.FROZEN
    ):
        return (f"{frozen_ms / 1000:.1f} s of frozen video are not counted; see `frozen_after_s`",)
    return ()
