"""Scoring of detections against labelled images. The unit is one (image, brand) pair."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from monitor.evaluation.labels import ImageLabel
from monitor.evaluation.result import (
    AccuracyMetrics,
    AccuracyScore,
    Evaluation,
    Misclassification,
    PrecisionRecallCurve,
    compute_ratio,
)
from monitor.records import Box, Detection


@dataclass(slots=True)
class _ImageBrandPair:
    """The labels and detections of one brand in one image."""

    labels: list[ImageLabel] = field(default_factory=list)  # those without `is_hard`
    detections: list[Detection] = field(default_factory=list)

    @property
    def best_detection(self) -> Detection | None:
        return max(self.detections, key=lambda detection: detection.confidence, default=None)


type _PairsByBrand = dict[str, dict[Path, _ImageBrandPair]]


def score_images(
    labels: Iterable[ImageLabel],
    detections_by_file: Mapping[Path, Sequence[Detection]],
    brands: Sequence[str],
    threshold: float,
) -> Evaluation:
    """Compute the metrics and errors for `brands`.

    `detections_by_file` must not be filtered by confidence. The errors, the box metrics and the
    `default_*` metrics use the confidence `threshold`.
    """
    pairs = _group_by_brand_and_image(list(labels), detections_by_file, brands)
    scores = {brand: _score_pairs(list(pairs[brand].values()), threshold) for brand in brands}
    overall = _score_pairs([pair for brand in brands for pair in pairs[brand].values()], threshold)
    average_precisions = [
        score.curve.average_precision for score in scores.values() if score.metrics["labelled"]
    ]
    del overall.metrics["AP"]
    metrics = {
        "mAP": compute_ratio(sum(average_precisions), len(average_precisions)),
        **overall.metrics,
    }
    return Evaluation(
        AccuracyScore(metrics, overall.curve), scores, *_find_errors(pairs, threshold)
    )


def _group_by_brand_and_image(
    labels: list[ImageLabel],
    detections_by_file: Mapping[Path, Sequence[Detection]],
    brands: Sequence[str],
) -> _PairsByBrand:
    """Group labels and detections, and omit the pairs that have only `is_hard` labels."""
    pairs: _PairsByBrand = {brand: defaultdict(_ImageBrandPair) for brand in brands}
    for label in labels:
        if not label.is_hard:
            pairs[label.brand][label.file].labels.append(label)
    ignored_pairs = {
        (label.brand, label.file) for label in labels if label.file not in pairs[label.brand]
    }
    for file, detections in detections_by_file.items():
        for detection in detections:
            if detection.brand in pairs and (detection.brand, file) not in ignored_pairs:
                pairs[detection.brand][file].detections.append(detection)
    return pairs


def _score_pairs(pairs: list[_ImageBrandPair], threshold: float) -> AccuracyScore:
    labelled_count = sum(bool(pair.labels) for pair in pairs)
    confidence = np.array([best.confidence for pair in pairs if (best := pair.best_detection)])
    is_correct = np.array([bool(pair.labels) for pair in pairs if pair.detections], int)
    curve = PrecisionRecallCurve.from_predictions(
        confidence, is_correct, 1 - is_correct, labelled_count
    )
    is_reported = confidence >= threshold
    reported_count = int(is_reported.sum())
    true_positive_count = int(is_correct[is_reported].sum())
    metrics: AccuracyMetrics = {
        "AP": curve.average_precision if labelled_count else None,
        "recall_at_p95": curve.get_max_recall(0.95) if labelled_count else None,
        "recall_at_p98": curve.get_max_recall(0.98) if labelled_count else None,
        "default_precision": compute_ratio(true_positive_count, reported_count),
        "default_recall": compute_ratio(true_positive_count, labelled_count),
        **_compute_box_metrics(pairs, threshold),
        "labelled": labelled_count,
        "false_alarms": reported_count - true_positive_count,
        "misses": labelled_count - true_positive_count,
    }
    return AccuracyScore(metrics, curve)


def _compute_box_metrics(pairs: list[_ImageBrandPair], threshold: float) -> AccuracyMetrics:
    """Compute box recall and precision. A detection matches a label that contains its centre."""
    is_label_matched: list[bool] = []
    is_detection_matched: list[bool] = []
    for pair in pairs:
        label_boxes = [label.box for label in pair.labels if label.box]
        detected_boxes = [
            detection.box for detection in pair.detections if detection.confidence >= threshold
        ]
        is_label_matched += [
            any(_is_centre_inside(detected_box, label_box) for detected_box in detected_boxes)
            for label_box in label_boxes
        ]
        if label_boxes:
            is_detection_matched += [
                any(_is_centre_inside(detected_box, label_box) for label_box in label_boxes)
                for detected_box in detected_boxes
            ]
    return {
        "boxes_found": compute_ratio(sum(is_label_matched), len(is_label_matched)),
        "boxes_on_label": compute_ratio(sum(is_detection_matched), len(is_detection_matched)),
    }


def _is_centre_inside(detected_box: Box, label_box: Box) -> bool:
    x0, y0, x1, y1 = detected_box
    left, top, right, bottom = label_box
    return left <= (x0 + x1) / 2 <= right and top <= (y0 + y1) / 2 <= bottom


def _find_errors(
    pairs: _PairsByBrand, threshold: float
) -> tuple[list[Misclassification], list[Misclassification]]:
    """Return false positives by descending confidence, and false negatives by descending area."""
    false_positives, false_negatives = [], []
    for brand, pairs_by_file in pairs.items():
        for file, pair in pairs_by_file.items():
            best = pair.best_detection
            if best and best.confidence >= threshold:
                if not pair.labels:
                    false_positives.append(
                        Misclassification(file, brand, best.confidence, best.box)
                    )
            elif pair.labels:
                largest_box = max((label.box for label in pair.labels), key=_compute_area)
                confidence = best.confidence if best else None
                false_negatives.append(Misclassification(file, brand, confidence, largest_box))
    false_positives.sort(key=lambda error: -(error.confidence or 0))
    false_negatives.sort(key=lambda error: -_compute_area(error.box))
    return false_positives, false_negatives


def _compute_area(box: Box | None) -> float:
    return (box[2] - box[0]) * (box[3] - box[1]) if box else 0
