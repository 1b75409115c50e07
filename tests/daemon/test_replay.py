"""A daemon counts a finite input once, across a kill, a restart and a new token."""

import signal

import pytest

from tests.daemon.daemon_process import DaemonProcess
from tests.daemon.external_services import run_ffmpeg
from tests.daemon.programme import PROGRAMME_DURATION_S
from tests.daemon.result_checks import filter_by_brand, get_duration_s
from tests.video.live.playback import ScriptedServer

HTTP_PATHS = {"hls": "a.m3u8", "dash": "a.mpd", "http": "a.ts"}


def test_recordings_are_counted_once(tmp_path, logo_directory, programme_video):
    for path in HTTP_PATHS.values():
        run_ffmpeg("-i", programme_video, "-c", "copy", path, cwd=tmp_path)
    with ScriptedServer(tmp_path) as server:

        def build_sources(token):
            sources = [
                {"name": name, "url": f"{server.url}/{path}?token={token}"}
                for name, path in HTTP_PATHS.items()
            ]
            return [*sources, {"name": "file", "url": str(programme_video)}]

        with DaemonProcess(tmp_path, logo_directory, build_sources(1)) as daemon:
            daemon.wait_until(lambda: daemon.get_covered_s("hls") > 1, poll_interval_s=0.05)
            daemon.stop(signal.SIGKILL)
        with DaemonProcess(tmp_path, logo_directory, build_sources(1)) as daemon:
            daemon.wait_until(lambda: daemon.log.count("played to its end") == 4)
            daemon.config["sources"] = build_sources(2)
            daemon.reload_config()
            daemon.wait_until(lambda: daemon.log.count("played to its end") == 7)

    coverage, exposures = daemon.export_records("coverage"), daemon.export_records()
    for name in [*HTTP_PATHS, "file"]:
        covered_s = sum(map(get_duration_s, coverage[name]))
        assert covered_s == pytest.approx(PROGRAMME_DURATION_S, abs=0.003), name
        exposure_s = sum(map(get_duration_s, filter_by_brand(exposures[name], "vorqa")))
        # A part shorter than `min_duration_s` on either side of the kill is not an exposure.
        assert 2.4 <= exposure_s <= 3.1, name
