"""The positions at which the daemon resumes its inputs (table `playback_cursors`)."""

from collections.abc import Iterable

from pydantic import TypeAdapter

from monitor.exposures.source import Source
from monitor.store.core import Store
from monitor.store.sources import get_source_id
from monitor.video.live.playback_cursor import MAX_CURSORS_PER_SOURCE, PlaybackCursor

_CURSOR_ADAPTER = TypeAdapter(PlaybackCursor)


def save_playback_cursors(store: Store, source: Source, cursors: Iterable[PlaybackCursor]) -> None:
    """Store `cursors` for a saved `source`. Call this in the transaction of their results."""
    for cursor in cursors:
        source_id = get_source_id(store, source)
        store.execute(
            "REPLACE INTO playback_cursors (source_id, media_id, cursor) VALUES (?, ?, ?)",
            [source_id, cursor.media_id, _CURSOR_ADAPTER.dump_json(cursor).decode()],
        )
        store.execute(
            "DELETE FROM playback_cursors WHERE id IN"
            " (SELECT id FROM playback_cursors WHERE source_id = ? ORDER BY id DESC"
            " LIMIT -1 OFFSET ?)",
            [source_id, MAX_CURSORS_PER_SOURCE],
        )


def read_playback_cursors(store: Store, source: Source) -> list[PlaybackCursor]:
    """Return the cursors of `source`, least recently used first."""
    rows = store.execute(
        "SELECT cursor FROM playback_cursors"
        " WHERE source_id = (SELECT id FROM sources WHERE key = ?) ORDER BY id",
        [source.key],
    )
    return [_CURSOR_ADAPTER.validate_json(text) for (text,) in rows]
