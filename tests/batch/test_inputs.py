import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.batch.inputs import find_inputs, parse_file_list
from monitor.errors import UsageError


@pytest.fixture(autouse=True)
def populate_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "films/1998").mkdir(parents=True)
    (tmp_path / "empty").mkdir()
    names = "a.mp4 [b].MKV 1998/c.ts list.m3u8 notes.txt ._a.mp4 poster.jpg a.annotated.mp4"
    for name in names.split():
        (tmp_path / "films" / name).write_bytes(b"x")


def find_names(*arguments, **options):
    """Return the name of each input, or its error if it has one."""
    return [scan_input.error or scan_input.name for scan_input in find_inputs(arguments, **options)]


def test_directory_expands_to_videos_and_optionally_images():
    assert find_names("films") == ["films/1998/c.ts", "films/[b].MKV", "films/a.mp4"]
    assert "films/poster.jpg" in find_names("films", include_images=True)


def test_glob_pattern_expands_unless_file_with_that_name_exists():
    assert find_names("films/**/*.ts") == ["films/1998/c.ts"]
    assert find_names("films/[b].MKV") == ["films/[b].MKV"]
    assert find_names("films/*") == find_names("films")
    assert find_names("films/*.m3u8") == ["films/list.m3u8"]


def test_equivalent_paths_give_one_input(tmp_path):
    paths = "films/a.mp4", "films/1998/../a.mp4", f"{tmp_path}/films/a.mp4"

    assert find_names(*paths) == ["films/a.mp4"]


def test_invalid_input_has_error_with_name_and_cause():
    os.mkfifo("pipe.ts")

    assert find_names("empty", "missing.mp4", "*.avi", "pipe.ts") == [
        "empty: no videos in this directory",
        "missing.mp4: No such file or directory",
        "*.avi: no such file, and no video matches this pattern",
        "pipe.ts: not a regular file",
    ]


def test_file_list_accepts_bom_quotes_and_any_line_ending_but_rejects_utf16():
    data = '\ufeff# finals\r\n"a b.mp4"\r\n\r\né.ts \r\n'.encode()

    assert parse_file_list(data, "list.txt") == ["a b.mp4", "é.ts"]
    assert parse_file_list(b"a.ts\rb.ts", "list.txt") == ["a.ts", "b.ts"]
    with pytest.raises(UsageError, match="UTF-8"):
        parse_file_list("a.mp4\r\n".encode("utf-16"), "list.txt")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([b'"', b"\n", b"\r", b" ", b"#", b"\xff", b"[", b"?", b"a" * 300])))
def test_arbitrary_file_list_gives_single_line_names_and_errors(fragments):
    for scan_input in find_inputs(parse_file_list(b"".join(fragments), "list.txt")):
        assert "\n" not in (scan_input.error or scan_input.name)
        assert scan_input.name.encode()
