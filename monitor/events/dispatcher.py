"""The transactional outbox: events are stored with their results, then passed on for delivery."""

import logging
from collections.abc import Iterable

from monitor.events.cloud_events import SourceEvent, serialize_cloud_event, should_publish
from monitor.events.config import EventSettings
from monitor.events.delivery_worker import DeliveryWorker
from monitor.exposures.aggregator import ExposureEvent
from monitor.store import outbox
from monitor.store.core import Store

log = logging.getLogger(__name__)

MAX_EVENTS_PER_BATCH = 200  # set by hand; bounds the events held in memory per receiver


class EventDispatcher:
    """Writes events to the store's outbox and feeds one `DeliveryWorker` per receiver.

    Call all methods from the thread that owns `store`.
    """

    def __init__(self, store: Store, settings: EventSettings) -> None:
        self.delivery_workers: dict[str, DeliveryWorker] = {}
        self._store = store
        self._saved_cursors = outbox.read_cursors(store)
        self._last_sequence_number = outbox.get_last_sequence_number(store)
        self.apply_settings(settings)

    def apply_settings(self, settings: EventSettings) -> None:
        """Start, replace and stop delivery workers to match `settings`.

        Cursors are keyed by receiver name, so changing a receiver's other settings loses no
        events. A new receiver starts with the next event. A disabled worker is restarted.
        """
        self._settings = settings
        cursors = self._saved_cursors | self._get_cursors()
        for name, cursor in cursors.items():
            undelivered_count = self._last_sequence_number - cursor
            if name not in settings.receivers and undelivered_count > 0:
                log.warning(
                    "%s: receiver removed with %d undelivered events", name, undelivered_count
                )
        for name, worker in list(self.delivery_workers.items()):
            if settings.receivers.get(name) != worker.settings or worker.is_disabled:
                self.delivery_workers.pop(name).request_stop()
        for name, receiver_settings in settings.receivers.items():
            if name not in self.delivery_workers:
                cursor = cursors.get(name, self._last_sequence_number)
                self.delivery_workers[name] = DeliveryWorker(receiver_settings, cursor)

    def add_events(self, events: Iterable[ExposureEvent | SourceEvent]) -> None:
        """Append `events` to the outbox. Call inside the transaction that stores the exposures."""
        if self.delivery_workers:
            interval_s = self._settings.update_interval_s
            published_events = (event for event in events if should_publish(event, interval_s))
            outbox.add_events(self._store, map(serialize_cloud_event, published_events))

    def dispatch_events(self) -> None:
        """Pass the next batch of events to each idle delivery worker.

        This only reads the store, so delivery continues while the disk is full.
        """
        self._last_sequence_number = outbox.get_last_sequence_number(self._store)
        for worker in self.delivery_workers.values():
            if worker.is_idle and self.count_pending_events(worker):
                events = outbox.read_events_after(self._store, worker.cursor, MAX_EVENTS_PER_BATCH)
                worker.enqueue_events(events)

    def save_cursors(self) -> None:
        """Write the delivery cursors to the store if they have changed."""
        if (cursors := self._get_cursors()) != self._saved_cursors:
            outbox.save_cursors(self._store, cursors)
            self._saved_cursors = cursors

    def count_pending_events(self, worker: DeliveryWorker) -> int:
        """Count the events that `worker` has not delivered, as of the last `dispatch_events`."""
        return self._last_sequence_number - worker.cursor

    def close(self) -> None:
        for worker in self.delivery_workers.values():
            worker.request_stop()

    def _get_cursors(self) -> dict[str, int]:
        return {name: worker.cursor for name, worker in self.delivery_workers.items()}
