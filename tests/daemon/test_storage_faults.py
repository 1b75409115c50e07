"""The store after a supervisor crash, on a full disk and with a second daemon."""

import resource
import signal

import psutil
import pytest

from tests.daemon.daemon_process import DaemonProcess, find_free_port
from tests.daemon.faults import UdpStream
from tests.daemon.result_checks import assert_consistent_results, list_end_reasons, merge_contiguous
from tests.support.command import run_cli


def export_and_verify_results(daemon, source_name):
    exposures = daemon.export_records()[source_name]
    coverage = daemon.export_records("coverage")[source_name]
    assert_consistent_results(exposures, coverage, daemon.read_events())
    return exposures, coverage


def test_killed_supervisor_leaves_no_process_and_keeps_open_exposure(
    tmp_path, logo_directory, constant_logo_video
):
    # No sender connects, so this source's worker stays blocked in libsrt.
    idle_url = f"srt://127.0.0.1:{find_free_port()}?mode=listener"
    idle_source = {"name": "idle", "url": idle_url, "timeout_s": 300}
    with (
        UdpStream("tv", constant_logo_video, tmp_path) as stream,
        DaemonProcess(tmp_path, logo_directory, [stream.source_config, idle_source]) as daemon,
    ):
        daemon.wait_until(lambda: daemon.get_metric("exposure_seconds_total") > 3)
        assert "idle" in [process.cmdline()[-1] for process in daemon.list_descendants()]
        exposure_s_before_kill = daemon.get_metric("exposure_seconds_total")
        daemon.stop(signal.SIGKILL)
        [interrupted_exposure] = daemon.export_records()["tv"]
        assert interrupted_exposure["duration_s"] > exposure_s_before_kill - 1

        daemon.start()
        daemon.wait_until(lambda: daemon.get_metric("exposures_total"))
        assert daemon.stop() == 0
    (first_exposure, second_exposure), _ = export_and_verify_results(daemon, "tv")
    assert first_exposure == interrupted_exposure
    assert second_exposure["start_s"] > first_exposure["end_s"]
    assert list_end_reasons(daemon.read_events()) == ["crash", "shutdown"]
    assert daemon.export_records("gaps")["tv"][-1]["reason"] == "crash"


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="requires Linux")
def test_full_disk_is_reported_and_loses_no_results(tmp_path, logo_directory, programme_video):
    with (
        UdpStream("tv", programme_video, tmp_path) as stream,
        DaemonProcess(tmp_path, logo_directory, [stream.source_config]) as daemon,
    ):
        daemon.wait_for_coverage("tv")
        # A file size limit of 0 makes every write fail, like a full disk, and needs no privileges.
        supervisor = psutil.Process(daemon.process.pid)
        soft_limit, hard_limit = supervisor.rlimit(resource.RLIMIT_FSIZE)
        supervisor.rlimit(resource.RLIMIT_FSIZE, (0, hard_limit))
        daemon.wait_until(lambda: daemon.get_metric("store_writable") == 0)
        assert daemon.get_http_status("/readyz") == 503
        assert daemon.get_http_status("/healthz") == 200
        daemon.wait_for_coverage("tv", 7)
        assert "cannot store results" in daemon.log

        supervisor.rlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
        daemon.wait_until(lambda: daemon.get_http_status("/readyz") == 200)
        started_exposure_count = daemon.get_metric("exposures_total")
        daemon.wait_until(lambda: daemon.get_metric("outbox_depth") == 0)
        assert daemon.stop() == 0
    exposures, coverage = export_and_verify_results(daemon, "tv")
    assert len(exposures) >= started_exposure_count >= 2
    assert len(merge_contiguous(coverage)) == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="requires Linux")
def test_stop_on_full_disk_loses_no_results(tmp_path, logo_directory, constant_logo_video):
    with (
        UdpStream("tv", constant_logo_video, tmp_path) as stream,
        DaemonProcess(tmp_path, logo_directory, [stream.source_config]) as daemon,
    ):
        psutil.Process(daemon.process.pid).rlimit(resource.RLIMIT_FSIZE, (0, 0))
        daemon.wait_for_coverage("tv", 2)
        covered_s = daemon.get_covered_s("tv")
        assert daemon.stop() == 0
        daemon.start()
        daemon.wait_for_coverage("tv")
        assert daemon.stop() == 0
    _, coverage = export_and_verify_results(daemon, "tv")
    assert merge_contiguous(coverage)[0]["end_s"] >= covered_s
    assert daemon.export_records("gaps")["tv"][-1]["reason"] == "shutdown"
    assert "leaked" not in daemon.log


def test_second_daemon_on_same_data_dir_is_rejected(tmp_path, logo_directory, file_source):
    with DaemonProcess(tmp_path, logo_directory, [file_source]) as daemon:
        daemon.config["listen"] = f"127.0.0.1:{find_free_port()}"
        daemon.save_config()
        result = run_cli("run", "--config", daemon.config_path, expected_status=2)
        assert "in use by another" in result.stderr
        daemon.wait_for_coverage("tv")
