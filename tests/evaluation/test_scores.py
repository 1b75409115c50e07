import random
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, precision_recall_curve

from monitor.evaluation.clip_scores import score_clips
from monitor.evaluation.image_scores import score_images
from monitor.evaluation.labels import ClipLabel, ImageLabel
from monitor.records import Detection, Exposure

FILE_A, FILE_B, FILE_C, FILE_D = map(Path, "abcd")


def make_detection(brand, confidence, x=0):
    return Detection(brand, confidence, ((x, 0), (x + 10, 0), (x + 10, 10), (x, 10)), 1, 1)


def make_exposure(brand, start_s, end_s, confidence=0.9, screen_share=0.01):
    return Exposure("", "", brand, start_s, end_s, confidence, screen_share, 1, 0.5, 0.5, 1, 1)


@pytest.mark.parametrize("seed", range(5))
def test_ranking_metrics_match_scikit_learn(seed):
    rng, brands = np.random.default_rng(seed), "xyz"
    files = [Path(str(index)) for index in range(80)]
    ground_truth = rng.random((80, 3)) < 0.4
    scores = 0.7 * rng.random(ground_truth.shape) + 0.3 * ground_truth
    labels = [ImageLabel(files[i], brands[j]) for i, j in np.argwhere(ground_truth)]
    predictions = {
        file: list(map(make_detection, brands, row, strict=True))
        for file, row in zip(files, scores, strict=True)
    }
    metrics = score_images(labels, predictions, brands, 0.5).overall.metrics
    precision, recall, _ = precision_recall_curve(ground_truth.ravel(), scores.ravel())
    assert metrics["mAP"] == pytest.approx(average_precision_score(ground_truth, scores))
    assert metrics["recall_at_p95"] == pytest.approx(recall[precision >= 0.95].max())
    assert metrics["recall_at_p98"] == pytest.approx(recall[precision >= 0.98].max())


def test_image_metrics_match_worked_example():
    labels = [
        ImageLabel(FILE_A, "x", (0, 0, 10, 10)),
        ImageLabel(FILE_A, "x", (50, 0, 60, 10)),
        ImageLabel(FILE_B, "x", (0, 0, 10, 10)),
        ImageLabel(FILE_C, "x", is_hard=True),
        ImageLabel(FILE_C, "y"),
        ImageLabel(FILE_D, "y", is_hard=True),
    ]
    predictions = {
        FILE_A: [
            make_detection("x", 0.9),
            make_detection("x", 0.6, x=30),
            make_detection("unscored", 1),
        ],
        FILE_B: [make_detection("x", 0.3)],
        FILE_C: [make_detection("x", 0.99)],
        FILE_D: [make_detection("x", 0.7)],
    }
    result = score_images(labels, predictions, ["x", "y", "z"], 0.5)
    assert result.overall.metrics == pytest.approx(
        {
            "mAP": ((1 + 2 / 3) / 2 + 0) / 2,
            "recall_at_p95": 1 / 3,
            "recall_at_p98": 1 / 3,
            "default_precision": 1 / 2,
            "default_recall": 1 / 3,
            "boxes_found": 1 / 3,
            "boxes_on_label": 1 / 2,
            "labelled": 3,
            "false_alarms": 1,
            "misses": 2,
        }
    )
    assert result.brands["z"].metrics["AP"] is None
    assert [(error.file, error.brand, error.confidence) for error in result.false_positives] == [
        (FILE_D, "x", 0.7)
    ]
    assert [(error.file, error.confidence) for error in result.false_negatives] == [
        (FILE_B, 0.3),
        (FILE_C, None),
    ]


def test_false_positive_ranks_first_at_equal_confidence():
    predictions = {FILE_A: [make_detection("x", 0.8)], FILE_B: [make_detection("x", 0.8)]}
    assert (
        score_images([ImageLabel(FILE_A, "x")], predictions, "x", 0.5).overall.metrics["mAP"] == 0.5
    )


def test_clip_metrics_match_worked_example():
    labels = [
        ClipLabel(FILE_A, "x", 1, 5, screen_share=0.02),
        ClipLabel(FILE_A, "x", 5, 6, is_hard=True),
        ClipLabel(FILE_B, "x", 0, 2),
        ClipLabel(FILE_B, "x", 1, 4),
    ]
    predictions = {
        FILE_A: [
            make_exposure("x", 0.5, 2),
            make_exposure("x", 3, 6.5, 0.8),
            make_exposure("y", 0, 2, 0.6),
        ]
    }
    result = score_clips(labels, predictions, ["x", "y"])
    assert result.overall.metrics == pytest.approx(
        {
            "seconds_recall": 3 / 8,
            "seconds_precision": 3 / 6,
            "false_exposures": 1,
            "missed_exposures": 1,
            "pieces_per_exposure": 2,
            "screen_share_error": 0.5,
            "edge_error_median_s": 1,
            "edge_error_p90_s": 1.4,
            "labelled_s": 8,
        }
    )
    assert result.overall.curve.precision == pytest.approx([1 / 1.5, 3 / 4, 3 / 6])
    assert [error.during_s for error in result.false_positives] == [(0, 2), (0.5, 1), (6, 6.5)]
    assert [(error.file, error.during_s) for error in result.false_negatives] == [
        (FILE_B, (0, 4)),
        (FILE_A, (2, 3)),
    ]


@pytest.mark.parametrize("seed", range(30))
def test_clip_recall_and_precision_match_set_arithmetic(seed):
    rng = random.Random(seed)
    intervals = [sorted(rng.sample(range(60), 2)) for _ in range(4)]
    labels = [
        ClipLabel(FILE_A, "x", *interval, is_hard=index == 0)
        for index, interval in enumerate(intervals)
    ]
    boundaries = sorted(rng.sample(range(60), 8))
    exposures = [make_exposure("x", *boundaries[i : i + 2]) for i in range(0, 8, 2)]

    def collect_seconds(items):
        return {second for item in items for second in range(item.start_s, item.end_s)}

    true_positive_s = len(collect_seconds(exposures) & collect_seconds(labels[1:]))
    false_positive_s = len(collect_seconds(exposures) - collect_seconds(labels))
    metrics = score_clips(labels, {FILE_A: exposures}, ["x"]).overall.metrics
    assert metrics["seconds_recall"] == pytest.approx(
        true_positive_s / len(collect_seconds(labels[1:]))
    )
    assert metrics["seconds_precision"] == (
        true_positive_s / (true_positive_s + false_positive_s)
        if true_positive_s + false_positive_s
        else None
    )
