"""One daemon receives the same programme over every supported protocol."""

import time
from contextlib import ExitStack
from dataclasses import replace
from statistics import median
from types import SimpleNamespace

import m3u8
import pytest

from monitor.demo.clip import Board
from tests.daemon.daemon_process import DaemonProcess, find_free_port
from tests.daemon.external_services import (
    WebServer,
    build_hls_output,
    build_udp_output,
    create_media_server,
    create_sender,
    make_certificate,
    run_ffmpeg,
)
from tests.daemon.programme import PROGRAMME, PROGRAMME_DURATION_S
from tests.daemon.result_checks import (
    assert_consistent_results,
    filter_by_brand,
    filter_by_source,
    get_duration_s,
    merge_contiguous,
    parse_timestamp,
    sum_overlap_s,
)
from tests.support.command import parse_json_lines, run_cli

PROTOCOLS = ["udp", "multiplex", "rtp", "rtsp", "rtmp", "hls", "http", "file", "srt", "dash"]
SECRET = "s3cr3tWord"
LOOP_COUNT = 2  # repetitions of the programme that are compared with a scan
MARGIN_S = 1  # excluded at each end of the coverage, where a truncated exposure may be too short


def make_two_stream_video(directory, programme_video):
    """Write a file whose first video stream shows another brand and whose second is the input."""
    other_clip = replace(PROGRAMME, boards=[Board("kelvaq", width=0.6)])
    other_video = other_clip.write_video(directory / "other.mp4")
    inputs = ["-i", other_video, "-i", programme_video, "-map", "0", "-map", "1"]
    run_ffmpeg(*inputs, "-c", "copy", directory / "two_streams.mp4")
    return directory / "two_streams.mp4"


def add_century_to_dates(playlist):
    """Shift an HLS playlist's dates by 100 years, to distinguish them from arrival times."""
    return playlist.replace(b"PROGRAM-DATE-TIME:20", b"PROGRAM-DATE-TIME:21")


def set_up_streams(directory, programme_video, stack):
    """Start the servers on `stack`. Return the source configurations and the unstarted senders."""
    certificate = make_certificate(directory, "web")
    web_server = stack.enter_context(
        WebServer(directory, certificate, transform=add_century_to_dates)
    )
    media_ports = stack.enter_context(create_media_server(directory, SECRET)).ports
    udp_port, multiplex_port, rtp_port, http_port, srt_port = (find_free_port() for _ in range(5))
    rtsp_url = f"rtsp://viewer:{SECRET}@127.0.0.1:{media_ports['rtsp']}/camera"
    rtmp_url = f"rtmp://127.0.0.1:{media_ports['rtmp']}/live/{SECRET}?user=viewer&pass={SECRET}"
    srt_url = f"srt://127.0.0.1:{srt_port}?passphrase={SECRET}"
    run_ffmpeg("-stream_loop", "50", "-i", programme_video, "-c", "copy", directory / "long.mp4")
    ca_file = str(certificate[0])
    sources = {
        "udp": {"url": f"udp://127.0.0.1:{udp_port}"},
        "multiplex": {"url": f"udp://127.0.0.1:{multiplex_port}", "program": 9},
        "rtp": {"url": f"rtp://127.0.0.1:{rtp_port}", "program": 257},
        "rtsp": {"url": rtsp_url},
        "rtmp": {"url": rtmp_url},
        "hls": {"url": f"{web_server.url}/live.m3u8?token={SECRET}", "ca_file": ca_file},
        "http": {"url": f"http://viewer:{SECRET}@127.0.0.1:{http_port}/"},
        "file": {"url": "long.mp4"},
        "srt": {"url": srt_url},
        "dash": {"url": f"{web_server.url}/live.mpd?token={SECRET}", "ca_file": ca_file},
    }
    outputs = [
        # The 33-bit MPEG-TS timestamps wrap around after about 10 s.
        build_udp_output(udp_port, "-output_ts_offset", 2**33 // 90_000 - 10),
        ["-rtsp_transport", "tcp", "-f", "rtsp", rtsp_url],
        ["-f", "flv", rtmp_url],
        build_hls_output(directory / "live.m3u8"),
        ["-listen", "1", "-f", "mpegts", f"http://127.0.0.1:{http_port}/"],
        ["-f", "mpegts", f"{srt_url}&mode=listener"],
        ["-seg_duration", "1", "-window_size", "10", "-f", "dash", directory / "live.mpd"],
    ]
    senders = [create_sender(programme_video, *output) for output in outputs]
    two_stream_video = make_two_stream_video(directory, programme_video)
    programs = ["-map", "0", "-program", "program_num=7:st=0", "-program", "program_num=9:st=1"]
    senders.append(create_sender(two_stream_video, *build_udp_output(multiplex_port, *programs)))
    rtp_output_url = f"rtp://127.0.0.1:{rtp_port}?localaddr=127.0.0.1"
    senders.append(create_sender(two_stream_video, "-map", "0", "-f", "rtp_mpegts", rtp_output_url))
    return [{"name": name, **source} for name, source in sources.items()], senders


def find_longest_interval(coverage):
    return max(merge_contiguous(coverage), key=get_duration_s)


@pytest.fixture(scope="module")
def live_results(tmp_path_factory, logo_directory, programme_video):
    directory = tmp_path_factory.mktemp("protocols")
    required_s = LOOP_COUNT * PROGRAMME_DURATION_S + 2 * MARGIN_S
    with ExitStack() as stack:
        sources, senders = set_up_streams(directory, programme_video, stack)
        started_at = time.time()
        daemon = stack.enter_context(DaemonProcess(directory, logo_directory, sources))
        for sender in senders:
            stack.enter_context(sender)
        daemon.wait_until(
            lambda: min(map(daemon.get_covered_s, PROTOCOLS)) > required_s, poll_interval_s=1
        )
        # CPU overload can cause coverage gaps, so also wait for one contiguous interval.
        daemon.wait_until(
            lambda: all(
                get_duration_s(find_longest_interval(coverage)) > required_s
                for coverage in daemon.export_records("coverage").values()
            ),
            poll_interval_s=5,
        )
        metrics_text = daemon.get_response("/metrics").text
        assert daemon.stop() == 0
    return SimpleNamespace(
        daemon=daemon,
        metrics_text=metrics_text,
        exposures=daemon.export_records(),
        coverage=daemon.export_records("coverage"),
        started_at=started_at,
        ended_at=time.time(),
    )


@pytest.fixture(scope="module")
def scan_exposures(programme_video, logo_directory):
    result = run_cli("scan", programme_video, "--logos", logo_directory, "--json")
    exposures = parse_json_lines(result.stdout)
    assert {exposure["brand"] for exposure in exposures} == {"vorqa", "brizmo"}
    return exposures


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_live_exposure_time_matches_scan(live_results, scan_exposures, protocol):
    # A window of whole loops contains the same exposure time regardless of where it starts.
    end_s = find_longest_interval(live_results.coverage[protocol])["end_s"] - MARGIN_S
    window = {"start_s": end_s - LOOP_COUNT * PROGRAMME_DURATION_S, "end_s": end_s}
    for brand in ("vorqa", "brizmo", "kelvaq"):
        live_s = sum_overlap_s(filter_by_brand(live_results.exposures[protocol], brand), window)
        scan_s = sum(exposure["duration_s"] for exposure in filter_by_brand(scan_exposures, brand))
        assert live_s == pytest.approx(LOOP_COUNT * scan_s, rel=0.02)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_results_are_consistent_and_have_utc_times(live_results, protocol):
    exposures = live_results.exposures[protocol]
    events = filter_by_source(live_results.daemon.read_events(), protocol)
    assert_consistent_results(exposures, live_results.coverage[protocol], events)
    if protocol != "hls":
        for exposure in exposures:
            start_utc = parse_timestamp(exposure["start_utc"])
            assert live_results.started_at < start_utc < live_results.ended_at


def test_hls_utc_times_follow_program_date_time(live_results):
    content = (live_results.daemon.directory / "live.m3u8").read_bytes()
    playlist = m3u8.loads(add_century_to_dates(content).decode())
    # Segments last 1 s, so the media sequence number is the offset from the start in seconds.
    stream_start_utc = playlist.segments[0].program_date_time.timestamp() - playlist.media_sequence
    exposures = live_results.exposures["hls"]
    end_offsets_s = [
        (parse_timestamp(exposure["end_utc"]) - stream_start_utc) % PROGRAMME_DURATION_S
        for exposure in filter_by_brand(exposures, "vorqa")
    ]
    assert median(end_offsets_s) == pytest.approx(4.0, abs=0.05)
    assert all(exposure["start_utc"].startswith("21") for exposure in exposures)


def test_url_secrets_appear_in_no_output(live_results):
    daemon = live_results.daemon
    assert "rtsp://127.0.0.1" in daemon.log
    assert SECRET not in daemon.log + live_results.metrics_text + daemon.events_path.read_text()
    for path in filter(lambda path: path.is_file(), daemon.data_dir.rglob("*")):
        assert SECRET.encode() not in path.read_bytes()
