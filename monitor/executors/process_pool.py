"""A local process pool that isolates decoder crashes and stalls, with an optional task timeout.

Each worker has its own pipe and is started on demand. Pebble 5.2 has task timeouts too, but it
starts all workers for the first task, and its whole pool fails if a worker is killed while no task
is running.
"""

import multiprocessing
import os
import shutil
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from monitor.detection.serialization import load_memory_mapped, save_for_mapping
from monitor.executors.stall_detection import StallError, StallTimer, get_process_activity
from monitor.executors.tasks import Task, TaskContext, TaskFailure, run_task, run_task_in_thread
from monitor.jit.threads import limit_threads

# One retry, because a crash may have an external cause such as the out-of-memory killer.
_MAX_ATTEMPTS = 2
_KILL_TIMEOUT_S = 5  # a process in uninterruptible I/O outlives SIGKILL; set by hand


@dataclass(frozen=True, slots=True)
class _RunningTask:
    task_id: int
    task: Task
    worker: _PoolWorker
    attempt_number: int  # starts at 1
    submit_time_s: float  # monotonic clock


class ProcessExecutor:
    """An Executor that runs tasks in up to `worker_count` spawned processes.

    With `allow_inline`, tasks whose `can_run_inline` attribute is true run in the calling process,
    which avoids the startup time of a worker but gives no crash isolation.

    A worker that stalls (see `stall_detection`) is treated as crashed. A stalled inline task fails.

    A task that has not finished `task_timeout_s` after its submission (including worker startup)
    fails without a retry, and its worker is killed. An inline task could not be killed, so a
    timeout overrides `allow_inline`.
    """

    def __init__(
        self,
        context: TaskContext,
        worker_count: int,
        *,
        allow_inline: bool = False,
        task_timeout_s: float | None = None,
    ) -> None:
        self.max_concurrency = worker_count
        self._context = context
        self._allow_inline = allow_inline and task_timeout_s is None
        self._task_timeout_s = task_timeout_s
        self._exit_stack = ExitStack()
        self._idle_workers: list[_PoolWorker] = []
        self._running_tasks: dict[Connection, _RunningTask] = {}  # in order of submission
        self._results: deque[tuple[int, Any]] = deque()

    def submit_task(self, task_id: int, task: Task) -> None:
        if self._allow_inline and getattr(task, "can_run_inline", False):
            self._results.append((task_id, run_task_in_thread(task, self._context)))
        else:
            self._dispatch_task(task_id, task, attempt_number=1)

    def wait_for_result(self) -> tuple[int, Any]:
        while not self._results:
            oldest_pipe = next(iter(self._running_tasks))  # its timeout expires first
            remaining_s = self._get_remaining_time_s(self._running_tasks[oldest_pipe])
            ready_pipes = wait(self._running_tasks, remaining_s)
            if remaining_s == 0 and oldest_pipe not in ready_pipes:
                self._abort_timed_out_task(oldest_pipe)
            elif ready_pipes:
                pipe = next(pipe for pipe in self._running_tasks if pipe in ready_pipes)
                self._receive_result(pipe)
        return self._results.popleft()

    def close(self) -> None:
        busy_workers = [running.worker for running in self._running_tasks.values()]
        for worker in self._idle_workers + busy_workers:
            worker.kill_process()
        self._exit_stack.close()

    @cached_property
    def _context_path(self) -> Path:
        """Write the context to a file that the workers memory-map, so they share one catalog."""
        directory = self._exit_stack.enter_context(TemporaryDirectory(prefix="logo-monitor-"))
        path = Path(directory, "context")
        save_for_mapping(path, self._context)
        return path

    def _dispatch_task(self, task_id: int, task: Task, attempt_number: int) -> None:
        """Send `task` to an idle worker, or to a new one if none is idle."""
        worker = self._idle_workers.pop() if self._idle_workers else _PoolWorker(self._context_path)
        self._running_tasks[worker.pipe] = _RunningTask(
            task_id, task, worker, attempt_number, time.monotonic()
        )
        worker.is_busy = True
        with suppress(OSError):  # `_receive_result` detects a dead worker
            worker.pipe.send(task)

    def _receive_result(self, pipe: Connection) -> None:
        """Read a result from `pipe`. If the worker has died, retry or fail its task."""
        try:
            result = pipe.recv()
        except EOFError, OSError:
            running = self._running_tasks.pop(pipe)
            exit_reason = running.worker.kill_process()
            if running.attempt_number < _MAX_ATTEMPTS:
                self._dispatch_task(running.task_id, running.task, running.attempt_number + 1)
            else:
                message = f"the worker process crashed {_MAX_ATTEMPTS} times ({exit_reason})"
                message = str(running.worker.stall_error or message)
                self._results.append((running.task_id, TaskFailure(message)))
        else:
            running = self._running_tasks.pop(pipe)
            running.worker.is_busy = False
            self._idle_workers.append(running.worker)
            self._results.append((running.task_id, result))

    def _get_remaining_time_s(self, running: _RunningTask) -> float | None:
        """Return the time until `running` times out (0 if it has), or None without a timeout."""
        if self._task_timeout_s is None:
            return None
        return max(running.submit_time_s + self._task_timeout_s - time.monotonic(), 0)

    def _abort_timed_out_task(self, pipe: Connection) -> None:
        running = self._running_tasks.pop(pipe)
        running.worker.kill_process()
        failure = TaskFailure(f"timed out after {self._task_timeout_s:g} s")
        self._results.append((running.task_id, failure))


class _PoolWorker:
    """A worker process, the parent's end of its pipe, and a watchdog thread."""

    def __init__(self, context_path: Path) -> None:
        self.is_busy = False
        self.stall_error: StallError | None = None
        self._stall_timer = StallTimer()
        self._is_closed = threading.Event()
        spawn_context = multiprocessing.get_context("spawn")  # Numba's threads are not fork-safe
        self.pipe, child_pipe = spawn_context.Pipe()
        self._process = spawn_context.Process(
            target=_run_worker, args=(child_pipe, context_path), daemon=True
        )
        with _block_sigint():
            self._process.start()
        child_pipe.close()
        self._watchdog = threading.Thread(target=self._run_watchdog, name="watchdog", daemon=True)
        self._watchdog.start()

    def _run_watchdog(self) -> None:
        """If the process stalls, shut down the pipe, which also ends a blocked send or receive."""
        timer = self._stall_timer
        while not self._is_closed.wait(timer.poll_interval_s):
            # With unread output, the worker is waiting for the parent.
            is_working = self.is_busy and not self.pipe.poll()
            if timer.has_stalled(
                get_process_activity(self._process.pid or 0) if is_working else None
            ):
                self.stall_error = StallError(timer.timeout_s)
                with socket.socket(fileno=os.dup(self.pipe.fileno())) as pipe_socket:
                    pipe_socket.shutdown(socket.SHUT_RDWR)
                return

    def kill_process(self) -> str:
        """Kill the process if it is alive; return its signal description or exit status."""
        self._is_closed.set()
        self._watchdog.join()
        self._process.kill()
        self._process.join(_KILL_TIMEOUT_S)
        self.pipe.close()
        exit_code = self._process.exitcode or 0
        signal_description = signal.strsignal(-exit_code) if exit_code < 0 else None
        return signal_description or f"exit status {exit_code}"


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT. Child processes inherit the mask, so only the parent handles Ctrl-C."""
    resource_tracker.ensure_running()  # starting the tracker later would unblock SIGINT
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _run_worker(pipe: Connection, context_path: Path) -> None:
    """Run the tasks received on `pipe` and send back their results, until the pipe closes."""
    threading.Thread(target=_exit_on_parent_death, args=(context_path.parent,), daemon=True).start()
    limit_threads(1)
    with suppress(EOFError, OSError):
        context = load_memory_mapped(context_path)
        while True:
            pipe.send(run_task(pipe.recv(), context))


def _exit_on_parent_death(temporary_directory: Path) -> None:
    """Wait for the parent process to die, then delete `temporary_directory` and exit."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(temporary_directory, ignore_errors=True)
        os._exit(1)
