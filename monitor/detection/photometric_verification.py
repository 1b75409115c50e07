"""Photometric verification: coarse-to-fine alignment of a reference's orientation field.

The warp is quadratic, which approximates perspective and curved surfaces. It is refined by
Gauss-Newton iterations that use the template's derivatives, as in inverse compositional alignment,
so the Hessian is inverted once, at enrolment. A *level* here is an index into GRID_DENSITIES.
"""

from typing import NamedTuple, Self

import numpy as np
from numba import prange

from monitor.arrays import (
    Float32Array,
    Float64Array,
    FloatArray,
    Int32Array,
    Int64Array,
    IntArray,
    UInt8Array,
)
from monitor.detection.orientation_field import (
    GRID_COLUMNS,
    GRID_DENSITY,
    GRID_OFFSET,
    NOISE_ENERGY,
    SATURATION_FRACTION,
    TEMPLATE_COS,
    TEMPLATE_DISCRIMINATIVE_WEIGHT,
    TEMPLATE_LUMA,
    TEMPLATE_PART_INDEX,
    TEMPLATE_SIN,
    TEMPLATE_WEIGHT,
    UNBOUNDED_BOX,
    WORKSPACE_COS,
    WORKSPACE_IN_BOUNDS,
    WORKSPACE_PADDING,
    WORKSPACE_SIN,
    WORKSPACE_Y,
    VectorPair,
    allocate_workspace,
    compute_gradient,
    compute_grid_layout,
    compute_grid_points,
    compute_orientation_field,
    compute_warp_size,
    get_plane_length,
    sample_patch,
)
from monitor.features.pyramid import Pyramid
from monitor.jit.decorators import (
    jit_cached,
    jit_inline,
    jit_internal,
    jit_no_refcount,
    jit_parallel,
)
from monitor.jit.simd import (
    LANES,
    SimdVector,
    broadcast,
    count_trailing_zeros,
    load,
    reduce_sum,
    sqrt,
    store,
    to_bitmask,
    where,
)

# Columns of Alignments.measures.
MEASURE_CORRELATION = 0  # weighted correlation of the orientation fields
MEASURE_DISCRIMINATIVE_CORRELATION = 1  # the same, with the discriminative weights
MEASURE_GRADIENT_CORRELATION = 2  # absolute correlation of the signed luma gradients
MEASURE_MEDIAN_PART_CORRELATION = 3  # median over the parts that are in bounds
MEASURE_VISIBLE_FRACTION = 4  # fraction of the parts that correlate well
MEASURE_GRADIENT_ENERGY = 5  # of the image patch
MEASURE_IN_BOUNDS_FRACTION = 6  # fraction of the template inside the image and the visible box
MEASURE_COUNT = 7

# The parameters below were chosen empirically.
GRID_DENSITIES = (18, 30, 48, 76)  # grid points per logo unit at each level
MAX_ITERATIONS_BY_LEVEL = (6, 4, 3, 2)
MIN_CORRELATION_BY_LEVEL = (0.35, 0.3, 0.25, 0.0)
COARSE_LEVELS, FINE_LEVELS = range(2), range(2, 4)
TRACKING_LEVEL = 1  # used for tracking, and for the visible fraction and clarity
PART_COUNT = 16  # a template is divided into parts with equal edge strength
QUADRATIC_PENALTY = 1.0  # regularizes the warp's quadratic coefficients toward zero
_MAX_GAIN_PER_ITERATION = 0.08  # bounds the extrapolated correlation in the early exit
_MIN_MEASURED_GAIN = 0.004  # iteration stops when the correlation rose by less
_MIN_PREDICTED_GAIN = 0.003  # or when a step is predicted to add less
_MIN_GRID_SPACING_PX = 0.62  # a finer grid would only sample interpolation blur
_MIN_IN_BOUNDS_FRACTION = 0.5  # correlations are normalized by the in-bounds fraction down to this
_VISIBILITY_BASELINE_RANK = 3  # part correlations are compared with the third highest
_MIN_VISIBILITY_BASELINE = 0.1
_MAX_TASK_COUNT = 16

WARP_PARAMETER_COUNT = 12

type _CorrelationSums = tuple[SimdVector, SimdVector, SimdVector]
"""Per-lane weighted sums of a·b, a·a and b·b."""


class Templates(NamedTuple):
    """The orientation field template of each reference at each level."""

    grids: Int64Array  # (references, levels, 4) with the GRID_* columns
    planes: Float32Array  # the TEMPLATE_* planes of all grids, flattened and concatenated
    # (references, levels, 13, 12): the inverse Hessian, then one row with the correlation gradient
    # of the template with itself, which is subtracted as a bias.
    inverse_hessians: Float32Array


class Alignments(NamedTuple):
    """The state of n alignments, which `verify_photometric` updates in place."""

    warps: Float32Array  # (n, 2, 6)
    visible_boxes: Float32Array  # (n, 4) the part to compare: x0, y0, x1, y1 in logo units
    measures: Float32Array  # (n, levels, MEASURE_COUNT); zero at levels that were not passed

    @classmethod
    def from_warps(cls, warps: FloatArray, visible_boxes: Float32Array = UNBOUNDED_BOX) -> Self:
        """Create unmeasured alignments that start from a copy of `warps`."""
        measures = np.zeros((len(warps), len(GRID_DENSITIES), MEASURE_COUNT), np.float32)
        return cls(warps.astype(np.float32), np.resize(visible_boxes, (len(warps), 4)), measures)

    def take(self, indices: IntArray) -> Self:
        return type(self)._make(field[indices] for field in self)


def verify_photometric(
    pyramid: Pyramid,
    templates: Templates,
    reference_indices: IntArray,
    alignments: Alignments,
    levels: range,
    threshold_margins: FloatArray,
) -> None:
    """Refine and measure `alignments` in place at each of `levels`.

    Alignment i stops at the first level at which its correlation is below
    MIN_CORRELATION_BY_LEVEL minus `threshold_margins[i]`.
    """
    _align_all(
        pyramid.pixels, pyramid.levels, templates.grids, templates.planes,
        templates.inverse_hessians, reference_indices, threshold_margins.astype(np.float64),
        levels.start, levels.stop, alignments.warps, alignments.visible_boxes, alignments.measures,
    )  # fmt: skip


def align_template(
    pyramid: Pyramid,
    templates: Templates,
    reference_index: int,
    warp: Float32Array,
    first_level: int,
) -> Float32Array:
    """Refine `warp` in place from `first_level` to TRACKING_LEVEL; return the measures there."""
    measures = np.zeros((len(GRID_DENSITIES), MEASURE_COUNT), np.float32)
    threshold_margin = 1.0  # effectively disables the correlation thresholds
    _align_coarse_to_fine(
        pyramid.pixels, pyramid.levels, templates.grids[reference_index], templates.planes,
        templates.inverse_hessians[reference_index], threshold_margin,
        first_level, TRACKING_LEVEL + 1, warp, UNBOUNDED_BOX, measures,
    )  # fmt: skip
    return np.asarray(measures[TRACKING_LEVEL])


@jit_parallel
def _align_all(
    pixels: UInt8Array, pyramid_levels: Int32Array, grids: Int64Array, planes: Float32Array,
    inverse_hessians: Float32Array, reference_indices: IntArray, threshold_margins: Float64Array,
    first_level: int, stop_level: int,
    warps: Float32Array, visible_boxes: Float32Array, measures: Float32Array,
) -> None:  # fmt: skip
    """Align every warp. The warps are interleaved among the tasks to balance the load."""
    task_count = min(len(reference_indices), _MAX_TASK_COUNT)
    for task in prange(task_count):
        for i in range(np.int64(task), len(reference_indices), task_count):
            _align_coarse_to_fine(
                pixels, pyramid_levels, grids[reference_indices[i]], planes,
                inverse_hessians[reference_indices[i]], threshold_margins[i],
                first_level, stop_level, warps[i], visible_boxes[i], measures[i],
            )  # fmt: skip


@jit_cached
def _align_coarse_to_fine(
    pixels: UInt8Array, pyramid_levels: Int32Array, grids: Int64Array, planes: Float32Array,
    inverse_hessians: Float32Array, threshold_margin: float, first_level: int, stop_level: int,
    warp: Float32Array, visible_box: Float32Array, measures: Float32Array,
) -> None:  # fmt: skip
    """Refine one `warp` in place, and fill `measures[level]` for each level that it passes."""
    gradient = np.empty(WARP_PARAMETER_COUNT, np.float32)
    for level in range(first_level, stop_level):
        grid = grids[level]
        min_size_px = _MIN_GRID_SPACING_PX * grid[GRID_DENSITY]
        if level > TRACKING_LEVEL and compute_warp_size(warp) < min_size_px:
            return
        workspace = allocate_workspace(grid)
        min_correlation = MIN_CORRELATION_BY_LEVEL[level] - threshold_margin
        correlation = energy = 0.0
        for iteration in range(MAX_ITERATIONS_BY_LEVEL[level]):
            sample_patch(pixels, pyramid_levels, warp, visible_box, grid, workspace)
            energy = compute_orientation_field(grid, planes, workspace)
            previous_correlation = correlation
            correlation, inner_product = _correlate_fields(grid, planes, workspace, gradient)
            remaining_count = MAX_ITERATIONS_BY_LEVEL[level] - 1 - iteration
            gain = min(correlation - previous_correlation, _MAX_GAIN_PER_ITERATION)
            if (
                remaining_count == 0
                or correlation + gain * remaining_count < min_correlation
                or not correlation > previous_correlation + _MIN_MEASURED_GAIN
            ):
                break
            predicted_gain = _update_warp(warp, inverse_hessians[level], gradient, inner_product)
            if predicted_gain < _MIN_PREDICTED_GAIN:
                break
        if not correlation >= min_correlation:  # also true for NaN
            return
        measures[level, MEASURE_CORRELATION] = correlation
        measures[level, MEASURE_GRADIENT_ENERGY] = energy
        if level >= TRACKING_LEVEL:
            _compute_measures(grid, planes, workspace, measures[level])


@jit_no_refcount
def _correlate_fields(
    grid: Int64Array, planes: Float32Array, workspace: Float32Array, gradient: Float32Array
) -> tuple[float, float]:
    """Return the correlation and the weighted inner product of the template and image fields.

    Write the inner product's derivatives by the 12 warp parameters to `gradient`.
    """
    stride, length, column_count = workspace.shape[1], get_plane_length(grid), grid[GRID_COLUMNS]
    layout = compute_grid_layout(grid, 0.0)
    inner_product = image_energy = in_bounds_energy = broadcast(0)
    # The gradient by the six coefficients of each axis, in scalars so that it stays in registers.
    x0 = x1 = x2 = x3 = x4 = x5 = y0 = y1 = y2 = y3 = y4 = y5 = broadcast(0)
    for offset in range(0, length, LANES):
        template_offset, patch_offset = grid[GRID_OFFSET] + offset, WORKSPACE_PADDING + offset
        weight = load(planes, template_offset + TEMPLATE_WEIGHT * length)
        cos_offset = template_offset + TEMPLATE_COS * length
        sin_offset = template_offset + TEMPLATE_SIN * length
        template_cos, template_sin = load(planes, cos_offset), load(planes, sin_offset)
        cos = load(workspace, WORKSPACE_COS * stride + patch_offset)
        sin = load(workspace, WORKSPACE_SIN * stride + patch_offset)
        in_bounds = load(workspace, WORKSPACE_IN_BOUNDS * stride + patch_offset)
        image_energy += (cos * cos + sin * sin) * weight
        template_energy = template_cos * template_cos + template_sin * template_sin
        in_bounds_energy += template_energy * weight * in_bounds
        cos, sin = cos * weight, sin * weight
        inner_product += cos * template_cos + sin * template_sin
        # Central differences of the template give the derivatives by a local displacement.
        x = cos * (load(planes, cos_offset - 1) - load(planes, cos_offset + 1))
        x += sin * (load(planes, sin_offset - 1) - load(planes, sin_offset + 1))
        y = cos * (
            load(planes, cos_offset - column_count) - load(planes, cos_offset + column_count)
        )
        y += sin * (
            load(planes, sin_offset - column_count) - load(planes, sin_offset + column_count)
        )
        u, v = compute_grid_points(layout, offset)
        uu, uv, vv = u * u, u * v, v * v
        x0, x1, x2 = x0 + x, x1 + x * u, x2 + x * v
        y0, y1, y2 = y0 + y, y1 + y * u, y2 + y * v
        x3, x4, x5 = x3 + x * uu, x4 + x * uv, x5 + x * vv
        y3, y4, y5 = y3 + y * uu, y4 + y * uv, y5 + y * vv
    for k, derivative in enumerate((x0, x1, x2, x3, x4, x5, y0, y1, y2, y3, y4, y5)):
        gradient[k] = reduce_sum(derivative) * grid[GRID_DENSITY] / 2
    # The weights normalize the whole template's energy to 1.
    in_bounds_fraction = max(reduce_sum(in_bounds_energy), _MIN_IN_BOUNDS_FRACTION)
    norm = np.sqrt(reduce_sum(image_energy) * in_bounds_fraction + 1e-9)
    return reduce_sum(inner_product) / norm, reduce_sum(inner_product)


@jit_no_refcount
def _update_warp(
    warp: Float32Array, inverse_hessian: Float32Array, gradient: Float32Array, inner_product: float
) -> float:
    """Apply one Gauss-Newton step to `warp`; return the predicted gain in correlation.

    `gradient` is overwritten.
    """
    xx, xy, yx, yy = warp[0, 1], warp[0, 2], warp[1, 1], warp[1, 2]
    inverse_determinant = 1 / (xx * yy - xy * yx)
    for k in range(WARP_PARAMETER_COUNT):
        gradient[k] = gradient[k] / inner_product - inverse_hessian[WARP_PARAMETER_COUNT, k]
    for k in range(3, 6):  # the quadratic coefficients, mapped back to logo units
        gradient[k] -= QUADRATIC_PENALTY * (yy * warp[0, k] - xy * warp[1, k]) * inverse_determinant
        gradient[6 + k] -= (
            QUADRATIC_PENALTY * (xx * warp[1, k] - yx * warp[0, k]) * inverse_determinant
        )
    predicted_gain = 0.0
    for k in range(6):
        du = dv = 0.0
        for j in range(WARP_PARAMETER_COUNT):
            du += inverse_hessian[k, j] * gradient[j]
            dv += inverse_hessian[6 + k, j] * gradient[j]
        warp[0, k] += xx * du + xy * dv
        warp[1, k] += yx * du + yy * dv
        predicted_gain += (du * gradient[k] + dv * gradient[6 + k]) / 2
    return predicted_gain


@jit_inline
def _add_products(
    a: SimdVector, b: SimdVector, weight: SimdVector, sums: _CorrelationSums
) -> _CorrelationSums:
    return sums[0] + a * b * weight, sums[1] + a * a * weight, sums[2] + b * b * weight


@jit_inline
def _compute_correlation(sums: _CorrelationSums, epsilon: float) -> float:
    norm = np.sqrt((reduce_sum(sums[1]) + epsilon) * (reduce_sum(sums[2]) + epsilon))
    return float(reduce_sum(sums[0]) / norm)


@jit_inline
def _normalize_gradient(gradient: VectorPair, saturation_energy: float) -> VectorPair:
    """Scale `gradient` so that its length approaches 1 well above `saturation_energy`."""
    dx, dy = gradient
    scale = 1.0 / sqrt(dx * dx + dy * dy + saturation_energy)
    return dx * scale, dy * scale


@jit_internal
def _compute_measures(
    grid: Int64Array, planes: Float32Array, workspace: Float32Array, measures: Float32Array
) -> None:
    """Fill in the remaining `measures` of one level. MEASURE_GRADIENT_ENERGY must be set."""
    stride, length, column_count = workspace.shape[1], get_plane_length(grid), grid[GRID_COLUMNS]
    part_sums = np.zeros((PART_COUNT, 3, LANES), np.float32)
    zero = in_bounds_energy = broadcast(0)
    discriminative_sums = gradient_sums = (zero, zero, zero)
    for offset in range(0, length, LANES):
        template_offset, patch_offset = grid[GRID_OFFSET] + offset, WORKSPACE_PADDING + offset
        weight = load(planes, template_offset + TEMPLATE_WEIGHT * length)
        pending_lanes = to_bitmask(weight > 0.0)
        if not pending_lanes:
            continue
        discriminative_weight = load(
            planes, template_offset + TEMPLATE_DISCRIMINATIVE_WEIGHT * length
        )
        in_bounds = load(workspace, patch_offset + WORKSPACE_IN_BOUNDS * stride)

        point_sums = (zero, zero, zero)
        for template_plane, patch_plane in (
            (TEMPLATE_COS, WORKSPACE_COS),
            (TEMPLATE_SIN, WORKSPACE_SIN),
        ):
            a = load(planes, template_offset + template_plane * length)
            b = load(workspace, patch_offset + patch_plane * stride)
            point_sums = _add_products(a, b, weight, point_sums)
            discriminative_sums = _add_products(a, b, discriminative_weight, discriminative_sums)
            in_bounds_energy += a * a * discriminative_weight * in_bounds

        template_dx, template_dy = _normalize_gradient(
            compute_gradient(planes, template_offset + TEMPLATE_LUMA * length, column_count),
            SATURATION_FRACTION,
        )
        dx, dy = _normalize_gradient(
            compute_gradient(workspace, patch_offset + WORKSPACE_Y * stride, column_count),
            SATURATION_FRACTION * measures[MEASURE_GRADIENT_ENERGY] + NOISE_ENERGY,
        )
        gradient_weight = discriminative_weight * in_bounds
        gradient_sums = _add_products(template_dy, dy, gradient_weight, gradient_sums)
        gradient_sums = _add_products(template_dx, dx, gradient_weight, gradient_sums)

        # The lanes of one vector may belong to several parts.
        part_offset = template_offset + TEMPLATE_PART_INDEX * length
        part_indices = load(planes, part_offset)
        while pending_lanes:
            part_index = planes[part_offset + count_trailing_zeros(pending_lanes)]
            is_in_part = (part_indices >= part_index) & (part_indices <= part_index)
            pending_lanes &= ~to_bitmask(is_in_part)
            for k in range(3):
                slot = (3 * int(part_index) + k) * LANES
                store(
                    part_sums, slot, load(part_sums, slot) + where(is_in_part, point_sums[k], 0.0)
                )

    template_energy = reduce_sum(discriminative_sums[1])
    measures[MEASURE_IN_BOUNDS_FRACTION] = reduce_sum(in_bounds_energy) / (template_energy + 1e-9)
    in_bounds_fraction = max(measures[MEASURE_IN_BOUNDS_FRACTION], _MIN_IN_BOUNDS_FRACTION)
    correlation = _compute_correlation(discriminative_sums, 1e-9)
    measures[MEASURE_DISCRIMINATIVE_CORRELATION] = correlation / np.sqrt(in_bounds_fraction)
    measures[MEASURE_GRADIENT_CORRELATION] = abs(_compute_correlation(gradient_sums, 1e-9))
    _compute_part_measures(part_sums, in_bounds_fraction, measures)


@jit_internal
def _compute_part_measures(
    part_sums: Float32Array, in_bounds_fraction: float, measures: Float32Array
) -> None:
    """Fill in the median part correlation and the visible fraction of `measures`.

    `part_sums` is (PART_COUNT, 3, LANES): the correlation sums of each part.
    """
    correlations = np.empty(PART_COUNT, np.float32)  # ascending, by insertion sort
    for part in range(PART_COUNT):
        offset, rank = 3 * part * LANES, part
        sums = (
            load(part_sums, offset),
            load(part_sums, offset + LANES),
            load(part_sums, offset + 2 * LANES),
        )
        correlation = _compute_correlation(sums, 1e-4)
        while rank and correlations[rank - 1] > correlation:
            correlations[rank], rank = correlations[rank - 1], rank - 1
        correlations[rank] = correlation
    median_rank = round(PART_COUNT * (1 - in_bounds_fraction / 2))
    measures[MEASURE_MEDIAN_PART_CORRELATION] = correlations[median_rank]
    # A part's visibility rises from 0 at one third of the baseline correlation to 1 at two thirds.
    baseline = max(correlations[PART_COUNT - _VISIBILITY_BASELINE_RANK], _MIN_VISIBILITY_BASELINE)
    for part in range(PART_COUNT):
        visibility = min(max(3 * correlations[part] / baseline - 1, 0), 1)
        measures[MEASURE_VISIBLE_FRACTION] += visibility / PART_COUNT
