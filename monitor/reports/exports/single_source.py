"""Helpers for the text formats that describe the timeline of one source: EDL and WebVTT."""

from monitor.errors import UsageError
from monitor.reports.selection import MAX_NAMES_PER_MESSAGE, Selection
from monitor.reports.source_view import SourceView


def get_single_view(selection: Selection, format_name: str) -> SourceView:
    """Return the only source of `selection`, or raise UsageError naming `format_name`."""
    if len(selection.views) != 1:
        names = ", ".join(
            f"{view.source.name} (ID {view.source.short_key})"
            for view in selection.views[:MAX_NAMES_PER_MESSAGE]
        )
        raise UsageError(
            f"{format_name} export requires exactly one source, but {len(selection.views)} are "
            "selected" + (names and f"; select one with --source, for example from: {names}")
        )
    return selection.views[0]


def replace_unprintable(text: str) -> str:
    """Replace unprintable characters with spaces, so that a newline cannot start a cue or event."""
    return "".join(character if character.isprintable() else " " for character in text)
