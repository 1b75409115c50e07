"""Tests of orientations and descriptors against NumPy reference implementations."""

import numpy as np
import pytest

from monitor.features import descriptors
from monitor.features.pyramid import PLANE_U, PLANE_Y
from monitor.jit.simd import LANES
from tests.features.scenes import build_rgb_pyramid, compute_expected_samples, render_test_image

KEYPOINT_COUNT = 10 * LANES + 3


@pytest.fixture(scope="module")
def scene():
    """Return a noisy image and random keypoints, planes and angles, some near the border."""
    rng = np.random.default_rng(0)
    rgb = (render_test_image() * 0.8 + rng.uniform(0, 50, (512, 512, 3))).astype(np.uint8)
    keypoints = np.c_[
        rng.uniform(0, 511, (KEYPOINT_COUNT, 2)), 2 ** rng.uniform(0, 3, (KEYPOINT_COUNT, 2))
    ]
    angles = rng.uniform(0, 2 * np.pi, KEYPOINT_COUNT).astype(np.float32)
    return (
        rgb,
        keypoints.astype(np.float32),
        rng.choice([PLANE_Y, PLANE_Y, PLANE_U], KEYPOINT_COUNT),
        angles,
    )


def compute_expected_votes(
    pyramid, keypoint, plane, angle, grid_size, spacing, bin_count, min_cosine
):
    """Compute the (grid_size, grid_size, bin_count) votes of each gradient for each bin."""
    step = keypoint[2] * spacing
    v, u = np.mgrid[: grid_size + 2, : grid_size + 2] - (grid_size + 1) / 2
    positions = complex(*keypoint[:2]) + (u + 1j * v) * step * np.exp(1j * angle)
    patch = compute_expected_samples(pyramid, plane, step, positions.real, positions.imag)
    dy, dx = (gradient[1:-1, 1:-1, None] for gradient in np.gradient(patch))
    angle_differences = np.arctan2(dy, dx) - 2 * np.pi * np.arange(bin_count) / bin_count
    return np.hypot(dx, dy) * np.maximum(np.cos(angle_differences) - min_cosine, 0)


def test_descriptors_equal_reference_root_sift(scene):
    rgb, keypoints, planes, angles = scene
    pyramid, expected = build_rgb_pyramid(rgb), []
    for keypoint, plane, angle in zip(keypoints, planes, angles, strict=True):
        votes = compute_expected_votes(
            pyramid,
            keypoint,
            plane,
            angle,
            descriptors.DESCRIPTOR_GRID_SIZE,
            descriptors.DESCRIPTOR_SPACING,
            descriptors.BINS_PER_CELL,
            descriptors.DESCRIPTOR_MIN_COSINE,
        )
        pooled = np.einsum(
            "ay,bx,yxk->abk", descriptors.CELL_WEIGHTS, descriptors.CELL_WEIGHTS, votes
        ).ravel()
        clipped = np.minimum(pooled / np.linalg.norm(pooled), descriptors.MAX_DESCRIPTOR_VALUE)
        expected.append(np.sqrt(clipped / clipped.sum()))
    actual = descriptors.compute_descriptors(pyramid, keypoints, planes, angles)
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_orientations_equal_peaks_of_reference_histogram(scene):
    rgb, keypoints, planes, _ = scene
    pyramid, matching_count = build_rgb_pyramid(rgb), 0
    keypoint_indices, angles = descriptors.compute_orientations(pyramid, keypoints, planes, 0.8)
    grid_parameters = (
        descriptors.ORIENTATION_GRID_SIZE,
        descriptors.ORIENTATION_SPACING,
        descriptors.ORIENTATION_BIN_COUNT,
        descriptors.ORIENTATION_MIN_COSINE,
    )
    for i in range(KEYPOINT_COUNT):
        votes = compute_expected_votes(pyramid, keypoints[i], planes[i], 0, *grid_parameters)
        histogram = np.einsum("yx,yxk->k", descriptors.ORIENTATION_WEIGHTS, votes)
        left, right = np.roll(histogram, 1), np.roll(histogram, -1)
        expected = []
        for k in np.flatnonzero(
            (histogram > left) & (histogram >= right) & (histogram >= 0.8 * histogram.max())
        ):
            curvature, slope, _ = np.polyfit([-1, 0, 1], [left[k], histogram[k], right[k]], 2)
            expected.append(
                (k - slope / (2 * curvature)) * 2 * np.pi / descriptors.ORIENTATION_BIN_COUNT
            )
        matching_count += angles[keypoint_indices == i].tolist() == pytest.approx(
            expected, abs=0.02
        )
    assert matching_count > 0.97 * KEYPOINT_COUNT


def test_inverted_descriptors_equal_descriptors_of_inverted_image(scene):
    rgb, keypoints, planes, angles = scene
    pyramid = build_rgb_pyramid(rgb)
    inverted_pyramid = pyramid._replace(pixels=255 - pyramid.pixels)
    expected = descriptors.compute_descriptors(
        inverted_pyramid, keypoints, planes, angles + np.float32(np.pi)
    )
    actual = descriptors.invert_descriptors(
        descriptors.compute_descriptors(pyramid, keypoints, planes, angles)
    )
    np.testing.assert_allclose(actual, expected, atol=0.01)
