import numpy as np

from monitor.features.extraction import get_tile_grid_shape
from monitor.features.quantization import WORD_COUNT
from monitor.index.feature_sampler import MAX_SPARSE_FRAME_FEATURES, FeatureSampler
from monitor.index.shard import write_shard
from monitor.records import Frame, YuvImage
from tests.index.synthetic_features import HEIGHT, MODEL_DIGEST, WIDTH, make_random_features

FEATURES_PER_FRAME = 8000
ALL_TILES = np.ones(get_tile_grid_shape(WIDTH, HEIGHT), bool)


def make_uniform_images():
    """Return a dark and a light image, which differ in every tile."""
    return [YuvImage.from_rgb(np.full((HEIGHT, WIDTH, 3), level, np.uint8)) for level in (50, 200)]


def sample_one_minute(has_motion):
    """Return the postings sampled from 60 s with two detection frames per second."""
    sampler, images = FeatureSampler(np.zeros(WORD_COUNT)), make_uniform_images()
    for frame_index in range(120):
        frame = Frame(frame_index / 2, 0.04, images[frame_index % 2 if has_motion else 0])
        features = make_random_features(frame_index, FEATURES_PER_FRAME)
        sampler.add_features(frame, features, ALL_TILES)
    return sampler.take_batch("key", 0, 60)


def test_static_image_is_stored_once():
    assert len(sample_one_minute(has_motion=False).words) == FEATURES_PER_FRAME


def test_constant_motion_is_indexed_every_second_within_ten_percent_of_6_mbps(tmp_path):
    batch = sample_one_minute(has_motion=True)
    write_shard(tmp_path, MODEL_DIGEST, batch)

    assert next(tmp_path.iterdir()).stat().st_size <= 0.1 * 60 * 6e6 / 8
    assert np.diff(batch.frames["time_s"]).max() <= 1


def test_sparse_frame_keeps_features_with_high_text_log_odds():
    is_text_word = np.arange(WORD_COUNT) < WORD_COUNT // 10
    sampler = FeatureSampler(np.where(is_text_word, 3.0, 0.0))
    for frame_index, image in enumerate(make_uniform_images()):  # one dense, one sparse frame
        features = make_random_features(frame_index, FEATURES_PER_FRAME)
        sampler.add_features(Frame(frame_index, 0.04, image), features, ALL_TILES)

    batch = sampler.take_batch("key", 0, 2)

    assert len(batch.words) == FEATURES_PER_FRAME + MAX_SPARSE_FRAME_FEATURES
    assert np.isin(features.signature[is_text_word[features.word]], batch.signatures).all()
