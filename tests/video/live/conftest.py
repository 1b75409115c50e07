import pytest

from tests.video.live.playback import Player, ScriptedServer


@pytest.fixture
def player():
    return Player()


@pytest.fixture
def server(tmp_path):
    with ScriptedServer(tmp_path) as server:
        yield server
