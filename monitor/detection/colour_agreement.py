"""Colour evidence for a candidate, which the shape comparisons ignore.

A reference patch is divided into its lighter and its darker tone. The mean colour of each tone is
compared between the reference and the candidate. Logos are often printed in other colours, so the
result only adjusts the confidence and never rejects a candidate.
"""

import math
from typing import NamedTuple

import numpy as np

from monitor.arrays import Float32Array, UInt8Array
from monitor.detection.patches import GREY_MEAN, GREY_STD

# Set by hand.
_HALF_SATURATION_CHROMA = 12  # distance from neutral, in CbCr levels, at which saturation is 0.5
_HUE_TOLERANCE_RAD = 0.5  # hue difference at which the agreement has fallen to 1/e
_NEUTRAL_CHROMA = complex(128, 128)


class ColourAgreement(NamedTuple):
    """Each value is from 0 to 1."""

    shared_colour: float  # a tone is saturated, and has the same hue, in both
    missing_colour: float  # the reference's saturation minus `shared_colour`
    is_inverted: float  # 1 if the tones' luma order is reversed


def compute_tone_weights(reference_patch: UInt8Array) -> Float32Array:
    """Return (pixels, 2) weights that average a patch over each tone of `reference_patch`."""
    deviation = (reference_patch.reshape(-1, 1) - np.float32(GREY_MEAN)) / GREY_STD
    weights = np.hstack([deviation, -deviation]).clip(1e-6, 1)
    return np.asarray(weights / weights.sum(axis=0), np.float32)


def compare_tone_colours(reference: Float32Array, candidate: Float32Array) -> ColourAgreement:
    """Compare two (3, 2) arrays that hold the mean Y, Cb and Cr of each tone."""
    shared_colour = reference_saturation = 0.0
    for tones in zip(reference[1:].T.tolist(), candidate[1:].T.tolist(), strict=True):
        chromas = [complex(*tone) - _NEUTRAL_CHROMA for tone in tones]
        expected, actual = (abs(c) / (abs(c) + _HALF_SATURATION_CHROMA) for c in chromas)
        rotation = chromas[0] * chromas[1].conjugate()
        hue_error = math.atan2(rotation.imag, rotation.real) / _HUE_TOLERANCE_RAD
        shared_colour = max(shared_colour, min(expected, actual) * math.exp(-(hue_error**2)))
        reference_saturation = max(reference_saturation, expected)
    is_inverted = (reference[0, 0] - reference[0, 1]) * (candidate[0, 0] - candidate[0, 1]) < 0
    return ColourAgreement(shared_colour, reference_saturation - shared_colour, float(is_inverted))
