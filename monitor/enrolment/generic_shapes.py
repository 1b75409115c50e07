"""Recognizing the masks that do not identify a brand: plain shapes, characters and common words."""

import string
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monitor.arrays import BoolArray, Float32Array, FloatArray

# Words that often stand beside an emblem, and also occur in broadcasts without it. Shorter words
# are not listed, because MIN_NAME_GLYPH_COUNT excludes them.
_GENERIC_WORDS = """
    academy airlines airport airways arena banking broadcasting business capital casino
    center centre champions championship channel cinema classic cloud coffee college company
    digital direct electric energy express finance financial fitness football foundation games
    gaming global group health healthcare hotel hotels insurance international league media mobile
    money motor motors movies music national network official online partner pizza poker premier
    premium racing radio resort resorts security series services soccer solutions sport sports
    stadium store studio studios systems technology telecom television tennis today travel united
    university video water world
""".split()  # noqa: SIM905
_CHARACTERS = string.ascii_lowercase + string.digits
# Outer contours and holes, in either case. All other characters have one.
_MAX_CONTOUR_COUNTS = dict.fromkeys("adeijopqr0469", 2) | dict.fromkeys("bg8", 3)

# All values were set by hand, on the glyphs of several fonts and on emblems.
MIN_NAME_GLYPH_COUNT = 5
_FONT_SIZE_PX, _STROKE_WIDTHS_PX, _ITALIC_SHEARS = 48, (0, 2, 4), (0, 0.22)
_THUMBNAIL_SIDE_PX, _THUMBNAIL_BLUR_SIGMA_PX = 16, 0.8
_MIN_CHARACTER_CORRELATION, _MIN_SYMBOL_CORRELATION = 0.8, 0.9
_MAX_WORD_CORRELATION_LOSS = 0.08  # per glyph, relative to the character that matches it best
_MIN_CONTOUR_AREA_FRACTION = 0.004  # of the bounding box; smaller contours are noise
_MIN_CONVEX_SOLIDITY = 0.93  # area relative to the convex hull's


def is_character(mask: BoolArray) -> bool:
    """Test whether `mask` is one Latin letter or digit."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    min_area = _MIN_CONTOUR_AREA_FRACTION * mask.size
    contour_count = sum(cv2.contourArea(contour) > min_area for contour in contours)
    [correlations] = _correlate_with_characters([mask])
    return any(
        correlation > _MIN_CHARACTER_CORRELATION
        and contour_count <= _MAX_CONTOUR_COUNTS.get(character, 1)
        for character, correlation in zip(_CHARACTERS, correlations, strict=True)
    )


def is_plain_shape(mask: BoolArray) -> bool:
    """Test whether `mask` is convex, or a star, cross, heart or frame."""
    hull = cv2.convexHull(np.argwhere(mask)[:, ::-1].astype(np.int32))
    hull_mask = cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), hull, [1])
    if mask.sum() > _MIN_CONVEX_SOLIDITY * hull_mask.sum():
        return True
    return bool((_render_symbols() @ _compute_thumbnail(mask)).max() > _MIN_SYMBOL_CORRELATION)


def is_generic_word(glyphs: list[BoolArray]) -> bool:
    """Test whether the masks `glyphs`, from left to right, are a short or a common word."""
    if len(glyphs) < MIN_NAME_GLYPH_COUNT:
        return True
    correlations = _correlate_with_characters(glyphs)
    losses = correlations.max(axis=1, keepdims=True) - correlations
    return any(
        losses[range(len(word)), list(map(_CHARACTERS.index, word))].mean()
        < _MAX_WORD_CORRELATION_LOSS
        for word in _GENERIC_WORDS
        if len(word) == len(glyphs)
    )


def _correlate_with_characters(masks: list[BoolArray]) -> FloatArray:
    """Return the (len(masks), len(_CHARACTERS)) correlations, each in the best matching style."""
    thumbnails = np.array([_compute_thumbnail(mask) for mask in masks])
    return np.asarray((_render_characters() @ thumbnails.T).max(axis=1).T)


def _compute_thumbnail(mask: BoolArray) -> Float32Array:
    """Stretch the bounding box of `mask` over a square; return it flat, with mean 0 and norm 1."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    cropped = mask[y : y + height, x : x + width].astype(np.float32)
    square = cv2.resize(cropped, (_THUMBNAIL_SIDE_PX,) * 2, interpolation=cv2.INTER_AREA)
    blurred = cv2.GaussianBlur(np.pad(square, 1), (0, 0), _THUMBNAIL_BLUR_SIGMA_PX).ravel()
    centred = blurred - blurred.mean()
    return np.asarray(centred / np.linalg.norm(centred), np.float32)


@cache
def _render_characters() -> Float32Array:
    """Return (len(_CHARACTERS), styles, pixels) thumbnails in both cases and several weights."""
    font, side = ImageFont.load_default(_FONT_SIZE_PX), 2 * _FONT_SIZE_PX

    def render_character(character: str, stroke_width: int, shear: float) -> Float32Array:
        image = Image.new("L", (side, side))
        position = side / 2, side / 2
        ImageDraw.Draw(image).text(position, character, 255, font, "mm", stroke_width=stroke_width)
        matrix = np.array([[1, -shear, shear * side / 2], [0, 1, 0]], float)
        return _compute_thumbnail(cv2.warpAffine(np.asarray(image), matrix, (side, side)) > 127)

    return np.array(
        [
            [
                render_character(variant, stroke_width, shear)
                for variant in (character, character.upper())
                for stroke_width in _STROKE_WIDTHS_PX
                for shear in _ITALIC_SHEARS
            ]
            for character in _CHARACTERS
        ]
    )


@cache
def _render_symbols() -> Float32Array:
    """Return the (symbols, pixels) thumbnails of stars, crosses, a heart and frames."""
    y, x = np.mgrid[-1:1:64j, -1:1:64j]
    masks = [(x * x + (1.2 * y + 0.7 * np.sqrt(abs(x)) - 0.3) ** 2) < 0.8]
    for thickness in (0.2, 0.35):
        masks.append(np.minimum(abs(x), abs(y)) < thickness)
        masks.append(np.maximum(abs(x), abs(y)) > 1 - thickness)
        masks.append(abs(np.hypot(x, y) - 1 + thickness / 2) < thickness / 2)
    for point_count, inner_radius in ((4, 0.35), (5, 0.38), (5, 0.5), (6, 0.58)):
        angles = np.arange(2 * point_count) * np.pi / point_count
        radii = 31 * np.resize([1, inner_radius], len(angles))
        vertices = (32 + radii * [np.sin(angles), -np.cos(angles)]).T.round().astype(np.int32)
        masks.append(cv2.fillPoly(np.zeros((64, 64), np.uint8), [vertices], [1]) > 0)
    return np.array([_compute_thumbnail(mask) for mask in masks])
