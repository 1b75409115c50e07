"""The whole detection method, on rendered scenes with known outlines."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numba
import numpy as np
import pytest

from monitor.config import Settings
from monitor.demo.clip import Board, Clip
from monitor.demo.logos import BRANDS
from monitor.detection.detector import MAX_IMAGE_PIXELS, Detector
from monitor.jit.threads import limit_threads
from monitor.records import YuvImage, compute_bounding_box
from tests.features.scenes import make_chroma_only_image, render_test_image


@pytest.fixture(scope="module")
def detect_logos(catalog):
    def detect_logos(rgb, **settings):
        image = YuvImage.from_rgb(np.ascontiguousarray(rgb))
        return Detector(catalog, Settings(**settings)).detect(image)

    return detect_logos


def render_scene(board):
    """Return an RGB image that shows `board`, and the true outline of its logo."""
    clip = Clip([board])
    return clip.render_rgb(), np.array(board.get_outline(0, clip.size))


def assert_single_detection(detections, brand, outline, tolerance_px=5):
    assert [detection.brand for detection in detections] == [brand]
    np.testing.assert_allclose(detections[0].outline, outline, atol=tolerance_px)


@pytest.mark.parametrize("rotation_deg", [0, 30, 90, 180, 250])
def test_rotated_logo_is_detected(detect_logos, rotation_deg):
    rgb, outline = render_scene(Board("brizmo", rotation_deg=rotation_deg))
    assert_single_detection(detect_logos(rgb), "brizmo", outline)


@pytest.mark.parametrize(("width", "slant"), [(0.1, 0), (0.9, 0), (0.4, 0.35)])
def test_small_large_or_slanted_logo_is_detected(detect_logos, width, slant):
    rgb, outline = render_scene(Board("kelvaq", width=width, slant=slant))
    assert_single_detection(detect_logos(rgb), "kelvaq", outline, tolerance_px=3 + 10 * width)


def test_intensity_inverted_logo_is_detected(detect_logos):
    rgb, outline = render_scene(Board("vorqa"))
    assert_single_detection(detect_logos(255 - rgb), "vorqa", outline)


def test_mirrored_logo_is_detected(detect_logos):
    rgb, outline = render_scene(Board("brizmo"))
    assert_single_detection(detect_logos(rgb[:, ::-1]), "brizmo", outline * (-1, 1) + (640, 0))


def test_logo_on_cylinder_is_detected(detect_logos):
    rgb, outline = render_scene(Board("brizmo"))
    y, x = np.mgrid[:360, :640].astype(np.float32)
    radius = 135  # the logo covers 110 degrees
    angles = np.arcsin(((x - 320) / radius).clip(-1, 1))
    warped = cv2.remap(rgb, 320 + radius * angles, y + 40 * (1 - np.cos(angles)), cv2.INTER_LINEAR)
    angles = (outline[:, 0] - 320) / radius
    expected = np.c_[320 + radius * np.sin(angles), outline[:, 1] - 40 * (1 - np.cos(angles))]
    assert_single_detection(detect_logos(warped), "brizmo", expected, tolerance_px=15)


def test_logo_without_luma_contrast_is_detected_only_with_colour_features(catalog):
    image = make_chroma_only_image("brizmo")
    [detection] = Detector(catalog, Settings()).detect(image)
    assert detection.brand == "brizmo"
    assert detection.box == pytest.approx((80, 80, image.width - 80, image.height - 80), abs=8)
    assert not Detector(catalog, Settings(features={"colour": False})).detect(image)


def test_blur_reduces_clarity(detect_logos):
    rgb, _ = render_scene(Board("vorqa"))
    [sharp], [blurred] = detect_logos(rgb), detect_logos(cv2.GaussianBlur(rgb, (0, 0), 3))
    assert blurred.clarity < sharp.clarity - 0.1


def test_images_without_enrolled_logos_give_no_detections(detect_logos):
    images = [render_scene(Board(brand))[0] for brand in BRANDS[3:]]
    images += [render_test_image(seed) for seed in range(100, 106)]
    assert [detection for rgb in images for detection in detect_logos(rgb)] == []


def test_detection_in_downscaled_image_has_input_coordinates(detect_logos):
    rgb, outline = render_scene(Board("vorqa"))
    top, left = 2200, 3400
    assert top * left < MAX_IMAGE_PIXELS < (top + 360) * (left + 640)
    [detection] = detect_logos(np.pad(rgb, ((top, 0), (left, 0), (0, 0))))
    assert detection.box == pytest.approx(compute_bounding_box(np.add(outline, (left, top))), abs=6)


def test_proposals_from_stored_features_equal_those_of_full_detection(catalog, clip):
    detector = Detector(catalog, Settings())
    result = detector.run_detection(YuvImage.from_rgb(clip.render_rgb(1.6)), max_proposals=50)
    proposals = detector.generate_proposals(result.features, result.image_size, max_proposals=50)
    assert len(proposals.score) == 50
    np.testing.assert_equal(proposals, result.proposals)


def test_support_features_alone_give_no_proposals(catalog, clip):
    detector, rgb = Detector(catalog, Settings()), clip.render_rgb(1.6)
    support_features, _ = detector.extract_still_image_features(YuvImage.from_rgb(rgb))
    blank_image = YuvImage.from_rgb(np.zeros_like(rgb))
    result = detector.run_detection(
        blank_image, max_proposals=50, support_features=support_features
    )
    assert len(result.hypotheses.score) > 0
    assert len(result.features.word) == len(result.proposals.score) == 0


@pytest.mark.parametrize(
    "voting",
    [
        {"enabled": False},
        {"partitions": 1, "columns": 2, "rows": 2},
        {"kernel": "bhatt", "rows": 48},
    ],
)
def test_voting_settings_can_change_without_new_enrolment(detect_logos, clip, voting):
    detections = detect_logos(clip.render_rgb(1.6), voting=voting)
    assert sorted(detection.brand for detection in detections) == ["brizmo", "vorqa"]


@pytest.mark.parametrize("pattern", ["flat", "noise", "chequerboard"])
@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 500), (2, 3000), (3000, 2), (3, 3), (23, 25), (129, 257)]
)
def test_degenerate_images_give_no_detections(detect_logos, shape, pattern):
    rgb = {
        "flat": np.full((*shape, 3), 255),
        "noise": np.random.default_rng(0).integers(0, 256, (*shape, 3)),
        "chequerboard": np.dstack([(np.indices(shape) // 4).sum(axis=0) % 2 * 255] * 3),
    }[pattern]
    assert detect_logos(rgb.astype(np.uint8)) == []


@pytest.fixture
def set_thread_limit():
    yield limit_threads
    limit_threads(numba.config.NUMBA_NUM_THREADS)


def test_results_do_not_depend_on_thread_count(catalog, detect_logos, clip, set_thread_limit):
    detector, rgb, results = Detector(catalog, Settings()), clip.render_rgb(1.6), []
    for thread_count in (1, 2):
        set_thread_limit(thread_count)
        features, _ = detector.extract_still_image_features(YuvImage.from_rgb(rgb))
        detections = detect_logos(rgb, min_confidence=0)
        assert len(detections) >= 2
        results.append(([field.tolist() for field in features], detections))
    assert results[0] == results[1]


def test_concurrent_calls_give_same_results_as_sequential_calls(detect_logos, clip):
    images = [clip.render_rgb(time_s) for time_s in (0.5, 1.6, 3.0)] * 4
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(detect_logos, images))
    assert all(results)
    assert results == [detect_logos(rgb) for rgb in images[:3]] * 4
