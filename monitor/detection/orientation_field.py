"""Orientation fields: the representation that photometric verification compares.

An image patch is sampled through a warp, on a grid in logo units. At each grid point the field is a
vector at twice the angle of the colour gradient, which makes it invariant to contrast reversal. The
vector's length saturates with the gradient energy, which makes it nearly invariant to contrast.

Planes are stored as flat row-major arrays and processed LANES points at a time.
"""

import math

import numpy as np
from numba.extending import register_jitable

from monitor.arrays import Float32Array, Int32Array, Int64Array, UInt8Array
from monitor.features.pyramid import (
    LEVEL_HEIGHT,
    LEVEL_OFFSET,
    LEVEL_WIDTH,
    PLANE_Y,
    sample_bilinear,
    select_level,
)
from monitor.jit.arrays import allocate_aligned
from monitor.jit.decorators import jit_cached, jit_inline, jit_internal, jit_no_refcount
from monitor.jit.simd import (
    LANES,
    SimdVector,
    broadcast,
    convert,
    load,
    reduce_sum,
    sqrt,
    store,
    where,
)

# Entries of a grid: the offset of its template in Templates.planes, its size in points, and its
# points per logo unit.
GRID_OFFSET, GRID_COLUMNS, GRID_ROWS, GRID_DENSITY = range(4)

# Planes of a template.
TEMPLATE_WEIGHT = 0  # weight of each point in the correlation; 0 outside the logo's convex hull
TEMPLATE_COS, TEMPLATE_SIN = 1, 2  # the orientation field
TEMPLATE_DISCRIMINATIVE_WEIGHT = 3  # TEMPLATE_WEIGHT, reduced on edges that hard negatives share
TEMPLATE_PART_INDEX = 4  # the part of the logo that the point belongs to
TEMPLATE_LUMA = 5  # normalized by the mean gradient magnitude
TEMPLATE_EDGE_WEIGHT = 6  # weight of each point in the mean gradient energy
TEMPLATE_PLANE_COUNT = 7

# Planes of the workspace, which holds one sampled patch.
WORKSPACE_Y, WORKSPACE_U, WORKSPACE_V = range(3)
WORKSPACE_IN_BOUNDS = 3  # 1 inside both the image and the visible box, otherwise 0
WORKSPACE_ENERGY = 4
WORKSPACE_RAW_COS, WORKSPACE_RAW_SIN = 5, 6  # the field before smoothing
WORKSPACE_COS, WORKSPACE_SIN = 7, 8
WORKSPACE_PLANE_COUNT = 9
WORKSPACE_PADDING = 512  # before and after each plane; longer than any grid row

# Chosen empirically.
CHROMA_GAIN = 1.5  # weight of the U and V gradients relative to the Y gradient
SATURATION_FRACTION = 0.15  # fraction of the mean gradient energy at which a vector has length 0.5
NOISE_ENERGY = 12.0  # gradient energy of a flat area in a compressed image

UNBOUNDED_BOX = np.array([-np.inf, -np.inf, np.inf, np.inf], np.float32)
"""The visible box of a logo that is not known to be occluded."""
_LANE_INDICES = np.arange(LANES, dtype=np.float32)

type GridLayout = tuple[SimdVector, SimdVector, SimdVector, SimdVector, SimdVector]
type VectorPair = tuple[SimdVector, SimdVector]


@register_jitable  # type: ignore[untyped-decorator]
def get_plane_length(grid: Int64Array) -> int:
    """Return the stored length of one plane of `grid`: one extra row, padded to whole vectors."""
    point_count = grid[GRID_COLUMNS] * grid[GRID_ROWS]
    return int((point_count + grid[GRID_COLUMNS] + 2 * LANES) // LANES * LANES)


@jit_internal
def allocate_workspace(grid: Int64Array) -> Float32Array:
    """Allocate the WORKSPACE_* planes for `grid`, and zero the padding that the filters read."""
    length = get_plane_length(grid)
    size = WORKSPACE_PLANE_COUNT * (length + 2 * WORKSPACE_PADDING)
    workspace: Float32Array = allocate_aligned(size, np.float32).reshape(WORKSPACE_PLANE_COUNT, -1)
    for plane in range(len(workspace)):
        plane_start = plane * workspace.shape[1] + WORKSPACE_PADDING
        for offset in range(0, grid[GRID_COLUMNS] + 2, LANES):
            store(workspace, plane_start - LANES - offset, broadcast(0))
            store(workspace, plane_start + length + offset, broadcast(0))
    return workspace


@jit_inline
def compute_grid_layout(grid: Int64Array, shift: float) -> GridLayout:
    """Precompute the constants of `compute_grid_points`, for points moved by `shift` grid steps."""
    step, column_count = 1 / grid[GRID_DENSITY], grid[GRID_COLUMNS]
    left = (shift - (column_count - 1) / 2) * step
    top = (shift - (grid[GRID_ROWS] - 1) / 2) * step
    return (
        broadcast(column_count),
        broadcast(1 / column_count),
        broadcast(step),
        broadcast(left),
        broadcast(top),
    )


@jit_inline
def compute_grid_points(layout: GridLayout, offset: int) -> VectorPair:
    """Return x and y, in logo units, of the LANES grid points from flat index `offset`."""
    column_count, inverse_column_count, step, left, top = layout
    index = load(_LANE_INDICES, 0) + offset
    row = convert(convert((index + 0.5) * inverse_column_count, np.int32), np.float32)
    return (index - row * column_count) * step + left, row * step + top


@jit_inline
def compute_warp_size(warp: Float32Array) -> float:
    """Return the square root of the warped logo's area, in pixels."""
    return math.sqrt(abs(warp[0, 1] * warp[1, 2] - warp[0, 2] * warp[1, 1]))


@jit_no_refcount
def sample_patch(
    pixels: UInt8Array, levels: Int32Array, warp: Float32Array, visible_box: Float32Array,
    grid: Int64Array, workspace: Float32Array,
) -> None:  # fmt: skip
    """Sample a pyramid (`pixels`, `levels`) into the Y, U, V and IN_BOUNDS planes of `workspace`.

    Samples are taken half a step above and left of the grid points, so that the 2 × 2 gradient is
    centred on them. `visible_box` is (x0, y0, x1, y1) in logo units.
    """
    stride, length = workspace.shape[1], get_plane_length(grid)
    layout = compute_grid_layout(grid, -0.5)
    # The field planes hold the warped coordinates until compute_orientation_field overwrites them.
    x_start = WORKSPACE_COS * stride + WORKSPACE_PADDING
    y_start = WORKSPACE_SIN * stride + WORKSPACE_PADDING
    in_bounds_start = WORKSPACE_IN_BOUNDS * stride + WORKSPACE_PADDING
    max_x, max_y = levels[PLANE_Y, 0, LEVEL_WIDTH] - 1, levels[PLANE_Y, 0, LEVEL_HEIGHT] - 1
    for offset in range(0, length, LANES):
        u, v = compute_grid_points(layout, offset)
        x, y = _apply_warp(warp, 0, u, v), _apply_warp(warp, 1, u, v)
        # Signed distances, positive outside.
        image_distance = max(max(0.0 - x, x - max_x), max(0.0 - y, y - max_y))
        box_distance = max(
            max(visible_box[0] - u, u - visible_box[2]), max(visible_box[1] - v, v - visible_box[3])
        )
        is_in_bounds = (image_distance < 1.0) & (box_distance < 0.0)
        store(workspace, in_bounds_start + offset, where(is_in_bounds, broadcast(1), 0.0))
        store(workspace, x_start + offset, x)
        store(workspace, y_start + offset, y)
    for plane in range(3):
        level = select_level(levels, plane, compute_warp_size(warp) / grid[GRID_DENSITY])
        level_offset, width = levels[plane, level, LEVEL_OFFSET], levels[plane, level, LEVEL_WIDTH]
        max_x, max_y, scale = width - 1, levels[plane, level, LEVEL_HEIGHT] - 1, 1 / (1 << level)
        for offset in range(0, length, LANES):
            x = load(workspace, x_start + offset) * scale
            y = load(workspace, y_start + offset) * scale
            values = sample_bilinear(pixels, level_offset, width, max_x, max_y, x, y)
            store(workspace, plane * stride + WORKSPACE_PADDING + offset, values)


@jit_inline
def _apply_warp(warp: Float32Array, axis: int, u: SimdVector, v: SimdVector) -> SimdVector:
    """Return image coordinate `axis` (0 for x, 1 for y) of the points (u, v) in logo units."""
    u_factor = u * warp[axis, 3] + v * warp[axis, 4] + warp[axis, 1]
    return u_factor * u + (v * warp[axis, 5] + warp[axis, 2]) * v + warp[axis, 0]


@jit_inline
def compute_gradient(planes: Float32Array, offset: int, column_count: int) -> VectorPair:
    """Return (dx, dy) at flat index `offset`, from the Roberts cross differences of 2 × 2 cells."""
    diagonal = load(planes, offset + column_count + 1) - load(planes, offset)
    antidiagonal = load(planes, offset + 1) - load(planes, offset + column_count)
    return diagonal + antidiagonal, diagonal - antidiagonal


@jit_no_refcount
def compute_orientation_field(
    grid: Int64Array, template_planes: Float32Array, workspace: Float32Array
) -> float:
    """Compute the field of the patch in `workspace` in place; return its mean gradient energy.

    The mean is weighted by the template's edges, so that an occluder does not set the contrast.
    """
    stride, column_count, length = workspace.shape[1], grid[GRID_COLUMNS], get_plane_length(grid)
    raw_cos_start, raw_sin_start = WORKSPACE_RAW_COS * stride, WORKSPACE_RAW_SIN * stride
    energy_start = WORKSPACE_ENERGY * stride
    edge_weight_start = grid[GRID_OFFSET] + TEMPLATE_EDGE_WEIGHT * length - WORKSPACE_PADDING
    magnitude_sum, weight_sum = broadcast(0), broadcast(1e-9)
    for offset in range(WORKSPACE_PADDING, WORKSPACE_PADDING + length, LANES):
        cos = sin = energy = broadcast(0)
        for plane in range(3):
            dx, dy = compute_gradient(workspace, plane * stride + offset, column_count)
            gain = 1.0 if plane == WORKSPACE_Y else CHROMA_GAIN**2
            cos += (dx * dx - dy * dy) * gain
            sin += dx * dy * (2 * gain)
            energy += (dx * dx + dy * dy) * gain
        in_bounds = load(workspace, WORKSPACE_IN_BOUNDS * stride + offset)
        store(workspace, raw_cos_start + offset, cos * in_bounds)
        store(workspace, raw_sin_start + offset, sin * in_bounds)
        store(workspace, energy_start + offset, energy)
        weight = load(template_planes, edge_weight_start + offset) * in_bounds
        magnitude_sum, weight_sum = magnitude_sum + sqrt(energy) * weight, weight_sum + weight
    mean_energy = float(reduce_sum(magnitude_sum) / reduce_sum(weight_sum)) ** 2
    saturation_energy = SATURATION_FRACTION * mean_energy + NOISE_ENERGY
    for offset in range(WORKSPACE_PADDING, WORKSPACE_PADDING + length, LANES):
        scale = 1.0 / (load(workspace, energy_start + offset) + saturation_energy)
        store(workspace, raw_cos_start + offset, load(workspace, raw_cos_start + offset) * scale)
        store(workspace, raw_sin_start + offset, load(workspace, raw_sin_start + offset) * scale)
    scratch_start = energy_start + WORKSPACE_PADDING  # the energy plane is no longer needed
    for source, target in ((WORKSPACE_RAW_COS, WORKSPACE_COS), (WORKSPACE_RAW_SIN, WORKSPACE_SIN)):
        source_start = source * stride + WORKSPACE_PADDING
        target_start = target * stride + WORKSPACE_PADDING
        _smooth_plane(workspace, source_start, scratch_start, length, 1)
        _smooth_plane(workspace, scratch_start, target_start, length, column_count)
    return mean_energy


@jit_inline
def _smooth_plane(
    workspace: Float32Array, source: int, target: int, length: int, step: int
) -> None:
    """Filter the plane at offset `source` into `target` with [1, 2, 1] / 4, taps `step` apart."""
    for offset in range(0, length, LANES):
        centre = source + offset
        neighbours = load(workspace, centre - step) + load(workspace, centre + step)
        store(workspace, target + offset, neighbours * 0.25 + load(workspace, centre) * 0.5)


@jit_cached
def sample_orientation_field(
    pixels: UInt8Array, levels: Int32Array, warp: Float32Array, grid: Int64Array,
    template_planes: Float32Array,
) -> tuple[Float32Array, float]:  # fmt: skip
    """Sample one patch and compute its field; return the workspace and the mean gradient energy."""
    workspace = allocate_workspace(grid)
    sample_patch(pixels, levels, warp, UNBOUNDED_BOX, grid, workspace)
    return workspace, compute_orientation_field(grid, template_planes, workspace)
