"""An executor for a Ray cluster. Ray retries a task whose worker or node dies."""

import logging
import os
import socket
import sys
from typing import Any

from monitor.errors import UsageError, create_missing_extra_error
from monitor.executors.tasks import Task, TaskContext, TaskFailure, run_task_in_thread
from monitor.jit.threads import limit_threads
from monitor.urls import parse_host_port

# Set by hand.
_MAX_RETRIES = 3
_CONNECT_TIMEOUT_S = 5
_CPU_COUNT_POLL_INTERVAL_S = 5

_MAX_PYTHON_VERSION = (3, 14)  # the latest for which Ray publishes a build


class RayExecutor:
    """An Executor that runs each task on one CPU of the Ray cluster at `address`.

    `address` is HOST:PORT or "auto". `worker_count` limits the number of concurrent tasks; the
    default is the cluster's CPU count.
    """

    def __init__(self, context: TaskContext, address: str, worker_count: int | None) -> None:
        self._ray = _connect_to_cluster(address)
        self._worker_count = worker_count
        self._context_ref = self._ray.put(context)
        decorator = self._ray.remote(num_cpus=1, max_retries=_MAX_RETRIES)
        self._remote_function = decorator(_run_remote_task)
        self._task_ids_by_ref: dict[Any, int] = {}
        self._update_max_concurrency()

    def submit_task(self, task_id: int, task: Task) -> None:
        self._task_ids_by_ref[self._remote_function.remote(task, self._context_ref)] = task_id

    def wait_for_result(self) -> tuple[int, Any]:
        ready_refs: list[Any] = []
        while not ready_refs:
            ready_refs, _ = self._ray.wait(
                list(self._task_ids_by_ref), timeout=_CPU_COUNT_POLL_INTERVAL_S
            )
            self._update_max_concurrency()
        task_id = self._task_ids_by_ref.pop(ready_refs[0])
        try:
            return task_id, self._ray.get(ready_refs[0])
        except self._ray.exceptions.RayTaskError as error:
            # `run_task` catches the task's own exceptions, so this is an import or pickling error.
            raise UsageError(
                f"a Ray node cannot run this version of logo-monitor: {error.cause!r}"
            ) from error
        except self._ray.exceptions.RayError as error:
            return task_id, TaskFailure(f"the Ray task failed ({type(error).__name__})")

    def close(self) -> None:
        self._ray.shutdown()

    def _update_max_concurrency(self) -> None:
        """Read the cluster's CPU count, which changes as nodes join and leave."""
        self.max_concurrency = self._worker_count or max(
            1, int(self._ray.cluster_resources().get("CPU", 0))
        )


def _run_remote_task(task: Task, context: TaskContext) -> Any:
    limit_threads(1)
    return run_task_in_thread(task, context)


def _import_ray() -> Any:
    """Return the `ray` module, or raise a UsageError that says how to install it."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        error = create_missing_extra_error("--ray", "ray")
        major, minor = sys.version_info[:2]
        if (major, minor) > _MAX_PYTHON_VERSION:
            required_version = ".".join(map(str, _MAX_PYTHON_VERSION))
            error = UsageError(
                f"--ray needs Python {required_version}, because Ray has no build for Python "
                f"{major}.{minor}. On Python {required_version}, {error}"
            )
        raise error from None
    return ray


def _connect_to_cluster(address: str) -> Any:
    """Connect to the cluster at `address` and return the `ray` module."""
    ray = _import_ray()
    # `ray.init` retries an unreachable address for minutes, and starts a new cluster for "local".
    if address != "auto":
        _check_reachable(address)
    # Ray reports node failures on stdout, which carries the results. No public option stops that.
    ray._private.worker._worker_logs_enabled = False
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UsageError(f"--ray {address}: {str(error).splitlines()[0]}") from error
    return ray


def _check_reachable(address: str) -> None:
    """Raise UsageError unless `address` is a HOST:PORT that accepts TCP connections."""
    try:
        host_and_port = parse_host_port(address)
    except ValueError:
        raise UsageError(
            f"--ray {address}: expected the head node as HOST:PORT, or `auto`"
        ) from None
    try:
        socket.create_connection(host_and_port, _CONNECT_TIMEOUT_S).close()
    except OSError as error:
        raise UsageError(f"--ray {address}: cannot connect to the head node ({error})") from error
