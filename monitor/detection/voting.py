"""Voting with randomized visual phrases (Jiang, section 3).

The image is partitioned into rectangular patches at random, many times. Each patch is compared with
a reference as a bag of visual words, and its similarity is added to every cell of the vote map that
it covers. Regions with many votes indicate a logo, however it is deformed.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numba import prange

from monitor.arrays import Float32Array, Float64Array, FloatArray, Int32Array, Int64Array, IntArray
from monitor.config import VotingSettings
from monitor.detection.inverted_file import (
    MATCH_IMAGE_X,
    MATCH_IMAGE_Y,
    MATCH_WEIGHT,
    VARIANT_COUNT,
    Correspondences,
)
from monitor.jit.decorators import jit_internal, jit_parallel

# Set by hand.
MAP_SIZE = 64  # cells along each side of a vote map, at any image size
MAX_REFERENCE_KEYPOINTS = 256
MAX_WORD_REPEATS = 16  # the count of one word in a patch is clipped to this
MIN_VOTE_WEIGHT = 0.25  # weaker matches are too often false to use without spatial verification
_PARTITION_SEED = 2012  # arbitrary; fixed so that results are reproducible

_NORMALIZE_NONE, _NORMALIZE_BY_UNION, _NORMALIZE_BY_GEOMETRIC_MEAN = range(3)
_VOTER_COLUMN, _VOTER_ROW, _VOTER_BIN = range(3)  # columns of the result of _select_voters


class WordHistograms(NamedTuple):
    """Each reference as a bag of words, with one bin per distinct nearest word of its keypoints."""

    keypoint_bins: Int32Array  # (references, MAX_REFERENCE_KEYPOINTS) the bin of each keypoint
    bin_counts: Int32Array  # (references, MAX_REFERENCE_KEYPOINTS) keypoints in each bin


def build_word_histogram(words: IntArray) -> WordHistograms:
    """Build the histogram of one reference from the visual word of each keypoint."""
    bins = np.unique(words, return_inverse=True)[1]
    counts = np.bincount(bins, minlength=MAX_REFERENCE_KEYPOINTS)
    padded_bins = np.pad(bins, (0, MAX_REFERENCE_KEYPOINTS - len(bins)))
    return WordHistograms(padded_bins[None].astype(np.int32), counts[None].astype(np.int32))


@cache
def generate_partition_edges(partition_count: int, patch_count: int, axis: int) -> Int64Array:
    """Return (partition_count, patch_count + 1) random patch edges along `axis`, in map cells."""
    rng = np.random.default_rng([_PARTITION_SEED, axis])
    permutations = rng.random((partition_count, MAP_SIZE - 1)).argsort(axis=1)
    inner_edges = np.sort(permutations[:, : patch_count - 1] + 1)
    first_edges, last_edges = np.zeros(partition_count, int), np.full(partition_count, MAP_SIZE)
    return np.asarray(np.c_[first_edges, inner_edges, last_edges])


@cache
def _tabulate_similarity_kernel(name: str) -> tuple[Float64Array, int]:
    """Return the increments and the normalization of a histogram kernel of Jiang's Table 1.

    Increment [r, p] is the gain in similarity when a word that occurs r times in the reference and
    p times in the patch occurs once more in the patch.
    """
    reference, patch = np.ogrid[: MAX_REFERENCE_KEYPOINTS + 1, : MAX_WORD_REPEATS + 1]
    similarities, normalization = {
        "bin": (np.minimum(reference * patch, 1), _NORMALIZE_NONE),
        "hi": (np.minimum(reference, patch), _NORMALIZE_NONE),
        "nhi": (np.minimum(reference, patch), _NORMALIZE_BY_UNION),
        "dot": (reference * patch, _NORMALIZE_NONE),
        "bhatt": (np.sqrt(reference * patch), _NORMALIZE_BY_GEOMETRIC_MEAN),
    }[name]
    return np.diff(similarities.astype(np.float64)), normalization


def _convert_to_cells(xy: FloatArray, image_size: tuple[int, int]) -> Int64Array:
    """Convert (n, 2) pixel positions to the (column, row) of their vote map cells."""
    cells = (xy * (MAP_SIZE / np.array(image_size))).astype(np.int64)
    return np.asarray(cells.clip(0, MAP_SIZE - 1))


def compute_vote_maps(
    correspondences: Correspondences,
    variant_indices: IntArray,
    histograms: WordHistograms,
    feature_xy: FloatArray,
    image_size: tuple[int, int],
    settings: VotingSettings,
) -> Float64Array:
    """Return a (MAP_SIZE, MAP_SIZE) vote map for each of `variant_indices`.

    `feature_xy` holds the positions of all image features, and `image_size` is (width, height).
    """
    vote_maps = np.zeros((len(variant_indices), MAP_SIZE + 1, MAP_SIZE + 1))
    feature_cells = _convert_to_cells(feature_xy, image_size)
    flat_cells = feature_cells[:, 1] * MAP_SIZE + feature_cells[:, 0]
    feature_counts = np.bincount(flat_cells, minlength=MAP_SIZE**2).reshape(MAP_SIZE, MAP_SIZE)
    increments, normalization = _tabulate_similarity_kernel(settings.kernel)
    _vote_for_all_variants(
        variant_indices,
        correspondences.variant_starts,
        correspondences.table[MATCH_WEIGHT],
        correspondences.keypoint_indices,
        correspondences.feature_indices,
        feature_cells,
        histograms.keypoint_bins,
        histograms.bin_counts,
        np.asarray(cv2.integral(feature_counts.astype(np.float64))),
        generate_partition_edges(settings.partitions, settings.columns, 0),
        generate_partition_edges(settings.partitions, settings.rows, 1),
        increments,
        normalization,
        vote_maps,
    )
    return vote_maps[:, :MAP_SIZE, :MAP_SIZE]


def segment_vote_map(vote_map: Float64Array, threshold: float) -> Int32Array:
    """Label the connected regions above `threshold` times the mean vote (equations 5 and 6).

    Labels start at 1; 0 is the background.
    """
    is_salient = vote_map > threshold * vote_map.mean() + 1e-9
    return np.asarray(cv2.connectedComponents(is_salient.view(np.uint8))[1])


def get_region_labels(
    correspondences: Correspondences,
    match_indices: IntArray,
    label_map: Int32Array,
    image_size: tuple[int, int],
) -> Int32Array:
    """Look up the image position of each of `match_indices` in a segmented vote map."""
    xy = correspondences.table[[MATCH_IMAGE_X, MATCH_IMAGE_Y]][:, match_indices].T
    columns, rows = _convert_to_cells(xy, image_size).T
    return np.asarray(label_map[rows, columns])


@jit_parallel
def _vote_for_all_variants(
    variant_indices: IntArray, variant_starts: Int64Array, weights: Float32Array,
    keypoint_indices: Int32Array, feature_indices: Int32Array, feature_cells: Int64Array,
    keypoint_bins: Int32Array, bin_counts: Int32Array, feature_integral: Float64Array,
    x_edges: Int64Array, y_edges: Int64Array, increments: Float64Array, normalization: int,
    vote_maps: Float64Array,
) -> None:  # fmt: skip
    """Fill `vote_maps[i]` for variant `variant_indices[i]`."""
    for i in prange(len(variant_indices)):
        variant_index = variant_indices[i]
        reference_index = variant_index // VARIANT_COUNT
        voters = _select_voters(
            variant_starts[variant_index], variant_starts[variant_index + 1], weights,
            keypoint_indices, feature_indices, feature_cells, keypoint_bins[reference_index],
        )  # fmt: skip
        _accumulate_votes(
            voters, bin_counts[reference_index], feature_integral, x_edges, y_edges, increments,
            normalization, vote_maps[i],
        )  # fmt: skip


@jit_internal
def _select_voters(
    start: int, stop: int, weights: Float32Array, keypoint_indices: Int32Array,
    feature_indices: Int32Array, feature_cells: Int64Array, keypoint_bins: Int32Array,
) -> Int64Array:  # fmt: skip
    """Return the map cell and histogram bin of each image feature's best match in `start:stop`.

    The matches of one image feature are adjacent, with the best first.
    """
    voters, count = np.empty((stop - start, 3), np.int64), 0
    for i in range(start, stop):
        if weights[i] >= MIN_VOTE_WEIGHT and (
            i == start or feature_indices[i] != feature_indices[i - 1]
        ):
            voters[count, _VOTER_COLUMN] = feature_cells[feature_indices[i], 0]
            voters[count, _VOTER_ROW] = feature_cells[feature_indices[i], 1]
            voters[count, _VOTER_BIN] = keypoint_bins[keypoint_indices[i]]
            count += 1
    return voters[:count]


@jit_internal
def _accumulate_votes(
    voters: Int64Array, bin_counts: Int32Array, feature_integral: Float64Array,
    x_edges: Int64Array, y_edges: Int64Array, increments: Float64Array, normalization: int,
    vote_map: Float64Array,
) -> None:  # fmt: skip
    """Fill `vote_map` with the patch similarities, averaged over all partitions.

    `feature_integral` is the integral image of the number of image features per cell.
    """
    partition_count = len(x_edges)
    column_count, row_count = x_edges.shape[1] - 1, y_edges.shape[1] - 1
    keypoint_count = 0
    for bin_count in bin_counts:
        keypoint_count += bin_count
    patch_histograms = np.zeros((row_count * column_count, MAX_REFERENCE_KEYPOINTS), np.uint8)
    similarities = np.zeros(row_count * column_count)
    # The patch index of cell (x, y) is patch_by_x[x] + patch_by_y[y].
    patch_by_x, patch_by_y = np.empty(MAP_SIZE, np.int64), np.empty(MAP_SIZE, np.int64)
    for partition in range(partition_count):
        column = row = 0
        for cell in range(MAP_SIZE):
            column += cell >= x_edges[partition, column + 1]
            row += cell >= y_edges[partition, row + 1]
            patch_by_x[cell], patch_by_y[cell] = column, row * column_count
        for i in range(len(voters)):
            patch = patch_by_x[voters[i, _VOTER_COLUMN]] + patch_by_y[voters[i, _VOTER_ROW]]
            word_bin = voters[i, _VOTER_BIN]
            repeat_count = patch_histograms[patch, word_bin]
            if repeat_count < MAX_WORD_REPEATS:
                similarities[patch] += increments[bin_counts[word_bin], repeat_count]
                patch_histograms[patch, word_bin] += 1
        for i in range(len(voters)):  # reset only the bins that were used
            patch = patch_by_x[voters[i, _VOTER_COLUMN]] + patch_by_y[voters[i, _VOTER_ROW]]
            patch_histograms[patch, voters[i, _VOTER_BIN]] = 0
        for row in range(row_count):
            for column in range(column_count):
                patch = row * column_count + column
                similarity, similarities[patch] = similarities[patch], 0
                if similarity == 0:
                    continue
                x0, x1 = x_edges[partition, column], x_edges[partition, column + 1]
                y0, y1 = y_edges[partition, row], y_edges[partition, row + 1]
                feature_count = (
                    feature_integral[y1, x1]
                    - feature_integral[y0, x1]
                    - feature_integral[y1, x0]
                    + feature_integral[y0, x0]
                )
                if normalization == _NORMALIZE_BY_UNION:
                    similarity /= keypoint_count + feature_count - similarity
                elif normalization == _NORMALIZE_BY_GEOMETRIC_MEAN:
                    similarity /= np.sqrt(keypoint_count * feature_count)
                # Only the corners are written; the prefix sums below fill the rectangle.
                vote_map[y0, x0] += similarity / partition_count
                vote_map[y0, x1] -= similarity / partition_count
                vote_map[y1, x0] -= similarity / partition_count
                vote_map[y1, x1] += similarity / partition_count
    for y in range(MAP_SIZE):
        row_sum = 0.0
        for x in range(MAP_SIZE):
            row_sum += vote_map[y, x]
            vote_map[y, x] = row_sum + (vote_map[y - 1, x] if y else 0.0)
