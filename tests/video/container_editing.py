"""Byte-level edits of MP4 and MPEG-TS files, for features that FFmpeg does not write."""

import re
import struct

_PES_HEADER = re.compile(rb"\x00\x00\x01\xe0..\x80[\x80\xc0][\x05\x0a]", re.DOTALL)
_TIMESTAMP_BYTES = 5


def replace_box(data, box_path, transform):
    """Apply `transform` to the payload of the box at the slash-separated `box_path` in `data`.

    The moov box must be last, because chunk offsets are not updated.
    """
    if not box_path:
        return transform(data)
    box_type, _, child_path = box_path.partition("/")
    start = 0
    while data[start + 4 : start + 8] != box_type.encode():
        assert start < len(data), f"no {box_type} box"
        start += int.from_bytes(data[start : start + 4])
    end = start + int.from_bytes(data[start : start + 4])
    payload_start = start + (16 if box_type == "stsd" else 8)
    content = data[start + 4 : payload_start]
    content += replace_box(data[payload_start:end], child_path, transform)
    return data[:start] + (len(content) + 4).to_bytes(4) + content + data[end:]


def write_edit_list(path, media_intervals_ms):
    """Make the MP4 file, whose time scales are 1000, present each (start, end) in turn."""
    edit_list = struct.pack(">2I", 0, len(media_intervals_ms))
    for start_ms, end_ms in media_intervals_ms:
        edit_list += struct.pack(">3I", end_ms - start_ms, start_ms, 1 << 16)
    duration = sum(end_ms - start_ms for start_ms, end_ms in media_intervals_ms).to_bytes(4)
    data = replace_box(path.read_bytes(), "moov/trak/edts/elst", lambda _: edit_list)
    data = replace_box(data, "moov/mvhd", lambda box: box[:16] + duration + box[20:])
    path.write_bytes(
        replace_box(data, "moov/trak/tkhd", lambda box: box[:20] + duration + box[24:])
    )
    return path


def write_clean_aperture(path, width, height, x_offset=0):
    """Add a clap box to the H.264 MP4 file. `x_offset` is from the centre, in pixels."""
    aperture = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, x_offset, 1, 0, 1)
    box_path = "moov/trak/mdia/minf/stbl/stsd/avc1"
    path.write_bytes(replace_box(path.read_bytes(), box_path, lambda box: box + aperture))
    return path


def shift_pes_timestamps(path, packet_indices, offset_s, fields=("pts",)):
    """Add `offset_s` to the `fields`, "pts" or "dts", of video packets in the MPEG-TS file."""
    data = bytearray(path.read_bytes())
    headers = list(_PES_HEADER.finditer(data))
    for header in (headers[index] for index in packet_indices):
        for field_index, field in enumerate(("pts", "dts")[: header[0][-1] // _TIMESTAMP_BYTES]):
            if field in fields:
                start = header.end() + field_index * _TIMESTAMP_BYTES
                bits = int.from_bytes(data[start : start + _TIMESTAMP_BYTES])
                # Three groups of 3, 15 and 15 bits, each followed by a marker bit.
                ticks = (bits >> 33 & 7) << 30 | (bits >> 17 & 0x7FFF) << 15 | bits >> 1 & 0x7FFF
                ticks = (ticks + round(offset_s * 90_000)) % (1 << 33)
                bits &= 0xF1_0001_0001
                bits |= ticks >> 30 << 33 | (ticks >> 15 & 0x7FFF) << 17 | (ticks & 0x7FFF) << 1
                data[start : start + _TIMESTAMP_BYTES] = bits.to_bytes(_TIMESTAMP_BYTES)
    path.write_bytes(data)
    return path
