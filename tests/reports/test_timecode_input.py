"""Test SMPTE timecode in periods files and in --from and --to."""

from dataclasses import replace
from datetime import UTC
from fractions import Fraction

import pytest

from monitor.cli.query import build_query
from monitor.errors import UsageError
from monitor.exposures.source import Source
from monitor.reports.inputs.time_parser import parse_time_point
from monitor.reports.selection import open_selection
from monitor.reports.timecode import resolve_time_point
from tests.reports.queries import export_records, get_totals, write_text_file
from tests.reports.worked_case import LARGE_INSTANCE, store_scripted_source

PAL, NTSC = Fraction(25), Fraction(30_000, 1001)


def make_source(frame_rate, timecode):
    return Source("digest", "final.mov", duration_s=90, frame_rate=frame_rate, timecode=timecode)


@pytest.fixture(scope="module")
def midnight_data_dir(tmp_path_factory):
    """A store of one file that starts 20 s before midnight, with an exposure from 10 to 70 s."""
    source, appearances = make_source(PAL, "23:59:40:00"), [(10, 70, LARGE_INSTANCE)]
    directory = tmp_path_factory.mktemp("store")
    return store_scripted_source(directory, source, ["acme"], [(0, 90)], appearances)


@pytest.mark.parametrize(
    ("frame_rate", "start_timecode", "text", "expected_ms"),
    [
        (PAL, None, "00:00:11:05", 11_200),
        (PAL, None, "13:00:00:00", 46_800_000),
        (PAL, "10:00:00:00", "10:00:11:05", 11_200),
        (PAL, "10:00:00:00", "9:59:58:00", -2000),
        (PAL, "23:59:50:00", "00:00:01:00", 11_000),
        (Fraction(50), None, "00:00:11:49", 11_980),
        (NTSC, None, "01:00:00:00", 3_603_600),  # 108,000 frames
        (NTSC, None, "01:00:00;00", 3_599_996),  # 107,892 frames
        (NTSC, None, "00;01;00;02", 60_060),  # 1,800 frames
        (NTSC, "01:00:00;00", "01:01:00:02", 60_060),
    ],
)
def test_timecode_resolves_to_source_time(frame_rate, start_timecode, text, expected_ms):
    source = make_source(frame_rate, start_timecode)
    assert resolve_time_point(parse_time_point(text, UTC), source).ms == expected_ms


def test_timecode_counts_at_timecode_rate_instead_of_frame_rate():
    source = replace(make_source(Fraction(50), "10:00:00:00"), timecode_rate=PAL)
    assert resolve_time_point(parse_time_point("10:00:11:05", UTC), source).ms == 11_200
    with pytest.raises(UsageError, match="10:00:11:49 does not exist at 25 fps"):
        resolve_time_point(parse_time_point("10:00:11:49", UTC), source)


@pytest.mark.parametrize(
    ("frame_rate", "text", "expected_message"),
    [(PAL, "00:00:01:25", "25 fps"), (NTSC, "00:01:00;01", "29.97 fps drop-frame")],
)
def test_nonexistent_timecode_raises_usage_error(frame_rate, text, expected_message):
    with pytest.raises(UsageError, match=f"{text} does not exist at {expected_message}"):
        resolve_time_point(parse_time_point(text, UTC), make_source(frame_rate, None))


def test_timecode_periods_and_bounds_apply_across_midnight(midnight_data_dir, tmp_path):
    text = "name,start,end,exclude\nAdverts,23:59:55:00,00:00:05:05,yes\n"
    periods = write_text_file(tmp_path, "periods.csv", text)
    records = export_records(midnight_data_dir, periods=periods)
    assert [(record["start_s"], record["end_s"]) for record in records] == [(10, 15), (25.2, 70)]
    assert get_totals(midnight_data_dir, start="23:59:58:00", end="00:00:01:00") == {"acme": 3}


def test_reversed_timecodes_raise_usage_error(midnight_data_dir, tmp_path):
    periods = write_text_file(tmp_path, "periods.csv", "name,start,end\nA,00:00:09:00,00:00:05:00")
    with pytest.raises(UsageError, match="period 'A': the end 00:00:05:00 is not after"):
        get_totals(midnight_data_dir, periods=periods)
    with pytest.raises(UsageError, match="--from and --to: the end 23:59:50:00 is not after"):
        get_totals(midnight_data_dir, start="00:00:09:00", end="23:59:50:00")


def test_period_before_start_timecode_produces_warning(midnight_data_dir, tmp_path):
    periods = write_text_file(tmp_path, "periods.csv", "name,start,end\nA,22:00:00:00,22:00:05:00")
    with open_selection(midnight_data_dir, build_query(periods=periods)) as selection:
        assert selection.warnings == ["These periods are outside the video: A at 22:00:00:00."]
