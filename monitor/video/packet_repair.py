"""Corrections of video packets that depend on the packets that follow.

Packets are read ahead only after an irregular timestamp, so regular live video is not delayed.
"""

from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from av.video.stream import VideoStream

from monitor.video.stream_properties import get_frame_rate, is_broadcast_format
from monitor.video.timestamps import MAX_FRAME_HOLD_S, MAX_JITTER_S

if TYPE_CHECKING:
    from monitor.video.packets import VideoPacket

# These values are set by hand.
_MAX_OUTLIER_RUN_LENGTH = 3  # a longer run of shifted timestamps is a discontinuity
_MAX_REGULAR_INTERVAL_FRAMES = 2.5
_MAX_REORDER_PACKETS = 40  # HEVC's random-access GOP reorders 32
_MIN_OUTLIER_DELAY_S = 1.0  # of PTS minus DTS
_MIN_AUDIO_GAP_S = 0.4
_MIN_AUDIO_GAP_RATIO = 0.5  # of the duration of the gap in the video
_MAX_AUDIO_SKEW_S = 1.5  # between the audio and video timestamps at one position of a multiplex
_MAX_AUDIO_LOOKAHEAD_PACKETS = 250
_AUDIO_GAP_HISTORY_LENGTH = 32

_FIXED_RATE_CODECS = ("mpeg1video", "mpeg2video")
# (mask, value) of the first header byte of an access unit delimiter: NAL unit type 9 or 35.
_DELIMITER_HEADER_BY_CODEC = {"h264": (0x1F, 9), "hevc": (0x7E, 35 << 1)}
_NAL_PREFIX_BYTES = 4  # a length field or a start code


class AudioGapTracker:
    """Records the recent gaps in the timestamps of one audio stream."""

    def __init__(self) -> None:
        self.latest_s: float | None = None
        self._gaps: deque[tuple[float, float]] = deque(maxlen=_AUDIO_GAP_HISTORY_LENGTH)
        self._interval_s = 0.0

    def record_packet(self, timestamp_s: float) -> None:
        if self.latest_s is not None:
            interval_s = timestamp_s - self.latest_s
            if interval_s > max(_MIN_AUDIO_GAP_S, _MAX_REGULAR_INTERVAL_FRAMES * self._interval_s):
                self._gaps.append((self.latest_s, timestamp_s))
            self._interval_s = interval_s
        self.latest_s = timestamp_s

    def has_matching_gap(self, start_s: float, end_s: float) -> bool:
        """Return whether a gap has about the position and length of [`start_s`, `end_s`]."""
        return any(
            gap_start_s < end_s + _MAX_AUDIO_SKEW_S
            and gap_end_s > start_s - _MAX_AUDIO_SKEW_S
            and gap_end_s - gap_start_s >= _MIN_AUDIO_GAP_RATIO * (end_s - start_s)
            for gap_start_s, gap_end_s in self._gaps
        )


class PacketRepairer:
    """Iterates over the `packets` of `stream`, and modifies them in place.

    - An outlying timestamp is replaced.
    - A packet that an edit list excludes loses its timestamps. It is still needed as a reference.
    - The packet after a dropout is flagged as corrupt, to distinguish it from a held frame.

    The producer of `packets` must update `audio_gaps`.
    """

    def __init__(
        self,
        packets: Iterator[VideoPacket],
        stream: VideoStream,
        audio_gaps: AudioGapTracker,
        *,
        is_live: bool,
    ) -> None:
        self._packets = packets
        self._lookahead: deque[VideoPacket] = deque()
        self._audio_gaps = audio_gaps
        self._codec_name = stream.cctx.name
        self._is_mov = stream.container.format.name.startswith("mov")
        self._can_hold_frames = not (is_live or is_broadcast_format(stream))
        self._time_base_s = float(stream.time_base or 1)
        self._frame_duration_s = float(1 / get_frame_rate(stream))

    def __iter__(self) -> Iterator[VideoPacket]:
        # The DTS, duration and delay (PTS minus DTS) of the previous packet that had a DTS.
        last_dts: int | None = None
        last_duration = last_delay = 0
        is_after_discard = False
        while (packet := self._peek_packet(0)) is not None:
            self._lookahead.popleft()
            if packet.is_discard:
                packet.pts = packet.dts = None
                is_after_discard = True
            if packet.dts is not None and last_dts is not None:
                if is_after_discard := is_after_discard and packet.dts <= last_dts:
                    packet.dts = last_dts  # with B-frames, the DTS of adjacent edits overlap
                elif not self._is_mov:  # its timestamps are sums of table entries, not per packet
                    self._replace_dts_outlier(packet, packet.dts, last_dts)
                    self._remove_pts_outlier(packet, packet.dts, last_delay)
                if self._can_hold_frames and self._is_dropout(packet, last_dts, last_duration):
                    packet.is_corrupt = True
            if packet.dts is not None:
                last_dts, last_duration = packet.dts, packet.duration or 0
                last_delay = last_delay if packet.pts is None else packet.pts - packet.dts
            yield packet

    def _peek_packet(self, index: int) -> VideoPacket | None:
        """Return the unprocessed packet at `index`, or None if the stream ends before it."""
        while len(self._lookahead) <= index:
            if (packet := next(self._packets, None)) is None:
                return None
            self._lookahead.append(packet)
        return self._lookahead[index]

    def _replace_dts_outlier(self, packet: VideoPacket, dts: int, last_dts: int) -> None:
        """Interpolate the timestamps of `packet` if a later packet continues from `last_dts`."""
        max_interval_s = max(_MAX_REGULAR_INTERVAL_FRAMES * self._frame_duration_s, MAX_JITTER_S)
        if -MAX_JITTER_S <= (dts - last_dts) * self._time_base_s <= max_interval_s:
            return
        for index in range(_MAX_OUTLIER_RUN_LENGTH):
            following = self._peek_packet(index)
            if following is None or following.dts is None or last_dts < dts <= following.dts:
                continue
            interval = (following.dts - last_dts) // (index + 2)
            if 0 < interval * self._time_base_s <= max_interval_s:
                packet.dts = last_dts + interval
                if packet.pts is not None and abs(packet.pts - dts) < abs(packet.pts - packet.dts):
                    packet.pts += packet.dts - dts  # the PTS has the same error
                return

    def _remove_pts_outlier(self, packet: VideoPacket, dts: int, last_delay: int) -> None:
        """Remove the PTS of `packet` if frame reordering cannot explain its distance from `dts`."""
        if packet.pts is None:
            return
        delay = packet.pts - dts
        change_s = (delay - last_delay) * self._time_base_s
        if abs(change_s) <= _MIN_OUTLIER_DELAY_S or abs(delay) < abs(last_delay):
            return
        if delay > 0:
            for index in range(_MAX_REORDER_PACKETS):
                following = self._peek_packet(index)
                if following is None or (following.pts or 0) > packet.pts:
                    return
        packet.pts = None

    def _is_dropout(self, packet: VideoPacket, last_dts: int, last_duration: int) -> bool:
        """Return whether a DTS gap precedes `packet`, with evidence that video was lost in it."""
        start_s, end_s = last_dts * self._time_base_s, (packet.dts or 0) * self._time_base_s
        if end_s - start_s - self._frame_duration_s <= MAX_FRAME_HOLD_S:
            return False
        # MP4 declares the duration of each sample, so a shorter one means a missing fragment.
        undeclared_s = end_s - start_s - last_duration * self._time_base_s
        return (
            (self._is_mov and undeclared_s > MAX_FRAME_HOLD_S)
            or self._is_broadcast_bitstream(packet)
            or self._has_audio_gap(start_s, end_s)
        )

    def _is_broadcast_bitstream(self, packet: VideoPacket) -> bool:
        """Return whether `packet` is coded for broadcast, which has a constant frame rate.

        MPEG-TS requires access unit delimiters (ISO/IEC 13818-1, 2.14.1), and remuxing keeps them.
        """
        if self._codec_name in _DELIMITER_HEADER_BY_CODEC and packet.size > _NAL_PREFIX_BYTES:
            mask, value = _DELIMITER_HEADER_BY_CODEC[self._codec_name]
            return memoryview(packet)[_NAL_PREFIX_BYTES] & mask == value
        return self._codec_name in _FIXED_RATE_CODECS

    def _has_audio_gap(self, start_s: float, end_s: float) -> bool:
        """Return whether the audio is also missing between the timestamps `start_s` and `end_s`."""
        for index in range(_MAX_AUDIO_LOOKAHEAD_PACKETS):
            latest_s = self._audio_gaps.latest_s
            if latest_s is None or latest_s > end_s + _MAX_AUDIO_SKEW_S:
                break
            if self._peek_packet(index) is None:
                break
        return self._audio_gaps.has_matching_gap(start_s, end_s)
