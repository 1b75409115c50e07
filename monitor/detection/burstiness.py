"""Correlation-based burstiness weighting (Revaud, section 3).

Reference keypoints that tend to be matched together in false hypotheses are grouped, and each group
contributes one score. Every variant in the paper is equation 5, Σ_g ω(x ⊙ H[:, g]), where x holds
the match weight of each keypoint, H is the group matrix and ω is the weighting function.
"""

import math
from typing import NamedTuple

import numpy as np

from monitor.arrays import Float32Array, FloatArray, IntArray
from monitor.config import ScoringSettings
from monitor.jit.decorators import jit_cached
from monitor.jit.simd import LANES, broadcast, load, reduce_sum, round_up_to_lanes

MIN_HARD_GROUP_CORRELATION = 0.2
"""Linkage threshold of hard groups, set by hand. The paper's value of 0 yields a single group on a
negative set as large as the built-in one."""


class Weighting(NamedTuple):
    """The weighting function ω(v) = (Σ v ** inner_exponent) ** outer_exponent."""

    inner_exponent: float  # 0 selects max(v) instead of the sum
    outer_exponent: float  # 0 selects log(1 + sum) instead of the power


def get_weighting(settings: ScoringSettings) -> Weighting:
    """Return the exponents of the function that `settings.weighting` names."""
    return {
        "max": Weighting(0.0, 1.0),
        "norm": Weighting(float(settings.gamma), 1 / settings.gamma),
        "sqrt": Weighting(1.0, 0.5),
        "log": Weighting(1.0, 0.0),
    }[settings.weighting]


def compute_keypoint_correlations(is_matched: Float32Array) -> Float32Array:
    """Compute the (keypoints, keypoints) correlation matrix of equation 4.

    `is_matched` is (false hypotheses, keypoints): 1 where a keypoint is an inlier, otherwise 0.
    """
    cooccurrences = is_matched.T @ is_matched
    np.fill_diagonal(cooccurrences, np.maximum(cooccurrences.diagonal(), 1))
    match_counts = cooccurrences.diagonal()
    return np.asarray(cooccurrences / np.sqrt(np.outer(match_counts, match_counts)))


def build_group_matrix(
    correlations: FloatArray, words: IntArray, settings: ScoringSettings
) -> Float32Array:
    """Build the (keypoints, groups) matrix H for the grouping that `settings.groups` names.

    `words` holds each keypoint's visual word. Each row of H sums to 1 and is zero-padded to a
    multiple of LANES.
    """
    keypoint_count = len(words)
    if settings.groups == "soft":
        groups = correlations**settings.alpha  # equation 8
    elif settings.groups == "hard":
        groups = np.eye(keypoint_count)[_cluster_by_single_linkage(correlations)]
    elif settings.groups == "words":
        groups = np.eye(keypoint_count)[np.unique(words, return_inverse=True)[1]]
    else:
        groups = np.eye(keypoint_count)
    groups = groups / groups.sum(axis=1, keepdims=True)
    padding = round_up_to_lanes(keypoint_count) - keypoint_count
    return np.pad(groups, ((0, 0), (0, padding))).astype(np.float32)


def _cluster_by_single_linkage(correlations: FloatArray) -> IntArray:
    """Return each keypoint's cluster index, linking at MIN_HARD_GROUP_CORRELATION and above."""
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(correlations) < 2:
        return np.zeros(len(correlations), np.intp)
    distances = (1 - correlations[np.triu_indices(len(correlations), 1)]).clip(0)
    tree = linkage(distances, "single")
    return np.asarray(fcluster(tree, 1 - MIN_HARD_GROUP_CORRELATION, "distance") - 1)


@jit_cached
def compute_burstiness_score(
    group_matrices: Float32Array,
    matrix_offset: int,
    row_stride: int,
    keypoint_indices: IntArray,
    weights: Float32Array,
    keypoint_count: int,
    weighting: Weighting,
) -> float:
    """Evaluate equation 5 on the first `keypoint_count` distinct keypoints and their `weights`.

    The reference's matrix H starts at `group_matrices[matrix_offset]`, in rows of `row_stride`.
    """
    if weighting.inner_exponent == 0 and keypoint_count == 1:
        return float(weights[0])  # fast path for the most frequent case; a row of H sums to 1
    if weighting.inner_exponent == 0:
        lane_sums = broadcast(0)
        for group in range(0, row_stride, LANES):
            group_maxima = broadcast(0)
            for i in range(keypoint_count):
                offset = matrix_offset + keypoint_indices[i] * row_stride + group
                group_maxima = max(load(group_matrices, offset) * weights[i], group_maxima)
            lane_sums += group_maxima
        return float(reduce_sum(lane_sums))
    score = 0.0
    for group in range(row_stride):
        group_sum = 0.0
        for i in range(keypoint_count):
            offset = matrix_offset + keypoint_indices[i] * row_stride + group
            group_sum += (group_matrices[offset] * weights[i]) ** weighting.inner_exponent
        if weighting.outer_exponent:
            score += group_sum**weighting.outer_exponent
        else:
            score += math.log1p(group_sum)
    return score
