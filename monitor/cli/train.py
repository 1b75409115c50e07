"""`logo-monitor train`: train a model on logo-free photos."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli import options, output
from monitor.errors import UsageError
from monitor.filesystem import find_files

_FONT_SUFFIXES = frozenset({".otf", ".ttf"})


def run_command(
    photo_directory: Annotated[
        Path,
        typer.Argument(metavar="PHOTOS", help="Directory of several hundred photos without logos."),
    ],
    output_path: Annotated[Path, typer.Option("--out", metavar="FILE", help="Output model file.")],
    font_directory: Annotated[
        Path | None,
        typer.Option("--fonts", metavar="DIR", help="Fonts for rendering the synthetic negatives."),
    ] = None,
    worker_count: options.WorkersOption = None,
) -> None:
    """Train a visual vocabulary and a negative set.

    To use the result instead of the built-in model, set `model` in the configuration to its path.
    """
    from monitor.images.reader import IMAGE_SUFFIXES
    from monitor.training.trainer import train_model

    photo_paths = _find_required_files(photo_directory, frozenset(IMAGE_SUFFIXES), "photos")
    font_paths = []
    if font_directory:
        font_paths = _find_required_files(font_directory, _FONT_SUFFIXES, "fonts")
    if output_path.is_dir():
        raise UsageError(f"--out {output_path}: is a directory; expected a file path")
    options.create_output_directory(output_path.parent, "--out")
    options.limit_cpu_cores(worker_count)
    with output.show_progress("Training") as update_progress:
        failures = train_model(photo_paths, output_path, font_paths, update_progress)
    for failure in failures:
        output.print_error(failure)
    output.print_info(f"Wrote {output_path} ({output_path.stat().st_size / 1e6:.1f} MB).")
    raise typer.Exit(1 if failures else 0)


def _find_required_files(directory: Path, suffixes: frozenset[str], description: str) -> list[Path]:
    """Return the files under `directory` with one of `suffixes`. Raise UsageError if none."""
    paths = list(find_files(directory, suffixes)) if directory.is_dir() else []
    if not paths:
        raise UsageError(f"{directory}: expected a directory that contains {description}")
    return paths
