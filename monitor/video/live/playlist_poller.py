"""Reloading of a playlist at the rate that RFC 8216, 6.3.4 allows, with failover of variants."""

import math
import time

from monitor.video.live.playlist import Playlist, PlaylistLoader
from monitor.video.live.segment_downloader import DOWNLOAD_ERRORS

# These values are set by hand.
VARIANT_RETRY_INTERVAL_S = 60.0  # a variant that failed is avoided for this long
_MIN_TARGET_DURATION_S = 0.5


class PlaylistPoller:
    """Loads the best variant that works. Its state persists across reconnections."""

    def __init__(self) -> None:
        self.variant_index = 0
        self.target_duration_s = _MIN_TARGET_DURATION_S
        self._failure_times: dict[int, float] = {}  # by variant index
        self._next_reload_time = -math.inf
        self._last_state: tuple[float, bool] | None = None

    def wait_until_reload_is_due(self) -> None:
        time.sleep(max(0.0, self._next_reload_time - time.monotonic()))

    def load_best_variant(self, loader: PlaylistLoader) -> Playlist:
        """Try the variants that have not failed recently, then the others, best first."""
        indices = sorted(range(loader.variant_count), key=self._get_recent_failure_time)
        for self.variant_index in indices[:-1]:
            try:
                return self.reload_variant(loader)
            except DOWNLOAD_ERRORS:
                self.mark_variant_failed()
        self.variant_index = indices[-1]
        return self.reload_variant(loader)

    def reload_variant(self, loader: PlaylistLoader) -> Playlist:
        """Load the current variant, and schedule the next reload."""
        start_time = time.monotonic()
        self._next_reload_time = start_time + self.target_duration_s / 2
        playlist = loader.load_playlist(self.variant_index)
        self.target_duration_s = max(playlist.target_duration_s, _MIN_TARGET_DURATION_S)
        state = playlist.newest_position, playlist.is_ended
        interval_s = self.target_duration_s / (2 if state == self._last_state else 1)
        self._last_state, self._next_reload_time = state, start_time + interval_s
        return playlist

    def select_variant(self, variant_index: int) -> None:
        """Use a variant that is known to work."""
        self.variant_index = variant_index
        self._failure_times.pop(variant_index, None)

    def mark_variant_failed(self) -> None:
        self._failure_times[self.variant_index] = time.monotonic()

    def has_untried_variant(self, loader: PlaylistLoader) -> bool:
        """Return whether another variant has not failed recently."""
        other_indices = set(range(loader.variant_count)) - {self.variant_index}
        return -math.inf in map(self._get_recent_failure_time, other_indices)

    def pop_variants_to_retry(self) -> list[int]:
        """Return the better variants that are due for another attempt, and restart their timers."""
        indices = [
            index
            for index in range(self.variant_index)
            if self._get_recent_failure_time(index) == -math.inf
        ]
        self._failure_times |= dict.fromkeys(indices, time.monotonic())
        return indices

    def _get_recent_failure_time(self, variant_index: int) -> float:
        failure_time = self._failure_times.get(variant_index, -math.inf)
        is_recent = time.monotonic() - failure_time < VARIANT_RETRY_INTERVAL_S
        return failure_time if is_recent else -math.inf
