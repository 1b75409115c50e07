"""Measure the recovery time after each fault, and the coverage lost when a process is killed.

python -m benchmarks.live_recovery [--video FILE --logos DIR] [--rounds 3]

Recovery is complete when the stored coverage includes a frame sent after the fault was cleared.
"""

import signal
import time

from benchmarks.live_options import create_parser, prepare_inputs
from monitor.exposures.source import Source
from monitor.store.core import open_reader
from monitor.store.coverage import find_latest_span
from tests.daemon.daemon_process import DaemonProcess
from tests.daemon.faults import FAULTS, PERSISTENT_FAULTS, UdpStream
from tests.daemon.result_checks import parse_timestamp

# Set by hand.
UTC_TOLERANCE_S = 0.3  # allowance for the error in a frame's estimated UTC time
OUTAGE_DURATION_S = 12


def measure_recovery_s(daemon, source_name, since_utc):
    """Wait until the stored coverage passes `since_utc`, and return the time elapsed since then."""

    def read_coverage_end_utc():
        with open_reader(daemon.data_dir) as store:
            span = find_latest_span(store, Source.from_live_name(source_name))
        return span.to_utc(span.end_ms).timestamp()

    daemon.wait_until(
        lambda: read_coverage_end_utc() > since_utc + UTC_TOLERANCE_S, poll_interval_s=0.1
    )
    return time.time() - since_utc


def measure_lost_s(daemon, source_name, killed_at):
    """Return the time between `killed_at` and the end of the coverage stored before it."""
    coverage = daemon.export_records("coverage")[source_name]
    end_times = [parse_timestamp(record["end_utc"]) for record in coverage]
    return killed_at - max(end_time for end_time in end_times if end_time < killed_at)


def run_stream_fault(daemon, stream):
    """Inject the fault of `stream`. Return (recovery_s, lost_s); lost_s is for worker faults."""
    injected_at = time.time()
    stream.inject_fault(daemon)
    if stream.name in PERSISTENT_FAULTS:
        time.sleep(OUTAGE_DURATION_S)
        stream.clear_fault()
    recovery_s = measure_recovery_s(daemon, stream.name, time.time())
    lost_s = measure_lost_s(daemon, stream.name, injected_at) if "worker" in stream.name else None
    return recovery_s, lost_s


def run_supervisor_fault(daemon, stream):
    """Kill and restart the supervisor. Return (recovery_s, lost_s)."""
    killed_at = time.time()
    daemon.stop(signal.SIGKILL)
    daemon.start()
    recovery_s = measure_recovery_s(daemon, stream.name, killed_at)
    return recovery_s, measure_lost_s(daemon, stream.name, killed_at)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="Repetitions of each fault.")
    options = parser.parse_args()
    with prepare_inputs(options) as (directory, video, logo_directory):
        for name, stream_class in {**FAULTS, "killed-supervisor": UdpStream}.items():
            run_fault = run_stream_fault if name in FAULTS else run_supervisor_fault
            with (
                stream_class(name, video, directory) as stream,
                DaemonProcess(directory, logo_directory, [stream.source_config]) as daemon,
            ):
                results = []
                for _ in range(options.rounds):
                    daemon.wait_for_coverage(name, 3)
                    results.append(run_fault(daemon, stream))
            recoveries_s, losses_s = zip(*results, strict=True)
            row = f"{name:20} recovered in {min(recoveries_s):.1f} to {max(recoveries_s):.1f} s"
            if None not in losses_s:
                row += f", at most {max(losses_s):.1f} s lost"
            print(row)


if __name__ == "__main__":
    main()
