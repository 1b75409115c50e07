"""A fingerprint of a video elementary stream that does not depend on its container.

Only the coded pictures are hashed. Muxers add, move or drop parameter sets, delimiters and SEI, and
convert between start codes and length prefixes. Stores contain these fingerprints, so a change to
the hashed data requires a store migration.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # readers of the store import this module, and do not need FFmpeg
    from av.video.stream import VideoStream

    from monitor.video.packets import VideoPacket

_START_CODE = b"\0\0\1"
_AV1_TEMPORAL_DELIMITER = b"\x12\0"  # MP4 and Matroska omit it
# Whether the first two bytes of a unit identify slice data: ITU-T H.264 table 7-1, H.265 table 7-1,
# H.266 table 5, H.262 table 6-1 and ISO/IEC 14496-2 table 6-3.
_SLICE_PREDICATES: dict[str, Callable[[int, int], bool]] = {
    "h264": lambda first, _: 1 <= first & 0x1F <= 5,
    "hevc": lambda first, _: first >> 1 < 32,
    "vvc": lambda _, second: second >> 3 < 12,
    "mpeg1video": lambda first, _: 0x01 <= first <= 0xAF,
    "mpeg2video": lambda first, _: 0x01 <= first <= 0xAF,
    "mpeg4": lambda first, _: first == 0xB6,
}
# The byte and the shift of `lengthSizeMinusOne` in each ISO/IEC 14496-15 configuration record.
_LENGTH_SIZE_POSITIONS = {"h264": (4, 0), "hevc": (21, 0), "vvc": (0, 1)}
# Set by hand: a mismatch in the last packet is attributed to truncation only after this many.
_MIN_MATCHING_PACKET_COUNT = 5


@dataclass(frozen=True, slots=True)
class StreamFingerprint:
    """Hashes of the coded pictures of a stream, from its first keyframe."""

    digest: str  # of all packets
    head_digest: str  # of the first packet
    # One byte of the running hash after each packet. Two streams that diverge k packets before the
    # end of the shorter one have a probability of 256^-k of matching.
    checksums: bytes
    byte_count: int

    def is_prefix_of(self, other: StreamFingerprint) -> bool:
        """Return whether `other` continues this stream, whose last packet may be incomplete."""
        checksums = self.checksums
        if len(checksums) > _MIN_MATCHING_PACKET_COUNT:
            checksums = checksums[:-1]
        return (
            self.head_digest == other.head_digest
            and self.byte_count < other.byte_count
            and other.checksums.startswith(checksums)
        )


class StreamHasher:
    """Computes the StreamFingerprint of the packets of `stream`, which are added in order."""

    def __init__(self, stream: VideoStream) -> None:
        self._codec_name = stream.codec_context.codec.canonical_name
        self._length_size = _get_length_size(self._codec_name, stream.codec_context.extradata)
        self._has_keyframe = False
        self._head_digest = ""
        self._reset_hash()

    def add_packet(self, packet: VideoPacket) -> None:
        # Remuxing drops the packets before the first keyframe, which cannot be decoded.
        if packet.is_keyframe and not self._has_keyframe:
            self._has_keyframe = True
            self._reset_hash()
        data = bytes(packet)
        for unit in list(self._iter_slices(data)) or [data]:
            self._hash.update(unit)
            self._byte_count += len(unit)
        digest = self._hash.digest()
        self._head_digest = self._head_digest or digest.hex()[:32]
        self._checksums.append(digest[0])

    def get_fingerprint(self) -> StreamFingerprint:
        return StreamFingerprint(
            self._hash.hexdigest()[:32], self._head_digest, bytes(self._checksums), self._byte_count
        )

    def _reset_hash(self) -> None:
        self._hash = hashlib.sha256()
        self._head_digest = ""
        self._checksums: bytearray = bytearray()
        self._byte_count: int = 0

    def _iter_slices(self, data: bytes) -> Iterator[bytes]:
        """Yield the coded picture data of a packet, without framing and padding."""
        if self._codec_name == "av1":
            yield data.removeprefix(_AV1_TEMPORAL_DELIMITER)
        elif is_slice := _SLICE_PREDICATES.get(self._codec_name):
            for unit in self._split_units(data):
                if len(unit) > 1 and is_slice(unit[0], unit[1]):
                    yield unit.rstrip(b"\0")

    def _split_units(self, data: bytes) -> Iterator[bytes]:
        if not self._length_size:
            yield from data.split(_START_CODE)[1:]
            return
        end = 0
        while (start := end + self._length_size) < len(data):
            end = start + int.from_bytes(data[end:start])
            yield data[start:end]


def _get_length_size(codec_name: str, extradata: bytes | None) -> int:
    """Return the size in bytes of a NAL unit's length prefix, or 0 if start codes are used."""
    if codec_name not in _LENGTH_SIZE_POSITIONS or not extradata:
        return 0
    byte_index, shift = _LENGTH_SIZE_POSITIONS[codec_name]
    if len(extradata) <= byte_index or extradata.startswith((_START_CODE, b"\0" + _START_CODE)):
        return 0
    return (extradata[byte_index] >> shift & 3) + 1
