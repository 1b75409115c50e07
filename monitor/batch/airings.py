"""Match a video to the stored airings, by the rules of docs/counting.md.

An airing is a video stream at a start time. Its *original* is the source with the longest version
of the stream. A truncated version, or one with other timestamps or display settings, is a *copy*.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain, count

from monitor.batch.inputs import ScanInput
from monitor.batch.result_cache_keys import compute_json_digest
from monitor.exposures.segments import to_ms
from monitor.exposures.serialization import format_utc
from monitor.exposures.source import Source
from monitor.store.contents import (
    DURATION_TOLERANCE_S,
    VideoContent,
    find_content,
    find_sources_with_stream,
    save_content,
)
from monitor.store.core import Store
from monitor.store.coverage import has_wall_clock_coverage
from monitor.store.files import invalidate_results
from monitor.store.source_links import (
    find_parent,
    is_copy,
    list_copies,
    list_lineage,
    save_link,
)
from monitor.store.sources import (
    find_source,
    find_sources_by_path,
    read_live_sources,
    resolve_live_source,
    save_source,
)
from monitor.video.probe import VideoInfo


@dataclass(slots=True)
class Registration:
    """The stored sources that have exactly the content of a registered video."""

    # One per airing; the first is the one to report. A video without a start time matches several.
    sources: list[Source] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # to be prefixed with the video's name
    obsolete_index_keys: set[str] = field(default_factory=set)


def create_content(video_info: VideoInfo) -> VideoContent:
    """Return the content of a newly probed video."""
    fingerprint, duration_s = video_info.fingerprint, video_info.duration_s
    assert fingerprint is not None
    index_key = compute_json_digest(fingerprint.digest, video_info.image_digest, round(duration_s))
    return VideoContent(index_key, duration_s, video_info.image_digest, fingerprint)


def create_source(
    scan_input: ScanInput, video_info: VideoInfo, start_time: datetime | None
) -> Source:
    """Create the source record of a video. `start_time` overrides the time in its metadata."""
    start_utc = start_time or video_info.start_utc
    return Source(
        key=compute_source_key(create_content(video_info), start_utc),
        name=scan_input.name,
        path=scan_input.storable_location,
        program=video_info.program,
        duration_s=video_info.declared_duration_s,
        frame_rate=video_info.frame_rate,
        timecode=video_info.timecode,
        timecode_rate=video_info.timecode_rate or video_info.frame_rate,
        start_offset_s=video_info.start_offset_s,
        width=video_info.width,
        height=video_info.height,
        start_utc=start_utc,
    )


def compute_source_key(content: VideoContent, start_utc: datetime | None) -> str:
    """Return the key of a new source. It is kept if the stream grows or a start time is set."""
    start_ms = start_utc and to_ms(start_utc.timestamp())
    return compute_json_digest(content.fingerprint.digest, start_ms)


def register_video(
    store: Store, video: Source, content: VideoContent, channel_name: str | None
) -> Registration:
    """Find, extend or create the sources for `video`. Call it in a transaction.

    `channel_name` is the live source of which `video` is a recording; it is created if necessary.
    """
    registration = Registration()
    channel = resolve_live_source(store, channel_name) if channel_name else None
    if channel and not find_source(store, channel.key):
        if names := [source.name for source in read_live_sources(store)]:
            registration.warnings.append(
                f"is stored in the new source {channel.name}; the others are {', '.join(names)}"
            )
        save_source(store, channel)
    originals = _match_originals(store, video, content, channel)
    for original, original_content in originals.items():
        if video.start_utc and video.start_utc != original.start_utc:
            if original.start_utc:
                registration.warnings.append(
                    f"overlaps its stored airing at {format_utc(original.start_utc)}, "
                    f"so that start time was corrected to {format_utc(video.start_utc)}"
                )
            registration.warnings += _check_live_overlap(store, video, content, channel)
        original = save_start_time(store, original, video.start_utc)
        _add_version(store, original, original_content, video, content, registration)
    if not originals:
        registration.warnings += _check_reused_path(store, video, content)
        registration.warnings += _check_live_overlap(store, video, content, channel)
        registration.sources.append(_insert_source(store, video, content))
    if channel:
        original = next(iter(originals), registration.sources[0])
        if not find_parent(store, original):
            save_link(store, original, channel, "merged")
    return registration


def save_start_time(store: Store, original: Source, start_utc: datetime | None) -> Source:
    """Set the start time of `original` and its copies, unless it is None. Return the new record."""
    if start_utc is None or start_utc == original.start_utc:
        return original
    for source in (original, *list_copies(store, original)):
        save_source(store, replace(source, start_utc=start_utc))
    return replace(original, start_utc=start_utc)


def find_originals(
    store: Store, video: Source, content: VideoContent
) -> dict[Source, VideoContent]:
    """Return the originals with the stream of `video`: those at its path first, then the newest.

    Two programs of a multiplex are different airings even if they carry the same stream.
    """
    matches = find_sources_with_stream(store, content)
    return {
        source: matches[source]
        for source in sorted(matches, key=lambda source: source.path == video.path)[::-1]
        if not is_copy(store, source)
        and (None in (source.program, video.program) or source.program == video.program)
    }


def _match_originals(
    store: Store, video: Source, content: VideoContent, channel: Source | None
) -> dict[Source, VideoContent]:
    """Return the originals of the airings that `video` is a version of."""
    originals = find_originals(store, video, content)
    candidates = list(originals)
    if channel:  # a simulcast is one airing per channel
        root_key = list_lineage(store, channel)[-1].key
        candidates = [
            source
            for source in candidates
            if (root := list_lineage(store, source)[-1]).key == root_key or not root.live
        ]
    if start_utc := video.start_utc:
        # One channel cannot air a video twice at overlapping times.
        offsets_s = {
            source: abs((source.start_utc - start_utc).total_seconds())
            for source in candidates
            if source.start_utc
        }
        overlapping = [
            source
            for source in sorted(offsets_s, key=offsets_s.__getitem__)
            if not offsets_s[source]
            or offsets_s[source] + DURATION_TOLERANCE_S
            < min(content.duration_s, originals[source].duration_s)
        ]
        matches = [*overlapping, *(source for source in candidates if not source.start_utc)][:1]
    else:
        matches = [source for source in candidates if _find_equivalent(store, source, content)]
        matches = matches or candidates[:1]
    return {source: originals[source] for source in matches}


def _find_equivalent(store: Store, original: Source, content: VideoContent) -> Source | None:
    """Return the one of `original` and its copies that has `content`, or None."""
    for source in (original, *list_copies(store, original)):
        if (stored := find_content(store, source.key)) and stored.is_equivalent_to(content):
            return source
    return None


def _add_version(
    store: Store,
    original: Source,
    original_content: VideoContent,
    video: Source,
    content: VideoContent,
    registration: Registration,
) -> None:
    """Add the source that has `content` in the airing of `original` to `registration`."""
    video = replace(video, start_utc=original.start_utc)
    has_equal_stream = original_content.fingerprint == content.fingerprint
    has_grown = original_content.fingerprint.is_prefix_of(content.fingerprint)
    source = _find_equivalent(store, original, content)
    # A file whose timestamps or rotation were repaired in place is not a copy.
    if not source and (has_grown or (has_equal_stream and video.path == original.path)):
        source = original = replace(video, key=original.key)
        save_source(store, source)
        save_content(store, source, content)
        invalidate_results(store, source)
        registration.obsolete_index_keys.add(original_content.index_key)
    elif not source:
        source = _insert_source(store, video, content)
        save_link(store, source, original, "copy")
    if source.key != original.key:
        relation = "other timestamps or display settings" if has_equal_stream else "only the start"
        registration.warnings.append(
            f"is a copy of {original.name} with {relation}, so it is counted once, as that source"
        )
    registration.sources.append(source)


def _insert_source(store: Store, video: Source, content: VideoContent) -> Source:
    """Store `video` under an unused key, and return its record."""
    key = compute_source_key(content, video.start_utc)
    keys = chain([key], (compute_json_digest(key, attempt) for attempt in count()))
    source = replace(video, key=next(key for key in keys if not find_source(store, key)))
    save_source(store, source)
    save_content(store, source, content)
    return source


def _check_reused_path(store: Store, video: Source, content: VideoContent) -> list[str]:
    """Return a warning if another source was scanned from the path of the new `video`."""
    for source in find_sources_by_path(store, video)[-1:]:
        stored = find_content(store, source.key)
        if stored and stored.has_same_stream(content):
            return ["is stored as a further airing; the earlier results are kept"]
        return [
            f"differs from the earlier file of that name (source {source.short_key}), "
            "whose results are kept"
        ]
    return []


def _check_live_overlap(
    store: Store, video: Source, content: VideoContent, channel: Source | None
) -> list[str]:
    """Return a warning if `video` has no `channel` and may be a recording of a live source."""
    if channel or video.start_utc is None:
        return []
    start_ms = to_ms(video.start_utc.timestamp())
    names = [
        source.name
        for source in read_live_sources(store)
        if has_wall_clock_coverage(store, source, start_ms, start_ms + to_ms(content.duration_s))
    ]
    if not names:
        return []
    return [
        f"aired while {', '.join(names)} was monitored; if it is a recording of that source, "
        "scan it with --source NAME so that the overlap is counted once"
    ]
