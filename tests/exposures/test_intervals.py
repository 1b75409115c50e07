"""Test the scalar interval functions. The report tests cover the vectorized ones."""

import pytest

from monitor.exposures.intervals import (
    compute_overlap_length,
    find_uncovered_parts,
    group_overlapping,
    has_overlap,
    is_covered,
)


def test_adjacent_intervals_do_not_overlap():
    assert has_overlap((0, 2), (1, 3))
    assert not has_overlap((0, 2), (2, 3))


def test_overlap_length_ignores_overlaps_up_to_min_length():
    others = [(0, 1.5), (4, 6), (20, 30)]
    assert compute_overlap_length((1, 10), others) == 2.5
    assert compute_overlap_length((1, 10), others, min_length=0.5) == 2


def test_uncovered_parts_are_clipped_to_interval():
    others = [(-5, -4), (2, 3), (3.5, 6), (20, 30)]
    assert find_uncovered_parts((1, 10), others) == [(1, 2), (3, 3.5), (6, 10)]
    assert find_uncovered_parts((1, 10), others, min_length=0.5) == [(1, 2), (6, 10)]


@pytest.mark.parametrize(
    ("interval", "expected"), [((0, 4), True), ((3, 6), False), ((4, 4), True), ((9, 9), False)]
)
def test_interval_is_covered_only_by_contiguous_intervals(interval, expected):
    assert is_covered(interval, [(0, 2), (2, 4), (5, 8)]) == expected


def test_nested_and_adjacent_intervals_form_one_group():
    intervals = [(0, 5), (1, 2), (5, 6), (7, 8)]
    assert group_overlapping(intervals, lambda pair: pair) == [intervals[:3], intervals[3:]]
