"""Checks on the exposures, coverage records and events that a daemon has produced."""

from datetime import datetime
from itertools import pairwise


def parse_timestamp(text):
    """Convert an ISO 8601 time to POSIX seconds."""
    return datetime.fromisoformat(text).timestamp()


def assert_consistent_results(exposures, coverage, events):
    """Check one source of a stopped daemon for missing, spurious or double-counted results."""
    for earlier, later in pairwise(coverage):
        assert earlier["end_s"] <= later["start_s"]
    for brand in {exposure["brand"] for exposure in exposures}:
        for earlier, later in pairwise(filter_by_brand(exposures, brand)):
            assert earlier["end_s"] <= later["start_s"]
    for exposure in exposures:
        assert sum_overlap_s(coverage, exposure) > exposure["duration_s"] - 0.002
        assert exposure["start_utc"] and exposure["end_utc"]
    events_by_id = {event["id"]: event for event in events}
    assert all(events_by_id[event["id"]] == event for event in events)
    start_records, end_records = (
        [event["data"] for event in events_by_id.values() if event["type"].endswith(kind)]
        for kind in ("start", "end")
    )
    exposure_ids = sorted(exposure["id"] for exposure in exposures)
    assert sorted(record["id"] for record in start_records) == exposure_ids
    assert sorted(record["id"] for record in end_records) == exposure_ids
    durations = {record["id"]: record["duration_s"] for record in end_records}
    assert durations == {exposure["id"]: exposure["duration_s"] for exposure in exposures}


def list_end_reasons(events):
    """Return the `end_reason` of each distinct end event, in order."""
    end_events = {event["id"]: event for event in events if event["type"].endswith(".end")}
    return [event["data"]["end_reason"] for event in end_events.values()]


def sum_overlap_s(records, window):
    """Sum the overlap of `records` with `window`. All have `start_s` and `end_s` keys."""
    return sum(
        max(0, min(record["end_s"], window["end_s"]) - max(record["start_s"], window["start_s"]))
        for record in records
    )


def get_duration_s(record):
    return record["end_s"] - record["start_s"]


def merge_contiguous(coverage):
    """Merge coverage records with no gap between them, such as those split by a wall-clock step."""
    intervals = []
    for record in coverage:
        if intervals and intervals[-1]["end_s"] == record["start_s"]:
            intervals[-1]["end_s"] = record["end_s"]
        else:
            intervals.append(dict(record))
    return intervals


def filter_by_brand(exposures, brand):
    return [exposure for exposure in exposures if exposure["brand"] == brand]


def filter_by_source(events, source_name):
    return [event for event in events if event["data"]["source"] == source_name]
