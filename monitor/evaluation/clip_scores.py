"""Scoring of exposures against labelled clips. The unit is one second of one brand in one clip."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from monitor.evaluation.labels import ClipLabel
from monitor.evaluation.result import (
    AccuracyMetrics,
    AccuracyScore,
    Evaluation,
    Misclassification,
    PrecisionRecallCurve,
    compute_ratio,
)
from monitor.exposures.intervals import (
    FloatInterval,
    compute_overlap_length,
    find_uncovered_parts,
    group_overlapping,
)
from monitor.records import Exposure

_TIME_RESOLUTION_S = 0.001  # exposure times are rounded to milliseconds

type _TimedItem = ClipLabel | Exposure


@dataclass(slots=True)
class _ClipBrandPair:
    """The labels and exposures of one brand in one clip, each sorted by start time."""

    required_labels: list[ClipLabel] = field(default_factory=list)  # those without `is_hard`
    all_labels: list[ClipLabel] = field(default_factory=list)
    exposures: list[Exposure] = field(default_factory=list)


type _PairsByBrand = dict[str, dict[Path, _ClipBrandPair]]


def score_clips(
    labels: Iterable[ClipLabel],
    exposures_by_file: Mapping[Path, Sequence[Exposure]],
    brands: Sequence[str],
) -> Evaluation:
    """Compute the metrics and errors for `brands`. Exposures of other brands are ignored."""
    pairs = _group_by_brand_and_clip(labels, exposures_by_file, brands)
    scores = {brand: _score_pairs(list(pairs[brand].values())) for brand in brands}
    overall = _score_pairs([pair for brand in brands for pair in pairs[brand].values()])
    return Evaluation(overall, scores, *_find_errors(pairs))


def _group_by_brand_and_clip(
    labels: Iterable[ClipLabel],
    exposures_by_file: Mapping[Path, Sequence[Exposure]],
    brands: Sequence[str],
) -> _PairsByBrand:
    pairs: _PairsByBrand = {brand: defaultdict(_ClipBrandPair) for brand in brands}
    for label in sorted(labels, key=lambda label: label.start_s):
        pairs[label.brand][label.file].all_labels.append(label)
    for pairs_by_file in pairs.values():
        for pair in pairs_by_file.values():
            pair.required_labels = _merge_labels(
                label for label in pair.all_labels if not label.is_hard
            )
            pair.all_labels = _merge_labels(pair.all_labels)
    for file, exposures in exposures_by_file.items():
        for exposure in sorted(exposures, key=lambda exposure: exposure.start_s):
            if exposure.brand in pairs:
                pairs[exposure.brand][file].exposures.append(exposure)
    return pairs


def _merge_labels(labels: Iterable[ClipLabel]) -> list[ClipLabel]:
    """Merge overlapping `labels`, sorted by start time. A merged label has no screen share."""
    merged_labels = []
    for group in group_overlapping(labels, _get_interval):
        end_s = max(label.end_s for label in group)
        screen_share = group[0].screen_share if len(group) == 1 else None
        merged_labels.append(replace(group[0], end_s=end_s, screen_share=screen_share))
    return merged_labels


def _get_interval(item: _TimedItem) -> FloatInterval:
    return item.start_s, item.end_s


def _compute_overlap_s(item: _TimedItem, others: Sequence[_TimedItem]) -> float:
    intervals = map(_get_interval, others)
    return compute_overlap_length(_get_interval(item), intervals, _TIME_RESOLUTION_S)


def _find_unmatched_intervals(
    item: _TimedItem, others: Sequence[_TimedItem]
) -> list[FloatInterval]:
    """Return the parts of `item` that do not overlap `others`, which are sorted by start time."""
    intervals = [_get_interval(other) for other in others]
    return find_uncovered_parts(_get_interval(item), intervals, _TIME_RESOLUTION_S)


def _compute_unmatched_s(item: _TimedItem, others: Sequence[_TimedItem]) -> float:
    return sum(end_s - start_s for start_s, end_s in _find_unmatched_intervals(item, others))


def _score_pairs(pairs: list[_ClipBrandPair]) -> AccuracyScore:
    predictions = [(exposure, pair) for pair in pairs for exposure in pair.exposures]
    confidence = np.array([exposure.confidence for exposure, _ in predictions])
    true_positive_s = np.array(
        [_compute_overlap_s(exposure, pair.required_labels) for exposure, pair in predictions]
    )
    false_positive_s = np.array(
        [_compute_unmatched_s(exposure, pair.all_labels) for exposure, pair in predictions]
    )
    labelled_s = sum(
        label.end_s - label.start_s for pair in pairs for label in pair.required_labels
    )
    total_true_s = true_positive_s.sum()
    metrics: AccuracyMetrics = {
        "seconds_recall": compute_ratio(total_true_s, labelled_s),
        "seconds_precision": compute_ratio(total_true_s, total_true_s + false_positive_s.sum()),
        "false_exposures": sum(
            not _compute_overlap_s(exposure, pair.all_labels) for exposure, pair in predictions
        ),
        **_compute_exposure_metrics(pairs),
        "labelled_s": float(labelled_s),
    }
    curve = PrecisionRecallCurve.from_predictions(
        confidence, true_positive_s, false_positive_s, labelled_s
    )
    return AccuracyScore(metrics, curve)


def _compute_exposure_metrics(pairs: list[_ClipBrandPair]) -> AccuracyMetrics:
    """Compute the fragmentation, boundary error and screen share error of labelled exposures."""
    missed_count, fragment_counts, boundary_errors_s, screen_share_errors = 0, [], [], []
    for pair in pairs:
        for label in pair.required_labels:
            fragments = [
                exposure for exposure in pair.exposures if _compute_overlap_s(exposure, [label])
            ]
            if not fragments:
                missed_count += 1
                continue
            fragment_counts.append(len(fragments))
            boundary_errors_s.append(fragments[0].start_s - label.start_s)
            boundary_errors_s.append(fragments[-1].end_s - label.end_s)
            if label.screen_share:
                screen_share_errors.append(fragments[0].screen_share / label.screen_share - 1)
    return {
        "missed_exposures": missed_count,
        "pieces_per_exposure": compute_ratio(sum(fragment_counts), len(fragment_counts)),
        "screen_share_error": _compute_absolute_percentile(screen_share_errors, 50),
        "edge_error_median_s": _compute_absolute_percentile(boundary_errors_s, 50),
        "edge_error_p90_s": _compute_absolute_percentile(boundary_errors_s, 90),
    }


def _compute_absolute_percentile(errors: list[float], percentile: float) -> float | None:
    return float(np.percentile(np.abs(errors), percentile)) if errors else None


def _find_errors(pairs: _PairsByBrand) -> tuple[list[Misclassification], list[Misclassification]]:
    """Return the false-positive and the false-negative intervals, each longest first."""
    false_positives, false_negatives = [], []
    for brand, pairs_by_file in pairs.items():
        for file, pair in pairs_by_file.items():
            for exposure in pair.exposures:
                centre = exposure.x, exposure.y
                false_positives += [
                    Misclassification(
                        file, brand, exposure.confidence, during_s=interval, centre=centre
                    )
                    for interval in _find_unmatched_intervals(exposure, pair.all_labels)
                ]
            for label in pair.required_labels:
                false_negatives += [
                    Misclassification(file, brand, None, during_s=interval)
                    for interval in _find_unmatched_intervals(label, pair.exposures)
                ]
    false_positives.sort(key=_get_duration_s, reverse=True)
    false_negatives.sort(key=_get_duration_s, reverse=True)
    return false_positives, false_negatives


def _get_duration_s(error: Misclassification) -> float:
    start_s, end_s = error.during_s or (0, 0)
    return end_s - start_s
