-- A decision refers to a source, a brand and a time interval instead of an exposure row, so it
-- still applies after a rescan or a change of the exposure rules.
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY,
    source_key TEXT NOT NULL,
    brand TEXT NOT NULL,
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    verdict TEXT NOT NULL CHECK (verdict IN ('accepted', 'rejected', 'added')),
    made_utc TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
    undone_utc TEXT
);
