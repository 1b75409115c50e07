"""Synthesize training pairs directly on the verifier's canvases."""

from enum import IntEnum

import cv2
import numpy as np

from monitor.arrays import Float32Array, UInt8Array
from monitor.detection import patches
from verifier_training import rendering
from verifier_training.designs import DesignSampler

SUPERSAMPLING = 2


class Label(IntEnum):
    """The verifier's classes, in the order of its outputs."""

    MATCH = 0
    VARIANT = 1  # another brand with the same layout or some of the same letters
    UNRELATED = 2


def convert_to_planes(rgb: UInt8Array) -> Float32Array:
    """Return (3, height, width) YCbCr in video range."""
    y, red, blue = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb))
    return np.array([y, blue, red], np.float32) * np.float32(219 / 255)


def render_patch(
    sampler: DesignSampler,
    rgba: UInt8Array,
    canvas: patches.Canvas,
    severity: float,
    rng: np.random.Generator,
    *,
    is_occluded: bool = False,
    is_aligned: bool = False,
    style_seed: int | None = None,
) -> Float32Array:
    """Stretch `rgba` over the canvas's interior and render it as YCbCr planes.

    Patches with one `style_seed` are printed on the same board, in the same colours.
    """
    height, width, margin_y, margin_x = (SUPERSAMPLING * value for value in canvas[:4])
    interior = width - 2 * margin_x, height - 2 * margin_y
    unit_px = float(np.sqrt(interior[0] * interior[1])) / 100
    rgba = cv2.resize(rgba, interior, interpolation=cv2.INTER_AREA)
    is_repeated = rng.random() < 0.2 * severity
    gap_px = int(rng.uniform(0.3, 1) * margin_x) if is_repeated else margin_x
    rgba = cv2.copyMakeBorder(
        rgba, margin_y, margin_y, gap_px // 2, gap_px - gap_px // 2, cv2.BORDER_CONSTANT
    )
    rgba = cv2.copyMakeBorder(
        rgba,
        0,
        0,
        margin_x - gap_px // 2,
        margin_x - gap_px + gap_px // 2,
        cv2.BORDER_WRAP if is_repeated else cv2.BORDER_CONSTANT,
    )
    style = (severity, rng) if style_seed is None else (0.7, np.random.default_rng(style_seed))
    image = rendering.render_print(sampler, rgba, unit_px, *style)
    if not is_aligned:  # residual misalignment, creases and redrawn versions
        x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
        amplitude_px = np.float32(min(0.3 + rng.exponential(0.9), 3.5) * unit_px)
        cell_px = unit_px * rng.uniform(30, 110)
        x, y = (
            v + amplitude_px * rendering.sample_smooth_noise(height, width, cell_px, rng)
            for v in (x, y)
        )
        image = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    if is_occluded:
        image = rendering.add_occluders(sampler, image, rng)
    if rng.random() < 0.25 * severity:
        image = rendering.add_motion_blur(image, rng.uniform(4, 24) * unit_px, rng)
    size_px = np.exp(rng.uniform(np.log(110 - 92 * severity), np.log(120)))
    scale = min(size_px / (100 * unit_px), 1)
    rgb = rendering.simulate_camera(
        image, (scale * (1 - rng.uniform(0, 0.4) * severity), scale), severity, rng
    )
    method = cv2.INTER_AREA if len(rgb) > 1.5 * canvas.height else cv2.INTER_LINEAR
    return convert_to_planes(cv2.resize(rgb, (canvas.width, canvas.height), interpolation=method))


def add_crop_margins(rgba: UInt8Array, shear: float, margin: float) -> UInt8Array:
    """Shear `rgba` vertically and pad it by `margin` of its height, as a crop from a frame is."""
    height, width = rgba.shape[:2]
    margin_px, rise_px = margin * height, shear * min(width, 3 * height)
    matrix = np.array([[1, 0, margin_px], [rise_px / width, 1, margin_px + max(-rise_px, 0)]])
    size = int(width + 2 * margin_px), int(height + 2 * margin_px + abs(rise_px))
    return np.asarray(cv2.warpAffine(rgba, matrix, size, borderMode=cv2.BORDER_CONSTANT))


def synthesize_group(sampler: DesignSampler, rng: np.random.Generator) -> tuple[UInt8Array, Label]:
    """Return four patches (reference, two matches, a negative) and the negative's label."""
    design, negative = sampler.sample_pair(rng)
    label = Label.VARIANT
    if rng.random() < 0.25:
        negative, label = sampler.sample_pair(rng).design, Label.UNRELATED
    if rng.random() < 0.03:  # natural textures must also occur among the matches
        textures = (sampler.sample_texture(*design.shape[:2], rng) * 255 for _ in range(2))
        design, negative = (np.dstack([t, t, t, t * 0 + 255]).astype(np.uint8) for t in textures)
        label = Label.UNRELATED
    elif rng.random() < 0.25:
        crop = rng.normal(0, 0.15) * (rng.random() < 0.5), rng.uniform(0, 0.25)
        negative = cv2.resize(negative, design.shape[1::-1], interpolation=cv2.INTER_AREA)
        design, negative = add_crop_margins(design, *crop), add_crop_margins(negative, *crop)
    if len(design) > patches.CANVASES[0].max_aspect_ratio * design.shape[1]:
        design, negative = (
            np.ascontiguousarray(rgba.swapaxes(0, 1)) for rgba in (design, negative)
        )
    canvas = patches.CANVASES[patches.select_canvas(np.array(design.shape[1::-1], float))]
    severity = rng.uniform(0.2, 0.75) * (rng.random() < 0.5)
    style_seed = int(rng.integers(1 << 62)) if severity and rng.random() < 0.4 else None
    reference = patches.project_reference(
        render_patch(sampler, design, canvas, severity, rng, is_aligned=True, style_seed=style_seed)
    )
    candidates = render_candidates(sampler, reference, (design, design, negative), rng, style_seed)
    return np.array([reference, *candidates]), label


def render_candidates(
    sampler: DesignSampler,
    reference: UInt8Array,
    designs: tuple[UInt8Array, ...],
    rng: np.random.Generator,
    style_seed: int | None = None,
) -> list[UInt8Array]:
    """Render each of `designs` as a candidate patch for the `reference` patch."""
    canvas = next(canvas for canvas in patches.CANVASES if canvas[:2] == reference.shape)
    edge_filter = patches.compute_edge_filter(reference)
    planes = (
        render_patch(
            sampler,
            rgba,
            canvas,
            rng.uniform(0.1, 1),
            rng,
            is_occluded=rng.random() < 0.25,
            style_seed=style_seed if rng.random() < 0.7 else None,
        )
        for rgba in designs
    )
    return [patches.project_candidate(one, edge_filter) for one in planes]
