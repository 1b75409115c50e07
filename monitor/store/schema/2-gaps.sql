-- 1 if the span was analysed with less frequent detection or skipped frames, under overload.
ALTER TABLE spans ADD COLUMN degraded INTEGER NOT NULL DEFAULT 0;

-- Coverage gaps and their reasons. Where a gap overlaps a span, the span takes precedence.
CREATE TABLE gaps (
    id INTEGER PRIMARY KEY,
    source_id INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,  -- equals start_ms in a gap that has just begun
    reason TEXT NOT NULL,  -- a GapReason; see monitor.exposures.gaps
    utc_offset_ms INTEGER  -- as in spans; 0 until a live source's first frame
);
CREATE INDEX gaps_by_end ON gaps (source_id, end_ms);

-- The digests of the recovery files whose results have been stored.
CREATE TABLE recoveries (digest TEXT PRIMARY KEY) WITHOUT ROWID;
