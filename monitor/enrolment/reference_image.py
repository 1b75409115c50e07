"""Preprocessing of a logo image into reference images, and rendering them under an affine map."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from monitor.arrays import Float32Array, Float64Array, FloatArray, UInt8Array
from monitor.enrolment.rectification import rectify_board
from monitor.enrolment.texture_removal import remove_texture

# All values were set by hand.
WORKING_SIZE_PX = 256  # a reference image is scaled to the area of a square with this side
MAX_ASPECT_RATIO = 48  # a narrower logo is padded
_MIN_TRANSPARENT_FRACTION = 0.02  # with fewer transparent pixels, the alpha channel is ignored
# The background is uniform if enough border pixels are within the tolerance of their median.
_BACKGROUND_TOLERANCE, _MIN_UNIFORM_BORDER_FRACTION = 28, 0.55
_FOREGROUND_THRESHOLD = 1.5 * _BACKGROUND_TOLERANCE  # difference from the background colour
_LIGHT_GREY_LEVEL = 215  # lighter pixels are considered invisible on white
_MAX_LIGHT_CONTOUR_FRACTION, _MAX_LIGHT_AREA_FRACTION = 0.15, 0.7  # see _choose_background_levels
_CONTOUR_KERNEL = np.ones((5, 5))
_SUPERSAMPLING = 2
_SOURCE_OVERSAMPLING = 1.3  # resolution of the warp's source, relative to its supersampled output
_BEYOND_BOARD_COLOUR = [128.0] * 3


@dataclass(frozen=True)
class ReferenceImage:
    """An opaque logo image, cropped to the logo and scaled to WORKING_SIZE_PX."""

    rgb: UInt8Array  # (height, width, 3)
    background_colour: Float32Array | None  # (3,) RGB; None if the background is not uniform
    native_size: float  # square root of the logo's area in the original image, in pixels

    @property
    def half_size(self) -> Float64Array:
        """Half the width and half the height, in logo units."""
        height, width = self.rgb.shape[:2]
        return np.asarray(np.array([width, height]) / np.sqrt(width * height) / 2)

    def crop_region(self, box: tuple[slice, slice]) -> ReferenceImage:
        """Return the rows and columns `box` as a reference image of their own."""
        rgb = np.ascontiguousarray(self.rgb[box])
        native_size = self.native_size * float(np.sqrt(rgb.size / self.rgb.size))
        return replace(_crop_and_scale(rgb, self.background_colour), native_size=native_size)

    def render_view(
        self, linear_map: FloatArray, margin_px: float, board_margin: float | None = None
    ) -> tuple[UInt8Array, Float64Array]:
        """Render the logo through `linear_map`, a 2 × 2 matrix from logo units to pixels.

        Return the RGB image, with `margin_px` around the logo, and the position of the logo's
        centre. With `board_margin`, the background colour extends only that many logo units from
        the logo, as on an advertising board, and the rest is mid grey.
        """
        corners = self.half_size * [[1, 1], [1, -1]] @ linear_map.T
        half_extent = np.ceil(abs(corners).max(axis=0) + margin_px)
        # To prevent aliasing, downscale the source first and warp it with supersampling.
        min_scale = np.linalg.svd(linear_map)[1][1]
        source_scale = min(1.0, _SUPERSAMPLING * _SOURCE_OVERSAMPLING * min_scale / WORKING_SIZE_PX)
        source_size = np.ceil(np.array(self.rgb.shape[1::-1]) * source_scale).astype(int)
        source = cv2.resize(self.rgb, source_size.tolist(), interpolation=cv2.INTER_AREA)
        matrix = _SUPERSAMPLING * linear_map * (2 * self.half_size / source_size)
        border_mode, border_colour = _get_border(self.background_colour)
        if board_margin is not None:
            padding = round(board_margin * source_scale * WORKING_SIZE_PX)
            source = cv2.copyMakeBorder(
                source, padding, padding, padding, padding, border_mode, value=border_colour
            )
            border_mode, border_colour = cv2.BORDER_CONSTANT, _BEYOND_BOARD_COLOUR
        translation = (
            _SUPERSAMPLING * half_extent - 0.5 - matrix @ (np.array(source.shape[1::-1]) - 1) / 2
        )
        output_size = (2 * half_extent).astype(int)
        supersampled = cv2.warpAffine(
            source,
            np.c_[matrix, translation],
            (_SUPERSAMPLING * output_size).tolist(),
            borderMode=border_mode,
            borderValue=border_colour,
        )
        rgb = cv2.resize(supersampled, output_size.tolist(), interpolation=cv2.INTER_AREA)
        return np.asarray(rgb), half_extent - 0.5


def preprocess_logo(rgba: UInt8Array) -> list[ReferenceImage]:
    """Crop and scale the logo `rgba`, compositing a transparent one on white, black or both."""
    alpha = rgba[..., 3]
    if np.mean(alpha < alpha.max() / 2) < _MIN_TRANSPARENT_FRACTION:
        return _separate_background(np.ascontiguousarray(rgba[..., :3]))
    opacity = alpha[..., None] / np.float32(alpha.max())
    return [
        _crop_and_scale(
            (rgba[..., :3] * opacity + grey_level * (1 - opacity)).round().astype(np.uint8),
            np.full(3, grey_level, np.float32),
        )
        for grey_level in _choose_background_levels(rgba)
    ]


def _separate_background(rgb: UInt8Array) -> list[ReferenceImage]:
    """Return the logo in the opaque image `rgb`, without the texture or scene around it."""
    if segmentation := remove_texture(rgb):
        # The texture may belong to the design, so the original pixels are enrolled too.
        x, y, width, height = cv2.boundingRect(segmentation.is_foreground.view(np.uint8))
        return [
            _crop_and_scale(segmentation.rgb, segmentation.background_colour),
            _crop_and_scale(rgb[y : y + height, x : x + width], None),
        ]
    if (rectified := rectify_board(rgb)) is not None:
        rgb = rectified
    return [_crop_and_scale(rgb, _estimate_background_colour(rgb))]


def _get_border(background_colour: Float32Array | None) -> tuple[int, list[float]]:
    """Return the OpenCV border mode and border value that extend an image's background."""
    if background_colour is None:
        return cv2.BORDER_REPLICATE, [0.0] * 3
    return cv2.BORDER_CONSTANT, background_colour.tolist()


def _crop_and_scale(rgb: UInt8Array, background_colour: Float32Array | None) -> ReferenceImage:
    """Remove the margins, pad to MAX_ASPECT_RATIO and scale to WORKING_SIZE_PX."""
    if background_colour is not None:
        rgb = _crop_to_foreground(rgb, background_colour)
    height, width = rgb.shape[:2]
    extra_height = max(width // MAX_ASPECT_RATIO - height, 0)
    extra_width = max(height // MAX_ASPECT_RATIO - width, 0)
    top, left = extra_height // 2, extra_width // 2
    border_mode, border_colour = _get_border(background_colour)
    padded = cv2.copyMakeBorder(
        rgb, top, extra_height - top, left, extra_width - left, border_mode, value=border_colour
    )
    scale = WORKING_SIZE_PX / np.sqrt(padded.shape[0] * padded.shape[1])
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    resized = cv2.resize(padded, None, fx=scale, fy=scale, interpolation=interpolation)
    return ReferenceImage(np.asarray(resized), background_colour, float(np.sqrt(width * height)))


def _choose_background_levels(rgba: UInt8Array) -> list[int]:
    """Return the grey levels on which to composite a transparent logo.

    White is used unless much of the logo's contour is light. In that case black is used, and white
    as well if enough of the logo's area is dark.
    """
    is_opaque = rgba[..., 3] > rgba[..., 3].max() // 2
    is_contour = is_opaque > cv2.erode(is_opaque.view(np.uint8), _CONTOUR_KERNEL, borderValue=0)
    is_light = cv2.cvtColor(rgba, cv2.COLOR_RGBA2GRAY) > _LIGHT_GREY_LEVEL
    if is_light[is_contour].mean() < _MAX_LIGHT_CONTOUR_FRACTION:
        return [255]
    return [0, 255] if is_light[is_opaque].mean() < _MAX_LIGHT_AREA_FRACTION else [0]


def _estimate_background_colour(rgb: UInt8Array) -> Float32Array | None:
    """Return the median colour of the image border, or None if the border is not uniform."""
    border = np.concatenate([rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]]).astype(np.float32)
    median: Float32Array = np.median(border, axis=0)
    uniform_fraction = np.mean(abs(border - median).max(axis=1) < _BACKGROUND_TOLERANCE)
    return median if uniform_fraction > _MIN_UNIFORM_BORDER_FRACTION else None


def _crop_to_foreground(rgb: UInt8Array, background_colour: Float32Array) -> UInt8Array:
    """Crop to the bounding box of the pixels that differ from `background_colour`."""
    background = np.full_like(rgb, background_colour.round().astype(np.uint8))
    difference = cv2.absdiff(rgb, background).max(axis=2)
    # The second limit lowers the threshold for a low-contrast logo.
    is_foreground = difference > min(_FOREGROUND_THRESHOLD, difference.max() / 3)
    x, y, width, height = cv2.boundingRect(is_foreground.astype(np.uint8))
    return rgb[y : y + height, x : x + width] if min(width, height) > 1 else rgb
