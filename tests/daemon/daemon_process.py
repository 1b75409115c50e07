"""A daemon subprocess, controlled through its public interfaces. Also used by the benchmarks."""

import json
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from functools import cached_property

import httpx
import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.command import CLI_COMMAND, parse_json_lines, run_cli

WAIT_TIMEOUT_S = 240  # long enough for the JIT compilation at the first start
_allocated_ports = set()


def find_free_port():
    """Return an even port such that it and the next are free for TCP and UDP, as RTP requires."""
    while True:
        with socket.socket() as ephemeral_socket, suppress(OSError):
            ephemeral_socket.bind(("127.0.0.1", 0))
            # Stay below the ephemeral range, so that no outgoing connection takes the port.
            port = 12000 + ephemeral_socket.getsockname()[1] % 9000 * 2
            for socket_type in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                for candidate_port in (port, port + 1):
                    with socket.socket(type=socket_type) as probe_socket:
                        probe_socket.bind(("127.0.0.1", candidate_port))
            if port not in _allocated_ports:
                _allocated_ports.add(port)
                return port


def wait_until(condition, get_details=lambda: "", poll_interval_s=0.25):
    """Poll `condition` and return its first truthy result. On timeout, fail with `get_details`."""
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {WAIT_TIMEOUT_S} s\n{get_details()}"
        time.sleep(poll_interval_s)
    return result


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class DaemonProcess:
    """Runs `logo-monitor run` in `directory`. `settings` are further configuration keys."""

    def __init__(self, directory, logo_directory, sources, *, environment=None, **settings):
        self.directory = directory
        self.config_path = directory / "daemon.yaml"
        self.data_dir = directory / "data"
        self.events_path = directory / "events.jsonl"
        self.listen = f"127.0.0.1:{find_free_port()}"
        events = {"files": [{"name": "file", "path": "events.jsonl"}], **settings.pop("events", {})}
        self.config = {
            "logos": str(logo_directory),
            "data_dir": "data",
            "listen": self.listen,
            "sources": sources,
            "events": events,
            **settings,
        }
        self.process = None
        self._environment = environment
        self._log_lines = []

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.stop()

    @property
    def log(self):
        return "".join(self._log_lines)

    def save_config(self):
        self.config_path.write_text(yaml.safe_dump(self.config))

    def start(self):
        """Start the daemon and wait until it is ready."""
        self.save_config()
        command = [*CLI_COMMAND, "run", "--config", self.config_path]
        self.process = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=self._environment
        )
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        try:
            self.wait_until(lambda: self.get_http_status("/readyz") == 200)
        except BaseException:
            self.process.kill()
            raise
        return self

    def stop(self, signal_number=signal.SIGTERM):
        """Signal the daemon, wait until it and its descendants exit, and return its exit status."""
        descendants = self.list_descendants()
        self.process.send_signal(signal_number)
        exit_status = self.process.wait(WAIT_TIMEOUT_S)
        wait_until(
            lambda: not any(map(is_running, descendants)), lambda: descendants, poll_interval_s=0.05
        )
        self._log_reader.join()
        assert "Traceback" not in self.log, self.log
        return exit_status

    def reload_config(self):
        self.save_config()
        self.process.send_signal(signal.SIGHUP)

    def list_descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def find_worker(self, source_name):
        for process in self.list_descendants():
            with suppress(psutil.Error):
                if process.cmdline()[-1:] == [source_name]:
                    return process
        return None

    def wait_until(self, condition, poll_interval_s=0.25):
        """Poll `condition` until it is truthy, and fail immediately if the daemon exits."""

        def check_condition():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_until(check_condition, lambda: self.log, poll_interval_s)

    def wait_for_coverage(self, source_name, additional_s=1.0):
        """Wait until `additional_s` more seconds of the source have been analysed."""
        target_s = self.get_covered_s(source_name) + additional_s
        self.wait_until(lambda: self.get_covered_s(source_name) > target_s)

    def get_http_status(self, path):
        """Return the status code for `path`, or None if the connection fails."""
        with suppress(httpx.TransportError):
            return self.get_response(path).status_code

    def get_response(self, path):
        return self._http_client.get(f"http://{self.listen}{path}")

    def get_series(self, name, **labels):
        """Return the series of metric `name` that match `labels`, keyed by all label values."""
        full_name = f"logo_monitor_{name}"
        text = self.get_response("/metrics").text
        lines = [line for line in text.splitlines() if line.startswith(full_name)]
        return {
            tuple(sample.labels.values()): sample.value
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == full_name and labels.items() <= sample.labels.items()
        }

    def get_metric(self, name, **labels):
        """Return the sum of the series that match `labels`, or None if none does."""
        series = self.get_series(name, **labels)
        return sum(series.values()) if series else None

    def get_covered_s(self, source_name):
        return self.get_metric("observed_seconds_total", source=source_name) or 0

    def read_events(self, type_prefix="logo-monitor.exposure."):
        """Parse the complete lines of the events file whose type starts with `type_prefix`."""
        text = self.events_path.read_text() if self.events_path.exists() else ""
        events = map(json.loads, text[: text.rfind("\n") + 1].splitlines())
        return [event for event in events if event["type"].startswith(type_prefix)]

    def export_records(self, table="exposures"):
        """Run `logo-monitor export` for `table`, and group its records by source name."""
        result = run_cli(
            "export", "--data-dir", self.data_dir, "--format", "jsonl", "--table", table
        )
        records_by_source = {source["name"]: [] for source in self.config["sources"]}
        for record in parse_json_lines(result.stdout):
            records_by_source.setdefault(record["source"], []).append(record)
        return records_by_source

    @cached_property
    def _http_client(self):
        return httpx.Client(timeout=30, trust_env=False)

    def _read_log(self):
        with self.process.stderr as lines:
            self._log_lines.extend(lines)
