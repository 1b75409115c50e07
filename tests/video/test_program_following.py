"""`program` selects a program of a multiplex, whichever PID carries it."""

import subprocess

import pytest

from monitor.errors import InputError
from monitor.video.decoder import VideoDecoder
from monitor.video.live.config import LiveSourceSettings
from monitor.video.live.stream_opener import StreamOpener
from monitor.video.packets import PacketReader
from monitor.video.probe import probe_video
from monitor.video.reader import VideoReader
from tests.daemon.external_services import WebServer
from tests.support.programs import require_program
from tests.video.variants import X264

# Probing reads the first 5 s and the last 250 kB, so it does not see the PIDs of the middle part.
PART_DURATION_S = 8
COLOUR_BY_PROGRAM = {1: "white", 2: "black", 3: "gray"}
# For each part of a multiplex: the video PID of each program.
PID_SCHEDULES = {
    "swapped": [{1: 256, 2: 257}, {1: 257, 2: 256}, {1: 257, 2: 256}],
    "moved": [{1: 256, 2: 257}, {1: 300, 2: 256}, {1: 256, 2: 257}],
    "renumbered": [{1: 256, 2: 257}, {1: 300, 2: 257}, {1: 301, 2: 257}],
    "single": [{1: 256}, {1: 300}, {1: 256}],
    "replaced": [{1: 256, 2: 257}, {3: 256, 2: 257}, {1: 256, 2: 257}],
}


@pytest.fixture(scope="module")
def multiplex_directory(tmp_path_factory):
    """Write each of PID_SCHEDULES to NAME.ts. Each program shows one colour."""
    directory = tmp_path_factory.mktemp("multiplexes")
    for name, parts in PID_SCHEDULES.items():
        with (directory / f"{name}.ts").open("wb") as file:
            for part_index, pid_by_program in enumerate(parts):
                inputs, options = (
                    "",
                    f"{X264} -muxrate 600k -output_ts_offset {part_index * PART_DURATION_S}",
                )
                for index, (program, pid) in enumerate(pid_by_program.items()):
                    colour = COLOUR_BY_PROGRAM[program]
                    inputs += f" -f lavfi -i color={colour}:s=64x48:d={PART_DURATION_S}"
                    options += f" -map {index} -streamid {index}:{pid}"
                    options += f" -program program_num={program}:st={index}"
                arguments = f"-v error {inputs} {options} -f mpegts -".split()
                subprocess.run([require_program("ffmpeg"), *arguments], stdout=file, check=True)
    return directory


def get_programs(frames):
    """Identify the programs that `frames` show by their luma."""
    return {{235: 1, 16: 2}.get(int(frame.image.luma[0, 0]), 3) for frame in frames}


@pytest.mark.parametrize(
    ("name", "selection", "program", "expected_duration_s"),
    [
        ("swapped", 1, 1, 24),
        ("swapped", 2, 2, 24),
        ("swapped", 257, 2, 24),
        ("moved", 1, 1, 24),
        ("moved", 2, 2, 24),
        ("renumbered", 1, 1, 24),
        ("single", 1, 1, 24),
        ("replaced", 1, 1, 16),
    ],
)
def test_file_yields_only_selected_program(
    name, selection, program, expected_duration_s, multiplex_directory
):
    reader = VideoReader(probe_video(str(multiplex_directory / f"{name}.ts"), selection))

    frames = list(reader.read_frames())

    assert get_programs(frames) == {program}
    assert len(frames) / 25 == pytest.approx(expected_duration_s, abs=0.2)
    assert frames[-1].time_s == pytest.approx(23.96)
    for start_s in (3.5, 11.5, 20.5):
        later_frames = list(reader.read_frames(start_s))
        assert get_programs(later_frames) == {program}
        assert len(later_frames) == sum(frame.time_s >= start_s for frame in frames)


def decode_live(url, frames):
    """Append the frames of program 1 to `frames`. The input is not seekable."""
    for opened in StreamOpener(LiveSourceSettings(url=url, program=1)).open_streams():
        decoder = VideoDecoder(opened.stream, "live", is_live=True)
        for packet in PacketReader(opened.container, opened.stream, 1, is_live=True):
            frames += decoder.decode_packet(packet)


@pytest.mark.parametrize("name", ["swapped", "renumbered", "single"])
def test_live_source_follows_program_to_another_pid(name, multiplex_directory):
    frames = []
    with WebServer(multiplex_directory) as server:
        decode_live(f"{server.url}/{name}.ts", frames)

    assert get_programs(frames) == {1}
    assert len(frames) / 25 == pytest.approx(24, abs=0.2)


@pytest.mark.parametrize("name", ["moved", "replaced"])
def test_live_source_disconnects_when_another_program_takes_its_pid(name, multiplex_directory):
    frames = []
    with (
        WebServer(multiplex_directory) as server,
        pytest.raises(InputError, match="has ended or changed its PID"),
    ):
        decode_live(f"{server.url}/{name}.ts", frames)

    assert get_programs(frames) == {1}
    assert len(frames) / 25 == pytest.approx(8, abs=0.2)
