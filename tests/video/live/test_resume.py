"""Every frame of a finite input is delivered once, however often the source is restarted."""

import pytest

from tests.video.live.playback import DASH_OPTIONS, HLS_OPTIONS, write_clip


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv"])
def test_file_resumes_at_next_frame(tmp_path, player, name):
    path = write_clip(tmp_path / name, 30)
    indices = [index for count in (3, 9, 8, None) for index in player.play_input(path, count)]
    assert indices == list(range(30))
    assert player.play_input(path) == []


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ts", []),
        ("a.mp4", []),
        ("a.m3u8", HLS_OPTIONS),
        ("a.m3u8", [*HLS_OPTIONS, "-hls_segment_type", "fmp4"]),
        ("a.mpd", DASH_OPTIONS),
    ],
    ids=["ts", "mp4", "hls", "hls-fmp4", "dash"],
)
def test_http_recording_resumes_with_new_tokens(tmp_path, server, player, name, options):
    write_clip(tmp_path / name, 30, *options)
    indices = player.play_input(f"{server.url}/token-1/{name}?token=1", 13)
    indices += player.play_input(f"{server.url}/token-1/{name}?token=2", 7)
    indices += player.play_input(f"{server.url}/token-3/{name}")
    assert indices == list(range(30))
    assert player.play_input(f"{server.url}/{name}") == []


def test_http_file_without_content_length_is_played_once(tmp_path, server, player):
    write_clip(tmp_path / "a.ts", 30)
    url = f"{server.url}/a.ts?chunked"
    assert player.play_input(url, 13) + player.play_input(url) == list(range(30))
    assert player.play_input(url) == []


def test_grown_file_is_continued_and_truncated_copy_is_skipped(tmp_path, player):
    assert player.play_input(write_clip(tmp_path / "a.ts", 20)) == list(range(20))
    assert player.play_input(write_clip(tmp_path / "a.ts", 30)) == list(range(20, 30))
    assert player.play_input(write_clip(tmp_path / "copy.ts", 10)) == []


def test_other_recording_with_same_name_and_first_frames_is_played_whole(tmp_path, player):
    path = tmp_path / "a.ts"
    first_content = write_clip(path, 30).read_bytes()
    player.play_input(path)
    write_clip(path, 30, index_expression="N+50*gte(N,20)")
    assert player.play_input(path) == [*range(20), *range(70, 80)]
    path.write_bytes(first_content)
    assert player.play_input(path) == []


@pytest.mark.parametrize(("name", "options"), [("a.ts", []), ("a.m3u8", HLS_OPTIONS)])
def test_loop_setting_repeats_recording(tmp_path, server, player, name, options):
    write_clip(tmp_path / name, 10, *options)
    assert player.play_input(f"{server.url}/{name}", 20, loop=True) == [*range(10)] * 2
