"""`logo-monitor evaluate`: measure accuracy on a labelled image or video dataset."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli import options, output

if TYPE_CHECKING:
    from monitor.evaluation.result import AccuracyMetrics, Evaluation

# The metrics in the per-brand table, with their column headers. --json prints all metrics.
_HEADER_BY_METRIC = {
    # Image datasets
    "AP": "AP",
    "default_recall": "Recall",
    "default_precision": "Precision",
    "boxes_found": "Boxes found",
    "labelled": "Labelled",
    "false_alarms": "False pos.",
    "misses": "False neg.",
    # Video datasets
    "seconds_recall": "Recall",
    "seconds_precision": "Precision",
    "false_exposures": "False pos.",
    "missed_exposures": "False neg.",
    "labelled_s": "Labelled (s)",
}


def run_command(
    dataset_directory: Annotated[
        Path,
        typer.Argument(
            metavar="SET",
            exists=True,
            file_okay=False,
            help="Directory with logos/, plus images/ and labels.csv or clips/ and presence.csv.",
        ),
    ],
    brands: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Score only these brands. Detection still uses all."),
    ] = None,
    output_directory: Annotated[
        Path,
        typer.Option(
            "--out",
            metavar="DIR",
            help="Directory for the precision-recall curves and the contact sheets of errors.",
        ),
    ] = Path("evaluation-output"),
    as_json: options.JsonOption = False,
    worker_count: options.WorkersOption = None,
    config_path: options.ConfigOption = None,
    preset: options.PresetOption = None,
) -> None:
    """Measure accuracy on labelled images or clips."""
    from monitor.evaluation.datasets import open_dataset
    from monitor.executors.tasks import TaskContext
    from monitor.images.logo_directory import list_logos

    settings = options.read_settings(config_path, preset)
    core_count = options.limit_cpu_cores(worker_count)
    logo_directory = dataset_directory / "logos"
    logo_paths = list_logos(logo_directory)
    dataset = open_dataset(dataset_directory, logo_paths, _split_brands(brands or [], logo_paths))
    options.create_output_directory(output_directory, "--out")
    catalog = options.enrol_logos(logo_directory, settings)
    with output.show_progress("Evaluating") as update_progress:
        result = dataset.evaluate(TaskContext(catalog, settings), core_count, update_progress)
    for warning in result.warnings:
        output.print_warning(warning)
    for failure in result.failures:
        output.print_error(failure)
    if as_json:
        _print_json(result.evaluation)
    else:
        _print_tables(result.evaluation)
    _write_output_files(result.evaluation, settings.min_confidence, logo_paths, output_directory)
    if catalog.failures or result.failures:
        raise typer.Exit(1)


def _split_brands(values: list[str], enrolled_brands: Collection[str]) -> list[str]:
    """Split `values` at commas, except for a value that is itself in `enrolled_brands`."""
    return [
        name.strip()
        for value in values
        for name in ([value] if value in enrolled_brands else value.split(","))
    ]


def _round_metrics(metrics: AccuracyMetrics) -> AccuracyMetrics:
    return {name: value and round(value, 4) for name, value in metrics.items()}


def _print_json(evaluation: Evaluation) -> None:
    by_brand = {brand: _round_metrics(score.metrics) for brand, score in evaluation.brands.items()}
    output.print_json({**_round_metrics(evaluation.overall.metrics), "brands": by_brand})


def _print_tables(evaluation: Evaluation) -> None:
    first_score = next(iter(evaluation.brands.values()))
    metric_names = [name for name in _HEADER_BY_METRIC if name in first_score.metrics]
    output.print_table(
        ["Brand", *(_HEADER_BY_METRIC[name] for name in metric_names)],
        (
            [brand, *(score.metrics[name] for name in metric_names)]
            for brand, score in evaluation.brands.items()
        ),
    )
    print()
    output.print_table(
        ["All brands", ""],
        (
            [name, f"{value:.3f}" if isinstance(value, float) else value]
            for name, value in evaluation.overall.metrics.items()
        ),
    )


def _write_output_files(
    evaluation: Evaluation, threshold: float, logo_paths: Mapping[str, list[Path]], directory: Path
) -> None:
    from monitor.evaluation.contact_sheets import write_contact_sheet, write_error_list
    from monitor.evaluation.curves import write_curves

    write_curves(evaluation, threshold, directory / "precision-recall.svg")
    for file_stem, errors in (
        ("false-alarms", evaluation.false_positives),
        ("misses", evaluation.false_negatives),
    ):
        write_contact_sheet(errors, logo_paths, directory / f"{file_stem}.jpg")
        write_error_list(errors, directory / f"{file_stem}.jsonl")
    output.print_info(f"Wrote the curves, false positives and false negatives to {directory}/")
