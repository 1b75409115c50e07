"""Non-rigid hypotheses: a quadratic warp fitted to the correspondences in a region of a vote map.

On a curved or partly occluded logo, spatial verification yields several weak affine hypotheses. The
vote map shows that they belong to one instance. Starting from the strongest, a quadratic warp is
fitted iteratively to the region's correspondences. The bounding box of the inliers is taken as the
visible part of the logo, and photometric verification is restricted to it.
"""

from collections.abc import Iterator

import numpy as np

from monitor.arrays import BoolArray, Float32Array, FloatArray
from monitor.config import Settings
from monitor.detection.burstiness import get_weighting
from monitor.detection.catalog import ReferenceSet
from monitor.detection.geometry import compute_quadratic_basis, decompose_warps
from monitor.detection.inverted_file import (
    MATCH_IMAGE_X,
    MATCH_IMAGE_Y,
    MATCH_LOGO_X,
    MATCH_LOGO_Y,
    MATCH_SIGMA,
    MATCH_WEIGHT,
    MATCH_XX,
    MATCH_YY,
    VARIANT_COUNT,
    Correspondences,
)
from monitor.detection.spatial_verification import Hypotheses, score_inliers
from monitor.detection.voting import compute_vote_maps, get_region_labels, segment_vote_map

# All values were chosen empirically.
MAX_VOTING_VARIANTS = 4  # per image
MAX_REGIONS_PER_VARIANT = 2
MIN_RELATIVE_SCORE = 1.5  # of a starting hypothesis, relative to the background score
_FIT_ITERATION_COUNT = 4
# Prior standard deviation of each of the six warp coefficients, in logo units.
_PRIOR_DEVIATIONS = np.array([0.3, 0.2, 0.2, 0.15, 0.15, 0.15])
# The standard deviation of a feature's position is the sum of these three terms.
_NOISE_SIGMAS, _NOISE_PX, _NOISE_LOGO_UNITS = 0.4, 0.5, 0.01
_MAX_PREDICTION_DEVIATION = 0.06  # in logo units
_MAX_SQUARED_RESIDUAL = 6  # of an inlier, in variances
_LINEAR_MAP_TOLERANCE = 0.7  # relative Frobenius distance from the starting linear map
# The radius of the area that an inlier shows to be visible, and its limits in logo units.
_SUPPORT_RADIUS_SIGMAS, _SUPPORT_RADIUS_RANGE = 2.5, (0.08, 0.15)


def fit_nonrigid_hypotheses(
    correspondences: Correspondences,
    affine_hypotheses: Hypotheses,
    references: ReferenceSet,
    feature_xy: FloatArray,
    image_size: tuple[int, int],
    settings: Settings,
) -> Iterator[tuple[Hypotheses, FloatArray]]:
    """Yield one hypothesis per voted region, with its visible box (x0, y0, x1, y1) in logo units.

    `affine_hypotheses` must be sorted by descending relative score.
    """
    background_scores = references.calibration.background_score[affine_hypotheses.reference_index]
    is_strong = affine_hypotheses.score / background_scores > MIN_RELATIVE_SCORE
    initial = affine_hypotheses.take(np.flatnonzero(is_strong))
    distinct_variants = list(dict.fromkeys(initial.variant_index.tolist()))
    variant_indices = np.array(distinct_variants[:MAX_VOTING_VARIANTS], np.int64)
    vote_maps = compute_vote_maps(
        correspondences,
        variant_indices,
        references.histograms,
        feature_xy,
        image_size,
        settings.voting,
    )
    table, weighting = correspondences.table, get_weighting(settings.scoring)
    for variant_index, vote_map in zip(variant_indices.tolist(), vote_maps, strict=True):
        reference_index = variant_index // VARIANT_COUNT
        start, stop = correspondences.variant_starts[variant_index : variant_index + 2]
        label_map = segment_vote_map(vote_map, settings.voting.threshold)
        labels = get_region_labels(correspondences, np.arange(start, stop), label_map, image_size)
        visited_labels = {0}  # 0 is the background
        for index in np.flatnonzero(initial.variant_index == variant_index):
            label = labels[initial.seed_index[index] - start]
            if label in visited_labels or len(visited_labels) > MAX_REGIONS_PER_VARIANT:
                continue
            visited_labels.add(label)
            members = start + np.flatnonzero(labels == label)
            warp, is_inlier = _fit_quadratic_warp(table[:, members], initial.warp[index, :, :3])
            inliers = members[is_inlier]
            score = score_inliers(
                correspondences, inliers, references.geometry, reference_index, weighting
            )
            if score > 0:
                hypothesis = initial.take(np.array([index]))
                hypothesis.warp[0], hypothesis.score[0] = warp, score
                yield hypothesis, _compute_visible_box(table[:, inliers], warp)


def _compute_visible_box(inlier_table: Float32Array, warp: Float32Array) -> FloatArray:
    """Return the bounding box, in logo units, of the support regions of the inliers."""
    centres = inlier_table[[MATCH_LOGO_X, MATCH_LOGO_Y]]
    radii = _SUPPORT_RADIUS_SIGMAS * inlier_table[MATCH_SIGMA] / decompose_warps(warp[None]).size_px
    radii = radii.clip(*_SUPPORT_RADIUS_RANGE)
    return np.concatenate([(centres - radii).min(axis=1), (centres + radii).max(axis=1)])


def _fit_quadratic_warp(
    table: Float32Array, affine: Float32Array
) -> tuple[Float32Array, BoolArray]:
    """Fit a warp to the columns of a match `table`; return it and the inlier mask.

    This is Bayesian linear regression with the (2, 3) `affine` transform as the prior mean. Each
    iteration selects inliers by their residual relative to the predictive variance, so the warp
    can extend into areas where it is still uncertain.
    """
    size_px = np.sqrt(abs(affine[0, 1] * affine[1, 2] - affine[0, 2] * affine[1, 1]))
    basis = compute_quadratic_basis(table[[MATCH_LOGO_X, MATCH_LOGO_Y]].T)
    initial_warp = np.c_[affine, np.zeros((2, 3))]
    residuals = table[[MATCH_IMAGE_X, MATCH_IMAGE_Y]].T - basis @ initial_warp.T
    linear_map = affine[:, 1:].reshape(4, 1)
    linear_map_errors = ((table[MATCH_XX : MATCH_YY + 1] - linear_map) ** 2).sum(axis=0)
    has_similar_map = linear_map_errors < _LINEAR_MAP_TOLERANCE**2 * (linear_map**2).sum()
    noise_variance = (
        _NOISE_SIGMAS * table[MATCH_SIGMA] + _NOISE_PX + _NOISE_LOGO_UNITS * size_px
    ) ** 2
    prior_precision = np.diag((_PRIOR_DEVIATIONS * size_px) ** -2.0)
    correction, prediction_variance = np.zeros((6, 2)), 0.0
    for _ in range(_FIT_ITERATION_COUNT):
        squared_errors = ((residuals - basis @ correction) ** 2).sum(axis=1)
        max_squared_errors = _MAX_SQUARED_RESIDUAL * (noise_variance + prediction_variance)
        is_inlier = has_similar_map & (squared_errors < max_squared_errors)
        weighted_basis = basis.T * (is_inlier * table[MATCH_WEIGHT] / noise_variance)
        covariance = np.linalg.inv(prior_precision + weighted_basis @ basis)
        correction = covariance @ weighted_basis @ residuals
        prediction_variance = np.minimum(
            ((basis @ covariance) * basis).sum(axis=1), (_MAX_PREDICTION_DEVIATION * size_px) ** 2
        )
    return (initial_warp + correction.T).astype(np.float32), is_inlier
