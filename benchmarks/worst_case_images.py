"""Measure single-core detection time on feature-rich images, relative to a typical image.

    python benchmarks/worst_case_images.py [--size 1920 1080] [--typical FILE...] [--logos DIR]

With several typical images, the median time is used. The default is a frame of the demo clip.
"""

import argparse
import random
import statistics
import string
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import monitor
from monitor.arrays import UInt8Array
from monitor.cli.options import limit_cpu_cores
from monitor.cli.output import print_table
from monitor.demo.background import draw_crowd
from monitor.demo.logos import write_logos
from monitor.demo.scenario import DEMO_CLIP, PREVIEW_TIME_S
from monitor.images.logo_directory import list_logos, read_logo
from monitor.images.reader import flatten_alpha, read_rgba


def draw_wire_fence(width: int, height: int) -> UInt8Array:
    y, x = np.ogrid[:height, :width]
    is_wire = ((x + y) % 18 < 3) | ((x - y) % 18 < 3)
    return np.where(is_wire, 220, 50).astype(np.uint8)


def draw_chequerboard(width: int, height: int) -> UInt8Array:
    y, x = np.ogrid[:height, :width]
    return np.where((x // 11 + y // 11) % 2, 220, 50).astype(np.uint8)


def draw_text_page(width: int, height: int) -> UInt8Array:
    page = Image.new("L", (width, height), "white")
    rng, font = random.Random(0), ImageFont.load_default(18)
    for top in range(0, height, 22):
        line = "".join(rng.choices(string.ascii_letters + " " * 10, k=width // 8))
        ImageDraw.Draw(page).text((4, top), line, "black", font)
    return np.asarray(page)


def draw_logo_grid(width: int, height: int, logo_path: Path) -> UInt8Array:
    """Tile the logo 10 × 10 times."""
    logo = Image.fromarray(read_logo(logo_path))
    padded = flatten_alpha(np.asarray(ImageOps.expand(logo, max(logo.size) // 16)))
    tile = ImageOps.pad(Image.fromarray(padded), (width // 10, height // 10), color="white")
    return np.tile(tile, (10, 10, 1))


def draw_worst_case_images(width: int, height: int, logo_path: Path) -> dict[str, UInt8Array]:
    rng = np.random.default_rng(0)
    return {
        "wire fence": draw_wire_fence(width, height),
        "chequerboard": draw_chequerboard(width, height),
        "crowd": draw_crowd(width, height, 5, rng),
        "page of text": draw_text_page(width, height),
        "noise": rng.integers(0, 256, (height, width, 3), np.uint8),
        "grid of 100 logos": draw_logo_grid(width, height, logo_path),
    }


def time_detection(
    pixels: UInt8Array, logos: monitor.Logos, repeat_count: int
) -> tuple[float, int]:
    """Return the median CPU time in milliseconds, after one warm-up, and the detection count."""
    detections, times_ms = monitor.detect(pixels, logos), []
    for _ in range(repeat_count):
        start_s = time.process_time()
        monitor.detect(pixels, logos)
        times_ms.append(1000 * (time.process_time() - start_s))
    return statistics.median(times_ms), len(detections)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, nargs=2, default=(1920, 1080))
    parser.add_argument("--typical", type=Path, nargs="+", default=[])
    parser.add_argument("--logos", type=Path, help="logo directory; the grid shows its first logo")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    size, repeat_count = tuple(arguments.size), arguments.repeats
    limit_cpu_cores(1)
    with TemporaryDirectory() as temporary_directory:
        logo_directory = arguments.logos or write_logos(Path(temporary_directory))
        logos = monitor.load_logos(logo_directory)
        images = draw_worst_case_images(*size, list_logos(logo_directory)[logos.brands[0]][0])
    typical_images = [flatten_alpha(read_rgba(path)) for path in arguments.typical]
    typical_result = statistics.median_low(
        time_detection(np.asarray(ImageOps.fit(Image.fromarray(rgb), size)), logos, repeat_count)
        for rgb in typical_images or [DEMO_CLIP.render_rgb(PREVIEW_TIME_S)]
    )
    typical_ms, _ = typical_result
    results = {"typical": typical_result}
    results |= {
        name: time_detection(pixels, logos, repeat_count) for name, pixels in images.items()
    }
    print_table(
        ["Image", "CPU ms", "x typical", "Detections"],
        (
            [name, round(time_ms), time_ms / typical_ms, detection_count]
            for name, (time_ms, detection_count) in results.items()
        ),
    )


if __name__ == "__main__":
    main()
