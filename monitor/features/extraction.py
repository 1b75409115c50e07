"""Feature extraction: detect keypoints in selected tiles, keep the strongest and describe them."""

from typing import NamedTuple

import numpy as np

from monitor.arrays import BoolArray, Float32Array, FloatArray, IntArray
from monitor.config import FeatureSettings
from monitor.features.descriptors import compute_descriptors, compute_orientations
from monitor.features.keypoints import (
    BLOCK_PLANE,
    KEYPOINT_RESPONSE,
    KEYPOINT_SCALE,
    KEYPOINT_X,
    KEYPOINT_Y,
    find_keypoints,
)
from monitor.features.pyramid import PLANE_U, PLANE_V, PLANE_Y, Pyramid
from monitor.features.scale_space import BLOCK_SIZE_PX

TILE_SIZE_PX = BLOCK_SIZE_PX // 2
"""The side of a tile in image pixels. A tile is the area of one block of octave -1."""
_DEFAULT_PEAK_RATIO = 0.8  # as in Lowe (2004)

# Both set by hand.
_BUDGET_EXPONENT = 0.75  # a fraction f of the tiles gets f ** exponent of `max_keypoints`
_SCALE_EXPONENT = 0.25  # keypoints are ranked by response * scale ** exponent


class Keypoints(NamedTuple):
    """Oriented keypoints with their descriptors, one per row."""

    xy: Float32Array  # (n, 2), image pixels
    scale: Float32Array  # (n,), Gaussian sigma in image pixels
    angle: Float32Array  # (n,), radians from the x axis towards the y axis
    descriptor: Float32Array  # (n, 128), RootSIFT


def get_tile_grid_shape(width: int, height: int) -> tuple[int, int]:
    """Return the (rows, columns) of tiles that cover an image of `width` x `height` pixels."""
    return -(-height // TILE_SIZE_PX), -(-width // TILE_SIZE_PX)


def get_tile_indices(xy: FloatArray, tile_mask: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the row and column in `tile_mask` of each point of `xy`, clamped to the grid."""
    return _locate_in_grid(xy, tile_mask.shape)


def sum_by_tile(
    xy: FloatArray, grid_shape: tuple[int, ...], values: FloatArray | None = None
) -> FloatArray | IntArray:
    """For each point of `xy`, sum the `values` of all points in its tile (default: count them)."""
    rows, columns = _locate_in_grid(xy, grid_shape)
    tile_indices = rows * grid_shape[1] + columns
    return np.asarray(np.bincount(tile_indices, values)[tile_indices])


def _locate_in_grid(xy: FloatArray, grid_shape: tuple[int, ...]) -> tuple[IntArray, IntArray]:
    rows = (xy[:, KEYPOINT_Y] / TILE_SIZE_PX).astype(np.intp)
    columns = (xy[:, KEYPOINT_X] / TILE_SIZE_PX).astype(np.intp)
    return rows.clip(0, grid_shape[0] - 1), columns.clip(0, grid_shape[1] - 1)


def extract_features(
    pyramid: Pyramid,
    settings: FeatureSettings,
    tile_mask: BoolArray | None = None,
    peak_ratio: float = _DEFAULT_PEAK_RATIO,
) -> Keypoints:
    """Detect and describe keypoints in the tiles where `tile_mask` is true (default: all tiles).

    A keypoint gets one row for each orientation peak that reaches `peak_ratio` of its highest.
    """
    if tile_mask is None:
        tile_mask = np.ones(get_tile_grid_shape(*pyramid.size), bool)
    blocks = _list_blocks(tile_mask, pyramid.levels.shape[1], settings)
    keypoints, counts_per_block = find_keypoints(pyramid, blocks, settings.min_contrast)
    planes = np.repeat(blocks[:, BLOCK_PLANE], counts_per_block)
    max_count = round(settings.max_keypoints * tile_mask.mean() ** _BUDGET_EXPONENT)
    selected = _select_strongest(keypoints, tile_mask, max_count)
    keypoints, planes = keypoints[selected], planes[selected]
    keypoint_indices, angles = compute_orientations(pyramid, keypoints, planes, peak_ratio)
    keypoints, planes = keypoints[keypoint_indices], planes[keypoint_indices]
    return Keypoints(
        xy=keypoints[:, [KEYPOINT_X, KEYPOINT_Y]].copy(),
        scale=keypoints[:, KEYPOINT_SCALE].copy(),
        angle=angles,
        descriptor=compute_descriptors(pyramid, keypoints, planes, angles),
    )


def _list_blocks(tile_mask: BoolArray, level_count: int, settings: FeatureSettings) -> IntArray:
    """List the (plane, octave, column, row) of every block that overlaps a selected tile."""
    blocks, block_mask = [], tile_mask
    for octave in range(-1, level_count):
        rows, columns = np.nonzero(block_mask)
        planes = [PLANE_Y, PLANE_U, PLANE_V] if octave > 0 and settings.colour else [PLANE_Y]
        if octave >= 0 or settings.doubling:
            blocks += [
                np.stack([rows * 0 + plane, rows * 0 + octave, columns, rows], axis=1)
                for plane in planes
            ]
        # A block of the next octave covers 2 x 2 blocks of this one.
        block_mask = np.zeros((-(-block_mask.shape[0] // 2), -(-block_mask.shape[1] // 2)), bool)
        block_mask[rows // 2, columns // 2] = True
    return np.concatenate(blocks)


def _select_strongest(keypoints: Float32Array, tile_mask: BoolArray, max_count: int) -> IntArray:
    """Return the indices of at most `max_count` of the strongest keypoints in selected tiles.

    Each score is divided by the square root of its tile's total, so that a highly textured region,
    such as spectators, cannot use up the budget at the expense of a low-contrast logo.
    """
    candidates = np.flatnonzero(tile_mask[get_tile_indices(keypoints, tile_mask)])
    if len(candidates) <= max_count:
        return candidates
    keypoints = keypoints.take(candidates, axis=0)
    scores = keypoints[:, KEYPOINT_RESPONSE] * keypoints[:, KEYPOINT_SCALE] ** _SCALE_EXPONENT
    scores /= np.sqrt(sum_by_tile(keypoints, tile_mask.shape, scores))
    best_rejected_score = np.partition(scores, -max_count - 1)[-max_count - 1]
    return np.asarray(candidates[scores > best_rejected_score])
