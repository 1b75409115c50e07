"""Thresholded absolute difference of two images."""

from typing import cast

import cv2

from monitor.arrays import UInt8Array


def compute_change_mask(current: UInt8Array, previous: UInt8Array, threshold: int) -> UInt8Array:
    """Return a mask that is 255 where |current - previous| > `threshold`, and 0 elsewhere."""
    _, mask = cv2.threshold(cv2.absdiff(current, previous), threshold, 255, cv2.THRESH_BINARY)
    return cast(UInt8Array, mask)


def compute_changed_fraction(current: UInt8Array, previous: UInt8Array, threshold: int) -> float:
    """Return the fraction of pixels where |current - previous| > `threshold`."""
    return cv2.countNonZero(compute_change_mask(current, previous, threshold)) / current.size
