"""Finding the references of different brands that share much of their shape.

Each logo's thumbnail is a query to the catalog's inverted file, so only the few references that
it proposes are compared in pixels, and not all pairs.
"""

from collections import defaultdict
from collections.abc import Iterator

import cv2
import numpy as np

from monitor.arrays import FloatArray
from monitor.config import Settings, VotingSettings
from monitor.detection.catalog import Catalog
from monitor.detection.detector import Detector
from monitor.detection.geometry import compute_corner_basis, decompose_warps
from monitor.detection.photometric_verification import (
    GRID_DENSITIES,
    MEASURE_CORRELATION,
    Alignments,
    verify_photometric,
)
from monitor.detection.sibling_comparison import SiblingComparison
from monitor.detection.sibling_table import THUMBNAIL_SIZE_PX, SiblingTable
from monitor.features.pyramid import build_pyramid
from monitor.records import YuvImage

# All values were set by hand, on rendered variants and a catalog of 190 logos.
MAX_SIBLING_COUNT = 6  # per reference; the most similar ones bound the cost of each test
_QUERY_MARGIN_PX = 24
_PROPOSAL_COUNT = 48
_NEIGHBOUR_COUNT = 24  # more than in detection, so that all members of a family get matches
_MAX_ROTATION_RAD, _MAX_LOG_ANISOTROPY = 0.15, 0.25
_MAX_SCALE_RATIO = 4
_MIN_CORRELATION = 0.55  # of the orientation fields
_MIN_SHARED_FRACTION = 0.5  # of the edges of at least one of the two references
_MIN_OWN_SHARED_FRACTION = 0.25  # with less, a reference is not detected on the other's instances
_MIN_SHARED_PART_FRACTION = 0.8

type _Row = tuple[int, int, FloatArray, bool]


def find_siblings(catalog: Catalog, settings: Settings, image_keys: list[str]) -> SiblingTable:
    """Return the siblings of each reference in `catalog`, which was enrolled with `settings`.

    `image_keys` identifies each reference's image. Copies of one image are one brand, not siblings.
    """
    references = catalog.references
    is_part = references.parts.is_part
    best_rows: dict[tuple[int, int], tuple[float, _Row]] = {}
    for index, query_index, transform in _find_similar_pairs(catalog, settings):
        if image_keys[index] == image_keys[query_index]:
            continue
        directions = [(index, query_index, transform)]
        if not is_part[index]:
            directions.append(
                (query_index, index, np.asarray(cv2.invertAffineTransform(transform), float))
            )
        comparisons = [
            SiblingComparison(
                references.thumbnails,
                references.geometry.half_sizes,
                *direction,
                is_part=is_part[index],
            )
            for direction in directions
        ]
        if max(comparison.shared_fraction for comparison in comparisons) < _MIN_SHARED_FRACTION:
            continue
        for direction, comparison in zip(directions, comparisons, strict=True):
            fraction, pair = comparison.shared_fraction, direction[:2]
            if fraction > (best_rows[pair][0] if pair in best_rows else _MIN_OWN_SHARED_FRACTION):
                is_shared_part = is_part[index] and fraction > _MIN_SHARED_PART_FRACTION
                best_rows[pair] = fraction, (*direction, bool(is_shared_part))
    rows_by_reference: dict[int, list[_Row]] = defaultdict(list)
    for _, row in sorted(best_rows.values(), key=lambda item: -item[0]):
        rows_by_reference[row[0]].append(row)
    return SiblingTable.from_rows(
        [row for rows in rows_by_reference.values() for row in rows[:MAX_SIBLING_COUNT]]
    )


def _find_similar_pairs(
    catalog: Catalog, settings: Settings
) -> Iterator[tuple[int, int, FloatArray]]:
    """Yield (index, query_index, transform) for each reference found in another brand's logo."""
    references, brands = catalog.references, np.array(catalog.reference_brands)
    matching = settings.matching.model_copy(update={"neighbours": _NEIGHBOUR_COUNT})
    query_settings = Settings(
        scoring=settings.scoring, matching=matching, voting=VotingSettings(enabled=False)
    )
    detector = Detector(catalog, query_settings)
    for query_index in np.flatnonzero(~references.parts.is_part).tolist():
        detector.enabled_references = brands != brands[query_index]
        if not detector.enabled_references.any():
            return
        half_size = references.geometry.half_sizes[query_index]
        centre = np.ceil(half_size * THUMBNAIL_SIZE_PX) + _QUERY_MARGIN_PX
        pixel_to_logo = np.c_[np.eye(2), -centre] / THUMBNAIL_SIZE_PX
        width, height = (2 * centre).astype(int).tolist()
        rgb = references.thumbnails.render_image(
            query_index, half_size, pixel_to_logo, (width, height)
        )
        for index, warp in _align_references(detector, YuvImage.from_rgb(rgb)):
            corner_basis = compute_corner_basis(references.geometry.half_sizes[index] / np.sqrt(3))
            corners = np.c_[corner_basis @ warp.T, np.ones(4)] @ pixel_to_logo.T
            # The least-squares affine fit over the reference's box, by Gaussian quadrature.
            transform = np.linalg.lstsq(corner_basis[:, [1, 2, 0]], corners)[0].T
            yield index, query_index, transform


def _align_references(detector: Detector, image: YuvImage) -> Iterator[tuple[int, FloatArray]]:
    """Yield the index and the best upright warp of each reference that correlates with `image`."""
    features, image_size = detector.extract_still_image_features(image)
    proposals = detector.generate_proposals(features, image_size, _PROPOSAL_COUNT)
    poses = decompose_warps(proposals.warp)
    is_upright = (abs(poses.rotation_rad) < 2 * _MAX_ROTATION_RAD) & ~poses.is_mirrored
    proposals = proposals.take(np.flatnonzero(is_upright))
    indices, alignments = proposals.reference_index, Alignments.from_warps(proposals.warp)
    templates, levels = detector.catalog.references.templates, range(len(GRID_DENSITIES))
    threshold_margins = np.zeros(len(indices))
    verify_photometric(
        build_pyramid(image), templates, indices, alignments, levels, threshold_margins
    )
    correlations = alignments.measures[:, 1:, MEASURE_CORRELATION].max(axis=1)
    poses = decompose_warps(alignments.warps)
    is_similar = (
        (correlations > _MIN_CORRELATION)
        & (abs(poses.rotation_rad) < _MAX_ROTATION_RAD)
        & (poses.log_anisotropy < _MAX_LOG_ANISOTROPY)
        & (abs(np.log(poses.size_px / THUMBNAIL_SIZE_PX + 1e-9)) < np.log(_MAX_SCALE_RATIO))
    )
    order = np.flatnonzero(is_similar)[np.argsort(-correlations[is_similar], kind="stable")]
    for best in order[np.unique(indices[order], return_index=True)[1]]:
        yield int(indices[best]), alignments.warps[best]
