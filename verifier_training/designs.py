"""Random logo designs, each with a variant that differs in some letters or in its emblem."""

import string
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monitor.arrays import Float32Array, UInt8Array

FONT_SIZE_PX = 56
NEIGHBOUR_COUNT = 12
CONSONANTS, VOWELS = "bccddfgghhjkkllmmnnnppqrrrsssttttvwxyz", "aaaeeeeiioouy"
SIMILAR_LETTERS = (
    *("CGOQD", "EFLBP", "HNMK", "RPBK", "ITLJ", "SB58", "UVWY"),
    *("aeocs", "nhmur", "bdpqg", "iltfj", "vywxk"),
    *("0689", "2357", "147"),
)


class DesignPair(NamedTuple):
    """Two RGBA images of different brands that look alike."""

    design: UInt8Array
    variant: UInt8Array


def sample_colour(rng: np.random.Generator) -> Float32Array:
    """Return a random RGB colour; 40% are near black or near white."""
    if rng.random() < 0.4:
        return np.full(3, rng.choice([15, 240]) + rng.uniform(-15, 15), np.float32)
    return rng.uniform(0, 255, 3).astype(np.float32)


def sample_contrasting_colour(colour: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Return a random RGB colour that is clearly distinguishable from `colour`."""
    while abs((other := sample_colour(rng)) - colour).mean() < 70:
        pass
    return other


def sample_word(rng: np.random.Generator) -> str:
    """Return a pronounceable word, sometimes with a digit or a second word."""
    length = rng.choice([2, 3, 3, 4, 4, 4, 5, 5, 6, 6, 7, 8, 9, 11])
    alphabets = (VOWELS if rng.random() < 0.4 else CONSONANTS for _ in range(length))
    word = "".join(alphabet[rng.integers(len(alphabet))] for alphabet in alphabets)
    word = (word.upper(), word.upper(), word.title(), word)[rng.integers(4)]
    suffix = rng.random()
    if suffix < 0.08:
        return f"{word} {rng.integers(10)}"
    return f"{word} {sample_word(rng)}" if suffix < 0.22 else word


def substitute_letters(word: str, rng: np.random.Generator) -> str:
    """Replace between one letter and most letters, half of them by letters of similar shape."""
    letters = list(word)
    indices = [index for index, letter in enumerate(word) if letter != " "]
    count = max(round(len(indices) * rng.uniform(0.15, 0.55)), 1)
    start = rng.choice([0, len(indices) - count])
    is_contiguous = rng.random() < 0.5
    for index in indices[start:][:count] if is_contiguous else rng.choice(indices, count, False):
        groups = (
            *SIMILAR_LETTERS * (rng.random() < 0.5),
            string.ascii_uppercase,
            string.ascii_lowercase,
            string.digits,
        )
        group = next(group for group in groups if word[index] in group)
        letters[index] = rng.choice(list(group.replace(word[index], "")))
    return "".join(letters)


def crop_to_alpha(rgba: UInt8Array) -> UInt8Array:
    x, y, width, height = cv2.boundingRect((rgba[..., 3] > 40).view(np.uint8))
    return rgba[y : y + height, x : x + width] if width else rgba


def _colourize(alpha: UInt8Array, colour: Float32Array) -> UInt8Array:
    return np.dstack([np.broadcast_to(colour.astype(np.uint8), (*alpha.shape, 3)), alpha])


def _resize_to_height(rgba: UInt8Array, height: float) -> UInt8Array:
    size = max(round(rgba.shape[1] * height / len(rgba)), 2), max(round(height), 2)
    return np.asarray(cv2.resize(rgba, size, interpolation=cv2.INTER_AREA))


def _concatenate(parts: list[UInt8Array], gap_px: int, is_vertical: bool) -> UInt8Array:
    parts = [part.swapaxes(0, 1) for part in parts] if is_vertical else parts
    height = max(map(len, parts))
    padded = [
        np.pad(
            part, (((height - len(part)) // 2, (height - len(part) + 1) // 2), (0, gap_px), (0, 0))
        )
        for part in parts
    ]
    row = np.hstack(padded)
    return crop_to_alpha(np.ascontiguousarray(row.swapaxes(0, 1) if is_vertical else row))


@cache
def _load_font(path: Path) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, FONT_SIZE_PX, layout_engine=ImageFont.Layout.BASIC)


class DesignSampler:
    """Draws wordmarks, icons, lockups, badges and glyph logos from a directory of assets.

    The directory has `icons/` (RGBA images), `fonts/` and `photos/`.
    """

    def __init__(self, asset_directory: Path) -> None:
        self.fonts = sorted((asset_directory / "fonts").iterdir())
        self.icons, self.photos = (
            [np.array(Image.open(path).convert(mode)) for path in sorted(directory.iterdir())]
            for directory, mode in (
                (asset_directory / "icons", "RGBA"),
                (asset_directory / "photos", "L"),
            )
        )
        self._neighbours = self._find_similar_icons()

    def _find_similar_icons(self) -> np.ndarray:
        """Rank icons by the correlation of their coarse orientation fields."""
        fields = []
        for icon in self.icons:
            grey = (
                icon[..., 3]
                / np.float32(255)
                * (300 - icon[..., :3].mean(axis=2, dtype=np.float32))
            )
            dy, dx = np.gradient(cv2.resize(grey, (32, 32), interpolation=cv2.INTER_AREA))
            field = (
                np.dstack([dx * dx - dy * dy, 2 * dx * dy]) / (dx * dx + dy * dy + 200)[..., None]
            )
            fields.append(cv2.resize(field, (12, 12), interpolation=cv2.INTER_AREA).ravel())
        unit = np.array(fields) / (np.linalg.norm(fields, axis=1, keepdims=True) + 1e-6)
        similarity = unit @ unit.T
        similarity[similarity > 0.93] = -1  # the same mark in two collections
        return np.argsort(-similarity, axis=1)[:, :NEIGHBOUR_COUNT]

    def sample_pair(self, rng: np.random.Generator) -> DesignPair:
        samplers = (
            self.sample_wordmark,
            self._sample_icon,
            self._sample_lockup,
            self._sample_badge,
            self._sample_glyph,
        )
        pair = samplers[rng.choice(len(samplers), p=[0.4, 0.24, 0.16, 0.13, 0.07])](rng)
        return DesignPair(
            *pair[:: rng.choice([1, 1, -1]) if len(pair.design) == len(pair.variant) else 1]
        )

    def sample_texture(self, height: int, width: int, rng: np.random.Generator) -> Float32Array:
        """Return a (height, width) crop of a photo at a random scale, with values from 0 to 1."""
        photo = self.photos[rng.integers(len(self.photos))]
        zoom = min(np.exp(rng.uniform(-1.5, 0.7)), len(photo) / height, photo.shape[1] / width)
        rows, columns = max(int(height * zoom), 1), max(int(width * zoom), 1)
        y, x = rng.integers(len(photo) - rows + 1), rng.integers(photo.shape[1] - columns + 1)
        crop = cv2.resize(photo[y : y + rows, x : x + columns], (width, height))
        return np.asarray(crop * np.float32(1 / 255))

    def sample_wordmark(self, rng: np.random.Generator, word: str | None = None) -> DesignPair:
        word, colour = word or sample_word(rng), sample_colour(rng)
        font, other_font = (self.fonts[index] for index in rng.integers(len(self.fonts), size=2))
        stroke_px, spacing_px = rng.choice([0, 0, 1, 1, 2]), rng.choice([0, 0, 0, -2, 3, 8])
        stretch = np.exp(rng.normal(0.05, 0.15))
        is_stacked = " " in word and rng.random() < 0.5

        def render_text(text: str, path: Path) -> UInt8Array:
            face, lines = _load_font(path), []
            for line in text.split() if is_stacked else [text]:
                advances = np.cumsum(
                    [16] + [face.getlength(c) + spacing_px + stroke_px for c in line]
                )
                mask = Image.new("L", (int(advances[-1]) + 32, 2 * FONT_SIZE_PX))
                draw = ImageDraw.Draw(mask)
                for x, letter in zip(advances, line, strict=False):
                    draw.text((int(x), 16), letter, 255, face)
                alpha = cv2.dilate(np.asarray(mask), np.ones((stroke_px + 1,) * 2, np.uint8))
                lines.append(
                    crop_to_alpha(_colourize(cv2.resize(alpha, None, fx=stretch, fy=1), colour))
                )
            return _concatenate(lines, 6, is_vertical=True)

        variant_font = font if rng.random() < 0.75 else other_font
        return DesignPair(
            render_text(word, font), render_text(substitute_letters(word, rng), variant_font)
        )

    def _sample_icon(self, rng: np.random.Generator) -> DesignPair:
        index = rng.integers(len(self.icons))
        icons = self.icons[index], self.icons[rng.choice(self._neighbours[index])]
        colour = sample_colour(rng)
        return DesignPair(
            *(
                icon
                if icon[..., :3][icon[..., 3] > 128].any()
                else _colourize(icon[..., 3], colour)
                for icon in icons
            )
        )

    def _sample_lockup(self, rng: np.random.Generator) -> DesignPair:
        is_vertical, gap_px = rng.random() < 0.45, int(rng.integers(3, 22))
        height = rng.uniform(60, 150) if is_vertical else rng.uniform(40, 90)
        emblems = [_resize_to_height(icon, height) for icon in self._sample_icon(rng)]
        words, order = self.sample_wordmark(rng), rng.choice([1, 1, 1, -1])
        return DesignPair(
            _concatenate([emblems[0], words.design][::order], gap_px, is_vertical),
            _concatenate(
                [emblems[rng.random() < 0.7], words.variant][::order], gap_px, is_vertical
            ),
        )

    def _sample_badge(self, rng: np.random.Generator) -> DesignPair:
        """Draw two different contents inside one ellipse, rectangle or shield."""
        contents = self.sample_wordmark(rng) if rng.random() < 0.6 else self._sample_icon(rng)
        aspect_ratio = np.clip(
            (contents.design.shape[1] / len(contents.design)) ** rng.uniform(0, 1), 0.7, 5
        )
        width, height = int(140 * aspect_ratio**0.5), int(140 / aspect_ratio**0.5)
        fill = sample_colour(rng)
        foreground = sample_contrasting_colour(fill, rng)
        frame = Image.new("RGBA", (width, height))
        draw, shape, ring_count = ImageDraw.Draw(frame), rng.integers(4), rng.integers(1, 4)
        inset_px = 0.0
        for ring in range(ring_count):
            colour = tuple((fill if (ring_count - ring) % 2 else foreground).astype(int))
            box = inset_px, inset_px, width - 1 - inset_px, height - 1 - inset_px
            if shape < 2:
                draw.ellipse(box, colour)
            elif shape == 2:
                draw.rounded_rectangle(box, rng.uniform(0, 0.3) * min(width, height), colour)
            else:
                x = np.linspace(-1, 1, 15)
                outline = np.r_[[[-1, -1]], np.c_[x, 1 - abs(x) ** 2], [[1, -1]]]
                points = outline * (width / 2 - inset_px, height / 2 - inset_px) + (
                    width / 2,
                    height / 2,
                )
                draw.polygon(points.ravel().tolist(), colour)
            inset_px += rng.uniform(0.03, 0.1) * min(width, height)
        scale = rng.uniform(0.6, 0.9) * min(
            (width - inset_px) / contents.design.shape[1],
            (height - inset_px) / len(contents.design),
        )
        size = [max(int(scale * side), 2) for side in contents.design.shape[1::-1]]
        badges = []
        for content in contents:
            badge, mask = (
                frame.copy(),
                cv2.resize(content[..., 3], size, interpolation=cv2.INTER_AREA),
            )
            corner = (width - size[0]) // 2, (height - size[1]) // 2
            badge.paste((*foreground.astype(int), 255), corner, Image.fromarray(mask))
            badges.append(np.array(badge))
        return DesignPair(*badges)

    def _sample_glyph(self, rng: np.random.Generator) -> DesignPair:
        """Draw one character beside a small shape. The variant has none, or a dash."""
        character = rng.choice(list(string.ascii_uppercase + string.digits * 2))
        glyph = self.sample_wordmark(rng, character).design
        side = int(len(glyph) * rng.uniform(0.22, 0.6)) + 2
        dot = np.zeros((side, side), np.uint8)
        cv2.circle(
            dot, (side // 2,) * 2, int(side * rng.choice([0.5, 0.5, 1])), [255], -1, cv2.LINE_AA
        )
        order = rng.choice([1, -1])
        parts = [_colourize(dot, glyph[0, 0, :3] * 0.6 + sample_colour(rng) * 0.4), glyph]
        design = _concatenate(parts[::order], int(rng.integers(1, 6)), is_vertical=False)
        variant = design.copy()
        variant[:, : side + 1][..., 3] *= order != 1
        variant[:, -side - 1 :][..., 3] *= order == 1
        if rng.random() < 0.6:
            top, thickness = int(len(design) * rng.uniform(0.4, 0.65)), max(len(design) // 9, 2)
            dash = variant[top : top + thickness, ::order][:, :side]
            dash[:] = (*glyph[0, 0, :3], 255)
        return DesignPair(design, variant)
