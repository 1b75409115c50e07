"""Segmenting a solid logo from a textured background, such as dots, stripes or foliage."""

from typing import NamedTuple

import cv2
import numpy as np

from monitor.arrays import BoolArray, Float32Array, UInt8Array

# All values were set by hand, on synthetic patterns and on crops from photos. Lengths are pixels
# of the image scaled to the area of a square with the side _ANALYSIS_SIZE_PX.
_ANALYSIS_SIZE_PX = 200
_MIN_SIDE_PX = 24
_FLAT_WINDOW_PX = 13  # the logo must contain a disc of this diameter without edges
_MAX_FLAT_RANGE = 24  # 8-bit levels within that disc
_MIN_FLAT_FRACTION = 0.01  # of the image
_LOGO_EDGE_PX = 7  # width of the transition between the logo and the background
# Texture is stationary: a blur of this sigma reduces its standard deviation by _MIN_FINE_RATIO.
_TEXTURE_SIGMA_PX, _MIN_FINE_RATIO = 12, 3.0
_MIN_TEXTURE_DEVIATION = 20  # norm of the channels' standard deviations, in 8-bit levels
_COLOUR_TOLERANCE = 28  # 8-bit levels from the logo's colour
_THIN_TEXTURE_PX = 3  # texture of the logo's colour that is thinner than this is always removed
_MAX_SAME_COLOUR_FRACTION = 0.03  # of the background; with more, the logo is separated by thickness
_AREA_FRACTION_RANGE = (0.08, 0.7)  # of the logo in the image
_MAX_BORDER_FRACTION = 0.15  # of the image border that the logo may touch
_MIN_CONTRAST = 100  # between the logo and its new background


class Segmentation(NamedTuple):
    """A logo with its textured background replaced by one colour."""

    rgb: UInt8Array  # (height, width, 3), of the input's size
    background_colour: Float32Array  # (3,)
    is_foreground: BoolArray  # (height, width)


def remove_texture(rgb: UInt8Array) -> Segmentation | None:
    """Segment the logo in `rgb`. Return None unless it is solid and surrounded by texture."""
    height, width = rgb.shape[:2]
    scale = _ANALYSIS_SIZE_PX / np.sqrt(width * height)
    if min(width, height) * min(scale, 1) < _MIN_SIDE_PX:
        return None
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    image = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=interpolation).astype(np.uint8)
    is_flat = _compute_local_range(image, _FLAT_WINDOW_PX) < _MAX_FLAT_RANGE
    is_seed = _select_largest_component(is_flat)
    if is_seed.mean() < _MIN_FLAT_FRACTION:
        return None
    colour = np.median(image[is_seed], axis=0)
    mask = _segment_colour(image, colour, is_flat)
    if not _is_surrounded_by_texture(image, mask):
        return None
    is_light = colour.mean() > 255 - _MIN_CONTRAST
    background_colour = np.full(3, 0 if is_light else 255, np.float32)
    soft_mask = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.7)
    opacity = cv2.resize(soft_mask, (width, height), interpolation=interpolation)[..., None]
    composite = colour * opacity + background_colour * (1 - opacity)
    return Segmentation(
        composite.round().astype(np.uint8), background_colour, opacity[..., 0] > 0.5
    )


def _get_disc(diameter_px: int) -> UInt8Array:
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter_px,) * 2), np.uint8)


def _compute_local_range(image: UInt8Array, diameter_px: int) -> UInt8Array:
    """Return the range of values in a disc around each pixel, maximized over the channels."""
    return np.asarray(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _get_disc(diameter_px)).max(2))


def _select_largest_component(mask: BoolArray) -> BoolArray:
    _, labels = cv2.connectedComponents(mask.view(np.uint8))
    return np.asarray(
        mask & (labels == np.bincount(labels[mask].astype(int), minlength=1).argmax())
    )


def _select_seeded_components(mask: BoolArray, is_seed: BoolArray) -> BoolArray:
    _, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    return mask & np.isin(labels, labels[mask & is_seed])


def _open_mask(mask: BoolArray, diameter_px: int) -> BoolArray:
    """Remove the structures of `mask` that are thinner than `diameter_px`."""
    return np.asarray(
        cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _get_disc(diameter_px)) > 0
    )


def _segment_colour(image: UInt8Array, colour: Float32Array, is_flat: BoolArray) -> BoolArray:
    """Return the regions of `colour` that contain flat pixels, without texture of that colour."""
    has_colour = abs(image - colour).max(axis=2) < _COLOUR_TOLERANCE
    solid = _select_seeded_components(_open_mask(has_colour, _FLAT_WINDOW_PX), is_flat)
    is_distant = cv2.dilate(solid.view(np.uint8), _get_disc(_FLAT_WINDOW_PX)) == 0
    # Find the smallest opening that removes the texture, to preserve the logo's corners.
    for diameter_px in range(_THIN_TEXTURE_PX, _FLAT_WINDOW_PX, 2):
        opened = _open_mask(has_colour, diameter_px)
        if np.sum(opened & is_distant) <= _MAX_SAME_COLOUR_FRACTION * is_distant.sum():
            return _select_seeded_components(opened, is_flat)
    return solid


def _is_surrounded_by_texture(image: UInt8Array, mask: BoolArray) -> bool:
    """Test whether `mask` is a plausible logo, with texture everywhere else in `image`."""
    min_area, max_area = _AREA_FRACTION_RANGE
    border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    if not min_area < mask.mean() < max_area or border.mean() > _MAX_BORDER_FRACTION:
        return False
    is_background = cv2.dilate(mask.view(np.uint8), _get_disc(_LOGO_EDGE_PX)) == 0
    weights = is_background[..., None] * np.ones(3, np.float32)
    weighted_sums, weight_sums = (
        cv2.GaussianBlur(plane, (0, 0), _TEXTURE_SIGMA_PX) for plane in (image * weights, weights)
    )
    local_means = weighted_sums[is_background] / weight_sums[is_background]
    deviation = np.linalg.norm(image[is_background].std(axis=0))
    coarse_deviation = np.linalg.norm(local_means.std(axis=0))
    return bool(deviation > max(_MIN_TEXTURE_DEVIATION, _MIN_FINE_RATIO * coarse_deviation))
