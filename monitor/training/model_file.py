"""The model file: the visual vocabulary, and logo-free data from which enrolment mines negatives.

The file is a compressed NumPy archive with these arrays:

- `format`, `digest`: the format version and a hash of the contents.
- `projection`, `branches`, `centres`, `stopped`: the vocabulary and its stop list.
- `bank_*`: the features of the negative set.
- `lettering`, `lettering_*`: a JPEG of the synthetic negatives, and its features.
"""

import hashlib
import zipfile
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from monitor.arrays import BoolArray, Float32Array, FloatArray, UInt8Array
from monitor.errors import UsageError
from monitor.features.pyramid import Pyramid, build_pyramid
from monitor.features.quantization import (
    BRANCH_COUNT,
    SIGNATURE_BITS,
    WORD_COUNT,
    QuantizedFeatures,
    Vocabulary,
    build_distance_table,
    copy_to_aligned_table,
)
from monitor.filesystem import open_atomic_writer
from monitor.jit.arrays import set_read_only
from monitor.records import YuvImage

type ModelArrays = dict[str, NDArray[Any]]
"""Arrays of a model file, by name."""

MODEL_FORMAT_VERSION = 1
DEFAULT_MODEL_PATH = Path(__file__).with_name("default-model.npz")

# Defined by the file format: array names, and the quantization of keypoint geometry.
NEGATIVE_SET_KEY = "bank"
SYNTHETIC_NEGATIVES_KEY = "lettering"
_STEPS_PER_PIXEL = 8
_STEPS_PER_OCTAVE = 24
_STEPS_PER_RADIAN = 256 / (2 * np.pi)

_FREQUENCY_SMOOTHING = 0.2  # additive smoothing, relative to the mean word count; set by hand
_READ_ERRORS = OSError, KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile, zlib.error


class TrainedModel:
    """The model file at `path` (default: the built-in model). Arrays are read on first use."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or DEFAULT_MODEL_PATH
        if (version := int(self._read_array("format"))) != MODEL_FORMAT_VERSION:
            raise UsageError(
                f"{self.path}: model format {version} needs a newer logo-monitor "
                f"(this version reads format {MODEL_FORMAT_VERSION})"
            )
        self.digest = str(self._read_array("digest"))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The descriptor projection, the vocabulary tree and the stop list."""
        return build_vocabulary(
            projection=self._read_array("projection"),
            branch_centres=self._read_array("branches"),
            word_centres=self._read_array("centres"),
            is_stop_word=self._read_array("stopped"),
        )

    @cached_property
    def negative_set(self) -> QuantizedFeatures:
        """The features of logo-free images, positioned as if the images were stacked vertically."""
        return self._read_features(NEGATIVE_SET_KEY)

    @cached_property
    def synthetic_negatives(self) -> tuple[Pyramid, QuantizedFeatures]:
        """The pyramid and features of vertically stacked images of random text and shapes."""
        image = decode_jpeg(self._read_array(SYNTHETIC_NEGATIVES_KEY))
        return build_pyramid(image), self._read_features(SYNTHETIC_NEGATIVES_KEY)

    @cached_property
    def synthetic_word_log_odds(self) -> Float32Array:
        """Per word, ln(frequency in the synthetic negatives / frequency in the negative set)."""
        synthetic = self._compute_word_frequencies(SYNTHETIC_NEGATIVES_KEY)
        background = self._compute_word_frequencies(NEGATIVE_SET_KEY)
        return np.asarray(np.log(synthetic / background), np.float32)

    def _compute_word_frequencies(self, prefix: str) -> FloatArray:
        counts = np.bincount(self._read_array(f"{prefix}_word"), minlength=WORD_COUNT)
        return np.asarray(counts / max(counts.mean(), 1) + _FREQUENCY_SMOOTHING)

    def _read_array(self, name: str) -> NDArray[Any]:
        try:
            with np.load(self.path) as archive:
                return np.asarray(archive[name])
        except _READ_ERRORS as error:
            raise UsageError(
                f"{self.path}: not a model file written by `train` ({error})"
            ) from error

    def _read_features(self, prefix: str) -> QuantizedFeatures:
        """Decode the arrays that `encode_features` produced for `prefix`."""
        x, y_deltas, scale, angle, word, signature = (
            self._read_array(f"{prefix}_{suffix}")
            for suffix in ("x", "down", "scale", "angle", "word", "signature")
        )
        return QuantizedFeatures(
            xy=(np.stack([x, np.cumsum(y_deltas)], axis=1) / _STEPS_PER_PIXEL).astype(np.float32),
            scale=(2 ** (scale / _STEPS_PER_OCTAVE - 1)).astype(np.float32),
            angle=(angle / _STEPS_PER_RADIAN).astype(np.float32),
            word=word,
            signature=signature,
        )


def build_vocabulary(
    projection: Float32Array,
    branch_centres: Float32Array,
    word_centres: FloatArray,
    is_stop_word: BoolArray,
) -> Vocabulary:
    """Build a read-only Vocabulary from (BRANCH_COUNT, 64) and (WORD_COUNT, 64) cluster centres."""
    centres = word_centres.astype(np.float32)
    vocabulary = Vocabulary(
        projection=copy_to_aligned_table(projection),
        branches=build_distance_table(branch_centres[None]),
        leaves=build_distance_table(centres.reshape(BRANCH_COUNT, -1, SIGNATURE_BITS)),
        centres=centres,
        is_stop_word=is_stop_word,
    )
    set_read_only(*vocabulary)
    return vocabulary


def decode_jpeg(jpeg: UInt8Array) -> YuvImage:
    """Decode the bytes of a JPEG file."""
    return YuvImage.from_rgb(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)))


def encode_features(prefix: str, features: QuantizedFeatures) -> ModelArrays:
    """Encode `features` as integer arrays named `<prefix>_*`, sorted and delta-coded by y."""
    features = features.select_rows(np.argsort(features.xy[:, 1], kind="stable"))
    x, y = np.round(features.xy.clip(0).astype(np.float64) * _STEPS_PER_PIXEL).astype(np.int64).T
    scale = np.round((np.log2(features.scale) + 1) * _STEPS_PER_OCTAVE).clip(0, 255)
    return {
        f"{prefix}_x": x.astype(np.uint16),
        f"{prefix}_down": np.diff(y, prepend=0).astype(np.uint32),
        f"{prefix}_scale": scale.astype(np.uint8),
        f"{prefix}_angle": (np.round(features.angle * _STEPS_PER_RADIAN) % 256).astype(np.uint8),
        f"{prefix}_word": features.word,
        f"{prefix}_signature": features.signature,
    }


def save_model(path: Path, arrays: ModelArrays) -> None:
    """Write `arrays` atomically to `path`, with the format version and a digest of the contents."""
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()[:16]
    arrays = arrays | {"format": np.array(MODEL_FORMAT_VERSION), "digest": np.array(digest)}
    with open_atomic_writer(path, fsync=True) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)
