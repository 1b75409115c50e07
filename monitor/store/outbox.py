"""The transactional outbox: events are inserted in the same transaction as their exposures.

Each event has an increasing sequence number. A receiver's cursor is the sequence number of the last
event delivered to it.
"""

from collections.abc import Iterable, Mapping

from monitor.store.core import Store


def add_events(store: Store, events: Iterable[str]) -> None:
    """Append the serialized `events` to the outbox."""
    for event in events:
        store.execute("INSERT INTO outbox (event) VALUES (?)", [event])


def get_last_sequence_number(store: Store) -> int:
    """Return the highest sequence number assigned so far, or 0 before the first event."""
    return store.query_scalar("SELECT seq FROM sqlite_sequence WHERE name = 'outbox'") or 0


def read_events_after(store: Store, cursor: int, limit: int) -> list[tuple[int, str]]:
    """Return up to `limit` (sequence number, event) pairs after `cursor`, oldest first."""
    return store.execute(
        "SELECT number, event FROM outbox WHERE number > ? ORDER BY number LIMIT ?", [cursor, limit]
    )


def read_cursors(store: Store) -> dict[str, int]:
    """Return each receiver's cursor, by receiver name."""
    return dict(store.execute("SELECT name, delivered FROM receivers"))


def save_cursors(store: Store, cursors: Mapping[str, int]) -> None:
    """Replace all stored cursors with `cursors`; delete the events delivered to every receiver."""
    with store.transaction():
        store.execute("DELETE FROM receivers")
        for receiver_name, cursor in cursors.items():
            store.execute("INSERT INTO receivers VALUES (?, ?)", [receiver_name, cursor])
        min_cursor = min(cursors.values(), default=get_last_sequence_number(store))
        store.execute("DELETE FROM outbox WHERE number <= ?", [min_cursor])
