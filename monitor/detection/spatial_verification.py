"""Spatial verification (Revaud, section 2): each correspondence seeds an affine transform.

A reference feature stores the affine frame of the synthetic view that it was extracted from, so one
correspondence determines an affine transform rather than only a similarity. Seeds are processed in
order of descending support, and each transform is refitted to its inliers. An inlier of an earlier
hypothesis is not used as a seed, which suppresses duplicates but keeps every separate instance.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numba import prange

from monitor.arrays import Float32Array, Int32Array, Int64Array, IntArray
from monitor.detection.burstiness import Weighting, compute_burstiness_score
from monitor.detection.inverted_file import (
    MATCH_IMAGE_X,
    MATCH_IMAGE_Y,
    MATCH_LOGO_X,
    MATCH_LOGO_Y,
    MATCH_SIGMA,
    MATCH_WEIGHT,
    MATCH_XX,
    MATCH_XY,
    MATCH_YX,
    MATCH_YY,
    VARIANT_COUNT,
    Correspondences,
)
from monitor.jit.decorators import jit_internal, jit_no_refcount, jit_parallel
from monitor.jit.simd import LANES, count_trailing_zeros, load, round_up_to_lanes, sqrt, to_bitmask

# The tolerances and limits below were chosen empirically.
# The forward transfer error may be the sum of a constant, a multiple of the feature's scale, and a
# fraction of the distance from the transform's anchor point.
INLIER_TOLERANCE_PX = 1.5
INLIER_TOLERANCE_SIGMAS = 0.8
INLIER_TOLERANCE_SEED_FRACTION = 0.28  # for a transform from one correspondence
INLIER_TOLERANCE_REFIT_FRACTION = 0.13  # for a refitted transform
INLIER_TOLERANCE_LOGO_UNITS = 0.25  # backward transfer error
INLIER_TOLERANCE_LINEAR_MAP = 0.55  # relative Frobenius distance between the 2 × 2 linear maps
_MAX_INLIERS = 1024
_SEARCH_BAND_SCALE = 1.2  # height of the image band searched for inliers, relative to the instance
_REFIT_COUNT = 2
_MIN_SUPPORT_RATIO = 2.001  # a seed counts twice in its own support, so more means a second inlier
# In a refit, a feature's affine frame counts as two extra points at this distance from the feature.
_FRAME_RADIUS_SIGMAS = 6.0
_REFIT_SIGMA_OFFSET_PX = 2  # an inlier's weight in a refit is divided by its scale plus this

_TRANSFORM_LENGTH = MATCH_YY + 1
"""A transform is stored like a match table column up to MATCH_YY: an anchor point in the image, the
same point in logo units, and the linear map."""


class Hypotheses(NamedTuple):
    """Possible logo instances, from feature matches alone."""

    variant_index: Int64Array  # (n,) see VARIANT_COUNT
    warp: Float32Array  # (n, 2, 6)
    score: Float32Array  # (n,) burstiness score of the inliers
    seed_index: Int64Array  # (n,) the correspondence that the hypothesis started from

    @property
    def reference_index(self) -> Int64Array:
        return self.variant_index // VARIANT_COUNT

    def take(self, indices: IntArray) -> Self:
        return type(self)._make(field[indices] for field in self)


class ReferenceGeometry(NamedTuple):
    """The extent and the burstiness groups of each reference."""

    half_sizes: Float32Array  # (references, 2) half the width and height, in logo units
    keypoint_counts: Int64Array  # (references,)
    group_offsets: Int64Array  # (references,) offsets into group_matrices
    group_matrices: Float32Array  # the results of build_group_matrix, flattened and concatenated

    def get_group_matrix(self, reference_index: int) -> Float32Array:
        """Return the (keypoints, groups) burstiness matrix of one reference."""
        keypoint_count = int(self.keypoint_counts[reference_index])
        start = self.group_offsets[reference_index]
        stop = start + keypoint_count * round_up_to_lanes(keypoint_count)
        return self.group_matrices[start:stop].reshape(keypoint_count, -1)


def verify_spatial(
    correspondences: Correspondences, geometry: ReferenceGeometry, weighting: Weighting
) -> tuple[Hypotheses, Int64Array]:
    """Group `correspondences` into scored affine hypotheses.

    Also return, for each correspondence, the seed index of the hypothesis of which it is an
    inlier, or -1.
    """
    match_count = len(correspondences.keypoint_indices)
    warps = np.zeros((match_count, 2, 6), np.float32)
    scores, inlier_counts = np.empty(match_count, np.float32), np.zeros(match_count, np.int32)
    assigned_seeds = np.full(match_count, -1)
    _verify_all_variants(
        correspondences.table, correspondences.keypoint_indices, correspondences.variant_starts,
        geometry.half_sizes, geometry.keypoint_counts, geometry.group_offsets,
        geometry.group_matrices, weighting, warps, scores, inlier_counts, assigned_seeds,
    )  # fmt: skip
    seeds = np.flatnonzero(inlier_counts)
    variant_indices = np.searchsorted(correspondences.variant_starts, seeds, side="right") - 1
    return Hypotheses(variant_indices, warps[seeds], scores[seeds], seeds), assigned_seeds


def score_inliers(
    correspondences: Correspondences,
    inlier_indices: IntArray,
    geometry: ReferenceGeometry,
    reference_index: int,
    weighting: Weighting,
) -> float:
    """Return the burstiness score of the correspondences `inlier_indices` of one reference."""
    weights = np.zeros(geometry.keypoint_counts[reference_index], np.float32)
    np.maximum.at(
        weights,
        correspondences.keypoint_indices[inlier_indices],
        correspondences.table[MATCH_WEIGHT, inlier_indices],
    )
    matched_keypoints = np.flatnonzero(weights)
    return compute_burstiness_score(
        geometry.group_matrices,
        geometry.group_offsets[reference_index],
        round_up_to_lanes(len(weights)),
        matched_keypoints,
        weights[matched_keypoints],
        len(matched_keypoints),
        weighting,
    )


@jit_parallel
def _verify_all_variants(
    table: Float32Array, keypoint_indices: Int32Array, variant_starts: Int64Array,
    half_sizes: Float32Array, keypoint_counts: Int64Array, group_offsets: Int64Array,
    group_matrices: Float32Array, weighting: Weighting,
    warps: Float32Array, scores: Float32Array, inlier_counts: Int32Array,
    assigned_seeds: Int64Array,
) -> None:  # fmt: skip
    """Run `_verify_variant` on each variant that has correspondences."""
    for variant_index in prange(len(variant_starts) - 1):
        reference_index = np.int64(variant_index) // VARIANT_COUNT
        start, stop = variant_starts[variant_index], variant_starts[variant_index + 1]
        if start < stop:
            _verify_variant(
                table, keypoint_indices, start, stop, half_sizes[reference_index],
                group_matrices, group_offsets[reference_index],
                round_up_to_lanes(keypoint_counts[reference_index]), weighting,
                warps, scores, inlier_counts, assigned_seeds,
            )  # fmt: skip


@jit_internal
def _verify_variant(
    table: Float32Array, keypoint_indices: Int32Array, start: int, stop: int,
    half_size: Float32Array, group_matrices: Float32Array, matrix_offset: int, row_stride: int,
    weighting: Weighting, warps: Float32Array, scores: Float32Array, inlier_counts: Int32Array,
    assigned_seeds: Int64Array,
) -> None:  # fmt: skip
    """Verify the correspondences from `start` to `stop`, which belong to one variant.

    `warps`, `scores` and `inlier_counts` are outputs indexed by seed. `assigned_seeds` is an output
    indexed by correspondence.
    """
    inliers = np.empty(_MAX_INLIERS + LANES, np.int64)
    distinct_keypoints, weights = np.empty(row_stride, np.int64), np.empty(row_stride, np.float32)
    slot_by_keypoint = np.full(row_stride, -1)
    transform = np.empty(_TRANSFORM_LENGTH, np.float32)
    seed_tolerance, refit_tolerance = (
        INLIER_TOLERANCE_SEED_FRACTION,
        INLIER_TOLERANCE_REFIT_FRACTION,
    )

    # The support of a seed is the summed weight of the inliers of its transform.
    support = np.empty(stop - start, np.float32)
    for seed in range(start, stop):
        for field in range(_TRANSFORM_LENGTH):
            transform[field] = table[field, seed]
        count = _find_inliers(table, start, stop, transform, half_size, seed_tolerance, inliers)
        support[seed - start] = table[MATCH_WEIGHT, seed]  # breaks ties by Hamming distance
        for i in range(count):
            support[seed - start] += table[MATCH_WEIGHT, inliers[i]]

    for seed in _argsort_descending(support):
        seed += start
        if assigned_seeds[seed] >= 0:
            continue
        for field in range(_TRANSFORM_LENGTH):
            transform[field] = table[field, seed]
        inliers[0], count = seed, 1
        if support[seed - start] > _MIN_SUPPORT_RATIO * table[MATCH_WEIGHT, seed]:
            count = _find_inliers(table, start, stop, transform, half_size, seed_tolerance, inliers)
            for _ in range(_REFIT_COUNT):
                if count > 1:
                    _refit_transform(table, inliers, count, transform)
                    count = _find_inliers(
                        table, start, stop, transform, half_size, refit_tolerance, inliers
                    )

        # Assign the unassigned inliers, keeping the highest weight of each reference keypoint.
        distinct_count = 0
        for i in range(count):
            inlier, keypoint = inliers[i], keypoint_indices[inliers[i]]
            if assigned_seeds[inlier] >= 0:
                continue
            assigned_seeds[inlier] = seed
            if slot_by_keypoint[keypoint] < 0:
                slot_by_keypoint[keypoint] = distinct_count
                distinct_keypoints[distinct_count], weights[distinct_count] = keypoint, 0
                distinct_count += 1
            slot = slot_by_keypoint[keypoint]
            weights[slot] = max(weights[slot], table[MATCH_WEIGHT, inlier])
        for i in range(distinct_count):
            slot_by_keypoint[distinct_keypoints[i]] = -1

        inlier_counts[seed] = distinct_count
        scores[seed] = compute_burstiness_score(
            group_matrices, matrix_offset, row_stride, distinct_keypoints, weights, distinct_count,
            weighting,
        )  # fmt: skip
        for axis in range(2):
            x_coefficient = transform[MATCH_XX + 2 * axis]
            y_coefficient = transform[MATCH_XY + 2 * axis]
            warps[seed, axis, 0] = (
                transform[MATCH_IMAGE_X + axis]
                - x_coefficient * transform[MATCH_LOGO_X]
                - y_coefficient * transform[MATCH_LOGO_Y]
            )
            warps[seed, axis, 1], warps[seed, axis, 2] = x_coefficient, y_coefficient


@jit_internal
def _argsort_descending(values: Float32Array) -> Int64Array:
    """Order positive `values` approximately, by a counting sort on their logarithms.

    There are 256 buckets, 16 per octave (4% apart), from 2**10 down to 2**-6.
    """
    buckets = np.empty(len(values), np.int64)
    bucket_starts = np.zeros(257, np.int64)
    for i in range(len(values)):
        buckets[i] = min(max(int(160 - 16 * math.log2(values[i])), 0), 255)
        bucket_starts[buckets[i] + 1] += 1
    for bucket in range(256):
        bucket_starts[bucket + 1] += bucket_starts[bucket]
    order = np.empty(len(values), np.int64)
    for i in range(len(values)):
        order[bucket_starts[buckets[i]]] = i
        bucket_starts[buckets[i]] += 1
    return order


@jit_no_refcount
def _find_inliers(
    table: Float32Array, start: int, stop: int, transform: Float32Array, half_size: Float32Array,
    distance_fraction: float, inliers: Int64Array,
) -> int:  # fmt: skip
    """Write the inliers of `transform` among columns `start` to `stop` to `inliers`; count them.

    An inlier is within the INLIER_TOLERANCE_* limits in forward transfer error, backward transfer
    error and linear map. `distance_fraction` is the forward tolerance per pixel from the anchor.
    """
    x, y = transform[MATCH_IMAGE_X], transform[MATCH_IMAGE_Y]
    logo_x, logo_y = transform[MATCH_LOGO_X], transform[MATCH_LOGO_Y]
    xx, xy = transform[MATCH_XX], transform[MATCH_XY]
    yx, yy = transform[MATCH_YX], transform[MATCH_YY]

    # Columns are sorted by y: binary-search for the top of the band that the instance covers.
    centre_y = y - yx * logo_x - yy * logo_y
    half_height = abs(yx) * half_size[0] + abs(yy) * half_size[1]
    search_radius = _SEARCH_BAND_SCALE * half_height + INLIER_TOLERANCE_PX
    low, high = start, stop
    while low < high:
        middle = (low + high) // 2
        is_above = table[MATCH_IMAGE_Y, middle] < min(centre_y - search_radius, y)
        low, high = (middle + 1, high) if is_above else (low, middle)

    linear_map_limit = INLIER_TOLERANCE_LINEAR_MAP**2 * (xx * xx + xy * xy + yx * yx + yy * yy)
    backward_limit = (INLIER_TOLERANCE_LOGO_UNITS * (xx * yy - xy * yx)) ** 2
    stride, count = table.shape[1], 0
    for offset in range(low, stop, LANES):
        if table[MATCH_IMAGE_Y, offset] > max(centre_y + search_radius, y) or count >= _MAX_INLIERS:
            break
        u = load(table, MATCH_LOGO_X * stride + offset) - logo_x
        v = load(table, MATCH_LOGO_Y * stride + offset) - logo_y
        dx, dy = u * xx + v * xy, u * yx + v * yy
        error_x = load(table, MATCH_IMAGE_X * stride + offset) - x - dx
        error_y = load(table, MATCH_IMAGE_Y * stride + offset) - y - dy
        # The backward error, multiplied by the determinant to avoid a division.
        backward_x, backward_y = error_x * yy - error_y * xy, error_y * xx - error_x * yx
        lane_mask = to_bitmask(backward_x * backward_x + backward_y * backward_y <= backward_limit)
        if not lane_mask:
            continue
        tolerance = (
            load(table, MATCH_SIGMA * stride + offset) * INLIER_TOLERANCE_SIGMAS
            + sqrt(dx * dx + dy * dy) * distance_fraction
            + INLIER_TOLERANCE_PX
        )
        dxx = load(table, MATCH_XX * stride + offset) - xx
        dxy = load(table, MATCH_XY * stride + offset) - xy
        dyx = load(table, MATCH_YX * stride + offset) - yx
        dyy = load(table, MATCH_YY * stride + offset) - yy
        lane_mask &= to_bitmask(error_x * error_x + error_y * error_y <= tolerance * tolerance)
        lane_mask &= to_bitmask(dxx * dxx + dxy * dxy + dyx * dyx + dyy * dyy <= linear_map_limit)
        while lane_mask:
            inliers[count] = offset + count_trailing_zeros(lane_mask)
            count += inliers[count] < stop
            lane_mask &= lane_mask - 1
    return count


@jit_no_refcount
def _refit_transform(
    table: Float32Array, inliers: Int64Array, count: int, transform: Float32Array
) -> None:
    """Refit `transform` in place to the first `count` of `inliers`, by weighted least squares.

    The inliers' own linear maps regularize the fit, so it is well posed for two inliers too.
    (x, y) are image coordinates and (u, v) are logo units.
    """
    weight_sum = x = y = u = v = 0.0
    for i in range(count):
        j = inliers[i]
        weight = table[MATCH_WEIGHT, j] / (table[MATCH_SIGMA, j] + _REFIT_SIGMA_OFFSET_PX)
        weight_sum += weight
        x, y = x + weight * table[MATCH_IMAGE_X, j], y + weight * table[MATCH_IMAGE_Y, j]
        u, v = u + weight * table[MATCH_LOGO_X, j], v + weight * table[MATCH_LOGO_Y, j]
    x, y, u, v = x / weight_sum, y / weight_sum, u / weight_sum, v / weight_sum
    area = abs(
        transform[MATCH_XX] * transform[MATCH_YY] - transform[MATCH_XY] * transform[MATCH_YX]
    )
    uu = uv = vv = xu = xv = yu = yv = 0.0  # second moments about the centroids
    for i in range(count):
        j = inliers[i]
        weight = table[MATCH_WEIGHT, j] / (table[MATCH_SIGMA, j] + _REFIT_SIGMA_OFFSET_PX)
        frame_weight = weight * (_FRAME_RADIUS_SIGMAS * table[MATCH_SIGMA, j]) ** 2 / (area * count)
        dx, dy = weight * (table[MATCH_IMAGE_X, j] - x), weight * (table[MATCH_IMAGE_Y, j] - y)
        du, dv = table[MATCH_LOGO_X, j] - u, table[MATCH_LOGO_Y, j] - v
        uu = uu + weight * du * du + frame_weight
        uv = uv + weight * du * dv
        vv = vv + weight * dv * dv + frame_weight
        xu = xu + dx * du + frame_weight * table[MATCH_XX, j]
        xv = xv + dx * dv + frame_weight * table[MATCH_XY, j]
        yu = yu + dy * du + frame_weight * table[MATCH_YX, j]
        yv = yv + dy * dv + frame_weight * table[MATCH_YY, j]
    inverse_determinant = 1 / (uu * vv - uv * uv)
    transform[MATCH_IMAGE_X], transform[MATCH_IMAGE_Y] = x, y
    transform[MATCH_LOGO_X], transform[MATCH_LOGO_Y] = u, v
    transform[MATCH_XX] = (xu * vv - xv * uv) * inverse_determinant
    transform[MATCH_XY] = (xv * uu - xu * uv) * inverse_determinant
    transform[MATCH_YX] = (yu * vv - yv * uv) * inverse_determinant
    transform[MATCH_YY] = (yv * uu - yu * uv) * inverse_determinant
