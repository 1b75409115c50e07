"""Retention, the recovery file and outbox cursors, tested with scripted frame results."""

import logging
import random
import resource
import time

import pytest

from monitor.config import ExposureRules
from monitor.daemon import recovery_file
from monitor.daemon.buffered_writer import BufferedResultWriter
from monitor.daemon.config import DaemonConfig
from monitor.daemon.recovery_file import PendingResult
from monitor.daemon.retention import SECONDS_PER_DAY, apply_retention
from monitor.events.config import EventSettings, FileReceiverSettings
from monitor.events.dispatcher import EventDispatcher
from monitor.exposures.aggregator import ExposureAggregator
from monitor.exposures.segments import SegmentBuilder
from monitor.exposures.source import Source
from monitor.records import EvidenceImage, TrackedInstance
from monitor.store import retention
from monitor.store.core import open_writer
from monitor.store.coverage import CoverageScope, read_spans
from monitor.store.exposures import read_exposures
from monitor.store.sources import get_source_id
from tests.daemon.daemon_process import wait_until
from tests.reports.queries import export_records
from tests.support.scripted_frames import make_frame_result

LIVE_SOURCE, FILE_SOURCE = Source.from_live_name("tv"), Source("digest", "match.mp4")
SCOPE = CoverageScope(frozenset(["a"]), ExposureRules())
INSTANCE = TrackedInstance("a", 0.9, ((0, 0), (1, 0), (1, 1), (0, 1)), 1, 1, 1)


def make_pending_result(source, start_utc, visible_seconds, end_s, jpeg=b"j"):
    """Cover 0 to `end_s` with 1 s frames. The brand is in those that start at `visible_seconds`."""
    builder, aggregator = SegmentBuilder(), ExposureAggregator(source, SCOPE.rules)
    for time_s in range(end_s):
        is_visible = time_s in visible_seconds
        frame_result = make_frame_result(
            time_s,
            time_s + 1,
            instances=(INSTANCE,) if is_visible else (),
            utc=start_utc + time_s,
            evidence={"a": EvidenceImage(time_s, 1, jpeg)} if is_visible else None,
        )
        builder.add_results([frame_result])
    batch = builder.take_batch()
    events = aggregator.add_batch(batch) + aggregator.end_open_exposures()
    return PendingResult(source, SCOPE, batch, events)


def read_live_coverage_ms(store):
    return [(span.start_ms, span.end_ms) for span, _ in read_spans(store, LIVE_SOURCE)]


@pytest.fixture
def store(tmp_path):
    with open_writer(tmp_path / "data") as store:
        yield store


@pytest.fixture
def writer(store):
    return BufferedResultWriter(store, EventDispatcher(store, EventSettings()))


@pytest.fixture
def old_results(writer, caplog, monkeypatch):
    """Store three exposures per source. A cutoff of two days is inside the second one."""
    caplog.set_level(logging.INFO)
    monkeypatch.setattr("monitor.daemon.retention.BATCH_INTERVAL_S", 0)
    start_utc = time.time() - 2 * SECONDS_PER_DAY - 300
    visible_seconds = {*range(10, 20), *range(200, 800), 900}
    for source in (LIVE_SOURCE, FILE_SOURCE):
        writer.add_result(make_pending_result(source, start_utc, visible_seconds, 1000))
    writer.write_pending()


def apply_limits(store, **limits):
    sources = [{"name": "tv", "url": "udp://127.0.0.1:5000"}]
    apply_retention(
        DaemonConfig(logos=store.data_dir, data_dir=store.data_dir, sources=sources, **limits)
    )


def list_evidence_starts_s(store, source):
    return [
        start_ms / 1000
        for (start_ms,) in store.execute(
            "SELECT start_ms FROM evidence JOIN exposures ON id = exposure_id WHERE source_id = ?"
            " ORDER BY start_ms",
            [get_source_id(store, source)],
        )
    ]


@pytest.mark.usefixtures("old_results")
@pytest.mark.parametrize(
    ("limits", "expected_starts_s"),
    [
        ({}, [10, 200, 900]),
        ({"retention_days": 2}, [200, 900]),
        ({"max_evidence_gb": 1.5e-9}, [900]),  # each image has one byte
    ],
)
def test_bulk_data_limits_delete_evidence_and_keep_records(
    store, caplog, limits, expected_starts_s
):
    totals = export_records(store.data_dir, "totals")
    apply_limits(store, **limits)
    assert list_evidence_starts_s(store, LIVE_SOURCE) == expected_starts_s
    assert list_evidence_starts_s(store, FILE_SOURCE) == [10, 200, 900]
    assert export_records(store.data_dir, "totals") == totals
    assert (f"deleted {3 - len(expected_starts_s)} evidence images" in caplog.text) == bool(limits)


@pytest.mark.usefixtures("old_results")
def test_record_retention_logs_deletion_and_marks_time_as_expired(store, caplog):
    apply_limits(store, record_retention_days=2)
    assert [exposure.start_s for exposure in read_exposures(store, LIVE_SOURCE)] == [200, 900]
    assert len(read_exposures(store, FILE_SOURCE)) == 3
    assert "tv: deleted 1 exposures and 200.0 s of coverage" in caplog.text
    totals, *_ = export_records(store.data_dir, "totals", source=["tv"])
    columns = "seconds", "watched_s", "expired_s", "unwatched_s"
    assert [totals[column] for column in columns] == [601, 800, 200, 0]

    apply_limits(store, record_retention_days=1)
    [gap] = export_records(store.data_dir, "gaps")
    assert (gap["start_s"], gap["end_s"], gap["reason"]) == (0, 999.999, "expired")


def test_record_retention_proceeds_when_logo_is_permanently_visible(store, writer, monkeypatch):
    monkeypatch.setattr(retention, "MAX_CUTOFF_SHIFT_MS", 100_000)
    writer.add_result(make_pending_result(LIVE_SOURCE, 0, range(1000), 1000))
    writer.write_pending()
    retention.delete_expired_records(store, 300)
    assert read_live_coverage_ms(store) == [(300_000, 1_000_000)]
    assert store.query_scalar("SELECT min(start_ms) FROM traces") == 300_000


def close_on_full_disk(store, writer, jpeg=b"j"):
    """Buffer two exposures and close `writer` while no file can be written or extended."""
    writer.add_result(make_pending_result(LIVE_SOURCE, 1000, {1, 2, 5}, 8, jpeg))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        is_saved = writer.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert store.query_scalar("SELECT count(*) FROM spans") == 0
    return is_saved


@pytest.mark.parametrize(("jpeg_bytes", "expected_starts_s"), [(100, [1, 5]), (50_000, [])])
def test_results_saved_on_full_disk_are_stored_exactly_once(
    store, monkeypatch, jpeg_bytes, expected_starts_s
):
    monkeypatch.setattr(recovery_file, "RESERVED_BYTES", 10_000)
    dispatcher = EventDispatcher(store, EventSettings())
    jpeg = random.Random(0).randbytes(jpeg_bytes)
    assert close_on_full_disk(store, BufferedResultWriter(store, dispatcher), jpeg)
    path = store.data_dir / recovery_file.RECOVERY_FILE
    content = path.read_bytes()
    for _ in range(2):  # as if the daemon were killed before it had cleared the file
        path.write_bytes(content)
        BufferedResultWriter(store, dispatcher)
        assert read_live_coverage_ms(store) == [(0, 8000)]
        assert [exposure.duration_s for exposure in read_exposures(store, LIVE_SOURCE)] == [2, 1]
        assert list_evidence_starts_s(store, LIVE_SOURCE) == expected_starts_s
    assert set(store.execute("SELECT jpeg FROM evidence")) <= {(jpeg,)}


def test_loss_is_reported_if_recovery_file_is_too_small(store, monkeypatch, caplog):
    monkeypatch.setattr(recovery_file, "RESERVED_BYTES", 100)
    writer = BufferedResultWriter(store, EventDispatcher(store, EventSettings()))
    assert not close_on_full_disk(store, writer)
    assert "results were lost" in caplog.text


def test_corrupt_recovery_file_is_reported_and_kept(store, caplog):
    (store.data_dir / recovery_file.RECOVERY_FILE).write_bytes(b"corrupt" * 10)
    BufferedResultWriter(store, EventDispatcher(store, EventSettings()))
    assert "checksum mismatch" in caplog.text
    assert (store.data_dir / "recovery.corrupt").read_bytes() == b"corrupt" * 10


def test_outbox_keeps_event_until_delivered_to_every_receiver(store, tmp_path):
    (tmp_path / "failing").mkdir()  # a directory cannot be opened for appending
    healthy_receiver, failing_receiver = (
        FileReceiverSettings(name=name, path=tmp_path / name) for name in ("healthy", "failing")
    )
    dispatcher = EventDispatcher(store, EventSettings(files=(healthy_receiver, failing_receiver)))
    writer = BufferedResultWriter(store, dispatcher)
    writer.add_result(make_pending_result(LIVE_SOURCE, time.time(), {1, 2, 5}, 8))

    def count_outbox_rows_after_delivery(receiver_name):
        writer.write_pending()
        dispatcher.dispatch_events()
        worker = dispatcher.delivery_workers[receiver_name]
        wait_until(lambda: not dispatcher.count_pending_events(worker), poll_interval_s=0.05)
        writer.write_pending()
        return store.query_scalar("SELECT count(*) FROM outbox")

    assert count_outbox_rows_after_delivery("healthy") == 4
    fixed_receiver = FileReceiverSettings(name="failing", path=tmp_path / "fixed")
    dispatcher.apply_settings(EventSettings(files=(healthy_receiver, fixed_receiver)))
    assert count_outbox_rows_after_delivery("failing") == 0
    assert (tmp_path / "fixed").read_text() == (tmp_path / "healthy").read_text()
    dispatcher.close()
