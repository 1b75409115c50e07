"""Whole synthetic images with known logos, variants and unrelated lettering, for the detector."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from monitor.arrays import Float32Array, UInt8Array
from verifier_training import rendering
from verifier_training.designs import DesignPair, DesignSampler, sample_colour
from verifier_training.pairs import Label

WIDTH, HEIGHT = 640, 480
PRINT_SIZE_PX = 110  # side of a square with the logo's area, before it is warped into the scene
CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32)


class Instance(NamedTuple):
    design_index: int
    label: Label  # MATCH for the design itself, VARIANT for its variant
    outline: Float32Array  # (4, 2) scene pixels


def print_design(
    sampler: DesignSampler,
    rgba: UInt8Array,
    severity: float,
    margin_px: int,
    rng: np.random.Generator,
) -> Float32Array:
    scale = PRINT_SIZE_PX / np.sqrt(rgba.shape[0] * rgba.shape[1])
    rgba = cv2.resize(rgba, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    rgba = cv2.copyMakeBorder(rgba, *[margin_px] * 4, cv2.BORDER_CONSTANT)
    return rendering.render_print(sampler, rgba, PRINT_SIZE_PX / 100, severity, rng)


def render_reference(
    sampler: DesignSampler, rgba: UInt8Array, rng: np.random.Generator
) -> UInt8Array:
    """Return the RGBA image that a user enrols: the artwork, or in 40% of cases a video crop."""
    if rng.random() < 0.6:
        return np.pad(rgba, ((4, 4), (4, 4), (0, 0)))
    image = print_design(sampler, rgba, 0.35, int(rng.integers(3, 12)), rng)
    scale = rng.uniform(0.45, 1)
    rgb = rendering.simulate_camera(image, (scale, scale), 0.4, rng)
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA))


def render_scene(
    sampler: DesignSampler, pairs: Sequence[DesignPair], rng: np.random.Generator
) -> tuple[UInt8Array, list[Instance]]:
    """Return an RGB image and the instances in it of the designs and variants in `pairs`."""
    quarters = [sampler.sample_texture(HEIGHT // 2, WIDTH // 2, rng) for _ in range(4)]
    for index in range(rng.integers(5)):  # whole photos have finer detail than crops
        photo = sampler.photos[rng.integers(len(sampler.photos))]
        quarters[index] = cv2.resize(photo, (WIDTH // 2, HEIGHT // 2)) * np.float32(1 / 255)
    tinted = [quarter[..., None] * (140 + 0.45 * sample_colour(rng)) for quarter in quarters]
    scene = np.vstack([np.hstack(tinted[:2]), np.hstack(tinted[2:])])
    is_used, instances = np.zeros((HEIGHT, WIDTH), bool), []
    labels = [Label.MATCH] * 3 + [Label.VARIANT] + [Label.UNRELATED] * rng.integers(2, 16)
    for label in labels:
        index = int(rng.integers(len(pairs)))
        if label == Label.UNRELATED:
            rgba = (sampler.sample_wordmark if rng.random() < 0.65 else sampler.sample_pair)(
                rng
            ).design
        else:
            rgba = pairs[index][label]
        outline = _paste_design(sampler, rgba, scene, is_used, rng)
        if outline is not None and label != Label.UNRELATED:
            instances.append(Instance(index, label, outline))
    return rendering.simulate_camera(scene, (1, 1), rng.uniform(0, 0.7), rng), instances


def _paste_design(
    sampler: DesignSampler,
    rgba: UInt8Array,
    scene: Float32Array,
    is_used: np.ndarray,
    rng: np.random.Generator,
) -> Float32Array | None:
    """Draw `rgba` at a random pose and return its outline, or None if that area `is_used`."""
    size_px, margin_px = np.exp(rng.uniform(np.log(20), np.log(130))), int(rng.integers(6, 30))
    aspect = np.sqrt(rgba.shape[1] / len(rgba))
    offsets = CORNERS * (aspect * rng.uniform(0.55, 1.15), 1 / aspect) * size_px / 2
    offsets[:, 1] *= 1 + rng.normal(0, 0.08) * CORNERS[:, 0]
    offsets[:, 1] += rng.normal(0, 0.13) * offsets[:, 0]
    angle = rng.normal(0, 0.12) if rng.random() < 0.93 else rng.uniform(0, 2 * np.pi)
    offsets = offsets @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    outline = (offsets + rng.uniform(0.07, 0.93, 2) * (WIDTH, HEIGHT)).astype(np.float32)
    padding_px = 1.5 * margin_px * size_px / PRINT_SIZE_PX
    x0, y0 = np.maximum(outline.min(axis=0) - padding_px, 0).astype(int)
    x1, y1 = np.minimum(outline.max(axis=0) + padding_px, (WIDTH, HEIGHT)).astype(int)
    if is_used[y0:y1, x0:x1].any():
        return None
    is_used[y0:y1, x0:x1] = True
    image = print_design(sampler, rgba, rng.uniform(0.3, 1), margin_px, rng)
    height, width = image.shape[:2]
    if rng.random() < 0.4:
        x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
        x, y = (v + 2.5 * rendering.sample_smooth_noise(height, width, 80, rng) for v in (x, y))
        image = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    if rng.random() < 0.2:
        image = rendering.add_occluders(sampler, image, rng)
    if rng.random() < 0.15:
        image = rendering.add_motion_blur(image, rng.uniform(4, 20), rng)
    image = cv2.GaussianBlur(image, (0, 0), 0.35 * PRINT_SIZE_PX / size_px)
    source = (CORNERS + 1) / 2 * (width - 2 * margin_px, height - 2 * margin_px) + margin_px
    matrix = cv2.getPerspectiveTransform(
        source.astype(np.float32), (outline - (x0, y0)).astype(np.float32)
    )
    mask = cv2.GaussianBlur(np.pad(np.ones((height - 6, width - 6), np.float32), 3), (0, 0), 2)
    image, mask = (
        cv2.warpPerspective(one, matrix, (int(x1 - x0), int(y1 - y0))) for one in (image, mask)
    )
    scene[y0:y1, x0:x1] = rendering.blend(np.ascontiguousarray(scene[y0:y1, x0:x1]), image, mask)
    return outline
