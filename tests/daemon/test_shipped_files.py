"""The files in config/ and systemd/, validated by the tools that read them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import yaml

from monitor.config_file import load_config
from monitor.daemon.config import DaemonConfig
from monitor.daemon.metrics import METRIC_DEFINITIONS
from tests.support.command import run_cli
from tests.support.programs import require_program

REPOSITORY_ROOT = Path(__file__).parents[2]
SCHEMA_PATH = REPOSITORY_ROOT / "config/logo-monitor.schema.json"


def test_committed_schema_matches_generated_schema():
    generated_schema = json.loads(run_cli("run", "--schema").stdout)
    hint = "regenerate it with: logo-monitor run --schema > config/logo-monitor.schema.json"
    assert generated_schema == json.loads(SCHEMA_PATH.read_text()), hint


def test_example_config_is_valid_with_all_settings_uncommented(tmp_path, monkeypatch):
    for name in ("CAMERA_PASSWORD", "WEBHOOK_SECRET", "MQTT_PASSWORD"):
        monkeypatch.setenv(name, "sixteen-characters")
    _header, _, body = (REPOSITORY_ROOT / "config/logo-monitor.yaml").read_text().partition("\n\n")
    # Comments that start with a capital letter are prose. All others are settings.
    uncommented_yaml = re.sub(r"(?m)^( *)# (?![A-Z])", r"\1", body)
    (tmp_path / "uncommented.yaml").write_text(uncommented_yaml)
    config = load_config(tmp_path / "uncommented.yaml", DaemonConfig)
    assert (len(config.sources), len(config.events.receivers)) == (3, 3)
    jsonschema.validate(yaml.safe_load(uncommented_yaml), json.loads(SCHEMA_PATH.read_text()))


def test_prometheus_config_and_rules_pass_promtool():
    promtool = require_program("promtool")
    config_path = REPOSITORY_ROOT / "config/prometheus/prometheus.yml"
    rule_tests_path = REPOSITORY_ROOT / "tests/daemon/rules.test.yml"
    subprocess.run([promtool, "check", "config", config_path], check=True)
    subprocess.run([promtool, "test", "rules", rule_tests_path], check=True)


def test_metric_names_in_rules_and_docs_match_exported_metrics():
    def find_metric_names(path):
        return set(re.findall(r"(?<!:)logo_monitor_(\w+)", (REPOSITORY_ROOT / path).read_text()))

    assert find_metric_names("config/prometheus/rules.yml") <= METRIC_DEFINITIONS.keys()
    assert find_metric_names("docs/metrics.md") == METRIC_DEFINITIONS.keys()


def test_unit_file_passes_systemd_analyze(tmp_path):
    unit_path = tmp_path / "logo-monitor.service"
    text = (REPOSITORY_ROOT / "systemd" / unit_path.name).read_text()
    unit_path.write_text(text.replace("/opt/logo-monitor/bin/logo-monitor", sys.executable))
    command = [require_program("systemd-analyze"), "verify", unit_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert unit_path.name not in result.stderr, result.stderr
