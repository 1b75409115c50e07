"""Event delivery while the webhook and the MQTT broker fail."""

import json
import subprocess

from cloudevents.core.formats.json import JSONFormat
from standardwebhooks import Webhook

from tests.daemon.daemon_process import DaemonProcess
from tests.daemon.external_services import WebhookServer, create_mqtt_broker
from tests.support.programs import require_program

SECRET = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3"
SOURCE_NAME = "tv/1 #+é"  # contains the MQTT topic separator and both wildcards


def deduplicate_events(events):
    return list({event["id"]: event for event in events}.values())


def wait_for_two_delivery_failures(daemon, receiver_name):
    def get_failure_count():
        return daemon.get_metric("delivery_failures_total", receiver=receiver_name)

    initial_count = get_failure_count()
    daemon.wait_until(lambda: get_failure_count() >= initial_count + 2)


def test_events_arrive_in_order_after_receiver_failures(tmp_path, logo_directory, file_source):
    with create_mqtt_broker(tmp_path) as broker, WebhookServer() as webhook:
        # A persistent session: the broker queues messages while the subscriber is disconnected.
        subscriber = [require_program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port)]
        subscriber += ["-c", "-i", "test", "-q", "1", "-t", "logo-monitor/#", "-F", "%t\t%p"]
        subprocess.run([*subscriber, "-E"], check=True)
        webhook_url = f"{webhook.url}/t0ken"
        events_config = {
            "update_interval_s": 1,
            "webhooks": [{"name": "webhook", "url": webhook_url, "secret": SECRET, "timeout_s": 1}],
            "mqtt": [{"name": "mqtt", "url": f"mqtt://127.0.0.1:{broker.port}"}],
        }
        sources = [{**file_source, "name": SOURCE_NAME}]
        daemon = DaemonProcess(tmp_path, logo_directory, sources, events=events_config)

        with daemon:
            daemon.wait_until(webhook.get_events)
            broker.process.terminate()
            broker.process.wait()
            webhook.response_status = 500
            wait_for_two_delivery_failures(daemon, "webhook")
            webhook.response_status, webhook.response_delay_s = 204, 3
            wait_for_two_delivery_failures(daemon, "webhook")
            webhook.kill()
            wait_for_two_delivery_failures(daemon, "webhook")
            wait_for_two_delivery_failures(daemon, "mqtt")
            daemon.wait_for_coverage(SOURCE_NAME)
            assert daemon.get_metric("outbox_depth", receiver="webhook") > 0
            assert daemon.stop() == 0
        assert len(webhook.get_events()) < len(daemon.read_events(""))

        with daemon:
            webhook.response_delay_s = 0
            webhook.start()
            broker.start()
            # This brand is not in the video, so no new events are generated.
            daemon.config["sources"] = [
                {"name": "no-events", "url": file_source["url"], "brands": ["kelvaq"]}
            ]
            daemon.reload_config()
            daemon.wait_until(lambda: daemon.get_metric("source_up", source=SOURCE_NAME) is None)
            daemon.wait_until(lambda: daemon.get_metric("outbox_depth") == 0)
        messages = subprocess.run([*subscriber, "-W", "2"], capture_output=True, text=True).stdout

    file_events = daemon.read_events("")
    topics, payloads = zip(*(line.split("\t") for line in messages.splitlines()), strict=True)
    assert deduplicate_events(webhook.get_events()) == file_events
    assert deduplicate_events(map(json.loads, payloads)) == file_events
    assert set(topics) - {"logo-monitor/no-events"} == {
        f"logo-monitor/tv%2F1 %23%2Bé{suffix}" for suffix in ("", "/vorqa", "/brizmo")
    }
    assert {event["type"].rpartition(".")[2] for event in file_events} == {
        "start",
        "update",
        "end",
        "up",
        "down",
    }
    assert "t0ken" not in daemon.log
    for _, headers, body in webhook.accepted_requests:
        Webhook(SECRET).verify(body, headers)
        assert JSONFormat().read(None, body).get_id() == headers["webhook-id"]
