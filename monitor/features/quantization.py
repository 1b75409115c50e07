"""Visual words from a two-level vocabulary tree, and Hamming embedding (Jégou et al., 2008).

A descriptor is projected to 64 dimensions, whitened with respect to the variation that image warps
cause. Its visual word is the nearest leaf of the nearest branch. Each bit of its signature is set
if the vector exceeds the word's centre in that dimension.

The projection and both levels of the tree are stored as *affine tables*, so one kernel evaluates
all three. An affine table has the shape (node_count, input_length + 1, output_length): for each
node a weight matrix, followed by a row of biases.
"""

from typing import NamedTuple, Self

import numpy as np
from numba import prange

from monitor.arrays import (
    BoolArray,
    Float32Array,
    FloatArray,
    Int64Array,
    IntArray,
    UInt16Array,
    UInt64Array,
)
from monitor.features.extraction import Keypoints
from monitor.jit.arrays import allocate_aligned
from monitor.jit.decorators import jit_inline, jit_internal, jit_parallel
from monitor.jit.simd import (
    LANES,
    broadcast,
    count_trailing_zeros,
    load,
    multiply_add,
    reduce_min,
    store,
    to_bitmask,
)

SIGNATURE_BITS = 64  # as in Jégou et al. (2008)
BRANCH_COUNT, LEAVES_PER_BRANCH = 128, 160  # set by hand; each must be a multiple of LANES
WORD_COUNT = BRANCH_COUNT * LEAVES_PER_BRANCH
MAX_FEATURES_PER_WORD = 500
"""The features of a more frequent word are randomly subsampled to about this number (set by hand).

Matching cost grows quadratically with it. An image of a fence had 50,000 features of one word.
"""
_MAX_BRANCHES_SEARCHED = 4  # in multiple assignment; set by hand
# The rows of a batch reuse each loaded weight vector. Their accumulators fit in AVX2's registers.
_ROWS_PER_BATCH = 6
_ROWS_PER_TASK = 42 * _ROWS_PER_BATCH  # per iteration of the parallel loop; set by hand


class Vocabulary(NamedTuple):
    """The descriptor projection and the vocabulary tree."""

    projection: Float32Array  # (1, 128 + 1, 64) affine table
    branches: Float32Array  # (1, 64 + 1, BRANCH_COUNT), from build_distance_table
    leaves: Float32Array  # (BRANCH_COUNT, 64 + 1, LEAVES_PER_BRANCH), from build_distance_table
    centres: Float32Array  # (WORD_COUNT, 64)
    is_stop_word: BoolArray  # (WORD_COUNT,), true for words too frequent to be discriminative


class QuantizedFeatures(NamedTuple):
    """Keypoints with a visual word and a Hamming signature in place of a descriptor."""

    xy: Float32Array  # (n, 2), image pixels
    scale: Float32Array  # (n,), Gaussian sigma in image pixels
    angle: Float32Array  # (n,), radians
    word: UInt16Array  # (n,)
    signature: UInt64Array  # (n,)

    def select_rows(self, rows: IntArray | BoolArray) -> Self:
        """Return the features selected by `rows`, an index array or a mask."""
        return type(self)(
            self.xy[rows], self.scale[rows], self.angle[rows], self.word[rows], self.signature[rows]
        )

    def concatenate(self, *others: Self) -> Self:
        """Return these features followed by those of `others`."""
        return type(self)(*map(np.concatenate, zip(self, *others, strict=True)))


def build_distance_table(centres: Float32Array) -> Float32Array:
    """Convert (node_count, child_count, 64) `centres` to an affine table of distances.

    For a vector v and a centre c it outputs |c|² / 2 - v · c, which differs from |v - c|² / 2 by a
    term that is the same for all centres. The smallest output therefore marks the nearest centre.
    """
    biases = (centres**2).sum(axis=2)[:, None] / 2
    return copy_to_aligned_table(np.concatenate([-centres.transpose(0, 2, 1), biases], axis=1))


def copy_to_aligned_table(values: FloatArray) -> Float32Array:
    """Copy `values` to a C-contiguous float32 array that is aligned to a cache line."""
    table: Float32Array = allocate_aligned(values.size, np.float32).reshape(values.shape)
    table[:] = values
    return table


def project_descriptors(descriptors: Float32Array, projection: Float32Array) -> Float32Array:
    """Project (n, 128) `descriptors` to (n, 64) vectors of unit L2 norm."""
    rows = np.arange(len(descriptors))
    vectors = np.empty((len(rows), SIGNATURE_BITS), np.float32)
    no_indices = np.empty((len(rows), 0), np.int64)
    _evaluate_table(descriptors, rows, np.zeros_like(rows), projection, vectors, no_indices)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return vectors


def assign_visual_words(
    vectors: Float32Array, vocabulary: Vocabulary, assignment_count: int = 1
) -> Int64Array:
    """Return the (n, assignment_count) nearest words of the projected `vectors`, nearest first."""
    rows = np.arange(len(vectors))
    branch_count = min(assignment_count, _MAX_BRANCHES_SEARCHED)
    branches, _ = _find_nearest_children(
        vectors, rows, np.zeros_like(rows), vocabulary.branches, branch_count
    )
    # Sorting by branch keeps the leaves of each branch in the CPU cache while they are needed.
    order = np.argsort(branches.ravel().astype(np.uint8), kind="stable")
    sorted_branches = branches.ravel()[order]
    leaves, leaf_distances = _find_nearest_children(
        vectors, order // branch_count, sorted_branches, vocabulary.leaves, assignment_count
    )
    words, distances = np.empty_like(leaves), np.empty_like(leaf_distances)
    words[order] = sorted_branches[:, None] * LEAVES_PER_BRANCH + leaves
    distances[order] = leaf_distances
    if branch_count == 1:
        return words
    candidate_count = branch_count * assignment_count
    nearest = np.argsort(distances.reshape(-1, candidate_count), axis=1)[:, :assignment_count]
    return np.take_along_axis(words.reshape(-1, candidate_count), nearest, axis=1)


def compute_hamming_signatures(
    vectors: Float32Array, words: IntArray, vocabulary: Vocabulary
) -> UInt64Array:
    """Compute the signature of each of n `vectors` for each of its (n, k) `words`, as (n, k)."""
    bits = vectors[:, None] > vocabulary.centres.take(words, axis=0)
    return np.packbits(bits.ravel()).view(np.uint64).reshape(words.shape)


def quantize_features(keypoints: Keypoints, vocabulary: Vocabulary) -> QuantizedFeatures:
    """Assign one visual word and signature to each of `keypoints`.

    Features of stop words are dropped, and words above MAX_FEATURES_PER_WORD are subsampled.
    """
    vectors = project_descriptors(keypoints.descriptor, vocabulary.projection)
    words = assign_visual_words(vectors, vocabulary)
    features = QuantizedFeatures(
        xy=keypoints.xy,
        scale=keypoints.scale,
        angle=keypoints.angle,
        word=words[:, 0].astype(np.uint16),
        signature=compute_hamming_signatures(vectors, words, vocabulary)[:, 0],
    )
    word_frequencies = np.bincount(features.word)[features.word]
    random_ranks = np.random.default_rng(0).random(len(words)) * word_frequencies
    is_kept = ~vocabulary.is_stop_word[features.word] & (random_ranks < MAX_FEATURES_PER_WORD)
    return features.select_rows(np.flatnonzero(is_kept))


def _find_nearest_children(
    vectors: Float32Array, rows: IntArray, nodes: IntArray, table: Float32Array, count: int
) -> tuple[Int64Array, Float32Array]:
    """Return the `count` children of nodes[i] nearest to vectors[rows[i]], and their distances."""
    children = np.empty((len(rows), count), np.int64)
    distances = np.empty((len(rows), count), np.float32)
    _evaluate_table(vectors, rows, nodes, table, distances, children)
    return children, distances


@jit_parallel
def _evaluate_table(
    vectors: Float32Array,
    rows: IntArray,
    nodes: IntArray,
    table: Float32Array,
    values: Float32Array,
    indices: Int64Array,
) -> None:
    """Apply the affine map table[nodes[i]] to vectors[rows[i]], for each i.

    If `indices` has k > 0 columns, values[i] and indices[i] receive the k smallest outputs and
    their indices. If it has no columns, values[i] receives all outputs.
    """
    for task_index in prange((len(rows) + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK):
        _run_table_task(vectors, rows, nodes, table, task_index * _ROWS_PER_TASK, values, indices)


@jit_internal
def _run_table_task(
    vectors: Float32Array,
    rows: IntArray,
    nodes: IntArray,
    table: Float32Array,
    start: int,
    values: Float32Array,
    indices: Int64Array,
) -> None:
    """Evaluate up to _ROWS_PER_TASK rows from index `start`, in batches that share a node."""
    input_length, output_length = vectors.shape[1], table.shape[2]
    inputs = allocate_aligned(_ROWS_PER_BATCH * input_length, np.float32)
    outputs = allocate_aligned(_ROWS_PER_BATCH * output_length, np.float32)
    stop = min(start + _ROWS_PER_TASK, len(rows))
    while start < stop:
        node, count = nodes[start], 0
        while count < _ROWS_PER_BATCH and start + count < stop and nodes[start + count] == node:
            vector_offset = rows[start + count] * input_length
            for k in range(0, input_length, LANES):
                store(inputs, count * input_length + k, load(vectors, vector_offset + k))
            count += 1
        inputs[count * input_length :] = 0
        _apply_affine_map(inputs, input_length, table, node, outputs)
        for i in range(count):
            _store_outputs(outputs, i * output_length, output_length, start + i, values, indices)
        start += count


@jit_inline
def _apply_affine_map(
    inputs: Float32Array, input_length: int, table: Float32Array, node: int, outputs: Float32Array
) -> None:
    """Apply table[node] to the _ROWS_PER_BATCH rows of `inputs`, unrolled over the rows."""
    output_length = table.shape[2]
    for column in range(0, output_length, LANES):
        table_offset = node * (input_length + 1) * output_length + column
        biases = load(table, table_offset + input_length * output_length)
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = biases
        for k in range(input_length):
            weights = load(table, table_offset + k * output_length)
            sum0 = multiply_add(sum0, weights, inputs[k])
            sum1 = multiply_add(sum1, weights, inputs[k + input_length])
            sum2 = multiply_add(sum2, weights, inputs[k + 2 * input_length])
            sum3 = multiply_add(sum3, weights, inputs[k + 3 * input_length])
            sum4 = multiply_add(sum4, weights, inputs[k + 4 * input_length])
            sum5 = multiply_add(sum5, weights, inputs[k + 5 * input_length])
        for row, sums in enumerate((sum0, sum1, sum2, sum3, sum4, sum5)):
            store(outputs, row * output_length + column, sums)


@jit_inline
def _store_outputs(
    outputs: Float32Array,
    offset: int,
    length: int,
    row: int,
    values: Float32Array,
    indices: Int64Array,
) -> None:
    """Store `length` outputs from `offset`, or the smallest of them, as in `_evaluate_table`."""
    if indices.shape[1] == 0:
        for k in range(0, length, LANES):
            store(values, row * length + k, load(outputs, offset + k))
    for rank in range(indices.shape[1]):
        lane_minima = broadcast(np.inf)
        for k in range(0, length, LANES):
            lane_minima = min(load(outputs, offset + k), lane_minima)
        values[row, rank], indices[row, rank] = reduce_min(lane_minima), 0
        for k in range(0, length, LANES):
            minimum_lanes = to_bitmask(load(outputs, offset + k) <= values[row, rank])
            if minimum_lanes:
                indices[row, rank] = k + count_trailing_zeros(minimum_lanes)
        outputs[offset + indices[row, rank]] = np.inf  # exclude it from the following ranks
