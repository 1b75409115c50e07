"""DASH manifests with several periods, static and dynamic, with segments written by FFmpeg."""

import re
import time
from datetime import UTC, datetime

import psutil
import pytest

from monitor.errors import InputError
from monitor.video.live.dash import DashLoader
from tests.daemon.external_services import WebServer
from tests.video.live.playback import DASH_OPTIONS, write_clip

URL = "http://127.0.0.1/live/a.mpd"
START_UTC = 1_800_000_000
SEGMENT_TEMPLATE = 'initialization="init-stream0.m4s" media="chunk-stream0-$Number%05d$.m4s"'


def format_manifest(attributes, *periods):
    return f'<MPD xmlns="urn:mpeg:dash:schema:mpd:2011" {attributes}>{"".join(periods)}</MPD>'


def format_period(attributes, directory, template_attributes="", timeline=""):
    """Return a period with 0.2 s segments, an audio track, and a smaller representation."""
    return f"""<Period {attributes}><BaseURL>{directory}/</BaseURL>
      <AdaptationSet mimeType="audio/mp4"><Representation id="a" bandwidth="9999"/></AdaptationSet>
      <AdaptationSet mimeType="video/mp4">
        <SegmentTemplate timescale="10" duration="2" {SEGMENT_TEMPLATE} {template_attributes}>
          {timeline}</SegmentTemplate>
        <Representation id="s" width="16" height="16"><BaseURL>small/</BaseURL></Representation>
        <Representation id="0" width="32" height="32"/>
      </AdaptationSet></Period>"""


def format_dynamic_attributes(start_utc):
    start_time = datetime.fromtimestamp(start_utc, UTC).isoformat()
    return f'type="dynamic" availabilityStartTime="{start_time}" minimumUpdatePeriod="PT1S"'


def load_manifest(text):
    return DashLoader(URL, (text.encode(), URL), None).load_playlist(0)


@pytest.fixture
def periods(tmp_path):
    """A programme with the frames 0 to 59, and an advertisement that is cut after 14 frames."""
    for name, frame_count, index_expression in ("main", 60, "N"), ("advert", 30, "N+70"):
        (tmp_path / name).mkdir()
        path = tmp_path / name / "a.mpd"
        write_clip(path, frame_count, *DASH_OPTIONS, index_expression=index_expression)
    timeline = '<SegmentTimeline><S t="6" d="2" r="2"/></SegmentTimeline>'
    return [
        format_period('start="PT0S" duration="PT0.6S"', "main"),
        format_period("", "advert"),
        format_period(
            'start="PT0.88S"', "main", 'startNumber="4" presentationTimeOffset="7"', timeline
        ),
    ]


EXPECTED_INDICES = [*range(30), *range(70, 84), *range(35, 60)]


def test_static_manifest_plays_all_periods_once(tmp_path, server, player, periods):
    (tmp_path / "a.mpd").write_text(format_manifest('type="static"', *periods))
    url = f"{server.url}/a.mpd"
    assert player.play_input(url, 37) + player.play_input(url) == EXPECTED_INDICES
    assert player.play_input(url) == []


def test_dynamic_manifest_is_followed_across_periods_until_it_ends(server, player, periods):
    start_utc = round(time.time()) - 10
    dynamic_attributes = format_dynamic_attributes(start_utc)
    versions = [
        format_manifest(dynamic_attributes),
        format_manifest(dynamic_attributes, periods[0]),
        format_manifest(
            dynamic_attributes, periods[1].replace("<Period", '<Period start="PT0.6S"'), periods[2]
        ),
        format_manifest('type="static"', *periods),
    ]
    server.routes["a.mpd"] = lambda: (versions.pop(0) if versions[1:] else versions[0]).encode()
    url = f"{server.url}/token-1/a.mpd"
    assert player.play_input(url) == EXPECTED_INDICES
    assert player.frames[0].utc == pytest.approx(start_utc, abs=0.001)
    assert player.play_input(url) == []


def test_path_token_is_on_no_command_line(tmp_path, server, player):
    content = write_clip(tmp_path / "a.mpd", 10, *DASH_OPTIONS).read_bytes()
    init_segment, command_lines = (tmp_path / "init-stream0.m4s").read_bytes(), []

    def record_command_lines():
        command_lines.extend(child.cmdline() for child in psutil.Process().children(True))
        return init_segment

    server.routes = {"a.mpd": lambda: content, "init-stream0.m4s": record_command_lines}
    assert player.play_input(f"{server.url}/token-s3cr3t/a.mpd") == list(range(10))
    assert "s3cr3t" not in str(command_lines)


@pytest.mark.parametrize("has_index", [True, False])
def test_single_file_representation_is_played(tmp_path, player, has_index):
    flags = "frag_keyframe+dash+global_sidx"
    content = write_clip(tmp_path / "a.mp4", 30, "-movflags", flags).read_bytes()
    start = content.index(b"sidx") - 4
    index_range = f"{start}-{start + int.from_bytes(content[start : start + 4]) - 1}"
    segment_base = f'<SegmentBase indexRange="{index_range}"/>' * has_index
    period = f"""<Period><AdaptationSet contentType="video"><Representation id="0">
      <BaseURL>a.mp4</BaseURL>{segment_base}</Representation></AdaptationSet></Period>"""
    (tmp_path / "a.mpd").write_text(format_manifest('mediaPresentationDuration="PT0.6S"', period))
    with WebServer(tmp_path) as web_server:
        url = f"{web_server.url}/a.mpd"
        assert player.play_input(url, 13) + player.play_input(url) == list(range(30))


def test_manifest_type_is_read_from_root_element_wherever_it_is(server, player, periods):
    comment = f'<!-- type="dynamic" {"padding " * 1000}-->'
    server.routes["a.mpd"] = (comment + format_manifest("", periods[0])).encode
    assert player.play_input(f"{server.url}/a.mpd") == list(range(30))
    text = comment + format_manifest(format_dynamic_attributes(time.time()), periods[0])
    assert not load_manifest(text).is_ended


def test_numbered_live_segments_are_limited_to_availability_window(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: START_UTC + 0.05)
    attributes = format_dynamic_attributes(0) + ' timeShiftBufferDepth="PT1S"'
    playlist = load_manifest(format_manifest(attributes, format_period('start="PT0S"', "main")))
    numbers = [int(re.findall(r"\d{5,}", item.media.url)[0]) for item in playlist.segments]
    assert numbers == list(range(5 * START_UTC - 4, 5 * START_UTC + 1))
    assert playlist.segments[-1].utc == pytest.approx(START_UTC - 0.2, abs=0.001)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<SegmentTemplate", "<ContentProtection/><SegmentTemplate", "protected by DRM"),
        ("video/mp4", "audio/mp4", "no video segments"),
        ('duration="2"', 'duration="0"', "not valid"),
        ("PT1S", "PT100H", "exceeds the limit"),
        ("MPD", "html", "root element html; expected MPD"),
    ],
)
def test_unusable_manifest_gives_error_with_cause(old, new, message, monkeypatch):
    monkeypatch.setattr("monitor.video.live.dash.MAX_SEGMENT_COUNT", 100)
    text = format_manifest("", format_period('duration="PT1S"', "main"))
    with pytest.raises(InputError, match=message):
        load_manifest(text.replace(old, new))
