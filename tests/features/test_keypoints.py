"""Tests of keypoint detection against a floating-point reference and OpenCV's SIFT."""

import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates, maximum_filter, minimum_filter
from scipy.spatial import cKDTree

from monitor.config import FeatureSettings
from monitor.features.extraction import extract_features, get_tile_grid_shape, get_tile_indices
from monitor.features.keypoints import (
    KEYPOINT_SCALE,
    KEYPOINT_X,
    KEYPOINT_Y,
    MAX_CURVATURE_RATIO,
    find_keypoints,
)
from monitor.features.pyramid import PLANE_Y
from monitor.features.scale_space import (
    BASE_SIGMA,
    BLOCK_SIZE_PX,
    FILTER_TAPS,
    LAYER_SIGMAS,
    LAYERS_PER_OCTAVE,
)
from tests.features.scenes import build_rgb_pyramid, render_test_image


def compute_expected_extrema(pyramid, octave, min_contrast):
    """Run Lowe's detector on a whole octave in floating point. Return (x, y, layer) rows."""
    gaussians = [pyramid.get_plane(PLANE_Y, max(octave, 0)).astype(float)]
    for sigma, taps in zip(np.sqrt(np.diff(np.square(LAYER_SIGMAS))), FILTER_TAPS, strict=True):
        if octave < 0 and len(gaussians) == 1:  # upsampling replaces the first blur
            grid = np.indices(2 * np.array(gaussians[0].shape)) / 2
            gaussians.append(map_coordinates(gaussians[0], grid, order=1, mode="nearest"))
        else:
            gaussians.append(
                gaussian_filter(gaussians[-1], sigma, mode="nearest", radius=len(taps) - 1)
            )
    dog = np.diff(gaussians[1:], axis=0)
    is_extremum = (dog == maximum_filter(dog, 3)) & (dog >= min_contrast)
    is_extremum |= (dog == minimum_filter(dog, 3)) & (dog <= -min_contrast)
    is_extremum[: 2 if octave < 0 else 1] = is_extremum[LAYERS_PER_OCTAVE + 1 :] = False
    dxx, dyy = (np.roll(dog, 1, axis) + np.roll(dog, -1, axis) - 2 * dog for axis in (2, 1))
    dxy = np.gradient(np.gradient(dog, axis=1), axis=2)
    is_extremum &= (dxx + dyy) ** 2 * MAX_CURVATURE_RATIO < (MAX_CURVATURE_RATIO + 1) ** 2 * (
        dxx * dyy - dxy**2
    )
    return np.argwhere(is_extremum)[:, ::-1]


def compute_matched_fraction(points, others):
    """Return the fraction of `points` within 1 of one of `others` in every coordinate."""
    return np.mean(cKDTree(others).query(points, p=np.inf)[0] <= 1)


@pytest.mark.parametrize("octave", [-1, 0, 1])
def test_keypoints_match_floating_point_dog_extrema(octave):
    pyramid = build_rgb_pyramid(render_test_image())
    blocks_per_side = int(pyramid.size[0] / 2**octave / BLOCK_SIZE_PX)
    blocks = np.array(
        [(PLANE_Y, octave, *position) for position in np.ndindex(blocks_per_side, blocks_per_side)]
    )
    points, _ = find_keypoints(pyramid, blocks, 3.0)
    layers = LAYERS_PER_OCTAVE * np.log2(points[:, KEYPOINT_SCALE] / 2.0**octave / BASE_SIGMA)
    actual = np.c_[points[:, [KEYPOINT_X, KEYPOINT_Y]] / 2.0**octave, layers]
    expected = compute_expected_extrema(pyramid, octave, 3.0)
    assert len(expected) > 100
    assert compute_matched_fraction(actual, expected) > 0.85
    assert compute_matched_fraction(expected, actual) > 0.85


@pytest.mark.parametrize("sigma", [2.5, 4, 7, 12])
def test_gaussian_blob_gets_subpixel_position_and_scale(sigma):
    y, x = np.mgrid[:256, :256]
    blob = 20 + 220 * np.exp(-((x - 127.3) ** 2 + (y - 100.6) ** 2) / (2 * sigma**2))
    keypoints = extract_features(
        build_rgb_pyramid(np.dstack([blob.round().astype(np.uint8)] * 3)), FeatureSettings()
    )
    distances = np.hypot(*(keypoints.xy - (127.3, 100.6)).T)
    assert distances.min() < 0.1 * sigma
    assert keypoints.scale[distances.argmin()] == pytest.approx(sigma, rel=0.25)


def test_tile_mask_gives_same_keypoints_as_full_image_in_selected_tiles():
    pyramid, settings = (
        build_rgb_pyramid(render_test_image()),
        FeatureSettings(max_keypoints=100_000),
    )
    tile_mask = np.random.default_rng(0).random(get_tile_grid_shape(*pyramid.size)) < 0.3
    unmasked, masked = (
        extract_features(pyramid, settings),
        extract_features(pyramid, settings, tile_mask),
    )
    is_selected = tile_mask[get_tile_indices(unmasked.xy, tile_mask)]
    assert 100 < len(masked.xy) == is_selected.sum()
    # A keypoint on the border of a tile may belong to a block that was not selected.
    assert compute_matched_fraction(unmasked.xy[is_selected], masked.xy) > 0.99


def test_keypoint_count_does_not_exceed_max_keypoints():
    keypoints = extract_features(
        build_rgb_pyramid(render_test_image()), FeatureSettings(max_keypoints=200)
    )
    assert 180 < len(np.unique(keypoints.xy, axis=0)) <= 200


def extract_with_monitor(rgb):
    keypoints = extract_features(build_rgb_pyramid(rgb), FeatureSettings())
    return keypoints.xy, keypoints.descriptor


def extract_with_opencv(rgb):
    sift = cv2.SIFT_create(enable_precise_upscale=True)
    points, descriptors = sift.detectAndCompute(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), None)
    return cv2.KeyPoint_convert(points), np.sqrt(descriptors / descriptors.sum(axis=1)[:, None])


def count_correct_matches(extractor, rgb, warp):
    """Count the matches across `warp` that pass the ratio test and are within 3 pixels."""
    warped = cv2.warpAffine(cv2.GaussianBlur(rgb, (0, 0), 0.6), warp, rgb.shape[1::-1])
    (original_xy, original_descriptors), (warped_xy, warped_descriptors) = (
        extractor(rgb),
        extractor(warped),
    )
    pairs = cv2.BFMatcher().knnMatch(original_descriptors, warped_descriptors, k=2)
    matches = [
        (best.queryIdx, best.trainIdx)
        for best, runner_up in pairs
        if best.distance < 0.8 * runner_up.distance
    ]
    i, j = np.transpose(matches)
    return np.sum(np.hypot(*(original_xy[i] @ warp[:, :2].T + warp[:, 2] - warped_xy[j]).T) < 3)


@pytest.mark.parametrize(
    "linear",
    [
        [[0.8, -0.45], [0.45, 0.8]],
        [[0.55, 0], [0, 0.55]],
        [[0.72, 0], [0.12, 1]],
        [[0, 1.4], [-1.4, 0]],
    ],
    ids=["rotated", "downscaled", "sheared", "upscaled"],
)
def test_warped_image_has_at_least_as_many_correct_matches_as_with_opencv_sift(linear):
    warp = np.c_[linear, 256 - np.dot(linear, (256, 256))]
    images = render_test_image(1), render_test_image(2)
    actual_count, opencv_count = (
        sum(count_correct_matches(extractor, rgb, warp) for rgb in images)
        for extractor in (extract_with_monitor, extract_with_opencv)
    )
    assert actual_count >= opencv_count > 100
