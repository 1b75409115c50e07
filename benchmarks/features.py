"""Compare feature extraction with OpenCV's SIFT: time, and correct matches under known warps.

    python benchmarks/features.py VIDEO_OR_IMAGE... [--repeats 3] [--max-keypoints N]

For a video, the frame at one second is used. Both extractors run on one core with their default
settings. OpenCV's descriptors are converted to RootSIFT outside the timed section, and both sets
are matched with Lowe's ratio test. A match is correct if it is within 3 pixels of the ground truth.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from monitor.arrays import FloatArray, UInt8Array
from monitor.cli.options import limit_cpu_cores
from monitor.config import FeatureSettings
from monitor.features.extraction import extract_features
from monitor.features.pyramid import build_pyramid
from monitor.images.reader import IMAGE_SUFFIXES, read_image
from monitor.records import YuvImage
from monitor.video.reader import read_frames

MAX_DISTANCE_RATIO = 0.8  # as in Lowe (2004)
# Set by hand.
MAX_ERROR_PX = 3
FRAME_TIME_S = 1
ANTI_ALIASING_SIGMA = 0.4  # in pixels of the warped image
WARPS = {
    "Rotated 30°": cv2.getRotationMatrix2D((0, 0), 30, 1)[:, :2],
    "Half size": np.eye(2) / 2,
    "Rotated 10°, scale 0.7": cv2.getRotationMatrix2D((0, 0), 10, 0.7)[:, :2],
    "Sheared": np.array([[0.7, 0], [0.15, 1]]),
}


class FeatureSet(NamedTuple):
    xy: FloatArray  # (n, 2), pixels
    descriptors: FloatArray  # (n, 128), RootSIFT


def read_test_image(path: Path) -> YuvImage:
    """Read an image file, or the frame of a video at FRAME_TIME_S."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return read_image(path)
    for frame in read_frames(str(path)):
        if frame.time_s >= FRAME_TIME_S:
            break
    return frame.image


def extract_with_monitor(rgb: UInt8Array, settings: FeatureSettings) -> FeatureSet:
    keypoints = extract_features(build_pyramid(YuvImage.from_rgb(rgb)), settings)
    return FeatureSet(keypoints.xy, keypoints.descriptor)


def extract_with_opencv(rgb: UInt8Array) -> FeatureSet:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    keypoints, descriptors = cv2.SIFT.create().detectAndCompute(grey, None)
    if not keypoints:
        return FeatureSet(np.empty((0, 2)), np.empty((0, 128), np.float32))
    root_sift = np.sqrt(descriptors / descriptors.sum(axis=1)[:, None])
    return FeatureSet(cv2.KeyPoint.convert(keypoints), root_sift)


def measure_median_cpu_ms(functions: list[Callable[[], object]], repeat_count: int) -> list[float]:
    """Time each of `functions` in `repeat_count` interleaved rounds, after one warm-up round."""
    times_by_function: list[list[float]] = [[] for _ in functions]
    for _ in range(repeat_count + 1):
        for function, times_ms in zip(functions, times_by_function, strict=True):
            start_s = time.process_time()
            function()
            times_ms.append(1000 * (time.process_time() - start_s))
    return [statistics.median(times_ms[1:]) for times_ms in times_by_function]


def warp_image(rgb: UInt8Array, linear: FloatArray) -> tuple[UInt8Array, FloatArray]:
    """Apply the 2 x 2 map `linear` without cropping. Return the image and the affine transform."""
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * rgb.shape[1::-1] @ linear.T
    affine = np.c_[linear, -corners.min(axis=0)]
    min_scale = np.linalg.svd(linear).S[1]
    blurred = cv2.GaussianBlur(rgb, (0, 0), ANTI_ALIASING_SIGMA / min_scale)
    size = np.ceil(np.ptp(corners, axis=0)).astype(int).tolist()
    return cv2.warpAffine(blurred, affine, size), affine


def count_matches(original: FeatureSet, warped: FeatureSet, affine: FloatArray) -> tuple[int, int]:
    """Return the number of correct matches and the number that pass the ratio test."""
    if len(original.xy) < 2 or not len(warped.xy):
        return 0, 0
    pairs = cv2.BFMatcher().knnMatch(warped.descriptors, original.descriptors, k=2)
    matches = [
        best for best, second in pairs if best.distance < MAX_DISTANCE_RATIO * second.distance
    ]
    original_xy = original.xy[[match.trainIdx for match in matches]]
    warped_xy = warped.xy[[match.queryIdx for match in matches]]
    errors_px = np.linalg.norm(warped_xy - (original_xy @ affine[:, :2].T + affine[:, 2]), axis=1)
    return int((errors_px < MAX_ERROR_PX).sum()), len(matches)


def print_comparison(path: Path, repeat_count: int, settings: FeatureSettings) -> None:
    """Print a Markdown table that compares both extractors on the image or video at `path`."""
    image, sift = read_test_image(path), cv2.SIFT.create()
    rgb = image.to_rgb()
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    monitor_ms, opencv_ms = measure_median_cpu_ms(
        [
            lambda: extract_features(build_pyramid(image), settings),
            lambda: sift.detectAndCompute(grey, None),
        ],
        repeat_count,
    )
    print(f"| {path.name}, {image.width} × {image.height} | logo-monitor | cv2.SIFT | Ratio |")
    print("|---|--:|--:|--:|")
    print(f"| CPU ms | {monitor_ms:.1f} | {opencv_ms:.1f} | {monitor_ms / opencv_ms:.2f} |")

    extractors = partial(extract_with_monitor, settings=settings), extract_with_opencv
    originals = [extractor(rgb) for extractor in extractors]
    monitor_count, opencv_count = (len(features.xy) for features in originals)
    count_ratio = monitor_count / max(opencv_count, 1)
    print(f"| Features | {monitor_count} | {opencv_count} | {count_ratio:.2f} |")

    for warp_name, linear in WARPS.items():
        warped_rgb, affine = warp_image(rgb, linear)
        (monitor_correct, monitor_total), (opencv_correct, opencv_total) = (
            count_matches(original, extractor(warped_rgb), affine)
            for original, extractor in zip(originals, extractors, strict=True)
        )
        print(
            f"| {warp_name}: correct matches | {monitor_correct} of {monitor_total} "
            f"| {opencv_correct} of {opencv_total} "
            f"| {monitor_correct / max(opencv_correct, 1):.2f} |"
        )
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--max-keypoints", type=int, default=FeatureSettings().max_keypoints)
    arguments = parser.parse_args()
    limit_cpu_cores(1)
    settings = FeatureSettings(max_keypoints=arguments.max_keypoints)
    for path in arguments.files:
        print_comparison(path, arguments.repeats, settings)


if __name__ == "__main__":
    main()
