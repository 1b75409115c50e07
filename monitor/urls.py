"""URL and address parsing, and redaction of the secrets in URLs before they are logged or stored.

A secret may be the user name, the password, the query or, as with stream keys and signed links,
any part of the path.
"""

import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

REDACTED = "***"

_URL_PATTERN = re.compile(r"(?P<scheme>[a-zA-Z][a-zA-Z0-9+.-]{0,30}://)(?P<rest>.*)")
_COMPONENTS_PATTERN = re.compile(r"(?P<authority>[^/?#]*)(?P<path>[^?#;]*)(?P<tail>.*)", re.DOTALL)
# A likely access token, set by hand: `key=value`, a UUID, or 16 consecutive letters and digits.
_TOKEN_PATTERN = re.compile(r"=|[0-9a-fA-F-]{32}|[a-zA-Z0-9]{16}")
_HOST_PORT_PATTERN = re.compile(r"(?:\[[\w:.%]+\]|[\w.-]*)(?::\d+)?")


def is_url(text: str) -> bool:
    """Return whether `text` starts with `scheme://`."""
    return _URL_PATTERN.match(text) is not None


def split_url(url: str) -> SplitResult:
    """Split `url`, which must have a host or a port, into its components.

    Unlike `urlsplit`, this raises a ValueError that does not quote any part of `url`.
    """
    with suppress(ValueError):
        components = urlsplit(url)
        port = components.port  # raises ValueError unless the port is a number
        if components.hostname or port:
            return components
    raise ValueError("expected scheme://host:port/...; in a password, write / ? # as %2F %3F %23")


def parse_host_port(address: str, *, allow_port_zero: bool = False) -> tuple[str, int]:
    """Parse `address`, given as HOST:PORT or [IPv6]:PORT, or raise ValueError.

    The host is returned in lower case and without brackets. `allow_port_zero` accepts port 0,
    with which the operating system assigns a free port to a listening socket.
    """
    with suppress(ValueError):
        components = urlsplit(f"//{address}")
        host, port = components.hostname, components.port
        if host and port is not None and (port > 0 or allow_port_zero):
            return host, port
    raise ValueError("expected HOST:PORT, such as 127.0.0.1:9750")


def redact_url(url: str, *, file_suffixes: Collection[str] = ()) -> str:
    """Reduce `url` to its scheme, host and port. Text that is not a URL is returned unchanged.

    If the path ends with a file name that has one of the lower-case `file_suffixes`, that name is
    kept too. A stem that looks like a token is redacted.
    """
    if not is_url(url):
        return url
    scheme, remainder = url.split("://", 1)
    components = _COMPONENTS_PATTERN.match(remainder)
    assert components is not None  # every group may be empty
    authority, path, tail = components.groups()
    host = authority.rpartition("@")[2]
    # Credentials with an unescaped / ? or # are parsed as a host and a path, so redact both.
    if not _HOST_PORT_PATTERN.fullmatch(host) or ("@" in path + tail and ":" in authority):
        return f"{scheme}://{REDACTED}"
    directory, _, file_name = path.rpartition("/")
    stem, suffix = posixpath.splitext(file_name)
    if suffix.lower() in file_suffixes:
        stem = REDACTED if _TOKEN_PATTERN.search(stem) else stem
        path = f"/{REDACTED}/{stem}{suffix}" if directory else f"/{stem}{suffix}"
    else:
        path = f"/{REDACTED}" if path.strip("/") else ""
    return f"{scheme}://{host}{path}"


def redact_text(text: str) -> str:
    """Reduce every URL in `text`, such as a log message, to its scheme, host and port.

    Passwords may contain spaces and quotes, so the end of a URL is ambiguous and the rest of its
    line is removed too. Messages should therefore put a URL last.
    """
    return _URL_PATTERN.sub(lambda match: redact_url(match[0].rstrip("'\")")), text)
