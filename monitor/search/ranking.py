"""Ranking of indexed frames for one logo, without decoding video.

1. A scan of the postings of the logo's visual words finds the stored features whose signature is
   within MAX_HAMMING_DISTANCE of one of the logo's.
2. The matches of many frames are stacked vertically in one coordinate system, so one call to the
   detector's spatial verification and burstiness scoring handles all of them.
3. Voting, which is slower, runs only on the frames with the most matches. It finds deformed and
   fragmented logos that no rigid transform fits.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numba import prange

from monitor.arrays import (
    Float32Array,
    Int64Array,
    IntArray,
    UInt16Array,
    UInt32Array,
    UInt64Array,
)
from monitor.config import MatchingSettings
from monitor.detection.burstiness import get_weighting
from monitor.detection.confidence import compute_ranking_scores
from monitor.detection.detector import Detector
from monitor.detection.inverted_file import InvertedFile, match_features, restrict_inverted_file
from monitor.detection.spatial_verification import verify_spatial
from monitor.features.quantization import WORD_COUNT, QuantizedFeatures
from monitor.index.postings import INDEXED_FRAME_DTYPE, unpack_geometry
from monitor.index.shard import Shard
from monitor.jit.decorators import jit_parallel
from monitor.jit.simd import LANES, count_trailing_zeros, load, popcount_lanes, to_bitmask

MAX_HAMMING_DISTANCE = 14
"""Chosen empirically: ranks as well as the detector's higher threshold, with far fewer matches."""
_MATCHING_SETTINGS = MatchingSettings(max_hamming=MAX_HAMMING_DISTANCE)
_MAX_STACKED_FRAMES = 1024  # with more, float32 y coordinates lose subpixel precision
# Set by hand.
_STACK_SPACING = 3  # vertical distance between stacked frames, in frame heights
_VOTING_FRAME_COUNT = 8
_WORD_PARTITION_COUNT = 16  # parallel tasks in `scan_postings`


class FrameRanker:
    """Scores the indexed frames of `shards`, which are numbered consecutively across shards."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._shards = shards
        self.extents = [extent for shard in shards for extent in shard.header.extents]
        self.frames = np.concatenate(
            [np.empty(0, INDEXED_FRAME_DTYPE), *(shard.frames for shard in shards)]
        )
        frame_counts = [extent.frame_count for extent in self.extents]
        self.extent_indices = np.repeat(np.arange(len(frame_counts)), frame_counts)  # per frame
        self._match_buffer = np.empty(max(len(shard.signatures) for shard in shards), np.int64)

    def score_frames(self, detector: Detector) -> Float32Array:
        """Return each frame's best ranking score for the brands enabled in `detector`.

        The result is (frame_count,), with -inf for frames that have no match.
        """
        query = restrict_inverted_file(
            detector.catalog.references.inverted_file, detector.enabled_references
        )
        frame_indices, features = self._find_matching_features(query)
        frame_starts = np.searchsorted(frame_indices, np.arange(len(self.frames) + 1))
        scores = np.full(len(self.frames), -np.inf, np.float32)
        stack_bounds = np.unique([*frame_starts[::_MAX_STACKED_FRAMES], len(frame_indices)])
        for start, stop in pairwise(stack_bounds):
            rows = np.arange(start, stop)
            self._score_stacked_frames(
                detector, query, features.select_rows(rows), frame_indices[rows], scores
            )
        match_counts = np.diff(frame_starts)
        for frame_index in np.argsort(-match_counts, kind="stable")[:_VOTING_FRAME_COUNT]:
            if len(rows := np.arange(*frame_starts[frame_index : frame_index + 2])):
                frame = self.frames[frame_index]
                frame_size = int(frame["width"]), int(frame["height"])
                proposals = detector.generate_proposals(
                    features.select_rows(rows), frame_size, max_proposals=1
                )
                scores[frame_index] = proposals.ranking_score.max(initial=scores[frame_index])
        return scores

    def _find_matching_features(self, query: InvertedFile) -> tuple[Int64Array, QuantizedFeatures]:
        """Return the frame indices (ascending) and features of the postings that match `query`."""
        shard_matches, frame_offset = [], 0
        for shard in self._shards:
            words, posting_indices = scan_postings(shard, query, self._match_buffer)
            geometry = shard.geometry.take(posting_indices)
            # Postings are not validated when a shard is opened, so a frame index may be corrupt.
            local_indices = geometry["frame_index"].astype(np.int64).clip(0, len(shard.frames) - 1)
            shard_matches.append(
                (frame_offset + local_indices, geometry, words, shard.signatures[posting_indices])
            )
            frame_offset += len(shard.frames)
        columns = [np.concatenate(column) for column in zip(*shard_matches, strict=True)]
        frame_order = np.argsort(columns[0], kind="stable")
        frame_indices, geometry, words, signatures = (c.take(frame_order) for c in columns)
        xy, scale, angle = unpack_geometry(geometry, self.frames.take(frame_indices))
        return frame_indices, QuantizedFeatures(xy, scale, angle, words, signatures)

    def _score_stacked_frames(
        self,
        detector: Detector,
        query: InvertedFile,
        features: QuantizedFeatures,
        frame_indices: Int64Array,
        scores: Float32Array,
    ) -> None:
        """Verify the `features` of several frames at once, and update their `scores` in place.

        `frame_indices` is (n,) and ascending: the frame of each feature.
        """
        spacing_px = _STACK_SPACING * int(self.frames["height"][frame_indices].max())
        stacked_xy = features.xy.copy()
        stacked_xy[:, 1] += (frame_indices - frame_indices[0]) * spacing_px
        settings = detector.settings.model_copy(update={"matching": _MATCHING_SETTINGS})
        references = detector.catalog.references
        correspondences = match_features(
            features._replace(xy=stacked_xy), query, detector.enabled_references, settings
        )
        hypotheses, _ = verify_spatial(
            correspondences, references.geometry, get_weighting(settings.scoring)
        )
        background_scores = references.calibration.background_score[hypotheses.reference_index]
        ranking_scores = compute_ranking_scores(
            hypotheses.warp, hypotheses.score / background_scores
        )
        seed_frames = frame_indices[correspondences.feature_indices[hypotheses.seed_index]]
        # `ufunc.at` is slow unless the dtypes are equal.
        np.fmax.at(scores, seed_frames, ranking_scores.astype(scores.dtype))


def scan_postings(
    shard: Shard, query: InvertedFile, match_buffer: Int64Array
) -> tuple[UInt16Array, Int64Array]:
    """Return the words and indices of the postings in `shard` that match a feature of `query`.

    `match_buffer` is scratch space with at least one element per posting.
    """
    partition_bounds = np.linspace(0, WORD_COUNT, _WORD_PARTITION_COUNT + 1).astype(np.int64)
    match_ends = np.empty(_WORD_PARTITION_COUNT, np.int64)
    _scan_word_partitions(
        shard.word_starts,
        shard.signatures,
        query.word_starts,
        query.signatures,
        partition_bounds,
        match_buffer,
        match_ends,
    )
    match_starts = shard.word_starts[partition_bounds[:-1]]
    matches = np.concatenate(
        [match_buffer[start:end] for start, end in zip(match_starts, match_ends, strict=True)]
    )
    return (matches >> 32).astype(np.uint16), matches & 0xFFFFFFFF


@jit_parallel
def _scan_word_partitions(
    word_starts: UInt32Array,
    signatures: UInt64Array,
    query_word_starts: IntArray,
    query_signatures: UInt64Array,
    partition_bounds: Int64Array,
    match_buffer: Int64Array,
    match_ends: Int64Array,
) -> None:
    """Compare stored and query signatures of the same word, LANES postings at a time.

    Partition p has the words from partition_bounds[p] up to partition_bounds[p + 1]. It writes its
    matches as `word << 32 | posting_index` to `match_buffer`, starting at the index of its first
    posting, and the index after its last match to match_ends[p].
    """
    for partition in prange(len(match_ends)):
        output_index = np.int64(word_starts[partition_bounds[partition]])
        for word in range(partition_bounds[partition], partition_bounds[partition + 1]):
            if query_word_starts[word] == query_word_starts[word + 1]:
                continue
            word_end = np.int64(word_starts[word + 1])
            for block_start in range(np.int64(word_starts[word]), word_end, LANES):
                block, match_bits = load(signatures, block_start), 0
                for query_index in range(query_word_starts[word], query_word_starts[word + 1]):
                    distances = popcount_lanes(block ^ query_signatures[query_index])
                    match_bits |= to_bitmask(distances <= MAX_HAMMING_DISTANCE)
                while match_bits and block_start + count_trailing_zeros(match_bits) < word_end:
                    posting_index = block_start + count_trailing_zeros(match_bits)
                    match_buffer[output_index] = word << 32 | posting_index
                    output_index += 1
                    match_bits &= match_bits - 1  # clear the lowest set bit
        match_ends[partition] = output_index
