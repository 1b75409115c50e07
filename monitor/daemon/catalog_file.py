"""The file that all workers memory-map: the catalog, and an image for JIT warm-up."""

from pathlib import Path

import numpy as np

from monitor.arrays import UInt8Array
from monitor.config import Settings
from monitor.detection.catalog import Catalog
from monitor.detection.serialization import load_memory_mapped, save_for_mapping
from monitor.pipeline.frame_pipeline import FramePipeline
from monitor.records import Frame, YuvImage
from monitor.video.combing import warm_up_combing_detector

# Set by hand: one second of video, so that both detection and tracking run.
WARM_UP_FRAME_COUNT = 4
WARM_UP_FRAME_DURATION_S = 0.25


def save_catalog_file(path: Path, catalog: Catalog, warm_up_rgb: UInt8Array) -> None:
    """Write `catalog` and `warm_up_rgb`, a (height, width, 3) image of a logo, to `path`."""
    save_for_mapping(path, (catalog, warm_up_rgb))


def map_catalog(path: Path) -> Catalog:
    """Load the catalog from `path`, with its arrays memory-mapped and read-only."""
    catalog: Catalog = load_memory_mapped(path)[0]
    return catalog


def warm_up_jit(path: Path, settings: Settings) -> None:
    """Run the pipeline on the warm-up image in `path`, shifted by one pixel per frame.

    This compiles the Numba kernels, or loads them from the cache, before the first live frame.
    """
    catalog, warm_up_rgb = load_memory_mapped(path)
    pipeline = FramePipeline(catalog, settings, collect_evidence=True)
    for frame_index in range(WARM_UP_FRAME_COUNT):
        image = YuvImage.from_rgb(np.roll(warm_up_rgb, frame_index, axis=1))
        time_s = frame_index * WARM_UP_FRAME_DURATION_S
        pipeline.process_frame(Frame(time_s, WARM_UP_FRAME_DURATION_S, image))
    pipeline.flush()
    warm_up_combing_detector()
