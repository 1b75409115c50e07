-- The state of incremental and resumable file scans.

CREATE INDEX sources_by_path ON sources (path);

-- Files that have been read to the end.
CREATE TABLE files (
    stamp TEXT PRIMARY KEY,  -- the file fingerprint, which does not depend on the path
    source_id INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
    duration_s REAL NOT NULL,  -- measured; sources.duration_s is the declared duration
    warnings TEXT NOT NULL  -- a JSON list
);
CREATE INDEX files_by_source ON files (source_id);

-- Cached probe results, including seek points, of indexed files.
CREATE TABLE surveys (
    stamp TEXT PRIMARY KEY REFERENCES files ON DELETE CASCADE,
    recording BLOB NOT NULL  -- a VideoInfo as zlib-compressed JSON; see monitor.store.video_info
);

-- Result cache keys: digests of the logo images and settings that produced each brand's results.
CREATE TABLE recipes (
    source_id INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
    brand TEXT NOT NULL,
    recipe TEXT NOT NULL,
    PRIMARY KEY (source_id, brand)
) WITHOUT ROWID;

-- Checkpoints: the completed chunks of unfinished file scans.
CREATE TABLE chunks (
    source_key TEXT NOT NULL,
    job TEXT NOT NULL,  -- a digest of the result cache keys and the chunk boundaries
    start_s INTEGER NOT NULL,
    damaged INTEGER NOT NULL,  -- the number of corrupt packets
    stretch TEXT NOT NULL,  -- a SegmentBatch as JSON; see monitor.store.checkpoints
    UNIQUE (source_key, job, start_s)
);

-- The inputs whose latest scan failed.
CREATE TABLE failures (
    input TEXT PRIMARY KEY,
    message TEXT NOT NULL
);

-- Still images in the search index. They have no timeline, so they are not sources.
CREATE TABLE stills (
    key TEXT PRIMARY KEY,  -- a digest of the file
    name TEXT NOT NULL,
    path BLOB NOT NULL UNIQUE
);
