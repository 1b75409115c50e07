from monitor.config import Settings
from monitor.exposures.segments import CoverageSpan
from monitor.pipeline.source_analyzer import SourceAnalyzer


def test_time_filter_limits_recorded_results_but_not_yielded_ones(catalog, clip):
    frames = list(clip.iter_frames())
    analyzer = SourceAnalyzer(catalog, Settings(), time_filter=lambda time_s: 1 <= time_s < 3)
    results = list(analyzer.analyze_frames(frames))
    assert [result.start_s for result in results] == [frame.time_s for frame in frames]
    batch = analyzer.take_batch()
    assert batch.spans == (CoverageSpan(1000, 3000),)
    intervals_ms = {
        brand: (block.segments["start"][0], block.segments["end"][-1])
        for brand, block in batch.segments_by_brand.items()
    }
    assert intervals_ms == {"vorqa": (1000, 2000), "brizmo": (1200, 3000)}


def test_buffered_frames_are_not_recorded_when_iteration_stops(catalog, clip):
    analyzer = SourceAnalyzer(catalog, Settings())
    for result in analyzer.analyze_frames(clip.iter_frames()):
        if result.end_s >= 3.6:  # within the results of the final flush
            break
    assert analyzer.take_batch().spans == (CoverageSpan(0, 3600),)
