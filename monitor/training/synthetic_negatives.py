"""Synthetic negatives: images of random text, shapes and badges, which resemble logos.

The probabilities and the ranges of the random distributions in this module were all set by hand.
"""

import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monitor.arrays import Float64Array, UInt8Array
from monitor.errors import UsageError

SYNTHETIC_IMAGE_SIDE_PX = 512
_SUPERSAMPLING_FACTOR = 2

# Text heights are log-uniform, in supersampled pixels. Only the lowest layers may be large.
_MIN_HEIGHT_PX, _MAX_HEIGHT_PX, _MAX_LARGE_HEIGHT_PX = 22, 100, 240
_LARGE_LAYER_COUNT = 12
_TEXT_PROBABILITY = 0.55
_TEXT_OR_SHAPE_PROBABILITY = 0.87  # the remaining layers are badges
_UPRIGHT_PROBABILITY = 0.8
_OPAQUE_BACKGROUND_PROBABILITY = 0.45
_RANDOM_COLOUR_PROBABILITY = 0.6  # other colours are nearly black or nearly white
_MIN_COLOUR_CONTRAST = 60  # mean absolute RGB difference between foreground and background
_ACRONYM_PROBABILITY = 0.25
_VOWEL_PROBABILITY = 0.42
_BADGE_TEXT_PROBABILITY = 0.6  # other badges contain a shape
_OVAL_BADGE_PROBABILITY = 0.25

_SYMBOLS = string.ascii_letters + string.digits + "&@?!%"
# A repeated letter is sampled more often.
_CONSONANTS, _VOWELS = "bccddfghhjkllmmnnnpprrrsssttttvwxyz", "aaaeeeeiioouy"


def check_fonts(font_paths: Sequence[Path]) -> None:
    """Raise UsageError if one of `font_paths` cannot be loaded as a font."""
    for font_path in font_paths:
        try:
            ImageFont.truetype(font_path)
        except OSError as error:
            raise UsageError(f"{font_path}: not a font ({error})") from error


def render_synthetic_negative(font_paths: Sequence[Path], rng: np.random.Generator) -> UInt8Array:
    """Render a square RGB image of 20 to 39 random layers on a smooth background.

    If `font_paths` is empty, text uses Pillow's default font.
    """
    side = _SUPERSAMPLING_FACTOR * SYNTHETIC_IMAGE_SIDE_PX
    background_grid = rng.uniform(0, 255, (3, 3, 3)) * 0.4 + _sample_colour(rng) * 0.6
    canvas = Image.fromarray(cv2.resize(background_grid.astype(np.uint8), (side, side)))
    for layer_index in range(rng.integers(20, 40)):
        max_height = _MAX_LARGE_HEIGHT_PX if layer_index < _LARGE_LAYER_COUNT else _MAX_HEIGHT_PX
        height = int(np.exp(rng.uniform(np.log(_MIN_HEIGHT_PX), np.log(max_height))))
        kind_sample = rng.random()
        if kind_sample < _TEXT_PROBABILITY:
            mask = _render_text_mask(font_paths, height, rng)
        elif kind_sample < _TEXT_OR_SHAPE_PROBABILITY:
            mask = _render_shape_mask(2 * height, rng)
        else:
            mask = _render_badge_mask(font_paths, 3 * height + 40, rng)
        layer = _colourize_mask(mask, rng)
        is_upright = rng.random() < _UPRIGHT_PROBABILITY
        rotation_deg = rng.normal(0, 5) if is_upright else rng.uniform(0, 360)
        layer = layer.rotate(rotation_deg, Image.Resampling.BILINEAR, expand=True)
        x, y = rng.integers(0, side, 2) - np.array(layer.size) // 2
        canvas.paste(layer, (int(x), int(y)), layer)
    blurred = cv2.GaussianBlur(np.asarray(canvas), (0, 0), rng.uniform(0.5, 1.8))
    output_size = SYNTHETIC_IMAGE_SIDE_PX, SYNTHETIC_IMAGE_SIDE_PX
    return np.asarray(cv2.resize(blurred, output_size, interpolation=cv2.INTER_AREA), np.uint8)


def _sample_colour(rng: np.random.Generator) -> Float64Array:
    if rng.random() < _RANDOM_COLOUR_PROBABILITY:
        return rng.uniform(0, 255, 3)
    return np.full(3, rng.choice([15, 240]), np.float64)


def _sample_font(font_paths: Sequence[Path], height: int, rng: np.random.Generator) -> Any:
    if not font_paths:
        return ImageFont.load_default(height)
    return ImageFont.truetype(font_paths[int(rng.integers(len(font_paths)))], height)


def _sample_text(rng: np.random.Generator) -> str:
    """Sample an acronym of 1 to 3 symbols, or a pseudo-word of 3 to 8 letters."""
    if rng.random() < _ACRONYM_PROBABILITY:
        return "".join(rng.choice(list(_SYMBOLS), rng.integers(1, 4)))
    text = "".join(
        str(rng.choice(list(_VOWELS if rng.random() < _VOWEL_PROBABILITY else _CONSONANTS)))
        for _ in range(rng.integers(3, 9))
    )
    return (text.upper(), text.title(), text)[rng.integers(3)]


def _render_text_mask(
    font_paths: Sequence[Path], height: int, rng: np.random.Generator
) -> Image.Image:
    """Render random text with a font size of `height` pixels, and a random weight and width."""
    text = _sample_text(rng)
    font = _sample_font(font_paths, height, rng)
    stroke_width = int(height * rng.choice([0, 0, 0.015, 0.03]))
    left, top, right, bottom = font.getbbox(text, stroke_width=stroke_width)
    margin = height // 4
    mask = Image.new("L", (int(right - left) + 2 * margin, int(bottom - top) + 2 * margin))
    origin = margin - left, margin - top
    ImageDraw.Draw(mask).text(origin, text, 255, font, stroke_width=stroke_width)
    return mask.resize((int(mask.width * rng.uniform(0.8, 1.3)), mask.height))


def _render_shape_mask(side: int, rng: np.random.Generator) -> Image.Image:
    """Render a random geometric shape, `side` pixels wide."""
    mask = Image.new("L", (side, side))
    draw = ImageDraw.Draw(mask)
    kind = ("rings", "rectangle", "stripes", "arc", "polygon")[rng.integers(5)]
    box = side * 0.1, side * 0.1, side * 0.9, side * 0.9
    line_width = int(side * rng.uniform(0.03, 0.2))
    if kind == "rings":
        radii = sorted(rng.uniform(0.1, 0.45, rng.integers(1, 5)), reverse=True)
        for ring_index, radius in enumerate(radii):
            draw.circle((side / 2, side / 2), radius * side, 255 * (1 - ring_index % 2))
    elif kind == "rectangle":
        draw.rounded_rectangle(box, side * rng.uniform(0, 0.3), outline=255, width=line_width)
    elif kind == "stripes":
        for x in range(0, side, 2 * line_width + 2):
            draw.line((x, 0, x + side * rng.normal(0, 0.05), side), 255, line_width)
    elif kind == "arc":
        draw.arc(box, rng.uniform(0, 360), rng.uniform(0, 360), 255, line_width)
    else:
        draw.polygon(((_sample_polygon(rng) + 0.5) * side).ravel().tolist(), 255)
    return mask.resize((side, int(side * rng.choice([1, rng.uniform(0.35, 1)]))))


def _sample_polygon(rng: np.random.Generator) -> Float64Array:
    """Sample (n, 2) vertices within 0.5 of the origin, smoothed by up to 3 Chaikin iterations."""
    vertex_count = rng.integers(3, 13)
    angles = np.sort(rng.uniform(0, 2 * np.pi, vertex_count))
    radii = rng.uniform(0.1, 0.5, (vertex_count, 1))
    vertices: Float64Array = np.stack([np.cos(angles), np.sin(angles)], 1) * radii
    for _ in range(rng.integers(4)):
        next_vertices = np.roll(vertices, -1, axis=0)
        edge_points = np.stack([3 * vertices + next_vertices, vertices + 3 * next_vertices], 1)
        vertices = edge_points.reshape(-1, 2) / 4
    return vertices


def _render_badge_mask(
    font_paths: Sequence[Path], side: int, rng: np.random.Generator
) -> Image.Image:
    """Render a shield, disc or ring of letters around text or a shape, as many logos have."""
    mask = Image.new("L", (side, side))
    draw, centre = ImageDraw.Draw(mask), (side / 2, side / 2)
    kind = ("shield", "disc", "letter_ring", "letter_ring")[rng.integers(4)]
    inner_radius, fill = side * rng.uniform(0.24, 0.36), 255 * int(rng.integers(2))
    line_width = max(int(side * rng.uniform(0.01, 0.04)), 1)
    if kind == "shield":
        x = np.linspace(-1, 1, 21)
        lower_edge = np.c_[0.5 + 0.38 * x, 0.95 - 0.45 * abs(x) ** rng.uniform(1.2, 3)]
        vertices = np.r_[[[0.12, 0.08]], lower_edge, [[0.88, 0.08]]] * side
        draw.polygon(vertices.ravel().tolist(), fill, 255, line_width)
    else:
        draw.circle(centre, side * 0.47, fill, 255, line_width)
    if kind == "letter_ring":
        draw.circle(centre, inner_radius, 255 * int(rng.integers(2)), 255 - fill, line_width)
        font_size = int((side * 0.47 - inner_radius) * rng.uniform(0.7, 1))
        font = _sample_font(font_paths, font_size, rng)
        letter_spacing_deg = np.degrees(0.8 * font.size / (inner_radius + 0.3 * font.size))
        top_position = side / 2, (side * 0.53 - inner_radius) / 2
        for angle_deg in np.arange(0, 340, letter_spacing_deg):
            letter = str(rng.choice(list(string.ascii_uppercase + "   ")))
            letter_mask = Image.new("L", mask.size)
            ImageDraw.Draw(letter_mask).text(top_position, letter, 255, font, anchor="mm")
            mask.paste(255 - fill, mask=letter_mask.rotate(angle_deg, Image.Resampling.BILINEAR))
    if rng.random() < _BADGE_TEXT_PROBABILITY:
        content = _render_text_mask(font_paths, side // 3, rng)
    else:
        content = _render_shape_mask(side, rng)
    content.thumbnail((2.1 * inner_radius, 2.1 * inner_radius))
    top_left = (side - content.width) // 2, (side - content.height) // 2
    mask.paste(255 - int(np.asarray(mask)[side // 2, side // 2]), top_left, content)
    relative_height = rng.uniform(0.4, 0.8) if rng.random() < _OVAL_BADGE_PROBABILITY else 1
    return mask.resize((side, int(side * relative_height)))


def _colourize_mask(mask: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Convert `mask` to RGBA: a random colour on a contrasting or a transparent background."""
    foreground_colour, background_colour = _sample_colour(rng), _sample_colour(rng)
    if abs(foreground_colour - background_colour).mean() < _MIN_COLOUR_CONTRAST:
        background_colour = (foreground_colour + 128) % 256
    if rng.random() < _OPAQUE_BACKGROUND_PROBABILITY:
        background = Image.new("RGBA", mask.size, (*background_colour.astype(int), 255))
    else:
        background = Image.new("RGBA", mask.size, (*foreground_colour.astype(int), 0))
    foreground = Image.new("RGBA", mask.size, (*foreground_colour.astype(int), 255))
    return Image.composite(foreground, background, mask)
