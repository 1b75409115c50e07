"""WebVTT and EDL times of files whose player or timecode timeline differs from the video's."""

from fractions import Fraction

import av
import pytest

from monitor.batch.airings import create_source
from monitor.batch.inputs import resolve_input
from monitor.demo.clip import Clip
from monitor.video.probe import probe_video
from tests.reports.queries import export_bytes
from tests.reports.worked_case import LARGE_INSTANCE, store_scripted_source
from tests.video.variants import run_ffmpeg


def export_exposure(path, format_name):
    """Store the file at `path` with an exposure from 1 s to 2.5 s, and return the exported text."""
    source = create_source(resolve_input(str(path)), probe_video(str(path)), None)
    data_dir = path.parent / "data"
    store_scripted_source(data_dir, source, ["acme"], [(0, 4)], [(1, 2.5, LARGE_INSTANCE)], rate=2)
    return export_bytes(data_dir, format_name).decode()


def write_video(path, fps):
    return Clip([], 0.5, size=(160, 90), fps=fps).write_video(path)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("delay_s", [0, 2])
def test_webvtt_cue_includes_delay_of_video_after_audio(suffix, delay_s, tmp_path):
    video = write_video(tmp_path / "video.mkv", 25)
    audio = run_ffmpeg(video, "-map 1", tmp_path / "audio.wav", "-f", "lavfi", "-i", "sine=d=3")
    video_input = "-itsoffset", delay_s, "-i", video
    path = run_ffmpeg(audio, "-c:v copy -c:a mp2", tmp_path / f"a.{suffix}", *video_input)

    start, _, end = export_exposure(path, "vtt").splitlines()[3].split()

    times_s = [float(timestamp.removeprefix("00:00:")) for timestamp in (start, end)]
    assert times_s == pytest.approx([1 + delay_s, 2.5 + delay_s], abs=0.02)  # the encoder delay


@pytest.mark.parametrize(
    ("track_rate", "timecode", "expected_in_out"),
    [
        (30, "01:00:59;20", "01:01:00;22 01:01:02;07"),
        (30, "01:00:59:20", "01:01:00:20 01:01:02:05"),
        (30, "00:00:00;00", "00:00:01;00 00:00:02;15"),
        (60, "01:00:59;20", "01:01:00;24 01:01:01;54"),
        (60, "00:00:00;00", "00:00:01;00 00:00:02;30"),
    ],
)
def test_edl_counts_at_rate_of_timecode_track(track_rate, timecode, expected_in_out, tmp_path):
    video = write_video(tmp_path / "video.mov", Fraction(60_000, 1001))
    path = run_ffmpeg(video, f"-c copy -timecode {timecode}", tmp_path / "a.mov")
    if track_rate == 30:
        halve_timecode_rate(path, timecode)

    assert expected_in_out in export_exposure(path, "edl")


def halve_timecode_rate(path, timecode):
    """Change the timecode track of the 59.94 fps file to start at `timecode` at 29.97 fps."""
    slow_video = write_video(path.with_name("slow.mov"), Fraction(30_000, 1001))
    slow_path = run_ffmpeg(slow_video, f"-c copy -timecode {timecode}", path.with_name("b.mov"))
    data, slow_data = bytearray(path.read_bytes()), slow_path.read_bytes()
    offset, slow_offset = (find_counter_offset(file_path) for file_path in (path, slow_path))
    data[offset : offset + 4] = slow_data[slow_offset : slow_offset + 4]
    # The last track is the timecode track. Copy its media header and its sample description.
    for box_type, size in ((b"mdhd", 28), (b"stsd", 45)):
        offset, slow_offset = data.rindex(box_type), slow_data.rindex(box_type)
        data[offset : offset + size] = slow_data[slow_offset : slow_offset + size]
    path.write_bytes(data)


def find_counter_offset(path):
    with av.open(path) as container:
        return container.streams.data[0].index_entries[0].pos
