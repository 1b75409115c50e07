"""Service status notifications to systemd, following sd_notify(3)."""

import os
import socket
from contextlib import suppress


def notify_systemd(state: str) -> None:
    """Send `state`, such as "READY=1", to $NOTIFY_SOCKET if that variable is set."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client, suppress(OSError):
            client.setblocking(False)
            is_abstract_socket = address.startswith("@")
            client.sendto(state.encode(), "\0" + address[1:] if is_abstract_socket else address)
