"""Measure the time from process start to the first result, for the CLI and the Python API.

    python benchmarks/startup.py [--image FILE --logos DIR] [--cold]

The defaults are a frame of the demo clip and the demo's six logos.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from timing import LOGO_MONITOR, measure_median_times, time_command

from monitor.cli.output import print_table
from monitor.demo.logos import write_logos
from monitor.demo.scenario import DEMO_CLIP, PREVIEW_TIME_S

API_SCRIPT = "import sys, monitor; monitor.detect(sys.argv[1], monitor.load_logos(sys.argv[2]))"


def print_startup_times(
    image_path: Path,
    logo_directory: Path,
    temporary_directory: Path,
    repeat_count: int,
    include_cold_start: bool,
) -> None:
    detect_command = [*LOGO_MONITOR, "detect", image_path, "--logos", logo_directory]
    time_command(detect_command)  # fills the kernel and enrolment caches
    commands = {
        "Python start-up": [sys.executable, "-c", ""],
        "import monitor": [sys.executable, "-c", "import monitor"],
        "--help": [*LOGO_MONITOR, "--help"],
        "detect": detect_command,
        "monitor.detect()": [sys.executable, "-c", API_SCRIPT, image_path, logo_directory],
    }
    times = measure_median_times(commands, repeat_count)
    if include_cold_start:
        empty_cache_variables = {
            name: str(temporary_directory / name)
            for name in ("LOGO_MONITOR_CACHE", "NUMBA_CACHE_DIR")
        }
        times["detect, with empty caches"] = time_command(
            detect_command, os.environ | empty_cache_variables
        )
    print_table(
        ["Command", "CPU s", "Wall s"],
        ([name, *command_time] for name, command_time in times.items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", type=Path)
    parser.add_argument("--logos", type=Path)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--cold", action="store_true", help="also time a run with empty caches")
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory_name:
        temporary_directory = Path(directory_name)
        Image.fromarray(DEMO_CLIP.render_rgb(PREVIEW_TIME_S)).save(
            temporary_directory / "frame.jpg"
        )
        image_path = arguments.image or temporary_directory / "frame.jpg"
        logo_directory = arguments.logos or write_logos(temporary_directory / "logos")
        print_startup_times(
            image_path, logo_directory, temporary_directory, arguments.repeats, arguments.cold
        )


if __name__ == "__main__":
    main()
