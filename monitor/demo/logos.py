"""Synthetic logos: a geometric emblem beside the brand name, on a transparent background.

Colours and shape coordinates in this module were chosen by eye.
"""

import math
import random
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFont
from PIL.ImageDraw import ImageDraw

from monitor.arrays import UInt8Array
from monitor.records import Point

BRANDS = ("vorqa", "brizmo", "kelvaq", "nuvrix", "ozmaly", "tarzek")


class _Palette(NamedTuple):
    primary: str
    accent: str


_EMBLEM_SIZE_PX = 400  # before downscaling
_SUPERSAMPLING_FACTOR = 3  # logos are drawn enlarged and then downscaled, for anti-aliasing
_PALETTES = (
    _Palette("#14307a", "#f0531c"),
    _Palette("#b3122f", "#f7b500"),
    _Palette("#0b5d45", "#63c132"),
    _Palette("#43197d", "#12b5cb"),
    _Palette("#1d1d22", "#ec3f8c"),
    _Palette("#7a3408", "#2f8fe8"),
)


@lru_cache(maxsize=64)
def draw_logo(brand: str) -> UInt8Array:
    """Draw a read-only (height, width, 4) RGBA logo, cropped to its foreground.

    `brand` may be any string. It seeds the random generator, so the result is deterministic.
    """
    rng = random.Random(brand)
    style_index = BRANDS.index(brand) if brand in BRANDS else rng.randrange(len(_EMBLEM_FUNCTIONS))
    palette, size = _PALETTES[style_index], _EMBLEM_SIZE_PX
    text = (str.upper, str.capitalize, str.lower)[style_index % 3](brand)
    font = ImageFont.load_default(size * 0.68)
    image = Image.new("RGBA", (size * 3 // 2 + round(font.getlength(text)), size))
    draw = ImageDraw(image)
    _EMBLEM_FUNCTIONS[style_index](draw, palette, rng)
    text_position = size * 1.1, size / 2
    draw.text(text_position, text, palette.primary, font, anchor="lm", stroke_width=size // 57)
    downscaled = image.reduce(_SUPERSAMPLING_FACTOR)
    return np.asarray(downscaled.crop(downscaled.getbbox()))


def write_logos(directory: Path, brands: Iterable[str] = BRANDS) -> Path:
    """Write `<brand>.png` into `directory` for each of `brands`, and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for brand in brands:
        Image.fromarray(draw_logo(brand)).save(directory / f"{brand}.png")
    return directory


def _polar_to_pixel(angle: float, radius: float) -> Point:
    """Convert polar coordinates about the emblem's centre to pixels.

    `angle` is in revolutions, clockwise from the top. A `radius` of 1 is half the emblem's size.
    """
    radians, half_size = 2 * math.pi * angle, _EMBLEM_SIZE_PX / 2
    x, y = 1 + radius * math.sin(radians), 1 - radius * math.cos(radians)
    return half_size * x, half_size * y


def _draw_disc(draw: ImageDraw, polar_centre: Point, radius: float, colour: str) -> None:
    """Draw a filled circle. `polar_centre` and `radius` are in the units of `_polar_to_pixel`."""
    draw.circle(_polar_to_pixel(*polar_centre), radius * _EMBLEM_SIZE_PX / 2, colour)


def _draw_polygon(draw: ImageDraw, polar_vertices: Iterable[Point], colour: str) -> None:
    draw.polygon([_polar_to_pixel(*vertex) for vertex in polar_vertices], colour)


def _draw_star_emblem(draw: ImageDraw, palette: _Palette, rng: random.Random) -> None:
    _draw_disc(draw, (0, 0), 0.98, palette.primary)
    angle = rng.random()
    star = [(angle + i / 10, 0.28 if i % 2 else rng.uniform(0.6, 0.92)) for i in range(10)]
    _draw_polygon(draw, star, "white")
    _draw_disc(draw, (angle, 0.05), 0.17, palette.accent)
    _draw_disc(draw, (angle + 0.3, 0.7), 0.15, palette.accent)


def _draw_shield_emblem(draw: ImageDraw, palette: _Palette, rng: random.Random) -> None:
    shield = ((0, 0.8), (0.12, 1.25), (0.3, 0.85), (0.5, 1), (0.7, 0.85), (0.88, 1.25))
    _draw_polygon(draw, shield, palette.primary)
    lightning = ((0.06, 0.7), (0.15, 0.15), (0.24, 0.5), (0.54, 0.72), (0.65, 0.15), (0.73, 0.5))
    jittered = [(angle + rng.uniform(-0.02, 0.02), radius) for angle, radius in lightning]
    _draw_polygon(draw, jittered, palette.accent)
    _draw_disc(draw, (0.87, 0.72), 0.13, "white")


def _draw_flower_emblem(draw: ImageDraw, palette: _Palette, rng: random.Random) -> None:
    for i in range(5):
        angle, length = i / 5, rng.uniform(0.75, 1)
        petal = ((angle, 0.15), (angle - 0.08, 0.65), (angle + 0.02, length), (angle + 0.08, 0.55))
        _draw_polygon(draw, petal, palette.accent if i % 2 else palette.primary)
        _draw_disc(draw, (angle + 0.11, 0.86), rng.uniform(0.07, 0.13), palette.primary)


def _draw_rings_emblem(draw: ImageDraw, palette: _Palette, rng: random.Random) -> None:
    size = _EMBLEM_SIZE_PX
    for ring_index, colour in enumerate((palette.primary, palette.accent, palette.primary)):
        inset, start_deg = ring_index * size * 0.15, rng.uniform(0, 360)
        bounds = (inset, inset, size - inset - 1, size - inset - 1)
        draw.arc(bounds, start_deg, start_deg + rng.uniform(220, 290), colour, size // 10)
    _draw_disc(draw, (rng.random(), 0.62), 0.22, palette.primary)


def _draw_mountain_emblem(draw: ImageDraw, palette: _Palette, rng: random.Random) -> None:
    size = _EMBLEM_SIZE_PX
    _draw_disc(draw, (0.1, 0.55), 0.42, palette.accent)
    ridge = [(size * i / 4, size * (rng.uniform(0, 0.4) if i % 2 else 0.7)) for i in range(5)]
    draw.polygon([*ridge, (size * 0.85, size), (size * 0.1, size)], palette.primary)
    zigzag = [(size * (0.17 + i * 0.13), size * (0.88 - i % 2 * 0.13)) for i in range(6)]
    draw.line(zigzag, "white", size // 16, joint="curve")


def _draw_grid_emblem(draw: ImageDraw, palette: _Palette, rng: random.Random) -> None:
    cell_size = _EMBLEM_SIZE_PX / 3
    for cell_index in rng.sample(range(9), 7):
        centre = (cell_index % 3 + 0.5) * cell_size, (cell_index // 3 + 0.5) * cell_size
        side_count, rotation_deg = rng.choice((3, 4, 5, 24)), rng.choice((0, 45, 90))
        colour = rng.choice((palette.primary, palette.primary, palette.accent))
        draw.regular_polygon((centre, cell_size * 0.49), side_count, rotation_deg, colour)


_EMBLEM_FUNCTIONS: tuple[Callable[[ImageDraw, _Palette, random.Random], None], ...] = (
    _draw_star_emblem,
    _draw_shield_emblem,
    _draw_flower_emblem,
    _draw_rings_emblem,
    _draw_mountain_emblem,
    _draw_grid_emblem,
)
