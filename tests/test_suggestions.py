import pytest

from monitor.suggestions import find_close_matches, format_suggestion

BRANDS = ["Rolex", "FedEx", "007"]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("ROLX", {}, "; did you mean Rolex?"),
        ("7", {"quote": True}, "; did you mean '007'?"),
        ("Oppo", {}, ""),
        ("Oppo", {"fallback": "add its logo"}, "; add its logo"),
    ],
)
def test_suggestion_names_closest_candidate_or_uses_fallback(name, options, expected):
    assert format_suggestion(name, BRANDS, **options) == expected


def test_close_matches_are_sorted_by_similarity_and_limited_to_max_count():
    assert find_close_matches("fedx", BRANDS, max_count=2, min_similarity=0) == ["FedEx", "Rolex"]
