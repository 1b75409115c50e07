"""A recording fills the outage of a live source, and the `sources` command edits sources."""

import shutil
from datetime import timedelta

import pytest

from monitor.reports.query import ReportQuery
from monitor.reports.selection import open_selection
from monitor.store.core import open_writer
from monitor.store.playback_cursors import read_playback_cursors, save_playback_cursors
from monitor.video.live.playback_cursor import PlaybackCursor
from tests.batch.archive import JUNE, MAY, write_prefix
from tests.reports.queries import get_totals
from tests.support.command import parse_json_lines
from tests.support.scripted_frames import make_frame_results, make_instance


@pytest.fixture
def live_archive(archive):
    """The source tv shows `recording` from 10 s, which is MAY. It is down from 12 to 16 s."""
    utc, logo = MAY.timestamp() - 10, make_instance("vorqa")
    intervals = [(0, 11), (11, 12, logo), (16, 17, logo), (17, 20)]
    frames = [frame for item in intervals for frame in make_frame_results(*item, utc=utc)]
    archive.record_live("tv", frames)
    return archive


def test_recording_fills_outage_while_daemon_has_store_open(live_archive, recording):
    archive = live_archive
    with open_writer(archive.data_dir, is_daemon=True):
        archive.scan(recording, start_time=MAY, channel_name="tv")

    assert archive.export("source", "start_s", "end_s") == [("tv", 11, 13), ("tv", 15, 17)]
    assert archive.export("start_utc")[1] == ("2026-05-01T19:00:05.000Z",)
    assert archive.export("start_s", "end_s", table="coverage") == [(0, 20)]
    for column, expected in {"seconds": 4, "solus_s": 4, "watched_s": 20, "unwatched_s": 0}.items():
        assert get_totals(archive.data_dir, column)["vorqa"] == expected
    assert archive.get_seconds(split="source") == {("tv", "vorqa"): 4}
    assert list(archive.get_seconds(split="period", by="day").values()) == [4]
    assert archive.export("start_s", source=[str(recording)]) == [(1,), (5,)]
    with open_selection(archive.data_dir, ReportQuery()) as selection:
        evidence = selection.views[0].timeline.find_evidence("vorqa", 15_000, 17_000)
    assert 15_000 <= evidence.time_ms < 17_000


def test_recording_supplies_brand_that_daemon_did_not_have(archive, recording):
    archive.record_live("tv", make_frame_results(0, 6, utc=MAY.timestamp() + 2), ["kelvaq"])

    archive.scan(recording, start_time=MAY, channel_name="tv")

    assert archive.export("start_s", "end_s") == [(-1, 1), (3, 5)]
    assert get_totals(archive.data_dir, "watched_s") == dict.fromkeys(archive.catalog.brands, 8)


def test_rejection_in_recording_applies_to_merged_source(live_archive, recording):
    live_archive.scan(recording, start_time=MAY, channel_name="tv")

    live_archive.reject(live_archive.list_sources()[0], "vorqa", 1, 3)

    assert live_archive.export("start_s", "end_s") == [(15, 17)]


def test_unassigned_recording_gives_warning_and_can_be_merged(live_archive, recording):
    archive = live_archive
    archive.scan(recording, start_time=MAY)
    assert "--source" in archive.warnings[-1]

    with open_writer(archive.data_dir, is_daemon=True):
        archive.run_command("sources", "merge", recording.name, "tv")
    assert archive.get_seconds() == {"vorqa": 4}

    archive.run_command("sources", "unmerge", recording.name)
    assert archive.get_seconds() == {"vorqa": 6}


def test_recording_of_live_source_requires_start_time(live_archive, recording):
    live_archive.scan(recording)

    with pytest.raises(AssertionError, match="requires --start-time"):
        live_archive.scan(recording, channel_name="tv")


def test_simulcast_counts_once_per_channel(archive, recording):
    for name in ("one", "two", "one"):
        archive.scan(recording, start_time=MAY, channel_name=name)

    assert archive.get_seconds(split="source") == {("one", "vorqa"): 4, ("two", "vorqa"): 4}


def test_overlapping_files_are_merged_by_start_time(archive, recording, other_recording):
    archive.scan(recording, start_time=MAY)
    archive.scan(other_recording, start_time=MAY - timedelta(seconds=4))

    archive.run_command("sources", "merge", other_recording, recording)

    assert archive.export("brand", "start_s", "end_s") == [
        ("brizmo", -2, 0),
        ("vorqa", 1, 3),
        ("vorqa", 5, 7),
    ]


def test_live_sources_are_merged_by_wall_clock_time(live_archive):
    logo = make_instance("vorqa")
    live_archive.record_live("backup", make_frame_results(0, 3, logo, utc=MAY.timestamp() + 1))

    live_archive.run_command("sources", "merge", "backup", "tv")

    assert live_archive.export("source", "start_s", "end_s") == [("tv", 11, 14), ("tv", 16, 17)]


def test_merge_copies_playback_cursors_to_target(live_archive):
    live_archive.record_live("backup", make_frame_results(0, 3, utc=MAY.timestamp()))
    sources = {source.name: source for source in live_archive.list_sources()}
    cursors = {name: PlaybackCursor(f"{name}-media", 7, ((7, "digest"),)) for name in sources}
    with open_writer(live_archive.data_dir) as store, store.transaction():
        for name, source in sources.items():
            save_playback_cursors(store, source, [cursors[name]])

    live_archive.run_command("sources", "merge", "backup", "tv")

    with open_writer(live_archive.data_dir) as store:
        assert read_playback_cursors(store, sources["tv"]) == [cursors["tv"], cursors["backup"]]
        assert read_playback_cursors(store, sources["backup"]) == [cursors["backup"]]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["merge", "tv", "tv"], "into itself"),
        (["merge", "recording.ts", "tv"], "no start time"),
        (["merge", "tv", "recording.ts"], "into a file"),
        (["unmerge", "tv"], "not merged"),
        (["rename", "recording.ts", "tv"], "exists"),
        (["rename", "tv", " "], "expected text"),
        (["delete", "tv", "tw"], "unknown source 'tw'"),
    ],
)
def test_invalid_edit_is_rejected(arguments, expected_message, live_archive, recording, capsys):
    live_archive.scan(recording)

    live_archive.run_command("sources", *arguments, expected_status=2)

    assert expected_message in capsys.readouterr().err
    assert live_archive.get_seconds() == {"vorqa": 6}


def test_renamed_file_keeps_name_after_rescan(archive, recording, tmp_path):
    archive.scan(recording)
    archive.run_command("sources", "rename", "recording", "Final, first half")

    archive.scan(shutil.copy(recording, tmp_path / "moved.ts"))

    assert archive.export("source") == [("Final, first half",)] * 2


def test_renamed_live_source_keeps_ids_and_decisions_and_frees_its_name(live_archive):
    archive = live_archive
    archive.reject(archive.list_sources()[0], "vorqa", 11, 12)
    [(exposure_id,)] = archive.export("id")
    with open_writer(archive.data_dir, is_daemon=True):
        archive.run_command("sources", "rename", "tv", "sport", expected_status=2)

    archive.run_command("sources", "rename", "tv", "sport")
    logo = make_instance("vorqa")
    archive.record_live("sport", make_frame_results(30, 31, logo, utc=MAY.timestamp() - 10))
    archive.record_live("tv", make_frame_results(11, 12, logo, utc=JUNE.timestamp()))

    assert archive.export("source", "start_s") == [("sport", 16), ("sport", 30), ("tv", 11)]
    assert archive.export("id")[0] == (exposure_id,)


def test_source_is_deleted_by_id_with_its_copies_and_decisions(
    archive, recording, tmp_path, capsys
):
    for start_time in (MAY, JUNE):
        archive.scan(recording, start_time=start_time)
    archive.reject(archive.list_sources()[0], "vorqa", 1, 3)
    archive.scan(write_prefix(recording, tmp_path / "a.ts", 4), start_time=MAY)
    archive.run_command("sources", "list", "--json")
    records = parse_json_lines(capsys.readouterr().out)
    [may_id] = [record["copy_of"] for record in records if record["watched_s"] == 4]
    archive.run_command("sources", "delete", recording, expected_status=2)
    assert may_id in capsys.readouterr().err

    archive.run_command("sources", "delete", may_id)
    assert [source.start_utc for source in archive.list_sources()] == [JUNE]

    archive.scan(recording, start_time=MAY)
    assert archive.get_seconds() == {"vorqa": 8}
