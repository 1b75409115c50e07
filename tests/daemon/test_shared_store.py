"""A running daemon shares its store, and its names for brands, with scans."""

from datetime import datetime, timedelta

import pytest

from monitor.config import Settings
from monitor.demo.logos import write_logos
from monitor.enrolment.catalog_loader import load_catalog
from tests.batch.archive import MAY, Archive
from tests.daemon.daemon_process import DaemonProcess
from tests.daemon.programme import PROGRAMME_DURATION_S
from tests.reports.queries import get_totals
from tests.support.scripted_frames import make_frame_results


def test_scan_beside_daemon_counts_overlap_once_under_stored_names(
    tmp_path, programme_video, file_source
):
    logos = write_logos(tmp_path / "logos", ["vorqa"])
    archive = Archive(tmp_path, load_catalog(logos, Settings()))
    archive.record_live("old", make_frame_results(0, 1, utc=MAY.timestamp()), ["vorqa"])
    archive.run_command("brands", "rename", "vorqa", "bank")
    archive.run_command("sources", "rename", "old", "tv")

    with DaemonProcess(tmp_path, logos, [file_source]) as daemon:
        daemon.wait_until(lambda: archive.export("start_utc", table="coverage")[1:])
        start_time = datetime.fromisoformat(archive.export("start_utc", table="coverage")[1][0])
        start_time -= timedelta(seconds=PROGRAMME_DURATION_S - 1)
        archive.scan(programme_video, start_time=start_time, channel_name="tv")
        daemon.wait_for_coverage("tv", 2)
        assert daemon.stop() == 0

    merged_s = get_totals(archive.data_dir, "watched_s", split="source")
    archive.run_command("sources", "unmerge", programme_video)
    live_s = get_totals(archive.data_dir, "watched_s", source=["tv"])
    assert merged_s.keys() == {("tv", "bank")}
    assert merged_s["tv", "bank"] - live_s["bank"] == pytest.approx(5, abs=0.5)
