"""Keypoint orientations and RootSIFT descriptors, computed for one keypoint per SIMD lane.

There are two differences from Lowe (2004). Each neighbourhood is resampled to a fixed grid, so all
keypoints cost the same. And a gradient g votes max(g · b - |g| cos(w), 0) for the orientation bin
with unit vector b and half-width w, which needs no arctangent.

Scratch arrays are interleaved: element k of the keypoint in `lane` is at k * LANES + lane.
"""

import math

import numpy as np
from numba import prange

from monitor.arrays import Float32Array, Float64Array, Int32Array, Int64Array, IntArray, UInt8Array
from monitor.features.keypoints import KEYPOINT_SCALE, KEYPOINT_X, KEYPOINT_Y
from monitor.features.pyramid import (
    LEVEL_HEIGHT,
    LEVEL_OFFSET,
    LEVEL_WIDTH,
    Pyramid,
    sample_bilinear,
    select_level,
)
from monitor.jit.arrays import allocate_aligned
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
    load,
    multiply_add,
    round_up_to_lanes,
    sqrt,
    store,
)

# As in Lowe (2004).
CELLS_PER_SIDE, BINS_PER_CELL = 4, 8
DESCRIPTOR_LENGTH = CELLS_PER_SIDE * CELLS_PER_SIDE * BINS_PER_CELL
DESCRIPTOR_GRID_SIZE = 16  # gradient samples per side
MAX_DESCRIPTOR_VALUE = 0.2  # the L2-normalized histogram is clipped to this

# Set by hand.
DESCRIPTOR_SPACING = 0.85  # between samples, in multiples of the keypoint's scale
DESCRIPTOR_MIN_COSINE = math.cos(math.radians(50))  # cosine of a bin's half-width
ORIENTATION_BIN_COUNT = 24
ORIENTATION_GRID_SIZE = 9
ORIENTATION_SPACING = 0.95
ORIENTATION_MIN_COSINE = math.cos(math.radians(32))
_ORIENTATION_WINDOW_SIGMA = 2.0  # in samples
_KEYPOINTS_PER_TASK = 8 * LANES  # per iteration of the parallel loop

# Rows of the tables that define each lane's sampling grid, in pixels of its pyramid level: the
# centre, the step from one column to the next, and the largest valid coordinates.
_GRID_X, _GRID_Y, _GRID_STEP_X, _GRID_STEP_Y, _GRID_MAX_X, _GRID_MAX_Y = range(6)
_LAYOUT_OFFSET, _LAYOUT_WIDTH = range(2)


def _compute_bin_vectors(bin_count: int) -> Float32Array:
    """Return (bin_count, 2) unit vectors at equally spaced angles."""
    angles = 2 * np.pi * np.arange(bin_count) / bin_count
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)


def _compute_gaussian_window(size: int, sigma: float) -> Float64Array:
    return np.asarray(np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / sigma) ** 2))


def _compute_cell_weights() -> Float32Array:
    """Return (cell, sample) weights along one axis: linear interpolation times a Gaussian."""
    size = DESCRIPTOR_GRID_SIZE
    sample_positions = (np.arange(size) + 0.5) * CELLS_PER_SIDE / size - 0.5  # in cells
    distances = abs(sample_positions - np.arange(CELLS_PER_SIDE)[:, None])
    weights = np.maximum(1 - distances, 0) * _compute_gaussian_window(size, size / 2)
    return np.asarray(weights, np.float32)


_ORIENTATION_VECTORS = _compute_bin_vectors(ORIENTATION_BIN_COUNT)
_DESCRIPTOR_VECTORS = _compute_bin_vectors(BINS_PER_CELL)
_ORIENTATION_WINDOW = _compute_gaussian_window(ORIENTATION_GRID_SIZE, _ORIENTATION_WINDOW_SIGMA)
ORIENTATION_WEIGHTS = np.outer(_ORIENTATION_WINDOW, _ORIENTATION_WINDOW).astype(np.float32)
CELL_WEIGHTS = _compute_cell_weights()


def compute_orientations(
    pyramid: Pyramid, keypoints: Float32Array, planes: IntArray, peak_ratio: float
) -> tuple[Int64Array, Float32Array]:
    """Find the peaks of each keypoint's orientation histogram that reach `peak_ratio` of its top.

    `keypoints` is (n, 4), from `find_keypoints`, and `planes` gives the pyramid plane of each.
    Returns the keypoint index and the angle in radians of every peak.
    """
    angles = np.zeros(len(keypoints), np.float32)
    histograms = _compute_histograms(pyramid, keypoints, planes, angles, ORIENTATION_BIN_COUNT)
    return _find_histogram_peaks(histograms, peak_ratio)


def compute_descriptors(
    pyramid: Pyramid, keypoints: Float32Array, planes: IntArray, angles: Float32Array
) -> Float32Array:
    """Compute the (n, 128) RootSIFT descriptors of `keypoints`, oriented by `angles` in radians.

    Each has unit L2 norm, and is ordered by cell row, cell column and orientation bin.
    """
    return _compute_histograms(pyramid, keypoints, planes, angles, DESCRIPTOR_LENGTH)


def invert_descriptors(descriptors: Float32Array) -> Float32Array:
    """Return the descriptors that the same keypoints have in the contrast-inverted image.

    Inversion rotates both the gradients and the keypoint by 180°, which reverses the cell order.
    """
    cells = descriptors.reshape(-1, CELLS_PER_SIDE * CELLS_PER_SIDE, BINS_PER_CELL)
    return cells[:, ::-1].reshape(-1, DESCRIPTOR_LENGTH)


def _compute_histograms(
    pyramid: Pyramid, keypoints: Float32Array, planes: IntArray, angles: Float32Array, length: int
) -> Float32Array:
    """Compute descriptors if `length` is DESCRIPTOR_LENGTH, otherwise orientation histograms."""
    histograms = np.empty((round_up_to_lanes(len(keypoints)), length), np.float32)
    _fill_histograms(pyramid.pixels, pyramid.levels, keypoints, planes, angles, histograms)
    return histograms[: len(keypoints)]


@jit_parallel
def _fill_histograms(
    pixels: UInt8Array,
    levels: Int32Array,
    keypoints: Float32Array,
    planes: IntArray,
    angles: Float32Array,
    histograms: Float32Array,
) -> None:
    for task_index in prange((len(keypoints) + _KEYPOINTS_PER_TASK - 1) // _KEYPOINTS_PER_TASK):
        start = task_index * _KEYPOINTS_PER_TASK
        _run_histogram_task(pixels, levels, keypoints, planes, angles, start, histograms)


@jit_internal
def _run_histogram_task(
    pixels: UInt8Array,
    levels: Int32Array,
    keypoints: Float32Array,
    planes: IntArray,
    angles: Float32Array,
    start: int,
    histograms: Float32Array,
) -> None:
    """Fill up to _KEYPOINTS_PER_TASK rows of `histograms` from index `start`, LANES at a time."""
    patch = allocate_aligned((DESCRIPTOR_GRID_SIZE + 2) ** 2 * LANES, np.float32)
    histogram = allocate_aligned(DESCRIPTOR_LENGTH * LANES, np.float32)
    row_votes = allocate_aligned(DESCRIPTOR_GRID_SIZE * BINS_PER_CELL * LANES, np.float32)
    grids, layouts = np.empty((6, LANES), np.float32), np.empty((2, LANES), np.int32)
    length = histograms.shape[1]
    is_descriptor = length == DESCRIPTOR_LENGTH
    grid_size = DESCRIPTOR_GRID_SIZE if is_descriptor else ORIENTATION_GRID_SIZE
    relative_spacing = DESCRIPTOR_SPACING if is_descriptor else ORIENTATION_SPACING
    for batch_start in range(start, min(start + _KEYPOINTS_PER_TASK, len(keypoints)), LANES):
        for lane in range(LANES):
            i = min(batch_start + lane, len(keypoints) - 1)  # unused lanes repeat the last keypoint
            spacing = keypoints[i, KEYPOINT_SCALE] * relative_spacing
            level = select_level(levels, planes[i], spacing)
            level_scale = 1 / (1 << level)
            layouts[_LAYOUT_OFFSET, lane] = levels[planes[i], level, LEVEL_OFFSET]
            layouts[_LAYOUT_WIDTH, lane] = levels[planes[i], level, LEVEL_WIDTH]
            grids[_GRID_X, lane] = keypoints[i, KEYPOINT_X] * level_scale
            grids[_GRID_Y, lane] = keypoints[i, KEYPOINT_Y] * level_scale
            grids[_GRID_STEP_X, lane] = spacing * level_scale * math.cos(angles[i])
            grids[_GRID_STEP_Y, lane] = spacing * level_scale * math.sin(angles[i])
            grids[_GRID_MAX_X, lane] = levels[planes[i], level, LEVEL_WIDTH] - 1
            grids[_GRID_MAX_Y, lane] = levels[planes[i], level, LEVEL_HEIGHT] - 1
        _sample_patch(pixels, grids, layouts, grid_size + 2, patch)  # with a border for gradients
        if is_descriptor:
            _accumulate_descriptor(patch, row_votes, histogram)
            _normalize_root_sift(histogram)
        else:
            _accumulate_orientations(patch, histogram)
        for lane in range(LANES):
            for k in range(length):
                histograms[batch_start + lane, k] = histogram[k * LANES + lane]


@jit_no_refcount
def _sample_patch(
    pixels: UInt8Array, grids: Float32Array, layouts: Int32Array, size: int, patch: Float32Array
) -> None:
    """Fill `patch` with `size` x `size` bilinear samples on each lane's rotated grid."""
    step_x, step_y = load(grids, _GRID_STEP_X * LANES), load(grids, _GRID_STEP_Y * LANES)
    max_x, max_y = load(grids, _GRID_MAX_X * LANES), load(grids, _GRID_MAX_Y * LANES)
    offset, width = load(layouts, _LAYOUT_OFFSET * LANES), load(layouts, _LAYOUT_WIDTH * LANES)
    centre = (size - 1) / 2
    for row in range(size):
        x = load(grids, _GRID_X * LANES) - step_x * centre - step_y * (row - centre)
        y = load(grids, _GRID_Y * LANES) - step_y * centre + step_x * (row - centre)
        for column in range(size):
            values = sample_bilinear(pixels, offset, width, max_x, max_y, x, y)
            store(patch, (row * size + column) * LANES, values)
            x, y = x + step_x, y + step_y


@jit_inline
def _compute_gradient(
    patch: Float32Array, grid_size: int, row: int, column: int
) -> tuple[SimdVector, SimdVector, SimdVector]:
    """Return dx, dy and the magnitude by central differences. `patch` has a one-sample border."""
    index = ((row + 1) * (grid_size + 2) + column + 1) * LANES
    row_stride = (grid_size + 2) * LANES
    dx = load(patch, index + LANES) - load(patch, index - LANES)
    dy = load(patch, index + row_stride) - load(patch, index - row_stride)
    return dx, dy, sqrt(dx * dx + dy * dy)


@jit_inline
def _add_to_bin(histogram: Float32Array, bin_index: int, votes: SimdVector) -> None:
    store(histogram, bin_index * LANES, load(histogram, bin_index * LANES) + votes)


@jit_no_refcount
def _accumulate_orientations(patch: Float32Array, histogram: Float32Array) -> None:
    """Fill `histogram` with the Gaussian-weighted gradient orientations of `patch`."""
    for k in range(ORIENTATION_BIN_COUNT):
        store(histogram, k * LANES, broadcast(0))
    for row in range(ORIENTATION_GRID_SIZE):
        for column in range(ORIENTATION_GRID_SIZE):
            dx, dy, magnitude = _compute_gradient(patch, ORIENTATION_GRID_SIZE, row, column)
            weight = ORIENTATION_WEIGHTS[row, column]
            dx, dy, cutoff = dx * weight, dy * weight, magnitude * (weight * ORIENTATION_MIN_COSINE)
            for k in range(ORIENTATION_BIN_COUNT // 2):
                projection = dx * _ORIENTATION_VECTORS[k, 0] + dy * _ORIENTATION_VECTORS[k, 1]
                opposite_bin = k + ORIENTATION_BIN_COUNT // 2
                _add_to_bin(histogram, k, max(projection - cutoff, 0.0))
                _add_to_bin(histogram, opposite_bin, max(0.0 - projection - cutoff, 0.0))


@jit_no_refcount
def _accumulate_descriptor(
    patch: Float32Array, row_votes: Float32Array, histogram: Float32Array
) -> None:
    """Fill `histogram` with the unnormalized SIFT descriptor of `patch`.

    Spatial pooling is separable: the votes of each row of samples are pooled horizontally into
    cells, then added to the two nearest rows of cells. `row_votes` is scratch space.
    """
    for k in range(DESCRIPTOR_LENGTH):
        store(histogram, k * LANES, broadcast(0))
    cell_size = DESCRIPTOR_GRID_SIZE // CELLS_PER_SIDE
    for row in range(DESCRIPTOR_GRID_SIZE):
        for column in range(DESCRIPTOR_GRID_SIZE):
            dx, dy, magnitude = _compute_gradient(patch, DESCRIPTOR_GRID_SIZE, row, column)
            for k in range(BINS_PER_CELL):
                projection = dx * _DESCRIPTOR_VECTORS[k, 0] + dy * _DESCRIPTOR_VECTORS[k, 1]
                vote = max(projection - magnitude * DESCRIPTOR_MIN_COSINE, 0.0)
                store(row_votes, (column * BINS_PER_CELL + k) * LANES, vote)
        cell_row = min(max(row - cell_size // 2, 0) // cell_size, CELLS_PER_SIDE - 2)
        for cell_column in range(CELLS_PER_SIDE):
            window_start = max(cell_column * cell_size - cell_size // 2, 0)
            first_column = min(window_start, DESCRIPTOR_GRID_SIZE - 2 * cell_size)
            for k in range(BINS_PER_CELL):
                pooled = broadcast(0)
                for column in range(first_column, first_column + 2 * cell_size):
                    vote = load(row_votes, (column * BINS_PER_CELL + k) * LANES)
                    pooled = multiply_add(pooled, vote, CELL_WEIGHTS[cell_column, column])
                upper_bin = (cell_row * CELLS_PER_SIDE + cell_column) * BINS_PER_CELL + k
                lower_bin = upper_bin + CELLS_PER_SIDE * BINS_PER_CELL
                _add_to_bin(histogram, upper_bin, pooled * CELL_WEIGHTS[cell_row, row])
                _add_to_bin(histogram, lower_bin, pooled * CELL_WEIGHTS[cell_row + 1, row])


@jit_no_refcount
def _normalize_root_sift(histogram: Float32Array) -> None:
    """Clip `histogram` as SIFT does, L1-normalize it and take its square root, in place."""
    squared_norm, l1_norm = broadcast(0), broadcast(1e-9)
    for k in range(DESCRIPTOR_LENGTH):
        squared_norm += load(histogram, k * LANES) * load(histogram, k * LANES)
    max_value = sqrt(squared_norm) * MAX_DESCRIPTOR_VALUE
    for k in range(DESCRIPTOR_LENGTH):
        l1_norm += min(load(histogram, k * LANES), max_value)
    inverse_norm = 1.0 / l1_norm
    for k in range(DESCRIPTOR_LENGTH):
        store(histogram, k * LANES, sqrt(min(load(histogram, k * LANES), max_value) * inverse_norm))


@jit_cached
def _find_histogram_peaks(
    histograms: Float32Array, peak_ratio: float
) -> tuple[Int64Array, Float32Array]:
    """Return the row index and the parabolically interpolated angle of each accepted peak."""
    keypoint_indices = np.empty(len(histograms) * ORIENTATION_BIN_COUNT // 2, np.int64)
    angles = np.empty(len(keypoint_indices), np.float32)
    peak_count = 0
    for i in range(len(histograms)):
        max_value = 0.0
        for k in range(ORIENTATION_BIN_COUNT):
            max_value = max(max_value, histograms[i, k])
        for k in range(ORIENTATION_BIN_COUNT):
            value = histograms[i, k]
            if value < peak_ratio * max_value:
                continue
            left, right = histograms[i, k - 1], histograms[i, (k + 1) % ORIENTATION_BIN_COUNT]
            if value > left and value >= right:
                bin_offset = 0.5 * (left - right) / (left + right - 2 * value)
                keypoint_indices[peak_count] = i
                angles[peak_count] = (k + bin_offset) * 2 * math.pi / ORIENTATION_BIN_COUNT
                peak_count += 1
    return keypoint_indices[:peak_count], angles[:peak_count]
