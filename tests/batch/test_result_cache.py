"""Tests that a scan with a data directory reuses stored results and counts nothing twice."""

import shutil

import pytest

from monitor.batch.inputs import find_inputs
from monitor.batch.runner import scan_inputs
from monitor.batch.scan_job import ScanOptions
from monitor.config import Settings
from monitor.demo.logos import write_logos
from monitor.enrolment.catalog_loader import load_catalog
from monitor.executors.tasks import TaskContext
from monitor.store.core import open_reader
from monitor.store.exposures import read_exposures
from monitor.store.sources import read_sources


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def run_scan(catalog, data_dir):
    def run_scan(*paths, catalog=catalog, settings=None, **options):
        inputs, context = find_inputs(map(str, paths)), TaskContext(catalog, settings or Settings())
        return list(scan_inputs(inputs, context, ScanOptions(**options), data_dir=data_dir))

    return run_scan


@pytest.fixture
def video_path(clip_file, tmp_path):
    return shutil.copy(clip_file, tmp_path / "a.mp4")


def read_stored_exposures(data_dir):
    with open_reader(data_dir) as store:
        sources = read_sources(store).values()
        return [exposure for source in sources for exposure in read_exposures(store, source)]


def read_failures(data_dir):
    with open_reader(data_dir) as store:
        return store.execute("SELECT input, message FROM failures")


def test_second_scan_returns_same_exposures_without_decoding(run_scan, data_dir, video_path):
    [first], [second] = run_scan(video_path), run_scan(video_path)

    assert (first.scanned_s, second.scanned_s) == (4, 0)
    assert first.exposures == second.exposures == read_stored_exposures(data_dir)
    assert len(first.exposures) == 2


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copyfile])
def test_moved_file_keeps_results_under_new_name(
    relocate, run_scan, data_dir, video_path, tmp_path
):
    [before] = run_scan(video_path)
    [after] = run_scan(relocate(video_path, tmp_path / "b.mp4"))

    exposures = read_stored_exposures(data_dir)
    assert after.scanned_s == 0
    assert [exposure.id for exposure in exposures] == [exposure.id for exposure in before.exposures]
    assert {exposure.source for exposure in exposures} == {str(tmp_path / "b.mp4")}


def test_identical_files_in_one_scan_are_stored_once(run_scan, data_dir, video_path, tmp_path):
    original, duplicate = run_scan(video_path, shutil.copy(video_path, tmp_path / "b.mp4"))

    assert (original.is_duplicate, duplicate.is_duplicate) == (False, True)
    assert read_stored_exposures(data_dir) == original.exposures


def test_file_keeps_results_when_it_becomes_unreadable(run_scan, data_dir, video_path):
    [before] = run_scan(video_path)
    video_path.write_text("overwritten")

    assert run_scan(video_path)[0].error
    assert read_stored_exposures(data_dir) == before.exposures


def test_failure_is_recorded_until_scan_succeeds(run_scan, data_dir, video_path, clip_file):
    video_path.write_text("incomplete copy")
    [result] = run_scan(video_path)
    assert read_failures(data_dir) == [(str(video_path), result.error)]

    run_scan(shutil.copy(clip_file, video_path))
    assert read_failures(data_dir) == []


def test_changed_logo_replaces_results_of_that_brand_only(run_scan, data_dir, video_path, tmp_path):
    [before] = run_scan(video_path)
    logo_directory = write_logos(tmp_path / "logos", ["nuvrix"])
    (logo_directory / "nuvrix.png").rename(logo_directory / "vorqa.png")

    [after] = run_scan(video_path, catalog=load_catalog(logo_directory, Settings()))

    assert (after.scanned_s, after.exposures) == (4, [])
    expected = [exposure for exposure in before.exposures if exposure.brand == "brizmo"]
    assert read_stored_exposures(data_dir) == expected


def test_changed_settings_invalidate_stored_results(run_scan, data_dir, video_path):
    run_scan(video_path)
    run_scan(video_path, settings=Settings(exposures={"min_duration_s": 2}))

    assert [exposure.brand for exposure in read_stored_exposures(data_dir)] == ["brizmo"]
