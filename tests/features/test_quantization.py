"""Tests of visual word assignment and Hamming signatures against brute-force references."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from monitor.config import FeatureSettings
from monitor.features.extraction import Keypoints, extract_features
from monitor.features.quantization import (
    LEAVES_PER_BRANCH,
    MAX_FEATURES_PER_WORD,
    SIGNATURE_BITS,
    assign_visual_words,
    compute_hamming_signatures,
    project_descriptors,
    quantize_features,
)
from monitor.training.model_file import TrainedModel
from tests.features.scenes import build_rgb_pyramid, render_test_image


@pytest.fixture(scope="module")
def vocabulary():
    return TrainedModel().vocabulary


@pytest.fixture(scope="module")
def keypoints():
    return extract_features(
        build_rgb_pyramid(render_test_image()), FeatureSettings(max_keypoints=500)
    )


@pytest.fixture(scope="module")
def vectors(keypoints, vocabulary):
    return project_descriptors(keypoints.descriptor, vocabulary.projection)


def test_projection_is_an_affine_map_to_unit_length(keypoints, vocabulary, vectors):
    expected = keypoints.descriptor @ vocabulary.projection[0, :-1] + vocabulary.projection[0, -1]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(vectors, expected, atol=1e-4)


@pytest.mark.parametrize("assignment_count", [1, 2, 3])
def test_words_are_the_nearest_leaves_of_the_nearest_branches(
    vectors, vocabulary, assignment_count
):
    branches = cdist(vectors, -vocabulary.branches[0, :-1].T).argsort(axis=1)[:, :assignment_count]
    words = (branches[..., None] * LEAVES_PER_BRANCH + np.arange(LEAVES_PER_BRANCH)).reshape(
        len(vectors), -1
    )
    distances = np.take_along_axis(cdist(vectors, vocabulary.centres), words, axis=1)
    expected = np.take_along_axis(words, distances.argsort(axis=1)[:, :assignment_count], axis=1)
    actual = assign_visual_words(vectors, vocabulary, assignment_count)
    assert np.mean(actual == expected) > 0.995  # allow for near ties


def test_multiple_assignment_gives_distinct_words_nearest_first(vectors, vocabulary):
    words = assign_visual_words(vectors, vocabulary, 12)
    distances = np.linalg.norm(vocabulary.centres[words] - vectors[:, None], axis=2)
    assert (np.diff(distances) > -1e-4).all()
    assert (np.diff(np.sort(words)) > 0).all()


def test_signature_distance_equals_hamming_distance_of_thresholded_vectors(vectors, vocabulary):
    signatures = compute_hamming_signatures(vectors, np.full((len(vectors), 1), 77), vocabulary)
    bits = vectors > vocabulary.centres[77]
    expected = SIGNATURE_BITS * cdist(bits, bits, "hamming")
    np.testing.assert_array_equal(np.bitwise_count(signatures ^ signatures.T), expected)


def test_features_of_stop_words_are_dropped(keypoints, vocabulary, vectors):
    words = assign_visual_words(vectors, vocabulary)
    is_stop_word = np.arange(len(vocabulary.is_stop_word)) % 2 == 1
    features = quantize_features(keypoints, vocabulary._replace(is_stop_word=is_stop_word))
    is_kept = words[:, 0] % 2 == 0
    np.testing.assert_array_equal(features.xy, keypoints.xy[is_kept])
    np.testing.assert_array_equal(features.word, words[is_kept, 0])
    np.testing.assert_array_equal(
        features.signature, compute_hamming_signatures(vectors, words, vocabulary)[is_kept, 0]
    )


def test_only_word_above_feature_limit_is_subsampled(keypoints, vocabulary):
    original = quantize_features(keypoints, vocabulary)
    repeated_index = np.flatnonzero((keypoints.xy == original.xy[0]).all(axis=1))[0]
    rows = np.r_[np.arange(len(keypoints.xy)), np.full(20 * MAX_FEATURES_PER_WORD, repeated_index)]
    subsampled = quantize_features(Keypoints(*(column[rows] for column in keypoints)), vocabulary)
    is_other_word, was_other_word = (
        subsampled.word != original.word[0],
        original.word != original.word[0],
    )
    np.testing.assert_array_equal(
        subsampled.signature[is_other_word], original.signature[was_other_word]
    )
    assert (~is_other_word).sum() == pytest.approx(MAX_FEATURES_PER_WORD, rel=0.15)
