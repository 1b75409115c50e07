"""Changes to the configuration and the logos while the daemon runs."""

import shutil

from monitor.demo.logos import write_logos
from tests.daemon.daemon_process import DaemonProcess
from tests.daemon.faults import UdpStream
from tests.daemon.result_checks import assert_consistent_results, filter_by_source, merge_contiguous


def test_reload_applies_valid_changes_without_gap_and_rejects_invalid_ones(
    tmp_path, programme_video, file_source
):
    logo_directory = write_logos(tmp_path / "logos", ["vorqa"])
    with (
        UdpStream("unchanged", programme_video, tmp_path) as stream,
        DaemonProcess(tmp_path, logo_directory, [stream.source_config]) as daemon,
    ):
        daemon.wait_for_coverage("unchanged")
        original_worker = daemon.find_worker("unchanged")

        # A new logo is picked up without a signal.
        write_logos(logo_directory, ["brizmo"])
        daemon.wait_until(lambda: daemon.get_metric("exposures_total", brand="brizmo"))

        # A misspelled key is rejected.
        daemon.config["sorces"] = []
        daemon.reload_config()
        daemon.wait_until(lambda: daemon.get_metric("reload_successful") == 0)
        assert "did you mean sources?" in daemon.log

        # New sources and settings are applied.
        del daemon.config["sorces"]
        upper_half = [0, 0, 1, 0.5]
        daemon.config["sources"] += [
            {**file_source, "name": "one-brand", "brands": ["vorqa"]},
            {**file_source, "name": "masked", "ignore": [upper_half]},
        ]
        daemon.config["min_confidence"] = 0.6
        daemon.reload_config()
        daemon.wait_until(lambda: daemon.get_metric("reload_successful") == 1)

        # A corrupt logo is rejected, and a worker restarts even without the logo directory.
        [logo_path] = logo_directory.glob("vorqa.*")
        logo_path.write_bytes(b"corrupt image")
        daemon.wait_until(lambda: daemon.get_metric("reload_successful") == 0)
        shutil.rmtree(logo_directory)
        daemon.find_worker("one-brand").kill()
        daemon.wait_until(lambda: daemon.get_metric("worker_restarts_total", source="one-brand"))
        for name in ("one-brand", "masked"):
            daemon.wait_until(lambda name=name: daemon.get_metric("exposures_total", source=name))
        daemon.wait_for_coverage("one-brand", 5)

        assert daemon.find_worker("unchanged") == original_worker
        assert daemon.stop() == 0
    exposures, coverage = daemon.export_records(), daemon.export_records("coverage")
    assert len(merge_contiguous(coverage["unchanged"])) == 1
    events = filter_by_source(daemon.read_events(), "unchanged")
    assert_consistent_results(exposures["unchanged"], coverage["unchanged"], events)
    assert {exposure["brand"] for exposure in exposures["one-brand"]} == {"vorqa"}
    assert {exposure["brand"] for exposure in exposures["masked"]} == {"brizmo"}


def test_new_exposure_rules_end_open_exposure_in_events_and_exports(
    tmp_path, logo_directory, constant_logo_video
):
    with (
        UdpStream("tv", constant_logo_video, tmp_path) as stream,
        DaemonProcess(tmp_path, logo_directory, [stream.source_config]) as daemon,
    ):
        daemon.wait_until(lambda: daemon.get_metric("exposures_total") == 1)
        daemon.config["exposures"] = {"min_duration_s": 1}
        daemon.reload_config()
        daemon.wait_until(lambda: daemon.get_metric("exposures_total") == 2)
    exposures, coverage = daemon.export_records(), daemon.export_records("coverage")
    assert_consistent_results(exposures["tv"], coverage["tv"], daemon.read_events())
