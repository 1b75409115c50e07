"""HTTP requests for live sources, with TLS verification and limits on size and time."""

import base64
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager

import httpx

from monitor.errors import InputError
from monitor.tls import create_tls_context
from monitor.video.live.config import LiveSourceSettings

# Some live servers send a huge Content-Length, typically 2**31 - 1. From this size, set by hand, a
# body counts as a file only if Last-Modified, ETag or Accept-Ranges confirms it.
_MAX_UNCONFIRMED_FILE_BYTES = 10**9


class HttpStatusError(InputError):
    """The server returned an error status."""

    def __init__(self, response: httpx.Response) -> None:
        super().__init__(
            f"the server returned HTTP {response.status_code} {response.reason_phrase}"
        )
        self.status_code = response.status_code


def create_http_client(settings: LiveSourceSettings) -> httpx.Client:
    """Create a client that sends credentials and `headers` only to the origin of `settings.url`."""
    source_url = httpx.URL(settings.url)
    headers = httpx.Headers()
    if source_url.userinfo:
        credentials = f"{source_url.username}:{source_url.password}".encode()
        headers["authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
    headers.update({name: value.get_secret_value() for name, value in settings.headers.items()})

    def set_headers(request: httpx.Request) -> None:
        # httpx also calls this for a redirect, whose headers it copies from the previous request.
        if _is_same_origin(source_url, request.url):
            request.headers.update(headers)
            return
        for name, value in headers.items():
            if request.headers.get(name) == value:
                del request.headers[name]

    return httpx.Client(
        verify=settings.tls_verify and create_tls_context(settings.ca_file),
        timeout=settings.timeout_s,
        follow_redirects=True,
        event_hooks={"request": [set_headers]},
    )


def _is_same_origin(source_url: httpx.URL, url: httpx.URL) -> bool:
    """Compare scheme, host and port. An upgrade to HTTPS on the default ports is allowed."""
    is_upgrade = url.scheme == "https" and url.port is None
    has_same_address = (url.host, url.port) == (source_url.host, source_url.port)
    return has_same_address and (url.scheme == source_url.scheme or is_upgrade)


@contextmanager
def open_url(
    client: httpx.Client, url: str, byte_range: str | None = None
) -> Iterator[httpx.Response]:
    """Send a GET request and yield the streaming response. `byte_range` is "first-[last]"."""
    headers = {"range": f"bytes={byte_range}"} if byte_range else None
    with client.stream("GET", url, headers=headers) as response:
        if not response.is_success:
            raise HttpStatusError(response)
        yield response


def download_url(
    client: httpx.Client, url: str, max_bytes: int, timeout_s: float, byte_range: str | None = None
) -> tuple[bytes, str]:
    """Return the body and the URL after redirects. `timeout_s` applies to the whole download."""
    with open_url(client, url, byte_range) as response:
        if byte_range and response.status_code != httpx.codes.PARTIAL_CONTENT:
            raise InputError(
                f"the server returned HTTP {response.status_code} for a range request; expected 206"
            )
        return read_body(response.iter_bytes(), max_bytes, timeout_s), str(response.url)


def read_body(chunks: Iterable[bytes], max_bytes: int, timeout_s: float) -> bytes:
    """Join `chunks`, or raise `InputError` if that exceeds `max_bytes` or `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    content = bytearray()
    for chunk in chunks:
        content += chunk
        if len(content) > max_bytes:
            raise InputError(f"the response exceeds the limit of {max_bytes:,} bytes")
        if time.monotonic() > deadline:
            raise InputError(f"a download timed out after {timeout_s:g} s")
    return bytes(content)


def read_from_offset(client: httpx.Client, url: str, offset: int) -> Generator[bytes]:
    """Yield the body from byte `offset` on, even if the server ignores range requests."""
    with open_url(client, url, f"{offset}-") as response:
        skip_bytes = 0 if response.status_code == httpx.codes.PARTIAL_CONTENT else offset
        for chunk in response.iter_bytes():
            yield chunk[skip_bytes:]
            skip_bytes = max(0, skip_bytes - len(chunk))


def get_file_size(response: httpx.Response) -> int | None:
    """Return the size in bytes of a body that is a complete file, or None if it may be live."""
    headers = response.headers
    if "content-length" not in headers:
        return None
    size = int(headers["content-length"])
    is_confirmed = (
        "last-modified" in headers or "etag" in headers or headers.get("accept-ranges") == "bytes"
    )
    return size if is_confirmed or size < _MAX_UNCONFIRMED_FILE_BYTES else None
