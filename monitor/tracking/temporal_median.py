"""Separate a stationary overlay from a moving background with the temporal median of gradients.

At a given pixel, the background has an edge in few frames and the overlay in all, so the median
gradient is the overlay's. A plain mean of the pixels keeps streaks of the background.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from monitor.arrays import IntArray, UInt8Array
from monitor.tracking.crops import Planes

# Both chosen on composited watermarks of 15 to 20% opacity.
_MAX_CROP_COUNT = 13
_SCREENING_WEIGHT = 0.005  # attenuates wavelengths above 2 pi / sqrt(weight), about 90 pixels


def compute_median_image(crops: Sequence[Planes]) -> Planes:
    """Return the planes whose gradients best fit the median gradients of one or more `crops`.

    The crops have equal size. At most _MAX_CROP_COUNT evenly spaced ones are used.
    """
    indices = np.linspace(0, len(crops) - 1, min(len(crops), _MAX_CROP_COUNT)).round().astype(int)
    selected = [crops[index] for index in indices]
    luma, cb, cr = (_compute_median_plane(planes) for planes in zip(*selected, strict=True))
    return luma, cb, cr


def _compute_median_plane(planes: Sequence[UInt8Array]) -> UInt8Array:
    """Solve the screened Poisson equation, which the cosine transform diagonalizes."""
    stack = np.array(planes, np.int16)
    _, height, width = stack.shape
    gradient_x = _compute_median(stack[:, :, 1:] - stack[:, :, :-1])
    gradient_y = _compute_median(stack[:, 1:] - stack[:, :-1])
    # cv2.dct requires even dimensions, and is fastest for products of small primes.
    padded_shape = [2 * cv2.getOptimalDFTSize(math.ceil(side / 2)) for side in (height, width)]
    divergence = np.zeros(padded_shape, np.float32)
    divergence[:height, 1:width] += gradient_x
    divergence[:height, : width - 1] -= gradient_x
    divergence[1:height, :width] += gradient_y
    divergence[: height - 1, :width] -= gradient_y
    eigenvalues_y, eigenvalues_x = (
        2 - 2 * np.cos(np.linspace(0, np.pi, side, endpoint=False, dtype=np.float32))
        for side in padded_shape
    )
    spectrum = cv2.dct(divergence) / (eigenvalues_y[:, None] + eigenvalues_x + _SCREENING_WEIGHT)
    plane = cv2.idct(spectrum)[:height, :width] + cv2.mean(planes[len(planes) // 2])[0]
    return np.asarray(np.rint(plane).clip(0, 255), np.uint8)


def _compute_median(stack: IntArray) -> IntArray:
    """Return the upper median along axis 0, by a partial bubble sort of the layers of `stack`.

    For so few layers, this is several times faster than `np.median`.
    """
    layers = list(stack)
    for _ in range((len(layers) + 1) // 2):
        maximum = layers.pop()
        for index, layer in enumerate(layers):
            layers[index], maximum = np.minimum(layer, maximum), np.maximum(layer, maximum)
    return np.asarray(maximum)
