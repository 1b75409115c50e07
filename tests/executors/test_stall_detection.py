"""Stopped workers and blocked reads end in a retry or an error. Slow work is not interrupted."""

import multiprocessing
import os
import signal
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from monitor.batch.inputs import resolve_input
from monitor.errors import InputError, UsageError
from monitor.executors.process_pool import ProcessExecutor
from monitor.executors.stall_detection import call_with_stall_timeout
from tests.support.command import run_cli

TIMEOUT_S = 0.5
LARGE_MESSAGE = bytes(4 << 20)  # exceeds the capacity of a pipe


@pytest.fixture(autouse=True)
def stall_timeout(monkeypatch):
    monkeypatch.setenv("LOGO_MONITOR_STALL_TIMEOUT_S", str(TIMEOUT_S))


@pytest.fixture
def fifo(tmp_path):
    """A named pipe without a writer, on which every read blocks."""
    path = tmp_path / "segment.ts"
    os.mkfifo(path)
    return path


def run_one_task(executor, task):
    executor.submit_task(0, task)
    return executor.wait_for_result()[1]


def make_inline(function):
    task = partial(function)
    task.can_run_inline = True
    return task


@pytest.mark.parametrize("payload", [b"", LARGE_MESSAGE], ids=["small", "large"])
def test_task_of_stopped_worker_is_retried(payload):
    previous_children = set(multiprocessing.active_children())
    with closing(ProcessExecutor(b"a", worker_count=1)) as executor:
        assert run_one_task(executor, len) == 1
        [worker] = set(multiprocessing.active_children()) - previous_children
        os.kill(worker.pid, signal.SIGSTOP)

        assert run_one_task(executor, partial(bytes.__add__, payload)) == payload + b"a"
        assert not worker.is_alive()


@pytest.mark.parametrize("allow_inline", [False, True])
def test_blocked_read_fails_only_its_task(allow_inline, fifo):
    with closing(ProcessExecutor(fifo, worker_count=1, allow_inline=allow_inline)) as executor:
        failure = run_one_task(executor, make_inline(Path.read_bytes))

        assert failure.format_message("a.ts").startswith("a.ts: stalled for 0.5 s")
        assert run_one_task(executor, make_inline(str)) == str(fifo)


@pytest.mark.parametrize("allow_inline", [False, True])
def test_slow_task_outlasts_timeout(allow_inline):
    # The task is idle most of the time, as it is with a slow input.
    code = f"import time\nfor _ in range(30): time.sleep({TIMEOUT_S / 10})"
    with closing(ProcessExecutor(code, worker_count=1, allow_inline=allow_inline)) as executor:
        assert run_one_task(executor, make_inline(exec)) is None


def test_worker_that_waits_for_parent_is_kept():
    with closing(ProcessExecutor(len(LARGE_MESSAGE), worker_count=1)) as executor:
        run_one_task(executor, str)
        workers = set(multiprocessing.active_children())
        time.sleep(2 * TIMEOUT_S)  # the worker is idle
        executor.submit_task(0, bytes)
        time.sleep(2 * TIMEOUT_S)  # the worker is blocked in sending its result

        assert executor.wait_for_result() == (0, LARGE_MESSAGE)
        assert set(multiprocessing.active_children()) == workers


def test_scan_of_single_stalled_input_exits_with_error(fifo, logo_directory, catalog):
    playlist = fifo.with_name("a.m3u8")
    playlist.write_text(
        f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{fifo.name}\n#EXT-X-ENDLIST\n"
    )

    process = run_cli("scan", playlist, "--logos", logo_directory, expected_status=1)

    assert "a.m3u8: stalled for 0.5 s" in process.stderr


def test_blocked_fingerprint_read_raises_input_error(fifo):
    path = fifo.with_name("a.ts")
    path.touch()
    scan_input = resolve_input(str(path))
    fifo.replace(path)

    with pytest.raises(InputError, match=r"a\.ts: stalled"):
        scan_input.compute_file_fingerprint(None)


@pytest.mark.parametrize("value", ["soon", "0", "nan"])
def test_invalid_timeout_is_usage_error(value, monkeypatch):
    monkeypatch.setenv("LOGO_MONITOR_STALL_TIMEOUT_S", value)

    with pytest.raises(UsageError, match=f"is '{value}'; expected a positive number"):
        call_with_stall_timeout(int)
