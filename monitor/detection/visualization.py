"""The images of `detect --explain`: matches, burstiness groups and vote maps."""

import cv2
import numpy as np

from monitor.arrays import Float64Array, UInt8Array
from monitor.detection.confidence import log_odds_to_confidence
from monitor.detection.detector import Candidates, DetectionResult, Detector
from monitor.detection.geometry import compute_outlines, compute_overlap_fractions
from monitor.detection.inverted_file import MATCH_IMAGE_X, MATCH_IMAGE_Y, MATCH_SIGMA, VARIANT_COUNT
from monitor.detection.spatial_verification import Hypotheses, ReferenceGeometry
from monitor.detection.voting import compute_vote_maps, segment_vote_map
from monitor.images.drawing import draw_outline, draw_text_label
from monitor.records import YuvImage

_INLIER_COLOUR, _OUTLIER_COLOUR = (0, 255, 90), (255, 150, 0)
_REGION_COLOUR, _OUTLINE_COLOUR = (255, 150, 0), (255, 255, 255)
# The hue advances by 97/256 per group, which gives consecutive groups distinct colours.
_GROUP_COLOURS = (
    cv2.applyColorMap((np.arange(256) * 97).astype(np.uint8), cv2.COLORMAP_HSV)
    .reshape(-1, 3)
    .tolist()
)
# Set by hand; they affect only the drawings.
_MIN_HYPOTHESIS_OVERLAP = 0.5  # fraction of a candidate that its hypothesis must cover
_MIN_GROUP_MEMBERSHIP = 0.45  # relative to the keypoint's highest membership


def draw_explanations(
    detector: Detector, result: DetectionResult, image: YuvImage
) -> dict[str, UInt8Array]:
    """Draw the RGB images "matches", "groups" and "votes" for the `result` of a still `image`.

    They show the detected references, or that of the best candidate if nothing was detected.
    """
    references, voting_settings = detector.catalog.references, detector.settings.voting
    correspondences, candidates = result.correspondences, result.candidates
    if not len(candidates.log_odds):
        candidates = detector.find_weak_candidates(result)
        candidates = candidates.take(np.arange(len(candidates.log_odds))[:1])
    hypotheses = _find_supporting_hypotheses(candidates, result.hypotheses, references.geometry)
    is_inlier = np.isin(result.assigned_seeds, hypotheses.seed_index)
    match_counts = np.diff(correspondences.variant_starts)
    reference_indices = np.arange(len(match_counts)).repeat(match_counts) // VARIANT_COUNT

    rgb = image.to_rgb() if min(image.width, image.height) > 1 else np.zeros((1, 1, 3), np.uint8)
    dimmed = np.asarray(
        cv2.resize(rgb, result.image_size, interpolation=cv2.INTER_AREA) // 2, np.uint8
    )
    matches_image, groups_image = dimmed.copy(), dimmed.copy()
    for i in np.flatnonzero(np.isin(reference_indices, candidates.reference_index)):
        circle = correspondences.table[[MATCH_IMAGE_X, MATCH_IMAGE_Y, MATCH_SIGMA], i]
        x, y, sigma = circle.round().astype(int).tolist()
        colour = _INLIER_COLOUR if is_inlier[i] else _OUTLIER_COLOUR
        cv2.circle(matches_image, (x, y), sigma + 1, colour, 1, cv2.LINE_AA)
        if is_inlier[i]:
            group = _find_dominant_group(
                references.geometry, reference_indices[i], correspondences.keypoint_indices[i]
            )
            cv2.circle(groups_image, (x, y), sigma + 1, _GROUP_COLOURS[group], 2, cv2.LINE_AA)
    vote_maps = compute_vote_maps(
        correspondences,
        np.unique(hypotheses.variant_index),
        references.histograms,
        result.features.xy,
        result.image_size,
        voting_settings,
    )
    votes_image = _overlay_vote_maps(dimmed, vote_maps, voting_settings.threshold)
    drawings = {"matches": matches_image, "groups": groups_image, "votes": votes_image}
    for drawing in drawings.values():
        _draw_candidates(drawing, candidates, detector.catalog.reference_brands)
    return drawings


def _find_supporting_hypotheses(
    candidates: Candidates, hypotheses: Hypotheses, geometry: ReferenceGeometry
) -> Hypotheses:
    """Return, per candidate, the highest-scoring hypothesis of its reference that covers it."""
    hypotheses = hypotheses.take(np.argsort(-hypotheses.score, kind="stable"))
    outlines = compute_outlines(hypotheses.warp, geometry.half_sizes[hypotheses.reference_index])
    is_covering = compute_overlap_fractions(candidates.outline, outlines) > _MIN_HYPOTHESIS_OVERLAP
    is_covering &= candidates.reference_index[:, None] == hypotheses.reference_index
    return hypotheses.take(np.array([row.argmax() for row in is_covering if row.any()], np.intp))


def _find_dominant_group(
    geometry: ReferenceGeometry, reference_index: int, keypoint_index: int
) -> int:
    """Return the largest of the burstiness groups in which a keypoint has a high membership."""
    groups = geometry.get_group_matrix(reference_index)
    is_member = groups[keypoint_index] > _MIN_GROUP_MEMBERSHIP * groups[keypoint_index].max()
    return int(np.argmax(groups.sum(axis=0) * is_member))


def _overlay_vote_maps(dimmed: UInt8Array, vote_maps: Float64Array, threshold: float) -> UInt8Array:
    """Add a heat map of the votes to a half-brightness image, and draw the region contours."""
    size = dimmed.shape[1::-1]
    normalized_maps = vote_maps / (vote_maps.max(axis=(1, 2), keepdims=True) + 1e-9)
    intensities = cv2.resize(255 * normalized_maps.max(axis=0, initial=0), size).astype(np.uint8)
    rgb = dimmed + cv2.applyColorMap(intensities, cv2.COLORMAP_INFERNO)[..., ::-1] // 2
    for vote_map in vote_maps:
        mask = cv2.resize((segment_vote_map(vote_map, threshold) > 0).view(np.uint8), size)
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(rgb, contours, -1, _REGION_COLOUR)
    return np.asarray(rgb)


def _draw_candidates(
    rgb: UInt8Array, candidates: Candidates, reference_brands: tuple[str, ...]
) -> None:
    """Draw the outline, brand and confidence of each candidate on `rgb`."""
    confidences = log_odds_to_confidence(candidates.log_odds)
    for reference_index, outline, confidence in zip(
        candidates.reference_index, candidates.outline, confidences, strict=True
    ):
        label = f"{reference_brands[reference_index]} {confidence:.2f}"
        draw_outline(rgb, outline, _OUTLINE_COLOUR)
        draw_text_label(rgb, outline, label, _OUTLINE_COLOUR)
