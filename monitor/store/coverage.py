"""Coverage (tables `spans` and `scopes`): which time was analysed, and for which brands."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

from monitor.config import ExposureRules
from monitor.exposures.segments import CoverageSpan
from monitor.exposures.source import Source
from monitor.store.core import Store
from monitor.store.sources import get_source_id

_SCOPE_COLUMNS = "brands, min_duration_s, max_gap_s"
_SPAN_COLUMNS = "start_ms, end_ms, utc_offset_ms, degraded"


@dataclass(frozen=True, slots=True)
class CoverageScope:
    """The brands enabled during a coverage span, and the exposure rules that were applied."""

    brands: frozenset[str]
    rules: ExposureRules


def append_spans(
    store: Store, source_id: int, scope: CoverageScope, spans: Iterable[CoverageSpan]
) -> None:
    """Insert `spans`. One that continues a stored span of the same `scope` extends that row."""
    scope_id = _get_or_create_scope_id(store, scope)
    for span in spans:
        rows = store.execute(
            f"SELECT id, {_SPAN_COLUMNS} FROM spans"
            " WHERE source_id = ? AND end_ms = ? AND scope_id = ?",
            [source_id, span.start_ms, scope_id],
        )
        if rows:
            previous_id, *previous_span = rows[0]
            if span.is_continuation_of(_parse_span(*previous_span)):
                sql = "UPDATE spans SET end_ms = ? WHERE id = ?"
                store.execute(sql, [span.end_ms, previous_id])
                continue
        store.execute(
            f"INSERT INTO spans (source_id, scope_id, {_SPAN_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)",
            [source_id, scope_id, *span],
        )


def remove_brand_coverage(store: Store, source_id: int, brands: Collection[str]) -> None:
    """Remove `brands` from all coverage spans of a source; delete spans with no brand left."""
    for scope_id, *columns in store.execute(
        f"SELECT id, {_SCOPE_COLUMNS} FROM scopes"
        " WHERE id IN (SELECT scope_id FROM spans WHERE source_id = ?)",
        [source_id],
    ):
        scope = _parse_scope(*columns)
        where, parameters = "WHERE source_id = ? AND scope_id = ?", [source_id, scope_id]
        if other_brands := scope.brands.difference(brands):
            new_scope_id = _get_or_create_scope_id(store, CoverageScope(other_brands, scope.rules))
            store.execute(f"UPDATE spans SET scope_id = ? {where}", [new_scope_id, *parameters])
        else:
            store.execute(f"DELETE FROM spans {where}", parameters)


def read_spans(store: Store, source: Source) -> list[tuple[CoverageSpan, CoverageScope]]:
    """Return the coverage spans of `source` with their scopes, sorted by start time."""
    rows = store.execute(
        f"SELECT {_SPAN_COLUMNS}, scope_id FROM spans WHERE source_id = ? ORDER BY start_ms",
        [get_source_id(store, source)],
    )
    scope_ids = {scope_id for *_, scope_id in rows}
    scopes = {scope_id: _read_scope(store, scope_id) for scope_id in scope_ids}
    return [
        (_parse_span(*columns).with_start_utc(source.start_utc), scopes[scope_id])
        for *columns, scope_id in rows
    ]


def read_brands(store: Store) -> set[str]:
    """Return every brand that has coverage in any source, whether or not it was detected."""
    rows = store.execute(
        f"SELECT {_SCOPE_COLUMNS} FROM scopes WHERE id IN (SELECT scope_id FROM spans)"
    )
    return {brand for row in rows for brand in _parse_scope(*row).brands}


def has_wall_clock_coverage(store: Store, source: Source, start_ms: int, end_ms: int) -> bool:
    """Return whether a span of the live `source` overlaps [start_ms, end_ms) in POSIX time."""
    return bool(
        store.query_scalar(
            "SELECT 1 FROM spans WHERE source_id = ?"
            " AND end_ms + utc_offset_ms > ? AND start_ms + utc_offset_ms < ? LIMIT 1",
            [get_source_id(store, source), start_ms, end_ms],
        )
    )


def find_latest_span(store: Store, source: Source) -> CoverageSpan | None:
    """Return the coverage span of `source` that ends last, or None if there is none."""
    rows = store.execute(
        f"SELECT {_SPAN_COLUMNS} FROM spans WHERE source_id = ? ORDER BY end_ms DESC LIMIT 1",
        [get_source_id(store, source)],
    )
    return _parse_span(*rows[0]).with_start_utc(source.start_utc) if rows else None


def _parse_span(
    start_ms: int, end_ms: int, utc_offset_ms: int | None, degraded: int
) -> CoverageSpan:
    return CoverageSpan(start_ms, end_ms, utc_offset_ms, bool(degraded))


def _get_or_create_scope_id(store: Store, scope: CoverageScope) -> int:
    values = [json.dumps(sorted(scope.brands)), scope.rules.min_duration_s, scope.rules.max_gap_s]
    select = f"SELECT id FROM scopes WHERE ({_SCOPE_COLUMNS}) = (?, ?, ?)"
    insert = "INSERT INTO scopes VALUES (NULL, ?, ?, ?) RETURNING id"
    return int(store.query_scalar(select, values) or store.query_scalar(insert, values))


def _read_scope(store: Store, scope_id: int) -> CoverageScope:
    (row,) = store.execute(f"SELECT {_SCOPE_COLUMNS} FROM scopes WHERE id = ?", [scope_id])
    return _parse_scope(*row)


@lru_cache(maxsize=64)
def _parse_scope(brands_json: str, min_duration_s: float, max_gap_s: float) -> CoverageScope:
    rules = ExposureRules(min_duration_s=min_duration_s, max_gap_s=max_gap_s)
    return CoverageScope(frozenset(json.loads(brands_json)), rules)
