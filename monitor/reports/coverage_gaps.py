"""Divide the uncovered part of a source's selected time by reason."""

from collections.abc import Iterator
from typing import NamedTuple

from monitor.arrays import Int64Array
from monitor.exposures.gaps import GapReason
from monitor.exposures.intervals import intersect_intervals, subtract_intervals
from monitor.reports.source_view import SourceView


class GapGroup(NamedTuple):
    """The coverage gaps of one source that have the same reason and brands."""

    reason: GapReason
    intervals: Int64Array  # (n, 2) disjoint and non-empty, in milliseconds of source time
    brands: list[str] | None = None  # sorted; None if no brand is covered in these gaps


def list_gap_groups(view: SourceView) -> list[GapGroup]:
    """Return the gaps in the selected time, for the brands that pass the query's brand filter."""
    groups = [*_iter_source_gaps(view), *_iter_enrolment_gaps(view)]
    return [group for group in groups if len(group.intervals)]


def _iter_source_gaps(view: SourceView) -> Iterator[GapGroup]:
    """Yield the time that is covered for no brand."""
    unexplained = subtract_intervals(view.selected_intervals, view.covered_intervals)
    for reason, intervals in view.gap_intervals_by_reason.items():
        yield GapGroup(reason, intersect_intervals(unexplained, intervals))
        unexplained = subtract_intervals(unexplained, intervals)
    yield GapGroup(GapReason.UNKNOWN, intersect_intervals(unexplained, view.recorded_range))
    yield GapGroup(GapReason.NOT_MONITORED, subtract_intervals(unexplained, view.recorded_range))


def _iter_enrolment_gaps(view: SourceView) -> Iterator[GapGroup]:
    """Yield the time that is covered only for other brands."""
    covered = intersect_intervals(view.selected_intervals, view.covered_intervals)
    groups = view.coverage_by_brand_group
    for group in sorted(groups, key=min):
        if brands := sorted(filter(view.query.includes_brand, group)):
            intervals = subtract_intervals(covered, groups[group].intervals)
            yield GapGroup(GapReason.NOT_ENROLLED, intervals, brands)
    if absent_brands := sorted(set(view.query.brands).difference(*groups)):
        yield GapGroup(GapReason.NOT_ENROLLED, covered, absent_brands)
