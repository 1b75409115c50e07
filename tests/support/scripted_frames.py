"""Synthetic frames and frame results, for tests that do not decode video."""

import random

import numpy as np

from monitor.config import ExposureRules
from monitor.exposures.segments import SegmentBuilder
from monitor.records import Frame, FrameResult, TrackedInstance, YuvImage

PLACEHOLDER_IMAGE = YuvImage.from_rgb(np.zeros((2, 2, 3), np.uint8))


def make_frames(rgb_images, first_index=0, frame_rate=25):
    """Convert `rgb_images` to consecutive frames, numbered from `first_index`."""
    return [
        Frame(index / frame_rate, 1 / frame_rate, YuvImage.from_rgb(rgb))
        for index, rgb in enumerate(rgb_images, first_index)
    ]


def make_instance(brand, x=0.5, y=0.5, screen_share=0.01, confidence=0.9, visible=1.0, clarity=1.0):
    """Create an instance centred on (x, y) that is square in normalized coordinates."""
    half_size = screen_share**0.5 / 2
    left, top, right, bottom = x - half_size, y - half_size, x + half_size, y + half_size
    outline = (left, top), (right, top), (right, bottom), (left, bottom)
    return TrackedInstance(brand, confidence, outline, screen_share, visible, clarity)


def make_frame_result(start_s, end_s, instances=(), utc=None, evidence=None):
    """Create the result of a placeholder frame. `utc` is the POSIX time of `start_s`."""
    frame = Frame(start_s, end_s - start_s, PLACEHOLDER_IMAGE, utc)
    return FrameResult(frame, end_s, instances, evidence or {})


def make_frame_results(start_s, end_s, *instances, utc=None, frame_rate=25):
    """Create results that all contain `instances`. `utc` is the POSIX time of source time 0."""
    return [
        make_frame_result(
            index / frame_rate,
            (index + 1) / frame_rate,
            instances,
            None if utc is None else utc + index / frame_rate,
        )
        for index in range(round(start_s * frame_rate), round(end_s * frame_rate))
    ]


def build_segment_batch(results):
    builder = SegmentBuilder()
    builder.add_results(results)
    return builder.take_batch()


def make_random_case(seed):
    """Return 400 results with three intermittent brands and coverage gaps, and random rules."""
    rng = random.Random(seed)
    frame_rate = rng.choice([25, 30000 / 1001, 12.5])
    results, visible_brands, frame_index = [], set(), 0
    for _ in range(400):
        frame_index += rng.choice([1, 5, 40]) if rng.random() < 0.01 else 0
        visible_brands ^= {brand for brand in "abc" if rng.random() < 0.08}
        instances = tuple(
            make_instance(
                brand,
                x=rng.uniform(0.2, 0.8),
                y=rng.uniform(0.2, 0.8),
                screen_share=rng.uniform(0.001, 0.05),
                confidence=rng.uniform(0.5, 1),
                visible=rng.uniform(0.5, 1),
                clarity=rng.uniform(0.5, 1),
            )
            for brand in sorted(visible_brands)
            for _ in range(rng.randint(1, 3))
        )
        start_s, end_s = frame_index / frame_rate, (frame_index + 1) / frame_rate
        results.append(make_frame_result(start_s, end_s, instances))
        frame_index += 1
    rules = ExposureRules(
        min_duration_s=rng.choice([0, 0.4, 2]), max_gap_s=rng.choice([0, 0.2, 0.5, 3])
    )
    return results, rules
