"""Properties of a video stream that are known without reading its packets."""

from fractions import Fraction

from av.container import InputContainer
from av.format import Flags
from av.video.stream import VideoStream

_DEFAULT_FRAME_RATE = 25  # FFmpeg's default for raw streams
_MIN_FRAME_RATE, _MAX_FRAME_RATE = 0.01, 500  # a declared rate outside is ignored; set by hand
_MAX_BROADCAST_OFFSET_S = 60  # a larger difference means unrelated clocks or a wrap; set by hand


def get_frame_rate(stream: VideoStream) -> Fraction:
    """Return the nominal frame rate of `stream`. Frame times come from timestamps instead."""
    rates = [stream.guessed_rate, stream.average_rate]
    if has_no_timestamps(stream):  # the demuxer then reports only its default rate
        rates.insert(0, stream.cctx.framerate)
    known_rates = (Fraction(rate.num, rate.den) for rate in rates if rate)
    valid_rates = (rate for rate in known_rates if _MIN_FRAME_RATE < rate < _MAX_FRAME_RATE)
    return next(valid_rates, Fraction(_DEFAULT_FRAME_RATE))


def get_declared_end_s(stream: VideoStream) -> float:
    """Return the timestamp at which `stream` is declared to end, or infinity if there is none."""
    if stream.duration is None:
        return float("inf")
    return ((stream.start_time or 0) + stream.duration) * float(stream.time_base or 1)


def get_stream_start_offset_s(
    container: InputContainer, stream: VideoStream, origin_s: float
) -> float:
    """Return the time of the first frame on a player's timeline, given its timestamp `origin_s`.

    That timeline starts with the earliest audio or video of the program of `stream`.
    """
    programs = (program.streams for program in container.programs if stream in program.streams)
    starts_s = [
        other.start_time * float(other.time_base or 0)
        for other in next(programs, container.streams)
        if other.start_time is not None and (other.type == "audio" or other is stream)
    ]
    start_s = min(starts_s, default=origin_s)
    if not is_broadcast_format(stream):
        start_s = max(start_s, 0)  # audio priming samples have negative timestamps
    elif origin_s - start_s > _MAX_BROADCAST_OFFSET_S:
        return 0.0
    return round(max(origin_s - start_s, 0.0), 6)


def has_no_timestamps(stream: VideoStream) -> bool:
    return _has_format_flag(stream, Flags.no_timestamps)


def is_broadcast_format(stream: VideoStream) -> bool:
    """Return whether the container's timestamps may wrap and jump, as those of MPEG-TS do."""
    return _has_format_flag(stream, Flags.ts_discont)


def _has_format_flag(stream: VideoStream, flag: Flags) -> bool:
    return bool(stream.container.format.flags & flag.value)
