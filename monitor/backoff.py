"""Exponential backoff with jitter for retry loops."""

import random


class Backoff:
    """Retry delays that double up to `MAX_DELAY_S`.

    The jitter keeps clients that failed at the same time from retrying at the same time.
    """

    # Set by hand. The maximum is low because a retry is cheap, whereas live video that is
    # broadcast during the delay is lost.
    INITIAL_DELAY_S = 0.25
    MAX_DELAY_S = 3.0
    RESET_AFTER_UPTIME_S = 10.0

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Return to the initial delay."""
        self._delay_limit_s = self.INITIAL_DELAY_S

    def get_next_delay_s(self, uptime_s: float = 0.0) -> float:
        """Return a random delay between half the current limit and the limit, then double it.

        `uptime_s` is how long the previous attempt ran before it failed. A value above
        `RESET_AFTER_UPTIME_S` resets the limit first.
        """
        if uptime_s > self.RESET_AFTER_UPTIME_S:
            self.reset()
        delay_s = random.uniform(self._delay_limit_s / 2, self._delay_limit_s)
        self._delay_limit_s = min(2 * self._delay_limit_s, self.MAX_DELAY_S)
        return delay_s
