"""SRT reception from FFmpeg as the sender, on loopback."""

from contextlib import closing, suppress

import psutil
import pytest

from monitor.errors import InputError
from monitor.video.live.srt import read_srt
from tests.daemon.daemon_process import find_free_port, wait_until
from tests.daemon.external_services import create_sender
from tests.video.live.playback import write_clip

PASSPHRASE = "s3cr3tPassphrase"


@pytest.mark.parametrize(("mode", "sender_mode"), [("caller", "listener"), ("listener", "caller")])
def test_encrypted_stream_is_received_without_passphrase_on_a_command_line(
    tmp_path, mode, sender_mode
):
    url = f"srt://127.0.0.1:{find_free_port()}?passphrase={PASSPHRASE}&latency=50000"
    clip = write_clip(tmp_path / "a.mp4", 50)
    with create_sender(clip, "-f", "mpegts", f"{url}&mode={sender_mode}") as sender:

        def receive_first_chunk():
            source_url = f"{url}&streamid=#!::r=live,m=request&mode={mode}"
            with suppress(InputError), closing(read_srt(source_url, 10)) as chunks:
                chunk = next(chunks)
                for child in psutil.Process().children(recursive=True):
                    assert child.pid == sender.process.pid or PASSPHRASE not in str(child.cmdline())
                return chunk

        chunk = wait_until(receive_first_chunk)
    assert set(chunk[::188]) == {0x47}  # the MPEG-TS sync byte


def test_wrong_passphrase_gives_error_with_cause(tmp_path):
    url = f"srt://127.0.0.1:{find_free_port()}?passphrase={PASSPHRASE}"
    with (
        create_sender(write_clip(tmp_path / "a.mp4", 10), "-f", "mpegts", f"{url}&mode=listener"),
        pytest.raises(InputError, match="Incorrect passphrase"),
    ):
        next(read_srt(f"{url}2", 30))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("passphrase=short", "passphrase; expected 10 to 79 characters"),
        ("latency=2s", "latency is '2s'; expected an integer"),
        ("mode=server", "mode is 'server'; expected caller"),
        ("mode=listener", "no SRT caller has connected"),
    ],
)
def test_invalid_option_or_absent_caller_gives_error_with_cause(query, message):
    with pytest.raises(InputError, match=message):
        next(read_srt(f"srt://127.0.0.1:{find_free_port()}?{query}", 0.1))
