"""Faint watermarks over a moving, cluttered background, through the whole frame pipeline."""

from functools import cache

import cv2
import numpy as np
import pytest

from monitor.config import Settings
from monitor.demo.logos import BRANDS, draw_logo
from monitor.features.extraction import TILE_SIZE_PX
from monitor.pipeline.frame_pipeline import FramePipeline
from monitor.tracking.overlay_regions import OverlayRegionFinder
from monitor.tracking.overlay_tracker import OverlayTracker
from tests.support.scripted_frames import make_frames

WIDTH, HEIGHT = 640, 360
WATERMARK_WIDTH_PX = 140
TOP_RIGHT, BOTTOM_LEFT = (470, 20), (30, 290)
PAN_SPEED_PX = 7  # per frame
EDGE_TOLERANCE_FRAMES = 2


@cache
def draw_background():
    """Return a wide RGB image of small random ellipses, whose edges exceed a watermark's."""
    rng = np.random.default_rng(0)
    image = np.full((HEIGHT, 2 * WIDTH, 3), 100, np.uint8)
    for _ in range(9000):
        centre = rng.integers((2 * WIDTH, HEIGHT)).tolist()
        axes, colour = rng.integers(2, 10, 2).tolist(), rng.integers(10, 190, 3).tolist()
        cv2.ellipse(image, centre, axes, rng.uniform(0, 180), 0, 360, colour, -1)
    return cv2.GaussianBlur(image, (0, 0), 0.8)


@cache
def draw_watermark(brand):
    """Return the (height, width, 1) coverage of the logo's silhouette, from 0 to 1."""
    alpha = draw_logo(brand)[..., 3]
    size = WATERMARK_WIDTH_PX, round(WATERMARK_WIDTH_PX * alpha.shape[0] / alpha.shape[1])
    return cv2.resize(alpha, size, interpolation=cv2.INTER_AREA)[..., None] / 255


def render_frames(brands, origin=TOP_RIGHT, grey_level=255, opacity=0.18, speed_px=PAN_SPEED_PX):
    """Render one frame for each of `brands`. None gives a frame without a watermark."""
    images = []
    for index, brand in enumerate(brands):
        rgb = np.roll(draw_background(), -speed_px * index, axis=1)[:, :WIDTH].copy()
        if brand:
            alpha = opacity * draw_watermark(brand)
            region = rgb[origin[1] :, origin[0] :][: len(alpha), :WATERMARK_WIDTH_PX]
            region[:] = np.rint(region * (1 - alpha) + grey_level * alpha)
        images.append(rgb)
    return make_frames(images)


def run_pipeline(catalog, frames, **options):
    pipeline = FramePipeline(catalog, Settings(), **options)
    results = [result for frame in frames for result in pipeline.process_frame(frame)]
    return results + pipeline.flush()


def assert_reported_brands(results, expected_brands, tolerance_frames=EDGE_TOLERANCE_FRAMES):
    """Compare every frame that is more than `tolerance_frames` from a change of brand."""
    assert len(results) == len(expected_brands)
    for index, (result, brand) in enumerate(zip(results, expected_brands, strict=True)):
        nearby = expected_brands[max(index - tolerance_frames, 0) : index + tolerance_frames + 1]
        if set(nearby) == {brand}:
            reported = [instance.brand for instance in result.instances]
            assert reported == ([brand] if brand else []), f"frame {index}"


@pytest.mark.parametrize(
    ("origin", "grey_level", "opacity"), [(TOP_RIGHT, 255, 0.18), (BOTTOM_LEFT, 0, 0.28)]
)
def test_watermark_is_reported_once_per_frame_at_its_position(catalog, origin, grey_level, opacity):
    brands = ["brizmo"] * 40
    results = run_pipeline(catalog, render_frames(brands, origin, grey_level, opacity))
    assert_reported_brands(results, brands)
    size_px = np.array(draw_watermark("brizmo").shape[1::-1])
    instances = [result.instances[0] for result in results]
    for instance in instances:
        expected_centre = (origin + size_px / 2) / (WIDTH, HEIGHT)
        np.testing.assert_allclose(instance.centre, expected_centre, atol=0.015)
        assert instance.screen_share == pytest.approx(size_px.prod() / WIDTH / HEIGHT, rel=0.2)


def test_watermark_is_missed_without_overlay_detection(catalog, monkeypatch):
    """Shows that the other tests of this module exercise `OverlayTracker`."""
    monkeypatch.setattr(OverlayTracker, "_select_tiles", lambda _: None)
    results = run_pipeline(catalog, render_frames(["brizmo"] * 40))
    assert sum(bool(result.instances) for result in results) < 20


def test_start_end_and_interruption_are_frame_accurate(catalog):
    brands = [None] * 16 + ["brizmo"] * 42 + [None] * 20 + ["brizmo"] * 15 + [None] * 15
    assert_reported_brands(run_pipeline(catalog, render_frames(brands)), brands)


def test_watermark_ends_when_another_replaces_it(catalog):
    brands = ["brizmo"] * 38 + ["kelvaq"] * 40
    assert_reported_brands(run_pipeline(catalog, render_frames(brands)), brands)


@pytest.mark.parametrize("brand", [None, *BRANDS[3:5]])  # their emblems differ from enrolled ones
def test_pan_without_enrolled_watermark_has_no_instances(catalog, brand):
    assert_reported_brands(run_pipeline(catalog, render_frames([brand] * 40)), [None] * 40)


@pytest.mark.parametrize(
    "options", [{"ignored_regions": [(0.7, 0, 1, 0.3)]}, {"brands": ["vorqa"]}]
)
def test_ignored_or_unselected_watermark_is_not_reported(catalog, options):
    results = run_pipeline(catalog, render_frames(["brizmo"] * 30), **options)
    assert_reported_brands(results, [None] * 30)


def test_chunk_with_overlap_reports_same_frames_as_whole_video(catalog):
    frames = render_frames(["brizmo"] * 60 + [None] * 15)
    whole, chunk = run_pipeline(catalog, frames)[50:], run_pipeline(catalog, frames[25:])[25:]
    expected_counts = [len(result.instances) for result in whole]
    assert [len(result.instances) for result in chunk] == expected_counts
    assert any(expected_counts)


def select_region(frames):
    finder = OverlayRegionFinder(WIDTH, HEIGHT, window_s=1)
    for frame in frames:
        finder.add_frame(frame)
    return finder.select_region(np.ones(finder.grid_shape, bool))


def test_selected_region_is_under_watermark():
    tile_origins = (
        np.argwhere(select_region(render_frames(["brizmo"] * 25)))[:, ::-1] * TILE_SIZE_PX
    )
    assert len(tile_origins)
    assert (tile_origins + TILE_SIZE_PX > TOP_RIGHT).all()
    assert (tile_origins < np.add(TOP_RIGHT, draw_watermark("brizmo").shape[1::-1])).all()


@pytest.mark.parametrize(
    ("brand", "options"),
    [(None, {}), ("brizmo", {"speed_px": 0})],
    ids=["empty pan", "static scene"],
)
def test_no_region_is_selected_without_translucent_edges_over_motion(brand, options):
    assert select_region(render_frames([brand] * 25, **options)) is None
