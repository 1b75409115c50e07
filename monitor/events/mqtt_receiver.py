"""The MQTT receiver: QoS 1 over MQTT 5, or over MQTT 3.1.1 if the broker supports nothing newer."""

import json
import logging
import queue
import re
import secrets
from contextlib import suppress
from urllib.parse import quote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from monitor.events.config import MqttSettings
from monitor.tls import create_tls_context
from monitor.urls import split_url

log = logging.getLogger(__name__)

# The ports that IANA assigns to MQTT.
DEFAULT_MQTT_PORT = 1883
DEFAULT_MQTT_TLS_PORT = 8883


class MqttReceiver:
    """Publishes each event over one connection. `DeliveryWorker` controls reconnection."""

    def __init__(self, settings: MqttSettings) -> None:
        self._topic_prefix = settings.topic
        self._connection = _negotiate_connection(settings)

    def send_event(self, payload: str) -> None:
        record = json.loads(payload)["data"]
        levels = [_escape_topic_level(record[key]) for key in ("source", "brand") if key in record]
        self._connection.publish("/".join([self._topic_prefix, *levels]), payload)

    def close(self) -> None:
        self._connection.close()


class _HandshakeError(ConnectionError):
    """The broker rejected the protocol version, or did not reply to the CONNECT packet."""


class _Connection:
    """A blocking connection. Each request waits for the reply and checks its reason code."""

    def __init__(self, settings: MqttSettings, protocol: MQTTProtocolVersion) -> None:
        self._timeout_s = settings.timeout_s
        # Every broker must accept an ID of up to 23 alphanumeric characters (MQTT-3.1.3-5). The
        # default is random, because a broker disconnects a client when another uses its ID.
        client_id = settings.client_id or f"logomonitor{secrets.token_hex(6)}"
        self._client = client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False
        )
        url = split_url(settings.url)
        uses_tls = url.scheme == "mqtts"
        if uses_tls:
            client.tls_set_context(create_tls_context(settings.ca_file))
        if settings.username:
            password = settings.password.get_secret_value() if settings.password else None
            client.username_pw_set(settings.username, password)
        # Paho closes its internal sockets only when the client is freed, so the callbacks must not
        # form a reference cycle through `self`.
        self._replies = replies = queue.SimpleQueue[ReasonCode | ConnectionError]()
        client.on_connect = lambda _client, _data, _flags, reason, _properties: replies.put(reason)
        client.on_publish = lambda _client, _data, _id, reason, _properties: replies.put(reason)
        client.on_disconnect = lambda _client, _data, _flags, reason, _properties: replies.put(
            ConnectionError(f"the broker closed the connection: {reason}")
        )
        client.connect_timeout = settings.timeout_s
        default_port = DEFAULT_MQTT_TLS_PORT if uses_tls else DEFAULT_MQTT_PORT
        client.connect(url.hostname or "", url.port or default_port)
        client.loop_start()
        try:
            self._wait_for_connack()
        except ConnectionError:
            self.close()
            raise

    def publish(self, topic: str, payload: str) -> None:
        """Publish at QoS 1. Raise OSError unless the broker accepts the message."""
        self._client.publish(topic, payload, qos=1)
        if (reason := self._wait_for_reply()).is_failure:
            raise ConnectionError(f"the broker rejected the event on topic {topic!r}: {reason}")

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _wait_for_connack(self) -> None:
        try:
            reason = self._wait_for_reply()
        except OSError as error:
            raise _HandshakeError(str(error)) from None
        if reason.is_failure:
            is_version_error = reason == "Unsupported protocol version"
            error_type = _HandshakeError if is_version_error else ConnectionError
            raise error_type(f"the broker rejected the connection: {reason}")

    def _wait_for_reply(self) -> ReasonCode:
        try:
            reply = self._replies.get(timeout=self._timeout_s)
        except queue.Empty:
            raise TimeoutError(
                f"no acknowledgement from the broker within {self._timeout_s:g} s"
            ) from None
        if isinstance(reply, ConnectionError):
            raise ConnectionError(*reply.args)  # a new instance, so that `reply` is in no cycle
        return reply


def _negotiate_connection(settings: MqttSettings) -> _Connection:
    """Connect with MQTT 5 if possible, because only its PUBACK reports a rejected message.

    Some 3.1.1 brokers close an MQTT 5 connection without a reply, as does a proxy whose broker is
    restarting. MQTT 5 is therefore tried again once a 3.1.1 handshake shows that the broker is up.
    """
    with suppress(_HandshakeError):
        return _Connection(settings, MQTTProtocolVersion.MQTTv5)
    _Connection(settings, MQTTProtocolVersion.MQTTv311).close()
    with suppress(_HandshakeError):
        return _Connection(settings, MQTTProtocolVersion.MQTTv5)
    log.warning(
        "%s: the broker supports only MQTT 3.1.1, which cannot report events that its ACL denies",
        settings.name,
    )
    return _Connection(settings, MQTTProtocolVersion.MQTTv311)


def _escape_topic_level(name: str) -> str:
    """Percent-encode the topic separators, wildcards and control characters in `name`."""
    return re.sub(r"[/+#%\x00-\x1f\x7f-\x9f]", lambda match: quote(match[0], safe=""), name)
