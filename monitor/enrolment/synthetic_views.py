"""The features of a reference, extracted from synthetic views and expressed in logo units."""

from typing import NamedTuple

import cv2
import numpy as np

from monitor.arrays import Float32Array, Float64Array, Int32Array, IntArray
from monitor.config import EnrolmentSettings, FeatureSettings
from monitor.detection.inverted_file import (
    FRAME_X,
    FRAME_XX,
    FRAME_XY,
    FRAME_Y,
    FRAME_YX,
    FRAME_YY,
    ORIENTATION_BIN_COUNT,
    VARIANT_INVERTED,
    VARIANT_MIRRORED,
)
from monitor.detection.voting import MAX_REFERENCE_KEYPOINTS
from monitor.enrolment.reference_image import ReferenceImage
from monitor.features.descriptors import invert_descriptors
from monitor.features.extraction import extract_features
from monitor.features.pyramid import build_pyramid
from monitor.records import YuvImage

# These values and the views below were chosen empirically.
ORIENTATION_PEAK_RATIO = 0.65  # lower than in detection, so that more orientations are enrolled
_MIRRORED_VIEW_COUNT = 3  # the first views are also rendered mirrored
_MAX_KEYPOINTS_PER_VIEW = 400
_MAX_DOUBLING_SIZE_PX = 60  # smaller views are also analysed at twice their size
_VIEW_MARGIN_PX, _VIEW_MARGIN_LOGO_UNITS = 12, 0.6  # their sum surrounds the logo in a view
_KEYPOINT_MARGIN_LOGO_UNITS = 0.06  # how far outside a uniform-background logo keypoints may lie
# Two features are the same keypoint if both their positions and their scales are this close.
_MAX_SQUARED_DISTANCE_SIGMAS, _MAX_SCALE_DIFFERENCE_OCTAVES = 1.2, 0.7

_INVERSION_SIGNS = np.array([1, 1, -1, -1, -1, -1], np.float32)
"""Inverting the intensities rotates a feature's affine frame by 180° about its position."""


class SyntheticView(NamedTuple):
    """The parameters with which a reference is rendered."""

    size_px: float  # square root of the logo's area before foreshortening
    foreshortening: float = 1.0  # scale factor along direction_deg
    direction_deg: float = 0.0
    blur: float = 0.5  # Gaussian sigma, in pixels
    motion_blur: float = 0.0  # additional horizontal sigma, as from a camera pan
    board_margin: float | None = None  # see ReferenceImage.render_view

    @property
    def linear_map(self) -> Float64Array:
        """The 2 × 2 matrix from logo units to pixels."""
        angle = np.radians(self.direction_deg)
        axis = np.array([np.cos(angle), np.sin(angle)])
        compression = (1 - self.foreshortening) * np.outer(axis, axis)
        return np.asarray(self.size_px * (np.eye(2) - compression))


FRONTAL_VIEW = SyntheticView(110)
ADDITIONAL_VIEWS = (
    SyntheticView(78, board_margin=0.12),
    SyntheticView(52, blur=0.7),
    SyntheticView(36, blur=0.7, board_margin=0.15),
    SyntheticView(26, blur=0.6),
    SyntheticView(90, foreshortening=0.72),
    SyntheticView(50, foreshortening=0.72, blur=0.7, board_margin=0.12),
    SyntheticView(90, foreshortening=0.5),
    SyntheticView(90, foreshortening=0.68, direction_deg=90),
    SyntheticView(80, foreshortening=0.68, direction_deg=45),
    SyntheticView(80, foreshortening=0.68, direction_deg=135),
    SyntheticView(
        46, foreshortening=0.7, direction_deg=20, blur=0.7, motion_blur=1.4, board_margin=0.2
    ),
    SyntheticView(
        46, foreshortening=0.7, direction_deg=-20, blur=0.7, motion_blur=1.4, board_margin=0.1
    ),
    SyntheticView(44, foreshortening=0.9, blur=0.7, motion_blur=1.6),
)
PART_VIEWS = (
    SyntheticView(52, blur=0.7),
    SyntheticView(36, blur=0.7, board_margin=0.15),
    SyntheticView(50, foreshortening=0.72, blur=0.7, board_margin=0.12),
)
"""Replaces ADDITIONAL_VIEWS for an emblem or a name, to limit the size of the inverted file."""


class ReferenceFeatures(NamedTuple):
    """The features of one reference, from all of its views."""

    affine_frames: Float32Array  # (n, 6) with the FRAME_* columns
    keypoint_indices: IntArray  # (n,) equal for features of the same keypoint in different views
    variants: IntArray  # (n,) sum of the VARIANT_* flags
    descriptors: Float32Array  # (n, 128)

    def compute_labels(self) -> Int32Array:
        """Return the (n, 2) `feature_labels` of an InvertedFile."""
        angles = np.arctan2(self.affine_frames[:, FRAME_XY], self.affine_frames[:, FRAME_XX])
        bins = np.round(angles / (2 * np.pi) * ORIENTATION_BIN_COUNT).astype(int)
        oriented_keypoints = (
            self.keypoint_indices * ORIENTATION_BIN_COUNT + bins % ORIENTATION_BIN_COUNT
        )
        return np.stack([self.variants, oriented_keypoints], axis=1).astype(np.int32)


def extract_reference_features(
    image: ReferenceImage,
    settings: EnrolmentSettings,
    additional_views: tuple[SyntheticView, ...] = ADDITIONAL_VIEWS,
) -> ReferenceFeatures:
    """Extract the features of the most stable keypoints, in the views that `settings` enables."""
    views = (FRONTAL_VIEW, *additional_views) if settings.tilted else (FRONTAL_VIEW,)
    features_by_view = [_extract_view_features(image, view, view.linear_map) for view in views]
    if settings.mirrored:
        features_by_view += [
            _extract_view_features(image, view, view.linear_map * [-1, 1])
            for view in views[:_MIRRORED_VIEW_COUNT]
        ]
    frames, descriptors = map(np.concatenate, zip(*features_by_view, strict=True))
    feature_counts = [len(view_frames) for view_frames, _ in features_by_view]
    view_indices = np.repeat(np.arange(len(features_by_view)), feature_counts)
    keypoint_indices = _cluster_stable_keypoints(frames, view_indices)
    is_kept = keypoint_indices >= 0
    variants = VARIANT_MIRRORED * (view_indices[is_kept] >= len(views))
    features = ReferenceFeatures(
        frames[is_kept], keypoint_indices[is_kept], variants, descriptors[is_kept]
    )
    if not settings.inverted:
        return features
    inverted_features = ReferenceFeatures(
        features.affine_frames * _INVERSION_SIGNS,
        features.keypoint_indices,
        features.variants + VARIANT_INVERTED,
        invert_descriptors(features.descriptors),
    )
    return ReferenceFeatures._make(
        map(np.concatenate, zip(features, inverted_features, strict=True))
    )


def _extract_view_features(
    image: ReferenceImage, view: SyntheticView, linear_map: Float64Array
) -> tuple[Float32Array, Float32Array]:
    """Render `view` through `linear_map`; return the affine frames and descriptors on the logo."""
    size_px = np.sqrt(abs(np.linalg.det(linear_map)))
    margin_px = _VIEW_MARGIN_PX + _VIEW_MARGIN_LOGO_UNITS * size_px
    rgb, centre = image.render_view(linear_map, margin_px, view.board_margin)
    blurred = cv2.GaussianBlur(rgb, (0, 0), np.hypot(view.blur, view.motion_blur), sigmaY=view.blur)
    settings = FeatureSettings(
        doubling=size_px < _MAX_DOUBLING_SIZE_PX, max_keypoints=_MAX_KEYPOINTS_PER_VIEW
    )
    pyramid = build_pyramid(YuvImage.from_rgb(np.asarray(blurred)))
    keypoints = extract_features(pyramid, settings, peak_ratio=ORIENTATION_PEAK_RATIO)
    positions = (keypoints.xy - centre) @ np.linalg.inv(linear_map).T
    cos, sin = np.cos(keypoints.angle) / keypoints.scale, np.sin(keypoints.angle) / keypoints.scale
    logo_to_feature = np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2) @ linear_map
    margin = 0.0 if image.background_colour is None else _KEYPOINT_MARGIN_LOGO_UNITS
    is_on_logo = (abs(positions) < image.half_size + margin).all(axis=1)
    frames = np.c_[positions, logo_to_feature.reshape(-1, 4)].astype(np.float32)
    return frames[is_on_logo], keypoints.descriptor[is_on_logo]


def _cluster_stable_keypoints(frames: Float32Array, view_indices: IntArray) -> IntArray:
    """Give features with similar position and scale one keypoint index; -1 if they are dropped.

    Keypoints that occur in the most views come first, up to MAX_REFERENCE_KEYPOINTS. This is the
    stability filter of Jiang, section 4.
    """
    determinants = (
        frames[:, FRAME_XX] * frames[:, FRAME_YY] - frames[:, FRAME_XY] * frames[:, FRAME_YX]
    )
    sigmas = abs(determinants) ** -0.5
    x, y, octaves = frames[:, FRAME_X], frames[:, FRAME_Y], np.log2(sigmas)
    squared_distances = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2
    is_same_keypoint = squared_distances < np.outer(sigmas, sigmas) * _MAX_SQUARED_DISTANCE_SIGMAS
    is_same_keypoint &= abs(octaves[:, None] - octaves) < _MAX_SCALE_DIFFERENCE_OCTAVES
    one_hot_views = np.eye(view_indices.max(initial=0) + 1, dtype=np.float32)[view_indices]
    view_counts = (is_same_keypoint @ one_hot_views > 0).sum(axis=1)
    keypoint_indices, keypoint_count = np.full(len(frames), -1), 0
    for feature_index in np.lexsort((-sigmas, -view_counts)):
        if keypoint_indices[feature_index] < 0 and keypoint_count < MAX_REFERENCE_KEYPOINTS:
            is_member = is_same_keypoint[feature_index] & (keypoint_indices < 0)
            keypoint_indices[is_member] = keypoint_count
            keypoint_count += 1
    return keypoint_indices
