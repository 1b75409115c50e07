"""Small recordings, and a data directory into which they are scanned."""

import pytest

from monitor.batch.chunks import ChunkTask
from monitor.demo.clip import Board, Clip
from tests.batch.archive import Archive


def write_recording(directory, boards, seed):
    clip = Clip(boards, duration_s=8, size=(384, 216), fps=5, pan_speed=0.02, seed=seed)
    return clip.write_video(directory / "recording.ts", {"bf": "0", "g": "5"})


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    """An 8 s transport stream with vorqa from 1 to 3 s and from 5 to 7 s."""
    boards = [Board("vorqa", 1, 3, width=0.5), Board("vorqa", 5, 7, width=0.5)]
    return write_recording(tmp_path_factory.mktemp("recording"), boards, seed=1)


@pytest.fixture(scope="session")
def other_recording(tmp_path_factory):
    """An 8 s transport stream with brizmo from 2 to 8 s."""
    boards = [Board("brizmo", 2, 8, width=0.5)]
    return write_recording(tmp_path_factory.mktemp("recording"), boards, seed=2)


@pytest.fixture(scope="session")
def chunk_results():
    return {}


@pytest.fixture
def archive(catalog, chunk_results, tmp_path, monkeypatch):
    """An empty Archive. Detection runs once per session for each file content and set of logos."""
    run_task = ChunkTask.__call__

    def run_task_once(task, context):
        fingerprints = sorted(context.catalog.fingerprints.items())
        key = task.video_info.digest, task.chunk, task.brands, task.index_key, *fingerprints
        if key not in chunk_results:
            chunk_results[key] = run_task(task, context)
        return chunk_results[key]

    monkeypatch.setattr(ChunkTask, "__call__", run_task_once)
    return Archive(tmp_path, catalog)
