"""Ordered, at-least-once delivery of events to one receiver on a background thread."""

import logging
import queue
import threading
from collections.abc import Sequence

from monitor.backoff import Backoff
from monitor.events.config import ReceiverSettings
from monitor.events.receivers import Receiver, open_receiver
from monitor.events.webhook_receiver import EndpointGoneError, ThrottledError

log = logging.getLogger(__name__)

type OutboxEvent = tuple[int, str]  # (sequence number, serialized CloudEvent)


class ThrottlingBackoff(Backoff):
    """Retry delays for a server that reports an overload. Set by hand."""

    INITIAL_DELAY_S = 1.0
    MAX_DELAY_S = 60.0


class DeliveryWorker:
    """Sends queued events to one receiver and retries each until it is acknowledged.

    No public method blocks. `cursor` is the outbox sequence number of the last delivered event.
    `is_disabled` is set when a webhook returns 410 Gone, after which this worker sends nothing.
    """

    def __init__(self, settings: ReceiverSettings, cursor: int) -> None:
        self.settings = settings
        self.cursor = cursor
        self.is_disabled = False
        self._last_enqueued_number = cursor
        # Each counter is written by one thread only, so no lock is needed.
        self._failure_count = self._reported_failure_count = 0
        self._queue: queue.SimpleQueue[OutboxEvent | None] = queue.SimpleQueue()
        self._stop_requested = threading.Event()
        self._receiver: Receiver | None = None
        thread_name = f"delivery to {settings.name}"
        threading.Thread(target=self._deliver_queued_events, name=thread_name, daemon=True).start()

    @property
    def is_idle(self) -> bool:
        """Whether every enqueued event has been delivered."""
        return self.cursor == self._last_enqueued_number

    def enqueue_events(self, events: Sequence[OutboxEvent]) -> None:
        """Queue `events`, which must be in ascending order of sequence number."""
        for sequence_number, payload in events:
            self._last_enqueued_number = sequence_number
            self._queue.put((sequence_number, payload))

    def pop_failure_count(self) -> int:
        """Return the number of failed delivery attempts since the previous call."""
        new_failure_count = self._failure_count - self._reported_failure_count
        self._reported_failure_count += new_failure_count
        return new_failure_count

    def request_stop(self) -> None:
        """Make the thread exit after its current attempt. Undelivered events stay in the outbox."""
        self._stop_requested.set()
        self._queue.put(None)

    def _deliver_queued_events(self) -> None:
        while event := self._queue.get():
            sequence_number, payload = event
            if not self._send_with_retries(payload):
                break
            self.cursor = sequence_number
        self._close_receiver()

    def _send_with_retries(self, payload: str) -> bool:
        """Send `payload` until it is acknowledged. Return False if stopped or disabled first."""
        name, backoff, throttling_backoff = self.settings.name, Backoff(), ThrottlingBackoff()
        logged_errors: set[str] = set()
        while not self._stop_requested.is_set():
            try:
                self._receiver = self._receiver or open_receiver(self.settings)
                self._receiver.send_event(payload)
            except EndpointGoneError as error:
                self._failure_count += 1
                log.error("%s: %s; its events are kept until a reload or restart", name, error)
                self.is_disabled = True
                break
            except Exception as error:  # every error is retried, so that no event is dropped
                self._failure_count += 1
                if isinstance(error, ThrottledError):
                    delay_s = max(error.retry_after_s, throttling_backoff.get_next_delay_s())
                else:
                    delay_s = backoff.get_next_delay_s()
                if repr(error) not in logged_errors:
                    logged_errors.add(repr(error))
                    log.warning("%s: delivery failed, retrying in %.1f s: %r", name, delay_s, error)
                self._close_receiver()
                self._stop_requested.wait(delay_s)
            else:
                if logged_errors:
                    log.info("%s: delivery resumed", name)
                return True
        return False

    def _close_receiver(self) -> None:
        if self._receiver:
            self._receiver.close()
        self._receiver = None
