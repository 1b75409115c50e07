"""Cumulative wall-clock time per pipeline stage."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class StageTimer:
    """Accumulates the elapsed seconds of each stage in `stage_seconds`, keyed by stage name."""

    def __init__(self) -> None:
        self.stage_seconds: dict[str, float] = {}

    @contextmanager
    def measure_stage(self, stage: str) -> Iterator[None]:
        """Add the duration of the `with` block to the total of `stage`."""
        start_s = time.perf_counter()
        yield
        elapsed_s = time.perf_counter() - start_s
        self.stage_seconds[stage] = self.stage_seconds.get(stage, 0.0) + elapsed_s
