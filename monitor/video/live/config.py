"""The connection settings of one live source."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr, ValidationInfo, field_validator

from monitor.config import ConfigSection
from monitor.config_file import ConfigFile, resolve_config_path
from monitor.urls import is_url, split_url

SUPPORTED_SCHEMES = ("udp", "rtp", "rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt")

_HEADER_NAME_PATTERN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")  # RFC 9110, 5.6.2
_HEADER_VALUE_PATTERN = re.compile(r"[!-~]+(?:[ \t]+[!-~]+)*")


class LiveSourceSettings(ConfigSection):
    url: str = Field(min_length=1, repr=False)
    """A udp, rtp, rtsp(s), rtmp(s), http(s) or srt URL, or a file to play in real time."""
    program: int | None = Field(default=None, ge=1, le=65535)
    """The program number or video PID, for a multiplex with several video programs."""
    loop: bool = False
    """Restart a recording when it ends, and count every repetition."""
    timeout_s: float = Field(default=5, ge=1, le=300)
    """The source is down after this long without frames. For HLS and DASH, at least 3 segments."""
    rtsp_transport: Literal["tcp", "udp"] = "tcp"
    tls_verify: bool = True
    """Verify the server's certificate and host name."""
    ca_file: ConfigFile | None = None
    """A PEM file of CA certificates to trust instead of the default ones."""
    headers: dict[str, SecretStr] = Field(default_factory=dict, repr=False)
    """HTTP request headers. They are never logged, and are sent only to the origin of `url`."""

    @property
    def scheme(self) -> str:
        return _get_scheme(self.url)

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str, info: ValidationInfo) -> str:
        """Resolve a relative path, or validate a URL and convert its scheme to lower case."""
        if not is_url(url):
            return str(resolve_config_path(Path(url), info))
        scheme = _get_scheme(url)
        if scheme not in SUPPORTED_SCHEMES:
            raise ValueError(
                f"unsupported URL scheme; expected one of {', '.join(SUPPORTED_SCHEMES)}, "
                "or a file path"
            )
        split_url(url)  # raises ValueError if the URL is malformed
        return scheme + url[url.index("://") :]

    @field_validator("headers")
    @classmethod
    def _validate_headers(
        cls, headers: dict[str, SecretStr], info: ValidationInfo
    ) -> dict[str, SecretStr]:
        """Reject what the HTTP library would reject with an error that quotes the value."""
        scheme = _get_scheme(info.data.get("url", "http://"))
        if headers and scheme not in ("http", "https"):
            raise ValueError(f"the scheme of `url` is {scheme}; headers need http or https")
        headers = {
            name: SecretStr(text.get_secret_value().strip()) for name, text in headers.items()
        }
        for name, value in headers.items():
            if not _HEADER_NAME_PATTERN.fullmatch(name):
                raise ValueError("a header name has an invalid character; expected `Name: value`")
            if not _HEADER_VALUE_PATTERN.fullmatch(value.get_secret_value()):
                raise ValueError(f"invalid value for {name}; expected one line of ASCII text")
        return headers


def _get_scheme(url: str) -> str:
    return url.partition("://")[0].lower() if is_url(url) else "file"
