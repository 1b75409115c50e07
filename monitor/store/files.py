"""The state of incremental scans: scanned files, result cache keys and failed inputs.

A file fingerprint (column `stamp`) identifies a file without reading all of it. A result cache key
(column `recipe`) is a digest of the logo images and settings that produced one brand's results.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from monitor.exposures.source import Source
from monitor.store.core import Store
from monitor.store.sources import find_source, get_source_id

# These never equal a computed result cache key, so the next scan replaces their results.
SEARCH_CACHE_KEY = "search"
STALE_CACHE_KEY = "stale"


@dataclass(frozen=True, slots=True)
class ScannedFile:
    """A video file that has been read to its end."""

    source: Source
    duration_s: float  # measured; `source.duration_s` is the declared duration
    warnings: tuple[str, ...]


def find_scanned_file(store: Store, file_fingerprint: str) -> ScannedFile | None:
    for source_key, duration_s, warnings_json in store.execute(
        "SELECT key, files.duration_s, warnings FROM files JOIN sources ON id = source_id"
        " WHERE stamp = ?",
        [file_fingerprint],
    ):
        if source := find_source(store, source_key):
            return ScannedFile(source, duration_s, tuple(json.loads(warnings_json)))
    return None


def save_scanned_file(store: Store, file_fingerprint: str, file: ScannedFile) -> None:
    source_id = get_source_id(store, file.source)
    store.execute(
        "INSERT INTO files VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
        " (source_id, duration_s, warnings) ="
        " (excluded.source_id, excluded.duration_s, excluded.warnings)",
        [file_fingerprint, source_id, file.duration_s, json.dumps(file.warnings)],
    )


def find_stale_brands(
    store: Store, source_key: str, cache_keys: Mapping[str, str]
) -> frozenset[str]:
    """Return the brands in `cache_keys` whose stored result cache key is missing or different."""
    stored_keys = store.execute(
        "SELECT brand, recipe FROM recipes JOIN sources ON id = source_id WHERE key = ?",
        [source_key],
    )
    return frozenset(brand for brand, _ in cache_keys.items() - set(stored_keys))


def save_result_cache_keys(store: Store, source: Source, cache_keys: Mapping[str, str]) -> None:
    """Store the result cache key of each brand in `cache_keys` for `source`."""
    store.execute(
        "INSERT OR REPLACE INTO recipes SELECT ?, key, value FROM json_each(?)",
        [get_source_id(store, source), json.dumps(dict(cache_keys))],
    )


def find_scanned_brands(store: Store, source: Source) -> frozenset[str]:
    """Return the brands whose results for `source` are from a scan, whether stale or not."""
    sql = "SELECT brand FROM recipes WHERE source_id = ? AND recipe != ?"
    rows = store.execute(sql, [get_source_id(store, source), SEARCH_CACHE_KEY])
    return frozenset(brand for (brand,) in rows)


def invalidate_results(store: Store, source: Source) -> None:
    """Mark the results of `source` as stale and forget its files, after its content changed."""
    source_id = get_source_id(store, source)
    store.execute("DELETE FROM files WHERE source_id = ?", [source_id])
    store.execute(
        "UPDATE recipes SET recipe = ? WHERE source_id = ? AND recipe != ?",
        [STALE_CACHE_KEY, source_id, SEARCH_CACHE_KEY],
    )


def save_failure(store: Store, input_name: str, message: str | None) -> None:
    """Record the error `message` of a failed input, or clear its record if `message` is None."""
    if message is None:
        store.execute("DELETE FROM failures WHERE input = ?", [input_name])
    else:
        store.execute("INSERT OR REPLACE INTO failures VALUES (?, ?)", [input_name, message])
