"""Console output. Results go to stdout; messages and progress bars go to stderr.

Brand and file names are untrusted, so Rich markup is disabled and control characters are escaped.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

type TableCell = str | int | float | None

# Control characters, and the surrogates that represent undecodable bytes in file names.
_UNPRINTABLE_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_REDIRECTED_WIDTH = 10_000  # columns; prevents wrapping when stdout is a file or a pipe
_active_progress_bars: list[Progress] = []


def print_info(message: str) -> None:
    with _suspend_progress_bars():
        print(_escape_unprintable(message), file=sys.stderr, flush=True)


def print_warning(message: str) -> None:
    print_info(f"warning: {message}")


def print_error(message: str) -> None:
    print_info(f"error: {message}")


def print_json(record: Mapping[str, object]) -> None:
    """Print `record` as one JSON line and flush, so that a pipe receives it immediately."""
    from monitor.exposures.serialization import format_json_line

    with _suspend_progress_bars(enabled=sys.stdout.isatty()):
        print(format_json_line(record), flush=True)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[TableCell]], *, text_column_count: int = 1
) -> None:
    """Print a table with the first `text_column_count` columns left-aligned, the rest right.

    Floats are printed with two decimals, and None as "-".
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column_index, header in enumerate(headers):
        is_text = column_index < text_column_count
        table.add_column(Text(header), justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_format_cell(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _REDIRECTED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    with _suspend_progress_bars():
        print(capture.get(), end="")


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float, float | None], None]]:
    """Show a progress bar if stderr is a terminal. Yield `update_progress(completed, total)`."""
    if not sys.stderr.isatty():
        yield lambda completed, total: None
        return
    from rich import progress
    from rich.console import Console

    progress_bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task_id = progress_bar.add_task(_escape_unprintable(label), total=None)

    def update_progress(completed: float, total: float | None) -> None:
        progress_bar.update(task_id, completed=completed, total=total)

    _active_progress_bars.append(progress_bar)
    try:
        with progress_bar:
            yield update_progress
    finally:
        _active_progress_bars.remove(progress_bar)


@contextmanager
def _suspend_progress_bars(*, enabled: bool = True) -> Iterator[None]:
    """Erase the active progress bars while other text is written to the terminal."""
    progress_bars = list(_active_progress_bars) if enabled else []
    for progress_bar in progress_bars:
        progress_bar.stop()
    yield
    for progress_bar in progress_bars:
        progress_bar.start()


def _format_cell(cell: TableCell) -> str:
    if cell is None:
        return "-"
    return f"{cell:.2f}" if isinstance(cell, float) else _escape_unprintable(str(cell))


def _escape_unprintable(text: str) -> str:
    return _UNPRINTABLE_PATTERN.sub(lambda match: repr(match[0])[1:-1], text)
