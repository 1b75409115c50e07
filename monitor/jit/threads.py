"""Thread limits, and thread-safe access to Numba's thread pool."""

import os
import threading
from collections.abc import Callable
from functools import wraps

import cv2
import numba

# The workqueue threading layer aborts the process if two threads use it concurrently.
_thread_pool_lock = threading.Lock()
_max_thread_count: int = numba.config.NUMBA_NUM_THREADS

if "NUMBA_THREADING_LAYER" not in os.environ:
    # The OpenMP layer busy-waits between tasks and is not fork-safe.
    numba.config.THREADING_LAYER = "workqueue"


def limit_threads(thread_count: int) -> None:
    """Limit Numba, OpenCV and BLAS to `thread_count` threads each in this process."""
    from threadpoolctl import threadpool_limits

    global _max_thread_count
    _max_thread_count = min(thread_count, numba.config.NUMBA_NUM_THREADS)
    cv2.setNumThreads(thread_count)
    threadpool_limits(thread_count)


def serialize_parallel_calls[**P, R](kernel: Callable[P, R]) -> Callable[P, R]:
    """Wrap a parallel `kernel` so that it holds the thread pool lock and obeys `limit_threads`."""

    @wraps(kernel, updated=())
    def call_with_lock(*args: P.args, **kwargs: P.kwargs) -> R:
        with _thread_pool_lock:
            numba.set_num_threads(_max_thread_count)  # this Numba setting is thread-local
            return kernel(*args, **kwargs)

    return call_with_lock
