from copy import copy
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.video.timestamps import FrameTimestampCorrector, PacketTimestampCorrector

TIME_BASE_S = 1 / 90_000
TIMESTAMP_MODULUS = 1 << 33
deterministic = settings(derandomize=True, deadline=None, max_examples=100)
interval_lists = st.lists(st.integers(900, 40_000), min_size=2, max_size=40)


@deterministic
@given(interval_lists, st.integers(-200_000, 200_000), st.integers(0, 20_000))
def test_wraparound_preserves_intervals(intervals, start, delay):
    corrector = PacketTimestampCorrector(TIME_BASE_S, is_broadcast=True)
    true_timestamps = list(accumulate(intervals, initial=start))

    corrected = [
        corrector.correct_timestamps((dts + delay) % TIMESTAMP_MODULUS, dts % TIMESTAMP_MODULUS)[0]
        for dts in true_timestamps
    ]

    assert [after - before for before, after in pairwise(corrected)] == intervals
    assert corrector.discontinuity_count == 0


def test_timestamps_keep_increasing_over_several_wraparounds():
    corrector = PacketTimestampCorrector(TIME_BASE_S, is_broadcast=True)
    true_timestamps = range(0, 3 * TIMESTAMP_MODULUS, 9 * 90_000)

    assert [
        corrector.correct_timestamps(dts % TIMESTAMP_MODULUS, dts % TIMESTAMP_MODULUS)[0]
        for dts in true_timestamps
    ] == list(true_timestamps)


@deterministic
@given(st.lists(st.integers(0, TIMESTAMP_MODULUS - 1), min_size=1, max_size=6), st.integers(10, 30))
def test_segments_with_unrelated_timestamps_are_made_continuous(starts, packet_count):
    corrector = PacketTimestampCorrector(TIME_BASE_S, is_broadcast=True)
    timestamps = [
        (start + 3600 * index) % TIMESTAMP_MODULUS
        for start in starts
        for index in range(packet_count)
    ]

    corrected = [corrector.correct_timestamps(timestamp, timestamp)[0] for timestamp in timestamps]

    for index, (before, after) in enumerate(pairwise(corrected), 1):
        assert (
            after - before == 3600 if index % packet_count else -18_000 <= after - before <= 900_000
        )


@deterministic
@given(
    st.lists(st.none() | st.integers(0, TIMESTAMP_MODULUS - 1), max_size=30),
    st.integers(0, 30),
    st.booleans(),
)
def test_copied_corrector_gives_same_results_as_original(timestamps, split_index, is_broadcast):
    uninterrupted = PacketTimestampCorrector(TIME_BASE_S, is_broadcast)
    original = PacketTimestampCorrector(TIME_BASE_S, is_broadcast)
    expected = [uninterrupted.correct_timestamps(timestamp, timestamp) for timestamp in timestamps]

    first_results = [
        original.correct_timestamps(timestamp, timestamp) for timestamp in timestamps[:split_index]
    ]
    duplicate = copy(original)
    last_results = [
        duplicate.correct_timestamps(timestamp, timestamp) for timestamp in timestamps[split_index:]
    ]

    assert first_results + last_results == expected


@deterministic
@given(st.lists(st.none() | st.floats(-1e5, 1e5), min_size=1, max_size=40), st.booleans())
def test_frame_times_start_at_zero_and_strictly_increase(timestamps, is_broadcast):
    corrector = FrameTimestampCorrector(0.04, is_broadcast)

    timings = [corrector.compute_timing(timestamp) for timestamp in timestamps]

    assert timings[0].time_s == 0
    assert all(after.time_s > before.time_s for before, after in pairwise(timings))
    assert all(timing.duration_s > 0 for timing in timings)


def test_out_of_order_timestamps_are_corrected_within_two_frames():
    corrector = FrameTimestampCorrector(0.04, is_broadcast=False)
    shuffled = [0, *(group + index for group in range(0, 99, 3) for index in (2, 3, 1))]

    times = [corrector.compute_timing(0.04 * index).time_s for index in shuffled]

    assert times == pytest.approx([0.04 * index for index in range(100)], abs=0.08)
