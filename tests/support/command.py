"""Run the command-line interface in a subprocess."""

import json
import subprocess
import sys

CLI_COMMAND = [sys.executable, "-m", "monitor"]
CLI_TIMEOUT_S = 600  # allows for JIT compilation with an empty cache


def run_cli(*arguments, expected_status=0, **subprocess_options):
    """Run the CLI, assert `expected_status` and no traceback, and return the CompletedProcess."""
    process = subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=CLI_TIMEOUT_S,
        **subprocess_options,
    )
    assert "Traceback" not in process.stderr, process.stderr
    assert process.returncode == expected_status, process.stderr
    return process


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
