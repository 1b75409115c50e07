"""Tasks that can run in any process, the executor interface, and the job scheduler."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol

from monitor.config import Settings
from monitor.detection.catalog import Catalog
from monitor.errors import InputError
from monitor.executors.stall_detection import StallError, call_with_stall_timeout
from monitor.urls import redact_text


@dataclass(frozen=True, slots=True)
class TaskContext:
    """Read-only data shared by all tasks of an executor. Each worker loads it once."""

    catalog: Catalog
    settings: Settings


@dataclass(frozen=True, slots=True)
class TaskFailure:
    """The result of a task that raised an exception, crashed its worker or timed out."""

    message: str
    has_input_name: bool = False  # whether `message` already starts with the input's name

    def format_message(self, input_name: str) -> str:
        """Return the message with `input_name` as its prefix."""
        return self.message if self.has_input_name else f"{input_name}: {self.message}"


type Task = Callable[[TaskContext], Any]
"""A picklable callable. If it has a true `can_run_inline` attribute, it may run in-process."""


def run_task(task: Task, context: TaskContext) -> Any:
    """Return the result of `task`, or a TaskFailure if it raises.

    Every exception is caught, so that a bug triggered by one input does not abort a long batch.
    """
    try:
        return task(context)
    except InputError as error:
        return TaskFailure(str(error), has_input_name=True)
    except Exception as error:
        return TaskFailure(redact_text(f"failed unexpectedly: {error!r}"))


def run_task_in_thread(task: Task, context: TaskContext) -> Any:
    """Like `run_task`, but also return a TaskFailure if the task stalls."""
    try:
        return call_with_stall_timeout(lambda: run_task(task, context))
    except StallError as error:
        return TaskFailure(str(error))


class Executor(Protocol):
    """Runs tasks concurrently."""

    @property
    def max_concurrency(self) -> int:
        """Return the maximum number of tasks that may be outstanding at once."""

    def submit_task(self, task_id: int, task: Task) -> None:
        """Start `task`. Its result is reported under `task_id`."""

    def wait_for_result(self) -> tuple[int, Any]:
        """Block until a task finishes; return its ID and its result or TaskFailure."""

    def close(self) -> None:
        """Cancel the running tasks and release the workers."""


class Job(Protocol):
    """The tasks for one input. A job is finished when it has no pending or running task."""

    pending_tasks: deque[Task]

    def handle_result(self, task: Task, result: Any) -> None:
        """Process the result or TaskFailure of `task`. This may add pending tasks."""


def run_jobs[JobT: Job](jobs: Iterable[JobT], executor: Executor) -> Iterator[JobT]:
    """Run `jobs` on `executor` and yield each finished job, in input order.

    Tasks of earlier jobs have priority. `jobs` is consumed lazily, only when the executor has
    spare capacity, so the scheduling cost per job does not grow with the number of jobs.
    """
    unstarted_jobs = iter(jobs)
    output_queue: deque[JobT] = deque()  # started and not yet yielded
    active_jobs: list[JobT] = []  # started and not yet finished
    running_tasks: dict[int, tuple[JobT, Task]] = {}
    task_ids = count()
    while True:
        active_jobs = [
            job
            for job in active_jobs
            if job.pending_tasks or any(job is owner for owner, _ in running_tasks.values())
        ]
        while output_queue and not (active_jobs and output_queue[0] is active_jobs[0]):
            yield output_queue.popleft()
        if len(running_tasks) < executor.max_concurrency:
            if job := next((job for job in active_jobs if job.pending_tasks), None):
                task_id, task = next(task_ids), job.pending_tasks.popleft()
                running_tasks[task_id] = job, task
                executor.submit_task(task_id, task)
                continue
            if job := next(unstarted_jobs, None):
                output_queue.append(job)
                active_jobs.append(job)
                continue
        if not running_tasks:
            return
        task_id, result = executor.wait_for_result()
        job, task = running_tasks.pop(task_id)
        job.handle_result(task, result)
