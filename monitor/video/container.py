"""Opening of containers, with whitelists that keep an input from opening other files or URLs."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from monitor.errors import InputError
from monitor.urls import is_url
from monitor.video.display_name import get_display_name
from monitor.video.frame_converter import MAX_FRAME_PIXELS
from monitor.video.programs import needs_longer_probe, select_video_stream
from monitor.video.suffixes import PLAYLIST_SUFFIXES

# Demuxers that read only their own input. Audio formats are included so that an audio file can be
# distinguished from a corrupt one, and because the segments of a playlist may contain audio.
_FORMAT_WHITELIST = (
    "mov,mpegts,mpeg,matroska,avi,flv,live_flv,asf,wtv,ogg,rm,mxf,gxf,lxf,dv,nut,yuv4mpegpipe,ivf,"
    "h264,hevc,vvc,obu,av1,vc1,m4v,mpegvideo,dnxhd,mjpeg,gif,apng,"
    "mp3,aac,ac3,eac3,wav,flac,webvtt"
)
# The probe limits (64 MiB, 15 s) and the timeout are set by hand.
LONG_PROBE_OPTIONS = {"probesize": str(64 << 20), "analyzeduration": str(15 * av.time_base)}
_URL_TIMEOUT_S = 30.0
_MERGE_OPTION = "merge_pmt_versions"
_MIN_LEADING_ZERO_BYTES = 512  # one disk sector
_RESYNC_OPTIONS = LONG_PROBE_OPTIONS | {"resync_size": LONG_PROBE_OPTIONS["probesize"]}
_IO_ERRORS = OSError, av.error.HTTPError, av.error.HTTPClientError, av.error.ExitError

# The format is unknown until the input is open, so the options of all formats are passed.
warnings.filterwarnings("ignore", category=av.UnusedOptionWarning, module=__name__)


class ByteReader(Protocol):
    def read(self, size: int, /) -> bytes: ...


def is_playlist(location: str) -> bool:
    return Path(get_display_name(location)).suffix.lower() in PLAYLIST_SUFFIXES


@contextmanager
def open_video(
    location: str, program: int | None = None
) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Open a path or HTTP(S) URL, and yield the container and the selected video stream.

    `program` is an MPEG-TS program number or PID. FFmpeg errors, including those raised inside the
    `with` block, are converted to one-line `InputError`s.
    """
    display_name = get_display_name(location)
    try:
        options: dict[str, str] = {}
        container = _open_location(location, options)
        if (
            program is not None
            and container.format.name == "mpegts"
            and len(container.programs) > 1
        ):
            container.close()
            options = {_MERGE_OPTION: "0"}  # see `program_follower`
            container = _open_location(location, options)
        if needs_longer_probe(container):
            container.close()
            container = _open_location(location, options | LONG_PROBE_OPTIONS)
        with container:
            yield container, select_video_stream(container, display_name, program)
    except av.FFmpegError as error:
        raise _convert_to_input_error(error, location) from None


def open_container(
    source: str | ByteReader,
    options: Mapping[str, str],
    timeout_s: float | tuple[float, float] | None,
    format_name: str | None = None,
) -> InputContainer:
    """Open a URL or file object with the format whitelist and the frame size limit.

    `options` are container options and override the defaults. `timeout_s` is one timeout, or a
    pair (open, read). `format_name` forces a demuxer.
    """
    return av.open(
        source,
        "r",
        format=format_name,
        options={"max_pixels": str(MAX_FRAME_PIXELS), "threads": "1"},
        container_options={
            "format_whitelist": _FORMAT_WHITELIST,
            _MERGE_OPTION: "1",  # otherwise video that changes PID is silently dropped
            **options,
        },
        timeout=timeout_s,
    )


def has_merged_streams(container: InputContainer) -> bool:
    """Return whether the successive video PIDs of a program are demuxed as one stream."""
    return container.container_options[_MERGE_OPTION] == "1"


def reopen_at_offset(container: InputContainer, byte_offset: int) -> InputContainer:
    """Open the MPEG-TS file or URL of `container` again, and start at `byte_offset`."""
    options = container.container_options | {"skip_initial_bytes": str(byte_offset)}
    timeout_s = _URL_TIMEOUT_S if container.read_timeout else None
    return open_container(container.name, options, timeout_s, "mpegts")


def get_default_ca_file() -> str:
    """Return the path of a CA bundle. PyAV's build of FFmpeg has no default trust store."""
    import certifi

    return os.environ.get("SSL_CERT_FILE") or certifi.where()


def _open_location(location: str, probe_options: dict[str, str]) -> InputContainer:
    if is_url(location):
        return open_container(location, probe_options | _get_url_options(location), _URL_TIMEOUT_S)
    options = probe_options | {"protocol_whitelist": "file,crypto"}
    if is_playlist(location):
        options["format_whitelist"] = f"{_FORMAT_WHITELIST},hls"
    url = f"file:{location}"  # otherwise FFmpeg parses the text before a colon as a protocol
    try:
        return open_container(url, options, None)
    except av.InvalidDataError, av.EOFError:
        if not _has_leading_zeros(location):
            raise
    # Only MPEG-TS has no header, and so remains readable if its start was never written.
    return open_container(url, options | _RESYNC_OPTIONS, None, "mpegts")


def _has_leading_zeros(path: str) -> bool:
    with Path(path).open("rb") as file:
        return file.read(_MIN_LEADING_ZERO_BYTES) == bytes(_MIN_LEADING_ZERO_BYTES)


def _get_url_options(url: str) -> dict[str, str]:
    if not url.startswith(("http://", "https://")) or is_playlist(url):
        # FFmpeg does not verify TLS certificates when it fetches the segments of a playlist.
        raise InputError(
            f"{get_display_name(url)}: expected the HTTP(S) URL of a single file; "
            "use `logo-monitor run` for live streams and remote playlists"
        )
    return {
        "protocol_whitelist": "http,https,tcp,tls,httpproxy",
        "tls_verify": "1",
        "ca_file": get_default_ca_file(),
    }


def _convert_to_input_error(error: av.FFmpegError, location: str) -> InputError:
    display_name = get_display_name(location)
    if isinstance(error, FileNotFoundError) and is_playlist(location) and Path(location).exists():
        return InputError(f"{display_name}: a segment of this playlist is missing")
    if isinstance(error, _IO_ERRORS):
        cause = "timed out" if isinstance(error, av.error.ExitError) else error.strerror
        return InputError(f"{display_name}: cannot be read ({cause})")
    cause = "not a video in a known format, or corrupt or truncated"
    if is_url(location):
        return InputError(f"{display_name}: {cause}")
    if Path(location).stat().st_size == 0:
        cause = "the file is empty"
    elif not is_playlist(location) and any(Path(location).parent.glob("*.m3u8")):
        cause += "; if it is an HLS segment, pass its playlist instead"
    return InputError(f"{display_name}: {cause}")
