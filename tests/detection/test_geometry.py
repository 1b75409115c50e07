"""Poses, outlines, overlaps and non-maximum suppression."""

import cv2
import numpy as np
import pytest

from monitor.detection.geometry import (
    compute_outlines,
    compute_overlap_fractions,
    decompose_warps,
    suppress_non_maxima,
)


def make_outline(x0, y0, x1, y1):
    return np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], float)


def test_overlap_fractions_approximate_polygon_intersections_for_either_winding():
    rng = np.random.default_rng(0)
    polygons = [
        cv2.boxPoints((rng.uniform(0, 120, 2), rng.uniform(30, 120, 2), rng.uniform(0, 180)))
        for _ in range(30)
    ]
    expected = [
        [cv2.intersectConvexConvex(a, b)[0] / cv2.contourArea(a) for b in polygons]
        for a in polygons
    ]
    outlines = np.array(polygons, float)
    outlines[::2] = outlines[::2, ::-1].copy()
    errors = abs(compute_overlap_fractions(outlines, outlines) - expected)
    assert errors.max() < 0.17  # the estimate uses only 6 × 6 sample points
    assert errors.mean() < 0.02


@pytest.mark.parametrize(
    ("outline", "anchor", "class_id", "is_kept"),
    [
        pytest.param(make_outline(105, 0, 205, 40), (150, 20), 0, True, id="disjoint"),
        pytest.param(make_outline(80, 0, 180, 40), (150, 20), 0, True, id="small overlap"),
        pytest.param(make_outline(80, 0, 180, 40), (90, 20), 0, False, id="anchor inside"),
        pytest.param(make_outline(20, 0, 120, 40), (110, 20), 0, False, id="large overlap"),
        pytest.param(make_outline(-100, -50, 300, 90), (250, 20), 0, False, id="enclosing"),
        pytest.param(make_outline(0, 0, 100, 40), (50, 20), 1, True, id="other class"),
    ],
)
def test_lower_ranked_outline_is_suppressed_only_if_it_conflicts(
    outline, anchor, class_id, is_kept
):
    outlines = np.array([make_outline(0, 0, 100, 40), outline])
    anchors = np.array([(50, 20), anchor], float)
    result = suppress_non_maxima(outlines, anchors, np.array([0, class_id]), np.ones(2))
    assert result.tolist() == [True, is_kept]


def test_suppressed_outline_suppresses_no_other():
    outlines = np.array([make_outline(x, 0, x + 100, 40) for x in (0, 35, 70)])
    is_kept = suppress_non_maxima(outlines, outlines.mean(axis=1), np.zeros(3, int), np.ones(3))
    assert is_kept.tolist() == [True, False, True]


@pytest.mark.parametrize("x_sign", [1, -1], ids=["unmirrored", "mirrored"])
def test_known_warp_gives_expected_pose_and_outline(x_sign):
    rotation = np.array([[np.cos(0.7), -np.sin(0.7)], [np.sin(0.7), np.cos(0.7)]])
    linear_map = rotation @ np.diag([80 * x_sign, 20])
    warps = np.c_[(100, 50), linear_map, np.zeros((2, 3))][None]
    expected_pose = [40, 0.7, np.log(4), float(x_sign < 0)]
    assert np.ravel(decompose_warps(warps)) == pytest.approx(expected_pose)
    expected_outline = make_outline(-2, -0.5, 2, 0.5) @ linear_map.T + (100.5, 50.5)
    np.testing.assert_allclose(compute_outlines(warps, np.array([[2, 0.5]]))[0], expected_outline)
