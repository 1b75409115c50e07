"""Plain wordmarks on boards, beside other words that correlate with them."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from monitor.config import Settings
from monitor.demo.clip import Clip
from monitor.enrolment.catalog_loader import load_catalog
from monitor.pipeline.frame_pipeline import FramePipeline
from monitor.records import Frame, YuvImage

FRAME_RATE = 25
BOARD_TOP, BOARD_HEIGHT, BOARD_WIDTH = 150, 44, 190


def draw_board(word):
    board = Image.new("RGB", (BOARD_WIDTH, BOARD_HEIGHT), "#123a8c")
    centre = BOARD_WIDTH / 2, BOARD_HEIGHT / 2
    ImageDraw.Draw(board).text(
        centre, word, "white", ImageFont.load_default(36), "mm", stroke_width=1
    )
    return np.array(board)


@pytest.fixture(scope="module")
def wordmark_catalog(tmp_path_factory):
    """Enrol one wordmark as a crop from a frame, with the board's edges."""
    directory = tmp_path_factory.mktemp("wordmarks")
    crop = np.pad(draw_board("MORTEK"), ((5, 5), (0, 0), (0, 0)), constant_values=150)
    Image.fromarray(crop).save(directory / "mortek.png")
    return load_catalog(directory, Settings())


def scan_words(catalog, words, draw_occluder=None):
    """Show one word per frame on a moving board. Return whether each frame reports the logo."""
    pipeline, background, results = FramePipeline(catalog, Settings()), Clip([]), []
    for index, word in enumerate(words):
        rgb = background.render_rgb(index / FRAME_RATE)
        rgb[BOARD_TOP - 5 : BOARD_TOP + BOARD_HEIGHT + 5] = 150
        rgb[BOARD_TOP : BOARD_TOP + BOARD_HEIGHT] = draw_board("")[0, 0]
        left = 120 + 2 * index
        rgb[BOARD_TOP : BOARD_TOP + BOARD_HEIGHT, left : left + BOARD_WIDTH] = draw_board(word)
        if draw_occluder:
            draw_occluder(rgb, index)
        image = YuvImage.from_rgb(cv2.GaussianBlur(rgb, (0, 0), 0.8))
        results += pipeline.process_frame(Frame(index / FRAME_RATE, 1 / FRAME_RATE, image))
    return [bool(result.instances) for result in results + pipeline.flush()]


@pytest.mark.parametrize("other_word", ["HASLUN", "NOBREX", "BALTEK", "MORVAS"])
def test_track_covers_only_its_own_frames_when_board_changes_sponsor(wordmark_catalog, other_word):
    words = [other_word] * 17 + ["MORTEK"] * 20 + [other_word] * 23
    assert scan_words(wordmark_catalog, words) == [word == "MORTEK" for word in words]


def test_exposure_is_not_split_when_player_crosses_board(wordmark_catalog):
    def draw_player(rgb, index):
        cv2.ellipse(rgb, (460 - 6 * index, 175), (16, 60), 8, 0, 360, (200, 30, 30), -1)

    is_reported = scan_words(wordmark_catalog, ["MORTEK"] * 50, draw_player)
    assert is_reported[0] and is_reported[-1]
    assert is_reported.count(False) < Settings().exposures.max_gap_s * FRAME_RATE / 2
