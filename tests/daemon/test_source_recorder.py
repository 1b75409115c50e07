"""Gaps, events and reports of a live source, from scripted worker reports and a fake clock."""

import json
import random
from dataclasses import replace
from itertools import pairwise

import pytest

from monitor.config import ExposureRules
from monitor.daemon.buffered_writer import BufferedResultWriter
from monitor.daemon.gap_tracker import GapTracker
from monitor.daemon.messages import WorkerReport
from monitor.daemon.metrics import DaemonMetrics
from monitor.daemon.source_recorder import SourceRecorder
from monitor.events.config import EventSettings, FileReceiverSettings
from monitor.events.dispatcher import EventDispatcher
from monitor.exposures.gaps import GapReason
from monitor.exposures.source import Source
from monitor.reports.query import ReportQuery
from monitor.reports.rendering.html import write_report
from monitor.store.core import open_writer
from monitor.store.coverage import CoverageScope
from tests.reports.queries import export_records
from tests.support.scripted_frames import build_segment_batch, make_frame_results, make_instance

START_UTC = 1_780_000_000
SCOPE = CoverageScope(frozenset(["acme"]), ExposureRules())


class ScriptedSource:
    """Simulates a worker and the clock for the source `name`."""

    def __init__(self, store, name="tv"):
        self.store, self.source, self.utc = store, Source.from_live_name(name), START_UTC
        receiver = FileReceiverSettings(name="file", path=store.data_dir / "events.jsonl")
        self.dispatcher = EventDispatcher(store, EventSettings(files=(receiver,)))
        self.start_daemon()

    def start_daemon(self):
        self.writer, self.metrics = (
            BufferedResultWriter(self.store, self.dispatcher),
            DaemonMetrics(),
        )
        tracker = GapTracker.from_store(self.store, self.source, lambda: self.utc)
        self.recorder = SourceRecorder(self.source, SCOPE, tracker, self.writer, self.metrics)
        self.writer.write_pending()

    def play_video(self, duration_s, *brands, is_frozen=False, is_degraded=False, reason=None):
        position = self.recorder.resume_position
        start_s = position.time_s + self.utc - position.utc if position else 0
        results = make_frame_results(
            start_s,
            start_s + duration_s,
            *map(make_instance, brands),
            utc=self.utc - start_s,
            frame_rate=1,
        )
        batch = build_segment_batch(
            replace(
                result, is_frozen=is_frozen, frame=replace(result.frame, is_degraded=is_degraded)
            )
            for result in results
        )
        self.utc += duration_s
        resume_reasons = {round(1000 * start_s): reason} if reason else {}
        self.recorder.record_report(
            WorkerReport(batch, is_up=True, is_frozen=is_frozen, resume_reasons=resume_reasons)
        )
        self.writer.write_pending()

    def simulate_outage(self, duration_s, reason=GapReason.SOURCE_LOST):
        for step_s in (0, duration_s):
            self.utc += step_s
            self.recorder.record_source_down(reason)
        self.writer.write_pending()

    def read_gaps(self, **options):
        records = export_records(self.store.data_dir, "gaps", **options)
        return [(gap["start_s"], gap["end_s"], gap["reason"]) for gap in records]

    def read_events(self):
        """Return the kind and the reason of each event in the outbox, except updates."""
        events = (json.loads(text) for (text,) in self.store.execute("SELECT event FROM outbox"))
        return [
            (
                event["type"].rpartition(".")[2],
                event["data"].get("reason", event["data"].get("end_reason")),
            )
            for event in events
            if not event["type"].endswith("update")
        ]

    def render_report(self, **query):
        path = self.store.data_dir / "report.html"
        write_report(self.store.data_dir, path, ReportQuery(**query))
        return path.read_text()


@pytest.fixture
def feed(tmp_path):
    with open_writer(tmp_path) as store:
        feed = ScriptedSource(store)
        yield feed
        feed.dispatcher.close()


def test_first_connection_is_not_a_gap(feed):
    feed.utc += 3
    feed.recorder.record_report(WorkerReport())
    feed.writer.write_pending()
    assert feed.read_gaps() == [(None, None, "starting")]
    feed.play_video(10)
    feed.simulate_outage(100, GapReason.SHUTDOWN)
    assert feed.read_gaps() == []
    assert "no coverage gaps" in feed.render_report()


def test_feed_that_is_still_down_is_reported_up_to_the_present(feed):
    feed.play_video(10, "acme")
    feed.simulate_outage(50)
    assert feed.read_gaps() == [(10, 60, "source_lost")]
    html = feed.render_report()
    assert "50 s not covered" in html
    assert "no coverage gaps" not in html


def test_feed_without_frames_is_reported_and_keeps_its_gap_when_frames_arrive(feed):
    feed.simulate_outage(40)
    [gap] = export_records(feed.store.data_dir, "gaps")
    assert (gap["source"], gap["start_s"], gap["duration_s"]) == ("tv", None, 40)
    assert "0 s covered, 40 s not covered" in feed.render_report()
    feed.play_video(10)
    assert export_records(feed.store.data_dir, "gaps") == [gap | {"start_s": -40, "end_s": 0}]


def test_outage_estimate_is_truncated_when_buffered_video_arrives(feed):
    feed.play_video(10)
    feed.simulate_outage(20)
    feed.utc -= 6  # the playlist still holds the last 6 s
    feed.play_video(2)
    assert feed.read_gaps() == [(10, 24, "source_lost")]


def test_events_have_reasons(feed):
    feed.play_video(2, "acme")
    feed.play_video(2)
    feed.play_video(2, "acme")
    feed.simulate_outage(5)
    feed.play_video(2, "acme")
    feed.play_video(30, "acme", is_frozen=True)
    feed.play_video(2, "acme")
    feed.simulate_outage(0, GapReason.SHUTDOWN)
    assert feed.read_events() == [
        ("up", None),
        *[("start", None), ("end", "left_screen")],
        *[("start", None), ("end", "source_lost"), ("down", "source_lost"), ("up", None)],
        *[("start", None), ("end", "frozen")],
        *[("start", None), ("end", "shutdown"), ("down", "shutdown")],
    ]


def test_degraded_time_is_shown_and_does_not_split_exposure(feed):
    for is_degraded in (False, True, False):
        feed.play_video(4, "acme", is_degraded=is_degraded)
    data_dir = feed.store.data_dir
    coverage = export_records(data_dir, "coverage")
    assert [(span["start_s"], span["degraded"]) for span in coverage] == [
        (0, False),
        (4, True),
        (8, False),
    ]
    totals, *_ = export_records(data_dir, "totals")
    assert (totals["exposures"], totals["watched_s"], totals["degraded_s"]) == (1, 12, 4)
    assert "12 s covered, 4 s degraded" in feed.render_report()
    name = "logo_monitor_degraded_seconds_total"
    assert feed.metrics.registry.get_sample_value(name, {"source": "tv"}) == 4


def test_time_before_enrolment_is_a_gap_of_that_brand(feed):
    feed.play_video(30, "acme")
    feed.recorder.set_scope(replace(SCOPE, brands=frozenset(["acme", "late"])))
    feed.play_video(10, "acme")
    [gap] = export_records(feed.store.data_dir, "gaps")
    assert (gap["end_s"], gap["reason"], gap["brands"]) == (30, "not_enrolled", ["late"])
    assert feed.read_gaps(brand=["acme"]) == []
    hatched_rectangle = '<rect class="coverage-gap" x="0.0%" width="75.0%"'
    assert hatched_rectangle in feed.render_report()
    html = feed.render_report(brands=("late",))
    assert hatched_rectangle in html
    assert "10 s covered, 30 s not covered" in html


@pytest.mark.parametrize("seed", range(8))
def test_every_second_has_reason_of_scripted_cause(feed, seed):
    rng, expected_labels = random.Random(seed), []
    for action in rng.choices(
        ["video", "frozen", "source_lost", "overload", "shutdown", "crash"], k=25
    ):
        duration_s = rng.randint(1, 5)
        if action == "overload" and expected_labels[-1:] != ["video"]:
            continue
        if action in ("video", "frozen"):
            feed.play_video(duration_s, is_frozen=action == "frozen")
        elif action == "source_lost":
            feed.simulate_outage(duration_s)
        elif action == "overload":
            feed.utc += duration_s
        else:
            if action == "shutdown":
                feed.simulate_outage(0, GapReason.SHUTDOWN)
            feed.utc += duration_s
            feed.start_daemon()
        expected_labels += [action] * duration_s
        if action == "overload":
            feed.play_video(1, reason=GapReason.OVERLOAD)
            expected_labels.append("video")
        elif action in ("shutdown", "crash"):
            feed.simulate_outage(1)
            expected_labels.append("source_lost")
    records = sorted(
        (
            record
            for table in ("coverage", "gaps")
            for record in export_records(feed.store.data_dir, table)
        ),
        key=lambda record: record["start_s"],
    )
    assert all(first["end_utc"] == second["start_utc"] for first, second in pairwise(records))
    labels = [
        record.get("reason", "video")
        for record in records
        for _ in range(round(record["duration_s"]))
    ]
    assert labels == expected_labels
