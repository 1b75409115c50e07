"""The catalog's data on siblings: references of different brands that share much of their shape."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from monitor.arrays import BoolArray, Float32Array, FloatArray, Int64Array, UInt8Array

THUMBNAIL_SIZE_PX = 96  # pixels per logo unit; a digit beside a 10:1 wordmark is 20 pixels high
_MAX_UNFILTERED_DOWNSCALE = 1.5  # bilinear sampling aliases beyond this


class ReferenceThumbnails(NamedTuple):
    """A small colour image of each reference, from which siblings are found and compared."""

    pixels: UInt8Array  # (references, THUMBNAIL_SIZE_PX², 3) RGB, flattened and zero-padded
    shapes: Int64Array  # (references, 2) height and width
    background_colours: UInt8Array  # (references, 3) RGB

    @classmethod
    def from_image(cls, rgb: UInt8Array, background_colour: FloatArray | None) -> Self:
        """Create the thumbnail of one reference. The default background is its median colour."""
        scale = THUMBNAIL_SIZE_PX / np.sqrt(rgb.shape[0] * rgb.shape[1])
        height, width = (int(side * scale) for side in rgb.shape[:2])
        resized = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA).reshape(-1, 3)
        pixels = np.zeros((1, THUMBNAIL_SIZE_PX**2, 3), np.uint8)
        pixels[0, : len(resized)] = resized
        colour = np.median(resized, axis=0) if background_colour is None else background_colour
        return cls(pixels, np.array([[height, width]]), np.rint([colour]).astype(np.uint8))

    def render_image(
        self, index: int, half_size: FloatArray, pixel_to_logo: FloatArray, size: tuple[int, int]
    ) -> UInt8Array:
        """Render reference `index` on its background as RGB of this `size` (width, height).

        `pixel_to_logo` is the (2, 3) affine map from output pixels to logo units.
        """
        height, width = self.shapes[index].tolist()
        thumbnail = self.pixels[index, : height * width].reshape(height, width, 3)
        downscale_factor = THUMBNAIL_SIZE_PX * abs(np.linalg.det(pixel_to_logo[:, :2])) ** 0.5
        if downscale_factor > _MAX_UNFILTERED_DOWNSCALE:
            width, height = (max(round(side / downscale_factor), 1) for side in (width, height))
            resized = cv2.resize(thumbnail, (width, height), interpolation=cv2.INTER_AREA)
            thumbnail = np.asarray(resized, np.uint8)
        matrix = pixel_to_logo * ((width, height) / (2 * half_size))[:, None]
        matrix[:, 2] += (width - 1) / 2, (height - 1) / 2
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        background = self.background_colours[index].tolist()
        return np.asarray(cv2.warpAffine(thumbnail, matrix, size, None, flags, 0, background))


class SiblingTable(NamedTuple):
    """One row for each reference and sibling of it. The relation need not be symmetric."""

    reference_index: Int64Array  # (rows,)
    sibling_index: Int64Array  # (rows,)
    transform: Float32Array  # (rows, 2, 3) affine, from the reference's logo units to the sibling's
    is_shared_part: BoolArray  # (rows,) the reference is a part that the sibling contains too

    @classmethod
    def from_rows(cls, rows: list[tuple[int, int, FloatArray, bool]]) -> Self:
        return cls(
            np.array([row[0] for row in rows], np.int64),
            np.array([row[1] for row in rows], np.int64),
            np.array([row[2] for row in rows], np.float32).reshape(-1, 2, 3),
            np.array([row[3] for row in rows], np.bool_),
        )


NO_SIBLINGS = SiblingTable.from_rows([])
