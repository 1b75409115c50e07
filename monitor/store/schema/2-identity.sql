-- The identity of airings, sources and brands. See docs/counting.md.

ALTER TABLE sources ADD COLUMN has_custom_name INTEGER NOT NULL DEFAULT 0;

-- The video that each file source contains. For a source of format 1, the columns from
-- `stream_digest` are NULL until its file is read again.
CREATE TABLE contents (
    source_id INTEGER PRIMARY KEY REFERENCES sources ON DELETE CASCADE,
    index_key TEXT NOT NULL,  -- identifies its frames in the search index
    duration_s REAL NOT NULL,  -- measured
    head_digest TEXT,  -- the next four are the fields of StreamFingerprint
    stream_digest TEXT,
    checksums BLOB,
    byte_count INTEGER,
    image_digest TEXT
);
CREATE INDEX contents_by_head ON contents (head_digest);
INSERT INTO contents (source_id, index_key, duration_s)
SELECT id, key, coalesce((SELECT max(duration_s) FROM files WHERE source_id = id), duration_s, 0)
FROM sources WHERE NOT live;

-- A linked source is reported as part of its parent, and counts only where the parent has no result.
CREATE TABLE source_links (
    source_id INTEGER PRIMARY KEY REFERENCES sources ON DELETE CASCADE,
    parent_id INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
    kind TEXT NOT NULL CHECK (kind IN ('copy', 'merged'))
);
CREATE INDEX source_links_by_parent ON source_links (parent_id);

-- The logos from which each brand's results were computed.
CREATE TABLE brand_logos (
    brand TEXT NOT NULL,
    logo_name TEXT NOT NULL,  -- in the logo directory; differs from `brand` after a rename or merge
    digest TEXT,  -- of the logo's image files; NULL if unknown
    is_alias INTEGER NOT NULL DEFAULT 0,  -- 1 if `logo_name` means `brand` whatever its images
    PRIMARY KEY (brand, logo_name)
) WITHOUT ROWID;

-- Decisions are in another database, so they cannot be renamed in the same transaction as the
-- results. Readers apply these rows to them, in order.
CREATE TABLE brand_renames (
    id INTEGER PRIMARY KEY,
    old_name TEXT NOT NULL,
    new_name TEXT NOT NULL,
    last_decision_id INTEGER NOT NULL  -- later decisions may reuse `old_name` for another brand
);

-- Format 1 stored the paths of URLs, which may contain tokens.
UPDATE sources SET name = get_display_name(name), path = NULL
WHERE NOT live AND name LIKE 'http%://%' AND name != get_display_name(name);
UPDATE OR REPLACE failures
SET message = replace(message, input, get_display_name(input)), input = get_display_name(input)
WHERE input LIKE '%://%';
