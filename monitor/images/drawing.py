"""Drawing of detection outlines and labels. Every `draw_` function modifies its image in place."""

import colorsys
import zlib
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monitor.arrays import FloatArray, Int32Array, IntArray, UInt8Array
from monitor.records import Box

type Colour = tuple[int, ...]
"""Red, green and blue, from 0 to 255."""

# All set by hand, for legibility.
_BRAND_COLOUR_SATURATION = 0.7
_TEXT_FONT_SCALE = 0.45  # for cv2.putText
_TEXT_HEIGHT_PX = 12
_TEXT_GAP_PX = 4  # between the text baseline and the outline
_LABEL_PADDING_X_PX = 4
_LABEL_PADDING_TOP_PX = 1
_LABEL_EXTRA_HEIGHT_PX = 6  # added to the font size


def get_brand_colour(brand: str) -> Colour:
    """Return a bright colour whose hue is a hash of `brand`, so it is the same in every process."""
    hue = zlib.crc32(brand.encode()) / 2**32
    channels = colorsys.hsv_to_rgb(hue, _BRAND_COLOUR_SATURATION, 1)
    return tuple(round(255 * channel) for channel in channels)


def draw_outline(
    rgb: UInt8Array, corners: FloatArray | IntArray, colour: Colour, thickness: int = 1
) -> None:
    """Draw a closed, anti-aliased polygon through the (n, 2) `corners`, in pixels."""
    cv2.polylines(rgb, [_round_corners(corners)], True, colour, thickness, cv2.LINE_AA)


def draw_box(image: Image.Image, box: Box, colour: str | Colour, thickness: int) -> None:
    """Draw a rectangle around `box`, in pixels, without covering its contents."""
    x0, y0, x1, y1 = box
    outer_box = x0 - thickness, y0 - thickness, x1 + thickness, y1 + thickness
    ImageDraw.Draw(image).rectangle(outer_box, outline=colour, width=thickness)


def draw_text_label(
    rgb: UInt8Array, corners: FloatArray | IntArray, text: str, colour: Colour
) -> None:
    """Draw `text` without a background above the outline with these `corners`."""
    top_left = _round_corners(corners).min(axis=0)
    x, y = np.maximum(top_left - (0, _TEXT_GAP_PX), (0, _TEXT_HEIGHT_PX)).tolist()
    font = cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(rgb, text, (x, y), font, _TEXT_FONT_SCALE, colour, 1, cv2.LINE_AA)


def draw_filled_label(
    rgb: UInt8Array, corners: FloatArray | IntArray, text: str, colour: Colour, font_size: int
) -> None:
    """Draw black `text` on a rectangle of `colour` above an outline, clamped to the image."""
    height, width = rgb.shape[:2]
    label = _render_label(text, colour, font_size)[:height, :width]
    label_height, label_width = label.shape[:2]
    position = _round_corners(corners).min(axis=0) - (0, label_height)
    left, top = np.clip(position, 0, (width - label_width, height - label_height))
    rgb[top : top + label_height, left : left + label_width] = label


def _round_corners(corners: FloatArray | IntArray) -> Int32Array:
    return np.asarray(np.rint(corners), np.int32)


@lru_cache(maxsize=256)
def _render_label(text: str, colour: Colour, font_size: int) -> UInt8Array:
    font = ImageFont.load_default(font_size)
    width = round(font.getlength(text)) + 2 * _LABEL_PADDING_X_PX
    label = Image.new("RGB", (width, font_size + _LABEL_EXTRA_HEIGHT_PX), colour)
    ImageDraw.Draw(label).text((_LABEL_PADDING_X_PX, _LABEL_PADDING_TOP_PX), text, "black", font)
    return np.asarray(label)
