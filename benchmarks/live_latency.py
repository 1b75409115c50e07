"""Measure the latency from sending a logo's first frame to receiving its start event at a webhook.

python -m benchmarks.live_latency [--video FILE --logos DIR] [--seconds 120]

The daemon's shutdown time is also reported.
"""

import json
import time

import av
import numpy as np

from benchmarks.live_options import create_parser, prepare_inputs
from tests.daemon.daemon_process import DaemonProcess, find_free_port
from tests.daemon.external_services import WebhookServer, build_udp_output, run_ffmpeg
from tests.daemon.programme import PROGRAMME, PROGRAMME_DURATION_S
from tests.support.command import parse_json_lines, run_cli


def stream_video(video, port):
    """Send `video` to UDP `port` in real time. Return the POSIX time of its first packet."""
    with (
        av.open(video) as input_container,
        av.open(build_udp_output(port)[-1], "w", "mpegts", {"flush_packets": "1"}) as output,
    ):
        output_stream = output.add_stream_from_template(input_container.streams.video[0])
        started_at, first_dts_s = time.time(), None
        for packet in input_container.demux(video=0):
            if packet.dts is not None:
                dts_s = float(packet.dts * packet.time_base)
                first_dts_s = dts_s if first_dts_s is None else first_dts_s
                time.sleep(max(0, started_at + dts_s - first_dts_s - time.time()))
                packet.stream = output_stream
                output.mux(packet)
    return started_at


def list_expected_starts(options, video, logo_directory):
    """List (brand, start_s) from the synthetic clip's ground truth, or from a scan of `video`."""
    if options.video:
        result = run_cli("scan", video, "--logos", logo_directory, "--json")
        return [(record["brand"], record["start_s"]) for record in parse_json_lines(result.stdout)]
    return [
        (interval.brand, loop_start_s + interval.start_s)
        for loop_start_s in range(0, options.seconds, PROGRAMME_DURATION_S)
        for interval in PROGRAMME.get_ground_truth()
    ]


def compute_latencies_s(webhook_requests, expected_starts, stream_started_at):
    """Compute each start event's delay after the nearest expected start of the same brand."""
    latencies_s = []
    for received_at, _, body in webhook_requests:
        event = json.loads(body)
        starts_s = [start_s for brand, start_s in expected_starts if brand == event.get("subject")]
        if starts_s and event["type"].endswith(".start"):
            nearest_s = min(starts_s, key=lambda start_s: abs(start_s - event["data"]["start_s"]))
            latencies_s.append(received_at - stream_started_at - nearest_s)
    return latencies_s


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="Duration of the stream.")
    options = parser.parse_args()
    with prepare_inputs(options) as (directory, video, logo_directory), WebhookServer() as webhook:
        looped_video, port = directory / "looped.mp4", find_free_port()
        loop_arguments = ["-stream_loop", -1, "-i", video, "-t", options.seconds]
        run_ffmpeg(*loop_arguments, "-an", "-c", "copy", looped_video)
        expected_starts = list_expected_starts(options, looped_video, logo_directory)
        events = {"webhooks": [{"name": "webhook", "url": webhook.url, "secret": "x" * 16}]}
        sources = [{"name": "tv", "url": f"udp://127.0.0.1:{port}"}]
        with DaemonProcess(directory, logo_directory, sources, events=events) as daemon:
            stream_started_at = stream_video(looped_video, port)
            stop_requested_at = time.monotonic()
            daemon.stop()
            shutdown_s = time.monotonic() - stop_requested_at
    latencies_s = compute_latencies_s(webhook.accepted_requests, expected_starts, stream_started_at)
    median_s, p95_s, max_s = np.percentile(latencies_s, [50, 95, 100])
    print(f"start events: {len(latencies_s)} received, {len(expected_starts)} expected")
    print(f"latency: median {median_s:.2f} s, p95 {p95_s:.2f} s, max {max_s:.2f} s")
    print(f"from SIGTERM until all processes have exited: {shutdown_s:.2f} s")


if __name__ == "__main__":
    main()
