import pickle
import random
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from monitor.config import ExposureRules
from monitor.exposures.aggregator import ExposureAggregator, get_ended_exposures
from monitor.exposures.segments import SegmentBuilder
from monitor.exposures.serialization import serialize_exposure
from monitor.exposures.source import Source
from monitor.records import EvidenceImage
from tests.support.scripted_frames import (
    build_segment_batch,
    make_frame_result,
    make_frame_results,
    make_instance,
    make_random_case,
)

SOURCE = Source("key", "match.mp4")
RULES = ExposureRules()
INSTANCE = make_instance("acme")


def aggregate_batches(batches, rules=RULES, source=SOURCE):
    """Return all events for `batches`, including those at the end of the source."""
    aggregator = ExposureAggregator(source, rules)
    events = [event for batch in batches for event in aggregator.add_batch(batch)]
    return events + aggregator.end_open_exposures()


def get_intervals(events):
    exposures = get_ended_exposures(events)
    return sorted((exposure.brand, exposure.start_s, exposure.end_s) for exposure in exposures)


def compute_expected_intervals(results, rules):
    """Apply `rules` frame by frame, as a reference implementation."""
    max_gap_ms, min_duration_ms = round(rules.max_gap_s * 1000), round(rules.min_duration_s * 1000)
    intervals, open_intervals, previous_end_ms = [], {}, None
    for result in results:
        start_ms, end_ms = round(result.start_s * 1000), round(result.end_s * 1000)
        if start_ms != previous_end_ms:
            open_intervals.clear()
        previous_end_ms = end_ms
        for brand in {instance.brand for instance in result.instances}:
            if brand not in open_intervals or start_ms - open_intervals[brand][2] > max_gap_ms:
                open_intervals[brand] = [brand, start_ms, end_ms]
                intervals.append(open_intervals[brand])
            open_intervals[brand][2] = end_ms
    return sorted(
        (brand, start_ms / 1000, end_ms / 1000)
        for brand, start_ms, end_ms in intervals
        if end_ms - start_ms >= min_duration_ms
    )


@pytest.mark.parametrize("seed", range(40))
def test_exposures_match_reference_for_any_batch_boundaries(seed):
    results, rules = make_random_case(seed)
    single_batch_events = aggregate_batches([build_segment_batch(results)], rules)
    intervals = get_intervals(single_batch_events)
    assert intervals == compute_expected_intervals(results, rules)

    rng, builder, random_batches = random.Random(seed), SegmentBuilder(), []
    for result in results:
        builder.add_results([result])
        if rng.random() < 0.3:
            random_batches.append(pickle.loads(pickle.dumps(builder.take_batch())))
    random_batches.append(builder.take_batch())
    chunk_batches = [
        build_segment_batch(result for result in results if result.start_s // 3 == chunk_index)
        for chunk_index in range(60)
    ]
    for batches in (random_batches, chunk_batches):
        events = aggregate_batches(batches, rules)
        assert set(get_ended_exposures(events)) == set(get_ended_exposures(single_batch_events))
        for exposure in get_ended_exposures(events):
            exposure_events = [event for event in events if event.exposure.id == exposure.id]
            expected_kinds = ["start", *["update"] * (len(exposure_events) - 2), "end"]
            assert [event.kind for event in exposure_events] == expected_kinds
            total_s = sum(event.added_duration_s for event in exposure_events)
            assert total_s == pytest.approx(exposure.duration_s)
    for (brand, _, end_s), (next_brand, next_start_s, _) in pairwise(intervals):
        assert brand != next_brand or end_s <= next_start_s


def test_simultaneous_instances_form_one_exposure_weighted_by_area():
    small = make_instance("acme", x=0.2, y=0.2, screen_share=0.01, confidence=0.6)
    large = make_instance("acme", x=0.6, y=0.6, screen_share=0.03, confidence=0.9)
    results = make_frame_results(0, 1, small) + make_frame_results(1, 2, small, large)
    [exposure] = get_ended_exposures(aggregate_batches([build_segment_batch(results)]))
    assert (exposure.hits, exposure.confidence, exposure.duration_s) == (2, 0.9, 2)
    assert exposure.screen_share == pytest.approx((0.01 + 0.04) / 2)
    assert exposure.x == pytest.approx((0.2 + 0.5) / 2)


def test_short_gap_is_merged_only_if_covered():
    before, after = make_frame_results(0, 1, INSTANCE), make_frame_results(1.2, 2, INSTANCE)
    covered = build_segment_batch(before + make_frame_results(1, 1.2) + after)
    uncovered = build_segment_batch(before + after)
    assert get_intervals(aggregate_batches([covered])) == [("acme", 0, 2)]
    assert get_intervals(aggregate_batches([uncovered])) == [("acme", 0, 1), ("acme", 1.2, 2)]


def test_start_is_emitted_at_min_duration_and_end_after_max_gap():
    builder, aggregator, last_event_times = SegmentBuilder(), ExposureAggregator(SOURCE, RULES), {}
    for result in make_frame_results(0, 1, INSTANCE) + make_frame_results(1, 2):
        builder.add_results([result])
        for event in aggregator.add_batch(builder.take_batch()):
            last_event_times[event.kind] = result.end_s
    assert last_event_times == {"start": 0.4, "update": 1.0, "end": 1.52}


def test_evidence_is_emitted_only_when_its_score_improves():
    results = [
        make_frame_result(
            time_s,
            time_s + 1,
            (INSTANCE,),
            evidence={"acme": EvidenceImage(time_s, quality_score, jpeg=bytes([time_s]))},
        )
        for time_s, quality_score in [(0, 1), (1, 3), (2, 2), (9, 0.5)]
    ]
    events = aggregate_batches(build_segment_batch([result]) for result in results)
    emitted = [
        (event.exposure.start_s, event.evidence.jpeg[0]) for event in events if event.evidence
    ]
    assert emitted == [(0, 0), (0, 1), (9, 9)]


def test_wall_clock_step_changes_end_utc_but_not_duration():
    batches = [
        build_segment_batch(make_frame_results(second, second + 1, INSTANCE, utc=utc))
        for second, utc in enumerate([1000, 1060, 1120])
    ]
    record = serialize_exposure(*get_ended_exposures(aggregate_batches(batches)))
    assert record["duration_s"] == 3
    assert record["start_utc"] == "1970-01-01T00:16:40.000Z"
    assert record["end_utc"] == "1970-01-01T00:18:43.000Z"


def test_exposure_id_depends_on_content_key_and_not_on_path():
    batch = build_segment_batch(make_frame_results(1, 2, INSTANCE))
    start_utc = datetime(2026, 5, 1, tzinfo=UTC)
    original, moved, other = (
        get_ended_exposures(aggregate_batches([batch], source=source))[0]
        for source in (
            SOURCE,
            Source("key", "moved.mp4", start_utc=start_utc),
            Source("other", "match.mp4"),
        )
    )
    assert original.id == moved.id != other.id
    assert moved.start_utc == start_utc.replace(second=1)
