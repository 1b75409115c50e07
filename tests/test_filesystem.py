import pytest

from monitor.filesystem import atomic_output_path, find_files, list_directory, open_atomic_writer


def test_find_files_recurses_and_skips_hidden_and_system_entries(tmp_path):
    for name in ("b.PNG", "a/c.png", "a/notes.txt", ".hidden.png", "__MACOSX/d.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_files(tmp_path, {".png"})) == [tmp_path / "a/c.png", tmp_path / "b.PNG"]


@pytest.mark.parametrize("fsync", [False, True])
def test_atomic_writer_replaces_file_only_when_block_ends(tmp_path, fsync):
    path = tmp_path / "output"
    path.write_bytes(b"old")
    with open_atomic_writer(path, fsync=fsync) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
        assert [entry.name for entry in list_directory(tmp_path)] == ["output"]
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


def test_atomic_writer_keeps_old_file_and_deletes_temporary_file_when_interrupted(tmp_path):
    path = tmp_path / "output"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic_writer(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_concurrent_writers_of_one_path_use_separate_temporary_files(tmp_path):
    path = tmp_path / "output"
    with atomic_output_path(path) as outer_path, atomic_output_path(path) as inner_path:
        outer_path.write_text("outer")
        inner_path.write_text("inner")
    assert path.read_text() == "outer"
