"""Measure the memory growth of fMP4 HLS and DASH, demuxed faster than real time.

Usage: python -m benchmarks.segment_memory [HOURS]
"""

import sys
import tempfile
from pathlib import Path

import psutil

from monitor.video.live.config import LiveSourceSettings
from monitor.video.live.demuxer_thread import read_packets
from monitor.video.live.stream_opener import StreamOpener
from tests.daemon.external_services import WebServer, run_ffmpeg

FRAME_RATE = 25
SEGMENT_DURATION_S = 6
WARM_UP_FRACTION = 0.25


def write_streams(directory: Path, duration_s: int) -> None:
    """Write a DASH manifest and an HLS playlist that share their segments."""
    source = f"testsrc2=s=32x32:r={FRAME_RATE}:d={SEGMENT_DURATION_S}"
    run_ffmpeg("-f", "lavfi", "-i", source, "clip.mp4", cwd=directory)
    loop = ["-stream_loop", duration_s // SEGMENT_DURATION_S - 1, "-i", "clip.mp4", "-c", "copy"]
    output = ["-hls_time", SEGMENT_DURATION_S, "-hls_playlist_type", "vod"]
    run_ffmpeg(*loop, *output, "-hls_segment_type", "fmp4", "a.m3u8", cwd=directory)
    # FFmpeg's DASH muxer rewrites the manifest after every segment, which takes minutes.
    (directory / "a.mpd").write_text(
        f'<MPD mediaPresentationDuration="PT{duration_s}S"><Period>'
        '<AdaptationSet mimeType="video/mp4"><Representation id="0">'
        f'<SegmentTemplate duration="{SEGMENT_DURATION_S}" startNumber="0" media="a$Number$.m4s"'
        ' initialization="init.mp4"/></Representation></AdaptationSet></Period></MPD>'
    )


def measure_growth_mb(url: str, packet_count: int) -> float:
    """Return the growth of the resident set between the end of the warm-up and the last packet."""
    sample_numbers = {int(WARM_UP_FRACTION * packet_count), packet_count}
    sizes = [
        psutil.Process().memory_info().rss
        for opened in StreamOpener(LiveSourceSettings(url=url)).open_streams()
        for number, _ in enumerate(read_packets(opened), 1)
        if number in sample_numbers
    ]
    start_bytes, end_bytes = sizes
    return (end_bytes - start_bytes) / 1e6


def main() -> None:
    hours = int(sys.argv[1]) if len(sys.argv) > 1 else 2
    with tempfile.TemporaryDirectory() as directory, WebServer(directory) as server:
        write_streams(Path(directory), 3600 * hours)
        for name in "a.m3u8", "a.mpd":
            growth_mb = measure_growth_mb(f"{server.url}/{name}", 3600 * hours * FRAME_RATE)
            print(f"{name}: {growth_mb:+.1f} MB in {(1 - WARM_UP_FRACTION) * hours:g} h of video")


if __name__ == "__main__":
    main()
