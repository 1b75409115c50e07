"""Validation of the daemon's configuration file."""

import pytest

from monitor.daemon.config import load_settings
from monitor.daemon.config_validation import read_config
from monitor.errors import UsageError
from monitor.video.live import srt
from tests.support.command import run_cli

WEBHOOK_TEMPLATE = "events:\n  webhooks:\n    - name: a\n      url: {}\n      secret: {}\n"


@pytest.fixture
def write_config(tmp_path, logo_directory):
    def write_config(extra_yaml="", url="udp://127.0.0.1:5000"):
        path = tmp_path / "daemon.yaml"
        sources_yaml = f"sources:\n  - name: 007\n    url: {url}\n"
        path.write_text(f"logos: {logo_directory}\ndata_dir: data/\n{sources_yaml}{extra_yaml}")
        return path

    return write_config


def test_check_option_creates_no_files(write_config, tmp_path):
    assert "valid" in run_cli("run", "--config", write_config(), "--check").stderr
    assert [path.name for path in tmp_path.iterdir()] == ["daemon.yaml"]


def test_defaults_listen_on_loopback_keep_all_data_and_verify_tls(write_config):
    config = read_config(write_config())
    assert config.listen_address == ("127.0.0.1", 9750)
    assert config.retention_days is None
    assert config.sources[0].tls_verify


def test_pipeline_settings_load_when_secret_variables_are_unset(write_config):
    path = write_config("min_confidence: 0.8\n", url="rtsp://a:${UNSET_PASSWORD}@127.0.0.1/")
    assert load_settings(path).min_confidence == 0.8


@pytest.mark.parametrize(
    ("extra_yaml", "expected_message"),
    [
        ("    brands: [Vorka]", "line 6: sources[0].brands: "),
        ("    brands: [Vorka]", "did you mean vorqa?"),
        ("    ignore: [[0, 0, 200, 100]]", "line 6: sources[0].ignore[0]: expected [left, top"),
        ("    ca_file: missing.pem", "line 6: sources[0].ca_file: file not found"),
        ("  - {name: 007, url: 'udp://:1'}", "2 sources are named 007"),
        ("listen: 9750", "line 6: listen: expected HOST:PORT"),
        ("serach: {interval_s: 1}", "did you mean search?"),
        (WEBHOOK_TEMPLATE.format("ftp://127.0.0.1", "x" * 16), "starts with http:// or https://"),
        (
            WEBHOOK_TEMPLATE.format("http://127.0.0.1", "short"),
            "line 10: events.webhooks[0].secret",
        ),
    ],
)
def test_invalid_config_raises_specific_error(write_config, extra_yaml, expected_message):
    with pytest.raises(UsageError) as error:
        read_config(write_config(extra_yaml))
    assert expected_message in str(error.value)


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("rist://a:hunter2@127.0.0.1:1", "one of udp"),
        ("rtsp://a:hunter2/x@127.0.0.1/", "write / ? # as"),
        ("rtsp:/a:hunter2@127.0.0.1/", "expected an existing file"),
    ],
)
def test_invalid_url_is_reported_without_its_password(write_config, url, expected_message):
    stderr = run_cli("run", "--config", write_config(url=url), expected_status=2).stderr
    assert "line 5: sources[0].url" in stderr
    assert expected_message in stderr
    assert "hunter2" not in stderr


def test_srt_is_rejected_when_libsrt_is_missing(write_config, monkeypatch):
    monkeypatch.setattr(srt, "_LIBRARY_FILES", [])
    monkeypatch.setattr(srt.ctypes.util, "find_library", lambda _: None)
    srt.load_libsrt.cache_clear()
    with pytest.raises(UsageError, match=r"line 5.*SRT needs the library libsrt"):
        read_config(write_config(url="srt://127.0.0.1:9000"))
