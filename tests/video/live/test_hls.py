"""HLS playlist features and request headers, with real segments and a real server."""

import re

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from monitor.config_file import load_config
from monitor.errors import InputError, UsageError
from monitor.video.live import segment_client
from monitor.video.live.config import LiveSourceSettings
from monitor.video.live.stream_opener import StreamOpener
from tests.video.live.playback import HLS_OPTIONS, ScriptedServer, write_clip

FMP4_OPTIONS = [*HLS_OPTIONS, "-hls_segment_type", "fmp4"]
KEY, IV = bytes(range(16)), bytes(16)
KEY_TAG = f'#EXT-X-KEY:METHOD=AES-128,URI="key",IV=0x{IV.hex()}\n'
DRM_TAG = '#EXT-X-KEY:METHOD=SAMPLE-AES,URI="skd://a",KEYFORMAT="com.apple.streamingkeydelivery"\n'
MAP_TAG = '#EXT-X-MAP:URI="init.mp4"\n'
SECRET = "s3cr3tWord"


def encrypt_file(path):
    padder = PKCS7(128).padder()
    encryptor = Cipher(algorithms.AES128(KEY), modes.CBC(IV)).encryptor()
    content = padder.update(path.read_bytes()) + padder.finalize()
    path.write_bytes(encryptor.update(content) + encryptor.finalize())


@pytest.mark.parametrize(
    ("tags", "is_init_encrypted"),
    [
        (MAP_TAG + KEY_TAG, False),
        (KEY_TAG + MAP_TAG, True),
        (MAP_TAG + KEY_TAG + DRM_TAG, False),
        (MAP_TAG + DRM_TAG + KEY_TAG, False),
    ],
    ids=["clear-init", "encrypted-init", "drm-key-last", "drm-key-first"],
)
def test_encrypted_fmp4_uses_the_applicable_key(tmp_path, server, player, tags, is_init_encrypted):
    playlist = write_clip(tmp_path / "a.m3u8", 20, *FMP4_OPTIONS)
    playlist.write_text(playlist.read_text().replace(MAP_TAG, tags))
    (tmp_path / "key").write_bytes(KEY)
    for path in [*tmp_path.glob("*.m4s"), *[tmp_path / "init.mp4"] * is_init_encrypted]:
        encrypt_file(path)
    assert player.play_input(f"{server.url}/a.m3u8") == list(range(20))


def test_playlist_with_only_drm_key_gives_error_with_method(tmp_path, server):
    playlist = write_clip(tmp_path / "a.m3u8", 10, *FMP4_OPTIONS)
    playlist.write_text(playlist.read_text().replace(MAP_TAG, MAP_TAG + DRM_TAG))
    with pytest.raises(InputError, match="SAMPLE-AES with com"):
        next(StreamOpener(LiveSourceSettings(url=f"{server.url}/a.m3u8")).open_streams())


def test_variables_are_substituted(tmp_path, server, player):
    playlist = write_clip(tmp_path / "a.m3u8", 10, *HLS_OPTIONS)
    text = playlist.read_text().replace("a0.ts", "{$name}0.{$suffix}?token={$token}")
    definitions = ['IMPORT="name"', 'IMPORT="token"', 'NAME="suffix",VALUE="ts"']
    tags = "".join(f"#EXT-X-DEFINE:{definition}\n" for definition in definitions)
    playlist.write_text(text.replace("#EXTM3U\n", f"#EXTM3U\n{tags}"))
    (tmp_path / "master").write_text(
        '#EXTM3U\n#EXT-X-DEFINE:NAME="name",VALUE="a"\n#EXT-X-DEFINE:QUERYPARAM="token"\n'
        "#EXT-X-STREAM-INF:BANDWIDTH=1\n{$name}.m3u8\n"
    )
    assert player.play_input(f"{server.url}/master?token=a+1") == list(range(10))
    assert "/a0.ts?token=a+1" in [path for path, _ in server.requests]


def test_missing_segment_of_recording_is_a_gap_of_its_duration(tmp_path, server, player):
    write_clip(tmp_path / "a.m3u8", 30, *HLS_OPTIONS)
    (tmp_path / "a1.ts").unlink()
    assert player.play_input(f"{server.url}/a.m3u8") == [*range(10), *range(20, 30)]
    assert player.frames[10].is_discontinuity


def test_replacing_the_fmp4_demuxer_loses_no_frame_or_time(tmp_path, server, player, monkeypatch):
    monkeypatch.setattr(segment_client, "MAX_SEGMENTS_PER_DEMUXER", 2)
    write_clip(tmp_path / "a.m3u8", 50, *FMP4_OPTIONS)
    url = f"{server.url}/a.m3u8"
    assert player.play_input(url) == list(range(50))
    assert [frame.time_s for frame in player.frames] == pytest.approx([n / 50 for n in range(50)])
    opened_streams = StreamOpener(LiveSourceSettings(url=url)).open_streams()
    opened = next(opened_streams)
    packet_counts = [
        sum(packet.size > 0 for packet in part.container.demux())
        for parts in ([opened], opened.continuations)
        for part in parts
    ]
    assert packet_counts == [20, 20, 10]


def test_live_event_resumes_inside_a_segment_after_restart(tmp_path, server, player):
    text = write_clip(tmp_path / "a.m3u8", 60, *HLS_OPTIONS).read_text()
    versions = [text[: text.index(f"a{number}.ts") + 5].encode() for number in (0, 1)]
    server.routes["a.m3u8"] = lambda: versions.pop(0) if versions else text.encode()
    url = f"{server.url}/a.m3u8"
    assert player.play_input(url, 13) + player.play_input(url) == list(range(60))


@pytest.mark.parametrize("name", ["a.m3u8", "a.mp4"])
def test_headers_are_sent_only_to_origin_of_source_url(tmp_path, server, player, name):
    playlist = write_clip(tmp_path / "a.m3u8", 30, *HLS_OPTIONS)
    expected_indices = list(range(30))
    write_clip(tmp_path / "a.mp4", 30)
    with ScriptedServer(tmp_path) as other_server:
        playlist.write_text(playlist.read_text().replace("a1.ts", f"{other_server.url}/a1.ts"))
        for path in "a2.ts", "a.mp4":
            server.routes[path] = lambda path=path: f"{other_server.url}/{path}"
        headers = {"X-Api-Key": SECRET, "User-Agent": "player/1"}
        assert player.play_input(f"{server.url}/{name}", headers=headers) == expected_indices
    assert {(item["x-api-key"], item["user-agent"]) for _, item in server.requests} == {
        (SECRET, "player/1")
    }
    assert {item["x-api-key"] for _, item in other_server.requests} == {None}


@pytest.mark.parametrize(
    ("url", "header", "message"),
    [
        ("http://127.0.0.1/", f'X-Key: "{SECRET}\\nb"', "invalid value for X-Key"),
        ("http://127.0.0.1/", f'"X-Key {SECRET}": a', "a header name has an invalid character"),
        ("rtmp://127.0.0.1/", f"X-Key: {SECRET}", "headers need http or https"),
    ],
)
def test_invalid_header_gives_error_without_its_value(tmp_path, url, header, message):
    path = tmp_path / "source.yaml"
    path.write_text(f"url: {url}\nheaders:\n  {header}\n")
    with pytest.raises(UsageError, match=re.escape(message)) as error:
        load_config(path, LiveSourceSettings)
    assert SECRET not in str(error.value)
