"""Indexing of a live source, in extents of a fixed duration."""

from pathlib import Path

from monitor.arrays import BoolArray
from monitor.detection.catalog import Catalog
from monitor.exposures.source import Source
from monitor.features.quantization import QuantizedFeatures
from monitor.index.feature_sampler import FeatureSampler
from monitor.index.writer import IndexWriter
from monitor.records import Frame

EXTENT_DURATION_S = 300  # set by hand
# Merging runs in the worker that decodes the source. A full-size merge stalled that worker and
# needed about 250 MB.
_MAX_LIVE_SHARD_POSTINGS = 1_000_000


class LiveIndexer:
    """Samples the features of `source` and writes one shard every EXTENT_DURATION_S.

    A failed write raises OSError and loses only the current extent.
    """

    def __init__(self, data_dir: Path, catalog: Catalog, source: Source) -> None:
        self._source_key = source.key
        self._sampler = FeatureSampler(catalog.text_log_odds)
        self._writer = IndexWriter(data_dir, catalog.model_digest, _MAX_LIVE_SHARD_POSTINGS)
        self._interval_s: tuple[float, float] | None = None  # of the current extent

    def add_features(self, frame: Frame, features: QuantizedFeatures, tile_mask: BoolArray) -> None:
        """Add the `features` that were extracted from the tiles of `frame` in `tile_mask`."""
        self._sampler.add_features(frame, features, tile_mask)
        start_s = self._interval_s[0] if self._interval_s else frame.time_s
        self._interval_s = start_s, frame.time_s
        if frame.time_s - start_s >= EXTENT_DURATION_S:
            self.flush()

    def flush(self) -> None:
        """End the current extent, and write it unless it has no indexed frame."""
        interval_s, self._interval_s = self._interval_s, None
        if interval_s:
            batch = self._sampler.take_batch(self._source_key, *interval_s)
            if len(batch.frames):
                self._writer.add_batch(batch)
                self._writer.flush()
