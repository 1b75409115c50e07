"""Files played as live sources, for which the expected times are known exactly."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from monitor.demo.clip import Board
from tests.daemon.daemon_process import DaemonProcess
from tests.daemon.external_services import run_ffmpeg
from tests.daemon.programme import PROGRAMME, PROGRAMME_DURATION_S
from tests.daemon.result_checks import (
    filter_by_source,
    get_duration_s,
    list_end_reasons,
    merge_contiguous,
)
from tests.support.command import parse_json_lines, run_cli


@pytest.fixture(scope="module")
def playback_results(tmp_path_factory, logo_directory, programme_video):
    directory = tmp_path_factory.mktemp("files")
    clip = replace(PROGRAMME, boards=[Board("vorqa", width=0.6)], duration_s=2, pan_speed=0.2)
    clip.write_video(directory / "panning.mp4")
    # The result has 1 s of motion, a 5 s freeze frame, and 1 s of motion.
    freeze_options = ["-vf", "loop=125:1:25,setpts=N/25/TB", "-qp", "0", "-preset", "ultrafast"]
    run_ffmpeg("-i", "panning.mp4", *freeze_options, "paused.mp4", cwd=directory)
    sources = [
        {"name": "paused", "url": "paused.mp4", "frozen_after_s": 2},
        {"name": "interrupted", "url": str(programme_video)},
    ]
    with DaemonProcess(directory, logo_directory, sources, index=True) as daemon:
        daemon.wait_until(lambda: daemon.get_covered_s("interrupted"), poll_interval_s=0.05)
        daemon.find_worker("interrupted").kill()
        daemon.wait_until(lambda: daemon.log.count("played to its end") == 2)
    return SimpleNamespace(
        data_dir=daemon.data_dir,
        log=daemon.log,
        events=daemon.read_events(),
        gaps=daemon.export_records("gaps"),
        exposures=daemon.export_records(),
        coverage=daemon.export_records("coverage"),
    )


def test_frozen_video_creates_coverage_gap(playback_results):
    coverage = merge_contiguous(playback_results.coverage["paused"])
    for records in coverage, playback_results.exposures["paused"]:
        boundaries_s = [record[key] for record in records for key in ("start_s", "end_s")]
        assert boundaries_s == pytest.approx([0, 1, 6, 7], abs=0.2)
    assert "frozen" in playback_results.log
    assert [gap["reason"] for gap in playback_results.gaps["paused"]] == ["frozen"]
    events = filter_by_source(playback_results.events, "paused")
    assert list_end_reasons(events) == ["frozen", "source_ended"]


def test_restarted_worker_resumes_file_without_replaying_it(playback_results):
    covered_s = sum(map(get_duration_s, playback_results.coverage["interrupted"]))
    assert covered_s == pytest.approx(PROGRAMME_DURATION_S, abs=0.003)


def test_search_finds_logo_in_indexed_live_source(playback_results, logo_directory):
    data_dir = playback_results.data_dir
    result = run_cli("search", "--logos", logo_directory, "--data-dir", data_dir, "--json")
    matches = {(record["source"], record["brand"]) for record in parse_json_lines(result.stdout)}
    assert ("paused", "vorqa") in matches
