import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.batch.chunks import CHUNK_DURATION_S, WHOLE_VIDEO, ChunkTask, split_into_chunks
from monitor.batch.inline_scan import scan_file
from monitor.config import Settings
from monitor.executors.tasks import TaskContext
from monitor.exposures.aggregator import ExposureAggregator, get_ended_exposures
from monitor.exposures.source import Source
from monitor.video.probe import probe_video

DETERMINISTIC = settings(derandomize=True, deadline=None)
TIMES_NEAR_BOUNDARY = st.builds(
    lambda chunk_index, offset_s: chunk_index * CHUNK_DURATION_S + offset_s,
    st.integers(1, 9),
    st.floats(-1e-3, 1e-3),
)


@DETERMINISTIC
@given(st.floats(0, 1e5), st.floats(0, 2e5) | TIMES_NEAR_BOUNDARY)
def test_time_rounded_to_milliseconds_is_in_exactly_one_chunk(duration_s, time_s):
    [chunk] = [chunk for chunk in split_into_chunks(duration_s) if chunk.contains_time(time_s)]

    assert 1000 * chunk.start_s <= round(1000 * time_s) < 1000 * chunk.end_s


@DETERMINISTIC
@given(st.floats(CHUNK_DURATION_S, 1e5))
def test_chunk_durations_are_bounded_and_sum_to_video_duration(duration_s):
    durations_s = [chunk.get_duration_s(duration_s) for chunk in split_into_chunks(duration_s)]

    assert sum(durations_s) == pytest.approx(duration_s)
    assert min(durations_s) >= CHUNK_DURATION_S / 4
    assert max(durations_s) <= 1.25 * CHUNK_DURATION_S


def test_chunking_changes_total_exposure_by_under_one_percent(long_clip, long_clip_file, catalog):
    task = ChunkTask(probe_video(str(long_clip_file)), WHOLE_VIDEO, frozenset(catalog.brands))
    aggregator = ExposureAggregator(Source("key", "name"), Settings().exposures)
    events = aggregator.add_batch(task(TaskContext(catalog, Settings())).segment_batch)
    unchunked_exposures = get_ended_exposures(events + aggregator.end_open_exposures())
    expected_total_s = sum(exposure.duration_s for exposure in unchunked_exposures)

    exposures = list(scan_file(str(long_clip_file), catalog, Settings()))

    total_s = sum(exposure.duration_s for exposure in exposures)
    assert total_s == pytest.approx(expected_total_s, rel=0.01)
    assert sorted((exposure.start_s, exposure.end_s, exposure.brand) for exposure in exposures) == [
        (pytest.approx(start_s, abs=0.21), pytest.approx(end_s, abs=0.21), brand)
        for brand, start_s, end_s in long_clip.get_ground_truth()
    ]
