"""Which HLS segments are read, against a simulated origin and a simulated clock."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace

import httpx
import pytest

from monitor.errors import InputError
from monitor.video.live import playlist_poller, segment_client
from monitor.video.live.hls import HlsLoader
from monitor.video.live.http_client import download_url
from monitor.video.live.playback_cursor import LatestCursors
from monitor.video.live.segment_client import SegmentClient

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
SEGMENT_DURATION_S = 2
MASTER_PLAYLIST = """#EXTM3U
#EXT-X-STREAM-INF:BANDWIDTH=100,CODECS="mp4a.40.2"
audio/media.m3u8
#EXT-X-STREAM-INF:BANDWIDTH=200
low/media.m3u8
#EXT-X-STREAM-INF:BANDWIDTH=900,CODECS="avc1.64001f,mp4a.40.2"
high/media.m3u8
"""


class EndOfSimulation(BaseException):
    pass


@dataclass
class Window:
    """A version of the playlist. Segment N contains `event` followed by N."""

    first_number: int
    last_number: int
    event: str = "a"
    is_ended: bool = False
    start_time: datetime | None = None  # the PROGRAM-DATE-TIME of segment 0

    def format_playlist(self):
        lines = ["\ufeff#EXTM3U", f"#EXT-X-TARGETDURATION:{SEGMENT_DURATION_S}"]
        lines.append(f"#EXT-X-MEDIA-SEQUENCE:{self.first_number}")
        if self.start_time:
            offset = timedelta(seconds=SEGMENT_DURATION_S * self.first_number)
            lines.append(f"#EXT-X-PROGRAM-DATE-TIME:{(self.start_time + offset).isoformat()}")
        for number in range(self.first_number, self.last_number + 1):
            lines += [f"#EXTINF:{SEGMENT_DURATION_S},", f"{number}.ts"]
        return "\n".join(lines + ["#EXT-X-ENDLIST"] * self.is_ended)


def slide_window(last_numbers, length=5, **fields):
    return [Window(max(0, number - length + 1), number, **fields) for number in last_numbers]


def name_segments(numbers, event="a"):
    return [f"{event}{number}" for number in numbers]


class Simulation:
    """An origin that serves each window for one segment duration, and a reconnecting client."""

    def __init__(self):
        self.now_s = self._start_s = self._end_s = 0.0
        self.get_status = lambda path: 200
        self.reload_times_s, self.markers, self.paths = [], [], []
        self.cursors = LatestCursors()  # they persist across runs, as in the store

    def sleep(self, duration_s):
        self.now_s += duration_s
        if self.now_s > self._end_s:
            raise EndOfSimulation

    def handle_request(self, request):
        path = request.url.path
        index = int((self.now_s - self._start_s) / SEGMENT_DURATION_S)
        window = self._windows[min(index, len(self._windows) - 1)]
        if (status := self.get_status(path)) != 200:
            return httpx.Response(status)
        if path.endswith("master.m3u8"):
            return httpx.Response(200, text=MASTER_PLAYLIST)
        if path.endswith(".m3u8"):
            self.reload_times_s.append(self.now_s)
            return httpx.Response(200, text=window.format_playlist())
        self.paths.append(path)
        return httpx.Response(200, text=window.event + path.rpartition("/")[2].removesuffix(".ts"))

    def run_client(self, windows, path="/media.m3u8", extra_s=40):
        """Start a new client, and return the content of the segments that it has not yet read."""
        self._windows, self._start_s = windows, self.now_s
        self._end_s = self.now_s + SEGMENT_DURATION_S * len(windows) + extra_s
        http_client = httpx.Client(transport=httpx.MockTransport(self.handle_request))
        url, contents = f"http://127.0.0.1{path}", []
        client = SegmentClient(http_client, url, 5, self.cursors.get_cursors())

        def download(url):
            return download_url(http_client, url, 1 << 20, 60)

        while True:
            try:
                try:
                    client.poller.wait_until_reload_is_due()
                    client.open_playlist(HlsLoader(url, download(url), download))
                    while client.wait_for_segment():
                        for content, marker in client.read_segments():
                            self.markers.append(marker)
                            self.cursors.add_cursors(
                                [replace(marker.cursor, offset_s=SEGMENT_DURATION_S)]
                            )
                            if marker.start_offset_s != SEGMENT_DURATION_S:
                                contents.append(content.decode())
                except InputError:
                    pass
                self.sleep(0.25)
            except EndOfSimulation:
                return contents


@pytest.fixture
def simulation(monkeypatch):
    simulation = Simulation()
    clock = SimpleNamespace(monotonic=lambda: simulation.now_s, sleep=simulation.sleep)
    for module in segment_client, playlist_poller:
        monkeypatch.setattr(module, "time", clock)
    return simulation


LIVE_CASES = {
    "stopped-encoder": ([Window(10, 14)], []),
    "live-edge": (slide_window([14, 15, 16]), name_segments(range(12, 17))),
    "cached-copy": (slide_window([1, 2, 0, 3]), name_segments(range(4))),
    "expired-segments": (slide_window([1, 2, 9], 3), name_segments([0, 1, 2, 7, 8, 9])),
    "lagging-cdn": (
        slide_window([*range(1, 10), *range(3, 16)]),
        name_segments(range(16)),
    ),
    "lagging-cdn-before-first-segment": (
        slide_window([50, 51, 52, *range(30, 56)]),
        name_segments(range(48, 56)),
    ),
    "alternating-cdns": (slide_window([8, 9, 4, 11, 6, 13, 8, 15]), name_segments(range(6, 16))),
    "encoder-reset": (
        slide_window(range(1, 9)) + slide_window(range(4), event="b"),
        name_segments(range(9)) + name_segments(range(4), "b"),
    ),
    "encoder-reset-after-hours": (
        slide_window([9000, 9001]) + slide_window(range(4), event="b"),
        name_segments(range(8998, 9002)) + name_segments(range(4), "b"),
    ),
    "encoder-reset-with-same-content": (
        slide_window(range(1, 4), start_time=NOON)
        + slide_window(range(3), start_time=NOON + timedelta(seconds=9)),
        name_segments([0, 1, 2, 3, 0, 1, 2]),
    ),
    "next-event": (
        [
            *slide_window([1, 2]),
            *[Window(0, 3, is_ended=True)] * 20,
            *slide_window(range(6), event="b"),
        ],
        name_segments(range(4)) + name_segments(range(6), "b"),
    ),
    "next-recording": (
        [Window(0, 3, is_ended=True), Window(0, 3, "b", is_ended=True)],
        name_segments(range(4)) + name_segments(range(4), "b"),
    ),
}


@pytest.mark.parametrize(("windows", "expected"), LIVE_CASES.values(), ids=LIVE_CASES)
def test_each_segment_is_read_once_also_after_restart(simulation, windows, expected):
    assert simulation.run_client(windows) == expected
    assert simulation.run_client(windows[-1:]) == []


@pytest.mark.parametrize("path", ["/media.m3u8", "/media.m3u8?token=2", "/token2/media.m3u8"])
def test_ended_event_is_not_read_again_under_any_url(simulation, path):
    ended = Window(0, 12, is_ended=True)
    windows = [Window(0, 9), Window(0, 10), Window(0, 11), ended]
    assert simulation.run_client(windows) == name_segments(range(7, 13))
    assert simulation.run_client([ended], path) == []


@pytest.mark.parametrize("is_ended", [False, True])
def test_restart_catches_up_on_all_listed_segments(simulation, is_ended):
    simulation.run_client([Window(0, 1), Window(0, 2)])
    assert simulation.run_client([Window(0, 99, is_ended=is_ended)]) == name_segments(range(3, 100))
    assert simulation.markers[-1].anchor is not None


def test_lagging_cdn_after_restart_is_not_an_encoder_reset(simulation):
    simulation.run_client(slide_window(range(20, 30)))
    assert simulation.run_client(slide_window(range(22, 33))) == name_segments(range(30, 33))


def test_backup_encoder_with_other_numbers_continues_by_date_time(simulation):
    backup_start = NOON - timedelta(seconds=SEGMENT_DURATION_S * 500)
    windows = slide_window([1, 2, 3], start_time=NOON)
    windows += slide_window([504, 505], event="b", start_time=backup_start)
    assert simulation.run_client(windows) == [*name_segments(range(4)), "b504", "b505"]


@pytest.mark.parametrize("is_recording", [False, True])
@pytest.mark.parametrize("failure_s", [0.1, 3, 20])
def test_no_segment_is_lost_to_http_503(simulation, is_recording, failure_s):
    failure_times_s = []

    def get_status(path):
        if path == "/2.ts" and not failure_times_s:
            failure_times_s.append(simulation.now_s)
        is_failing = failure_times_s and simulation.now_s < failure_times_s[0] + failure_s
        return 503 if is_failing and path.endswith(".ts") else 200

    simulation.get_status = get_status
    windows = [Window(0, 5, is_ended=True)] if is_recording else slide_window(range(1, 6), 9)
    assert simulation.run_client(windows) == name_segments(range(6))


@pytest.mark.parametrize("status", [403, 404, 500])
@pytest.mark.parametrize("missing_numbers", [[0], [2], [2, 3, 4, 5, 6, 7], [9]])
def test_recording_continues_after_unavailable_segments(simulation, status, missing_numbers):
    missing_paths = [f"/{number}.ts" for number in missing_numbers]
    simulation.get_status = lambda path: status if path in missing_paths else 200
    expected = name_segments(number for number in range(10) if number not in missing_numbers)
    assert simulation.run_client([Window(0, 9, is_ended=True)], extra_s=100) == expected


@pytest.mark.parametrize("is_recording", [False, True])
@pytest.mark.parametrize(("suffix", "status"), [(".m3u8", 404), (".ts", 404), (".ts", 503)])
def test_next_variant_replaces_dead_top_variant(simulation, is_recording, suffix, status):
    simulation.get_status = lambda path: status if "high" in path and suffix in path else 200
    windows = [Window(0, 11, is_ended=True)] if is_recording else slide_window(range(1, 12), 20)
    assert simulation.run_client(windows, "/master.m3u8") == name_segments(range(12))
    assert {path.split("/")[1] for path in simulation.paths} == {"low"}


def test_top_variant_is_used_again_after_it_recovers(simulation):
    simulation.get_status = lambda path: 404 if "high" in path and simulation.now_s < 20 else 200
    windows = slide_window(range(1, 50))
    assert simulation.run_client(windows, "/master.m3u8", extra_s=0) == name_segments(range(50))
    assert (simulation.paths[0], simulation.paths[-1]) == ("/low/0.ts", "/high/49.ts")


def test_reload_intervals_follow_rfc_8216(simulation):
    simulation.run_client(slide_window(range(1, 6)))
    intervals_s = [later - earlier for earlier, later in pairwise(simulation.reload_times_s)]
    assert intervals_s[:5] == [SEGMENT_DURATION_S] * 5
    assert min(intervals_s[5:]) == SEGMENT_DURATION_S / 2


@pytest.mark.parametrize(("year", "is_trusted"), [(1970, False), (2000, False), (2030, True)])
def test_program_date_time_of_unset_clock_is_ignored(simulation, year, is_trusted):
    start_time = datetime.fromisoformat(f"{year}-01-01T13:00:00+01:00")
    simulation.run_client(slide_window([1, 2], start_time=start_time))
    expected = [start_time.timestamp() + offset_s if is_trusted else None for offset_s in (0, 2, 4)]
    assert [marker.anchor.utc for marker in simulation.markers] == expected
