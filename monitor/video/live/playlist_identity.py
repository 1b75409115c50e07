"""Matching of a playlist with the cursor of the recording or event that it belongs to.

Sequence numbers alone cannot distinguish a CDN's stale playlist (RFC 8216, 6.3.4), an encoder
reset and the next event on the same URL. Segments that were read earlier are therefore
downloaded again and compared by digest.
"""

from collections.abc import Callable, Sequence
from functools import cache

from monitor.video.live.playback_cursor import PlaybackCursor
from monitor.video.live.playlist import Playlist

# These values are set by hand.
MAX_CDN_LAG_S = 300.0  # without a segment in common, a playlist that is further behind is new
_UTC_TOLERANCE_S = 2.0  # a segment's time may vary between reloads

type DigestGetter = Callable[[int, int], str | None]
"""Takes a variant index and a position. Returns the segment's digest, or None if unavailable."""


def find_matching_cursor(
    playlist: Playlist, cursors: Sequence[PlaybackCursor], url_digest: str, get_digest: DigestGetter
) -> PlaybackCursor | None:
    """Return the cursor of the media in `playlist`, or None if that media is new.

    `cursors` are ordered by last use, and `playlist` must have a segment.
    """
    get_digest = cache(get_digest)
    fallback, is_latest_of_url = None, True
    for cursor in reversed(cursors):
        if cursor.url_digest is None:
            continue
        is_same = _compare_content(playlist, cursor, get_digest)
        if is_same:
            return cursor
        if cursor.url_digest == url_digest and is_latest_of_url:
            is_latest_of_url = False
            if is_same is None and _may_be_same_media(playlist, cursor):
                fallback = cursor
    return fallback


def _compare_content(
    playlist: Playlist, cursor: PlaybackCursor, get_digest: DigestGetter
) -> bool | None:
    """Return whether `playlist` has the media of `cursor`, or None if nothing can be compared."""
    earlier_segments = [item for item in playlist.segments if item.position <= cursor.position]
    if not earlier_segments:
        return None
    closest = earlier_segments[-1]
    if cursor.is_live and cursor.utc is not None and closest.utc is not None:
        difference_s = closest.utc - cursor.utc
        if closest.position == cursor.position:
            difference_s = abs(difference_s)
        if difference_s > _UTC_TOLERANCE_S:
            return False
    positions = {segment.position for segment in earlier_segments}
    common_digests = [item for item in cursor.digests if item[0] in positions]
    is_same = None
    # The first common segment is compared because it is usually cached, and the last because
    # different broadcasts may start with identical segments.
    for position, expected_digest in common_digests[:1] + common_digests[-1:]:
        if digest := get_digest(cursor.variant_index, position):
            if digest != expected_digest:
                return False
            is_same = True
    return is_same


def _may_be_same_media(playlist: Playlist, cursor: PlaybackCursor) -> bool:
    """Decide by position, for a `playlist` on the URL of `cursor` with no segment to compare."""
    oldest, newest = playlist.segments[0], playlist.segments[-1]
    if oldest.position > cursor.position:
        return cursor.is_live
    if newest.position >= cursor.position:
        return any(segment.position == cursor.position for segment in playlist.segments)
    if playlist.is_ended or not cursor.is_live:
        return False
    if cursor.utc is not None and newest.utc is not None:
        return cursor.utc - newest.utc <= MAX_CDN_LAG_S
    position_duration_s = newest.duration_s / (newest.max_next_position - newest.position)
    return (cursor.position - newest.position) * position_duration_s <= MAX_CDN_LAG_S
