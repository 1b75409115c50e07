"""Each airing is counted once, and a scan never deletes another recording's results."""

import http.server
import shutil
import threading
from datetime import timedelta
from functools import partial

import pytest

from monitor.batch import scan_job
from monitor.batch.textfile_metrics import ScanTotals
from monitor.config import Settings
from monitor.demo.logos import write_logos
from monitor.enrolment.catalog_loader import load_catalog
from monitor.executors.tasks import TaskContext
from monitor.search.index_search import search_index
from tests.batch.archive import JUNE, MAY, write_prefix
from tests.video.variants import run_ffmpeg


def test_same_video_with_two_start_times_is_two_airings(archive, recording):
    for start_time in (MAY, JUNE, MAY, None):
        archive.scan(recording, start_time=start_time)

    records = archive.export("start_utc", "id")
    assert [start_utc[:10] for start_utc, _ in records] == ["2026-05-01"] * 2 + ["2026-06-01"] * 2
    assert len({exposure_id for _, exposure_id in records}) == 4
    assert archive.get_seconds() == {"vorqa": 8}


def test_start_time_is_added_or_corrected_without_rescan(archive, recording):
    archive.scan(recording)
    ids = archive.export("id")
    for start_time in (MAY, MAY + timedelta(seconds=2)):
        [result] = archive.scan(recording, start_time=start_time)
        assert result.scanned_s == 0

    assert archive.export("id") == ids
    assert archive.export("start_utc")[0] == ("2026-05-01T19:00:03.000Z",)
    assert "corrected" in archive.warnings[-1]


def test_video_aired_twice_in_a_row_is_two_airings(archive, recording):
    for start_time in (MAY, MAY + timedelta(seconds=8)):
        archive.scan(recording, start_time=start_time)

    assert archive.get_seconds() == {"vorqa": 8}


def test_new_logo_is_scanned_for_in_every_airing(archive, recording, tmp_path):
    catalog = load_catalog(write_logos(tmp_path / "logos", ["kelvaq"]), Settings())
    for start_time in (MAY, JUNE):
        archive.scan(recording, start_time=start_time, catalog=catalog)

    [result] = archive.scan(recording)

    assert (result.scanned_s, archive.get_seconds()) == (8, {"vorqa": 8})


def test_reused_name_keeps_earlier_results(archive, recording, other_recording, tmp_path):
    for content in (recording, other_recording):
        archive.scan(shutil.copy(content, tmp_path / "capture.ts"))

    assert archive.get_seconds() == {"vorqa": 4, "brizmo": 6}
    assert "results are kept" in archive.warnings[-1]
    assert archive.get_seconds(source=[archive.list_sources()[0].short_key]) == {"vorqa": 4}


@pytest.mark.parametrize("name", ["capture.ts", "copy.ts"])
def test_truncated_copy_changes_no_result(name, archive, recording, tmp_path):
    archive.scan(shutil.copy(recording, tmp_path / "capture.ts"))
    expected = archive.export("id", "source", "start_s", "end_s")

    [result] = archive.scan(write_prefix(recording, tmp_path / name, 4))

    assert [(exposure.start_s, exposure.end_s) for exposure in result.exposures] == [(1, 3)]
    assert archive.export("id", "source", "start_s", "end_s") == expected
    assert archive.export("start_s", "end_s", table="coverage") == [(0, 8)]
    assert "counted once" in archive.warnings[-1]


def test_truncated_copy_supplies_brand_that_original_lacks(archive, recording, tmp_path):
    catalog = load_catalog(write_logos(tmp_path / "logos", ["kelvaq"]), Settings())
    archive.scan(recording, catalog=catalog)

    archive.scan(write_prefix(recording, tmp_path / "copy.ts", 4))
    assert archive.export("source", "brand", "end_s") == [(str(recording), "vorqa", 3)]

    archive.scan(recording)
    assert archive.get_seconds() == {"vorqa": 4}


@pytest.mark.parametrize("final_name", ["rec.part.ts", "rec.ts", "rec.mkv"])
def test_grown_recording_keeps_ids_and_decisions(final_name, archive, recording, tmp_path):
    [partial_result] = archive.scan(write_prefix(recording, tmp_path / "rec.part.ts", 4))
    archive.reject(archive.list_sources()[0], "vorqa", 2, 3)

    archive.scan(path := run_ffmpeg(recording, "-c copy", tmp_path / final_name))

    assert archive.export("source", "start_s", "end_s") == [(str(path), 1, 2), (str(path), 5, 7)]
    assert archive.export("id")[0] == (partial_result.exposures[0].id,)


def test_containers_and_partial_copies_in_one_scan_count_once(archive, recording, tmp_path):
    remuxes = [run_ffmpeg(recording, "-c copy", tmp_path / name) for name in ("a.mp4", "a.mkv")]
    paths = [write_prefix(recording, tmp_path / "a.part.ts", 4), recording, *remuxes]

    for _ in range(2):
        totals = ScanTotals()
        for result in archive.scan(*paths):
            totals.add_result(result)

        assert sum(exposure.duration_s for exposure in totals.iter_exposures()) == 4
        assert (totals.covered_s, archive.get_seconds()) == (8, {"vorqa": 4})
        assert archive.export("source") == [(str(recording),)] * 2
    assert "a.mkv: has the same video as" in archive.warnings[-1]


def test_retimed_copy_has_own_results_and_counts_once(archive, recording, tmp_path):
    archive.scan(recording)
    path = run_ffmpeg(recording, "-c copy -bsf:v setts=ts=2*TS", tmp_path / "slow.mkv")

    [result] = archive.scan(path)

    assert sum(exposure.duration_s for exposure in result.exposures) == pytest.approx(8)
    assert archive.get_seconds() == {"vorqa": 4}


def test_file_retimed_in_place_replaces_its_results(archive, recording, tmp_path):
    archive.scan(path := run_ffmpeg(recording, "-c copy -bsf:v setts=ts=2*TS", tmp_path / "a.mkv"))

    archive.scan(run_ffmpeg(recording, "-c copy", path))

    assert archive.get_seconds() == {"vorqa": 4}
    assert "vorqa changed from 8 s to 4 s" in archive.warnings[-1]


def test_scan_is_repeated_when_another_process_deletes_its_checkpoints(
    archive, recording, monkeypatch
):
    save_checkpoint = scan_job.save_checkpoint
    monkeypatch.setattr(
        scan_job,
        "save_checkpoint",
        lambda *_: monkeypatch.setattr(scan_job, "save_checkpoint", save_checkpoint),
    )

    [result] = archive.scan(recording)

    assert (result.scanned_s, archive.get_seconds()) == (16, {"vorqa": 4})


def test_search_saves_every_airing_and_never_replaces_scan_results(archive, recording, tmp_path):
    def save_search(logo_directory):
        context = TaskContext(load_catalog(logo_directory, Settings()), Settings())
        list(search_index(archive.data_dir, context, worker_count=1, save=True))

    catalog = load_catalog(write_logos(tmp_path / "absent", ["kelvaq"]), Settings())
    for start_time in (MAY, JUNE):
        archive.scan(recording, start_time=start_time, catalog=catalog, build_index=True)
    save_search(logos := write_logos(tmp_path / "logos", ["vorqa"]))
    assert archive.get_seconds() == {"vorqa": 8}

    archive.scan(recording)
    (write_logos(tmp_path / "other", ["nuvrix"]) / "nuvrix.png").replace(logos / "vorqa.png")
    save_search(logos)
    assert archive.get_seconds() == {"vorqa": 8}


def test_url_path_token_is_not_stored_or_reported(archive, recording, tmp_path):
    (directory := tmp_path / "media" / "s3cret").mkdir(parents=True)
    shutil.copy(recording, directory / "a.ts")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=directory.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            archive.scan(f"{address}/s3cret/a.ts", build_index=True)
        finally:
            server.shutdown()

    assert archive.export("source") == [(f"{address}/***/a.ts",)] * 2
    stored_files = [path for path in archive.data_dir.rglob("*") if path.is_file()]
    assert not any(b"s3cret" in path.read_bytes() for path in stored_files)
