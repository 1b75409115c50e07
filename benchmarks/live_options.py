"""Command-line options and input files shared by the daemon benchmarks."""

import argparse
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from monitor.demo.logos import BRANDS, write_logos
from tests.daemon.programme import PROGRAMME


def create_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--video", type=Path, help="H.264 video. Default: a synthetic clip.")
    parser.add_argument("--logos", type=Path, help="Directory of the logos that are in --video.")
    parser.add_argument("--lines", type=int, default=360, help="Height of the synthetic clip.")
    return parser


@contextmanager
def prepare_inputs(options):
    """Yield a temporary directory, the video path and the logo directory."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        clip = replace(PROGRAMME, size=(options.lines * 16 // 9, options.lines))
        video = options.video or clip.write_video(directory / "clip.mp4", {"bf": "2"})
        logo_directory = options.logos or write_logos(directory / "logos", BRANDS)
        yield directory, video.absolute(), logo_directory.absolute()
