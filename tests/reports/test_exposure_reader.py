"""Compare exposures under random rules, decisions and filters with a per-millisecond reference."""

import random
from collections import Counter

import numpy as np
import pytest

from monitor.exposures.serialization import serialize_exposure
from monitor.exposures.source import Source
from monitor.reports.exposure_reader import iter_exposure_batches
from monitor.reports.inputs.rules import ReportRules
from monitor.reports.inputs.time_parser import TimePoint
from monitor.reports.query import ReportQuery
from monitor.reports.selection import build_selection
from monitor.reports.tables import iter_exposure_records
from monitor.reports.totals import compute_totals
from monitor.store import segments
from monitor.store.core import open_writer
from monitor.store.coverage import CoverageScope
from monitor.store.exposures import read_exposures
from monitor.store.results import replace_results
from monitor.store.sources import save_source
from tests.reports.worked_case import add_decision
from tests.support.scripted_frames import build_segment_batch, make_random_case

FILE_SOURCE = Source("digest", "video.mp4")
BRANDS = ("a", "b", "c")
MASK_LENGTH_MS = 100_000  # longer than any random case


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Yield a store with very small blocks, so that exposures cross block boundaries."""
    monkeypatch.setattr(segments, "SEGMENTS_PER_BLOCK", 3)
    with open_writer(tmp_path) as store:
        save_source(store, FILE_SOURCE)
        yield store


def store_random_case(store, seed):
    """Store random frame results for FILE_SOURCE, and return them."""
    results, rules = make_random_case(seed)
    scope = CoverageScope(frozenset(BRANDS), rules)
    replace_results(store, FILE_SOURCE, scope, [build_segment_batch(results)])
    return results


def find_true_runs(mask):
    """Return [start, end] of each run of true values in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges.reshape(-1, 2).tolist()


def compute_expected_mask(results, brand, decisions, rules):
    """Return one boolean per millisecond: whether it counts as exposure time of `brand`."""
    is_covered, is_detected = np.zeros((2, MASK_LENGTH_MS), bool)
    for result in results:
        frame_slice = slice(round(1000 * result.start_s), round(1000 * result.end_s))
        is_covered[frame_slice] = True
        is_detected[frame_slice] = any(instance.brand == brand for instance in result.instances)
    verdicts = np.full(MASK_LENGTH_MS, "", "U8")
    for start, end, verdict in decisions:
        verdicts[start:end] = verdict
    is_countable, is_added = is_covered & (verdicts != "rejected"), verdicts == "added"
    mask = (is_detected | is_added) & is_countable
    interior_gaps = find_true_runs(~mask)[0 if mask[0] else 1 : -1]
    for start, end in interior_gaps:
        mask[start:end] = end - start <= 1000 * rules.max_gap_s and is_countable[start:end].all()
    for start, end in find_true_runs(mask):
        mask[start:end] = end - start >= 1000 * rules.min_duration_s or is_added[start:end].any()
    return mask


@pytest.mark.parametrize("seed", range(10))
def test_default_query_reproduces_stored_exposures(store, seed):
    store_random_case(store, seed)
    expected = [serialize_exposure(exposure) for exposure in read_exposures(store, FILE_SOURCE)]
    records = list(iter_exposure_records(build_selection(store, ReportQuery())))
    assert [{name: record[name] for name in expected[0]} for record in records] == expected


@pytest.mark.parametrize("seed", range(40))
def test_totals_match_reference_under_random_rules_and_decisions(store, seed):
    results, rng = store_random_case(store, seed), random.Random(seed)
    rules = ReportRules(min_duration_s=rng.choice([0, 0.5, 2]), max_gap_s=rng.choice([0, 0.25, 1]))
    query_start_ms, query_end_ms = rng.randrange(4000), rng.randrange(8000, 30_000)
    expected_masks = {}
    for brand in BRANDS:
        decisions = [
            (start, start + rng.randrange(1, 2500), rng.choice(["added", "rejected", "accepted"]))
            for start in rng.sample(range(15_000), rng.randrange(6))
        ]
        for start_ms, end_ms, verdict in decisions:
            add_decision(
                store.data_dir, FILE_SOURCE, brand, start_ms / 1000, end_ms / 1000, verdict
            )
        mask = compute_expected_mask(results, brand, decisions, rules)
        mask[:query_start_ms] = mask[query_end_ms:] = False
        expected_masks[brand] = mask
    has_single_brand = sum(expected_masks.values()) == 1

    query = ReportQuery(
        rules=rules,
        start=TimePoint(query_start_ms, is_wall_clock=False),
        end=TimePoint(query_end_ms, is_wall_clock=False),
    )
    selection = build_selection(store, query)
    totals = compute_totals(selection)
    exported_quality_s = Counter()
    for record in iter_exposure_records(selection):
        exported_quality_s[record["brand"]] += record["quality_s"]
    for brand, statistics in totals.get_statistics(totals.overall).items():
        mask = expected_masks[brand]
        batches = iter_exposure_batches(selection.views[0], brand, blocks_per_batch=1)
        intervals = [pair for batch in batches for pair in batch.exposure_intervals.tolist()]
        assert intervals == find_true_runs(mask)
        assert statistics.seconds == mask.sum() / 1000
        assert statistics.exposures == len(find_true_runs(mask))
        assert statistics.solus_s == (mask & has_single_brand).sum() / 1000
        assert statistics.quality_s == pytest.approx(exported_quality_s[brand], abs=1e-4)
