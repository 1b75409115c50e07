"""Frame times of files with timestamp gaps, held frames, outliers, edit lists and lost data."""

import re
import zlib
from itertools import groupby

import av
import numpy as np
import pytest

from monitor.video.probe import probe_video
from monitor.video.reader import VideoReader, read_frames
from tests.video.container_editing import shift_pes_timestamps, write_edit_list
from tests.video.variants import (
    MPEG2,
    X264,
    X264_B_FRAMES,
    find_gaps,
    run_ffmpeg,
)

SINE_INPUT = ("-f", "lavfi", "-i", "sine=d=4:r=16000")
HOLD_FILTER = "-vf select='lt(n,10)+gt(n,80)' -vsync vfr"  # holds frame 9 from 0.36 s to 3.24 s
TS_PACKET_BYTES = 188


@pytest.fixture(scope="module")
def small_file(clip_file, tmp_path_factory):
    return run_ffmpeg(clip_file, f"-s 160x90 {X264}", tmp_path_factory.mktemp("small") / "a.mp4")


def list_frames(frames):
    """Return the time and the luma checksum of each frame."""
    return [
        (
            frame.time_s,
            zlib.crc32(frame.image.luma[: frame.image.height, : frame.image.width].copy()),
        )
        for frame in frames
    ]


def assert_seeking_matches_sequential_reading(path, start_times_s):
    reader = VideoReader(probe_video(str(path)))
    all_frames = list_frames(reader.read_frames())
    for start_s in start_times_s:
        expected = [frame for frame in all_frames if frame[0] >= start_s]
        assert list_frames(reader.read_frames(start_s)) == expected


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "flv"])
@pytest.mark.parametrize("codec_options", [X264, X264_B_FRAMES])
def test_timestamp_gap_over_hold_limit_is_coverage_gap(suffix, codec_options, small_file, tmp_path):
    options = f"-vf setpts='PTS+600/TB*gte(N,60)' -vsync vfr {codec_options}"
    path = run_ffmpeg(small_file, options, tmp_path / f"a.{suffix}")

    assert find_gaps(path) == [pytest.approx((2.4, 602.4))]
    assert len(list(read_frames(path))) == 100


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv", "fragmented.mp4"])
@pytest.mark.parametrize("codec_options", [X264, X264_B_FRAMES])
def test_held_frame_is_repeated_without_gap(name, codec_options, small_file, tmp_path):
    options = f"{HOLD_FILTER} {codec_options} -c:a aac"
    if name == "fragmented.mp4":
        options += " -movflags frag_keyframe+empty_moov"
    path = run_ffmpeg(small_file, options, tmp_path / name, *SINE_INPUT)

    frames = list_frames(read_frames(path))

    assert find_gaps(path) == []
    runs = ([time_s for time_s, _ in run] for _, run in groupby(frames, lambda frame: frame[1]))
    held_times_s = max(runs, key=len)
    assert held_times_s[0] < 0.5
    assert held_times_s[1:12] == pytest.approx(np.arange(0.5, 3.1, 0.25))
    assert_seeking_matches_sequential_reading(path, [1.1, 3.5])


def test_hold_limit_is_configurable(small_file, tmp_path):
    video_info = probe_video(
        str(run_ffmpeg(small_file, f"{HOLD_FILTER} {X264}", tmp_path / "a.mp4"))
    )

    frames = list(VideoReader(video_info, max_hold_s=2).read_frames())

    assert (frames[9].duration_s, frames[10].time_s, frames[10].is_discontinuity) == (
        0.04,
        3.24,
        True,
    )


@pytest.mark.parametrize(("declared_s", "expected_s"), [(3, 6.96), (600, 4)])
def test_last_frame_is_held_for_declared_duration_up_to_limit(
    declared_s, expected_s, small_file, tmp_path
):
    path = tmp_path / "a.mp4"
    with av.open(small_file) as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux() if packet.size]
        packets[-1].duration = round(declared_s / packets[-1].time_base)
        for packet in packets:
            packet.stream = stream
            output.mux(packet)

    *_, last_frame = read_frames(path)

    assert last_frame.time_s + last_frame.duration_s == pytest.approx(expected_s)
    assert probe_video(str(path)).duration_s == pytest.approx(3.96 + declared_s)


def write_dropout(small_file, path, options, start_index, end_index, *extra_inputs):
    """Write a transport stream without the bytes between two video packets."""
    data = run_ffmpeg(small_file, options, path, *extra_inputs).read_bytes()
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux(video=0)]
    path.write_bytes(data[: offsets[start_index]] + data[offsets[end_index] :])
    return path


@pytest.mark.parametrize(
    ("codec_options", "suffix"),
    [
        (X264, "mp4"),
        (X264_B_FRAMES, "mp4"),
        (X264_B_FRAMES, "mkv"),
        (X264_B_FRAMES, "flv"),
        (MPEG2, "mkv"),
    ],
)
@pytest.mark.parametrize("packet_range", [(25, 75), (33, 68)])
def test_remuxed_dropout_has_same_gap_as_transport_stream(
    codec_options, suffix, packet_range, small_file, tmp_path
):
    original = write_dropout(small_file, tmp_path / "a.ts", codec_options, *packet_range)

    copy = run_ffmpeg(original, "-c copy", tmp_path / f"a.{suffix}")

    [(start_s, end_s)] = find_gaps(original)
    assert end_s - start_s > 1
    assert find_gaps(copy) == [pytest.approx((start_s, end_s), abs=0.15)]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_timestamp_gap_in_audio_and_video_is_coverage_gap(suffix, small_file, tmp_path):
    options = f"{X264} -c:a aac -pes_payload_size 0"
    original = write_dropout(small_file, tmp_path / "a.ts", options, 25, 75, *SINE_INPUT)

    # Removing the access unit delimiters hides that the video comes from a transport stream.
    options = "-c copy -bsf:v filter_units=remove_types=9"
    copy = run_ffmpeg(original, options, tmp_path / f"a.{suffix}")

    assert find_gaps(copy) == [pytest.approx((1, 3), abs=0.05)]


def test_missing_mp4_fragment_is_gap(small_file, tmp_path):
    options = f"{X264_B_FRAMES} -movflags frag_keyframe+empty_moov+default_base_moof+skip_trailer"
    path = run_ffmpeg(small_file, options, tmp_path / "a.mp4")
    data = path.read_bytes()
    offsets = [match.start() - 4 for match in re.finditer(b"moof", data)]
    path.write_bytes(data[: offsets[1]] + data[offsets[2] :])

    assert find_gaps(path) == [pytest.approx((1, 2))]


@pytest.mark.parametrize("offset_s", [3600, 5, -5, -50])
@pytest.mark.parametrize(
    ("codec_options", "packet_indices", "fields"),
    [
        (X264, [39], ["pts"]),
        (X264, [49, 50, 51], ["pts"]),
        (X264_B_FRAMES, [26], ["pts"]),
        (X264_B_FRAMES, [26], ["dts"]),
        (X264_B_FRAMES, [50], ["pts", "dts"]),
    ],
)
def test_outlying_timestamps_are_replaced(
    offset_s, codec_options, packet_indices, fields, small_file, tmp_path
):
    path = run_ffmpeg(small_file, f"{codec_options} -output_ts_offset 60", tmp_path / "a.ts")
    expected = list_frames(read_frames(path))

    shift_pes_timestamps(path, packet_indices, offset_s, fields)

    video_info = probe_video(str(path))
    assert (video_info.duration_s, video_info.warnings) == (4, ())
    assert list_frames(read_frames(path)) == expected
    assert_seeking_matches_sequential_reading(path, [2.1])


@pytest.mark.parametrize("gop_size", [25, 250])
@pytest.mark.parametrize(("codec_options", "delay_ms"), [(X264, 0), (X264_B_FRAMES, 80)])
def test_edit_list_presents_only_its_intervals(
    gop_size, codec_options, delay_ms, small_file, tmp_path
):
    options = f"{codec_options} -g {gop_size} -video_track_timescale 1000"
    path = run_ffmpeg(small_file, options, tmp_path / "a.mp4")
    checksums = [checksum for _, checksum in list_frames(read_frames(path))]
    frame_ranges = [(5, 35), (58, 95), (0, 30)]

    write_edit_list(
        path, [(40 * start + delay_ms, 40 * end + delay_ms) for start, end in frame_ranges]
    )

    expected = [checksum for start, end in frame_ranges for checksum in checksums[start:end]]
    times_s, actual = zip(*list_frames(read_frames(path)), strict=True)
    assert list(actual) == expected
    # FFmpeg misplaces an edit that starts among B-frames by up to the three B-frames.
    assert times_s == pytest.approx(np.arange(97) / 25, abs=0.121 if delay_ms else 1e-6)
    assert probe_video(str(path)).warnings == ()
    assert_seeking_matches_sequential_reading(path, [1.3, 2.5, 3.7])


@pytest.mark.parametrize("zero_count", [192 << 10, 8 << 20])
@pytest.mark.parametrize("position", [0, 0.5, 1])
def test_zeros_in_transport_stream_are_skipped(zero_count, position, small_file, tmp_path):
    path = run_ffmpeg(small_file, X264, tmp_path / "a.ts")
    data = path.read_bytes()
    offset = int(len(data) * position) // TS_PACKET_BYTES * TS_PACKET_BYTES
    path.write_bytes(data[:offset] + bytes(zero_count) + data[offset:])

    assert [frame.time_s for frame in read_frames(path)] == pytest.approx(np.arange(100) / 25)
    assert_seeking_matches_sequential_reading(path, [3.1])


def test_corrupt_frame_in_final_flush_is_counted(small_file, tmp_path):
    path = run_ffmpeg(small_file, f"{MPEG2} -frames:v 10", tmp_path / "a.mkv")
    # The last frame in presentation order is a reference frame, which only the flush outputs.
    with av.open(path) as container:
        packet = max(
            (packet for packet in container.demux() if packet.size), key=lambda packet: packet.pts
        )
    data = bytearray(path.read_bytes())
    offset = packet.pos + packet.size // 2
    data[offset : offset + 64] = bytes(64)
    path.write_bytes(data)
    reader = VideoReader(probe_video(str(path)))

    assert len(list(reader.read_frames())) == 10
    assert reader.corrupt_count == 1
