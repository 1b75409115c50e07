import av
import numpy as np
import pytest

from monitor.demo.clip import Board, Clip
from monitor.demo.logos import draw_logo
from monitor.records import compute_bounding_box


def test_ground_truth_merges_overlapping_instances_and_aligns_to_frame_times():
    boards = [Board("a", 0.1, 1), Board("a", 0.8, 1.5), Board("b", 1), Board("a", 1.8, 1.9)]
    expected = [("a", 0.12, 1.52), ("b", 1, 2), ("a", 1.8, 1.92)]
    assert Clip(boards, duration_s=2).get_ground_truth() == expected


def test_encoded_video_shows_board_only_in_ground_truth_frames(tmp_path):
    clip = Clip([Board("vorqa", 0.2, 0.6, width=0.8)], duration_s=1, size=(160, 90))
    with av.open(clip.write_video(tmp_path / "10:00.mp4")) as container:
        frames = [
            (frame.time, frame.to_ndarray(format="gray")) for frame in container.decode(video=0)
        ]
    times_with_white_board = [time_s for time_s, luma in frames if (luma > 235).mean() > 0.15]
    assert len(frames) == 25
    assert times_with_white_board == pytest.approx(np.arange(5, 15) / 25)


def test_outline_of_moving_board_bounds_rendered_foreground():
    board = Board("nuvrix", centre=(0.4, 0.6), velocity=(0.1, 0))
    clip, margin = Clip([board]), 6
    x0, y0, x1, y1 = np.round(compute_bounding_box(board.get_outline(1, clip.size))).astype(int)
    crop = clip.render_rgb(1)[y0 - margin : y1 + margin, x0 - margin : x1 + margin]
    rows, columns = np.nonzero(crop.min(axis=2) < 200)
    foreground_box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    expected_box = margin, margin, x1 - x0 + margin, y1 - y0 + margin
    assert foreground_box == pytest.approx(expected_box, abs=2)
    assert (x0 + x1) / 2 == pytest.approx(320, abs=1)
    logo_height, logo_width = draw_logo("nuvrix").shape[:2]
    assert (x1 - x0) / (y1 - y0) == pytest.approx(logo_width / logo_height, rel=0.02)
