"""`logo-monitor detect`: detect logos in still images."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli import options, output

if TYPE_CHECKING:
    from monitor.records import Detection


def run_command(
    image_paths: Annotated[
        list[Path], typer.Argument(metavar="IMAGE", help="Image files or directories.")
    ],
    logo_directory: options.LogosOption,
    as_json: options.JsonOption = False,
    min_confidence: Annotated[
        float | None,
        typer.Option(metavar="X", min=0, max=1, help="Minimum confidence of a reported logo."),
    ] = None,
    visualization_directory: Annotated[
        Path | None,
        typer.Option(
            "--explain",
            metavar="DIR",
            help="Write visualizations of the matches, burst groups and vote maps to DIR.",
        ),
    ] = None,
    worker_count: options.WorkersOption = None,
    config_path: options.ConfigOption = None,
    preset: options.PresetOption = None,
) -> None:
    """Detect logos in still images."""
    from monitor.batch.image_detection import create_detection_jobs, run_detection_jobs
    from monitor.executors.tasks import TaskContext

    settings = options.read_settings(config_path, preset, min_confidence=min_confidence)
    core_count = options.limit_cpu_cores(worker_count)
    jobs = create_detection_jobs(image_paths)
    prefixes = None
    if visualization_directory:
        options.create_output_directory(visualization_directory, "--explain")
        prefixes = _assign_output_prefixes([job.path for job in jobs], visualization_directory)
    catalog = options.enrol_logos(logo_directory, settings)
    context = TaskContext(catalog, settings)
    with output.show_progress("Detecting") as update_progress:
        completed_jobs = run_detection_jobs(jobs, context, core_count, prefixes)
        for completed_count, job in enumerate(completed_jobs, start=1):
            if job.error:
                output.print_error(job.error)
            if as_json:
                for detection in job.detections:
                    output.print_json(serialize_detection(job.path, detection))
            update_progress(completed_count, len(jobs))
    successful_jobs = [job for job in jobs if not job.error]
    if successful_jobs and not as_json:
        _print_detections(
            [(job.path, detection) for job in successful_jobs for detection in job.detections]
        )
    if catalog.failures or len(successful_jobs) < len(jobs):
        raise typer.Exit(1)


def _assign_output_prefixes(image_paths: Iterable[Path], directory: Path) -> dict[Path, Path]:
    """Map each of `image_paths` to a path prefix in `directory` that is unique ignoring case."""
    prefixes, used_names = {}, set()
    for path in image_paths:
        name, suffix_numbers = path.stem, count(2)
        while name.casefold() in used_names:
            name = f"{path.stem}-{next(suffix_numbers)}"
        if name != path.stem:
            output.print_info(f"{path}: duplicate file name; its visualizations are named {name}.*")
        used_names.add(name.casefold())
        prefixes[path] = directory / name
    return prefixes


def serialize_detection(image_path: Path, detection: Detection) -> dict[str, object]:
    """Convert `detection` to its public JSON record."""
    return {
        "image": str(image_path),
        "brand": detection.brand,
        "confidence": detection.confidence,
        "box": [round(edge, 1) for edge in detection.box],
        "outline": [[round(x, 1), round(y, 1)] for x, y in detection.outline],
        "visible": round(detection.visible, 3),
        "clarity": round(detection.clarity, 3),
    }


def _print_detections(detections: list[tuple[Path, Detection]]) -> None:
    if not detections:
        print("No logo was found.")
        return
    output.print_table(
        ["Image", "Brand", "Confidence", "Left", "Top", "Right", "Bottom"],
        (
            [str(path), detection.brand, detection.confidence, *map(round, detection.box)]
            for path, detection in detections
        ),
        text_column_count=2,
    )
