"""HOST:PORT parsing and URL redaction."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.urls import parse_host_port, redact_text, redact_url


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("127.0.0.1:9750", ("127.0.0.1", 9750)),
        ("[::1]:80", ("::1", 80)),
        ("Head.example:6379", ("head.example", 6379)),
    ],
)
def test_valid_address_is_split_into_host_and_port(address, expected):
    assert parse_host_port(address) == expected


@pytest.mark.parametrize("address", ["", "9750", ":9750", "host:", "host:x", "host:65536", "[::1"])
def test_invalid_address_raises_value_error(address):
    with pytest.raises(ValueError, match="expected HOST:PORT"):
        parse_host_port(address)


def test_port_zero_is_accepted_only_when_allowed():
    assert parse_host_port("localhost:0", allow_port_zero=True) == ("localhost", 0)
    with pytest.raises(ValueError, match="expected HOST:PORT"):
        parse_host_port("localhost:0")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("udp://127.0.0.1:5000", "udp://127.0.0.1:5000"),
        ("rtsp://admin:p@ss@[::1]:554/", "rtsp://[::1]:554"),
        ("rtmp://tv.example/live/key", "rtmp://tv.example/***"),
        ("srt://tv.example:9000?passphrase=x", "srt://tv.example:9000"),
        ("rtsp://admin:12/34@tv.example/a", "rtsp://***"),
        ("videos/a?b.mp4", "videos/a?b.mp4"),
    ],
)
def test_redacted_url_keeps_only_scheme_host_and_port(url, expected):
    assert redact_url(url) == expected


@pytest.mark.parametrize(
    ("path", "expected_path"),
    [
        ("/a.mp4?signature=x", "/a.mp4"),
        ("/s3cret/2024/final_2026-05-30.MP4", "/***/final_2026-05-30.MP4"),
        ("/a.mp4/s3cret", "/***"),
        ("/eyJhbGciOiJIUzI1NiJ9.eyJ1IjoxfQ.mp4", "/***.mp4"),
        ("/v/3f2b8c1e-9a4d-4c6b-8e7f-0a1b2c3d4e5f.mp4", "/***/***.mp4"),
    ],
)
def test_redacted_url_keeps_only_file_name_of_path(path, expected_path):
    redacted = redact_url(f"https://me:pw@tv.example{path}", file_suffixes={".mp4"})
    assert redacted == f"https://tv.example{expected_path}"


# Only secrets contain Z or 7, so either character in the output is a leak.
SECRETS = st.text("Z7@:/?#&=%;'\" \\[]", min_size=1, max_size=8)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    scheme=st.sampled_from(["rtsp", "rtmps", "https", "srt"]),
    credentials=st.just("") | SECRETS.map("Z:{}@".format),
    host=st.sampled_from(["tv.example:554", "[::1]:80", "tv.example"]),
    path_or_query=st.just("") | SECRETS.map("/live/{}".format) | SECRETS.map("?token={}".format),
    template=st.sampled_from(["{}", "[Errno 5] I/O error: {!r}", "a\nGET {} failed\nb"]),
)
def test_redaction_removes_arbitrary_secrets(scheme, credentials, host, path_or_query, template):
    url = f"{scheme}://{credentials}{host}{path_or_query}"
    for redacted in redact_url(url), redact_text(template.format(url)):
        assert f"{scheme}://" in redacted
        assert not set(redacted) & set("Z7")
