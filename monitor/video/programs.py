"""Video stream selection. Cover art is ignored, and an ambiguous multiplex is an error."""

from av.container.input import InputContainer, Program
from av.stream import Disposition, Stream
from av.video.stream import VideoStream

from monitor.errors import InputError

_IGNORED_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails


def select_video_stream(
    container: InputContainer, display_name: str, program: int | None = None
) -> VideoStream:
    """Return the default or else the largest decodable video stream of `program`.

    `program` is a program number, or a PID if no program has that number. `display_name` is the
    prefix of error messages. No packets are read, so the input need not be seekable.
    """
    video_streams = _list_video_streams(container)
    if not video_streams:
        raise InputError(f"{display_name}: contains no video stream")
    candidates = [stream for stream in video_streams if _is_decodable(stream)]
    if (program is not None or len(candidates) > 1) and is_multiplex(container):
        candidates = _filter_by_program(container, candidates, display_name, program)
    if not candidates:
        raise InputError(
            f"{display_name}: the video stream has no decodable frame "
            "(scrambled, corrupt, too large or an unknown codec)"
        )
    return max(candidates, key=_get_stream_priority)


def needs_longer_probe(container: InputContainer) -> bool:
    """Return whether probing may have stopped before the first keyframe of a video stream."""
    video_streams = _list_video_streams(container)
    return container.format.name in ("mpegts", "mpeg", "rtp") and not (
        video_streams and all(map(_is_decodable, video_streams))
    )


def is_multiplex(container: InputContainer) -> bool:
    """Return whether the input is MPEG-TS or MPEG-TS over RTP. In HLS, programs are variants."""
    format_name = container.format.name
    return format_name == "mpegts" or (format_name in ("rtp", "rtsp") and bool(container.programs))


def _filter_by_program(
    container: InputContainer,
    candidates: list[VideoStream],
    display_name: str,
    requested_id: int | None,
) -> list[VideoStream]:
    """Return the `candidates` with the program number or PID `requested_id`.

    If `requested_id` is None, all candidates must belong to one program.
    """
    programs = container.programs
    choices = ", ".join(_format_stream(stream, programs) for stream in candidates) or "none"
    if requested_id is None:
        if any(set(candidates) <= set(program.streams) for program in programs):
            return candidates
        raise InputError(
            f"{display_name}: several programs contain video; select one by number or PID "
            f"(--program, or `program` for a live source): {choices}"
        )
    matching_programs = [program for program in programs if program.id == requested_id]
    if matching_programs:
        # Probing also reads the end of a file, and appends the PIDs that the program uses there.
        # Exclude those that begin as the main video of another program.
        own_streams = list_program_videos(matching_programs[0])
        main_streams = [stream for other in programs for stream in list_program_videos(other)[:1]]
        selected = [
            stream
            for stream in candidates
            if stream in own_streams[:1] or (stream in own_streams and stream not in main_streams)
        ]
    else:
        selected = [stream for stream in candidates if stream.id == requested_id]
    if not selected:
        raise InputError(
            f"{display_name}: program or PID {requested_id} contains no video; "
            f"expected one of: {choices}"
        )
    return selected


def _format_stream(stream: VideoStream, programs: tuple[Program, ...]) -> str:
    titles = " / ".join(
        _format_program(program) for program in programs if stream in program.streams
    )
    return f"{titles} (PID {stream.id}, {stream.cctx.width}x{stream.cctx.height})".strip()


def _format_program(program: Program) -> str:
    service_name = "".join(filter(str.isprintable, program.metadata.get("service_name", "")))
    return f"{program.id} {service_name.strip()}".strip()


def _list_video_streams(container: InputContainer) -> list[VideoStream]:
    return [
        stream
        for stream in container.streams.video
        if not stream.disposition & _IGNORED_DISPOSITIONS
    ]


def list_program_videos(program: Program) -> list[Stream]:
    return [stream for stream in program.streams if stream.type == "video"]


def _is_decodable(stream: VideoStream) -> bool:
    return stream.cctx is not None and stream.cctx.width > 0


def _get_stream_priority(stream: VideoStream) -> tuple[bool, int]:
    return bool(stream.disposition & Disposition.default), stream.cctx.width * stream.cctx.height
