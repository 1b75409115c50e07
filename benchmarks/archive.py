"""Measure how a scan scales with the worker count, the video duration and the file count.

    python benchmarks/archive.py workers VIDEO --logos DIR    # 1 and 2 workers on 10 minutes
    python benchmarks/archive.py memory VIDEO --logos DIR     # peak memory on 6 and 60 minutes
    python benchmarks/archive.py files VIDEO --logos DIR      # 500 and 5,000 clips

The inputs are made by looping or trimming VIDEO with the `ffmpeg` command.
"""

import argparse
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from timing import LOGO_MONITOR, time_command

MEMORY_POLL_INTERVAL_S = 0.2


def loop_video(video: Path, duration_s: float, output_path: Path) -> Path:
    """Write `video`, looped or trimmed to `duration_s`, to `output_path` without re-encoding."""
    ffmpeg = ["ffmpeg", "-v", "error", "-stream_loop", "-1", "-i", f"file:{video}", "-an"]
    subprocess.run([*ffmpeg, "-t", str(duration_s), "-c", "copy", output_path], check=True)
    return output_path


def build_scan_command(path: Path, logos: Path, *options: object) -> list[str]:
    return list(map(str, [*LOGO_MONITOR, "scan", path, "--logos", logos, "--json", *options]))


def measure_worker_speedup(arguments: argparse.Namespace, work_directory: Path) -> None:
    """Compare the elapsed time of scans with one and two workers."""
    for minutes in arguments.sizes or [10]:
        path = loop_video(arguments.video, 60 * minutes, work_directory / f"{minutes}.mp4")
        command = build_scan_command(path, arguments.logos, "--workers")
        serial_s, parallel_s = (time_command([*command, count]).wall_s for count in (1, 2))
        print(
            f"{minutes} minutes: 1 worker {serial_s:.1f} s, 2 workers {parallel_s:.1f} s, "
            f"speedup {serial_s / parallel_s:.2f}"
        )


def measure_peak_memory(arguments: argparse.Namespace, work_directory: Path) -> None:
    """Sample the total resident set size of a scan and its child processes."""
    for minutes in arguments.sizes or [6, 60]:
        path = loop_video(arguments.video, 60 * minutes, work_directory / f"{minutes}.mp4")
        data_dir = work_directory / f"data-{minutes}"
        command = build_scan_command(path, arguments.logos, "--data-dir", data_dir)
        peak_bytes = 0
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    process_tree = [process, *process.children(recursive=True)]
                    rss_bytes = sum(member.memory_info().rss for member in process_tree)
                    peak_bytes = max(peak_bytes, rss_bytes)
                time.sleep(MEMORY_POLL_INTERVAL_S)
        if process.returncode:
            raise SystemExit(f"the scan failed with exit status {process.returncode}")
        print(f"{minutes} minutes: peak RSS {peak_bytes / 1e6:.0f} MB, summed over all processes")


def write_distinct_clips(video: Path, clip_count: int, directory: Path) -> None:
    """Encode the first second of `video` repeatedly. Noise prevents deduplication of the clips."""
    filters = f"trim=0:1,fps=25,loop={clip_count - 1}:25,setpts=N/25/TB,noise=alls=3:allf=t"
    options = "-an -preset veryfast -g 25 -sc_threshold 0 -bf 0 -r 25 -reset_timestamps 1"
    output = ["-f", "segment", "-segment_time", "1", str(directory / "%05d.mp4")]
    command = ["ffmpeg", "-v", "error", "-i", str(video), "-vf", filters, *options.split(), *output]
    subprocess.run(command, check=True)


def measure_per_file_time(arguments: argparse.Namespace, work_directory: Path) -> None:
    """Time a scan of many copies of the video's first second, which must show a logo."""
    for clip_count in arguments.sizes or [500, 5000]:
        clip_directory = work_directory / f"clips-{clip_count}"
        clip_directory.mkdir()
        write_distinct_clips(arguments.video, clip_count, clip_directory)
        data_dir = work_directory / f"data-{clip_count}"
        command = build_scan_command(clip_directory, arguments.logos, "--data-dir", data_dir)
        start_s = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            result_times_s = [time.perf_counter() - start_s for _ in process.stdout]
        if process.returncode or not result_times_s:
            raise SystemExit("the scan failed or found no logo")
        per_clip_ms = 1000 * (time.perf_counter() - start_s) / clip_count
        print(
            f"{clip_count} clips: first result after {result_times_s[0]:.1f} s, "
            f"{per_clip_ms:.1f} ms per clip; "
            f"second scan, from stored results: {time_command(command).wall_s:.1f} s"
        )


BENCHMARKS = {
    "workers": measure_worker_speedup,
    "memory": measure_peak_memory,
    "files": measure_per_file_time,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("video", type=Path)
    parser.add_argument("--logos", type=Path, required=True)
    parser.add_argument("--sizes", type=int, nargs="+", help="durations in minutes, or clip counts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        work_directory = Path(directory_name)
        warm_up_path = loop_video(arguments.video, 1, work_directory / "warm-up.mp4")
        time_command(build_scan_command(warm_up_path, arguments.logos))
        BENCHMARKS[arguments.benchmark](arguments, work_directory)


if __name__ == "__main__":
    main()
