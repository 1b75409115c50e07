-- Events not yet delivered to every receiver. Sequence numbers are never reused.
CREATE TABLE outbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    event TEXT NOT NULL
);

CREATE TABLE receivers (
    name TEXT PRIMARY KEY,
    delivered INTEGER NOT NULL  -- the cursor: the sequence number of the last delivered event
);
