"""The difference-of-Gaussians (DoG) scale space of one block of an octave.

An octave is processed in square blocks that fit in the CPU cache, in 16-bit fixed point, so the
scale space of a whole image is never stored. Octave -1 is the image upsampled by 2.

A block and its margins are stored as one *layer*: a flat array of LAYER_SIZE elements with rows of
ROW_STRIDE. The blur buffer holds padding and two layers: the progressively blurred block, and the
output of the horizontal filter pass. The DoG buffer holds LAYERS_PER_OCTAVE + 2 layers.
"""

import math

import numpy as np

from monitor.arrays import Int32Array, IntArray, UInt8Array, UInt16Array
from monitor.features.pyramid import LEVEL_HEIGHT, LEVEL_OFFSET, LEVEL_WIDTH
from monitor.jit.decorators import jit_inline, jit_internal, jit_no_refcount
from monitor.jit.simd import SHORT_LANES, convert, load, multiply_high, store, sum_neighbours

LAYERS_PER_OCTAVE = 3  # DoG layers that are searched for extrema, as in Lowe (2004)
FRACTION_BITS = 7  # the most for which the sum of two 8-bit pixels fits in 16 bits

# Set by hand. The horizontal margin makes ROW_STRIDE a multiple of SHORT_LANES.
BLOCK_SIZE_PX = 128
MARGIN_X_PX = 16
MARGIN_Y_PX = 10
BASE_SIGMA = 1.0  # blur of an octave's first Gaussian layer, in pixels of the octave
_PYRAMID_SIGMA = 0.55  # blur that a pyramid level is assumed to have already
_FILTER_RADIUS_SIGMAS = 2.6

ROW_STRIDE = BLOCK_SIZE_PX + 2 * MARGIN_X_PX
_LAYER_PADDING = 8 * ROW_STRIDE  # the vertical filter pass reads rows above and below a layer
LAYER_SIZE = (BLOCK_SIZE_PX + 2 * MARGIN_Y_PX) * ROW_STRIDE + _LAYER_PADDING
BLUR_BUFFER_SIZE = _LAYER_PADDING + 2 * LAYER_SIZE
DOG_BUFFER_SIZE = (LAYERS_PER_OCTAVE + 2) * LAYER_SIZE
ROW_BUFFER_SIZE = 4 * ROW_STRIDE


def _compute_filter_taps(input_sigma: float, output_sigma: float) -> tuple[np.uint16, ...]:
    """Compute the Gaussian filter that increases a blur from `input_sigma` to `output_sigma`.

    Returns the centre tap and the taps on one side of it, in units of 1/65536.
    """
    sigma = math.sqrt(output_sigma**2 - input_sigma**2)
    weights = np.exp(-0.5 * (np.arange(round(_FILTER_RADIUS_SIGMAS * sigma) + 1) / sigma) ** 2)
    taps = np.round(65536 * weights / (2 * weights.sum() - weights[0]))
    taps[0] = 65536 - 2 * taps[1:].sum()
    return tuple(taps.astype(np.uint16))


# The blur of the input, then of each Gaussian layer, and the filters from each to the next.
LAYER_SIGMAS = [_PYRAMID_SIGMA] + [
    BASE_SIGMA * 2 ** (layer / LAYERS_PER_OCTAVE) for layer in range(LAYERS_PER_OCTAVE + 3)
]
FILTER_TAPS = tuple(map(_compute_filter_taps, LAYER_SIGMAS[:-1], LAYER_SIGMAS[1:], strict=True))


@jit_internal
def compute_dog_layers(
    pixels: UInt8Array,
    level: Int32Array,
    octave: int,
    left: int,
    top: int,
    row_count: int,
    row_buffer: UInt8Array,
    blur_buffer: UInt16Array,
    dog_layers: IntArray,
) -> None:
    """Fill `dog_layers` for the block at (`left`, `top`), in pixels of `octave`.

    `level` is the row of Pyramid.levels that the octave is read from. `row_count` is the height of
    the block without margins. `row_buffer` and `blur_buffer` are scratch space.
    """
    element_count = (row_count + 2 * MARGIN_Y_PX) * ROW_STRIDE
    if octave < 0:  # bilinear upsampling takes the place of the first blur
        _load_upsampled_block(pixels, level, left, top, element_count, row_buffer, blur_buffer)
    else:
        _load_block(pixels, level, left, top, element_count, row_buffer, blur_buffer)
        _blur_and_subtract(blur_buffer, element_count, FILTER_TAPS[0], dog_layers, 0)
    # Unrolled, because each filter length is a separate tuple type and is compiled separately.
    _blur_and_subtract(blur_buffer, element_count, FILTER_TAPS[1], dog_layers, 0)
    _blur_and_subtract(blur_buffer, element_count, FILTER_TAPS[2], dog_layers, LAYER_SIZE)
    _blur_and_subtract(blur_buffer, element_count, FILTER_TAPS[3], dog_layers, 2 * LAYER_SIZE)
    _blur_and_subtract(blur_buffer, element_count, FILTER_TAPS[4], dog_layers, 3 * LAYER_SIZE)
    _blur_and_subtract(blur_buffer, element_count, FILTER_TAPS[5], dog_layers, 4 * LAYER_SIZE)


@jit_inline
def _load_row(
    pixels: UInt8Array, level: Int32Array, x: int, y: int, pixel_count: int, row_buffer: UInt8Array
) -> None:
    """Copy `pixel_count` pixels of `level` from (`x`, `y`), replicating the border."""
    width = level[LEVEL_WIDTH]
    row_start = level[LEVEL_OFFSET] + min(max(y, 0), level[LEVEL_HEIGHT] - 1) * width
    for i in range(0, pixel_count, SHORT_LANES):
        if 0 <= x + i <= width - SHORT_LANES:
            store(row_buffer, i, load(pixels, row_start + x + i))
        else:
            for j in range(i, i + SHORT_LANES):
                row_buffer[j] = pixels[row_start + min(max(x + j, 0), width - 1)]


@jit_no_refcount
def _load_block(
    pixels: UInt8Array,
    level: Int32Array,
    left: int,
    top: int,
    element_count: int,
    row_buffer: UInt8Array,
    blur_buffer: UInt16Array,
) -> None:
    """Copy a block with its margins into `blur_buffer`, converted to fixed point."""
    for row in range(element_count // ROW_STRIDE):
        y = top - MARGIN_Y_PX + row
        _load_row(pixels, level, left - MARGIN_X_PX, y, ROW_STRIDE, row_buffer)
        for i in range(0, ROW_STRIDE, SHORT_LANES):
            values = convert(load(row_buffer, i), np.uint16) << FRACTION_BITS
            store(blur_buffer, _LAYER_PADDING + row * ROW_STRIDE + i, values)


@jit_internal
def _load_upsampled_block(
    pixels: UInt8Array,
    level: Int32Array,
    left: int,
    top: int,
    element_count: int,
    row_buffer: UInt8Array,
    blur_buffer: UInt16Array,
) -> None:
    """Load a block like `_load_block`, from `level` upsampled bilinearly by 2."""
    # Each uint32 holds a source pixel and, in its high half, the mean of it and the next pixel.
    column_pairs = blur_buffer.view(np.uint32)
    for row in range(0, element_count // ROW_STRIDE + 1, 2):
        y = (top - MARGIN_Y_PX + row) // 2
        _load_row(pixels, level, (left - MARGIN_X_PX) // 2, y, ROW_STRIDE // 2 + 1, row_buffer)
        row_start = _LAYER_PADDING + row * ROW_STRIDE
        for i in range(0, ROW_STRIDE // 2, SHORT_LANES):
            current = convert(load(row_buffer, i), np.uint32)
            right = convert(load(row_buffer, i + 1), np.uint32)
            pair = (current << FRACTION_BITS) | ((current + right) << (15 + FRACTION_BITS))
            store(column_pairs, row_start // 2 + i, pair)
        # The preceding odd row is the mean of the rows above and below it.
        for i in range(row_start - ROW_STRIDE, row_start if row else 0, SHORT_LANES):
            above, below = load(blur_buffer, i - ROW_STRIDE), load(blur_buffer, i + ROW_STRIDE)
            store(blur_buffer, i, (above + below) >> 1)


@jit_no_refcount
def _blur_and_subtract(
    blur_buffer: UInt16Array,
    element_count: int,
    taps: tuple[np.uint16, ...],
    dog_layers: IntArray,
    dog_offset: int,
) -> None:
    """Blur the block in place, and store output minus input in `dog_layers` at `dog_offset`.

    The two passes of the separable filter share one loop. The vertical pass lags the horizontal
    pass by the filter radius, so the rows that it reads are still in the L1 cache.
    """
    horizontal_offset, lag = _LAYER_PADDING + LAYER_SIZE, (len(taps) - 1) * ROW_STRIDE
    rounding_bias = len(taps) // 2  # each product is truncated by 0.5 on average
    previous = current = load(blur_buffer, _LAYER_PADDING)
    for i in range(0, element_count + lag, SHORT_LANES):
        if i < element_count:
            next_index = min(i + SHORT_LANES, element_count - SHORT_LANES)
            following = load(blur_buffer, _LAYER_PADDING + next_index)
            sums = sum_neighbours(previous, current, following, taps)
            blurred = multiply_high(current, taps[0]) + rounding_bias
            for k in range(1, len(taps)):
                blurred += multiply_high(sums[k], taps[k])
            previous, current = current, following
        else:  # replicate the bottom row
            blurred = load(blur_buffer, horizontal_offset + i - ROW_STRIDE)
        store(blur_buffer, horizontal_offset + i, blurred)
        if i < lag:  # replicate the top row
            top_row = load(blur_buffer, horizontal_offset + i % ROW_STRIDE)
            store(blur_buffer, horizontal_offset + i - lag, top_row)
            continue
        output_index = i - lag
        centre_index = horizontal_offset + output_index
        blurred = multiply_high(load(blur_buffer, centre_index), taps[0]) + rounding_bias
        for k in range(1, len(taps)):
            above = load(blur_buffer, centre_index - k * ROW_STRIDE)
            below = load(blur_buffer, centre_index + k * ROW_STRIDE)
            blurred += multiply_high(above + below, taps[k])
        difference = blurred - load(blur_buffer, _LAYER_PADDING + output_index)
        store(dog_layers, dog_offset + output_index, convert(difference, np.int16))
        store(blur_buffer, _LAYER_PADDING + output_index, blurred)
