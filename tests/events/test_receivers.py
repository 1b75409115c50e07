"""The file receiver, and the TLS and resource handling of the network receivers."""

import gc
import socket
import ssl
import subprocess
import sys
from contextlib import closing

import httpx
import psutil
import pytest

from monitor.events.config import FileReceiverSettings, MqttSettings, WebhookSettings
from monitor.events.mqtt_receiver import MqttReceiver
from monitor.events.receivers import FileReceiver
from monitor.events.webhook_receiver import WebhookReceiver
from tests.daemon.external_services import (
    WebhookServer,
    create_mqtt_broker,
    make_ca_signed_certificate,
    make_certificate,
)

PAYLOAD = '{"id": "1", "data": {"source": "tv", "brand": "acme"}}'


@pytest.fixture(params=["self-signed", "signed by a plain openssl CA"])
def tls_files(request, tmp_path):
    """`(ca_file, (certificate, key))` for a server on 127.0.0.1."""
    if request.param == "self-signed":
        certificate, key = make_certificate(tmp_path, "server")
        return certificate, (certificate, key)
    return make_ca_signed_certificate(tmp_path)


def test_closed_mqtt_receiver_leaks_no_file_descriptor(tmp_path):
    with create_mqtt_broker(tmp_path) as broker:
        gc.collect()
        initial_fd_count = psutil.Process().num_fds()
        receiver = MqttReceiver(MqttSettings(name="a", url=f"mqtt://127.0.0.1:{broker.port}"))
        receiver.send_event(PAYLOAD)
        receiver.close()
        del receiver
        assert psutil.Process().num_fds() <= initial_fd_count


def test_webhook_certificate_is_trusted_only_with_ca_file(tls_files):
    ca_file, certificate = tls_files
    with WebhookServer(certificate) as server:
        settings = {"name": "a", "url": server.url, "secret": "x" * 16}
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            WebhookReceiver(WebhookSettings(**settings)).send_event(PAYLOAD)
        WebhookReceiver(WebhookSettings(**settings, ca_file=ca_file)).send_event(PAYLOAD)
    assert len(server.accepted_requests) == 1


def test_mqtt_certificate_is_trusted_only_with_ca_file(tls_files, tmp_path):
    ca_file, certificate = tls_files
    with create_mqtt_broker(tmp_path, certificate) as broker:
        settings = {"name": "a", "url": f"mqtts://127.0.0.1:{broker.port}"}
        with pytest.raises(ssl.SSLCertVerificationError):
            MqttReceiver(MqttSettings(**settings))
        with closing(MqttReceiver(MqttSettings(**settings, ca_file=ca_file))) as receiver:
            receiver.send_event(PAYLOAD)


# The export is short, and the event exceeds the buffer of a non-blocking socket.
STANDARD_OUTPUT_SCRIPT = """
import os, pathlib
from monitor.events.config import FileReceiverSettings
from monitor.events.receivers import FileReceiver
from monitor.reports.output_file import open_output_file
with open_output_file(pathlib.Path("/dev/stdout")) as file:
    file.write(b"export ")
receiver = FileReceiver(FileReceiverSettings(name="a", path="/dev/stdout"))
receiver.send_event("event")
os.set_blocking(1, False)
receiver.send_event("x" * 1_000_000)
"""


def test_dev_stdout_is_writable_when_it_is_a_socket_as_under_systemd():
    reader, writer = socket.socketpair()
    with reader, reader.makefile("rb") as stream:
        with writer:
            process = subprocess.Popen(
                [sys.executable, "-c", STANDARD_OUTPUT_SCRIPT], stdout=writer
            )
        content = stream.read()
    assert process.wait() == 0
    assert content == b"export event\n" + b"x" * 1_000_000 + b"\n"


def test_file_receiver_accepts_device_that_cannot_be_synced(tmp_path):
    (tmp_path / "events").symlink_to("/dev/null")
    receiver = FileReceiver(FileReceiverSettings(name="a", path=tmp_path / "events"))
    receiver.send_event("discarded")
    (tmp_path / "events").unlink()
    receiver.send_event("stored")
    assert (tmp_path / "events").read_text() == "stored\n"
