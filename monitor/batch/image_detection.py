"""Detection in many images, using the process pool."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from monitor.detection.detector import Detector
from monitor.errors import InputError
from monitor.executors.process_pool import ProcessExecutor
from monitor.executors.tasks import Task, TaskContext, TaskFailure, run_jobs
from monitor.filesystem import find_files
from monitor.images.reader import IMAGE_SUFFIXES, read_image
from monitor.records import Detection

# Set by hand.
_MIN_IMAGES_PER_WORKER = 16  # fewer images do not amortize the startup time of a worker
_VISUALIZATION_JPEG_QUALITY = 92


@dataclass(slots=True)
class ImageDetectionJob:
    """A Job that detects logos in the image at `path`."""

    path: Path
    error: str | None = None
    detections: list[Detection] = field(default_factory=list)  # by descending confidence
    pending_tasks: deque[Task] = field(default_factory=deque)

    def handle_result(self, task: Task, result: Any) -> None:
        if isinstance(result, TaskFailure):
            self.error = result.format_message(str(self.path))
        else:
            self.detections = result


def create_detection_jobs(paths: Iterable[Path]) -> list[ImageDetectionJob]:
    """Create one job per distinct file in `paths`, searching directories recursively.

    A directory that has no images or cannot be listed yields a job with `error` set.
    """
    jobs_by_path: dict[Path, ImageDetectionJob] = {}
    for path in paths:
        try:
            image_paths = list(find_files(path, IMAGE_SUFFIXES)) if path.is_dir() else [path]
            if not image_paths:
                raise InputError(f"{path}: no images in this directory")
        except InputError as error:
            jobs_by_path[path] = ImageDetectionJob(path, str(error))
        else:
            for image_path in image_paths:
                jobs_by_path.setdefault(image_path.absolute(), ImageDetectionJob(image_path))
    return list(jobs_by_path.values())


def run_detection_jobs(
    jobs: Sequence[ImageDetectionJob],
    context: TaskContext,
    worker_count: int,
    visualization_prefixes: Mapping[Path, Path] | None = None,
) -> Iterator[ImageDetectionJob]:
    """Run `jobs` on up to `worker_count` processes and yield each finished job, in input order.

    `visualization_prefixes` maps an image's path to the path prefix of its `--explain` output.
    """
    worker_count = max(min(worker_count, len(jobs) // _MIN_IMAGES_PER_WORKER), 1)
    for job in jobs:
        if not job.error:
            prefix = (visualization_prefixes or {}).get(job.path)
            job.pending_tasks.append(_ImageDetectionTask(job.path, prefix))
    # With one worker, detection runs in this process, where the kernels use all CPU cores.
    executor = ProcessExecutor(context, worker_count, allow_inline=worker_count == 1)
    with closing(executor):
        yield from run_jobs(jobs, executor)


@dataclass(frozen=True, slots=True)
class _ImageDetectionTask:
    path: Path
    visualization_prefix: Path | None
    can_run_inline = True

    def __call__(self, context: TaskContext) -> list[Detection]:
        image = read_image(self.path)
        detector = Detector(context.catalog, context.settings)
        result = detector.detect_in_still_image(image)
        if self.visualization_prefix:
            from monitor.detection.visualization import draw_explanations

            for name, rgb in draw_explanations(detector, result, image).items():
                output_path = f"{self.visualization_prefix}.{name}.jpg"
                try:
                    Image.fromarray(rgb).save(output_path, quality=_VISUALIZATION_JPEG_QUALITY)
                except OSError as error:
                    raise InputError(
                        f"{self.path}: cannot save the --explain output ({error})"
                    ) from error
        return detector.to_detections(result)
