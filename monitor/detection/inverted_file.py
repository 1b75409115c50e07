"""The inverted file of the reference features, and Hamming-embedding matching against it.

Each image feature keeps only its nearest `matching.neighbours` matches, so the cost of the later
stages does not grow with the number of logos.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import prange

from monitor.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    Int32Array,
    Int64Array,
    IntArray,
    UInt64Array,
)
from monitor.config import Settings
from monitor.features.quantization import SIGNATURE_BITS, WORD_COUNT, QuantizedFeatures
from monitor.jit.arrays import set_read_only
from monitor.jit.decorators import jit_cached, jit_no_refcount, jit_parallel
from monitor.jit.simd import (
    LANES,
    count_trailing_zeros,
    load,
    popcount_lanes,
    popcount_scalar,
    prefetch,
    to_bitmask,
)

VARIANT_INVERTED, VARIANT_MIRRORED, VARIANT_COUNT = 1, 2, 4
"""Each reference is matched in four variants: original, intensity-inverted, mirrored, and both.
A variant index is reference_index * VARIANT_COUNT + the sum of the flags."""
ORIENTATION_BIN_COUNT = 8

# Columns of InvertedFile.affine_frames: the feature's position in logo units, then the row-major
# 2 × 2 matrix that maps logo units to the feature's scale- and rotation-normalized coordinates.
FRAME_X, FRAME_Y, FRAME_XX, FRAME_XY, FRAME_YX, FRAME_YY = range(6)
# Columns of InvertedFile.feature_labels: the variant index, and
# keypoint_index * ORIENTATION_BIN_COUNT + orientation bin.
LABEL_VARIANT, LABEL_ORIENTED_KEYPOINT = range(2)
# Rows of Correspondences.table.
MATCH_IMAGE_X, MATCH_IMAGE_Y = 0, 1  # position of the image feature, in pixels
MATCH_LOGO_X, MATCH_LOGO_Y = 2, 3  # position of the reference feature, in logo units
MATCH_XX, MATCH_XY, MATCH_YX, MATCH_YY = range(4, 8)  # implied linear map, logo units to pixels
MATCH_SIGMA = 8  # scale of the image feature, in pixels
MATCH_WEIGHT = 9  # 0 to 1, from the Hamming distance
MATCH_FIELD_COUNT = 10

HAMMING_WEIGHT_SCALE = 16.0
"""The Hamming distance at which a match's Gaussian weight is 1/e. Set by hand."""
# Set by hand. The postings exceed the CPU cache, so they are prefetched a few features ahead.
_FEATURES_PER_TASK = 256
_PREFETCH_DISTANCE = 3

# A neighbour is packed as hamming_distance << 32 | reference feature index, so that sorting the
# integers sorts by distance.
_NO_NEIGHBOUR = (SIGNATURE_BITS + 1) << 32
_FEATURE_INDEX_MASK = 0xFFFFFFFF


class InvertedFile(NamedTuple):
    """Reference features indexed by visual word. A posting is one (word, feature) pair."""

    word_starts: Int64Array  # (WORD_COUNT + 1,) index of each word's first posting
    signatures: UInt64Array  # (postings + LANES,) padded for vector loads
    feature_indices: Int32Array  # (postings,) the reference feature of each posting
    affine_frames: Float32Array  # (features, 6) with the FRAME_* columns
    feature_labels: Int32Array  # (features, 2) with the LABEL_* columns


class Correspondences(NamedTuple):
    """Matches of image features to reference features, sorted by variant and then by image y."""

    table: Float32Array  # (MATCH_FIELD_COUNT, n + LANES) with the MATCH_* rows
    keypoint_indices: Int32Array  # (n,) the reference keypoint
    feature_indices: Int32Array  # (n,) the image feature
    variant_starts: Int64Array  # (references * VARIANT_COUNT + 1,) each variant's first match


def build_inverted_file(
    words: IntArray,
    signatures: UInt64Array,
    feature_indices: IntArray,
    affine_frames: Float32Array,
    feature_labels: Int32Array,
) -> InvertedFile:
    """Sort postings by word. The first three arrays have one entry per posting."""
    order = np.argsort(words.astype(np.uint16), kind="stable")
    inverted_file = InvertedFile(
        word_starts=np.r_[0, np.cumsum(np.bincount(words, minlength=WORD_COUNT))],
        signatures=np.r_[signatures[order], np.zeros(LANES, np.uint64)],
        feature_indices=feature_indices[order].astype(np.int32),
        affine_frames=affine_frames,
        feature_labels=feature_labels,
    )
    set_read_only(*inverted_file)
    return inverted_file


def restrict_inverted_file(
    inverted_file: InvertedFile, enabled_references: BoolArray
) -> InvertedFile:
    """Keep only the postings of the references that are true in `enabled_references`."""
    reference_indices = inverted_file.feature_labels[:, LABEL_VARIANT] // VARIANT_COUNT
    postings = np.flatnonzero(enabled_references[reference_indices][inverted_file.feature_indices])
    return build_inverted_file(
        np.searchsorted(inverted_file.word_starts, postings, side="right") - 1,
        inverted_file.signatures[postings],
        inverted_file.feature_indices[postings],
        inverted_file.affine_frames,
        inverted_file.feature_labels,
    )


def match_features(
    features: QuantizedFeatures,
    inverted_file: InvertedFile,
    enabled_references: BoolArray,
    settings: Settings,
) -> Correspondences:
    """Match image `features` to the references that are true in `enabled_references`.

    Two features match if they have the same visual word and their signatures differ in at most
    `matching.max_hamming` bits.
    """
    neighbours = np.full((len(features.word), settings.matching.neighbours), _NO_NEIGHBOUR)
    _find_nearest_neighbours(
        features.word,
        features.signature,
        inverted_file.word_starts,
        inverted_file.signatures,
        inverted_file.feature_indices,
        inverted_file.feature_labels,
        enabled_references,
        settings.matching.max_hamming,
        neighbours,
    )
    distances = np.arange(SIGNATURE_BITS + 1) * settings.scoring.by_distance
    weight_by_distance = np.exp(-((distances / HAMMING_WEIGHT_SCALE) ** 2))
    table, keypoint_indices, feature_indices, variant_starts = _build_match_table(
        neighbours,
        np.argsort(features.xy[:, 1], kind="stable"),
        features.xy,
        features.scale,
        features.angle,
        inverted_file.affine_frames,
        inverted_file.feature_labels,
        weight_by_distance,
        len(enabled_references),
    )
    return Correspondences(table, keypoint_indices, feature_indices, variant_starts)


@jit_parallel
def _find_nearest_neighbours(
    words: IntArray, signatures: UInt64Array, word_starts: Int64Array,
    posting_signatures: UInt64Array, posting_features: Int32Array, feature_labels: Int32Array,
    enabled_references: BoolArray, max_distance: int, neighbours: Int64Array,
) -> None:  # fmt: skip
    """Fill row i of `neighbours` with the packed neighbours of image feature i, nearest first."""
    for task in prange((len(words) + _FEATURES_PER_TASK - 1) // _FEATURES_PER_TASK):
        for i in range(task * _FEATURES_PER_TASK, min((task + 1) * _FEATURES_PER_TASK, len(words))):
            prefetch(word_starts, words[min(i + 2 * _PREFETCH_DISTANCE, len(words) - 1)])
            upcoming_start = word_starts[words[min(i + _PREFETCH_DISTANCE, len(words) - 1)]]
            for offset in range(0, 64, 16):  # the first 64 postings, one cache line at a time
                prefetch(posting_signatures, upcoming_start + offset)
                prefetch(posting_signatures, upcoming_start + offset + 8)
                prefetch(posting_features, upcoming_start + offset)
            stop, distance_limit = word_starts[words[i] + 1], max_distance
            for offset in range(word_starts[words[i]], stop, LANES):
                distances = popcount_lanes(load(posting_signatures, offset) ^ signatures[i])
                lane_mask = to_bitmask(distances <= distance_limit)
                while lane_mask:
                    posting = offset + count_trailing_zeros(lane_mask)
                    lane_mask &= lane_mask - 1
                    if posting < stop:
                        distance = popcount_scalar(posting_signatures[posting] ^ signatures[i])
                        packed = distance << 32 | posting_features[posting]
                        _insert_neighbour(neighbours, i, packed, feature_labels, enabled_references)
                distance_limit = min(max_distance, (neighbours[i, -1] >> 32) - 1)
                if distance_limit < 0:
                    break


@jit_no_refcount
def _insert_neighbour(
    neighbours: Int64Array, row: int, packed: int, feature_labels: Int32Array,
    enabled_references: BoolArray,
) -> None:  # fmt: skip
    """Insert `packed` into the sorted `neighbours[row]`.

    Features with equal labels are one keypoint in different synthetic views. Only the nearest of
    them is kept.
    """
    variant_index = feature_labels[packed & _FEATURE_INDEX_MASK, LABEL_VARIANT]
    oriented_keypoint = feature_labels[packed & _FEATURE_INDEX_MASK, LABEL_ORIENTED_KEYPOINT]
    slot = 0
    while slot < neighbours.shape[1] - 1 and neighbours[row, slot] != _NO_NEIGHBOUR:
        other_feature = neighbours[row, slot] & _FEATURE_INDEX_MASK
        if (
            feature_labels[other_feature, LABEL_VARIANT] == variant_index
            and feature_labels[other_feature, LABEL_ORIENTED_KEYPOINT] == oriented_keypoint
        ):
            break
        slot += 1
    if packed < neighbours[row, slot] and enabled_references[variant_index // VARIANT_COUNT]:
        while slot > 0 and packed < neighbours[row, slot - 1]:
            neighbours[row, slot] = neighbours[row, slot - 1]
            slot -= 1
        neighbours[row, slot] = packed


@jit_cached
def _build_match_table(
    neighbours: Int64Array, order_by_y: IntArray, xy: Float32Array, scales: Float32Array,
    angles: Float32Array, frames: Float32Array, feature_labels: Int32Array,
    weight_by_distance: Float64Array, reference_count: int,
) -> tuple[Float32Array, Int32Array, Int32Array, Int64Array]:  # fmt: skip
    """Counting-sort `neighbours` by variant into the fields of Correspondences."""
    # starts[v + 1] is the write cursor of variant v, and ends as the start of variant v + 1.
    starts = np.zeros(reference_count * VARIANT_COUNT + 2, np.int64)
    for packed in neighbours.ravel():
        if packed != _NO_NEIGHBOUR:
            starts[feature_labels[packed & _FEATURE_INDEX_MASK, LABEL_VARIANT] + 2] += 1
    for variant_index in range(1, len(starts)):
        starts[variant_index] += starts[variant_index - 1]
    match_count = starts[-1]
    table = np.zeros((MATCH_FIELD_COUNT, match_count + LANES), np.float32)
    keypoint_indices = np.empty(match_count, np.int32)
    feature_indices = np.empty(match_count, np.int32)
    for i in order_by_y:
        if neighbours[i, 0] == _NO_NEIGHBOUR:
            continue
        cos, sin = scales[i] * math.cos(angles[i]), scales[i] * math.sin(angles[i])
        for rank in range(neighbours.shape[1]):
            if neighbours[i, rank] == _NO_NEIGHBOUR:
                break
            j = neighbours[i, rank] & _FEATURE_INDEX_MASK  # the reference feature
            column = starts[feature_labels[j, LABEL_VARIANT] + 1]
            starts[feature_labels[j, LABEL_VARIANT] + 1] += 1
            table[MATCH_IMAGE_X, column] = xy[i, 0]
            table[MATCH_IMAGE_Y, column] = xy[i, 1]
            table[MATCH_LOGO_X, column] = frames[j, FRAME_X]
            table[MATCH_LOGO_Y, column] = frames[j, FRAME_Y]
            table[MATCH_XX, column] = cos * frames[j, FRAME_XX] - sin * frames[j, FRAME_YX]
            table[MATCH_XY, column] = cos * frames[j, FRAME_XY] - sin * frames[j, FRAME_YY]
            table[MATCH_YX, column] = sin * frames[j, FRAME_XX] + cos * frames[j, FRAME_YX]
            table[MATCH_YY, column] = sin * frames[j, FRAME_XY] + cos * frames[j, FRAME_YY]
            table[MATCH_SIGMA, column] = scales[i]
            table[MATCH_WEIGHT, column] = weight_by_distance[neighbours[i, rank] >> 32]
            oriented_keypoint = feature_labels[j, LABEL_ORIENTED_KEYPOINT]
            keypoint_indices[column] = oriented_keypoint // ORIENTATION_BIN_COUNT
            feature_indices[column] = i
    return table, keypoint_indices, feature_indices, starts[:-1]
