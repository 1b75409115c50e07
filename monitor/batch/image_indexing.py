"""The job that adds one image to the index."""

import hashlib
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monitor.batch.inputs import ScanInput
from monitor.batch.scan_job import ScanSession
from monitor.detection.detector import Detector
from monitor.executors.tasks import Task, TaskContext, TaskFailure
from monitor.images.reader import read_image
from monitor.index.postings import PostingBatch
from monitor.store.indexed_images import IndexedImage, save_indexed_image

_IMAGE_KEY_PREFIX = "still:"  # persisted in the store and in shards


class ImageIndexingJob:
    """A Job that indexes an image, unless an image with the same content is already indexed."""

    def __init__(self, scan_input: ScanInput, session: ScanSession) -> None:
        self.scan_input = scan_input
        self.pending_tasks: deque[Task] = deque()
        self.error = scan_input.error
        self._session = session
        if self.error:
            return
        if not session.options.build_index:
            self.error = f"{scan_input.name}: is an image; use `detect`, or add --index"
            return
        path = Path(scan_input.location)
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        except OSError as error:
            self.error = f"{scan_input.name}: cannot be read ({error.strerror})"
        else:
            self._image_key = _IMAGE_KEY_PREFIX + digest
            if session.is_indexing_needed(self._image_key, 0, 0):
                self.pending_tasks.append(_ImageIndexingTask(path, self._image_key))

    def handle_result(self, task: Task, result: Any) -> None:
        if isinstance(result, TaskFailure):
            self.error = result.format_message(self.scan_input.name)
        else:
            self._session.add_to_index(result)

    def close(self) -> None:
        """Report the job's progress and, unless it failed, record the image in the store."""
        self._session.on_progress(self.scan_input.progress_weight)
        if not self.error:
            image = IndexedImage(self._image_key, self.scan_input.name, self.scan_input.location)
            save_indexed_image(self._session.store, image)


@dataclass(frozen=True, slots=True)
class _ImageIndexingTask:
    path: Path
    image_key: str
    can_run_inline = True

    def __call__(self, context: TaskContext) -> PostingBatch:
        detector = Detector(context.catalog, context.settings)
        features, image_size = detector.extract_still_image_features(read_image(self.path))
        frame_batch = PostingBatch.from_features(features, *image_size)
        return PostingBatch.from_frame_batches(self.image_key, 0, 0, [frame_batch])
