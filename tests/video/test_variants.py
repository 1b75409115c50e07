"""Every variant of the test clip decodes to the rendered frames, at the correct times."""

import zlib

import cv2
import numpy as np
import pytest

from monitor.video.probe import probe_video
from monitor.video.reader import VideoReader, read_frames
from tests.video.variants import VARIANTS, make_variant


def downscale_image(rgb):
    return cv2.resize(rgb, (160, 90), interpolation=cv2.INTER_AREA).astype(np.float32)


def compute_luma_checksum(image):
    return zlib.crc32(image.luma[: image.height, : image.width].copy())


@pytest.fixture(scope="module")
def expected_images(clip):
    return np.array([downscale_image(clip.render_rgb(time_s)) for time_s in clip.frame_times])


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_decodes_to_original_images_and_times(variant, clip_file, expected_images):
    frames = list(read_frames(make_variant(variant, clip_file)))

    assert frames[0].time_s == 0
    assert frames[-1].time_s + frames[-1].duration_s == pytest.approx(4, abs=0.041)
    assert len(frames) >= (72 if variant == "variable_rate.mkv" else 98)
    assert not any(frame.is_discontinuity for frame in frames)
    for frame in frames[::3]:
        image = frame.image
        assert image.width / image.height == pytest.approx(16 / 9, rel=0.01)
        errors = np.abs(expected_images - downscale_image(image.to_rgb())).mean(axis=(1, 2, 3))
        assert errors.argmin() == round(frame.time_s * 25)
        assert errors.min() < (20 if variant in ("pq.mp4", "hlg.mp4") else 5)


@pytest.mark.parametrize("variant", VARIANTS)
def test_reading_an_interval_matches_reading_from_start(variant, clip_file):
    video_info = probe_video(str(make_variant(variant, clip_file)))

    reader = VideoReader(video_info)

    def read_checksums(*interval):
        return [
            (frame.time_s, compute_luma_checksum(frame.image))
            for frame in reader.read_frames(*interval)
        ]

    all_frames = read_checksums()
    assert video_info.duration_s == pytest.approx(4, abs=0.041)
    assert bool(video_info.seek_points) == (variant != "raw.h264")
    for start_s, end_s in [(1.5, 2.5), (3.3, 9)]:
        assert read_checksums(start_s, end_s) == [
            frame for frame in all_frames if start_s <= frame[0] < end_s
        ]
    # The demuxer flags a packet at the splice of the *_change variants as corrupt.
    assert reader.corrupt_count == 0 or variant == "damaged.mp4" or "_change" in variant


def test_yuv420p_frame_is_not_copied(clip_file):
    luma = next(read_frames(clip_file)).image.luma

    while isinstance(luma, np.ndarray):
        assert not luma.flags.owndata
        luma = luma.base
