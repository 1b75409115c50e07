import json
import random

import numpy as np
import psutil
import pytest

from monitor.errors import UsageError
from monitor.index.directory import (
    delete_live_shards,
    get_index_directory,
    list_shards,
    merge_small_shards,
    open_shards,
)
from monitor.index.postings import PostingBatch, unpack_geometry
from monitor.index.shard import Shard, ShardHeader
from tests.index.synthetic_features import (
    MODEL_DIGEST,
    make_random_features,
    open_test_shards,
    write_test_shard,
)


def list_shard_paths(data_dir):
    return list(get_index_directory(data_dir).glob("*.shard"))


def read_postings(data_dir):
    """Return (source key, time, word, signature) of every posting, sorted."""
    postings = []
    for shard in open_test_shards(data_dir):
        batch = shard.to_batch()
        frame_keys = [
            extent.source_key for extent in batch.extents for _ in range(extent.frame_count)
        ]
        columns = batch.geometry["frame_index"], batch.words, batch.signatures
        for frame_index, word, signature in zip(*columns, strict=True):
            time_s = batch.frames["time_s"][frame_index]
            postings.append((frame_keys[frame_index], time_s, word, signature))
    return sorted(postings)


def test_features_round_trip_within_quantization_error(tmp_path):
    features = make_random_features(0, 500)
    write_test_shard(tmp_path, "a", [features])

    [shard] = open_test_shards(tmp_path)
    batch = shard.to_batch()

    order = np.argsort(batch.signatures)
    expected = features.select_rows(np.argsort(features.signature))
    geometry = batch.geometry[order]
    xy, scale, angle = unpack_geometry(geometry, batch.frames[geometry["frame_index"]])
    assert (batch.words[order] == expected.word).all()
    assert xy == pytest.approx(expected.xy, abs=0.02)
    assert scale == pytest.approx(expected.scale, rel=0.015)
    assert angle == pytest.approx(expected.angle, abs=0.013)


def test_header_has_json_keys_of_format_version_1(tmp_path):
    write_test_shard(tmp_path, "a", [make_random_features(0, 5)], utc=1000.0)

    [path] = list_shard_paths(tmp_path)
    magic_line, json_line, _ = path.read_bytes().split(b"\n", 2)

    assert magic_line == b"logo-monitor index 1"
    assert json.loads(json_line) == {
        "vocabulary": MODEL_DIGEST,
        "extents": [{"key": "a", "start_s": 0, "end_s": 1, "keyframes": 1, "end_utc": 1000.0}],
        "postings": 5,
        "replaces": [],
    }


def test_interrupted_merge_neither_loses_nor_duplicates_postings(tmp_path):
    for source_index in range(16):
        features = [make_random_features([source_index, index], 20) for index in range(3)]
        write_test_shard(tmp_path, f"source {source_index}", features)
    expected_postings = read_postings(tmp_path)
    input_path = list_shard_paths(tmp_path)[0]
    input_content = input_path.read_bytes()

    merge_small_shards(tmp_path, MODEL_DIGEST)
    input_path.write_bytes(input_content)  # simulates a crash before this input was deleted

    assert len(list_shards(tmp_path, pytest.fail)) == 1
    assert read_postings(tmp_path) == expected_postings


def test_large_index_is_opened_in_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("monitor.index.directory.SHARDS_PER_GROUP", 2)
    monkeypatch.setattr("monitor.index.directory.TARGET_SHARD_POSTINGS", 8)  # d and e are large
    for feature_count, source_key in enumerate("abcde", 1):
        write_test_shard(tmp_path, source_key, [make_random_features(0, feature_count)])

    groups = open_shards(tmp_path, MODEL_DIGEST, pytest.fail)
    key_groups = [[shard.header.extents[0].source_key for shard in group] for group in groups]

    assert list(map(len, key_groups)) == [2, 2, 1]
    assert sorted(key for keys in key_groups for key in keys) == list("abcde")


def test_merge_during_search_neither_loses_nor_duplicates_postings(tmp_path, monkeypatch):
    monkeypatch.setattr("monitor.index.directory.SHARDS_PER_GROUP", 2)
    source_keys = [f"source {index:02}" for index in range(17)]
    for source_key in source_keys:
        write_test_shard(tmp_path, source_key, [make_random_features(0, 3)])
    initial_fd_count = psutil.Process().num_fds()

    groups = open_shards(tmp_path, MODEL_DIGEST, pytest.fail)
    shards = next(groups)
    assert psutil.Process().num_fds() <= initial_fd_count
    merge_small_shards(tmp_path, MODEL_DIGEST)
    assert len(list_shard_paths(tmp_path)) == 1
    shards += [shard for group in groups for shard in group]

    batch = PostingBatch.concatenate([shard.to_batch() for shard in shards])
    assert sorted(extent.source_key for extent in batch.extents) == source_keys
    assert sorted(batch.signatures) == sorted([*make_random_features(0, 3).signature] * 17)


def test_retention_deletes_expired_live_shards_and_keeps_file_shards(tmp_path):
    for source_key, utc in [("file", None), ("old", 1000.0), ("new", 3000.0)]:
        write_test_shard(tmp_path, source_key, [make_random_features(0, 1)], utc)

    list(delete_live_shards(tmp_path, before_utc=2000))

    assert [source_key for source_key, *_ in read_postings(tmp_path)] == ["file", "new"]


def test_size_limit_deletes_oldest_live_shards_and_ignores_file_shards(tmp_path):
    for source_key, utc in [("file", None), ("new", 3000.0), ("old", 1000.0), ("mid", 2000.0)]:
        write_test_shard(tmp_path, source_key, [make_random_features(0, 1)], utc)
    shard_bytes = max(path.stat().st_size for path in (tmp_path / "index").iterdir())

    deleted_shards = list(delete_live_shards(tmp_path, 0, max_total_bytes=2 * shard_bytes))

    assert [end_utc for end_utc, _ in deleted_shards] == [1000]
    assert [source_key for source_key, *_ in read_postings(tmp_path)] == ["file", "mid", "new"]


def test_shard_of_other_model_or_newer_format_is_rejected_and_not_modified(tmp_path):
    write_test_shard(tmp_path, "a", [make_random_features(0, 5)])
    with pytest.raises(UsageError, match="another model"):
        next(open_shards(tmp_path, "other", pytest.fail))

    [path] = list_shard_paths(tmp_path)
    newer_content = path.read_bytes().replace(b"index 1", b"index 2", 1)
    path.write_bytes(newer_content)
    with pytest.raises(UsageError, match="newer"):
        merge_small_shards(tmp_path, MODEL_DIGEST)
    assert path.read_bytes() == newer_content


def test_corrupt_shard_is_reported_or_has_consistent_array_lengths(tmp_path):
    write_test_shard(tmp_path, "a", [make_random_features(0, 50)])
    [path] = list_shard_paths(tmp_path)
    original_content, errors = path.read_bytes(), []
    for seed in range(300):
        rng, content = random.Random(seed), bytearray(original_content)
        offset = rng.randrange(20, 200 if seed % 2 else len(content))  # odd seeds: in the header
        content[offset : offset + rng.randrange(3)] = bytes([rng.choice(b'0159-e"[]{},\xff')])
        path.write_bytes(content)
        if list_shards(tmp_path, errors.append):
            batch = Shard.open(ShardHeader.from_file(path)).to_batch()
            assert len(batch.words) == len(batch.signatures) == len(batch.geometry)
    assert len(errors) > 150
