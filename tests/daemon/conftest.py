from dataclasses import replace

import pytest

from monitor.demo.clip import Board
from tests.daemon.programme import PROGRAMME


@pytest.fixture(scope="session")
def programme_video(tmp_path_factory):
    """`PROGRAMME`, encoded with B-frames like broadcast video."""
    path = tmp_path_factory.mktemp("programme") / "programme.mp4"
    return PROGRAMME.write_video(path, {"bf": "2"})


@pytest.fixture(scope="session")
def constant_logo_video(tmp_path_factory):
    """A video with a logo in every frame, so that every fault interrupts an open exposure."""
    clip = replace(PROGRAMME, boards=[Board("vorqa", width=0.6)])
    return clip.write_video(tmp_path_factory.mktemp("constant_logo") / "constant_logo.mp4")


@pytest.fixture
def file_source(programme_video):
    return {"name": "tv", "url": str(programme_video), "loop": True}
