"""The start timecode of a file, and the rate at which it counts."""

import re
from contextlib import suppress
from fractions import Fraction

import av
from av.container import InputContainer
from av.stream import Stream

_MAX_STANDARD_RATE = 30  # SMPTE ST 12-1 counts pairs of frames above this rate
_COUNTER_BYTES = 4  # a QuickTime timecode sample is a big-endian frame count


def find_timecode_tag(container: InputContainer) -> str | None:
    """Return the first timecode in the metadata of the streams or of `container`."""
    tag_sets = [*(stream.metadata for stream in container.streams), container.metadata]
    timecodes = (tags[key] for tags in tag_sets for key in ("timecode", "TIMECODE") if key in tags)
    return next(filter(str.isascii, timecodes), None)  # a tag may contain undecodable bytes


def find_timecode_rate(container: InputContainer, frame_rate: Fraction) -> Fraction | None:
    """Return the rate of a QuickTime timecode track if it is half of `frame_rate`, or else None.

    PyAV does not expose that rate. It follows from the track's frame counter and the timecode that
    FFmpeg formats from it, or from the track's time base if the timecode is below one second.
    This function changes the position of `container`.
    """
    track = next((track for track in container.streams.data if "timecode" in track.metadata), None)
    if track is None or frame_rate <= _MAX_STANDARD_RATE:
        return None
    half_rate = frame_rate / 2
    with suppress(ValueError, av.FFmpegError):
        hours, minutes, seconds, frames = map(int, re.split(r"\D", track.metadata["timecode"]))
        total_minutes = 60 * hours + minutes
        if total_minutes or seconds:
            frame_count = (60 * total_minutes + seconds) * round(half_rate) + frames
            dropped_count = 2 * (total_minutes - total_minutes // 10)  # if it is drop-frame
            is_half_rate = frame_count - _read_counter(container, track) in (0, dropped_count)
        else:  # common time scales for 29.97 frames per second are 30000 and 2997
            time_scale = round(1 / float(track.time_base or 1))
            is_half_rate = time_scale in (
                1000 * round(half_rate),
                round(100 * half_rate),
                half_rate,
            )
        if is_half_rate and frames < half_rate:
            return half_rate
    return None


def _read_counter(container: InputContainer, track: Stream) -> int:
    container.seek(0, stream=track)
    for packet in container.demux(track):
        return int.from_bytes(bytes(packet)[:_COUNTER_BYTES])
    return 0
