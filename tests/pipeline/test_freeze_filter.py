"""The freeze rule, on scripted frames and on encoded files."""

from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest

from monitor.config import Settings
from monitor.demo.clip import Clip
from monitor.exposures.gaps import CoverageGap, GapReason
from monitor.exposures.segments import CoverageSpan
from monitor.pipeline.freeze_filter import FreezeFilter
from monitor.pipeline.source_analyzer import SourceAnalyzer
from monitor.records import FrameResult
from monitor.video.reader import read_frames
from tests.support.scripted_frames import make_frames

IMAGE_SHAPE = (90, 160, 3)
DARK, BRIGHT = (np.full(IMAGE_SHAPE, level, np.uint8) for level in (30, 200))


def list_frozen_flags(frames, frozen_after_s):
    freeze_filter, results = FreezeFilter(frozen_after_s), []
    for frame in frames:
        results += freeze_filter.filter_result(FrameResult(frame, frame.time_s + frame.duration_s))
    results += freeze_filter.flush()
    assert [result.start_s for result in results] == [frame.time_s for frame in frames]
    return [result.is_frozen for result in results]


@pytest.mark.parametrize(
    ("frame_count", "frozen_after_s", "is_frozen"),
    [(25, 1, False), (26, 1, True), (99, None, False)],
)
def test_static_run_is_frozen_from_first_frame_only_above_limit(
    frame_count, frozen_after_s, is_frozen
):
    frames = make_frames([BRIGHT, *[DARK] * frame_count, BRIGHT])
    assert list_frozen_flags(frames, frozen_after_s) == [False, *[is_frozen] * frame_count, False]


def test_discontinuity_ends_static_run():
    frames = make_frames([DARK] * 20) + make_frames([DARK] * 20, first_index=500)
    frames[20] = replace(frames[20], is_discontinuity=True)
    assert not any(list_frozen_flags(frames, 1))


def test_slow_fade_is_not_frozen():
    frames = make_frames(np.full(IMAGE_SHAPE, 2 * index, np.uint8) for index in range(100))
    assert not any(list_frozen_flags(frames, 1))


def test_small_moving_object_is_not_frozen():
    images = np.full((50, 360, 640, 3), 30, np.uint8)
    for index, image in enumerate(images):
        image[101:109, index : index + 8] = 200
    assert not any(list_frozen_flags(make_frames(images), 1))


def test_freeze_is_detected_across_keyframes_of_lossy_encoding(tmp_path):
    rgb = next(Clip([], duration_s=1, size=(640, 360)).iter_frames()).image.to_rgb()
    texture = np.random.default_rng(0).integers(-40, 40, (*rgb.shape[:2], 1))
    rgb = np.clip(rgb + texture, 0, 255).astype(np.uint8)
    with av.open(tmp_path / "frozen.ts", "w") as container:
        options = {"crf": "30", "g": "10", "preset": "veryfast"}
        stream = container.add_stream("libx264", Fraction(25), options, width=640, height=360)
        for _ in range(60):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode())
    assert all(list_frozen_flags(list(read_frames(tmp_path / "frozen.ts")), 2))


@pytest.mark.parametrize("split_s", [0.6, 1.0, 1.8, 2.2, 2.6, 3.0])
def test_coverage_does_not_depend_on_where_analysis_starts(catalog, split_s):
    """A 0.8 s card, a 1.6 s freeze and another 0.8 s card are analysed in two parts."""
    frames = make_frames([BRIGHT] * 20 + [DARK] * 40 + [BRIGHT] * 20)

    def read_range(start_s, end_s):
        return [frame for frame in frames if start_s <= frame.time_s < end_s]

    covered_ms, gaps = 0, []
    for start_s, end_s in (0, split_s), (split_s, 9):
        analyzer = SourceAnalyzer(
            catalog,
            Settings(frozen_after_s=1),
            time_filter=lambda time_s, start_s=start_s, end_s=end_s: start_s <= time_s < end_s,
            read_earlier_frames=read_range,
        )
        for result in analyzer.analyze_frames(read_range(start_s - 0.2, 9)):
            if result.end_s >= end_s:
                break
        batch = analyzer.take_batch()
        covered_ms += sum(span.end_ms - span.start_ms for span in batch.spans)
        gaps += batch.gaps
    assert (covered_ms, gaps[0].start_ms, gaps[-1].end_ms) == (1600, 800, 2400)


def test_live_results_are_withheld_until_static_run_is_decided(catalog):
    analyzer = SourceAnalyzer(catalog, Settings(frozen_after_s=2))
    frames = make_frames([DARK] * 100 + [BRIGHT] * 10)
    assert not any(analyzer.process_frame(frame) for frame in frames[:70])
    for frame in frames[70:]:
        analyzer.process_frame(frame)
    assert analyzer.has_buffered_frames
    analyzer.flush()
    assert not analyzer.has_buffered_frames
    batch = analyzer.take_batch()
    assert batch.gaps == (CoverageGap(0, 4000, GapReason.FROZEN),)
    assert batch.spans == (CoverageSpan(4000, 4400),)
