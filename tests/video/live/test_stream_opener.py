"""Opening of HLS, DASH and progressive HTTP streams, and TLS verification for each protocol."""

import re
from contextlib import closing

import av
import httpx
import psutil
import pytest

from monitor.errors import InputError
from monitor.video.live.config import LiveSourceSettings
from monitor.video.live.demuxer_thread import read_packets
from monitor.video.live.stream_opener import StreamOpener
from tests.daemon.daemon_process import find_free_port, wait_until
from tests.daemon.external_services import (
    WebServer,
    create_media_server,
    create_sender,
    make_certificate,
    run_ffmpeg,
)

HLS_OPTIONS = ["-f", "hls", "-hls_time", "1", "-hls_list_size", "0"]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    directory = tmp_path_factory.mktemp("certificates")
    return [make_certificate(directory, name) for name in ("trusted", "untrusted")]


@pytest.fixture
def remux_clip(tmp_path, clip_file):
    return lambda *output: run_ffmpeg("-i", clip_file, "-c", "copy", *output, cwd=tmp_path)


def open_streams(url, **settings):
    return closing(StreamOpener(LiveSourceSettings(url=url, **settings)).open_streams())


def count_frames(url, **settings):
    """Return the number of frames in each stream at `url`."""
    with open_streams(url, **settings) as opened_streams:
        return [
            sum(len(packet.decode()) for packet, _ in read_packets(opened))
            for opened in opened_streams
        ]


@pytest.mark.parametrize(
    ("output", "name"),
    [
        ([*HLS_OPTIONS, "-master_pl_name", "master", "-b:v", "1M", "a.m3u8"], "master"),
        ([*HLS_OPTIONS, "-hls_segment_type", "fmp4", "a.m3u8"], "a.m3u8"),
        ([*HLS_OPTIONS, "-hls_flags", "single_file", "a.m3u8"], "a.m3u8"),
        (
            [*HLS_OPTIONS, "-hls_flags", "single_file", "-hls_segment_type", "fmp4", "a.m3u8"],
            "a.m3u8",
        ),
        ([*HLS_OPTIONS, "-hls_enc", "1", "-hls_enc_key", "0123456789abcdef", "a.m3u8"], "a.m3u8"),
        ([*HLS_OPTIONS, "-hls_segment_filename", "part%d", "a.m3u8"], "a.m3u8"),
        (["-seg_duration", "1", "a.mpd"], "a.mpd"),
        (["-seg_duration", "1", "-use_timeline", "0", "a.mpd"], "a.mpd"),
        (["-seg_duration", "1", "-media_seg_name", "$Time$.m4s", "a.mpd"], "a.mpd"),
        (["-seg_duration", "1", "-use_template", "0", "a.mpd"], "a.mpd"),
        (["-seg_duration", "1", "-single_file", "1", "a.mpd"], "a.mpd"),
        (["a.ts"], "a.ts"),
        (["a.mp4"], "a.mp4"),
    ],
    ids=[
        "master",
        "fmp4",
        "ranges",
        "fmp4-ranges",
        "aes",
        "no-suffix",
        "dash",
        "dash-numbers",
        "dash-times",
        "dash-list",
        "dash-ranges",
        "ts",
        "mp4",
    ],
)
def test_all_frames_are_received_for_each_http_format(
    tmp_path, remux_clip, certificates, output, name
):
    remux_clip(*output)
    with WebServer(tmp_path, certificates[0]) as web_server:
        assert count_frames(f"{web_server.url}/{name}", ca_file=certificates[0][0]) == [100]


@pytest.mark.parametrize("name", ["a.m3u8", "a.mpd"])
def test_untrusted_segment_certificate_is_rejected(tmp_path, remux_clip, certificates, name):
    remux_clip(name)
    trusted, untrusted = certificates
    with (
        WebServer(tmp_path, trusted) as web_server,
        WebServer(tmp_path, untrusted) as segment_server,
    ):
        text = (tmp_path / name).read_text()
        text = re.sub(r"(?m)^(?=a\d\.ts)|(?<=media=\")", f"{segment_server.url}/", text)
        (tmp_path / name).write_text(text)
        for settings in {}, {"ca_file": trusted[0]}:
            with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
                count_frames(f"{web_server.url}/{name}", **settings)
        assert count_frames(f"{web_server.url}/{name}", tls_verify=False) == [100]


def test_rtsps_and_rtmps_require_trusted_certificate(tmp_path, clip_file, certificates):
    def can_open(url, **settings):
        try:
            with open_streams(url, **settings) as opened_streams:
                return next(opened_streams).stream.cctx.width == 640
        except av.FFmpegError, InputError:
            return False

    trusted, untrusted = certificates
    with create_media_server(tmp_path, "pw", trusted) as server:
        ports, credentials = server.ports, "user=viewer&pass=pw"
        with create_sender(
            clip_file, "-f", "flv", f"rtmp://127.0.0.1:{ports['rtmp']}/a?{credentials}"
        ):
            for url in (
                f"rtsps://viewer:pw@127.0.0.1:{ports['rtsps']}/a",
                f"rtmps://127.0.0.1:{ports['rtmps']}/a?{credentials}",
            ):
                wait_until(lambda url=url: can_open(url, ca_file=trusted[0]))
                assert not can_open(url)
                assert not can_open(url, ca_file=untrusted[0])


@pytest.mark.parametrize("scheme", ["udp", "rtp"])
def test_loopback_url_binds_only_loopback_interface(clip_file, scheme):
    port = find_free_port()
    url = f"{scheme}://127.0.0.1:{port}"
    muxer = {"udp": "mpegts", "rtp": "rtp_mpegts"}[scheme]
    with (
        create_sender(clip_file, "-f", muxer, f"{url}?localaddr=127.0.0.1"),
        open_streams(url, timeout_s=60) as opened_streams,
    ):
        next(opened_streams)
        connections = psutil.Process().net_connections("udp")
        assert {connection.laddr.ip for connection in connections} == {"127.0.0.1"}


def test_hls_discontinuity_opens_new_stream(tmp_path, remux_clip):
    remux_clip(*HLS_OPTIONS, "a.m3u8")
    text = (tmp_path / "a.m3u8").read_text().replace("a0.ts\n", "a0.ts\n#EXT-X-DISCONTINUITY\n")
    (tmp_path / "a.m3u8").write_text(text)
    with WebServer(tmp_path) as web_server:
        assert count_frames(f"{web_server.url}/a.m3u8") == [25, 75]


def test_http_stream_cannot_open_local_file(tmp_path, remux_clip):
    remux_clip("private.ts")
    (tmp_path / "list.ts").write_text(f"ffconcat version 1.0\nfile {tmp_path}/private.ts\n")
    entry = f"#EXTINF:4,\n{(tmp_path / 'private.ts').as_uri()}"
    (tmp_path / "a.m3u8").write_text(f"#EXTM3U\n{entry}\n#EXT-X-ENDLIST\n")
    with WebServer(tmp_path) as web_server:
        with pytest.raises(av.FFmpegError):
            count_frames(f"{web_server.url}/list.ts")
        with pytest.raises(httpx.UnsupportedProtocol):
            count_frames(f"{web_server.url}/a.m3u8")
