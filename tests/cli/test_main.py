import os
import pty
import signal
import subprocess
import sys

import pytest

from monitor.cli import output
from monitor.cli.main import COMMANDS
from monitor.cli.options import read_settings
from tests.support.command import CLI_COMMAND, run_cli

SLOW_IMPORTS = {"av", "cv2", "numba", "numpy", "PIL", "scipy", "sklearn", "monitor.config", "rich"}


def test_help_lists_all_commands_without_slow_imports():
    process = run_cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    command_lines = process.stdout.partition("Commands:\n")[2].splitlines()
    assert {line.split()[0] for line in command_lines} == set(COMMANDS)
    assert not [line for line in command_lines if line.endswith("...")]
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert not SLOW_IMPORTS & imported_modules


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["scna"], "scna"),
        (["detect", "a.jpg"], "--logos"),
        (["detect", "a.jpg", "--logos", "x", "--workers", "0"], "--workers"),
        (["detect", "a.jpg", "--logos", "x", "--preset", "slow"], "--preset"),
        (["detect", "a.jpg", "--logos", "x", "--min-confidence", "nan"], "confidence"),
        (["detect", "a.jpg", "--logos", "x", "--config", "none.yaml"], "none.yaml"),
        (["detect", "a.jpg", "--logos", "[red]x"], "[red]x"),
    ],
)
def test_usage_error_prints_one_line_and_exits_with_status_2(arguments, expected_text):
    process = run_cli(*arguments, expected_status=2)
    [line] = process.stderr.splitlines()
    assert expected_text in line
    assert process.stdout == ""


def test_broken_pipe_exits_without_message():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    process = subprocess.run([*CLI_COMMAND, "--version"], stdout=write_fd, stderr=subprocess.PIPE)
    os.close(write_fd)
    assert (process.returncode, process.stderr) == (1, b"")


def test_sigint_exits_with_status_130_without_message(tmp_path):
    config_path = tmp_path / "settings.yaml"
    os.mkfifo(config_path)
    arguments = [*CLI_COMMAND, "detect", "a.jpg", "--logos", "x", "--config", config_path]
    # Opening the FIFO for writing blocks until the command has opened it for reading.
    with subprocess.Popen(arguments, stderr=subprocess.PIPE) as process, config_path.open("w"):
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == b""
    assert process.returncode == 130


def test_output_ignores_markup_and_escapes_control_characters(capsys):
    name = "[bold]a[/x] :smile: \x1b[2J\n"
    output.print_table(["Brand", "Seconds"], [[name, 1.5], ["b" * 200, None]])
    output.print_warning(name)
    stdout, stderr = capsys.readouterr()
    assert "[bold]a[/x] :smile: \\x1b[2J\\n" in stdout
    assert "b" * 200 in stdout
    assert stderr == "warning: [bold]a[/x] :smile: \\x1b[2J\\n\n"


def test_progress_bar_on_terminal_does_not_affect_stdout():
    script = """
from monitor.cli import output
with output.show_progress("[red]Working") as update_progress:
    update_progress(1, 2)
    output.print_json({"a": 1})
    output.print_warning("halfway")
"""
    parent_fd, child_fd = pty.openpty()
    process = subprocess.run(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        stderr=child_fd,
        env=os.environ | {"TERM": "xterm"},
    )
    terminal_output = os.read(parent_fd, 100_000).decode()
    os.close(parent_fd)
    os.close(child_fd)
    assert process.stdout == b'{"a": 1}\n'
    assert all(text in terminal_output for text in ("[red]Working", "50%", "warning: halfway"))


def test_command_line_options_override_config_file(tmp_path):
    config_path = tmp_path / "settings.yaml"
    config_path.write_text("preset: fast\nmin_confidence: 0.7\nexposures: {max_gap_s: 2}\n")
    settings = read_settings(config_path, "thorough", min_confidence=0.9)
    assert (settings.min_confidence, settings.exposures.max_gap_s) == (0.9, 2)
    assert settings.search == read_settings(None, "thorough").search
    assert settings.search != read_settings(config_path).search
