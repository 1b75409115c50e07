"""Tests of PDF and Illustrator logos."""

import cv2
import numpy as np
import pytest

from monitor.errors import InputError
from monitor.images import isolation
from monitor.images.logo_directory import decode_logo
from tests.support.pdf import A4_PAGE, make_pdf

# 60 x 20 points: a red square, and a blue rectangle to its right.
ARTWORK = "1 0 0 rg 100 700 20 20 re f 0 0 1 rg 130 700 30 20 re f"
WHITE_PAGE = "1 g 0 0 595 842 re f "
RED, BLUE = (255, 0, 0, 255), (0, 0, 255, 255)


def write_and_decode_logo(directory, content, name="a.pdf"):
    (directory / name).write_bytes(content)
    return decode_logo(directory / name)


def find_colour_box(rgba, colour):
    """Return the (x, y, width, height) of the pixels of `colour`."""
    return cv2.boundingRect((rgba == colour).all(axis=2).astype(np.uint8))


@pytest.mark.parametrize(
    ("name", "background", "page_attributes", "corner"),
    [
        ("a.pdf", "", A4_PAGE, (0, 0, 0, 0)),
        ("a.AI", WHITE_PAGE, A4_PAGE, (255, 255, 255, 255)),
        ("a.pdf", "0 0 9 9 re f ", A4_PAGE + "/CropBox[50 400 500 800]", (0, 0, 0, 0)),
    ],
)
def test_small_artwork_is_cropped_and_rendered_at_full_resolution(
    tmp_path, name, background, page_attributes, corner
):
    content = make_pdf(background + ARTWORK, page_attributes=page_attributes)
    rgba, warnings = write_and_decode_logo(tmp_path, content, name)
    red_x, _, red_width, red_height = find_colour_box(rgba, RED)
    blue_x, _, blue_width, _ = find_colour_box(rgba, BLUE)
    assert red_width == pytest.approx(red_height, abs=2)
    assert red_width > 280
    assert (blue_x - red_x, blue_width) == pytest.approx((1.5 * red_width,) * 2, abs=4)
    assert rgba.shape[1] <= 1024 and rgba.shape[0] < 1.5 * red_height
    assert (tuple(rgba[0, 0]), warnings) == (corner, ())


def test_page_rotation_is_applied(tmp_path):
    content = make_pdf(ARTWORK, page_attributes=A4_PAGE + "/Rotate 90")
    rgba, _ = write_and_decode_logo(tmp_path, content)
    _, red_y, _, red_height = find_colour_box(rgba, RED)
    assert find_colour_box(rgba, BLUE)[1] - red_y == pytest.approx(1.5 * red_height, abs=4)


def test_white_artwork_on_unpainted_page_is_kept(tmp_path):
    rgba, _ = write_and_decode_logo(tmp_path, make_pdf("1 g 50 50 m 550 90 l 300 800 l f"))
    assert 0.3 < (rgba == 255).all(axis=2).mean() < 0.5
    assert rgba[rgba[..., 3] > 30][:, :3].min() > 240


def test_first_nonempty_page_is_used_with_warning(tmp_path):
    rgba, warnings = write_and_decode_logo(tmp_path, make_pdf("", ARTWORK, "9 9 99 99 re f"))
    assert find_colour_box(rgba, RED)[2] > 280
    assert len(warnings) == 1 and "only page 2 of 3" in warnings[0]


ENCRYPTION = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>"
INVALID_PDF_BY_CAUSE = {
    "no PDF header": b"",
    "PostScript": b"%!PS-Adobe-3.0\n%%Creator: Adobe Illustrator(R) 8.0\n",
    "format error": make_pdf(ARTWORK)[:40],
    "password": make_pdf(ARTWORK, trailer=ENCRYPTION),
    "all pages are blank": make_pdf("", ""),
    "image is blank": make_pdf(WHITE_PAGE),
    "without PDF content": make_pdf(
        "BT /F 9 Tf 20 700 Td (This is an Adobe Illustrator File that was saved without PDF "
        "Content.) Tj ET"
    ),
}


@pytest.mark.parametrize("cause", INVALID_PDF_BY_CAUSE)
def test_invalid_pdf_is_rejected_with_its_cause(tmp_path, cause):
    with pytest.raises(InputError, match=f"a.ai: .*{cause}"):
        write_and_decode_logo(tmp_path, INVALID_PDF_BY_CAUSE[cause], "a.ai")


def test_pdf_rendering_has_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "RENDER_TIMEOUT_S", 0.001)
    with pytest.raises(InputError, match="timed out"):
        write_and_decode_logo(tmp_path, make_pdf(ARTWORK))
