"""Keypoint detection: scale-space extrema of the difference of Gaussians (Lowe, 2004).

The caller lists the blocks to process, so unchanged regions of a video frame cost nothing. Blocks
without texture are skipped too. Octave -1 is the image upsampled by 2 (DBL, Revaud et al., 2012).
"""

import numpy as np
from numba import prange

from monitor.arrays import Float32Array, Int32Array, Int64Array, IntArray, UInt8Array
from monitor.features.pyramid import LEVEL_HEIGHT, LEVEL_OFFSET, LEVEL_WIDTH, Pyramid
from monitor.features.scale_space import (
    BASE_SIGMA,
    BLOCK_SIZE_PX,
    BLUR_BUFFER_SIZE,
    DOG_BUFFER_SIZE,
    FRACTION_BITS,
    LAYER_SIZE,
    LAYERS_PER_OCTAVE,
    MARGIN_X_PX,
    MARGIN_Y_PX,
    ROW_BUFFER_SIZE,
    ROW_STRIDE,
    compute_dog_layers,
)
from monitor.jit.arrays import allocate_aligned
from monitor.jit.decorators import jit_inline, jit_internal, jit_no_refcount, jit_parallel
from monitor.jit.simd import (
    SHORT_LANES,
    SimdVector,
    count_trailing_zeros,
    load,
    popcount_scalar,
    to_bitmask,
)

# Columns of the keypoint table: position and sigma in image pixels, and |DoG| in grey levels.
KEYPOINT_X, KEYPOINT_Y, KEYPOINT_SCALE, KEYPOINT_RESPONSE = range(4)
# Columns of the block table. Column and row count blocks of BLOCK_SIZE_PX within the octave.
BLOCK_PLANE, BLOCK_OCTAVE, BLOCK_COLUMN, BLOCK_ROW = range(4)

# All set by hand.
MAX_CURVATURE_RATIO = 12.0  # rejects responses on edges; r in Lowe (2004), who uses 10
_MAX_KEYPOINTS_PER_BLOCK = 384
_BLOCKS_PER_TASK = 16  # per iteration of the parallel loop
# A block is textured if it has at least _MIN_TEXTURE_SAMPLES samples whose local contrast is at
# least the DoG threshold times one of these factors.
_MIN_TEXTURE_SAMPLES = 12
_TEXTURE_FACTOR = 6
_UPSAMPLED_TEXTURE_FACTOR = 20  # for octave -1


def find_keypoints(
    pyramid: Pyramid, blocks: IntArray, min_contrast: float
) -> tuple[Float32Array, Int64Array]:
    """Find the DoG extrema in `blocks` whose response is at least `min_contrast` grey levels.

    `blocks` is (block_count, 4), with the BLOCK_* columns. Returns the (n, 4) keypoints, with the
    KEYPOINT_* columns and ordered by block, and the number of keypoints in each block.
    """
    block_keypoints = np.empty((len(blocks), _MAX_KEYPOINTS_PER_BLOCK, 4), np.float32)
    counts = np.zeros(len(blocks), np.int64)
    threshold = int(min_contrast * 2**FRACTION_BITS)
    _detect_in_blocks(pyramid.pixels, pyramid.levels, blocks, threshold, block_keypoints, counts)
    used_rows = np.arange(counts.sum()) + np.repeat(
        np.arange(len(blocks)) * _MAX_KEYPOINTS_PER_BLOCK - (np.cumsum(counts) - counts), counts
    )
    return block_keypoints.reshape(-1, 4).take(used_rows, axis=0), counts


@jit_parallel
def _detect_in_blocks(
    pixels: UInt8Array,
    levels: Int32Array,
    blocks: IntArray,
    threshold: int,
    block_keypoints: Float32Array,
    counts: Int64Array,
) -> None:
    """Fill `block_keypoints` and `counts`. `threshold` is the minimum |DoG|, in fixed point."""
    for task_index in prange((len(blocks) + _BLOCKS_PER_TASK - 1) // _BLOCKS_PER_TASK):
        first_block = task_index * _BLOCKS_PER_TASK
        _run_detection_task(pixels, levels, blocks, first_block, threshold, block_keypoints, counts)


@jit_internal
def _run_detection_task(
    pixels: UInt8Array,
    levels: Int32Array,
    blocks: IntArray,
    first_block: int,
    threshold: int,
    block_keypoints: Float32Array,
    counts: Int64Array,
) -> None:
    """Process up to _BLOCKS_PER_TASK blocks from index `first_block`, reusing scratch buffers."""
    blur_buffer = allocate_aligned(BLUR_BUFFER_SIZE, np.uint16)
    dog_layers = allocate_aligned(DOG_BUFFER_SIZE, np.int16)
    row_buffer = np.empty(ROW_BUFFER_SIZE, np.uint8)
    for block_index in range(first_block, min(first_block + _BLOCKS_PER_TASK, len(blocks))):
        plane, octave = blocks[block_index, BLOCK_PLANE], blocks[block_index, BLOCK_OCTAVE]
        left = blocks[block_index, BLOCK_COLUMN] * BLOCK_SIZE_PX
        top = blocks[block_index, BLOCK_ROW] * BLOCK_SIZE_PX
        level = levels[plane, max(octave, 0)]
        zoom = 2 if octave < 0 else 1
        width = min(BLOCK_SIZE_PX, level[LEVEL_WIDTH] * zoom - left)
        height = min(BLOCK_SIZE_PX, level[LEVEL_HEIGHT] * zoom - top)
        texture_factor = _UPSAMPLED_TEXTURE_FACTOR if octave < 0 else _TEXTURE_FACTOR
        region = left // zoom, top // zoom, width // zoom, height // zoom
        if not _has_texture(pixels, level, region, (threshold * texture_factor) >> FRACTION_BITS):
            continue
        compute_dog_layers(
            pixels, level, octave, left, top, height, row_buffer, blur_buffer, dog_layers
        )
        keypoints = block_keypoints[block_index]
        finest_layer = 2 if octave < 0 else 1
        count = _find_extrema(dog_layers, finest_layer, width, height, threshold, keypoints)
        counts[block_index] = count
        pixel_size = 2.0**octave
        for i in range(count):
            keypoints[i, KEYPOINT_X] = (keypoints[i, KEYPOINT_X] + left) * pixel_size
            keypoints[i, KEYPOINT_Y] = (keypoints[i, KEYPOINT_Y] + top) * pixel_size
            keypoints[i, KEYPOINT_SCALE] *= pixel_size


@jit_no_refcount
def _has_texture(
    pixels: UInt8Array, level: Int32Array, region: tuple[int, int, int, int], min_contrast: int
) -> bool:
    """Test whether `region` (left, top, width, height) has enough samples of `min_contrast`.

    Every second row is sampled. The contrast at (x, y) is the range of the grey levels at (x, y),
    (x + 2, y) and (x, y + 2).
    """
    left, top, width, height = region
    sample_count, level_width = 0, level[LEVEL_WIDTH]
    for y in range(top, min(top + height, level[LEVEL_HEIGHT] - 2), 2):
        for x in range(left, left + width, SHORT_LANES):
            index = level[LEVEL_OFFSET] + y * level_width + x
            centre, right = load(pixels, index), load(pixels, index + 2)
            below = load(pixels, index + 2 * level_width)
            contrast = max(centre, max(right, below)) - min(centre, min(right, below))
            valid_lanes = (1 << min(max(level_width - 2 - x, 0), SHORT_LANES)) - 1
            textured_lanes = to_bitmask(contrast >= min(min_contrast, 255))
            sample_count += popcount_scalar(textured_lanes & valid_lanes)
        if sample_count >= _MIN_TEXTURE_SAMPLES:
            return True
    return False


@jit_inline
def _extend_range(
    dog_layers: IntArray, index: int, low: SimdVector, high: SimdVector
) -> tuple[SimdVector, SimdVector]:
    """Extend each lane's range [`low`, `high`] to include its 8 neighbours in the same layer."""
    up, down = -ROW_STRIDE, ROW_STRIDE
    for offset in (up - 1, up, up + 1, -1, 1, down - 1, down, down + 1):
        neighbour = load(dog_layers, index + offset)
        low, high = min(low, neighbour), max(high, neighbour)
    return low, high


@jit_no_refcount
def _find_extrema(
    dog_layers: IntArray,
    finest_layer: int,
    width: int,
    height: int,
    threshold: int,
    keypoints: Float32Array,
) -> int:
    """Write the extrema of 3 x 3 x 3 neighbourhoods to `keypoints`, and return their number.

    The 26 neighbours are compared in three steps, so that most vectors are rejected early. Layers
    are visited from coarse to fine, so a block that reaches its limit loses the finest keypoints.
    """
    count = 0
    for layer in range(LAYERS_PER_OCTAVE, finest_layer - 1, -1):
        for y in range(height):
            for x in range(0, width, SHORT_LANES):
                index = layer * LAYER_SIZE + (y + MARGIN_Y_PX) * ROW_STRIDE + MARGIN_X_PX + x
                value = load(dog_layers, index)
                finer = load(dog_layers, index - LAYER_SIZE)
                coarser = load(dog_layers, index + LAYER_SIZE)
                low = min(min(finer, coarser), -threshold)
                high = max(max(finer, coarser), threshold)
                if not to_bitmask((value <= low) | (value >= high)):
                    continue
                low, high = _extend_range(dog_layers, index, low, high)
                if not to_bitmask((value <= low) | (value >= high)):
                    continue
                low, high = _extend_range(dog_layers, index - LAYER_SIZE, low, high)
                low, high = _extend_range(dog_layers, index + LAYER_SIZE, low, high)
                extremum_lanes = to_bitmask((value <= low) | (value >= high))
                while extremum_lanes and count < _MAX_KEYPOINTS_PER_BLOCK:
                    lane = count_trailing_zeros(extremum_lanes)
                    extremum_lanes &= extremum_lanes - 1
                    if x + lane < width:
                        count += _refine_extremum(
                            dog_layers, index + lane, x + lane, y, layer, keypoints, count
                        )
    return count


@jit_inline
def _refine_extremum(
    dog: IntArray,
    index: int,
    x: int,
    y: int,
    layer: int,
    keypoints: Float32Array,
    keypoint_index: int,
) -> int:
    """Refine the extremum dog[index] in position and scale by quadratic interpolation.

    Writes keypoints[keypoint_index] in block coordinates and returns 1, or returns 0 if the
    extremum is rejected as an edge response or a duplicate.
    """
    value = float(dog[index])
    above, below = index - ROW_STRIDE, index + ROW_STRIDE
    if dog[index - 1] == value or dog[above] == value:  # keep only the first pixel of a plateau
        return 0
    dx, dy = (dog[index + 1] - dog[index - 1]) / 2, (dog[below] - dog[above]) / 2
    dxx, dyy = dog[index + 1] + dog[index - 1] - 2 * value, dog[below] + dog[above] - 2 * value
    dxy = (dog[below + 1] - dog[below - 1] - dog[above + 1] + dog[above - 1]) / 4
    determinant = dxx * dyy - dxy * dxy
    if (dxx + dyy) ** 2 * MAX_CURVATURE_RATIO >= (MAX_CURVATURE_RATIO + 1) ** 2 * determinant:
        return 0
    finer, coarser = dog[index - LAYER_SIZE], dog[index + LAYER_SIZE]
    scale_curvature = abs(2 * value - coarser - finer) + 1e-6
    layer_offset = (coarser - finer) / (2 * scale_curvature) * (1 if value > 0 else -1)
    x_offset = min(max((dxy * dy - dyy * dx) / determinant, -1.0), 1.0)
    y_offset = min(max((dxy * dx - dxx * dy) / determinant, -1.0), 1.0)
    sigma = BASE_SIGMA * 2 ** ((layer + layer_offset) / LAYERS_PER_OCTAVE)
    keypoints[keypoint_index, KEYPOINT_X] = x + x_offset
    keypoints[keypoint_index, KEYPOINT_Y] = y + y_offset
    keypoints[keypoint_index, KEYPOINT_SCALE] = sigma
    keypoints[keypoint_index, KEYPOINT_RESPONSE] = abs(value) / 2**FRACTION_BITS
    return 1
