from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.records import Frame
from monitor.video.live.timeline import (
    ARRIVAL_WINDOW_S,
    UTC_TOLERANCE_S,
    LiveTimeline,
    ResumePosition,
    WallClockAnchor,
)

FRAME_DURATION_S = 0.04
START_UTC = 1_800_000_000.0


class FakeClock:
    """Simulates a live stream, the monotonic clock (`now`) and an adjustable system clock."""

    def __init__(self, resume_position=None):
        self.now, self.stream_s, self.system_offset = 0.0, 0.0, START_UTC
        self.timeline = LiveTimeline(resume_position, lambda: self.system_offset)

    def play_frames(
        self, duration_s, delays=(0.0,), rate=1.0, is_discontinuity=False, stream_utc=None
    ):
        """Play `duration_s` of video, and return (mapped frame, true UTC) for each frame."""
        mapped_frames = []
        for frame_index in range(round(duration_s / FRAME_DURATION_S)):
            frame = Frame(
                self.stream_s,
                FRAME_DURATION_S,
                None,
                is_discontinuity=is_discontinuity and not frame_index,
            )
            utc = stream_utc and stream_utc + frame_index * FRAME_DURATION_S
            anchor = WallClockAnchor(self.now + delays[frame_index % len(delays)], utc)
            if result := self.timeline.map_frame(frame, anchor):
                mapped_frames.append((result, self.now + self.system_offset))
            self.now += FRAME_DURATION_S / rate
            self.stream_s += FRAME_DURATION_S
        return mapped_frames


event_sequences = st.lists(
    st.tuples(
        st.sampled_from(["outage", "jump", "clock_change", "none"]),
        st.floats(-4000, 4000),
        st.lists(st.floats(0, 2), max_size=8),
    ),
    min_size=1,
    max_size=5,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(event_sequences)
def test_time_increases_and_utc_converges_after_any_events(events):
    clock, frames = FakeClock(), []
    for kind, amount_s, delays in events:
        if kind == "outage":
            clock.now += 2.1 + abs(amount_s)
            clock.stream_s = 0.0
            clock.timeline.mark_discontinuity(may_replay=True)
        elif kind == "jump":
            clock.stream_s += abs(amount_s)
        elif kind == "clock_change":
            clock.system_offset += amount_s
        mapped_frames = clock.play_frames(
            2 * ARRIVAL_WINDOW_S + 1, [*delays, 0.0], is_discontinuity=kind == "jump"
        )
        assert len(mapped_frames) == round((2 * ARRIVAL_WINDOW_S + 1) / FRAME_DURATION_S)
        last, true_utc = mapped_frames[-1]
        assert last.utc == pytest.approx(true_utc, abs=UTC_TOLERANCE_S + 1e-3)
        frames += [frame for frame, _ in mapped_frames]
    for earlier, later in pairwise(frames):
        interval_s = later.time_s - earlier.time_s
        assert (
            interval_s > FRAME_DURATION_S + 0.001
            if later.is_discontinuity
            else interval_s == pytest.approx(FRAME_DURATION_S)
        )
    assert sum(frame.is_discontinuity for frame in frames[1:]) == sum(
        kind in ("outage", "jump") for kind, *_ in events[1:]
    )


def test_gap_duration_is_unaffected_by_system_clock_change():
    clock = FakeClock()
    clock.play_frames(2)
    clock.now += 30
    clock.system_offset -= 3600
    clock.timeline.mark_discontinuity(may_replay=True)
    [(frame, true_utc)] = clock.play_frames(FRAME_DURATION_S)
    assert (frame.time_s, frame.utc) == pytest.approx((32, true_utc), abs=1e-3)


@pytest.mark.parametrize("rate", [0.999, 1.001])
def test_utc_follows_sender_clock_drift(rate):
    frame, true_utc = FakeClock().play_frames(1000, rate=rate)[-1]
    assert frame.time_s == pytest.approx(1000 - FRAME_DURATION_S)
    assert frame.utc == pytest.approx(true_utc, abs=UTC_TOLERANCE_S + 0.02)


def test_stream_utc_takes_precedence_and_replayed_frames_are_dropped():
    yesterday = START_UTC - 86400
    mapped_frames = FakeClock(ResumePosition(100, yesterday + 3)).play_frames(
        5, stream_utc=yesterday
    )
    assert len(mapped_frames) * FRAME_DURATION_S == pytest.approx(2, abs=0.05)
    first, _ = mapped_frames[0]
    assert (first.time_s, first.utc) == pytest.approx((100, yesterday + 3), abs=0.09)


def test_frames_are_kept_when_clock_was_set_back_before_restart():
    mapped_frames = FakeClock(ResumePosition(100, START_UTC + 3600)).play_frames(1)
    assert len(mapped_frames) == 25
    assert 100 < mapped_frames[0][0].time_s < 100.1
