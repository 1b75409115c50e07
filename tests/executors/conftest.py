"""Fixtures for comparing executors on a scan of three chunks."""

import pytest

from tests.support.command import parse_json_lines, run_cli


@pytest.fixture(scope="session")
def scan_arguments(long_clip_file, logo_directory, catalog):
    """Return the command-line arguments. Requesting `catalog` fills the enrolment cache."""
    return ["scan", str(long_clip_file), "--logos", str(logo_directory), "--json"]


@pytest.fixture(scope="session")
def single_worker_records(scan_arguments):
    records = parse_json_lines(run_cli(*scan_arguments, "--workers", 1).stdout)
    assert len(records) == 5
    return records
