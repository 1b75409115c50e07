"""Soak test: inject a fault every 30 s, then check for resource leaks and inconsistent results.

python -m benchmarks.live_soak [--video FILE --logos DIR] [--minutes 20]

The first quarter of the run is warm-up. For the supervisor and each worker, the report compares the
median memory and file descriptor count of the three minutes after warm-up with the last three.
"""

import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle
from statistics import median

import psutil

from benchmarks.live_options import create_parser, prepare_inputs
from tests.daemon.daemon_process import DaemonProcess
from tests.daemon.external_services import WebhookServer, create_mqtt_broker
from tests.daemon.faults import FAULTS
from tests.daemon.result_checks import assert_consistent_results, filter_by_source

FAULT_INTERVAL_S = 30
FAULT_DURATION_S = 10
SAMPLE_INTERVAL_S = 2
COMPARISON_WINDOW_S = 180


def sample_resources(daemon, source_names, samples, duration_s):
    """For `duration_s`, append (time, RSS in bytes, descriptor count) to `samples[process]`."""
    for _ in range(duration_s // SAMPLE_INTERVAL_S):
        time.sleep(SAMPLE_INTERVAL_S)
        processes = {"supervisor": psutil.Process(daemon.process.pid)}
        processes |= {name: daemon.find_worker(name) for name in source_names}
        for name, process in processes.items():
            with suppress(psutil.Error, AttributeError):  # the worker is being restarted
                sample = time.monotonic(), process.memory_info().rss, process.num_fds()
                samples[name].append(sample)


def compute_medians(series, start_s, duration_s):
    """Return the median RSS and descriptor count of the samples in a time window."""
    values = [values for time_s, *values in series if start_s <= time_s <= start_s + duration_s]
    return [median(column) for column in zip(*values, strict=True)]


def print_resource_growth(samples, started_at, elapsed_s):
    window_s = min(COMPARISON_WINDOW_S, elapsed_s / 4)
    rows = {
        name: compute_medians(series, started_at + elapsed_s / 4, window_s)
        + compute_medians(series, started_at + elapsed_s - window_s, window_s)
        for name, series in samples.items()
    }
    rows["total"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    for name, (initial_rss, initial_fd_count, final_rss, final_fd_count) in rows.items():
        print(
            f"{name:20}{initial_rss / 1e6:6.0f} to {final_rss / 1e6:6.0f} MB"
            f" ({final_rss / initial_rss - 1:+.1%}),"
            f" {initial_fd_count:.0f} to {final_fd_count:.0f} file descriptors"
        )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="Duration of the test.")
    options = parser.parse_args()
    with prepare_inputs(options) as (directory, video, logo_directory), ExitStack() as stack:
        webhook = stack.enter_context(WebhookServer())
        broker = stack.enter_context(create_mqtt_broker(directory))
        streams = [
            stack.enter_context(stream_class(name, video, directory))
            for name, stream_class in FAULTS.items()
        ]
        events_config = {
            "webhooks": [{"name": "webhook", "url": webhook.url, "secret": "x" * 16}],
            "mqtt": [{"name": "mqtt", "url": f"mqtt://127.0.0.1:{broker.port}"}],
        }
        sources = [stream.source_config for stream in streams]
        daemon = stack.enter_context(
            DaemonProcess(directory, logo_directory, sources, events=events_config)
        )
        faults = [(partial(stream.inject_fault, daemon), stream.clear_fault) for stream in streams]
        faults += [(webhook.kill, webhook.start), (broker.kill, broker.start)]
        faults += [(daemon.reload_config, daemon.reload_config)]
        samples, started_at, fault_count = defaultdict(list), time.monotonic(), 0
        for inject_fault, clear_fault in cycle(faults):
            inject_fault()
            sample_resources(daemon, FAULTS, samples, FAULT_DURATION_S)
            clear_fault()
            sample_resources(daemon, FAULTS, samples, FAULT_INTERVAL_S - FAULT_DURATION_S)
            fault_count += 1
            if time.monotonic() - started_at > 60 * options.minutes:
                break
        print_resource_growth(samples, started_at, time.monotonic() - started_at)
        daemon.wait_until(lambda: daemon.get_metric("source_up") == len(streams))
        restart_count = daemon.get_metric("worker_restarts_total")
        daemon.stop()
        exposures, coverage = daemon.export_records(), daemon.export_records("coverage")
        for name in FAULTS:
            events = filter_by_source(webhook.get_events(), name)
            assert_consistent_results(exposures[name], coverage[name], events)
        exposure_count = sum(map(len, exposures.values()))
        print(
            f"{fault_count} faults, {restart_count:.0f} worker restarts;"
            f" {exposure_count} exposures stored and delivered"
        )


if __name__ == "__main__":
    main()
