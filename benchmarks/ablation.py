"""Measure the contribution of each detection stage on a labelled image dataset.

    python benchmarks/ablation.py SET [--tables stages weightings options kernels] [--brands A B]

SET holds images/, logos/ and labels.csv. The output is Markdown tables. An image's score for a
brand is that of its best hypothesis or, for voting alone, the peak of its vote maps. Ties are
resolved pessimistically, as in `evaluate`. Rows share features, matches and keypoint correlations
where their settings allow it.
"""

import argparse
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from monitor.arrays import Float32Array, FloatArray, IntArray
from monitor.cli.options import limit_cpu_cores
from monitor.cli.output import show_progress
from monitor.config import EnrolmentSettings, ScoringSettings, Settings
from monitor.detection.burstiness import build_group_matrix, get_weighting
from monitor.detection.catalog import ReferenceSet, merge_reference_sets
from monitor.detection.confidence import Calibration, compute_ranking_scores
from monitor.detection.detector import Detector
from monitor.detection.inverted_file import (
    VARIANT_COUNT,
    Correspondences,
    InvertedFile,
    match_features,
)
from monitor.detection.learned_verifier import ReferencePatches
from monitor.detection.sibling_table import ReferenceThumbnails
from monitor.detection.spatial_verification import verify_spatial
from monitor.detection.voting import build_word_histogram, compute_vote_maps
from monitor.enrolment.catalog_loader import load_catalog
from monitor.enrolment.reference_builder import (
    build_reference_geometry,
    estimate_keypoint_correlations,
    quantize_reference_features,
)
from monitor.enrolment.reference_image import ReferenceImage, preprocess_logo
from monitor.enrolment.synthetic_views import extract_reference_features
from monitor.enrolment.templates import build_templates
from monitor.errors import InputError, UsageError
from monitor.evaluation.datasets import ImageDataset, open_dataset
from monitor.evaluation.image_scores import score_images
from monitor.features.quantization import QuantizedFeatures
from monitor.images.logo_directory import list_logos, read_logo
from monitor.images.reader import read_image
from monitor.records import Detection, YuvImage
from monitor.training.model_file import TrainedModel

DEFAULT_SETTINGS = Settings(min_confidence=0)
PLACEHOLDER_OUTLINE = ((0.0, 0.0),) * 4

type BrandScores = Iterable[tuple[str, float]]  # a brand may occur more than once


class QuantizedReference(NamedTuple):
    """The part of an enrolment that does not depend on the burstiness settings."""

    inverted_file: InvertedFile
    words: IntArray
    correlations: Float32Array


class ReferenceCache:
    """The references of a logo directory under any settings."""

    def __init__(self, directory: Path) -> None:
        self.catalog, self._model = load_catalog(directory, DEFAULT_SETTINGS), TrainedModel()
        if self.catalog.failures:
            raise UsageError(self.catalog.failures[0])
        self._logos = [
            (brand, image, build_templates(image)[0])
            for brand, paths in list_logos(directory).items()
            for path in paths
            for image in preprocess_logo(read_logo(path))
        ]
        self.get_references = cache(self._build_references)
        self._get_quantized = cache(self._quantize_all)

    def _build_references(
        self, enrolment: EnrolmentSettings, scoring: ScoringSettings
    ) -> tuple[tuple[str, ...], ReferenceSet]:
        """Return each reference's brand, and the references. Only the defaults are calibrated."""
        if (enrolment, scoring) == (DEFAULT_SETTINGS.enrolment, DEFAULT_SETTINGS.scoring):
            return self.catalog.reference_brands, self.catalog.references
        brands, reference_sets = [], []
        patches = ReferencePatches(np.zeros((1, 0), np.uint8), np.zeros((1, 3, 2), np.float32))
        thumbnails = ReferenceThumbnails.from_image(np.zeros((1, 1, 3), np.uint8), None)
        calibration = Calibration(*np.ones((len(Calibration._fields), 1)))
        all_quantized = self._get_quantized(enrolment, scoring.by_distance)
        for (brand, image, templates), quantized in zip(self._logos, all_quantized, strict=True):
            if quantized is None:
                continue
            groups = build_group_matrix(quantized.correlations, quantized.words, scoring)
            geometry = build_reference_geometry(image.half_size, groups)
            histogram = build_word_histogram(quantized.words)
            brands.append(brand)
            reference_sets.append(
                ReferenceSet(
                    quantized.inverted_file,
                    geometry,
                    histogram,
                    templates,
                    calibration,
                    patches,
                    thumbnails,
                )
            )
        return tuple(brands), merge_reference_sets(reference_sets)

    def _quantize_all(
        self, enrolment: EnrolmentSettings, by_distance: bool
    ) -> list[QuantizedReference | None]:
        settings = Settings(enrolment=enrolment, scoring=ScoringSettings(by_distance=by_distance))
        return [self._quantize_reference(image, settings) for _, image, _ in self._logos]

    def _quantize_reference(
        self, image: ReferenceImage, settings: Settings
    ) -> QuantizedReference | None:
        features = extract_reference_features(image, settings.enrolment)
        if not len(features.keypoint_indices):
            return None
        inverted_file, words = quantize_reference_features(features, self._model, settings)
        negative_set, enabled_references = self._model.negative_set, np.ones(1, bool)
        false_matches = match_features(negative_set, inverted_file, enabled_references, settings)
        correlations = estimate_keypoint_correlations(false_matches, image.half_size, words)
        return QuantizedReference(inverted_file, words, correlations)


class QueryImage:
    """One image of the dataset, with its features and correspondences cached by settings."""

    def __init__(self, image: YuvImage, reference_cache: ReferenceCache) -> None:
        self.image, self.reference_cache = image, reference_cache
        self._features: dict[object, tuple[QuantizedFeatures, tuple[int, int]]] = {}
        self._correspondences: dict[object, Correspondences] = {}

    def get_features(self, settings: Settings) -> tuple[QuantizedFeatures, tuple[int, int]]:
        """Return the features, and the image size that their coordinates refer to."""
        if settings.features not in self._features:
            detector = Detector(self.reference_cache.catalog, settings)
            self._features[settings.features] = detector.extract_still_image_features(self.image)
        return self._features[settings.features]

    def get_matches(
        self, settings: Settings
    ) -> tuple[tuple[str, ...], ReferenceSet, Correspondences]:
        """Return each reference's brand, the references and their correspondences."""
        brands, references = self.reference_cache.get_references(
            settings.enrolment, settings.scoring
        )
        key = settings.features, settings.enrolment, settings.scoring.by_distance
        if key not in self._correspondences:
            features, _ = self.get_features(settings)
            self._correspondences[key] = match_features(
                features, references.inverted_file, np.ones(len(brands), bool), settings
            )
        return brands, references, self._correspondences[key]


def get_max_per_reference(
    brands: tuple[str, ...], variant_indices: IntArray, scores: FloatArray
) -> BrandScores:
    maxima = np.full(len(brands), -np.inf)
    np.maximum.at(maxima, variant_indices // VARIANT_COUNT, scores.astype(float))
    return zip(brands, maxima.tolist(), strict=True)


def score_by_inliers(query: QueryImage, settings: Settings) -> BrandScores:
    brands, references, matches = query.get_matches(settings)
    hypotheses, _ = verify_spatial(matches, references.geometry, get_weighting(settings.scoring))
    return get_max_per_reference(brands, hypotheses.variant_index, hypotheses.score)


def score_by_ranking(query: QueryImage, settings: Settings) -> BrandScores:
    brands, references, matches = query.get_matches(settings)
    hypotheses, _ = verify_spatial(matches, references.geometry, get_weighting(settings.scoring))
    background_scores = references.calibration.background_score[hypotheses.reference_index]
    scores = compute_ranking_scores(hypotheses.warp, hypotheses.score / background_scores)
    return get_max_per_reference(brands, hypotheses.variant_index, scores)


def score_by_confidence(query: QueryImage, settings: Settings) -> BrandScores:
    detections = Detector(query.reference_cache.catalog, settings).detect(query.image)
    return [(detection.brand, detection.confidence) for detection in detections]


def score_by_votes(query: QueryImage, settings: Settings) -> BrandScores:
    brands, references, matches = query.get_matches(settings)
    features, image_size = query.get_features(settings)
    variant_indices = np.flatnonzero(np.diff(matches.variant_starts))
    vote_maps = compute_vote_maps(
        matches, variant_indices, references.histograms, features.xy, image_size, settings.voting
    )
    peaks = vote_maps.max(axis=(1, 2))
    return get_max_per_reference(brands, variant_indices[peaks > 0], peaks[peaks > 0])


class Method(NamedTuple):
    """The configuration of one table row."""

    settings: Settings
    scorer: Callable[[QueryImage, Settings], BrandScores]

    def with_settings(self, section: str, **values: Any) -> Self:
        updated_section = getattr(self.settings, section).model_copy(update=values)
        return self._replace(settings=self.settings.model_copy(update={section: updated_section}))


type MethodTable = dict[str, Method]  # by row label


def build_stage_table() -> MethodTable:
    """Remove one stage at a time from the defaults, and list the results in reverse."""
    method, rows = Method(DEFAULT_SETTINGS, score_by_confidence), {}
    removals: dict[str, Callable[[Method], Method]] = {
        "+ voting (the defaults)": lambda m: m.with_settings("voting", enabled=False),
        "+ both verifiers and the confidence": lambda m: m._replace(scorer=score_by_ranking),
        "+ background score and pose": lambda m: m._replace(scorer=score_by_inliers),
        "+ colour planes": lambda m: m.with_settings("features", colour=False),
        "+ mirrored views": lambda m: m.with_settings("enrolment", mirrored=False),
        "+ tilted views": lambda m: m.with_settings("enrolment", tilted=False),
        "+ Hamming weights": lambda m: m.with_settings("scoring", by_distance=False),
        "+ correlation scoring": lambda m: m.with_settings("scoring", groups="none"),
        # Revaud's abbreviations: multiple assignment, inverted logos, doubled image size.
        "+ MA": lambda m: m.with_settings("enrolment", words_per_feature=1),
        "+ INV": lambda m: m.with_settings("enrolment", inverted=False),
        "+ DBL": lambda m: m.with_settings("features", doubling=False),
    }
    for label, remove_stage in removals.items():
        rows[label], method = method, remove_stage(method)
    return {"Inlier count": method} | dict(reversed(rows.items()))


def build_weighting_table() -> MethodTable:
    ungrouped = build_stage_table()["+ MA"]
    weightings_by_groups = {"hard": ("sqrt", "log", "norm", "max"), "soft": ("log", "norm", "max")}
    labels = {"norm": f"γ-norm (γ = {DEFAULT_SETTINGS.scoring.gamma:g})"}
    rows = {"No groups": ungrouped}
    for groups, weightings in weightings_by_groups.items():
        for weighting in weightings:
            label = f"{groups.capitalize()} groups, {labels.get(weighting, weighting)}"
            rows[label] = ungrouped.with_settings("scoring", groups=groups, weighting=weighting)
    return rows


def build_option_table() -> MethodTable:
    stages = build_stage_table()
    stage_by_option = {
        "default": "Inlier count",
        "+ DBL": "+ DBL",
        "+ INV": "+ INV",
        "+ MA": "+ MA",
    }
    scorings = {
        "Inlier count": {},
        "Word burstiness": {"groups": "words", "weighting": "sqrt"},
        "Correlation": {"groups": "soft"},
    }
    return {
        f"{scoring}, {option}": stages[stage].with_settings("scoring", **values)
        for scoring, values in scorings.items()
        for option, stage in stage_by_option.items()
    }


def build_kernel_table() -> MethodTable:
    labels = {"bin": "Bin", "hi": "HI", "nhi": "NHI", "dot": "Dot", "bhatt": "Bhattacharyya"}
    voting = Method(DEFAULT_SETTINGS, score_by_votes)
    return {label: voting.with_settings("voting", kernel=name) for name, label in labels.items()}


TABLES = {
    "stages": ("Stages, added one by one", build_stage_table),
    "weightings": ("Groups and weightings (Revaud's Table 1)", build_weighting_table),
    "options": (
        "Scores, with DBL, INV and MA added one by one (Revaud's Table 2)",
        build_option_table,
    ),
    "kernels": ("Voting alone, by kernel (Jiang's Table 1)", build_kernel_table),
}


def evaluate_methods(
    methods: set[Method], dataset: ImageDataset, reference_cache: ReferenceCache
) -> dict[Method, str]:
    """Return the formatted table cells of each of `methods`."""
    paths, brands = list(dataset.scope.files.values()), reference_cache.catalog.brands
    columns = {brand: column for column, brand in enumerate(brands)}
    score_matrices = {method: np.full((len(paths), len(brands)), -np.inf) for method in methods}
    with show_progress("Detecting") as report_progress:
        for row, path in enumerate(paths):
            query = QueryImage(read_image(path), reference_cache)
            for method, scores in score_matrices.items():
                for brand, score in method.scorer(query, method.settings):
                    scores[row, columns[brand]] = max(scores[row, columns[brand]], score)
            report_progress(row + 1, len(paths))
    return {
        method: format_metrics(scores, dataset, brands) for method, scores in score_matrices.items()
    }


def format_metrics(scores: FloatArray, dataset: ImageDataset, brands: tuple[str, ...]) -> str:
    """Format the mAP and the recall at 98% precision of (images, brands) `scores`."""
    detections_by_path = {
        path: [
            Detection(brand, score, PLACEHOLDER_OUTLINE, 1, 1)
            for brand, score in zip(brands, row, strict=True)
            if score > -np.inf
        ]
        for path, row in zip(dataset.scope.files.values(), scores.tolist(), strict=True)
    }
    evaluation = score_images(dataset.labels, detections_by_path, dataset.scope.brands, np.inf)
    metrics = evaluation.overall.metrics
    return f"{metrics['mAP']:.3f} | {metrics['recall_at_p98']:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path, help="dataset directory")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--brands", nargs="+", default=[], help="score only these brands")
    arguments = parser.parse_args()
    limit_cpu_cores(1)
    reference_cache = ReferenceCache(arguments.set / "logos")
    dataset = open_dataset(arguments.set, reference_cache.catalog.brands, arguments.brands)
    if not isinstance(dataset, ImageDataset):
        raise UsageError(f"{arguments.set}: is a clip dataset; expected an image dataset")
    tables = {title: build_table() for title, build_table in map(TABLES.get, arguments.tables)}
    methods = {method for rows in tables.values() for method in rows.values()}
    cells = evaluate_methods(methods, dataset, reference_cache)
    for title, rows in tables.items():
        print(f"| {title} | mAP | Recall at 98% precision |\n|---|--:|--:|")
        print(*(f"| {label} | {cells[method]} |" for label, method in rows.items()), "", sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (InputError, UsageError) as error:
        sys.exit(str(error))
