-- How far the daemon has processed each recording or HLS or DASH event of a live source.
-- A row is replaced when it changes, so `id` gives the order of last use.
CREATE TABLE playback_cursors (
    id INTEGER PRIMARY KEY,
    source_id INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
    media_id TEXT NOT NULL,
    cursor TEXT NOT NULL,  -- a PlaybackCursor as JSON
    UNIQUE (source_id, media_id)
);
