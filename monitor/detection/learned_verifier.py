"""The learned verifier: a small network that compares a rectified candidate with its reference.

Orientation fields measure how much of two shapes agrees, so words that share most letters score
almost alike. The network is trained to find the part that disagrees, and to tell it from blur and
occlusion. `verifier_training/` in the repository trains it; docs/method.md describes it.
"""

import threading
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from monitor.arrays import Float32Array, FloatArray, UInt8Array
from monitor.detection.colour_agreement import (
    ColourAgreement,
    compare_tone_colours,
    compute_tone_weights,
)
from monitor.detection.geometry import compute_quadratic_basis
from monitor.detection.patches import (
    CANVASES,
    compute_canvas_points,
    compute_edge_filter,
    project_candidate,
    project_reference,
)
from monitor.features.pyramid import Pyramid

NETWORK_PATH = Path(__file__).with_name("verifier.onnx")
MAX_PATCH_PIXELS = max(canvas.height * canvas.width for canvas in CANVASES)
_MAX_SAMPLE_SPACING_PX = 1.5  # on the pyramid level that is sampled, as in `select_level`
VERIFIER_FEATURES = ("against_variant", "against_unrelated", *ColourAgreement._fields)
_CACHED_REFERENCE_COUNT = 128  # each takes about 100 kB


class ReferencePatches(NamedTuple):
    """The verifier's view of each reference."""

    pixels: UInt8Array  # (references, MAX_PATCH_PIXELS) each patch flattened, then zero-padded
    tone_colours: Float32Array  # (references, 3, 2) see compare_tone_colours


class VerifierOutput(NamedTuple):
    """Log odds that a candidate shows the reference, against each kind of negative."""

    against_variant: float  # another brand with the same layout or some of the same letters
    against_unrelated: float
    colours: ColourAgreement

    @property
    def features(self) -> tuple[float, ...]:
        """The values of VERIFIER_FEATURES."""
        return self.against_variant, self.against_unrelated, *self.colours

    @property
    def log_odds(self) -> float:
        """The log odds against both kinds together."""
        return -float(np.logaddexp(-self.against_variant, -self.against_unrelated))


class _ReferenceInputs(NamedTuple):
    patch: UInt8Array  # (height, width)
    edge_filter: Float32Array  # (height * width,)
    basis: Float32Array  # (height, width, 6) quadratic basis of the canvas points
    tone_weights: Float32Array  # (height * width, 2)


class _ThreadNetworks(threading.local):
    """cv2.dnn networks are not thread-safe, and reallocate when the input shape changes."""

    def __init__(self) -> None:
        self.by_shape: dict[tuple[int, ...], cv2.dnn.Net] = {}

    def run_network(self, pair: Float32Array) -> Float32Array:
        """Return the logits (match, variant, unrelated) of a (1, 2, height, width) `pair`."""
        if pair.shape not in self.by_shape:
            self.by_shape[pair.shape] = cv2.dnn.readNetFromONNX(np.fromfile(NETWORK_PATH, np.uint8))
        network = self.by_shape[pair.shape]
        network.setInput(pair)
        return np.asarray(network.forward()[0], np.float32)


_networks = _ThreadNetworks()


def sample_planes(pyramid: Pyramid, warp: FloatArray, basis: Float32Array) -> Float32Array:
    """Sample (3, height, width) YCbCr at the canvas points with this `basis`, through `warp`."""
    height, width = basis.shape[:2]
    points = (basis.reshape(-1, 6) @ warp.T.astype(np.float32)).reshape(height, width, 2)
    (x, y), (right_x, right_y), (down_x, down_y), _ = (
        points[height // 2 :, width // 2 :][:2, :2].reshape(4, 2).tolist()
    )
    spacing_px = abs((right_x - x) * (down_y - y) - (right_y - y) * (down_x - x)) ** 0.5
    level = min(int(spacing_px / _MAX_SAMPLE_SPACING_PX).bit_length(), pyramid.levels.shape[1] - 1)
    planes = np.empty((3, height, width), np.float32)
    for plane, plane_level in enumerate((level, max(level, 1), max(level, 1))):
        planes[plane] = cv2.remap(
            pyramid.get_plane(plane, plane_level),
            points * np.float32(0.5**plane_level),
            None,
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )
    return planes


def build_reference_patches(
    pyramid: Pyramid, warp: FloatArray, half_size: FloatArray
) -> ReferencePatches:
    """Build the patch of the single reference that `pyramid` shows at `warp`."""
    basis = compute_quadratic_basis(compute_canvas_points(half_size)).astype(np.float32)
    planes = sample_planes(pyramid, warp, basis)
    patch = project_reference(planes).ravel()
    tone_colours = planes.reshape(3, -1) @ compute_tone_weights(patch)
    padded_patch = np.pad(patch, (0, MAX_PATCH_PIXELS - len(patch)))
    return ReferencePatches(padded_patch[None], tone_colours[None])


class LearnedVerifier:
    """Verifies candidates of the references with these `patches` and (n, 2) `half_sizes`."""

    def __init__(self, patches: ReferencePatches, half_sizes: Float32Array) -> None:
        self._patches, self._half_sizes = patches, half_sizes
        self._get_inputs = lru_cache(_CACHED_REFERENCE_COUNT)(self._compute_inputs)

    def get_reference_patch(self, reference_index: int) -> UInt8Array:
        """Return the (height, width) grey patch of a reference."""
        return self._get_inputs(reference_index).patch

    def sample_candidate(
        self, pyramid: Pyramid, reference_index: int, warp: FloatArray
    ) -> Float32Array:
        """Return the (3, height, width) YCbCr of the candidate at `warp`, on that patch's grid."""
        return sample_planes(pyramid, warp, self._get_inputs(reference_index).basis)

    def sample_pair(
        self, pyramid: Pyramid, reference_index: int, warp: FloatArray
    ) -> tuple[UInt8Array, ColourAgreement]:
        """Return the (2, height, width) grey patches of the reference and of the candidate at
        `warp`, and the agreement of their colours.
        """
        inputs = self._get_inputs(reference_index)
        planes = sample_planes(pyramid, warp, inputs.basis)
        colours = compare_tone_colours(
            self._patches.tone_colours[reference_index], planes.reshape(3, -1) @ inputs.tone_weights
        )
        return np.array([inputs.patch, project_candidate(planes, inputs.edge_filter)]), colours

    def verify_candidate(
        self, pyramid: Pyramid, reference_index: int, warp: FloatArray
    ) -> VerifierOutput:
        pair, colours = self.sample_pair(pyramid, reference_index, warp)
        match, variant, unrelated = _networks.run_network(pair[None].astype(np.float32)).tolist()
        return VerifierOutput(match - variant, match - unrelated, colours)

    def _compute_inputs(self, reference_index: int) -> _ReferenceInputs:
        points = compute_canvas_points(self._half_sizes[reference_index])
        height, width = points.shape[:2]
        patch = self._patches.pixels[reference_index, : height * width].reshape(height, width)
        basis = compute_quadratic_basis(points).astype(np.float32)
        return _ReferenceInputs(
            patch, compute_edge_filter(patch), basis, compute_tone_weights(patch)
        )
