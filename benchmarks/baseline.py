"""The baseline: logo detection with OpenCV's SIFT on one core. Prints exposures as JSON lines.

    python benchmarks/baseline.py VIDEO --logos DIR

The SIFT descriptors of the logos, in both contrast polarities, are indexed in one FLANN k-d forest.
Two frames per second are matched against it. Matches that pass Lowe's ratio test are grouped by
logo and verified by fitting a homography.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
from decode import decode_frames
from PIL import Image, ImageOps

from monitor.images.logo_directory import list_logos, read_logo
from monitor.images.reader import flatten_alpha

MAX_DISTANCE_RATIO = 0.8  # as in Lowe (2004)
# Set by hand.
SAMPLE_INTERVAL_S = 0.5
MAX_LOGO_SIDE_PX = 320
LOGO_MARGIN_PX = 12
MIN_INLIERS = 8
MAX_REPROJECTION_ERROR_PX = 4
FLANN_SEARCH_PARAMETERS = {"checks": 32}
FLANN_INDEX_PARAMETERS = {"algorithm": 1, "trees": 4}


def read_logo_views(logo_directory: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the brand and greyscale image of each logo, in both contrast polarities."""
    for brand, paths in list_logos(logo_directory).items():
        for path in paths:
            rgba = Image.fromarray(read_logo(path))
            rgba.thumbnail((MAX_LOGO_SIDE_PX, MAX_LOGO_SIDE_PX))
            padded = np.asarray(ImageOps.expand(rgba, LOGO_MARGIN_PX))
            grey = Image.fromarray(flatten_alpha(padded)).convert("L")
            yield brand, np.asarray(grey)
            yield brand, np.asarray(ImageOps.invert(grey))


class SiftMatcher:
    def __init__(self, logo_directory: Path) -> None:
        self.sift = cv2.SIFT.create()
        self.brands, views = zip(*read_logo_views(logo_directory), strict=True)
        points, descriptors = zip(*map(self.extract_features, views), strict=True)
        self.view_indices = np.repeat(np.arange(len(views)), list(map(len, points)))
        self.points, self.descriptors = np.vstack(points), np.vstack(descriptors)
        self.forest = cv2.flann.Index(self.descriptors, FLANN_INDEX_PARAMETERS)

    def extract_features(self, grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keypoints, descriptors = self.sift.detectAndCompute(grey, None)
        if not keypoints:
            return np.empty((0, 2), np.float32), np.empty((0, 128), np.float32)
        return cv2.KeyPoint.convert(keypoints), descriptors

    def detect_brands(self, grey: np.ndarray) -> set[str]:
        points, descriptors = self.extract_features(grey)
        if not len(points):
            return set()
        nearest, squared_distances = self.forest.knnSearch(
            descriptors, 2, params=FLANN_SEARCH_PARAMETERS
        )
        passes_ratio_test = (
            squared_distances[:, 0] < MAX_DISTANCE_RATIO**2 * squared_distances[:, 1]
        )
        points, matched_indices = points[passes_ratio_test], nearest[passes_ratio_test, 0]
        views = self.view_indices[matched_indices]
        return {
            self.brands[view]
            for view in np.flatnonzero(np.bincount(views) >= MIN_INLIERS)
            if has_consistent_homography(
                self.points[matched_indices[views == view]], points[views == view]
            )
        }


def has_consistent_homography(logo_points: np.ndarray, frame_points: np.ndarray) -> bool:
    """Test whether a homography fits at least MIN_INLIERS distinct logo keypoints."""
    homography, inliers = cv2.findHomography(
        logo_points, frame_points, cv2.USAC_MAGSAC, MAX_REPROJECTION_ERROR_PX
    )
    return (
        homography is not None
        and len(np.unique(logo_points[inliers[:, 0] > 0], axis=0)) >= MIN_INLIERS
    )


def find_exposures(video: str, matcher: SiftMatcher) -> Iterator[dict]:
    """Yield one exposure for each run of consecutive sampled frames that contain a brand."""
    samples_by_brand, origin_s, last_sample_index = defaultdict(list), None, -1
    for frame in decode_frames(video):
        origin_s = frame.time if origin_s is None else origin_s
        if (sample_index := int((frame.time - origin_s) / SAMPLE_INTERVAL_S)) > last_sample_index:
            last_sample_index = sample_index
            for brand in matcher.detect_brands(frame.to_ndarray(format="gray")):
                samples_by_brand[brand].append(sample_index)
    for brand, sample_indices in samples_by_brand.items():
        for _, run in groupby(enumerate(sample_indices), lambda pair: pair[1] - pair[0]):
            times = [sample_index * SAMPLE_INTERVAL_S for _, sample_index in run]
            start_s, end_s = (
                max(times[0] - SAMPLE_INTERVAL_S / 2, 0),
                times[-1] + SAMPLE_INTERVAL_S / 2,
            )
            yield {"source": video, "brand": brand, "start_s": start_s, "end_s": end_s}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video")
    parser.add_argument("--logos", type=Path, required=True)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    for exposure in find_exposures(arguments.video, SiftMatcher(arguments.logos)):
        print(json.dumps(exposure))


if __name__ == "__main__":
    main()
