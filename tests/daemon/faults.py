"""Test streams with fault injection. The benchmarks measure recovery from the same faults."""

from tests.daemon.daemon_process import find_free_port
from tests.daemon.external_services import (
    WebServer,
    build_hls_output,
    build_udp_output,
    create_sender,
    run_ffmpeg,
)


class UdpStream:
    """Streams `video` over UDP without faults. Subclasses override the two fault methods."""

    def __init__(self, name, video, directory):
        self.name, self.video, self.directory = name, video, directory
        self.port = find_free_port()
        self.source_config = {"name": name, "url": f"udp://127.0.0.1:{self.port}"}
        self.sender = create_sender(video, *build_udp_output(self.port))

    def __enter__(self):
        self.sender.start()
        return self

    def __exit__(self, *_):
        self.sender.kill()

    def inject_fault(self, daemon):
        pass

    def clear_fault(self):
        pass


class KilledSender(UdpStream):
    def inject_fault(self, daemon):
        self.sender.kill()

    def clear_fault(self):
        self.sender.start()


class SuspendedSender(UdpStream):
    def inject_fault(self, daemon):
        self.sender.suspend()

    def clear_fault(self):
        self.sender.resume()


class ChangedPid(UdpStream):
    """The sender restarts with a different MPEG-TS packet identifier for the video."""

    video_pid = 0x100

    def inject_fault(self, daemon):
        self.sender.kill()
        self.video_pid += 1
        output = build_udp_output(self.port, "-streamid", f"0:{self.video_pid}")
        self.sender = create_sender(self.video, *output).start()


class ChangedResolution(UdpStream):
    def __enter__(self):
        self.alternate_video = self.directory / "larger.mp4"
        scale_options = ["-vf", "scale=iw*3/2:-2", "-preset", "ultrafast", "-g", "25"]
        run_ffmpeg("-i", self.video, "-an", *scale_options, self.alternate_video)
        return super().__enter__()

    def inject_fault(self, daemon):
        self.sender.kill()
        self.video, self.alternate_video = self.alternate_video, self.video
        self.sender = create_sender(self.video, *build_udp_output(self.port)).start()


class KilledWorker(UdpStream):
    def inject_fault(self, daemon):
        daemon.find_worker(self.name).kill()


class SuspendedWorker(UdpStream):
    def inject_fault(self, daemon):
        daemon.find_worker(self.name).suspend()


class StalledHls(KilledSender):
    """The playlist stops updating, then restarts with a media sequence number of zero."""

    def __init__(self, name, video, directory):
        self.name = name
        self.server = WebServer(directory / name)
        self.source_config = {"name": name, "url": f"{self.server.url}/live.m3u8"}
        self.sender = create_sender(video, *build_hls_output(directory / name / "live.m3u8"))

    def __enter__(self):
        self.server.start()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self.server.kill()


FAULTS = {
    "killed-sender": KilledSender,
    "suspended-sender": SuspendedSender,
    "changed-pid": ChangedPid,
    "changed-resolution": ChangedResolution,
    "killed-worker": KilledWorker,
    "suspended-worker": SuspendedWorker,
    "stalled-hls": StalledHls,
}
PERSISTENT_FAULTS = ("killed-sender", "suspended-sender", "stalled-hls")  # until `clear_fault`
