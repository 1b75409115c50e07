"""End-to-end tests of the `scan` command."""

import os
import shutil
import subprocess
from functools import partial

import av
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.command import parse_json_lines, run_cli
from tests.support.programs import require_program
from tests.video.variants import VARIANTS, X264, make_variant, run_ffmpeg

TIME_TOLERANCE_S = 0.081  # two frames at 25 fps


def get_intervals(records):
    return [(record["brand"], record["start_s"], record["end_s"]) for record in records]


def approximate_intervals(intervals):
    approximate = partial(pytest.approx, abs=TIME_TOLERANCE_S)
    return [
        (brand, approximate(start_s), approximate(end_s)) for brand, start_s, end_s in intervals
    ]


@pytest.fixture(scope="module")
def run_scan(logo_directory, catalog):
    return partial(run_cli, "scan", "--logos", logo_directory)


@pytest.fixture(scope="module")
def records_by_file_name(run_scan, clip_file):
    """Scan the original clip and each of its container and codec variants."""
    paths = [clip_file, *(make_variant(variant, clip_file) for variant in VARIANTS)]
    records = parse_json_lines(run_scan(*paths, "--json").stdout)
    return {
        path.name: [record for record in records if record["source"] == str(path)] for path in paths
    }


def test_exposures_of_original_clip_match_ground_truth(records_by_file_name, clip):
    expected = approximate_intervals(clip.get_ground_truth())

    assert get_intervals(records_by_file_name["clip.mp4"]) == expected


@pytest.mark.parametrize("variant", VARIANTS)
def test_exposures_of_variant_match_original_clip(variant, records_by_file_name):
    records, expected_records = records_by_file_name[variant], records_by_file_name["clip.mp4"]

    assert get_intervals(records) == approximate_intervals(get_intervals(expected_records))
    assert [record["screen_share"] for record in records] == pytest.approx(
        [record["screen_share"] for record in expected_records], rel=0.1
    )


def test_invalid_inputs_are_reported_and_other_inputs_are_scanned(run_scan, clip_file, tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    shutil.copy(clip_file, tmp_path / os.fsdecode(b"caf\xe9.mp4"))
    metrics_path = tmp_path / "scan.prom"
    options = "--files-from", "-", "--textfile", metrics_path

    process = run_scan(tmp_path, *options, input="missing.ts\n", expected_status=1)

    first, second = [line for line in process.stderr.splitlines() if line.startswith("error")]
    assert "a.mp4: not a video" in first
    assert "missing.ts: No such file" in second
    assert "vorqa" in process.stdout
    samples = {
        (sample.name.removeprefix("logo_monitor_batch_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(metrics_path.read_text())
        for sample in family.samples
    }
    assert samples["exposure_seconds", "brizmo"] == pytest.approx(2.4, abs=0.1)
    assert samples["exposure_seconds", "kelvaq"] == 0
    assert (samples["inputs", "done"], samples["inputs", "failed"]) == (1, 2)
    lint_command = [require_program("promtool"), "check", "metrics"]
    subprocess.run(lint_command, input=metrics_path.read_bytes(), check=True)


def test_start_time_sets_utc_times_and_requires_time_zone(run_scan, clip_file):
    process = run_scan(clip_file, "--json", "--start-time", "2026-05-30 19:00+02:00")
    record = parse_json_lines(process.stdout)[0]
    assert record["start_utc"] == f"2026-05-30T17:00:{record['start_s']:06.3f}Z"

    process = run_scan(clip_file, "--start-time", "2026-05-30T19:00", expected_status=2)
    assert "time zone" in process.stderr


def test_truncated_file_gives_warning_and_partial_coverage(run_scan, clip_file, tmp_path):
    path, data_dir = run_ffmpeg(clip_file, X264, tmp_path / "a.mkv"), tmp_path / "data"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    for _ in range(2):  # the second scan reads the warning from the store
        assert "truncated" in run_scan(path, "--data-dir", data_dir).stderr

    process = run_cli("export", "--data-dir", data_dir, "--format", "jsonl", "--table", "coverage")
    [coverage] = parse_json_lines(process.stdout)
    assert coverage["start_s"] == 0
    assert 1 < coverage["end_s"] < 3


def test_annotated_video_has_all_frames_and_outlines_visible_logos(
    run_scan, long_clip, long_clip_file, tmp_path
):
    run_scan(long_clip_file, "--annotate", tmp_path)

    [output_path] = tmp_path.iterdir()
    assert output_path.name == f"{long_clip_file.stem}.annotated.mp4"
    with av.open(output_path) as container:
        frames = [
            (frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)
        ]
    assert [time_s for time_s, _ in frames] == pytest.approx(long_clip.frame_times)
    for frame_index, has_outline in [(100, False), (295, True), (305, True), (400, False)]:
        original_rgb = long_clip.render_rgb(frame_index / long_clip.fps).astype(int)
        difference = np.abs(frames[frame_index][1] - original_rgb).max(axis=2)
        assert ((difference > 90).sum() > 300) == has_outline


def test_valid_file_gives_no_warning(clip_file, logo_directory):
    assert run_cli("scan", clip_file, "--logos", logo_directory, "--json").stderr == ""
