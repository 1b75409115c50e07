"""Skipping of the processed part of a file, or of an HTTP response that may be a file.

A cursor holds digests of the video packets from the first one up to each power of two, and up to
its position. A copy, a truncated copy and a file that has grown therefore match it, but another
recording that starts with the same frames does not.
"""

import math
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence

from monitor.video.live.packet_queue import MAX_GOP_PACKETS
from monitor.video.live.playback_cursor import PacketMarker, PlaybackCursor, create_hasher
from monitor.video.packets import VideoPacket

# A response that takes longer than this, plus the real-time duration of its video divided by the
# speed, is a live stream that starts with the same content. Both are set by hand.
_MAX_DOWNLOAD_DELAY_S = 2.0
_MIN_DOWNLOAD_SPEED = 2
_MAX_PREROLL_PACKETS = 4 * MAX_GOP_PACKETS

type MarkedPacket = tuple[VideoPacket, PacketMarker]


class CursorMismatchError(Exception):
    """Skipped packets turned out to belong to other media. The input must be opened again."""

    def __init__(self, media_ids: set[str]) -> None:
        self.media_ids = media_ids  # of the cursors that do not match


class ReplayFilter:
    """Adds a marker to each packet of one connection, and omits those before a matching cursor.

    `is_recording` is False for an HTTP response that may be either a file or a live stream.
    """

    def __init__(
        self, cursors: Sequence[PlaybackCursor], frame_duration_s: float, is_recording: bool
    ) -> None:
        self.is_replay = False  # whether all packets so far had already been processed
        self._cursors = [cursor for cursor in cursors if cursor.url_digest is None]
        self._frame_duration_s = frame_duration_s
        self._is_recording = is_recording
        self._media_id = uuid.uuid4().hex

    def filter_packets(self, packets: Iterable[VideoPacket]) -> Iterator[MarkedPacket]:
        """Yield the unprocessed packets, after those that the decoder needs as references."""
        hashed_packets = _hash_packets(packets)
        yield from self._skip_processed_packets(hashed_packets)
        for packet, digests in hashed_packets:
            self.is_replay = False
            yield packet, PacketMarker(self._build_cursor(digests))

    def _skip_processed_packets(
        self, hashed_packets: Iterator[tuple[VideoPacket, tuple[tuple[int, str], ...]]]
    ) -> Iterator[MarkedPacket]:
        candidates = [(cursor, dict(cursor.digests)) for cursor in self._cursors]
        preroll: list[tuple[VideoPacket, tuple[tuple[int, str], ...]]] = []
        deadline = time.monotonic() + _MAX_DOWNLOAD_DELAY_S
        for packet, digests in hashed_packets:
            index, digest = digests[-1]
            if packet.is_keyframe or len(preroll) >= _MAX_PREROLL_PACKETS:
                preroll.clear()
            preroll.append((packet, digests))
            previous_ids = {cursor.media_id for cursor, _ in candidates if cursor.position >= index}
            candidates = [
                (cursor, expected_digests)
                for cursor, expected_digests in candidates
                if cursor.position >= index and expected_digests.get(index, digest) == digest
            ]
            deadline += self._frame_duration_s / _MIN_DOWNLOAD_SPEED
            if not candidates or (not self._is_recording and time.monotonic() > deadline):
                if index and self._is_recording:
                    raise CursorMismatchError(previous_ids)
                self.is_replay = False
                for preroll_packet, preroll_digests in preroll:
                    yield preroll_packet, PacketMarker(self._build_cursor(preroll_digests))
                return
            self.is_replay = True
            cursor = max((cursor for cursor, _ in candidates), key=_get_progress)
            if cursor.position == index:
                self._media_id = cursor.media_id
                for preroll_packet, _ in preroll[:-1]:
                    yield preroll_packet, PacketMarker(cursor, start_offset_s=math.inf)
                yield packet, PacketMarker(cursor, None, cursor.offset_s, is_continuation=True)
                return

    def _build_cursor(self, digests: tuple[tuple[int, str], ...]) -> PlaybackCursor:
        return PlaybackCursor(self._media_id, digests[-1][0], digests)


def _get_progress(cursor: PlaybackCursor) -> tuple[int, float]:
    return cursor.position, cursor.offset_s


def _hash_packets(
    packets: Iterable[VideoPacket],
) -> Iterator[tuple[VideoPacket, tuple[tuple[int, str], ...]]]:
    """Yield each packet with the `digests` of a cursor at that packet."""
    hasher = create_hasher()
    earlier_digests: tuple[tuple[int, str], ...] = ()
    for index, packet in enumerate(packets):
        hasher.update(bytes(packet))
        digests = (*earlier_digests, (index, hasher.hexdigest()))
        if index.bit_count() <= 1:
            earlier_digests = digests
        yield packet, digests
