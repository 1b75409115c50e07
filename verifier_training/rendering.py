"""Render a design as a camera sees it: restyled, lit, occluded, blurred and compressed."""

import cv2
import numpy as np

from monitor.arrays import Float32Array, UInt8Array
from verifier_training.designs import DesignSampler, sample_colour, sample_contrasting_colour

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def sample_smooth_noise(
    height: int, width: int, cell_px: float, rng: np.random.Generator
) -> Float32Array:
    """Return (height, width) noise of about unit variance that varies over `cell_px` pixels."""
    coarse = rng.standard_normal((int(height / cell_px) + 2, int(width / cell_px) + 2), np.float32)
    return np.asarray(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))


def blend(background: Float32Array, foreground: Float32Array, alpha: Float32Array) -> Float32Array:
    if foreground.ndim == 1:
        foreground = fill_image(alpha.shape, foreground)
    return np.asarray(cv2.blendLinear(foreground, background, alpha, 1 - alpha))


def fill_image(shape: tuple[int, ...], colour: Float32Array) -> Float32Array:
    return np.tile(np.tile(colour.astype(np.float32), (shape[1], 1)), (shape[0], 1, 1))


def _shift(image: Float32Array, dx: float, dy: float) -> Float32Array:
    return np.asarray(cv2.warpAffine(image, np.array([[1, 0, dx], [0, 1, dy]]), image.shape[1::-1]))


def _sample_surface(
    sampler: DesignSampler,
    shape: tuple[int, ...],
    colour: Float32Array,
    contrast: float,
    rng: np.random.Generator,
) -> Float32Array:
    """Return `colour` modulated by a photo's texture with an amplitude of `contrast` levels."""
    if not contrast:
        return fill_image(shape, colour)
    texture = sampler.sample_texture(shape[0], shape[1], rng)
    gains = (contrast * rng.uniform(0.6, 1.4, 3)).astype(np.float32)
    texture -= texture.mean()
    return np.asarray(cv2.merge([texture * gains[k] + colour[k] for k in range(3)]), np.float32)


def render_print(
    sampler: DesignSampler,
    rgba: UInt8Array,
    unit_px: float,
    severity: float,
    rng: np.random.Generator,
) -> Float32Array:
    """Print `rgba` on a surface and return RGB of the same size.

    `unit_px` is 1% of the side of a square with the logo's area. `severity`, from 0 to 1, scales
    the probability of each change of style.
    """

    def is_applied(probability: float) -> bool:
        return rng.random() < probability * severity

    rgb, alpha = rgba[..., :3].astype(np.float32), rgba[..., 3] * np.float32(1 / 255)
    shape = alpha.shape
    colour = np.array(cv2.mean(rgb, (alpha > 0.5).view(np.uint8))[:3], np.float32)
    grey = rgb @ LUMA_WEIGHTS
    has_interior_detail = cv2.meanStdDev(grey, mask=(alpha > 0.9).view(np.uint8))[1][0, 0] > 14
    if is_applied(0.4):
        colour = sample_colour(rng)
        if has_interior_detail:  # a duotone print
            darkest, lightest = cv2.minMaxLoc(grey, (alpha > 0.9).view(np.uint8))[:2]
            tone = ((lightest - grey) / (lightest - darkest + 1)).clip(0, 1)
            if rng.random() < 0.5:
                alpha = alpha * np.minimum(tone * np.float32(rng.uniform(1, 4)), 1)
                rgb = fill_image(shape, colour)
            else:
                rgb = blend(fill_image(shape, sample_contrasting_colour(colour, rng)), colour, tone)
        else:
            rgb = fill_image(shape, colour)
    elif not has_interior_detail:
        rgb = fill_image(shape, colour)
    if not has_interior_detail and is_applied(0.5):  # a lighter or bolder stroke
        soft = cv2.GaussianBlur(alpha, (0, 0), unit_px * rng.uniform(0.6, 1.5))
        alpha = ((soft - np.float32(rng.uniform(0.2, 0.62))) * 4 + 0.5).clip(0, 1)
    background_colour = sample_contrasting_colour(colour, rng)
    contrast = (
        rng.uniform(40, 260) if is_applied(0.35) else rng.uniform(0, 40) * (rng.random() < severity)
    )
    image = _sample_surface(sampler, shape, background_colour, contrast, rng)
    if is_applied(0.45):  # the edges of a board
        x, y, width, height = cv2.boundingRect((rgba[..., 3] > 128).view(np.uint8))
        outside = np.zeros(shape, np.float32)
        top, bottom, left, right = (rng.exponential((6, 6, 25, 25)) * unit_px).astype(int)
        outside[: max(y - top, 0)] = outside[y + height + bottom :] = 1
        outside[:, : max(x - left, 0)] = outside[:, x + width + right :] = 1
        image = blend(image, _sample_surface(sampler, shape, sample_colour(rng), 200, rng), outside)
    if is_applied(0.2):  # a shadow or an extruded side
        offset = rng.normal(0, 2 * unit_px, 2)
        side = np.maximum(_shift(alpha, *offset), _shift(alpha, *offset / 2))
        side = cv2.GaussianBlur(side, (0, 0), unit_px * rng.uniform(0.3, 2))
        image = blend(image, (background_colour if rng.random() < 0.6 else colour) * 0.35, side)
    if is_applied(0.15):  # a contour, or a neon tube
        soft = cv2.GaussianBlur(alpha, (0, 0), unit_px * rng.uniform(0.8, 2))
        image = blend(
            image, sample_contrasting_colour(background_colour, rng), ((soft - 0.1) * 8).clip(0, 1)
        )
        if not has_interior_detail and rng.random() < 0.4:
            rgb = fill_image(shape, background_colour)
    if is_applied(0.2):  # chrome, or a textured fill
        rgb += _sample_surface(sampler, shape, np.zeros(3, np.float32), rng.uniform(60, 300), rng)
    opacity = rng.uniform(0.15, 0.6) if is_applied(0.08) else 1
    image = blend(image, rgb, alpha * np.float32(opacity))
    if is_applied(0.15):  # relief under a directional light
        relief = cv2.GaussianBlur(
            alpha * (1.2 - grey / 255 * has_interior_detail),
            (0, 0),
            unit_px * rng.uniform(0.6, 1.6),
        )
        direction = rng.uniform(0, 2 * np.pi)
        shading = _shift(relief, unit_px * np.cos(direction), unit_px * np.sin(direction)) - relief
        flattening = np.float32(rng.uniform(0, 0.95))
        image = (
            image * (1 - flattening)
            + 128 * flattening
            + (shading * np.float32(rng.uniform(120, 400)))[..., None]
        )
    if is_applied(0.5):  # uneven light and reflections
        light = sample_smooth_noise(*shape, unit_px * rng.uniform(20, 90), rng)
        image = cv2.multiply(
            image, cv2.merge([np.exp(light * np.float32(rng.uniform(0, 0.35)))] * 3)
        )
    if is_applied(0.3):
        image += _sample_surface(
            sampler, shape, np.zeros(3, np.float32), rng.uniform(20, 120) * opacity, rng
        )
    return np.asarray(image.clip(0, 255), np.float32)


def add_occluders(
    sampler: DesignSampler, image: Float32Array, rng: np.random.Generator
) -> Float32Array:
    """Cover up to about 60% of `image` with posts, a one-sided cover or player-like blobs."""
    height, width = image.shape[:2]
    mask, kind = np.zeros((height, width), np.uint8), rng.random()
    if kind < 0.3:
        for _ in range(count := rng.integers(1, 3)):
            bar_px, left = width * rng.uniform(0.08, 0.55) / count, rng.uniform(0, width)
            shear = rng.normal(0, 0.15 * height) * (rng.random() < 0.5)
            corners = [(-shear, 0), (bar_px - shear, 0), (bar_px + shear, height), (shear, height)]
            cv2.fillConvexPoly(
                mask, np.add(corners, (left - bar_px / 2, 0)).astype(np.int32), [255]
            )
    elif kind < 0.6:
        view = mask if rng.random() < 0.35 else mask.T
        view[:: rng.choice([1, -1])][: int(len(view) * rng.uniform(0.15, 0.55))] = 255
    else:
        x = rng.uniform(0, width)
        for _ in range(rng.integers(1, 5)):
            centre = x + rng.normal(0, 0.12 * width), rng.uniform(0, height)
            axes = np.sqrt(width * height) * rng.uniform(0.06, 0.3), height * rng.uniform(0.4, 1.5)
            cv2.ellipse(mask, (centre, axes, rng.normal(0, 25)), [255], -1)
    contrast = rng.uniform(50, 300) * (rng.random() < 0.75)
    occluder = _sample_surface(sampler, mask.shape, sample_colour(rng), contrast, rng).clip(0, 255)
    return blend(image, occluder, mask * np.float32(1 / 255))


def add_motion_blur(
    image: Float32Array, length_px: float, rng: np.random.Generator
) -> Float32Array:
    """Blur along a line of `length_px` pixels, which is horizontal in most cases."""
    if rng.random() < 0.75:
        return np.asarray(cv2.blur(image, (int(length_px) | 1, 1)))
    radius, angle = int(length_px / 3) + 1, rng.uniform(0, np.pi)
    kernel = np.zeros((2 * radius + 1,) * 2, np.float32)
    end = np.round(radius * np.array([np.cos(angle), np.sin(angle)])).astype(int)
    cv2.line(kernel, (radius - end).tolist(), (radius + end).tolist(), [1])
    return np.asarray(cv2.filter2D(image, -1, kernel / kernel.sum()))


def simulate_camera(
    image: Float32Array, scale: tuple[float, float], severity: float, rng: np.random.Generator
) -> UInt8Array:
    """Resize by `scale` (x, y), then add defocus, sharpening, noise and JPEG artefacts."""
    size = [
        max(round(side * factor), 6) for side, factor in zip(image.shape[1::-1], scale, strict=True)
    ]
    image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 0.4 + 0.6 * severity))
    if rng.random() < 0.3:
        amount = rng.uniform(0.2, 1.2)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), 1.2), -amount, 0)
    gain = 1 - rng.uniform(0, 0.7) * severity
    noise = rng.standard_normal((*image.shape[:2], 1), np.float32) * np.float32(
        rng.exponential(2) * severity
    )
    pixels = (
        image * np.float32(gain) + (noise + np.float32(rng.uniform(0, 255) * (1 - gain)))
    ).clip(0, 255)
    quality = int(95 - rng.uniform(0, 65) * severity)
    jpeg = cv2.imencode(".jpg", pixels.astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
