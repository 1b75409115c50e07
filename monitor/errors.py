"""Exceptions for user-correctable failures. Messages have the one-line form "subject: cause"."""


class MonitorError(Exception):
    """Base class of this package's exceptions."""


class InputError(MonitorError):
    """One video, image or logo is unusable. Other inputs are still processed (exit status 1)."""


class UsageError(MonitorError):
    """The options, the configuration or the data directory are invalid (exit status 2)."""


def create_missing_extra_error(feature: str, extra: str) -> UsageError:
    """Create the error for a `feature` whose optional dependency group `extra` is not installed."""
    return UsageError(
        f"{feature} requires the `{extra}` extra; "
        f'run `pip install ".[{extra}]"` in a clone of the logo-monitor repository'
    )
