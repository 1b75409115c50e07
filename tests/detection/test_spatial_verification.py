"""Spatial verification, on synthetic instances mixed with random false matches."""

import numpy as np
import pytest

from monitor.config import ScoringSettings
from monitor.detection.burstiness import build_group_matrix, get_weighting
from monitor.detection.inverted_file import (
    MATCH_IMAGE_X,
    MATCH_IMAGE_Y,
    MATCH_LOGO_X,
    MATCH_LOGO_Y,
    MATCH_WEIGHT,
    VARIANT_COUNT,
    Correspondences,
)
from monitor.detection.spatial_verification import (
    INLIER_TOLERANCE_LOGO_UNITS,
    score_inliers,
    verify_spatial,
)
from monitor.enrolment.reference_builder import build_reference_geometry
from monitor.jit.simd import LANES

KEYPOINT_COUNT, HALF_SIZE = 30, np.array([1, 0.25])
UNGROUPED = ScoringSettings(groups="none")
WEIGHTING = get_weighting(UNGROUPED)
GEOMETRY = build_reference_geometry(
    HALF_SIZE, build_group_matrix(np.eye(KEYPOINT_COUNT), np.arange(KEYPOINT_COUNT), UNGROUPED)
)
IMAGE_XY, LOGO_XY = [MATCH_IMAGE_X, MATCH_IMAGE_Y], [MATCH_LOGO_X, MATCH_LOGO_Y]


def make_random_affine(rng, centre):
    angle, size = rng.uniform(0, 2 * np.pi), rng.uniform(40, 80)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.c_[centre, size * rotation @ (np.eye(2) + rng.normal(0, 0.1, (2, 2)))]


def make_synthetic_matches(seed, instance_count, matches_per_keypoint=1):
    """Return correspondences of variant 1, and the instance index of each (-1 if it is false)."""
    rng = np.random.default_rng(seed)
    logo_xy = rng.uniform(-HALF_SIZE, HALF_SIZE, (KEYPOINT_COUNT, 2))

    def make_row(instance_index, keypoint, affine):
        image_xy = affine @ np.r_[1, logo_xy[keypoint]] + rng.normal(0, 0.4, 2)
        linear_map = affine[:, 1:] @ (np.eye(2) + rng.normal(0, 0.05, (2, 2)))
        column = *image_xy, *logo_xy[keypoint], *linear_map.ravel(), 2, rng.uniform(0.3, 1)
        return instance_index, keypoint, *column

    rows, keypoints = [], [*range(KEYPOINT_COUNT)] * matches_per_keypoint
    for index in range(instance_count):
        affine = make_random_affine(rng, (150 + index % 4 * 300, 150 + index // 4 * 300))
        rows += [make_row(index, keypoint, affine) for keypoint in keypoints]
    for keypoint in rng.integers(0, KEYPOINT_COUNT, 300):
        rows.append(make_row(-1, keypoint, make_random_affine(rng, rng.uniform(0, 1200, 2))))
    rows = np.array(sorted(rows, key=lambda row: row[2 + MATCH_IMAGE_Y]))
    matches = Correspondences(
        table=np.ascontiguousarray(np.pad(rows[:, 2:].T, ((0, 0), (0, LANES))), np.float32),
        keypoint_indices=rows[:, 1].astype(np.int32),
        feature_indices=np.arange(len(rows), dtype=np.int32),
        variant_starts=np.array([0, 0] + [len(rows)] * (VARIANT_COUNT - 1)),
    )
    return matches, rows[:, 0]


@pytest.mark.parametrize(
    ("seed", "instance_count", "matches_per_keypoint"), [(0, 1, 1), (1, 12, 1), (2, 3, 2)]
)
def test_each_instance_gives_one_hypothesis_with_least_squares_transform(
    seed, instance_count, matches_per_keypoint
):
    matches, instance_indices = make_synthetic_matches(seed, instance_count, matches_per_keypoint)
    hypotheses, assigned_seeds = verify_spatial(matches, GEOMETRY, WEIGHTING)
    strong = hypotheses.take(np.flatnonzero(hypotheses.score > 4))
    assert sorted(instance_indices[strong.seed_index]) == list(range(instance_count))
    assert set(hypotheses.variant_index) == {1}
    for warp, seed_index in zip(strong.warp, strong.seed_index, strict=True):
        members = np.flatnonzero(instance_indices == instance_indices[seed_index])
        assert np.mean(assigned_seeds[members] == seed_index) > 0.95
        basis = np.c_[np.ones(len(members)), matches.table[LOGO_XY][:, members].T]
        expected = basis @ np.linalg.lstsq(basis, matches.table[IMAGE_XY][:, members].T)[0]
        np.testing.assert_allclose(basis @ warp[:, :3].T, expected, atol=0.6)


def test_inliers_satisfy_backward_tolerance_and_each_keypoint_scores_once():
    matches, _ = make_synthetic_matches(3, 4, matches_per_keypoint=2)
    hypotheses, assigned_seeds = verify_spatial(matches, GEOMETRY, WEIGHTING)
    assert len(hypotheses.seed_index) > 100
    for _, warp, score, seed_index in zip(*hypotheses, strict=True):
        inliers = np.flatnonzero(assigned_seeds == seed_index)
        table, keypoints = matches.table[:, inliers], matches.keypoint_indices[inliers]
        back_projected = np.linalg.solve(warp[:, 1:3], table[IMAGE_XY] - warp[:, :1])
        backward_errors = np.hypot(*(back_projected - table[LOGO_XY]))
        assert backward_errors.max() < INLIER_TOLERANCE_LOGO_UNITS + 1e-3
        expected = sum(table[MATCH_WEIGHT, keypoints == k].max() for k in set(keypoints))
        assert score == pytest.approx(expected, rel=1e-4)
        recomputed_score = score_inliers(matches, inliers, GEOMETRY, 0, WEIGHTING)
        assert recomputed_score == pytest.approx(score, rel=1e-4)
