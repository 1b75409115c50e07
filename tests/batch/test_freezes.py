"""Freezes and still cards in files: `scan` and `search` give the same results."""

import av
import pytest

from monitor.demo.clip import Board, Clip
from tests.reports.queries import export_records
from tests.support.command import parse_json_lines, run_cli

FRAME_RATE = 2
# Both cross a chunk boundary, and no single chunk contains more than 20 s of either.
FREEZE_S, CARD_S = (45, 68), (112, 127)
EXPECTED_EXPOSURES = [(42, 45), (68, 71), CARD_S]


@pytest.fixture(scope="module")
def frozen_video(tmp_path_factory):
    boards = [Board("vorqa", 42, 71, width=0.5), Board("vorqa", *CARD_S, width=0.5)]
    clip = Clip(boards, 140, size=(320, 180), fps=FRAME_RATE, pan_speed=0.05)
    path = tmp_path_factory.mktemp("frozen") / "frozen.mp4"
    with av.open(path, "w") as container:
        options = {"crf": "20", "g": "8", "preset": "ultrafast"}
        stream = container.add_stream("libx264", FRAME_RATE, options, width=320, height=180)
        for frame in clip.iter_frames():
            if not any(start_s < frame.time_s < end_s for start_s, end_s in (FREEZE_S, CARD_S)):
                rgb = frame.image.to_rgb()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode())
    return path


def get_intervals(records):
    return [(record["start_s"], record["end_s"]) for record in records]


def test_scan_and_search_exclude_freeze_and_count_card(frozen_video, logo_directory, tmp_path):
    options = ["--logos", logo_directory, "--data-dir", tmp_path, "--json", "--workers", "1"]
    scan = run_cli("scan", frozen_video, "--index", *options)
    assert get_intervals(parse_json_lines(scan.stdout)) == EXPECTED_EXPOSURES
    assert "23.0 s of frozen video" in scan.stderr
    [gap] = export_records(tmp_path, "gaps")
    assert (gap["start_s"], gap["end_s"], gap["reason"]) == (*FREEZE_S, "frozen")
    search = run_cli("search", *options)
    assert get_intervals(parse_json_lines(search.stdout)) == EXPECTED_EXPOSURES
    assert "leaked" not in scan.stderr + search.stderr
