"""Burstiness scores, compared with the equations of Revaud's section 3."""

from itertools import product

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from monitor.config import ScoringSettings
from monitor.detection.burstiness import (
    MIN_HARD_GROUP_CORRELATION,
    build_group_matrix,
    compute_burstiness_score,
    compute_keypoint_correlations,
    get_weighting,
)
from monitor.jit.arrays import set_read_only

KEYPOINT_COUNT = 37
WORDS = np.random.default_rng(0).integers(0, 15, KEYPOINT_COUNT)
WEIGHTING_FUNCTIONS = {
    "max": np.max,
    "norm": lambda v: np.linalg.norm(v, 3),
    "sqrt": lambda v: np.sqrt(v.sum()),
    "log": lambda v: np.log(1 + v.sum()),
}
VALID_SCORINGS = sorted(
    set(product(["soft", "hard", "words", "none"], WEIGHTING_FUNCTIONS)) - {("soft", "sqrt")}
)


def make_false_hypotheses():
    """Return a match matrix in which keypoints match in bursts of four, with 2% noise."""
    rng = np.random.default_rng(1)
    bursts = (rng.random((600, 10)) < 0.1).repeat(4, axis=1)[:, :KEYPOINT_COUNT]
    return (bursts ^ (rng.random(bursts.shape) < 0.02)).astype(np.float32)


def compute_score(correlations, settings, keypoint_indices, weights):
    """Score with the group matrix at a non-zero offset, as in a merged catalog."""
    groups, offset = build_group_matrix(correlations, WORDS, settings), 32
    matrices = np.r_[np.ones(offset, np.float32), groups.ravel()]
    set_read_only(matrices)
    weighting = get_weighting(settings)
    return compute_burstiness_score(
        matrices, offset, groups.shape[1], keypoint_indices, weights, len(weights), weighting
    )


def test_correlations_equal_cosine_similarities_and_unmatched_keypoint_is_uncorrelated():
    is_matched = make_false_hypotheses()
    expected = 1 - cdist(is_matched.T, is_matched.T, "cosine")
    is_matched[:, 0] = expected[0] = expected[:, 0] = 0
    expected[0, 0] = 1
    np.testing.assert_allclose(compute_keypoint_correlations(is_matched), expected, atol=1e-5)


def test_settings_reject_sqrt_weighting_with_soft_groups():
    with pytest.raises(ValueError, match="burst"):
        ScoringSettings(groups="soft", weighting="sqrt")


@pytest.mark.parametrize(("groups", "weighting"), VALID_SCORINGS)
def test_score_equals_equation_5(groups, weighting):
    correlations = compute_keypoint_correlations(make_false_hypotheses())
    component_count, components = connected_components(correlations >= MIN_HARD_GROUP_CORRELATION)
    assert 1 < component_count < KEYPOINT_COUNT
    memberships = {
        "soft": correlations**0.6 / (correlations**0.6).sum(axis=1, keepdims=True),
        "hard": components[:, None] == np.arange(component_count),
        "words": WORDS[:, None] == np.unique(WORDS),
        "none": np.eye(KEYPOINT_COUNT),
    }[groups]
    settings = ScoringSettings(groups=groups, weighting=weighting, alpha=0.6, gamma=3)
    weighting_function, rng = WEIGHTING_FUNCTIONS[weighting], np.random.default_rng(2)
    for inlier_count in (1, 2, 9, KEYPOINT_COUNT):
        indices = rng.permutation(KEYPOINT_COUNT)[:inlier_count]
        weights = rng.uniform(0.1, 1, inlier_count).astype(np.float32)
        expected = sum(weighting_function(weights * group) for group in memberships[indices].T)
        score = compute_score(correlations, settings, indices, weights)
        assert score == pytest.approx(expected, rel=1e-4)


def test_correlated_keypoints_score_less_than_uncorrelated_keypoints():
    correlations = compute_keypoint_correlations(make_false_hypotheses())
    weights = np.ones(4, np.float32)
    correlated_score, uncorrelated_score = (
        compute_score(correlations, ScoringSettings(), step * np.arange(4), weights)
        for step in (1, 4)
    )
    assert correlated_score < 0.8 * uncorrelated_score
