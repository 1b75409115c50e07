"""References that are crops of slanted boards, or silhouettes on a texture."""

import cv2
import numpy as np
import pytest
from PIL import Image

from monitor.config import Settings
from monitor.demo.logos import BRANDS, draw_logo
from monitor.enrolment.catalog_loader import load_catalog
from monitor.enrolment.rectification import rectify_board
from monitor.enrolment.texture_removal import remove_texture
from tests.enrolment.test_reference_builder import composite_on_background, detect_logos

GRASS, STANDS, BOARD = (70, 120, 50), (90, 80, 85), (235, 235, 225)
SILHOUETTE = np.array([(10, 95), (110, 12), (100, 55), (215, 30), (85, 125), (98, 78)])


def shear_vertically(rgb, slope, border_mode=cv2.BORDER_REPLICATE):
    height, width = rgb.shape[:2]
    matrix = np.array([[1, 0, 0], [slope, 1, max(-slope, 0) * width]], float)
    size = width, height + round(abs(slope) * width)
    return cv2.warpAffine(rgb, matrix, size, borderMode=border_mode)


def render_board(brand, above=STANDS, below=GRASS):
    """Return the logo on a board with 8 px margins, between two rows of other colours."""
    logo = cv2.resize(draw_logo(brand), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    board = composite_on_background(np.pad(logo, ((10, 10), (8, 8), (0, 0))), BOARD)
    board[:2], board[-2:] = above, below
    return board


def render_silhouette(pattern, texture_level=80):
    y, x = np.indices((136, 226))
    is_dark = {
        "none": x < 0,
        "dots": np.hypot(x % 12 - 6, y % 12 - 6) < 3.5,
        "stripes": (x + y) % 16 < 6,
        "noise": cv2.resize(np.random.default_rng(0).random((34, 56)), (226, 136)) < 0.5,
    }[pattern]
    grey = cv2.fillPoly(np.where(is_dark, texture_level, 235).astype(np.uint8), [SILHOUETTE], [20])
    return cv2.cvtColor(cv2.GaussianBlur(grey, (0, 0), 0.6), cv2.COLOR_GRAY2RGB)


@pytest.mark.usefixtures("catalog")
@pytest.mark.parametrize("slope", [-0.3, 0.12])
def test_outline_from_slanted_crop_covers_only_logo(tmp_path, slope):
    board = render_board("brizmo")
    Image.fromarray(shear_vertically(board, slope)).save(tmp_path / "brizmo.png")
    scene = np.pad(board, ((60, 60), (60, 60), (0, 0)), mode="edge")
    [detection] = detect_logos(load_catalog(tmp_path, Settings()), scene)
    left, top, right, bottom = 68, 70, scene.shape[1] - 68, scene.shape[0] - 70
    expected_outline = [(left, top), (right, top), (right, bottom), (left, bottom)]
    np.testing.assert_allclose(detection.outline, expected_outline, atol=5)


@pytest.mark.parametrize("brand", BRANDS)
def test_frontal_italic_and_slanted_designs_are_not_changed(brand):
    frontal = render_board(brand)
    italic = shear_vertically(frontal.swapaxes(0, 1).copy(), -0.25).swapaxes(0, 1).copy()
    rising_lettering = shear_vertically(render_board(brand, BOARD, BOARD), -0.2)
    slanted_banner = shear_vertically(render_board(brand, (200, 0, 0), (200, 0, 0)), -0.2)
    for rgb in (frontal, italic, rising_lettering, slanted_banner):
        assert rectify_board(rgb) is None
        assert remove_texture(rgb) is None


@pytest.mark.parametrize("texture_level", [20, 80])
@pytest.mark.parametrize("pattern", ["dots", "stripes"])
def test_silhouette_is_segmented_from_texture(pattern, texture_level):
    is_foreground = remove_texture(render_silhouette(pattern, texture_level)).is_foreground
    expected = render_silhouette("none")[..., 0] < 128
    assert (is_foreground & expected).sum() / (is_foreground | expected).sum() > 0.8


@pytest.mark.usefixtures("catalog")
def test_silhouette_on_texture_is_detected_on_plain_background(tmp_path):
    Image.fromarray(render_silhouette("noise")).save(tmp_path / "zigzag.png")
    scene = np.pad(render_silhouette("none"), ((50, 50), (50, 50), (0, 0)), mode="edge")
    [detection] = detect_logos(load_catalog(tmp_path, Settings()), scene)
    expected_box = np.r_[SILHOUETTE.min(axis=0), SILHOUETTE.max(axis=0)] + 50
    assert detection.box == pytest.approx(expected_box, abs=12)
