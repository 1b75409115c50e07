"""Tests of how a renderer's failure is reported."""

import os
from pathlib import Path

import pytest

import monitor
from monitor.errors import InputError
from monitor.images.isolation import run_renderer


@pytest.mark.parametrize(
    ("statement", "expected_cause"),
    [
        ("signal.raise_signal(signal.SIGSEGV)", "the renderer crashed: Segmentation fault"),
        ("signal.raise_signal(signal.SIGABRT)", "the renderer crashed: Abort"),
        ("raise IndexError('row 7')", "the renderer crashed: exit status 1: IndexError: row 7"),
        ("bytearray(3 * 2**30)", "it exceeds the memory limit of 2 GiB"),
        ("reject_document('invalid size')", "invalid size"),
    ],
)
def test_renderer_failure_is_reported_with_its_cause(
    tmp_path, monkeypatch, statement, expected_cause
):
    (tmp_path / "failing_renderer.py").write_text(
        "import signal\nfrom monitor.images.isolation import limit_resources, reject_document\n"
        f"limit_resources()\n{statement}\n"
    )
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{Path(monitor.__file__).parents[1]}")
    with pytest.raises(InputError, match=rf"a.svg: cannot render the file \({expected_cause}"):
        run_renderer("failing_renderer", [], b"", Path("a.svg"))
