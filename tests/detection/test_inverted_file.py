"""Matching through the inverted file, compared with a brute-force search."""

import numpy as np
import pytest

from monitor.config import Settings
from monitor.detection.inverted_file import (
    HAMMING_WEIGHT_SCALE,
    LABEL_VARIANT,
    MATCH_IMAGE_Y,
    ORIENTATION_BIN_COUNT,
    VARIANT_COUNT,
    build_inverted_file,
    match_features,
)
from monitor.features.quantization import WORD_COUNT, QuantizedFeatures

REFERENCE_COUNT, REFERENCE_FEATURE_COUNT, IMAGE_FEATURE_COUNT = 3, 400, 600


@pytest.mark.parametrize("is_enabled", [(True, True, True), (True, False, True)])
@pytest.mark.parametrize(("neighbour_count", "max_hamming"), [(1, 24), (8, 28), (5, 64)])
def test_correspondences_equal_brute_force_search(is_enabled, neighbour_count, max_hamming):
    rng = np.random.default_rng(neighbour_count)
    vocabulary = np.array([0, 1, 500, 501, 9000, WORD_COUNT - 1], np.uint16)
    words = rng.choice(vocabulary, REFERENCE_FEATURE_COUNT)
    signatures = rng.integers(0, 2**64, REFERENCE_FEATURE_COUNT, np.uint64)
    frames = rng.normal(size=(REFERENCE_FEATURE_COUNT, 6)).astype(np.float32)
    label_limits = REFERENCE_COUNT * VARIANT_COUNT, 2 * ORIENTATION_BIN_COUNT
    labels = rng.integers(0, label_limits, (REFERENCE_FEATURE_COUNT, 2), np.int32)
    inverted_file = build_inverted_file(words, signatures, np.arange(len(words)), frames, labels)
    features = QuantizedFeatures(
        rng.uniform(0, 500, (IMAGE_FEATURE_COUNT, 2)).astype(np.float32),
        *rng.uniform(1, 6, (2, IMAGE_FEATURE_COUNT)).astype(np.float32),
        rng.choice(np.append(vocabulary, np.uint16(7)), IMAGE_FEATURE_COUNT),
        rng.integers(0, 2**64, IMAGE_FEATURE_COUNT, np.uint64),
    )
    settings = Settings(matching={"neighbours": neighbour_count, "max_hamming": max_hamming})
    matches = match_features(features, inverted_file, np.array(is_enabled), settings)

    expected = []  # rows of variant, image feature, reference keypoint and the match table column
    for i, (xy, scale, angle, word, signature) in enumerate(zip(*features, strict=True)):
        distances, nearest_by_label = np.bitwise_count(signatures ^ signature), {}
        for j in sorted(np.flatnonzero(words == word), key=distances.__getitem__):
            reference_index = labels[j, LABEL_VARIANT] // VARIANT_COUNT
            if distances[j] <= max_hamming and is_enabled[reference_index]:
                nearest_by_label.setdefault(tuple(labels[j]), j)
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        for (variant, oriented_keypoint), j in list(nearest_by_label.items())[:neighbour_count]:
            linear_map = scale * rotation @ frames[j, 2:].reshape(2, 2)
            weight = np.exp(-((distances[j] / HAMMING_WEIGHT_SCALE) ** 2))
            column = *xy, *frames[j, :2], *linear_map.ravel(), scale, weight
            expected.append((variant, i, oriented_keypoint // ORIENTATION_BIN_COUNT, *column))
    expected.sort(key=lambda row: (row[0], row[3 + MATCH_IMAGE_Y]))

    variants = np.arange(REFERENCE_COUNT * VARIANT_COUNT).repeat(np.diff(matches.variant_starts))
    columns = matches.table[:, : len(variants)].T
    assert len(expected) > 100
    actual = np.c_[variants, matches.feature_indices, matches.keypoint_indices, columns]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
