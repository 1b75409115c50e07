"""Random sequences of operations give the totals of a simple model of what aired.

The model is two sets of whole seconds: those that were analysed and those that were rejected.
Files are really written, probed and scanned. The daemon's recorder and writer run in-process on
scripted frames, so that it can be killed at a known position.
"""

import random
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest

from monitor.config import ExposureRules
from monitor.daemon.buffered_writer import BufferedResultWriter
from monitor.daemon.gap_tracker import GapTracker
from monitor.daemon.messages import WorkerReport
from monitor.daemon.metrics import DaemonMetrics
from monitor.daemon.source_recorder import SourceRecorder
from monitor.events.config import EventSettings
from monitor.events.dispatcher import EventDispatcher
from monitor.exposures.gaps import GapReason
from monitor.store.core import open_reader, open_writer
from monitor.store.coverage import CoverageScope
from monitor.store.database import Database
from monitor.store.exposures import read_exposures
from monitor.store.sources import read_sources, resolve_live_source
from tests.batch.archive import JUNE, MAY, write_prefix
from tests.support.scripted_frames import build_segment_batch, make_frame_results, make_instance
from tests.video.variants import run_ffmpeg

STEP_COUNT = 50
VIDEO_DURATION_S = 8
VERSION_DURATIONS_S = (4, 6, VIDEO_DURATION_S)
FILE_NAMES = ("capture.ts", "rec.part.ts", "rec.ts", "copy.mkv")
# The seconds of each video in which its brand is visible. The channel loops the first from MAY.
VISIBLE_SECONDS = {"vorqa": {1, 2, 5, 6}, "brizmo": {2, 3, 4, 5, 6, 7}}
assert all(time.timestamp() % VIDEO_DURATION_S == 0 for time in (MAY, JUNE))


@dataclass(frozen=True)
class Recording:
    """The first `duration_s` of an airing of the video that shows `brand`."""

    brand: str
    start_time: datetime | None
    channel_name: str | None
    duration_s: int = VIDEO_DURATION_S

    def list_seconds(self):
        """Return its seconds in POSIX time, or from 0 if it is undated."""
        start_s = round(self.start_time.timestamp()) if self.start_time else 0
        return set(range(start_s, start_s + self.duration_s))


AIRINGS = [
    *(Recording("vorqa", MAY + timedelta(seconds=start_s), "tv") for start_s in (0, 8, 24)),
    Recording("vorqa", JUNE, None),
    Recording("brizmo", None, None),
]


def get_visible_brand(second):
    brand = "brizmo" if second < VIDEO_DURATION_S else "vorqa"
    return brand if second % VIDEO_DURATION_S in VISIBLE_SECONDS[brand] else None


class SimulatedKill(BaseException):
    """Raised by every SQL statement once a process counts as killed."""


class Simulation:
    """Applies each operation to an Archive and to the model."""

    def __init__(self, archive, videos, directory, seed):
        self.archive, self.videos, self.directory = archive, videos, directory
        self.rng = random.Random(seed)
        self.files: dict[Path, Recording] = {}
        self.covered_seconds, self.rejected_seconds, self.buffered_seconds = set(), set(), set()
        self.now_s = round(MAY.timestamp()) + self.rng.randrange(4)
        self._start_daemon()

    def close(self):
        self.dispatcher.close()
        self.store.close()

    def compute_expected(self):
        """Return the model's visible (brand, second) pairs and covered seconds."""
        counted_seconds = self.covered_seconds - self.rejected_seconds
        visible = [(get_visible_brand(second), second) for second in counted_seconds]
        return sorted(pair for pair in visible if pair[0]), sorted(self.covered_seconds)

    def export_actual(self):
        """Return the same from the exports. A second that is counted twice is listed twice."""
        times = "start_s", "start_utc", "duration_s"

        def list_seconds(start_s, start_utc, duration_s):
            start_s = datetime.fromisoformat(start_utc).timestamp() if start_utc else start_s
            assert start_s % 1 == duration_s % 1 == 0
            return range(int(start_s), int(start_s + duration_s))

        exposures = self.archive.export("brand", *times)
        visible = [(brand, second) for brand, *row in exposures for second in list_seconds(*row)]
        coverage = self.archive.export(*times, table="coverage")
        assert sum(self.archive.get_seconds().values()) == len(visible)
        return sorted(visible), sorted(second for row in coverage for second in list_seconds(*row))

    def record_file(self):
        """Write a new recording, possibly over another file."""
        duration_s = self.rng.choice(VERSION_DURATIONS_S)
        self._write_file(self._choose_path(), self.rng.choice(AIRINGS), duration_s)

    def scan_file(self):
        path, recording = self._choose_file()
        self.archive.scan(
            path, start_time=recording.start_time, channel_name=recording.channel_name
        )
        self.covered_seconds |= recording.list_seconds()

    def kill_scan(self):
        """Kill a scan at a random SQL statement. It must store all of its results or none."""
        path, recording = self._choose_file()
        execute, statement_numbers, kill_number = Database.execute, count(), self.rng.randrange(150)

        def execute_until_killed(*arguments):
            if next(statement_numbers) >= kill_number:
                raise SimulatedKill
            return execute(*arguments)

        with patch.object(Database, "execute", execute_until_killed), suppress(SimulatedKill):
            options = {"start_time": recording.start_time, "channel_name": recording.channel_name}
            self.archive.scan(path, **options)
        if self.export_actual() != self.compute_expected():
            self.covered_seconds |= recording.list_seconds()

    def copy_file(self):
        """Copy a file, remuxing it if the suffixes differ."""
        _, recording = self._choose_file()
        self._write_file(self._choose_path(), recording, recording.duration_s)

    def rename_file(self):
        path, _ = self._choose_file()
        new_path = path.rename(self._choose_path().with_suffix(path.suffix))
        self.files[new_path] = self.files.pop(path)

    def grow_file(self):
        path, recording = self._choose_file()
        self._write_file(path, recording, min(recording.duration_s + 2, VIDEO_DURATION_S))

    def truncate_file(self):
        path, recording = self._choose_file()
        self._write_file(path, recording, min(VERSION_DURATIONS_S))

    def reject_second(self):
        """Reject the first second of any stored exposure, as the review page lists them."""
        with open_reader(self.archive.data_dir) as store:
            sources = read_sources(store).values()
            rows = [(source, item) for source in sources for item in read_exposures(store, source)]
        if rows:
            source, exposure = self.rng.choice(rows)
            start_s = round(exposure.start_s)
            self.archive.reject(source, exposure.brand, start_s, start_s + 1)
            start_utc = exposure.start_utc
            self.rejected_seconds.add(round(start_utc.timestamp()) if start_utc else start_s)

    def advance_daemon(self):
        """Analyse the next seconds of the channel, and usually store the buffered results."""
        for second in range(self.now_s, self.now_s + self.rng.randint(1, 3)):
            position = self.recorder.resume_position
            origin_s = round(position.utc - position.time_s) if position else second
            instances = [make_instance(brand) for brand in [get_visible_brand(second)] if brand]
            start_s, self.now_s = second - origin_s, second + 1
            frames = make_frame_results(
                start_s, start_s + 1, *instances, utc=origin_s, frame_rate=5
            )
            self.recorder.record_report(WorkerReport(build_segment_batch(frames), is_up=True))
            self.buffered_seconds.add(second)
        if self.rng.random() < 0.7:
            self.writer.write_pending()
            self.covered_seconds |= self.buffered_seconds

    def restart_daemon(self):
        self.recorder.record_source_down(GapReason.SHUTDOWN)
        assert self.writer.close()
        self.covered_seconds |= self.buffered_seconds
        self.kill_daemon()

    def kill_daemon(self):
        self.close()
        self.buffered_seconds.clear()
        self.now_s += self.rng.randint(1, 3)
        self._start_daemon()

    def _start_daemon(self):
        self.store = store = open_writer(self.archive.data_dir, is_daemon=True)
        self.dispatcher = EventDispatcher(store, EventSettings())
        self.writer = BufferedResultWriter(store, self.dispatcher)
        source = resolve_live_source(store, "tv")
        scope = CoverageScope(frozenset(self.archive.catalog.brands), ExposureRules())
        gap_tracker = GapTracker.from_store(store, source, lambda: self.now_s)
        self.recorder = SourceRecorder(source, scope, gap_tracker, self.writer, DaemonMetrics())

    def _choose_path(self):
        return self.directory / self.rng.choice(FILE_NAMES)

    def _choose_file(self):
        if not self.files:
            self.record_file()
        return self.rng.choice(list(self.files.items()))

    def _write_file(self, path, recording, duration_s):
        version_path = self.directory / f"{recording.brand}-{duration_s}{path.suffix}.version"
        if not version_path.exists():
            prefix = write_prefix(
                self.videos[recording.brand], self.directory / "prefix", duration_s
            )
            if path.suffix == ".ts":
                prefix.rename(version_path)
            else:
                run_ffmpeg(prefix, "-c copy -f matroska", version_path)
        path.write_bytes(version_path.read_bytes())
        self.files[path] = replace(recording, duration_s=duration_s)


OPERATION_WEIGHTS = {
    Simulation.scan_file: 8,
    Simulation.record_file: 3,
    Simulation.advance_daemon: 4,
    Simulation.reject_second: 2,
    Simulation.grow_file: 2,
    Simulation.kill_scan: 2,
    Simulation.copy_file: 1,
    Simulation.rename_file: 1,
    Simulation.truncate_file: 1,
    Simulation.restart_daemon: 1,
    Simulation.kill_daemon: 1,
}


@pytest.mark.parametrize("seed", range(8))
def test_exports_equal_model_after_every_operation(
    seed, archive, recording, other_recording, tmp_path
):
    videos = {"vorqa": recording, "brizmo": other_recording}
    with closing(Simulation(archive, videos, tmp_path, seed)) as simulation:
        history = []
        operations, weights = zip(*OPERATION_WEIGHTS.items(), strict=True)
        for operation in simulation.rng.choices(operations, weights, k=STEP_COUNT):
            history.append(operation.__name__)
            operation(simulation)
            assert simulation.export_actual() == simulation.compute_expected(), history
        assert simulation.covered_seconds
