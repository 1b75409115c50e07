"""Webhook signatures, checked with the reference verifier, and the handling of error statuses."""

import base64
import threading
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
from pydantic import ValidationError
from standardwebhooks import Webhook

from monitor.events import delivery_worker
from monitor.events.config import EventSettings, WebhookSettings
from monitor.events.dispatcher import EventDispatcher
from monitor.events.webhook_receiver import WebhookReceiver, parse_retry_after_s
from monitor.store import outbox
from monitor.store.core import open_writer
from tests.daemon.daemon_process import wait_until
from tests.daemon.external_services import WebhookServer

PAYLOADS = ['{"id": "1"}', '{"id": "2"}']
BASE64_KEY = base64.b64encode(bytes(range(32))).decode()


@pytest.fixture
def server():
    with WebhookServer() as webhook:
        yield webhook


def create_settings(url, secret=BASE64_KEY):
    return WebhookSettings(name="a", url=url, secret=secret)


@pytest.mark.parametrize(
    ("secret", "verifier_secret"),
    [
        (f"whsec_{BASE64_KEY}", f"whsec_{BASE64_KEY}"),
        (f"whsec_{BASE64_KEY[:-1]}", f"whsec_{BASE64_KEY[:-1]}"),
        (BASE64_KEY, BASE64_KEY),
        (BASE64_KEY, BASE64_KEY.encode()),
        ("0123456789abcdef" * 4, "0123456789abcdef" * 4),
        ("correct-horse-battery", "correct-horse-battery"),
        ("not base64: clé secrète", "not base64: clé secrète".encode()),
    ],
)
def test_signature_passes_reference_verifier(server, secret, verifier_secret):
    with closing(WebhookReceiver(create_settings(server.url, secret))) as receiver:
        receiver.send_event(PAYLOADS[0])
    [(_, headers, body)] = server.accepted_requests
    assert Webhook(verifier_secret).verify(body, headers) == {"id": "1"}


@pytest.mark.parametrize("secret", ["whsec_not base64 text", "whsec_" + "=" * 12])
def test_invalid_base64_after_prefix_is_rejected(secret):
    with pytest.raises(ValidationError, match="expected base64"):
        create_settings("http://127.0.0.1", secret)


@pytest.mark.parametrize(
    ("value", "expected_s"),
    [
        ("120", 120),
        ("1.5", 1.5),
        ("Sun, 06 Nov 1994 08:50:07 GMT", 30),
        ("Sunday, 06-Nov-94 08:50:07 GMT", 30),
        ("Sun Nov  6 08:50:07 1994", 30),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ("Sun, 06 Nov 99999 08:00:00 GMT", 0),
        ("9" * 400, 86_400),
        ("-5", 0),
        ("soon", 0),
    ],
)
def test_retry_after_parses_seconds_and_http_dates(value, expected_s):
    headers = httpx.Headers({"retry-after": value, "date": "Sun, 06 Nov 1994 08:49:37 GMT"})
    assert parse_retry_after_s(headers) == expected_s


@pytest.mark.parametrize(
    ("status", "headers", "min_delay_s", "max_delay_s"),
    [
        (429, {"Retry-After": "120"}, 120, 120),
        (503, {"Retry-After": "120"}, 120, 120),
        (429, {}, 30, 60),
        (500, {}, 1.5, 3),
    ],
)
def test_retry_delay_follows_response_and_no_event_is_lost(
    server, monkeypatch, status, headers, min_delay_s, max_delay_s
):
    delays_s = []

    class RecordingEvent(threading.Event):
        def wait(self, timeout):
            delays_s.append(timeout)
            if len(delays_s) == 7:
                server.response_status = 204

    fake_threading = SimpleNamespace(Event=RecordingEvent, Thread=threading.Thread)
    monkeypatch.setattr(delivery_worker, "threading", fake_threading)
    server.response_status, server.response_headers = status, headers
    worker = delivery_worker.DeliveryWorker(create_settings(server.url), cursor=0)
    worker.enqueue_events(list(enumerate(PAYLOADS, 1)))
    wait_until(lambda: worker.is_idle, lambda: delays_s)
    worker.request_stop()

    assert min_delay_s <= delays_s[-1] <= max_delay_s
    assert server.get_events() == [{"id": "1"}, {"id": "2"}]


def test_gone_endpoint_gets_no_requests_and_keeps_events_until_reload(server, tmp_path):
    server.response_status = 410
    settings = EventSettings(webhooks=[create_settings(server.url)])
    with open_writer(tmp_path) as store, closing(EventDispatcher(store, settings)) as dispatcher:
        outbox.add_events(store, PAYLOADS)
        dispatcher.dispatch_events()
        wait_until(
            lambda: all(thread.name != "delivery to a" for thread in threading.enumerate()),
            lambda: "the delivery thread is still running",
        )
        dispatcher.save_cursors()
        assert server.request_count == 1
        assert dispatcher.count_pending_events(dispatcher.delivery_workers["a"]) == 2

        server.response_status = 204
        dispatcher.apply_settings(settings)
        dispatcher.dispatch_events()
        wait_until(lambda: len(server.get_events()) == 2, server.get_events)
    assert server.get_events() == [{"id": "1"}, {"id": "2"}]
