"""A recent full-resolution frame of each live source, from which the review page crops logos."""

import hashlib
from pathlib import Path

import cv2

from monitor.filesystem import open_atomic_writer
from monitor.records import YuvImage

# Set by hand.
SNAPSHOT_INTERVAL_S = 10
_JPEG_QUALITY = 92


def get_snapshot_path(data_dir: Path, source_name: str) -> Path:
    """Return the snapshot's path. The name is hashed, as it need not be a valid file name."""
    return data_dir / "snapshots" / f"{hashlib.sha256(source_name.encode()).hexdigest()[:16]}.jpg"


def encode_jpeg(image: YuvImage) -> bytes:
    bgr = cv2.cvtColor(image.to_rgb(), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def save_snapshot(data_dir: Path, source_name: str, image: YuvImage) -> None:
    """Atomically replace the snapshot of a live source. Raise OSError if it cannot be written."""
    path = get_snapshot_path(data_dir, source_name)
    path.parent.mkdir(exist_ok=True)
    jpeg = encode_jpeg(image)
    with open_atomic_writer(path) as file:
        file.write(jpeg)
