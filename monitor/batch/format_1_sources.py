"""Fingerprint the sources of store format 1, which are keyed by a digest of their container.

The migration cannot do this, because it would have to read every file. A source is fingerprinted
when its file is scanned again, or when another file starts with the same picture data.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from monitor.batch.airings import create_content, find_originals, save_start_time
from monitor.batch.inputs import ScanInput
from monitor.errors import InputError
from monitor.exposures.source import Source
from monitor.store.contents import (
    find_content,
    find_sources_with_stream,
    find_unidentified_sources,
    save_content,
    save_head_digest,
)
from monitor.store.core import Store
from monitor.store.files import find_scanned_file
from monitor.store.source_links import find_parent, list_copies, list_lineage, save_link
from monitor.store.sources import find_source
from monitor.video.container import open_video
from monitor.video.packets import PacketReader
from monitor.video.probe import VideoInfo, probe_video
from monitor.video.stream_fingerprint import StreamHasher

_NO_MATCH = ""  # the head digest of a source whose path no longer holds its video


class Format1Matcher:
    """Gives fingerprints to the format 1 sources in `store` that a scan's videos may match."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._has_read_head_digests = False

    def identify_sources(self, video_info: VideoInfo, file_fingerprint: str | None) -> None:
        """Fingerprint each source that has the stream of the probed file."""
        store, content = self._store, create_content(video_info)
        self._identify_file(video_info, file_fingerprint)
        if find_sources_with_stream(store, content):
            return
        if not self._has_read_head_digests:
            self._has_read_head_digests = True
            for source in find_unidentified_sources(store, None):
                if source.path and Path(source.path).is_file():
                    save_head_digest(store, source, _read_head_digest(source.path, source.program))
        for source in find_unidentified_sources(store, content.fingerprint.head_digest):
            with suppress(InputError):
                scan_input = ScanInput(source.name, source.path or "")
                self._identify_file(
                    probe_video(scan_input.location, source.program),
                    scan_input.compute_file_fingerprint(source.program),
                )
            save_head_digest(store, source, _NO_MATCH)

    def _identify_file(self, video_info: VideoInfo, file_fingerprint: str | None) -> None:
        """Fingerprint the source that format 1 stored for exactly this file, if there is one."""
        store = self._store
        with store.transaction():
            stored_file = find_scanned_file(store, file_fingerprint or "")
            source = stored_file.source if stored_file else find_source(store, video_info.digest)
            if source and not find_content(store, source.key):
                content = replace(create_content(video_info), index_key=source.key)
                others = find_originals(store, source, content)
                save_content(store, source, content)
                for other, other_content in others.items():
                    is_longer = other_content.fingerprint.is_prefix_of(content.fingerprint)
                    if _link_copy(store, *((other, source) if is_longer else (source, other))):
                        break


def _link_copy(store: Store, copy: Source, original: Source) -> bool:
    """Link two versions of one stream, unless they are separate airings or are already merged."""
    if (
        (copy.start_utc and original.start_utc and copy.start_utc != original.start_utc)
        or find_parent(store, copy)
        or copy in list_lineage(store, original)
    ):
        return False
    start_utc = original.start_utc or copy.start_utc
    save_start_time(store, copy, start_utc)
    save_start_time(store, original, start_utc)
    for source in (*list_copies(store, copy), copy):
        save_link(store, source, original, "copy")
    return True


def _read_head_digest(path: str, program: int | None) -> str:
    """Return the digest of the first keyframe of a file, without reading the rest."""
    try:
        with open_video(path, program) as (container, stream):
            hasher = StreamHasher(stream)
            for packet in PacketReader(container, stream, program):
                hasher.add_packet(packet)
                if packet.is_keyframe:
                    break
            return hasher.get_fingerprint().head_digest
    except InputError:
        return _NO_MATCH
