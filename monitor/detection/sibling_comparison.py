"""Comparing a reference with a sibling: how much they share, and where shape or colour differs.

Both are rendered on one canvas, in the reference's logo units, at the lower of their resolutions.
Colours are YCbCr, as in video frames.
"""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from monitor.arrays import BoolArray, Float32Array, FloatArray, UInt8Array
from monitor.detection.sibling_table import THUMBNAIL_SIZE_PX, ReferenceThumbnails
from monitor.records import PixelBox

# All values were set by hand, on rendered wordmarks and icons. Lengths are in canvas pixels.
MIN_COLOUR_DIFFERENCE = 0.3  # see compute_colour_distance; about 20° between saturated hues
_MIN_FOREGROUND_CONTRAST = 24  # distance from the background colour
_CANVAS_MARGIN_PX = 12
_MAX_THUMBNAIL_ZOOM = 1.3  # of the sibling, beyond which its edges are too soft to compare
_MAX_CANVAS_EXTENSION = 2.5  # logo units beyond the reference's box in which a sibling is compared
_EDGE_BLUR_SIGMA_PX = 0.8
_HALF_SATURATION_GRADIENT = 8  # levels per pixel at which an edge has half of its full strength
_EDGE_MATCH_RADIUS_PX = 1
_MIN_EDGE_STRENGTH, _MIN_MATCHING_EDGE_STRENGTH = 0.7, 0.4
_MIN_ORIENTATION_COSINE = 0.7  # of the doubled angle, so about 23°
_NEIGHBOURHOOD_SIZE_PX, _MAX_UNMATCHED_RATIO = (25, 25), 0.15  # see shared_fraction
_MIN_STROKE_AREA_PX = 10  # smaller groups of unmatched edge pixels are alignment noise
_MIN_REGION_EDGE_FRACTION = 0.015  # of the reference's edges; excludes a ® sign
_REGION_MERGE_KERNEL = np.ones((9, 15), np.uint8)  # joins the letters of a word
_MAX_GLYPH_SIDE_PX = 64  # a region includes the whole of each smaller component that it touches
_REGION_MARGIN_PX = 4
_CONTROL_HALF_WEIGHT_DISTANCE_PX = 32
_MAX_SHAPE_REGION_COUNT = 2
_MIN_COLOUR_AREA_FRACTION = 0.1  # of the foreground

_RGB_TO_YCBCR = np.array(  # BT.601 with limited range, as in YuvImage.from_rgb
    [[0.257, 0.504, 0.098, 16], [-0.148, -0.291, 0.439, 128], [0.439, -0.368, -0.071, 128]]
)
_HALF_SATURATION_CHROMA = 25
_LUMA_WEIGHT = 1 / 255


class ShapeDifference(NamedTuple):
    """A region in which the shapes differ, and a control region in which they agree."""

    box: PixelBox
    control_box: PixelBox
    has_own_shape: bool  # false if only the sibling has something there


class ColourDifference(NamedTuple):
    """An area that has one colour in the reference and another in the sibling."""

    mask: BoolArray  # of the canvas
    own_colour: FloatArray  # (3,)
    sibling_colour: FloatArray  # (3,)


class _Edges(NamedTuple):
    strength: Float32Array  # (height, width) from 0 to 1
    orientation: Float32Array  # (2, height, width) unit vector of the doubled angle


class SiblingComparison:
    """Compares references `index` and `sibling_index`, given their (2, 3) `transform`.

    With `is_part`, whatever the sibling has outside the reference's box is ignored.
    """

    def __init__(
        self,
        thumbnails: ReferenceThumbnails,
        half_sizes: FloatArray,
        index: int,
        sibling_index: int,
        transform: FloatArray,
        *,
        is_part: bool = False,
    ) -> None:
        self.half_size = half_size = half_sizes[index]
        # An emblem is much smaller in the thumbnail of a whole logo than in its own.
        relative_size = abs(np.linalg.det(transform[:, :2])) ** 0.5
        scale = min(float(relative_size) * _MAX_THUMBNAIL_ZOOM, 1)
        self.pixels_per_unit = resolution = THUMBNAIL_SIZE_PX * scale
        inverse = cv2.invertAffineTransform(transform)
        sibling_extent = abs(inverse[:, :2]) @ half_sizes[sibling_index]
        limit = half_size + (0 if is_part else _MAX_CANVAS_EXTENSION)
        margin = (_REGION_MARGIN_PX // 2 if is_part else _CANVAS_MARGIN_PX) / resolution
        low = (inverse[:, 2] - sibling_extent).clip(-limit, -half_size) - margin
        high = (inverse[:, 2] + sibling_extent).clip(half_size, limit) + margin
        self.pixel_to_logo = np.c_[np.eye(2) / resolution, low]
        width, height = np.ceil((high - low) * resolution).astype(int).tolist()
        pixel_to_sibling = transform @ np.vstack([self.pixel_to_logo, (0, 0, 1)])
        self.own_image, self.sibling_image = (
            _convert_to_ycbcr(thumbnails.render_image(i, half_sizes[i], matrix, (width, height)))
            for i, matrix in ((index, self.pixel_to_logo), (sibling_index, pixel_to_sibling))
        )
        backgrounds = _convert_to_ycbcr(thumbnails.background_colours[None, [index, sibling_index]])
        self._own_background, self._sibling_background = backgrounds[0]
        own, sibling = _compute_edges(self.own_image), _compute_edges(self.sibling_image)
        self._is_own_edge = own.strength > _MIN_EDGE_STRENGTH
        self._is_own_only = _find_unmatched_edges(own, sibling)
        self._is_sibling_only = _find_unmatched_edges(sibling, own)

    @cached_property
    def shared_fraction(self) -> float:
        """The fraction of the reference's edges around which the sibling has the same shape.

        Single edges are no evidence: unrelated words have most of theirs in common.
        """
        unmatched_density, edge_density = (
            cv2.blur(mask.astype(np.float32), _NEIGHBOURHOOD_SIZE_PX)
            for mask in (self._is_own_only | self._is_sibling_only, self._is_own_edge)
        )
        is_shared = self._is_own_edge & (unmatched_density < _MAX_UNMATCHED_RATIO * edge_density)
        return int(is_shared.sum()) / max(int(self._is_own_edge.sum()), 1)

    @cached_property
    def shape_differences(self) -> list[ShapeDifference]:
        """The regions with the most edges that only one of the two has."""
        is_different = _remove_small_components(self._is_own_only | self._is_sibling_only)
        merged = cv2.dilate(is_different.view(np.uint8), _REGION_MERGE_KERNEL)
        labels = cv2.connectedComponents(merged)[1].astype(int)
        edge_counts = np.bincount(labels[is_different], minlength=1)
        min_count = _MIN_REGION_EDGE_FRACTION * self._is_own_edge.sum()
        differences = []
        for label in np.argsort(-edge_counts, kind="stable")[:_MAX_SHAPE_REGION_COUNT]:
            if edge_counts[label] > min_count:
                mask = is_different & (labels == label)
                box = self._compute_region_box(mask)
                x0, y0, x1, y1 = box
                has_own_shape = bool(self._is_own_edge[y0:y1, x0:x1].sum() > min_count / 2)
                differences.append(ShapeDifference(box, self._find_control_box(box), has_own_shape))
        return differences

    @cached_property
    def colour_difference(self) -> ColourDifference | None:
        """The largest area whose colour differs. The background counts only if no other does."""
        own_foreground, sibling_foreground = self._foreground_masks
        is_foreground = own_foreground & sibling_foreground
        is_background = ~(own_foreground | sibling_foreground)
        # Erosion removes the anti-aliased contour, unless the strokes consist of nothing else.
        eroded = cv2.erode(is_foreground.view(np.uint8), np.ones((3, 3))).view(np.bool_)
        is_interior = eroded if eroded.sum() > is_foreground.sum() / 8 else is_foreground
        is_different = (
            compute_colour_distance(self.own_image, self.sibling_image) > MIN_COLOUR_DIFFERENCE
        )
        for area in (is_interior, is_background):
            mask = area & is_different
            if mask.sum() > _MIN_COLOUR_AREA_FRACTION * area.sum():
                return self._select_dominant_colours(mask)
        return None

    @cached_property
    def _foreground_masks(self) -> tuple[BoolArray, BoolArray]:
        own, sibling = (
            np.linalg.norm(image - background, axis=2) > _MIN_FOREGROUND_CONTRAST
            for image, background in (
                (self.own_image, self._own_background),
                (self.sibling_image, self._sibling_background),
            )
        )
        return own, sibling

    def _select_dominant_colours(self, mask: BoolArray) -> ColourDifference:
        """Reduce `mask` to the pixels that have its most frequent pair of colours."""
        pairs = np.hstack([self.own_image[mask], self.sibling_image[mask]])
        bins = (pairs // _MIN_FOREGROUND_CONTRAST) @ 16.0 ** np.arange(6)
        values, counts = np.unique(bins, return_counts=True)
        own, sibling = np.median(pairs[bins == values[counts.argmax()]], axis=0).reshape(2, 3)
        for image, colour in ((self.own_image, own), (self.sibling_image, sibling)):
            mask = mask & (np.linalg.norm(image - colour, axis=2) < 2 * _MIN_FOREGROUND_CONTRAST)
        return ColourDifference(mask, own, sibling)

    def _compute_region_box(self, mask: BoolArray) -> PixelBox:
        """Return the box of `mask` and of the glyphs that it touches, plus a margin."""
        region = mask
        for is_foreground in self._foreground_masks:
            _, labels, statistics, _ = cv2.connectedComponentsWithStats(
                is_foreground.view(np.uint8)
            )
            sides = statistics[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1)
            touch_counts = np.bincount(labels[mask].astype(int), minlength=len(sides))
            is_glyph = (sides < _MAX_GLYPH_SIDE_PX) & (touch_counts >= _MIN_STROKE_AREA_PX)
            region = region | (is_glyph[labels.astype(int)] & is_foreground)
        x, y, width, height = cv2.boundingRect(region.view(np.uint8))
        x1 = min(x + width + _REGION_MARGIN_PX, mask.shape[1])
        y1 = min(y + height + _REGION_MARGIN_PX, mask.shape[0])
        return max(x - _REGION_MARGIN_PX, 0), max(y - _REGION_MARGIN_PX, 0), x1, y1

    def _find_control_box(self, box: PixelBox) -> PixelBox:
        """Return a box with many shared edges that is near `box` and at most as large."""
        x0, y0, x1, y1 = box
        is_shared = self._is_own_edge & ~self._is_own_only
        votes = is_shared.astype(np.float32) - 2 * (self._is_own_only | self._is_sibling_only)
        votes[y0:y1, x0:x1] = np.minimum(votes[y0:y1, x0:x1], 0)
        _, _, shared_width, shared_height = cv2.boundingRect((votes > 0).view(np.uint8))
        width = min(x1 - x0, shared_width + 2 * _REGION_MARGIN_PX)
        height = min(y1 - y0, shared_height + 2 * _REGION_MARGIN_PX)
        rows, columns = np.indices(votes.shape)
        distances = np.hypot(columns - columns.clip(x0, x1), rows - rows.clip(y0, y1))
        votes = votes / (1 + distances / _CONTROL_HALF_WEIGHT_DISTANCE_PX)
        window = np.ones((height, width), np.float32)
        x, y = cv2.minMaxLoc(cv2.matchTemplate(votes.astype(np.float32), window, cv2.TM_CCORR))[3]
        return x, y, x + width, y + height


def compute_colour_distance(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the distance between (..., 3) YCbCr colours. Black to white is 0.86.

    Chroma saturates, so that exposure and fading matter less than hue.
    """

    def normalize_colour(colour: FloatArray) -> FloatArray:
        chroma = colour[..., 1:] - 128
        length = np.linalg.norm(chroma, axis=-1, keepdims=True) + _HALF_SATURATION_CHROMA
        return np.concatenate([colour[..., :1] * _LUMA_WEIGHT, chroma / length], axis=-1)

    return np.asarray(np.linalg.norm(normalize_colour(first) - normalize_colour(second), axis=-1))


def _convert_to_ycbcr(rgb: UInt8Array) -> Float32Array:
    return np.asarray(cv2.transform(rgb.astype(np.float32), _RGB_TO_YCBCR))


def _compute_edges(image: Float32Array) -> _Edges:
    """Return the edges of a colour `image`, from its structure tensor. They have no polarity."""
    blurred = cv2.GaussianBlur(image, (0, 0), _EDGE_BLUR_SIGMA_PX)
    dx, dy = (cv2.Sobel(blurred, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    channel_sum = np.ones(3, np.float32)
    field = np.stack([(dx * dx - dy * dy) @ channel_sum, (2 * dx * dy) @ channel_sum])
    energy = np.sqrt(field[0] ** 2 + field[1] ** 2) + 1e-6
    return _Edges(energy / (energy + _HALF_SATURATION_GRADIENT**2), field / energy)


def _find_unmatched_edges(edges: _Edges, other: _Edges) -> BoolArray:
    """Return the mask of the `edges` near which `other` has no edge of the same orientation."""
    radius = _EDGE_MATCH_RADIUS_PX
    field = other.orientation * (other.strength > _MIN_MATCHING_EDGE_STRENGTH)
    padded = np.pad(field, ((0, 0), (radius, radius), (radius, radius)))
    rows, columns = np.nonzero(edges.strength > _MIN_EDGE_STRENGTH)
    row_offsets, column_offsets = np.indices((2 * radius + 1,) * 2).reshape(2, -1, 1)
    neighbours = padded[:, rows + row_offsets, columns + column_offsets]
    cosines = (neighbours * edges.orientation[:, None, rows, columns]).sum(axis=0)
    is_unmatched = np.zeros(edges.strength.shape, np.bool_)
    is_unmatched[rows, columns] = cosines.max(axis=0) < _MIN_ORIENTATION_COSINE
    return is_unmatched


def _remove_small_components(mask: BoolArray) -> BoolArray:
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    is_large = statistics[:, cv2.CC_STAT_AREA] >= _MIN_STROKE_AREA_PX
    return np.asarray(mask & is_large[labels.astype(int)])
