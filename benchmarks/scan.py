"""Compare the time of a scan with the OpenCV baseline and with decoding alone.

    python benchmarks/scan.py VIDEO --logos DIR [--presets fast default thorough] [--stages]

Times cover whole processes, including start-up and workers, with warm caches. `--stages` also
prints the time of each pipeline stage.
"""

import argparse
import shlex
import sys
import time
from pathlib import Path

from timing import LOGO_MONITOR, measure_median_times, time_command

from monitor.cli.options import limit_cpu_cores, read_settings
from monitor.cli.output import print_table
from monitor.enrolment.catalog_loader import load_catalog
from monitor.pipeline.frame_pipeline import FramePipeline
from monitor.video.probe import probe_video
from monitor.video.reader import read_frames

BENCHMARK_DIRECTORY = Path(__file__).parent


def print_command_times(arguments: argparse.Namespace) -> None:
    video, logo_options = arguments.video, ["--logos", arguments.logos]
    scan_command = [
        *LOGO_MONITOR,
        "scan",
        video,
        *logo_options,
        "--json",
        "--workers",
        arguments.workers,
    ]
    scan_commands = {
        f"scan, {preset}": [*scan_command, "--preset", preset] for preset in arguments.presets
    }
    for command in scan_commands.values():
        time_command(command)  # fills the kernel and enrolment caches
    baseline_command = [sys.executable, BENCHMARK_DIRECTORY / "baseline.py", video, *logo_options]
    commands = {
        "decoding alone": [sys.executable, BENCHMARK_DIRECTORY / "decode.py", video],
        "baseline": shlex.split(arguments.baseline) if arguments.baseline else baseline_command,
        **scan_commands,
    }
    times = measure_median_times(commands, arguments.repeats)
    duration_s = probe_video(video).duration_s
    decoding_s, baseline_s = times["decoding alone"].cpu_s, times["baseline"].cpu_s
    print_table(
        ["Command", "CPU s", "Wall s", "x real time", "CPU / decoding", "CPU / baseline"],
        (
            [name, cpu_s, wall_s, duration_s / wall_s, cpu_s / decoding_s, cpu_s / baseline_s]
            for name, (cpu_s, wall_s) in times.items()
        ),
    )


def print_stage_times(video: str, logo_directory: Path, preset: str) -> None:
    limit_cpu_cores(1)
    settings = read_settings(None, preset)
    catalog = load_catalog(logo_directory, settings)
    for _ in range(2):  # the first pass loads the kernels
        pipeline = FramePipeline(catalog, settings)
        pipeline_s, start_s = 0.0, time.perf_counter()
        for frame in read_frames(video):
            pipeline_s -= time.perf_counter()
            pipeline.process_frame(frame)
            pipeline_s += time.perf_counter()
        decoding_s = time.perf_counter() - start_s - pipeline_s
        pipeline.flush()
        total_s = time.perf_counter() - start_s
    stages = {"decoding": decoding_s, **pipeline.stage_seconds}
    stages["other"] = total_s - sum(stages.values())
    print_table(
        [f"Stage, {preset}", "Seconds", "Fraction"],
        ([name, seconds, f"{seconds / total_s:.0%}"] for name, seconds in stages.items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video")
    parser.add_argument("--logos", type=Path, required=True)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--presets", nargs="+", default=["default"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--baseline", metavar="COMMAND", help="compare with this command instead")
    parser.add_argument("--stages", action="store_true", help="also time each stage, on one core")
    arguments = parser.parse_args()
    print_command_times(arguments)
    for preset in arguments.presets if arguments.stages else ():
        print()
        print_stage_times(arguments.video, arguments.logos, preset)


if __name__ == "__main__":
    main()
