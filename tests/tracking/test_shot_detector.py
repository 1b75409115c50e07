import pytest

from monitor.demo.clip import Clip
from monitor.tracking.shot_detector import ShotDetector


@pytest.mark.parametrize(("pan_speed", "cuts"), [(0, [0.4, 1.0]), (0.05, [0.4, 1.0]), (1.5, [])])
def test_cuts_are_detected_and_pans_are_not(pan_speed, cuts):
    detector = ShotDetector()
    clip = Clip([], duration_s=1.6, cuts=cuts, pan_speed=pan_speed, size=(320, 180))
    cut_times = [frame.time_s for frame in clip.iter_frames() if detector.detect_cut(frame)]
    assert [time_s for time_s in cut_times if time_s > 0.1] == cuts
