"""MQTT delivery to a real mosquitto broker."""

import select
import signal
import socket
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from monitor.events.config import MqttSettings
from monitor.events.delivery_worker import DeliveryWorker
from monitor.events.mqtt_receiver import MqttReceiver
from tests.daemon.daemon_process import wait_until
from tests.daemon.external_services import create_mqtt_broker
from tests.support.programs import require_program

PAYLOAD = '{"id": "1", "data": {"source": "tv", "brand": "acme"}}'
MESSAGE = f"logo-monitor/tv/acme {PAYLOAD}"
UNACCEPTABLE_VERSION_CONNACK = b"\x20\x02\x00\x01"


@pytest.fixture
def broker(tmp_path):
    """A broker whose ACL denies publishing under logo-monitor/, except under the client ID."""
    (tmp_path / "acl").write_text("topic read #\npattern write logo-monitor/%c/#\n")
    with create_mqtt_broker(tmp_path, extra_config_lines=["acl_file acl"]) as process:
        run_subscriber(process, "-E")
        yield process


def run_subscriber(broker, *options):
    """Run mosquitto_sub in a persistent session, and return its "TOPIC PAYLOAD" lines."""
    command = [require_program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port), "-v"]
    command += ["-c", "-i", "test", "-q", "1", "-t", "logo-monitor/#", "-W", "20", *options]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def create_settings(port, **fields):
    return MqttSettings(name="a", url=f"mqtt://127.0.0.1:{port}", **fields)


@contextmanager
def run_proxy(broker, should_reject, rejection=b""):
    """Yield the port of a proxy to `broker`, which sends `rejection` and closes the connection if
    `should_reject(CONNECT packet)` is true."""

    class ProxyHandler(BaseRequestHandler):
        def handle(self):
            data = self.request.recv(4096)
            if should_reject(data):
                self.request.sendall(rejection)
                return
            with suppress(OSError), socket.create_connection(("127.0.0.1", broker.port)) as target:
                peers, sender = {self.request: target, target: self.request}, self.request
                while data:
                    peers[sender].sendall(data)
                    sender = select.select(list(peers), [], [])[0][0]
                    data = sender.recv(4096)

    with ThreadingTCPServer(("127.0.0.1", 0), ProxyHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def test_event_denied_by_acl_is_delivered_only_after_acl_allows_it(broker, tmp_path, caplog):
    worker = DeliveryWorker(create_settings(broker.port), cursor=0)
    worker.enqueue_events([(1, PAYLOAD)])
    try:
        wait_until(lambda: "Not authorized" in caplog.text, lambda: caplog.text)
        assert worker.cursor == 0
        (tmp_path / "acl").write_text("topic readwrite #\n")
        broker.process.send_signal(signal.SIGHUP)
        wait_until(lambda: worker.cursor == 1, lambda: caplog.text)
    finally:
        worker.request_stop()
    assert run_subscriber(broker, "-C", "1") == [MESSAGE]


def test_configured_client_id_is_used_and_source_event_topic_has_no_brand(broker):
    payload = '{"data": {"source": "tv"}}'
    with closing(MqttReceiver(create_settings(broker.port, client_id="tv"))) as receiver:
        receiver.send_event(PAYLOAD)
        receiver.send_event(payload)
    assert run_subscriber(broker, "-C", "2") == [MESSAGE, f"logo-monitor/tv {payload}"]


def test_default_client_ids_are_not_empty_and_do_not_collide(tmp_path):
    config_lines = ["allow_zero_length_clientid false"]
    with (
        create_mqtt_broker(tmp_path, extra_config_lines=config_lines) as broker,
        closing(MqttReceiver(create_settings(broker.port))) as first,
        closing(MqttReceiver(create_settings(broker.port))) as second,
    ):
        run_subscriber(broker, "-E")
        first.send_event(PAYLOAD)
        second.send_event(PAYLOAD)
        assert run_subscriber(broker, "-C", "2") == [MESSAGE] * 2


@pytest.mark.parametrize("rejection", [UNACCEPTABLE_VERSION_CONNACK, b"\x20\x02\x00\x02", b""])
def test_broker_without_mqtt_5_receives_events(broker, rejection):
    with (
        run_proxy(broker, lambda packet: b"MQTT\x05" in packet, rejection) as port,
        closing(MqttReceiver(create_settings(port, client_id="tv"))) as receiver,
    ):
        receiver.send_event(PAYLOAD)
    assert run_subscriber(broker, "-C", "1") == [MESSAGE]


def test_dropped_connection_does_not_downgrade_protocol(broker):
    rejections = iter([True])
    with (
        run_proxy(broker, lambda _: next(rejections, False)) as port,
        closing(MqttReceiver(create_settings(port))) as receiver,
        pytest.raises(ConnectionError, match="'logo-monitor/tv/acme': Not authorized"),
    ):
        receiver.send_event(PAYLOAD)


def test_rejected_login_is_reported_with_reason(tmp_path):
    with (
        create_mqtt_broker(tmp_path, extra_config_lines=["allow_anonymous false"]) as broker,
        pytest.raises(ConnectionError, match="rejected the connection: Not authorized"),
    ):
        MqttReceiver(create_settings(broker.port))
