"""Tests of the process pool. The unit tests use an integer as the context that tasks receive."""

import multiprocessing
import os
import re
import signal
import subprocess
import time
from collections import deque
from contextlib import closing
from functools import partial

import psutil

from monitor.executors.process_pool import ProcessExecutor
from monitor.executors.tasks import TaskFailure, run_jobs
from tests.executors.scan_process import count_checkpoints, list_workers, wait_until
from tests.support.command import CLI_COMMAND, parse_json_lines, run_cli


class RecordingJob:
    """A Job that records the results of `tasks`."""

    def __init__(self, *tasks):
        self.pending_tasks, self.results = deque(tasks), []

    def handle_result(self, task, result):
        self.results.append(result)


def test_crash_or_exception_fails_only_its_job_and_job_order_is_preserved():
    slow_task = partial(subprocess.call, ["sleep", "1"])
    jobs = [
        RecordingJob(str, slow_task),
        RecordingJob(signal.raise_signal),  # raises the context, SIGKILL
        RecordingJob(),
        RecordingJob(len),
        RecordingJob(partial(max, 99), int),
    ]

    with closing(ProcessExecutor(int(signal.SIGKILL), worker_count=2)) as executor:
        assert list(run_jobs(jobs, executor)) == jobs

    assert set(jobs[0].results) == {"9", 0}
    assert jobs[1].results == [TaskFailure("the worker process crashed 2 times (Killed)")]
    assert "TypeError" in jobs[3].results[0].format_message("a.mp4")
    assert sorted(jobs[4].results) == [9, 99]


def test_task_fails_and_its_worker_is_killed_when_timeout_expires():
    previous_children = set(multiprocessing.active_children())
    inline_sleep = partial(time.sleep)  # sleeps for the context, 60 s
    inline_sleep.can_run_inline = True
    jobs = [RecordingJob(time.sleep), RecordingJob(inline_sleep), RecordingJob(time.sleep)]

    with closing(ProcessExecutor(60, 2, allow_inline=True, task_timeout_s=0.5)) as executor:
        assert list(run_jobs(jobs, executor)) == jobs
        assert set(multiprocessing.active_children()) <= previous_children

    assert [job.results for job in jobs] == [[TaskFailure("timed out after 0.5 s")]] * 3


def test_task_succeeds_within_timeout_after_idle_worker_is_killed():
    previous_children = set(multiprocessing.active_children())
    with closing(ProcessExecutor(7, worker_count=2, task_timeout_s=120)) as executor:
        executor.submit_task(0, str)
        assert executor.wait_for_result() == (0, "7")
        [worker] = set(multiprocessing.active_children()) - previous_children
        worker.kill()
        worker.join()

        executor.submit_task(1, str)
        assert executor.wait_for_result() == (1, "7")


def test_scan_with_two_workers_matches_single_worker(scan_arguments, single_worker_records):
    process = run_cli(*scan_arguments, "--workers", 2)

    assert parse_json_lines(process.stdout) == single_worker_records


def test_killed_scan_leaves_no_workers_and_resumes_from_checkpoints(
    scan_arguments, single_worker_records, tmp_path
):
    arguments = [*scan_arguments, "--workers", "1", "--data-dir", str(tmp_path)]
    with psutil.Popen([*CLI_COMMAND, *arguments]) as process:
        wait_until(lambda: count_checkpoints(tmp_path), process)
        children = process.children()
        process.kill()

    resumed_process = run_cli(*arguments, "--textfile", tmp_path / "totals")

    assert parse_json_lines(resumed_process.stdout) == single_worker_records
    assert re.search(r"scanned_seconds (20|80)\.0", (tmp_path / "totals").read_text())
    assert not any(
        child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children
    )


def test_sigint_stops_scan_and_workers_without_traceback(scan_arguments):
    command = [*CLI_COMMAND, *scan_arguments, "--workers", "1"]
    with psutil.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        [worker] = wait_until(lambda: list_workers(process), process)
        time.sleep(0.1)  # the worker is now importing modules
        os.killpg(process.pid, signal.SIGINT)

        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGINT
    assert not worker.is_running()


def test_scan_result_is_unchanged_when_worker_crashes_once(
    scan_arguments, single_worker_records, tmp_path
):
    command = [*CLI_COMMAND, *scan_arguments, "--workers", "1", "--data-dir", str(tmp_path)]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: count_checkpoints(tmp_path), process)
        list_workers(process)[0].kill()

        assert parse_json_lines(process.communicate()[0]) == single_worker_records
