"""Selection of one program's video packets while the PIDs of a multiplex change.

PyAV exposes only the streams that exist when a container is opened. FFmpeg can merge a program's
new PID into its existing stream, but then also merges another program that reuses the old PID.
Files with several programs are therefore opened with separate streams, and reopened for a new PID.
Other inputs have merged streams, and yield no packets while two programs are mixed.
"""

from typing import Any, Self

from av import Packet
from av.container import InputContainer
from av.video.stream import VideoStream

from monitor.video.container import has_merged_streams, reopen_at_offset
from monitor.video.programs import is_multiplex, list_program_videos

# The demuxer and the parser each buffer a frame, so the first 2 packets after a change of the
# program map table belong to the PID's previous program. One more is a margin.
_DEMUXER_DELAY_PACKETS = 3


class ProgramFollower:
    """Follows the program `program_id`, whose video has `pid` at the container's position."""

    def __init__(self, container: InputContainer, program_id: int, pid: int) -> None:
        self.container = container  # the one to demux; `reopen_for_new_pid` replaces it
        self.pid: int | None = pid  # None while the program has no readable video
        self._program_id = program_id
        self._has_merged_streams = has_merged_streams(container)
        # After opening or seeking, the table is outdated until the demuxer has parsed it again.
        self._pids_by_program = _read_video_pids(container)
        self._initial_sharers = self._find_programs_with_pid(pid)
        self._skip_count = 0
        self._last_offset = 0  # in bytes, of a packet before the latest change of the table
        self._may_have_new_pid = False

    @classmethod
    def from_selection(
        cls, container: InputContainer, stream: VideoStream, program: int | None, pid: int | None
    ) -> Self | None:
        """Follow the program of `stream`, which `select_video_stream` returned for `program`.

        `pid` is the program's video PID at the current position, if it may differ from that of
        `stream`. Return None if no program was selected.
        """
        if program is None or not is_multiplex(container):
            return None
        owners = [owner for owner in container.programs if stream in owner.streams]
        owners.sort(key=lambda owner: (owner.id != program, owner.streams.index(stream)))
        return cls(container, owners[0].id, pid or stream.id) if owners else None

    def is_selected(self, packet: Packet[Any]) -> bool:
        """Return whether `packet`, the latest from the demuxer, is video of the program."""
        pids_by_program = _read_video_pids(self.container)
        if pids_by_program != self._pids_by_program:
            self._pids_by_program = pids_by_program
            self._update_pid()
        elif packet.pos is not None:
            self._last_offset = packet.pos
        if packet.stream is None or packet.stream.id != self.pid:
            return False
        self._skip_count = 0 if packet.is_keyframe else self._skip_count - 1
        return packet.is_keyframe or self._skip_count < 0

    def reopen_for_new_pid(self) -> bool:
        """Replace `container` if the video has moved to a PID that it does not expose.

        Return whether it was replaced. Call this after each packet.
        """
        if not self._may_have_new_pid:
            return False
        self._may_have_new_pid = False
        container = reopen_at_offset(self.container, self._last_offset)
        pids_by_program = _read_video_pids(container)
        known_pids = {stream.id for stream in self.container.streams}
        new_pids = [
            pid for pid in pids_by_program.get(self._program_id, ()) if pid not in known_pids
        ]
        if not new_pids:
            container.close()
            return False
        # The reopened container is closed when its last packet is released.
        self.container, self.pid, self._pids_by_program = container, new_pids[0], pids_by_program
        self._skip_count = 0
        return True

    def _update_pid(self) -> None:
        pids = self._pids_by_program.get(self._program_id, [])
        if self._has_merged_streams:
            pids = [
                pid for pid in pids if self._find_programs_with_pid(pid) <= self._initial_sharers
            ]
        if self.pid not in pids:
            self.pid, self._skip_count = next(iter(pids), None), _DEMUXER_DELAY_PACKETS
            self._may_have_new_pid = self.pid is None and not self._has_merged_streams

    def _find_programs_with_pid(self, pid: int) -> set[int]:
        program_ids = (key for key, pids in self._pids_by_program.items() if pid in pids)
        return {self._program_id, *program_ids}


def _read_video_pids(container: InputContainer) -> dict[int, list[int]]:
    """Return the video PIDs of each program, from the tables that the demuxer parsed last."""
    return {
        program.id: [stream.id for stream in list_program_videos(program)]
        for program in container.programs
    }
