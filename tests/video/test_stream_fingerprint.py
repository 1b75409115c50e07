"""The stream fingerprint depends on the coded pictures, and not on the container."""

import pytest

from monitor.video.probe import probe_video
from tests.video.variants import MPEG2, X264_B_FRAMES, run_ffmpeg


def get_fingerprint(path):
    return probe_video(str(path)).fingerprint


@pytest.mark.parametrize(
    ("encoding_options", "suffixes"),
    [
        (X264_B_FRAMES, ["mp4", "ts", "mkv", "flv", "h264"]),
        (X264_B_FRAMES, ["ts", "mp4", "mkv"]),
        ("-c:v libx265 -preset ultrafast -x265-params log-level=none", ["ts", "mp4", "mkv"]),
        (MPEG2, ["ts", "mkv", "mov"]),
        ("-c:v mpeg4", ["ts", "mp4", "mkv"]),
        ("-c:v libvpx-vp9 -deadline realtime", ["webm", "mp4", "ivf"]),
    ],
)
def test_remuxed_stream_has_same_fingerprint(encoding_options, suffixes, clip_file, tmp_path):
    options = f"-t 1 -s 160x90 {encoding_options}"
    original = run_ffmpeg(clip_file, options, tmp_path / f"a.{suffixes[0]}")

    for suffix in suffixes[1:]:
        copy = run_ffmpeg(original, "-c copy", tmp_path / f"b.{suffix}")
        assert get_fingerprint(copy) == get_fingerprint(original), suffix


def test_recording_that_starts_between_keyframes_matches_its_remux(clip_file, tmp_path):
    path = run_ffmpeg(clip_file, f"-s 160x90 {X264_B_FRAMES}", tmp_path / "a.ts")
    data = path.read_bytes()
    path.write_bytes(data[len(data) // 188 // 3 * 188 :])

    copy = run_ffmpeg(path, "-c copy", tmp_path / "b.mkv")

    assert get_fingerprint(copy) == get_fingerprint(path)


def test_truncated_stream_is_prefix_and_diverging_stream_is_not(clip_file, tmp_path):
    options = f"-s 160x90 {X264_B_FRAMES}"
    path = run_ffmpeg(clip_file, options, tmp_path / "a.ts")
    complete, data = get_fingerprint(path), path.read_bytes()
    for size in (len(data) // 3, len(data) // 2, len(data) - 200):
        path.write_bytes(data[:size])
        assert get_fingerprint(path).is_prefix_of(complete)
        assert not complete.is_prefix_of(get_fingerprint(path))

    run_ffmpeg(clip_file, f"-t 3 -vf negate=enable='gt(t,2.8)' {options}", path)
    diverging = get_fingerprint(path)
    assert diverging.head_digest == complete.head_digest
    assert not diverging.is_prefix_of(complete)
