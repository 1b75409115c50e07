"""Probing and reading of files that are corrupt, ambiguous or untrusted."""

import http.server
import random
import threading
from functools import partial

import av
import numpy as np
import pytest

from monitor.errors import InputError
from monitor.video.probe import probe_video
from monitor.video.reader import VideoReader, read_frames
from tests.daemon.external_services import WebServer, make_certificate
from tests.video.variants import (
    MPEG2,
    X264,
    X264_B_FRAMES,
    corrupt_packets,
    find_gaps,
    make_variant,
    run_ffmpeg,
    write_spliced_stream,
)


@pytest.mark.parametrize("offset", [0, 5000])
def test_timestamp_discontinuity_is_reported_and_times_continue(offset, clip_file, tmp_path):
    path = write_spliced_stream(clip_file, tmp_path / "a.ts", f"-output_ts_offset {offset}")
    video_info = probe_video(str(path))

    [(gap_start_s, gap_end_s)] = find_gaps(path)
    assert gap_start_s == pytest.approx(2.4)
    assert 0.0005 < gap_end_s - gap_start_s < 0.01
    assert video_info.duration_s == pytest.approx(4, abs=0.01)
    assert "1 timestamp discontinuity" in video_info.warnings[0]
    times_after_seek = [frame.time_s for frame in VideoReader(video_info).read_frames(3.5)]
    assert times_after_seek == pytest.approx(np.arange(3.52, 3.99, 0.04), abs=0.01)


def test_short_signal_loss_is_gap_of_same_duration(clip_file, tmp_path):
    path = write_spliced_stream(clip_file, tmp_path / "a.ts", "-output_ts_offset 5.4")

    assert find_gaps(path) == [pytest.approx((2.4, 5.4))]


def test_corrupt_packets_cause_gap(clip_file, tmp_path):
    path = corrupt_packets(run_ffmpeg(clip_file, X264, tmp_path / "a.mp4"), range(30, 50))

    assert find_gaps(path) == [pytest.approx((1.2, 2.0))]


def test_data_skipped_by_matroska_demuxer_causes_gap(clip_file, tmp_path):
    path = run_ffmpeg(clip_file, f"{X264} -cluster_time_limit 999", tmp_path / "a.mkv")
    with av.open(path) as container:
        byte_offset = [packet.pos for packet in container.demux(video=0)][30]
    data = bytearray(path.read_bytes())
    data[byte_offset - 8 : byte_offset + 64] = bytes(72)
    path.write_bytes(data)

    assert find_gaps(path) == [pytest.approx((1.2, 2.0))]


def test_missing_hls_segment_causes_gap(clip_file, tmp_path):
    path = run_ffmpeg(clip_file, f"{X264} -hls_time 1 -hls_list_size 0", tmp_path / "a.m3u8")
    (tmp_path / "a2.ts").unlink()

    assert find_gaps(path) == [pytest.approx((2.0, 3.0))]


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.flv", "a.mp4"])
def test_truncated_file_has_warning_and_declared_duration(name, clip_file, tmp_path):
    path = run_ffmpeg(clip_file, f"{X264} -movflags faststart", tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    video_info = probe_video(str(path))

    assert "truncated" in video_info.warnings[0]
    assert video_info.declared_duration_s == pytest.approx(4, abs=0.1)
    assert 1 < video_info.duration_s < 3


def test_audio_longer_than_video_is_not_truncation(clip_file, tmp_path):
    path = run_ffmpeg(clip_file, "-c:v copy", tmp_path / "a.mkv", "-f", "lavfi", "-i", "sine=d=8")

    assert probe_video(str(path)).warnings == ()


@pytest.mark.parametrize("options", [X264_B_FRAMES, f"{X264} -x264-params intra-refresh=1"])
def test_file_starting_mid_gop_is_timed_from_first_frame(options, clip_file, tmp_path):
    path = run_ffmpeg(clip_file, options, tmp_path / "a.ts")
    path.write_bytes(path.read_bytes()[path.stat().st_size // 6 // 188 * 188 :])

    times = [frame.time_s for frame in read_frames(path)]

    assert len(times) >= 50
    assert times == pytest.approx(np.arange(len(times)) / 25)


def test_deinterlacing_removes_combing_and_keeps_static_lines(tmp_path):
    path = tmp_path / "a.mkv"
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"flags": "+ildct", "crf": "4"})
        stream.cctx.width = stream.cctx.height = 128
        for frame_index in range(8):
            grey = np.full((128, 128), 40, np.uint8)
            grey[96::2] = 200  # static lines at the highest vertical frequency
            for field in (0, 1):
                left = 6 * (2 * frame_index + 1 - field)
                grey[field:64:2, left : left + 20] = 200
            container.mux(stream.encode(av.VideoFrame.from_ndarray(grey, "gray")))
        container.mux(stream.encode())

    luma = list(read_frames(path))[4].image.luma[:, :128].astype(int)

    assert np.abs(np.diff(luma[8:56], axis=0)).max() < 40
    assert np.abs(np.diff(luma[104:120], axis=0)).min() > 100


@pytest.fixture(scope="module")
def multiplex(clip_file, tmp_path_factory):
    options = (
        f"-map 0 -map 0 {X264} -t 1 -s:v:1 320x180 -streamid 0:300 -streamid 1:400 "
        "-program program_num=7:title=Sport:st=0 -program program_num=9:title=News:st=1"
    )
    return str(run_ffmpeg(clip_file, options, tmp_path_factory.mktemp("multiplex") / "a.ts"))


@pytest.mark.parametrize(("program", "width"), [(7, 640), (300, 640), (9, 320), (400, 320)])
def test_program_is_selected_by_number_or_pid(program, width, multiplex):
    assert probe_video(multiplex, program).width == width


@pytest.mark.parametrize("program", [None, 8])
def test_missing_or_unknown_program_error_lists_programs(program, multiplex):
    with pytest.raises(InputError, match=r"7 Sport \(PID 300.*9 News \(PID 400"):
        probe_video(multiplex, program)


@pytest.mark.parametrize(("name", "options"), [("a.mov", X264), ("a.mxf", MPEG2), ("a.ts", MPEG2)])
def test_probe_reads_start_timecode(name, options, clip_file, tmp_path):
    path = run_ffmpeg(clip_file, f"{options} -t 0.4 -timecode 10:00:00:05", tmp_path / name)

    assert probe_video(str(path)).timecode == "10:00:00:05"


def test_undecodable_timecode_tag_is_ignored(clip_file, tmp_path):
    path = run_ffmpeg(clip_file, "-c copy -metadata timecode=10hXXX", tmp_path / "a.mkv")
    path.write_bytes(path.read_bytes().replace(b"10hXXX", b"10h\xe9\xe9\xe9"))

    assert probe_video(str(path)).timecode is None


def test_probe_reads_start_utc_from_playlist(clip_file, tmp_path):
    path = run_ffmpeg(clip_file, "-c copy -hls_list_size 0", tmp_path / "a.m3u8")
    date = "#EXT-X-PROGRAM-DATE-TIME:2024-03-04T23:02:17.684Z\n#EXTINF"
    path.write_text(path.read_text().replace("#EXTINF", date, 1))

    assert probe_video(str(path)).start_utc.isoformat() == "2024-03-04T23:02:17.684000+00:00"


def test_file_without_video_raises_one_line_error(clip_file, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video")
    run_ffmpeg(clip_file, "-map 1 -t 1", tmp_path / "audio.mp4", "-f", "lavfi", "-i", "sine")
    expected_causes = {
        "empty": "empty",
        "text": "not a video",
        "audio": "no video",
        "absent": "No such",
    }
    for stem, cause in expected_causes.items():
        with pytest.raises(InputError, match=rf"^[^\n]*{stem}.mp4: [^\n]*{cause}[^\n]*$"):
            probe_video(str(tmp_path / f"{stem}.mp4"))


def test_frame_size_above_limit_is_rejected(tmp_path):
    path = tmp_path / "huge.y4m"
    path.write_bytes(b"YUV4MPEG2 W12000 H12000 F25:1 Ip C420\nFRAME\n" + bytes(1000))

    with pytest.raises(InputError, match=r"12000x12000.*limit"):
        probe_video(str(path))


@pytest.fixture
def server(clip_file):
    """Serve the clip's directory. Yield the address and the list of requested paths."""
    requested_paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested_paths.append(self.path)

    handler = partial(Handler, directory=clip_file.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{http_server.server_port}", requested_paths
        http_server.shutdown()


def build_playlist(segment):
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{segment}\n#EXT-X-ENDLIST\n"


def test_media_file_cannot_open_other_files(clip_file, tmp_path):
    (tmp_path / "b.ts").write_bytes(make_variant("plain.ts", clip_file).read_bytes())
    for text in ("ffconcat version 1.0\nfile b.ts\n", build_playlist("b.ts")):
        (tmp_path / "a.mp4").write_text(text)
        with pytest.raises(InputError, match="not a video"):
            probe_video(str(tmp_path / "a.mp4"))
    assert probe_video(str((tmp_path / "a.mp4").rename(tmp_path / "a.m3u8"))).duration_s == 4


def test_local_playlist_cannot_open_urls(clip_file, server, tmp_path):
    address, requested_paths = server
    make_variant("plain.ts", clip_file)
    (tmp_path / "a.m3u8").write_text(build_playlist(f"http://{address}/variants/plain.ts"))

    with pytest.raises(InputError):
        probe_video(str(tmp_path / "a.m3u8"))
    assert requested_paths == []


def test_url_is_read_from_offset_without_range_requests(clip_file, server):
    make_variant("plain.ts", clip_file)
    video_info = probe_video(f"http://{server[0]}/variants/plain.ts")

    times = [frame.time_s for frame in VideoReader(video_info).read_frames(2.5)]

    assert times == pytest.approx(np.arange(2.52, 3.99, 0.04))


def test_https_url_requires_trusted_certificate(clip_file, tmp_path, monkeypatch):
    certificate = make_certificate(tmp_path, "archive")
    with WebServer(clip_file.parent, certificate) as server:
        with pytest.raises(InputError, match="cannot be read"):
            probe_video(f"{server.url}/clip.mp4")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))

        assert len(list(VideoReader(probe_video(f"{server.url}/clip.mp4")).read_frames(3))) == 25


def test_error_message_omits_url_secrets(server):
    with pytest.raises(InputError, match=r"absent\.ts.*404") as raised:
        probe_video(f"http://user:secret@{server[0]}/absent.ts?token=secret")

    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("variant", ["wrapping.ts", "reordered.mkv", "fragmented.mp4", "mpeg4.avi"])
def test_random_corruption_gives_increasing_times_or_input_error(variant, clip_file, tmp_path):
    original, path = make_variant(variant, clip_file).read_bytes(), tmp_path / variant
    frame_count = 0
    for seed in range(6):
        rng, data = random.Random(seed), bytearray(original)
        for _ in range(40):
            offset = rng.randrange(len(data) if seed % 2 else len(data) // 20)
            data[offset : offset + 8] = rng.randbytes(8)
        path.write_bytes(data)
        try:
            times = [frame.time_s for frame in read_frames(path)]
        except InputError as error:
            assert str(error).startswith(str(path))
        else:
            assert (np.diff(times) > 0).all()
            frame_count += len(times)
    assert frame_count > 100


@pytest.mark.parametrize(
    ("time_s", "tolerance_s", "expected_time_s"),
    [(0, 0.5, 0), (2, 0, 2), (2.01, 0, 2.04), (2.0004, 0.001, 2), (2.03, 0.5, 2), (4.5, 0.1, None)],
)
def test_read_frame_at_returns_first_frame_within_tolerance(
    time_s, tolerance_s, expected_time_s, clip_file
):
    frame = VideoReader(probe_video(str(clip_file))).read_frame_at(time_s, tolerance_s=tolerance_s)

    assert (frame and frame.time_s) == expected_time_s
