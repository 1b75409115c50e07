"""The result types of an evaluation, shared by image and clip datasets."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from monitor.arrays import Float64Array, IntArray
from monitor.records import Box, Point

type AccuracyMetrics = dict[str, float | int | None]
"""Metric values by their name in the JSON output. None means undefined, such as 0 / 0."""


@dataclass(frozen=True, slots=True)
class PrecisionRecallCurve:
    """Cumulative precision and recall after each prediction, in order of descending confidence."""

    confidence: Float64Array  # (n,)
    precision: Float64Array  # (n,)
    recall: Float64Array  # (n,)

    @classmethod
    def from_predictions(
        cls,
        confidence: Float64Array,
        true_positives: Float64Array | IntArray,
        false_positives: Float64Array | IntArray,
        ground_truth_total: float,
    ) -> Self:
        """Build the curve from (n,) arrays with one element per prediction.

        `true_positives`, `false_positives` and `ground_truth_total` are counts for images and
        seconds for clips. At equal confidence, false positives rank first. Predictions with
        neither true nor false positives are omitted.
        """
        predicted = true_positives + false_positives
        order = np.lexsort((true_positives, -false_positives, -confidence))
        order = order[predicted[order] > 0]
        cumulative_true = np.cumsum(true_positives[order])
        precision = cumulative_true / np.cumsum(predicted[order])
        return cls(confidence[order], precision, cumulative_true / (ground_truth_total or 1))

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    def get_max_recall(self, min_precision: float) -> float:
        """Return the highest recall at a precision of at least `min_precision`, or 0."""
        return float(self.recall[self.precision >= min_precision].max(initial=0))


@dataclass(frozen=True, slots=True)
class AccuracyScore:
    metrics: AccuracyMetrics
    curve: PrecisionRecallCurve


@dataclass(frozen=True, slots=True)
class Misclassification:
    """A false positive or false negative. The field names are keys in the JSON Lines output."""

    file: Path
    brand: str
    confidence: float | None  # for a false negative, the highest below the threshold, if any
    box: Box | None = None  # for images, in pixels
    during_s: tuple[float, float] | None = None  # for clips, the start and end
    centre: Point | None = None  # the exposure's mean position, as fractions of the frame size


@dataclass(frozen=True, slots=True)
class Evaluation:
    overall: AccuracyScore
    brands: dict[str, AccuracyScore]
    false_positives: list[Misclassification]  # both lists are in order of descending severity
    false_negatives: list[Misclassification]


def compute_ratio(numerator: float, denominator: float) -> float | None:
    """Return the quotient, or None if `denominator` is 0."""
    return float(numerator / denominator) if denominator else None
