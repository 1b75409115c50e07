"""Tests of outline and label drawing."""

import numpy as np
import pytest
from PIL import Image

from monitor.images.drawing import draw_box, draw_filled_label, draw_outline, draw_text_label

RED = (255, 0, 0)
CORNERS = np.array([[19.6, 30.4], [60, 30], [60, 50], [20, 50]])


@pytest.fixture
def rgb():
    return np.zeros((64, 96, 3), np.uint8)


def test_outline_is_closed_and_not_filled(rgb):
    draw_outline(rgb, CORNERS, RED)
    assert (rgb[[30, 40, 50, 40], [40, 60, 40, 20], 0] > 200).all()
    assert not rgb[33:48, 23:58].any()


def test_box_does_not_cover_its_contents(rgb):
    image = Image.fromarray(rgb)
    draw_box(image, (20, 30, 60, 50), RED, 2)
    is_drawn = np.asarray(image).any(axis=2)
    assert is_drawn[28:30, 18:63].all()
    assert not is_drawn[30:51, 20:61].any()


def test_text_label_is_above_outline(rgb):
    draw_text_label(rgb, CORNERS, "ACME", RED)
    assert rgb[:30].any()
    assert not rgb[30:].any()


@pytest.mark.parametrize("offset", [-500, 0, 500])
@pytest.mark.parametrize("text", ["acme", "a label that is wider than the image"])
def test_filled_label_is_clamped_to_image(rgb, offset, text):
    draw_filled_label(rgb, CORNERS + offset, text, RED, font_size=12)
    assert rgb.any(axis=(1, 2)).sum() == 18
