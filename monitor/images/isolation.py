"""Running a renderer in a subprocess with time and memory limits.

A small SVG or PDF file can require unbounded amounts of both, or crash its renderer. This module
imports no large library, because the subprocess imports it too.
"""

import contextlib
import re
import resource
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from monitor.errors import InputError

# Both set by hand.
RENDER_TIMEOUT_S = 20
MAX_MEMORY_BYTES = 2 * 2**30  # address space

REJECTED_EXIT_STATUS = 65  # EX_DATAERR: the last line of standard error is the cause
# What Rust, Python, C++ and PDFium print when an allocation fails.
_ALLOCATION_FAILURE_PATTERN = re.compile(
    r"memory allocation of \d+ bytes failed|^MemoryError|std::bad_alloc|[Oo]ut of memory",
    re.MULTILINE,
)


def run_renderer(module: str, arguments: Sequence[str], document: bytes, path: Path) -> bytes:
    """Run `module` with `document` on standard input, and return its standard output.

    Raise an InputError that names `path` and the cause if the renderer fails.
    """
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", module, *arguments],
            input=document,
            capture_output=True,
            timeout=RENDER_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{path}: rendering timed out after {RENDER_TIMEOUT_S} s") from None
    if process.returncode:
        cause = _describe_failure(process.returncode, process.stderr.decode(errors="replace"))
        raise InputError(f"{path}: cannot render the file ({cause})")
    return process.stdout


def limit_resources() -> None:
    """Apply MAX_MEMORY_BYTES to the calling process, and disable core dumps."""
    with contextlib.suppress(ValueError):  # the hard limit is already lower
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def reject_document(cause: str) -> NoReturn:
    """Exit the renderer, so that `run_renderer` reports `cause`."""
    print(" ".join(cause.split()), file=sys.stderr)
    sys.exit(REJECTED_EXIT_STATUS)


def _describe_failure(exit_status: int, error_output: str) -> str:
    """Describe a renderer's exit. A negative `exit_status` is the number of a signal."""
    last_line = error_output.strip().rpartition("\n")[2]
    if exit_status == REJECTED_EXIT_STATUS:
        return last_line
    if _ALLOCATION_FAILURE_PATTERN.search(error_output):
        return f"it exceeds the memory limit of {MAX_MEMORY_BYTES / 2**30:g} GiB"
    status = signal.strsignal(-exit_status) if exit_status < 0 else f"exit status {exit_status}"
    detail = f"{status}: {last_line}" if last_line else status
    return f"the renderer crashed: {detail}; save the logo as PNG"
