-- Times are milliseconds from the source's first frame. End times are exclusive.

CREATE TABLE sources (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    live INTEGER NOT NULL,
    path BLOB,
    program INTEGER,
    duration_s REAL,
    frame_rate TEXT,
    timecode TEXT,
    width INTEGER,
    height INTEGER,
    start_utc TEXT
);

-- The enabled brands and exposure rules that apply to a coverage span.
CREATE TABLE scopes (
    id INTEGER PRIMARY KEY,
    brands TEXT NOT NULL,  -- a sorted JSON list
    min_duration_s REAL NOT NULL,
    max_gap_s REAL NOT NULL,
    UNIQUE (brands, min_duration_s, max_gap_s)
);

-- Coverage spans. Two spans of a source overlap only if their scopes have no brand in common.
CREATE TABLE spans (
    id INTEGER PRIMARY KEY,
    source_id INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
    scope_id INTEGER NOT NULL REFERENCES scopes,
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    utc_offset_ms INTEGER  -- source time + offset = POSIX milliseconds
);
CREATE INDEX spans_by_end ON spans (source_id, end_ms);

-- Blocks of segments. The dtypes are defined in monitor.exposures.segments.
CREATE TABLE traces (
    source_id INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
    brand TEXT NOT NULL,
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    segments BLOB NOT NULL,  -- an array of SEGMENT_DTYPE
    copies BLOB NOT NULL,  -- logo instances: an array of INSTANCE_DTYPE
    UNIQUE (source_id, brand, start_ms)
);

-- Exposures as the aggregator produced them, without review decisions applied.
CREATE TABLE exposures (
    id INTEGER PRIMARY KEY,
    source_id INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
    brand TEXT NOT NULL,
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    open INTEGER NOT NULL,  -- 1 until the exposure has ended
    confidence REAL NOT NULL,
    screen_share REAL NOT NULL,
    hits INTEGER NOT NULL,
    x REAL NOT NULL,
    y REAL NOT NULL,
    visible REAL NOT NULL,
    clarity REAL NOT NULL,
    start_utc_ms INTEGER,
    end_utc_ms INTEGER,
    UNIQUE (source_id, brand, start_ms)
);
CREATE INDEX exposures_by_confidence ON exposures (confidence, source_id, brand, start_ms, end_ms);
CREATE INDEX exposures_by_start ON exposures (source_id, start_ms, brand, end_ms);
CREATE INDEX open_exposures ON exposures (source_id) WHERE open;

CREATE TABLE evidence (
    exposure_id INTEGER PRIMARY KEY REFERENCES exposures ON DELETE CASCADE,
    time_ms INTEGER NOT NULL,
    jpeg BLOB NOT NULL
);
