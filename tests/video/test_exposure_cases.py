"""Exposures in files whose container or timestamps change what is displayed."""

import av
import numpy as np
import pytest

from monitor.batch.inline_scan import scan_file
from monitor.config import Settings
from monitor.demo.clip import Board, Clip
from monitor.video.reader import read_frames
from tests.video.container_editing import (
    shift_pes_timestamps,
    write_clean_aperture,
    write_edit_list,
)
from tests.video.variants import X264, run_ffmpeg


@pytest.fixture
def scan_exposures(catalog):
    return lambda path: list(scan_file(str(path), catalog, Settings()))


def get_intervals(exposures):
    return [
        (exposure.brand, pytest.approx((exposure.start_s, exposure.end_s), abs=0.045))
        for exposure in exposures
    ]


@pytest.mark.parametrize(("start_index", "end_index"), [(28, 103), (26, 39)])
def test_held_frame_between_detection_frames_is_detected(
    start_index, end_index, scan_exposures, tmp_path
):
    interval_s = start_index / 25, end_index / 25
    original = Clip([Board("vorqa", *interval_s)], 5, pan_speed=0).write_video(tmp_path / "a.mkv")
    options = f"-vf select='lte(n,{start_index})+gte(n,{end_index})' -vsync vfr {X264}"

    path = run_ffmpeg(original, options, tmp_path / "a.mp4")

    assert get_intervals(scan_exposures(path)) == [("vorqa", interval_s)]


def test_frame_held_across_chunk_boundary_is_counted_once(scan_exposures, tmp_path):
    clip = Clip([Board("vorqa", 57.5, 66, width=0.5)], 80, (384, 216), fps=2, pan_speed=0.02)
    options = f"-vf select='not(between(t,57.6,65.9))' -vsync vfr {X264} -g 10"

    path = run_ffmpeg(clip.write_video(tmp_path / "a.mkv"), options, tmp_path / "a.mp4")

    assert get_intervals(scan_exposures(path)) == [("vorqa", (57.5, 66))]


def test_timestamp_gap_is_not_counted(scan_exposures, tmp_path):
    original = Clip([Board("vorqa")], 2, pan_speed=0).write_video(tmp_path / "a.mkv")
    options = f"-vf setpts='PTS+600/TB*gte(N,25)' -vsync vfr {X264}"

    path = run_ffmpeg(original, options, tmp_path / "a.mp4")

    assert get_intervals(scan_exposures(path)) == [("vorqa", (0, 1)), ("vorqa", (601, 602))]


def test_exposure_times_follow_edit_list(scan_exposures, tmp_path):
    clip = Clip([Board("brizmo", 1.2, 1.8), Board("vorqa", 2.4, 3.6)])
    options = f"{X264} -g 250 -video_track_timescale 1000"
    path = run_ffmpeg(clip.write_video(tmp_path / "a.mkv"), options, tmp_path / "a.mp4")

    write_edit_list(path, [(0, 1000), (2000, 4000)])

    assert get_intervals(scan_exposures(path)) == [("vorqa", (1.4, 2.6))]


@pytest.mark.parametrize("offset_s", [3600, 5, -5])
def test_outlying_timestamp_does_not_split_exposure(offset_s, scan_exposures, tmp_path):
    original = Clip([Board("vorqa", 0.4, 1.12)], 1.6).write_video(tmp_path / "a.mkv")
    path = run_ffmpeg(original, "-c copy -output_ts_offset 60", tmp_path / "a.ts")

    shift_pes_timestamps(path, [19], offset_s)

    assert get_intervals(scan_exposures(path)) == [("vorqa", (0.4, 1.12))]


def test_clean_aperture_hides_logo_and_scales_screen_share(scan_exposures, tmp_path):
    boards = [Board("vorqa", centre=(0.68, 0.5)), Board("brizmo", centre=(0.18, 0.3), width=0.3)]
    path = Clip(boards, 1).write_video(tmp_path / "a.mp4")
    uncropped = {exposure.brand: exposure.screen_share for exposure in scan_exposures(path)}

    [exposure] = scan_exposures(write_clean_aperture(path, 360, 360, x_offset=120))

    assert uncropped.keys() == {"vorqa", "brizmo"}
    assert exposure.brand == "vorqa"
    assert exposure.screen_share == pytest.approx(uncropped["vorqa"] * 640 / 360, rel=0.03)
    assert exposure.x == pytest.approx((0.68 * 640 - 260) / 360, abs=0.01)


def write_unflagged_interlace(clip, path, pixel_format="yuv420p"):
    """Weave each two frames of the 50 fps `clip` into one frame that is flagged as progressive."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "ultrafast", "crf": "18"})
        stream.cctx.width, stream.cctx.height = clip.size
        stream.cctx.pix_fmt = pixel_format
        for time_s in clip.frame_times[::2]:
            rgb = clip.render_rgb(time_s)
            rgb[1::2] = clip.render_rgb(time_s + 0.02)[1::2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p10le"])
def test_moving_logo_in_unflagged_interlace_is_detected(pixel_format, scan_exposures, tmp_path):
    board = Board("vorqa", 0.2, 1.2, (0.15, 0.4), width=0.22, velocity=(0.7, 0))  # 9 px per field
    clip = Clip([board], 1.4, fps=50, pan_speed=0)

    path = write_unflagged_interlace(clip, tmp_path / "a.mp4", pixel_format)

    assert get_intervals(scan_exposures(path)) == [("vorqa", (0.2, 1.2))]
    frames = list(read_frames(path))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(35) / 25)
    top_field_luma = clip.render_rgb(0.8) @ (0.257, 0.504, 0.098) + 16
    assert np.mean(abs(frames[20].image.luma[:360, :640] - top_field_luma) > 60) < 0.002


def test_progressive_frames_with_static_fine_lines_are_not_filtered(tmp_path):
    path, clip = tmp_path / "a.mkv", Clip([Board("vorqa", velocity=(0.5, 0.2))], 0.4)
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 25)
        stream.cctx.width, stream.cctx.height = clip.size
        for time_s in clip.frame_times:
            rgb = clip.render_rgb(time_s)
            rgb[:60:2], rgb[1:60:2] = 0, 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode())

    with av.open(path) as container:
        for frame, expected in zip(read_frames(path), container.decode(video=0), strict=True):
            assert (frame.image.luma[:360, :640] == expected.to_ndarray()[:360]).all()
