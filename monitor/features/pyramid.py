"""The Gaussian pyramid of a YUV image, stored in one buffer, and bilinear sampling from it."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import Int32Array, UInt8Array, UInt16Array
from monitor.jit.decorators import jit_cached, jit_inline, jit_internal
from monitor.jit.simd import (
    LANES,
    SHORT_LANES,
    SimdVector,
    convert,
    gather_pairs,
    load,
    multiply_add,
    store,
)
from monitor.records import PixelBox, YuvImage

PLANE_Y, PLANE_U, PLANE_V = range(3)
# Columns of Pyramid.levels. The offset is the index of the level's first pixel in Pyramid.pixels.
LEVEL_OFFSET, LEVEL_WIDTH, LEVEL_HEIGHT = range(3)

# Both set by hand.
_MIN_LEVEL_SIDE_PX = 12
_MAX_SAMPLE_SPACING_PX = 1.5  # in pixels of a level; wider spacings use the next level


class Pyramid(NamedTuple):
    """The Y, U and V planes of an image, halved in size from each level to the next.

    Pixel (x, y) of level n is at (x, y) * 2**n in the image, with the origin at the centre of the
    first pixel. The chroma planes are 4:2:0, so they start at level 1.
    """

    pixels: UInt8Array  # flat: all levels of all planes
    levels: Int32Array  # (plane, level, 3): LEVEL_OFFSET, LEVEL_WIDTH, LEVEL_HEIGHT

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of level 0, in pixels."""
        level = self.levels[PLANE_Y, 0]
        return int(level[LEVEL_WIDTH]), int(level[LEVEL_HEIGHT])

    def get_plane(self, plane: int, level: int) -> UInt8Array:
        """Return a (height, width) view of `plane` at `level`."""
        offset, width, height = self.levels[plane, level].tolist()
        return self.pixels[offset : offset + width * height].reshape(height, width)


def build_pyramid(
    image: YuvImage, box: PixelBox | None = None, max_level_count: int = 16
) -> Pyramid:
    """Build the pyramid of `image`, or of its region `box`, whose left and top must be even."""
    x0, y0, x1, y1 = box or (0, 0, image.width, image.height)
    available_level_count = (min(x1 - x0, y1 - y0) // _MIN_LEVEL_SIDE_PX).bit_length()
    level_count = max(2, min(max_level_count, available_level_count))
    return Pyramid(*_build_levels(image.luma, image.cb, image.cr, x0, y0, x1, y1, level_count))


@jit_cached
def _build_levels(
    luma: UInt8Array,
    cb: UInt8Array,
    cr: UInt8Array,
    x0: int,
    y0: int,
    x1: int,
    y1: int,
    level_count: int,
) -> tuple[UInt8Array, Int32Array]:
    """Copy a region of each plane and downsample it repeatedly. Return Pyramid's fields."""
    # The buffers are padded: bilinear sampling reads one row past the end of a plane, and vector
    # loads and stores extend past the end of a row.
    padding = 4 * SHORT_LANES
    padded_area = (x1 - x0 + 2 * level_count) * (y1 - y0 + 2 * level_count)
    pixels = np.empty(2 * padded_area + padding, np.uint8)
    levels = np.empty((3, level_count, 3), np.int32)
    row_buffer = np.empty(x1 - x0 + padding, np.uint16)
    offset = 0
    for plane, source in enumerate((luma, cb, cr)):
        first_level = min(plane, 1)
        left, top = x0 >> first_level, y0 >> first_level
        width, height = max((x1 - x0) >> first_level, 1), max((y1 - y0) >> first_level, 1)
        for y in range(height):
            source_start = (top + y) * source.shape[1] + left
            target_start = offset + y * width
            if source_start + width + SHORT_LANES <= source.size:
                for x in range(0, width, SHORT_LANES):
                    store(pixels, target_start + x, load(source, source_start + x))
            else:  # a vector load would read past the end of `source`
                for x in range(width):
                    pixels[target_start + x] = source[top + y, left + x]
        for level in range(level_count):
            if level > first_level:
                _downsample_level(pixels, offset, width, height, row_buffer)
                offset, width, height = offset + width * height, (width + 1) // 2, (height + 1) // 2
            levels[plane, level, LEVEL_OFFSET] = offset
            levels[plane, level, LEVEL_WIDTH] = width
            levels[plane, level, LEVEL_HEIGHT] = height
        offset += width * height
    return pixels, levels


@jit_internal
def _downsample_level(
    pixels: UInt8Array, offset: int, width: int, height: int, row_buffer: UInt16Array
) -> None:
    """Downsample the level at `offset` like cv2.pyrDown, and write the result directly after it.

    The filter is the separable kernel [1, 4, 6, 4, 1] / 16, with replicated borders.
    """
    # Each uint32 holds an even column in its low half and the next odd column in its high half.
    column_pairs = row_buffer[: len(row_buffer) // 2 * 2].view(np.uint32)
    for y in range(0, height, 2):
        for x in range(0, width, SHORT_LANES):
            vertical_sums = convert(load(pixels, offset + y * width + x), np.uint16) * 6
            for dy, weight in ((-2, 1), (-1, 4), (1, 4), (2, 1)):
                row_start = offset + min(max(y + dy, 0), height - 1) * width
                vertical_sums += convert(load(pixels, row_start + x), np.uint16) * weight
            store(row_buffer, 2 + x, vertical_sums)
        row_buffer[0] = row_buffer[1] = row_buffer[2]
        row_buffer[width + 2] = row_buffer[width + 3] = row_buffer[width + 1]
        target_start = offset + width * height + y // 2 * ((width + 1) // 2)
        for x in range(0, (width + 1) // 2, LANES):
            left, middle = load(column_pairs, x), load(column_pairs, x + 1)
            right = load(column_pairs, x + 2)
            even_sums = (left & 0xFFFF) + (middle & 0xFFFF) * 6 + (right & 0xFFFF)
            rounded_sums = even_sums + ((left >> 16) + (middle >> 16)) * 4 + 128
            store(pixels, target_start + x, convert(rounded_sums >> 8, np.uint8))


@jit_inline
def select_level(levels: Int32Array, plane: int, spacing: float) -> int:
    """Select the level of `plane` whose pixel size is closest to `spacing`, in image pixels."""
    level = 0 if plane == PLANE_Y else 1
    while level < levels.shape[1] - 1 and spacing > _MAX_SAMPLE_SPACING_PX * (1 << level):
        level += 1
    return level


@jit_inline
def sample_bilinear(
    pixels: UInt8Array,
    offset: SimdVector | int,
    width: SimdVector | int,
    max_x: SimdVector | float,
    max_y: SimdVector | float,
    x: SimdVector,
    y: SimdVector,
) -> SimdVector:
    """Interpolate the level with this `offset` and `width` at one point (`x`, `y`) per lane.

    Coordinates are in pixels of the level. They are clamped to [0, max_x] and [0, max_y], which
    replicates the border.
    """
    x, y = min(max(x, 0.0), max_x), min(max(y, 0.0), max_y)
    column, row = convert(x, np.int32), convert(y, np.int32)
    x_fraction, y_fraction = x - convert(column, np.float32), y - convert(row, np.float32)
    index = row * width + column + offset
    top_pair, bottom_pair = gather_pairs(pixels, index), gather_pairs(pixels, index + width)
    top, bottom = convert(top_pair & 255, np.float32), convert(bottom_pair & 255, np.float32)
    top = multiply_add(top, convert(top_pair >> 8, np.float32) - top, x_fraction)
    bottom = multiply_add(bottom, convert(bottom_pair >> 8, np.float32) - bottom, x_fraction)
    return multiply_add(top, bottom - top, y_fraction)
