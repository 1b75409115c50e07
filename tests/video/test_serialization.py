import json

import pytest

from monitor.video.probe import probe_video
from monitor.video.serialization import deserialize_video_info, serialize_video_info

# The format that existing stores contain.
STORED_JSON = (
    b'{"location":"","program":null,"digest":"0123","width":640,"height":360,"frame_rate":"25",'
    b'"timecode":null,"start_utc":null,"duration_s":4.0,"declared_s":8.0,"origin_s":0.0,'
    b'"entries":[{"time_s":1.0,"number":25,"position":900,"pts":1000,"dts":1000,'
    b'"clock":{"tick_s":0.001,"broadcast":true,"offset":3,"last_dts":960,"last_pts":961,'
    b'"step":40,"jumps":2,"earlier":[3,920,921,2]}}],"warnings":[]}'
)


def test_stored_json_is_loaded():
    video_info = deserialize_video_info(STORED_JSON, "a.ts")

    [seek_point] = video_info.seek_points
    assert (video_info.location, video_info.declared_duration_s) == ("a.ts", 8)
    assert (seek_point.packet_index, seek_point.byte_offset) == (25, 900)
    assert seek_point.packet_corrector.discontinuity_count == 2
    assert video_info.has_held_frames  # unknown, so no frame is skipped in preroll


def test_probe_result_round_trips_without_storing_location(clip_file):
    video_info = probe_video(str(clip_file))

    content = serialize_video_info(video_info)

    assert json.loads(content)["location"] == ""
    assert deserialize_video_info(content, str(clip_file)) == video_info


def test_incomplete_json_raises_value_error():
    with pytest.raises(ValueError, match="digest"):
        deserialize_video_info(b"{}", "a.ts")
