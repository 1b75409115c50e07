"""Spelling suggestions ("did you mean") for error messages about unknown names."""

import difflib
from collections.abc import Iterable

DEFAULT_MIN_SIMILARITY = 0.6  # difflib's default cutoff


def find_close_matches(
    name: str,
    candidates: Iterable[str],
    *,
    max_count: int = 1,
    min_similarity: float = DEFAULT_MIN_SIMILARITY,
) -> list[str]:
    """Return up to `max_count` of the `candidates` most similar to `name`, best first.

    The similarity is difflib's ratio, from 0 to 1. Case and leading zeros are ignored, because
    spreadsheets convert a name such as 007 to 7.
    """
    by_normalized_name = {_normalize_name(candidate): candidate for candidate in candidates}
    matches = difflib.get_close_matches(
        _normalize_name(name), by_normalized_name, n=max_count, cutoff=min_similarity
    )
    return [by_normalized_name[match] for match in matches]


def format_suggestion(
    name: str, candidates: Iterable[str], *, fallback: str = "", quote: bool = False
) -> str:
    """Return the message suffix "; did you mean X?", where X is the candidate closest to `name`.

    `quote` puts X in quotes. If no candidate is close, the suffix is "; " and `fallback`, or is
    empty if there is no `fallback`.
    """
    if matches := find_close_matches(name, candidates):
        return f"; did you mean {repr(matches[0]) if quote else matches[0]}?"
    return f"; {fallback}" if fallback else ""


def _normalize_name(name: str) -> str:
    return name.casefold().lstrip("0")
