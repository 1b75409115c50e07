"""Tests of the image pyramid against OpenCV and SciPy."""

import cv2
import numba
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from monitor.features.pyramid import PLANE_U, PLANE_V, PLANE_Y, build_pyramid, sample_bilinear
from monitor.jit.simd import LANES, load, store
from monitor.records import YuvImage


def make_noise_image(width, height):
    return YuvImage.from_rgb(
        np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    )


@pytest.mark.parametrize(
    ("size", "box"),
    [
        ((256, 128), None),
        ((333, 97), None),
        ((31, 65), None),
        ((2, 3000), None),
        ((3000, 2), None),
        ((333, 197), (34, 10, 301, 190)),
    ],
)
def test_pyramid_levels_equal_opencv_pyr_down(size, box):
    image = make_noise_image(*size)
    pyramid = build_pyramid(image, box)
    x0, y0, x1, y1 = box or (0, 0, *size)
    assert pyramid.size == (x1 - x0, y1 - y0)
    for plane, source, first_level in (
        (PLANE_Y, image.luma, 0),
        (PLANE_U, image.cb, 1),
        (PLANE_V, image.cr, 1),
    ):
        expected = source[
            y0 >> first_level : y1 >> first_level, x0 >> first_level : x1 >> first_level
        ].copy()
        for level in range(first_level, pyramid.levels.shape[1]):
            np.testing.assert_array_equal(pyramid.get_plane(plane, level), expected)
            expected = cv2.pyrDown(expected, borderType=cv2.BORDER_REPLICATE)


@numba.njit
def sample_points(pixels, offset, width, height, x, y, output):
    for index in range(0, len(x), LANES):
        values = sample_bilinear(
            pixels, offset, width, width - 1, height - 1, load(x, index), load(y, index)
        )
        store(output, index, values)


def test_bilinear_sampling_equals_scipy_inside_and_outside_plane():
    pyramid = build_pyramid(make_noise_image(101, 75))
    x, y = np.random.default_rng(1).uniform(-10, 60, (2, 50 * LANES)).astype(np.float32)
    actual = np.empty_like(x)
    sample_points(pyramid.pixels, *pyramid.levels[PLANE_Y, 1], x, y, actual)
    plane = pyramid.get_plane(PLANE_Y, 1).astype(float)
    expected = map_coordinates(plane, [y, x], order=1, mode="nearest")
    np.testing.assert_allclose(actual, expected, atol=0.01)
