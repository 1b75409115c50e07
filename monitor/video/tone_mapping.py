"""Approximate tone mapping from HDR (PQ and HLG) to SDR, with 8-bit lookup tables."""

from functools import cache

import numpy as np
from av.video.reformatter import ColorTrc

from monitor.arrays import Float64Array, UInt8Array

_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_SDR_GAMMA = 2.4  # ITU-R BT.1886
# The SDR signal level of reference white and the chroma gains are chosen empirically.
_REFERENCE_WHITE_LEVEL = 0.92
_CHROMA_GAIN_BY_TRANSFER = {int(ColorTrc.SMPTE2084): 2.0, int(ColorTrc.ARIB_STD_B67): 1.4}

HDR_TRANSFERS = frozenset(_CHROMA_GAIN_BY_TRANSFER)
"""The transfer characteristics (`color_trc`) that are tone mapped."""


@cache
def build_tone_mapping_tables(transfer: int) -> tuple[UInt8Array, UInt8Array]:
    """Build the luma and chroma lookup tables, each (256,), for one of `HDR_TRANSFERS`.

    Input and output are limited range (luma 16 to 235, chroma 16 to 240). Luminance up to reference
    white is encoded with the SDR gamma. Highlights are mapped linearly to the remaining range
    instead of being clipped, so that a bright LED board keeps its edges.
    """
    codes = np.arange(256)
    signal = np.clip((codes - 16) / 219, 0, 1)
    nits = _apply_pq_eotf(signal) if transfer == ColorTrc.SMPTE2084 else _apply_hlg_eotf(signal)
    is_diffuse = nits <= _REFERENCE_WHITE_NITS
    relative_luminance = nits[is_diffuse] / _REFERENCE_WHITE_NITS
    diffuse_levels = _REFERENCE_WHITE_LEVEL * relative_luminance ** (1 / _SDR_GAMMA)
    sdr_signal = np.interp(signal, [*signal[is_diffuse], 1.0], [*diffuse_levels, 1.0])
    chroma = np.clip(128 + (codes - 128) * _CHROMA_GAIN_BY_TRANSFER[transfer], 16, 240)
    return np.rint(16 + 219 * sdr_signal).astype(np.uint8), np.rint(chroma).astype(np.uint8)


def _apply_pq_eotf(signal: Float64Array) -> Float64Array:
    """Convert a PQ signal in [0, 1] to nits, with the constants of SMPTE ST 2084."""
    root = signal ** (1 / 78.84375)
    return 1e4 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** 6.2773946


def _apply_hlg_eotf(signal: Float64Array) -> Float64Array:
    """Convert an HLG signal in [0, 1] to nits on a 1000-nit display, as in ITU-R BT.2100."""
    upper_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return 1e3 * np.where(signal <= 0.5, signal**2 / 3, upper_segment) ** 1.2
