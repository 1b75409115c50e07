"""The images of `detect --explain`."""

import pytest

from monitor.config import Settings
from monitor.demo.clip import Board, Clip
from monitor.detection.detector import Detector
from monitor.detection.visualization import draw_explanations
from monitor.records import YuvImage


@pytest.mark.parametrize(("min_confidence", "detection_count"), [(0.5, 1), (1, 0)])
def test_best_candidate_is_drawn_without_matching_again(catalog, min_confidence, detection_count):
    detector = Detector(catalog, Settings(min_confidence=min_confidence))
    image = YuvImage.from_rgb(Clip([Board("vorqa")]).render_rgb())
    result = detector.detect_in_still_image(image)
    assert len(detector.to_detections(result)) == detection_count
    matching_time_s = detector.stage_timer.stage_seconds["match"]
    drawings = draw_explanations(detector, result, image)
    assert detector.stage_timer.stage_seconds["match"] == matching_time_s
    assert list(drawings) == ["matches", "groups", "votes"]
    # The background is at half brightness, so only the outline and the label are near white.
    assert all((rgb > 200).all(axis=2).any() for rgb in drawings.values())
