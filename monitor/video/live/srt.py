"""SRT input through libsrt, because PyAV's build of FFmpeg does not include it.

The library runs in the worker process. An `ffmpeg` subprocess would show the passphrase and the
stream ID to other users, since it accepts them only on its command line.
"""

import ctypes
import ctypes.util
import socket
import struct
import sys
import time
from collections.abc import Generator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from urllib.parse import parse_qsl

from monitor.errors import InputError
from monitor.urls import split_url

_LIBRARY_FILES = [
    f"libsrt{variant}.so.{version}" for version in ("1.5", "1.4") for variant in ("", "-gnutls")
]
# These values are set by hand.
_POLL_INTERVAL_S = 0.01
_MAX_CHUNK_BYTES = 1 << 20

# From srt.h.
_MAX_MESSAGE_BYTES = 1456
_LOG_CRITICAL = 2
_ERROR_CONNECTION_LOST, _ERROR_NOT_CONNECTED, _ERROR_WOULD_BLOCK = 2001, 2002, 6002
_SRTO_RCVSYN, _SRTO_RENDEZVOUS, _SRTO_CONNTIMEO, _SRTO_TRANSTYPE = 2, 12, 36, 50
# FFmpeg's URL options that affect a receiver, and their SRT_SOCKOPT values.
_TEXT_OPTIONS = {"passphrase": 26, "streamid": 46, "srt_streamid": 46, "smoother": 47}
_MICROSECOND_OPTIONS = {"latency": 23, "tsbpddelay": 23, "rcvlatency": 43, "peerlatency": 44}
_INTEGER_OPTIONS = {
    "mss": 0,
    "ffs": 4,
    "rcvbuf": 6,
    "recv_buffer_size": 9,
    "tsbpd": 22,
    "pbkeylen": 27,
    "ipttl": 29,
    "iptos": 30,
    "tlpktdrop": 31,
    "nakreport": 33,
    "connect_timeout": _SRTO_CONNTIMEO,
    "lossmaxttl": 42,
    "minversion": 45,
    "messageapi": 48,
    "enforced_encryption": 53,
}


@cache
def load_libsrt() -> ctypes.CDLL:
    """Return the initialized library, or raise `InputError` if it is not installed."""
    for name in _LIBRARY_FILES:
        with suppress(OSError):
            library = ctypes.CDLL(name)
            break
    else:
        if (path := ctypes.util.find_library("srt")) is None:
            raise InputError(
                "SRT needs the library libsrt, which was not found; "
                "install it (libsrt1.5-openssl on Debian and Ubuntu)"
            )
        library = ctypes.CDLL(path)
    library.srt_getlasterror_str.restype = library.srt_rejectreason_str.restype = ctypes.c_char_p
    library.srt_startup()
    library.srt_setloglevel(_LOG_CRITICAL)
    return library


def read_srt(url: str, timeout_s: float) -> Generator[bytes]:
    """Yield the payload. `url` has FFmpeg's syntax, and `timeout_s` applies to each wait."""
    library = load_libsrt()
    # A stream ID may contain "#", so the query is not parsed by `split_url`.
    address_url, _, query = url.partition("?")
    options = dict(parse_qsl(query))
    with ExitStack() as stack:
        handle = library.srt_create_socket()
        stack.callback(library.srt_close, handle)
        _set_option(handle, _SRTO_CONNTIMEO, round(1000 * timeout_s), "timeout_s")
        _apply_url_options(handle, options)
        components = split_url(address_url)
        host, port = components.hostname, components.port or 0
        match mode := options.get("mode", "caller"):
            case "listener":
                handle = _accept_connection(handle, _pack_address(host, port), timeout_s)
                stack.callback(library.srt_close, handle)
            case "caller":
                _connect_socket(handle, _pack_address(host, port))
            case "rendezvous":
                _set_option(handle, _SRTO_RENDEZVOUS, 1, "mode")
                local_port = int(options.get("localport", port))
                _bind_socket(handle, _pack_address(options.get("localip"), local_port))
                _connect_socket(handle, _pack_address(host, port))
            case _:
                raise InputError(
                    f"the SRT mode is {mode!r}; expected caller, listener or rendezvous"
                )
        yield from _receive_chunks(handle, timeout_s)


def _apply_url_options(handle: int, options: Mapping[str, str]) -> None:
    if options.get("transtype") == "file":  # first, because it resets other options
        _set_option(handle, _SRTO_TRANSTYPE, 1, "transtype")
    for name, text in options.items():
        if name in _TEXT_OPTIONS:
            _set_option(handle, _TEXT_OPTIONS[name], text.encode(), name)
        elif name in _MICROSECOND_OPTIONS:
            _set_option(
                handle, _MICROSECOND_OPTIONS[name], _parse_integer(name, text) // 1000, name
            )
        elif name in _INTEGER_OPTIONS:
            _set_option(handle, _INTEGER_OPTIONS[name], _parse_integer(name, text), name)


def _parse_integer(name: str, text: str) -> int:
    if not text.isdecimal() or int(text) >= 1 << 31:
        raise InputError(f"the SRT option {name} is {text!r}; expected an integer below 2^31")
    return int(text)


def _set_option(handle: int, option: int, value: int | bytes, name: str) -> None:
    content = struct.pack("=i", value) if isinstance(value, int) else value
    if load_libsrt().srt_setsockflag(handle, option, content, len(content)) < 0:
        hint = "; expected 10 to 79 characters" if name == "passphrase" else ""
        raise InputError(f"libsrt rejects the value of the option {name}{hint}")


def _pack_address(host: str | None, port: int) -> bytes:
    """Resolve `host`, or None for all IPv4 interfaces, to a `sockaddr_in` or `sockaddr_in6`."""
    results = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_DGRAM)
    family, _, _, _, address = min(results, key=lambda result: result[0] != socket.AF_INET)
    packed_host = socket.inet_pton(family, str(address[0]).partition("%")[0])
    if family == socket.AF_INET:
        body = struct.pack("!H4s8x", port, packed_host)
    else:
        body = struct.pack("!H4x16s", port, packed_host) + struct.pack("=I", address[-1])
    # BSD systems start the structure with its length.
    is_linux = sys.platform.startswith("linux")
    return (struct.pack("=H", family) if is_linux else bytes([2 + len(body), family])) + body


def _bind_socket(handle: int, address: bytes) -> None:
    if load_libsrt().srt_bind(handle, address, len(address)) < 0:
        raise _create_library_error()


def _connect_socket(handle: int, address: bytes) -> None:
    library = load_libsrt()
    if library.srt_connect(handle, address, len(address)) < 0:
        reason = library.srt_rejectreason_str(library.srt_getrejectreason(handle)).decode()
        raise InputError(f"the SRT connection failed: {reason}")


def _accept_connection(handle: int, address: bytes, timeout_s: float) -> int:
    library = load_libsrt()
    _set_option(handle, _SRTO_RCVSYN, 0, "rcvsyn")
    _bind_socket(handle, address)
    if library.srt_listen(handle, 1) < 0:
        raise _create_library_error()
    deadline = time.monotonic() + timeout_s
    while (accepted_handle := library.srt_accept(handle, None, None)) < 0:
        if time.monotonic() > deadline:
            raise InputError(f"no SRT caller has connected for {timeout_s:g} s")
        time.sleep(_POLL_INTERVAL_S)
    library.srt_close(handle)  # otherwise a second caller would connect and never be read
    return int(accepted_handle)


def _receive_chunks(handle: int, timeout_s: float) -> Generator[bytes]:
    library = load_libsrt()
    _set_option(handle, _SRTO_RCVSYN, 0, "rcvsyn")
    # PyDLL keeps the GIL. Releasing it for every message of 1,316 bytes would limit the throughput
    # to one message per thread switch interval while another thread is running.
    receive_message = ctypes.PyDLL(library._name).srt_recvmsg
    buffer = ctypes.create_string_buffer(_MAX_MESSAGE_BYTES)
    deadline = time.monotonic() + timeout_s
    while True:
        chunk, size = bytearray(), 0
        while len(chunk) < _MAX_CHUNK_BYTES:
            if (size := receive_message(handle, buffer, _MAX_MESSAGE_BYTES)) <= 0:
                break
            chunk += buffer.raw[:size]
        if chunk:
            yield bytes(chunk)
            deadline = time.monotonic() + timeout_s
            continue
        error_code = library.srt_getlasterror(None) if size else _ERROR_CONNECTION_LOST
        if error_code in (_ERROR_CONNECTION_LOST, _ERROR_NOT_CONNECTED):
            return
        if error_code != _ERROR_WOULD_BLOCK:
            raise _create_library_error()
        if time.monotonic() > deadline:
            raise InputError(f"no data received for {timeout_s:g} s")
        time.sleep(_POLL_INTERVAL_S)


def _create_library_error() -> InputError:
    return InputError(f"SRT: {load_libsrt().srt_getlasterror_str().decode(errors='replace')}")
