"""The interface of event receivers, and the JSON Lines file receiver."""

import os
import select
import stat
from typing import Protocol

from monitor.events.config import (
    FileReceiverSettings,
    MqttSettings,
    ReceiverSettings,
    WebhookSettings,
)
from monitor.events.mqtt_receiver import MqttReceiver
from monitor.events.webhook_receiver import WebhookReceiver
from monitor.filesystem import find_standard_stream


class Receiver(Protocol):
    def send_event(self, payload: str) -> None:
        """Send one serialized CloudEvent. Return once it is acknowledged, and raise otherwise."""

    def close(self) -> None: ...


def open_receiver(settings: ReceiverSettings) -> Receiver:
    """Create the client that matches the type of `settings`."""
    match settings:
        case FileReceiverSettings():
            return FileReceiver(settings)
        case WebhookSettings():
            return WebhookReceiver(settings)
        case MqttSettings():
            return MqttReceiver(settings)
    raise TypeError(f"unsupported receiver settings type: {type(settings).__name__}")


class FileReceiver:
    """Appends each event to a JSON Lines file and syncs it to disk."""

    def __init__(self, settings: FileReceiverSettings) -> None:
        self._path = settings.path
        self._path.parent.mkdir(parents=True, exist_ok=True)

    def send_event(self, payload: str) -> None:
        line = f"{payload}\n".encode()
        stream_fd = find_standard_stream(self._path)
        # A file is reopened for each event, so log rotation needs no signal.
        with open(stream_fd or self._path, "ab", buffering=0, closefd=not stream_fd) as file:
            written_bytes = file.write(line) or 0
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                # A pipe, socket or device may accept part of a line, and cannot be synced.
                while written_bytes < len(line):
                    select.select([], [file], [])
                    written_bytes += file.write(line[written_bytes:]) or 0
            elif written_bytes < len(line):
                file.seek(-written_bytes, os.SEEK_CUR)
                file.truncate()  # remove the partial line
                raise OSError(f"wrote {written_bytes} of {len(line)} bytes; the disk is full")
            else:
                os.fsync(file.fileno())

    def close(self) -> None:
        pass
