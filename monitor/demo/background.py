"""Textured synthetic backgrounds without logos: a crowd above a sports field.

Colours and proportions in this module were chosen by eye.
"""

from functools import lru_cache

import cv2
import numpy as np

from monitor.arrays import UInt8Array

_FIELD_COLOURS = ((62, 132, 58), (186, 96, 56), (44, 92, 158), (206, 176, 122))
_LINE_COLOUR = (235, 235, 230)
_SKIN_COLOUR = (235, 185, 155)
_CROWD_HEIGHT_FRACTION = 0.45
_HEAD_SIZES_PER_IMAGE_HEIGHT = 55


@lru_cache(maxsize=4)
def draw_stadium(width: int, height: int, shot_index: int, seed: int) -> UInt8Array:
    """Draw a read-only (height, width, 3) RGB background.

    Consecutive values of `shot_index` give different field colours and textures.
    """
    rng = np.random.default_rng([seed, shot_index])
    crowd_height = round(height * _CROWD_HEIGHT_FRACTION)
    crowd = draw_crowd(width, crowd_height, height / _HEAD_SIZES_PER_IMAGE_HEIGHT, rng)
    field_colour = _FIELD_COLOURS[(seed + shot_index) % len(_FIELD_COLOURS)]
    image = np.vstack([crowd, _draw_field(width, height - crowd_height, field_colour, rng)])
    image.flags.writeable = False
    return image


def draw_crowd(
    width: int, height: int, head_size_px: float, rng: np.random.Generator
) -> UInt8Array:
    """Draw a blurred (height, width, 3) RGB crowd: pairs of circles on a jittered grid."""
    image = np.full((height, width, 3), rng.integers(25, 70), np.uint8)
    radius = max(round(head_size_px / 2), 1)
    for grid_y in np.arange(0, height + head_size_px, 2 * head_size_px):
        for grid_x in np.arange(0, width, 2 * head_size_px):
            x, y = (rng.normal((grid_x, grid_y), head_size_px / 3)).astype(int).tolist()
            shirt_colour = (rng.integers(20, 130) + rng.integers(0, 70, 3)).tolist()
            skin_colour = (rng.uniform(0.35, 0.85) * np.array(_SKIN_COLOUR)).tolist()
            cv2.circle(image, (x, y + 2 * radius), 2 * radius, shirt_colour, -1, cv2.LINE_AA)
            cv2.circle(image, (x, y), radius, skin_colour, -1, cv2.LINE_AA)
    return np.asarray(cv2.GaussianBlur(image, (0, 0), head_size_px / 7), np.uint8)


def _draw_field(
    width: int, height: int, colour: tuple[int, int, int], rng: np.random.Generator
) -> UInt8Array:
    """Draw a (height, width, 3) RGB field with stripes, noise, a line and a centre circle."""
    y, x = np.ogrid[:height, :width]
    stripe_mask = np.sin((x + y * rng.uniform(-1.5, 1.5)) * 9 / height) > 0
    coarse_noise = rng.normal(0, 0.035, (height // 3 + 1, width // 5 + 1)).astype(np.float32)
    noise = cv2.resize(coarse_noise, (width, height), interpolation=cv2.INTER_CUBIC)
    brightness = 0.92 + 0.12 * stripe_mask + noise
    image: UInt8Array = (brightness[..., None] * colour).clip(0, 255).astype(np.uint8)
    thickness = max(height // 90, 1)
    cv2.line(image, (0, height // 5), (width, height // 5), _LINE_COLOUR, thickness, cv2.LINE_AA)
    centre, axes = (int(rng.integers(width)), height * 3 // 4), (height * 2 // 3, height // 5)
    cv2.ellipse(image, centre, axes, 0, 0, 360, _LINE_COLOUR, thickness, cv2.LINE_AA)
    return image
