"""Random features and shards for the index tests."""

import numpy as np
import pytest

from monitor.features.quantization import WORD_COUNT, QuantizedFeatures
from monitor.index.directory import get_index_directory, open_shards
from monitor.index.postings import PostingBatch
from monitor.index.shard import write_shard

MODEL_DIGEST = "model"
WIDTH, HEIGHT = 1920, 1080


def make_random_features(seed, feature_count, word_count=WORD_COUNT):
    rng = np.random.default_rng(seed)
    return QuantizedFeatures(
        xy=rng.uniform((0, 0), (WIDTH, HEIGHT), (feature_count, 2)).astype(np.float32),
        scale=(2 ** rng.uniform(0, 6, feature_count)).astype(np.float32),
        angle=rng.uniform(0, 6.2, feature_count).astype(np.float32),
        word=rng.integers(0, word_count, feature_count).astype(np.uint16),
        signature=rng.integers(0, 1 << 64, feature_count, np.uint64),
    )


def write_test_shard(data_dir, source_key, features_by_frame, utc=None):
    """Write a shard with one extent, whose frames are one second apart."""
    frame_batches = [
        PostingBatch.from_features(features, WIDTH, HEIGHT, time_s, utc)
        for time_s, features in enumerate(features_by_frame)
    ]
    batch = PostingBatch.from_frame_batches(source_key, 0, len(frame_batches), frame_batches)
    write_shard(get_index_directory(data_dir), MODEL_DIGEST, batch)


def open_test_shards(data_dir):
    """Return the first group of shards. A warning fails the test."""
    return next(open_shards(data_dir, MODEL_DIGEST, pytest.fail))
