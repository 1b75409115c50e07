"""The behaviour of a live source whose consumer is slower than real time."""

import time
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

from monitor.demo.clip import Clip
from monitor.video.live import packet_queue, source
from monitor.video.live.config import LiveSourceSettings
from monitor.video.live.packet_queue import PacketQueue, QueuedPacket
from monitor.video.live.source import LiveSource, LiveSourceState


def test_full_queue_drops_packets_up_to_keyframe(monkeypatch):
    monkeypatch.setattr(packet_queue, "MAX_QUEUE_BYTES", 50_000)
    queue = PacketQueue()
    for index in range(1010):
        packet = SimpleNamespace(size=1000, is_keyframe=index % 40 == 0)
        queue.put_packet(QueuedPacket(packet, index / 25, 0))
    popped = list(iter(lambda: queue.pop_packet(0), None))
    assert len(popped) <= 50
    assert popped[0][0].packet.is_keyframe
    assert len(popped) + sum(dropped_count for _, dropped_count in popped) == 1010


def test_source_signals_lag_before_dropping_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "SLOWDOWN_START_LAG_S", 0.1)
    monkeypatch.setattr(source, "SKIP_NON_REFERENCE_LAG_S", 0.8)
    monkeypatch.setattr(source, "DROP_BACKLOG_LAG_S", 1.0)
    path = Clip([], duration_s=4, size=(160, 90)).write_video(tmp_path / "a.mp4", {"g": "5"})
    live_source = LiveSource(LiveSourceSettings(url=str(path)))
    frames, counts, has_lagged_before_drop = [], Counter(), False
    while live_source.state is not LiveSourceState.ENDED:
        new_frames = live_source.poll_frames(0.1)
        counts.update(live_source.pop_statistics().counts)
        for frame in new_frames:
            frames.append(frame)
            has_lagged_before_drop |= live_source.is_lagging and not counts["shed_frames"]
            time.sleep(0.1)
    assert has_lagged_before_drop
    assert counts["shed_frames"] == 100 - len(frames) > 0
    frames_after_gaps = [
        frame for previous, frame in pairwise(frames) if frame.time_s - previous.time_s > 0.041
    ]
    assert frames_after_gaps
    assert all(frame.is_discontinuity for frame in frames_after_gaps)
