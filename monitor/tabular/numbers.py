"""Parse numbers as they are written in any locale."""

import math
import re
from collections.abc import Iterable

# In each pattern, group 1 is the separator.
# 1,234 or 1.234: either a thousands separator or a decimal separator.
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
# 1,200.50, 1.200,50, 1 200, 1'200 or 1,200,000: certainly a thousands separator.
_GROUPED_NUMBER = re.compile(
    r"[+-]?\d{1,3}(['’\s]|[.,](?=\d{3}[.,]))\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?"
)
# 12,34,567.50: the Indian grouping.
_LAKH_NUMBER = re.compile(r"[+-]?\d{1,2}(,)(?:\d{2},)+\d{3}(?:\.\d+)?")
_DECIMAL_NUMBER = re.compile(r"[+-]?\d*([.,])\d+")


def parse_number(
    text: str,
    decimal_separators: frozenset[str] = frozenset(),
    *,
    name: str,
    assume_thousands: bool = False,
) -> float:
    """Parse a finite number with a decimal point or comma and optional thousands separators.

    An ambiguous number such as 1,234 is read as 1234 with `assume_thousands`, and as 1.234 if its
    separator is the only one in `decimal_separators`. Otherwise it is invalid.

    Raises ValueError, with `name` in the message, if `text` is invalid.
    """
    grouped_match = _GROUPED_NUMBER.fullmatch(text) or _LAKH_NUMBER.fullmatch(text)
    if ambiguous_match := _AMBIGUOUS_NUMBER.fullmatch(text):
        separator = ambiguous_match[1]
        if assume_thousands:
            grouped_match = ambiguous_match
        elif decimal_separators != {separator}:
            raise ValueError(
                f"`{name}` is {text!r}, which is ambiguous; "
                f"write {text.replace(separator, '')} or {text}0"
            )
    ungrouped_text = text.replace(grouped_match[1], "") if grouped_match else text
    try:
        value = float(ungrouped_text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"`{name}` is {text!r}; expected a number such as 12.5")
    return value


def detect_decimal_separators(texts: Iterable[str]) -> frozenset[str]:
    """Return the decimal separators of the unambiguous numbers in `texts`, such as 0.5 or 12,25."""
    matches = (
        _DECIMAL_NUMBER.fullmatch(text) for text in texts if not _AMBIGUOUS_NUMBER.fullmatch(text)
    )
    return frozenset(match[1] for match in matches if match)
