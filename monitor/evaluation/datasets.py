"""Labelled datasets: loading, running detection or a scan on them, and scoring the results."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from monitor.batch.image_detection import ImageDetectionJob, run_detection_jobs
from monitor.batch.inputs import resolve_input
from monitor.batch.runner import scan_inputs
from monitor.batch.scan_job import ScanOptions
from monitor.errors import UsageError
from monitor.evaluation.clip_scores import score_clips
from monitor.evaluation.image_scores import score_images
from monitor.evaluation.labels import (
    ClipLabel,
    DatasetScope,
    ImageLabel,
    read_clip_labels,
    read_image_labels,
)
from monitor.evaluation.result import Evaluation
from monitor.executors.tasks import TaskContext
from monitor.filesystem import find_files
from monitor.images.reader import IMAGE_SUFFIXES
from monitor.video.suffixes import VIDEO_SUFFIXES

type ProgressCallback = Callable[[float, float], None]
"""Called with the completed and the total amount of work."""


@dataclass(frozen=True, slots=True)
class EvaluationRun:
    evaluation: Evaluation
    failures: list[str]  # one message per unreadable file, whose labels are false negatives
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class ImageDataset:
    scope: DatasetScope
    labels: list[ImageLabel]

    def evaluate(
        self, context: TaskContext, worker_count: int, on_progress: ProgressCallback
    ) -> EvaluationRun:
        """Run detection on all images without a confidence threshold, and score the detections."""
        jobs = [ImageDetectionJob(file) for file in self.scope.files.values()]
        unfiltered_settings = context.settings.model_copy(update={"min_confidence": 0.0})
        unfiltered_context = replace(context, settings=unfiltered_settings)
        for done_count, _ in enumerate(
            run_detection_jobs(jobs, unfiltered_context, worker_count), 1
        ):
            on_progress(done_count, len(jobs))
        detections_by_file = {job.path: job.detections for job in jobs}
        threshold = context.settings.min_confidence
        evaluation = score_images(self.labels, detections_by_file, self.scope.brands, threshold)
        return EvaluationRun(evaluation, [job.error for job in jobs if job.error], [])


@dataclass(frozen=True, slots=True)
class ClipDataset:
    scope: DatasetScope
    labels: list[ClipLabel]

    def evaluate(
        self, context: TaskContext, worker_count: int, on_progress: ProgressCallback
    ) -> EvaluationRun:
        """Scan all clips and score the exposures."""
        files = list(self.scope.files.values())
        inputs = [resolve_input(str(file)) for file in files]
        results = list(
            scan_inputs(
                inputs, context, ScanOptions(), worker_count=worker_count, on_progress=on_progress
            )
        )
        exposures_by_file = {
            file: result.exposures for file, result in zip(files, results, strict=True)
        }
        return EvaluationRun(
            score_clips(self.labels, exposures_by_file, self.scope.brands),
            [result.error for result in results if result.error],
            [warning for result in results for warning in result.warnings],
        )


def open_dataset(
    directory: Path, enrolled_brands: Collection[str], selected_brands: Sequence[str]
) -> ImageDataset | ClipDataset:
    """Load and validate the dataset in `directory`. If `selected_brands` is empty, score all."""

    def create_scope(media_directory: Path, suffixes: Collection[str]) -> DatasetScope:
        if not media_directory.is_dir():
            raise UsageError(f"{media_directory}: no such directory")
        files = list(find_files(media_directory, suffixes))
        return DatasetScope.from_files(media_directory, files, enrolled_brands, selected_brands)

    image_labels_path, clip_labels_path = directory / "labels.csv", directory / "presence.csv"
    if image_labels_path.exists() == clip_labels_path.exists():
        raise UsageError(
            f"{directory}: expected either images/ and labels.csv, or clips/ and presence.csv"
        )
    if image_labels_path.exists():
        scope = create_scope(directory / "images", IMAGE_SUFFIXES)
        return ImageDataset(scope, read_image_labels(image_labels_path, scope))
    scope = create_scope(directory / "clips", VIDEO_SUFFIXES)
    return ClipDataset(scope, read_clip_labels(clip_labels_path, scope))
