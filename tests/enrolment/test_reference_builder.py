"""Enrolment of logo images with transparency, margins, extreme shapes or no usable content."""

import cv2
import numpy as np
import pytest
from PIL import Image

from monitor.config import Settings
from monitor.demo.clip import Board, Clip
from monitor.demo.logos import draw_logo, write_logos
from monitor.detection.detector import Detector
from monitor.detection.orientation_field import GRID_COLUMNS, GRID_DENSITY, WORKSPACE_PADDING
from monitor.enrolment.catalog_loader import load_catalog
from monitor.enrolment.reference_image import ReferenceImage
from monitor.enrolment.templates import build_templates
from monitor.jit.simd import LANES
from monitor.records import YuvImage, compute_bounding_box

pytestmark = pytest.mark.usefixtures("catalog")
LOGO = draw_logo("brizmo")


def composite_on_background(rgba, colour):
    opacity = rgba[..., 3:] / 255
    return (rgba[..., :3] * opacity + np.multiply(colour, 1 - opacity)).astype(np.uint8)


def make_white_image(height, width):
    return np.full((height, width), 255, np.uint8)


LOGO_VERSIONS = {
    "white on transparent": np.dstack([np.full_like(LOGO[..., :3], 255), LOGO[..., 3]]),
    "half transparent": np.dstack([LOGO[..., :3], LOGO[..., 3] // 2]),
    "wide margins on yellow": composite_on_background(
        np.pad(LOGO, ((200, 9), (30, 300), (0, 0))), (250, 220, 40)
    ),
}
DEGENERATE_IMAGES = {
    "dot": cv2.circle(make_white_image(64, 64), (32, 32), 20, 0, -1),
    "one pixel": cv2.circle(make_white_image(9, 9), (4, 4), 0, 0, -1),
    "horizontal line": cv2.line(make_white_image(40, 900), (10, 20), (890, 20), 0),
    "vertical line": cv2.line(make_white_image(900, 3), (1, 10), (1, 890), 0),
    "two pixels": np.array([[0, 255]], np.uint8),
    "ramp": np.tile(np.arange(256, dtype=np.uint8), (100, 1)),
    "noise": np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8),
}


def detect_logos(catalog, rgb):
    return Detector(catalog, Settings()).detect(YuvImage.from_rgb(rgb))


@pytest.mark.parametrize("version", LOGO_VERSIONS)
def test_logo_is_detected_regardless_of_transparency_and_margins(tmp_path, version):
    Image.fromarray(LOGO_VERSIONS[version]).save(tmp_path / "brizmo.png")
    clip = Clip([Board("brizmo")])
    [detection] = detect_logos(load_catalog(tmp_path, Settings()), clip.render_rgb())
    expected_box = compute_bounding_box(clip.boards[0].get_outline(0, clip.size))
    assert detection.box == pytest.approx(expected_box, abs=6)


@pytest.mark.parametrize("slogan_length", [44, 60])
def test_outline_of_very_wide_logo_has_its_width_and_height(tmp_path, slogan_length):
    logo = draw_logo("the quick brown fox jumps over the lazy dog again and again"[:slogan_length])
    logo = np.ascontiguousarray(logo[20:-10])
    assert logo.shape[1] > 20 * logo.shape[0]
    Image.fromarray(logo).save(tmp_path / "wide.png")
    rgb = composite_on_background(logo, 230)
    rgb = cv2.resize(rgb, None, fx=0.3, fy=0.3, interpolation=cv2.INTER_AREA)
    rgb = np.pad(rgb, ((50, 50), (50, 50), (0, 0)), constant_values=230)
    [detection] = detect_logos(load_catalog(tmp_path, Settings()), rgb)
    assert detection.box[::2] == pytest.approx((50, rgb.shape[1] - 50), abs=12)
    assert detection.box[1::2] == pytest.approx((50, rgb.shape[0] - 50), abs=4)


@pytest.mark.parametrize("aspect_ratio", [12, 28, 48])
def test_grids_of_wide_logo_have_five_rows_and_fit_workspace(aspect_ratio):
    rgb = np.random.default_rng(0).integers(0, 256, (32, 32 * aspect_ratio, 3), np.uint8)
    image = ReferenceImage(rgb, None, 100)
    [grids] = build_templates(image)[0].grids
    assert 2 * image.half_size[1] * grids[0, GRID_DENSITY] > 5.5
    assert grids[:, GRID_COLUMNS].max() + 2 * LANES < WORKSPACE_PADDING


@pytest.mark.parametrize("name", DEGENERATE_IMAGES)
def test_degenerate_logo_is_reported_and_does_not_change_detections(tmp_path, name):
    Image.fromarray(DEGENERATE_IMAGES[name]).save(tmp_path / "degenerate.png")
    catalog = load_catalog(write_logos(tmp_path, ["brizmo"]), Settings())
    detections = detect_logos(catalog, Clip([Board("brizmo")]).render_rgb())
    assert [detection.brand for detection in detections] == ["brizmo"]
    assert name == "noise" or "degenerate.png" in "".join(catalog.warnings + catalog.failures)
