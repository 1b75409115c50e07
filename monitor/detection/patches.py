"""Rectified grey patches, the input of the learned verifier.

A reference's bounding box is stretched over the interior of one of a few fixed canvases, chosen by
aspect ratio. The candidate is sampled on the same canvas through its warp. Both are reduced to one
channel, so the verifier compares shape and ignores colour and polarity.
"""

from typing import NamedTuple

import cv2
import numpy as np

from monitor.arrays import Float32Array, FloatArray, UInt8Array


class Canvas(NamedTuple):
    """Patch dimensions in pixels. The margins show the logo's surroundings."""

    height: int
    width: int
    margin_y: int
    margin_x: int
    max_aspect_ratio: float


# Each has about 3,200 pixels, except the last, which keeps a slogan's letters legible.
CANVASES = (
    Canvas(56, 56, 4, 4, 1.45),
    Canvas(40, 80, 4, 6, 2.75),
    Canvas(32, 104, 4, 8, 5.0),
    Canvas(24, 136, 3, 8, 9.5),
    Canvas(24, 200, 4, 8, np.inf),
)
CHROMA_GAIN = 0.7  # set by hand; below 1, so that a multicoloured word keeps all its letters
GREY_MEAN, GREY_STD = 128, 40  # of a normalized patch; uint8 then holds 3.2 standard deviations
NOISE_STD = 1.5  # grey levels; limits the amplification of a flat patch


def select_canvas(half_size: FloatArray) -> int:
    """Return the index in CANVASES for a reference with this (half width, half height)."""
    aspect_ratio = half_size.max() / half_size.min()
    return next(i for i, canvas in enumerate(CANVASES) if aspect_ratio < canvas.max_aspect_ratio)


def compute_canvas_points(half_size: FloatArray) -> Float32Array:
    """Return the (height, width, 2) position in logo units of each canvas pixel.

    A reference that is taller than wide is transposed, so its long side is the canvas's width.
    """
    height, width, margin_y, margin_x, _ = CANVASES[select_canvas(half_size)]
    along, across = np.meshgrid(
        (np.arange(width) - (width - 1) / 2) / (width / 2 - margin_x),
        (np.arange(height) - (height - 1) / 2) / (height / 2 - margin_y),
    )
    is_tall = half_size[1] > CANVASES[0].max_aspect_ratio * half_size[0]
    points = np.stack([across, along] if is_tall else [along, across], axis=-1)
    return np.asarray(points * half_size, np.float32)


def project_reference(planes: Float32Array) -> UInt8Array:
    """Project (3, height, width) YCbCr onto the colour axis with the most gradient energy."""
    scaled = planes * np.array([1, CHROMA_GAIN, CHROMA_GAIN], np.float32)[:, None, None]
    gradients = np.hstack([np.diff(scaled, axis=axis).reshape(3, -1) for axis in (1, 2)])
    colour_axis = np.linalg.eigh(gradients @ gradients.T)[1][:, -1]
    return _normalize_contrast(np.tensordot(colour_axis, scaled, 1))


def compute_edge_filter(reference: UInt8Array) -> Float32Array:
    """Return the reference's band-pass image, flattened. Its mean is zero."""
    grey = reference.astype(np.float32)
    band = cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 2.5)
    return np.asarray(band - band.mean(), np.float32).ravel()


def project_candidate(planes: Float32Array, edge_filter: Float32Array) -> UInt8Array:
    """Project (3, height, width) YCbCr onto the colour axis that correlates with the reference.

    The sign of the axis gives the result the reference's polarity.
    """
    gains = np.array([1, CHROMA_GAIN, CHROMA_GAIN], np.float32)
    pixels = planes.reshape(3, -1)
    colour_axis = pixels @ edge_filter * gains
    colour_axis *= gains / (np.sqrt(colour_axis @ colour_axis) + 1e-6)
    return _normalize_contrast((colour_axis @ pixels).reshape(planes.shape[1:]))


def _normalize_contrast(grey: FloatArray) -> UInt8Array:
    mean, std = (float(value[0, 0]) for value in cv2.meanStdDev(grey))
    gain = GREY_STD / (std + NOISE_STD)
    return np.asarray(
        cv2.addWeighted(grey, gain, grey, 0, GREY_MEAN - gain * mean, dtype=cv2.CV_8U)
    )
