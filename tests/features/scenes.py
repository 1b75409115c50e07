"""Synthetic test images, and a SciPy reference implementation of pyramid sampling."""

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from monitor.demo.logos import draw_logo
from monitor.features.pyramid import PLANE_Y, build_pyramid
from monitor.records import YuvImage
from monitor.training.synthetic_negatives import render_synthetic_negative


def render_test_image(seed=0):
    """Render a 512 x 512 RGB image of random text and shapes, which has many keypoints."""
    return render_synthetic_negative([], np.random.default_rng(seed))


def make_chroma_only_image(brand, strength=1.0):
    """Draw the logo of `brand` in the chroma planes only, with a margin of 80 pixels."""
    logo = draw_logo(brand)
    mask = strength * logo[..., 3] / 255 * (1 - cv2.cvtColor(logo, cv2.COLOR_RGBA2GRAY) / 255)
    mask = np.pad(cv2.resize(mask, None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA), 40)
    height, width = 2 * mask.shape[0], 2 * mask.shape[1]
    cb, cr = ((base + gain * mask).astype(np.uint8) for base, gain in ((100, 50), (90, 110)))
    return YuvImage(np.full((height, width), 120, np.uint8), cb, cr, width, height)


def build_rgb_pyramid(rgb):
    return build_pyramid(YuvImage.from_rgb(np.ascontiguousarray(rgb)))


def compute_expected_samples(pyramid, plane, spacing, x, y):
    """Interpolate `plane` bilinearly at image coordinates, on the level that matches `spacing`."""
    level = int(np.ceil(np.log2(spacing / 1.5)))
    level = np.clip(level, plane != PLANE_Y, pyramid.levels.shape[1] - 1)
    pixels = pyramid.get_plane(plane, level).astype(float)
    return map_coordinates(pixels, [y / 2**level, x / 2**level], order=1, mode="nearest")
