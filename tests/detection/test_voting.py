"""Vote maps, compared with a direct implementation of Jiang's section 3."""

from itertools import pairwise, product

import numpy as np
import pytest

from monitor.config import Settings, VotingSettings
from monitor.detection.detector import Detector
from monitor.detection.inverted_file import MATCH_WEIGHT, VARIANT_COUNT
from monitor.detection.voting import (
    MAP_SIZE,
    MAX_WORD_REPEATS,
    MIN_VOTE_WEIGHT,
    compute_vote_maps,
    generate_partition_edges,
    segment_vote_map,
)
from monitor.records import YuvImage

# Jiang's Table 1. `size` counts all features of the patch, including those that match nothing.
SIMILARITY_KERNELS = {
    "bin": lambda logo, patch, size: np.sum((logo > 0) & (patch > 0)),
    "hi": lambda logo, patch, size: np.minimum(logo, patch).sum(),
    "nhi": lambda logo, patch, size: (
        np.minimum(logo, patch).sum() / (np.maximum(logo, patch).sum() + size - patch.sum())
    ),
    "dot": lambda logo, patch, size: logo @ patch,
    "bhatt": lambda logo, patch, size: np.sqrt(logo / logo.sum() * patch / size).sum(),
}


@pytest.fixture(scope="module")
def detection_result(catalog, clip):
    image = YuvImage.from_rgb(clip.render_rgb(1.6))
    return Detector(catalog, Settings()).detect_in_still_image(image)


def compute_brand_vote_maps(catalog, result, brands, settings):
    """Return the vote map of the original variant of each brand's first reference."""
    variants = VARIANT_COUNT * np.array([catalog.reference_brands.index(brand) for brand in brands])
    histograms, xy = catalog.references.histograms, result.features.xy
    return compute_vote_maps(
        result.correspondences, variants, histograms, xy, result.image_size, settings
    )


def compute_expected_vote_map(catalog, result, brand, settings):
    """Compute the vote map by building the histogram of every patch."""
    reference_index, matches = catalog.reference_brands.index(brand), result.correspondences
    keypoint_bins, logo = (field[reference_index] for field in catalog.references.histograms)
    start, stop = matches.variant_starts[VARIANT_COUNT * reference_index :][:2]
    weights, feature_bins = matches.table[MATCH_WEIGHT], np.full(len(result.features.xy), -1)
    for i in sorted(range(start, stop), key=lambda i: (weights[i], -i)):  # best match last
        if weights[i] >= MIN_VOTE_WEIGHT:
            feature_bins[matches.feature_indices[i]] = keypoint_bins[matches.keypoint_indices[i]]
    x, y = (result.features.xy * (MAP_SIZE / np.array(result.image_size))).clip(0, MAP_SIZE - 1).T
    votes, compute_similarity = np.zeros((MAP_SIZE, MAP_SIZE)), SIMILARITY_KERNELS[settings.kernel]
    for x_edges, y_edges in zip(
        generate_partition_edges(settings.partitions, settings.columns, 0),
        generate_partition_edges(settings.partitions, settings.rows, 1),
        strict=True,
    ):
        for (x0, x1), (y0, y1) in product(pairwise(x_edges), pairwise(y_edges)):
            bins = feature_bins[(x0 <= x) & (x < x1) & (y0 <= y) & (y < y1)]
            patch = np.bincount(bins[bins >= 0], minlength=len(logo)).clip(0, MAX_WORD_REPEATS)
            if patch.any():
                votes[y0:y1, x0:x1] += compute_similarity(logo, patch, len(bins))
    return votes / settings.partitions


@pytest.mark.parametrize("kernel", SIMILARITY_KERNELS)
@pytest.mark.parametrize(("partitions", "columns", "rows"), [(10, 12, 8), (1, 2, 2), (3, 5, 48)])
def test_vote_maps_equal_brute_force(
    catalog, clip, detection_result, kernel, partitions, columns, rows
):
    settings = VotingSettings(kernel=kernel, partitions=partitions, columns=columns, rows=rows)
    brands = [board.brand for board in clip.boards]
    vote_maps = compute_brand_vote_maps(catalog, detection_result, brands, settings)
    for brand, vote_map in zip(brands, vote_maps, strict=True):
        expected = compute_expected_vote_map(catalog, detection_result, brand, settings)
        assert expected.any()
        np.testing.assert_allclose(vote_map, expected, atol=1e-6)


def test_partitions_are_distinct_and_cover_whole_map():
    edges = generate_partition_edges(20, 12, 0)
    assert edges.shape == np.unique(edges, axis=0).shape == (20, 13)
    assert (np.diff(edges) > 0).all()
    assert (edges[:, [0, -1]] == (0, MAP_SIZE)).all()


def test_region_with_most_votes_is_centred_on_logo(catalog, clip, detection_result):
    settings = VotingSettings()
    for board in clip.boards:
        [vote_map] = compute_brand_vote_maps(catalog, detection_result, [board.brand], settings)
        labels = segment_vote_map(vote_map, settings.threshold)
        cells = np.argwhere(labels == labels.flat[vote_map.argmax()])[:, ::-1]
        assert len(cells) < 0.2 * vote_map.size
        assert cells.mean(axis=0) / MAP_SIZE == pytest.approx(board.centre, abs=0.12)


@pytest.mark.parametrize("vote", [0.0, 5.0])
def test_uniform_vote_map_has_no_regions(vote):
    assert not segment_vote_map(np.full((MAP_SIZE, MAP_SIZE), vote), 1.0).any()
