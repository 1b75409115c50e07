"""Test the parsing of times, periods files and rate cards, including spreadsheet exports."""

import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from monitor.errors import UsageError
from monitor.reports.inputs.periods import read_periods
from monitor.reports.inputs.rate_card import read_rate_card
from monitor.reports.inputs.time_parser import TimePoint, format_elapsed_time, parse_time_point
from tests.reports.queries import write_text_file

PARIS = ZoneInfo("Europe/Paris")
INVALID_PRICES = ["4.5K", "4.5k€", "€4.5M", "2 MIO", "5 CPM", "5%", "-€5", "5-6", "EUR", "€5$"]
REFERENCE_TIME = TimePoint(
    1000 * int(datetime.fromisoformat("2026-05-31T18:45Z").timestamp()), is_wall_clock=True
)


@pytest.mark.parametrize(
    "text",
    [
        "2026-05-31 20:45",
        "2026-05-31T20:45:00.000",
        "2026-05-31T18:45:00Z",
        "2026-05-31 18:45:00 UTC",
        "2026-05-31 14:45-04:00",
        "2026/05/31 20:45",
        "31.05.2026 20:45",
        "31/05/2026 20:45:00",
        "5/31/26 8:45 PM",
        "31 May 2026 20:45",
        "31-May-26 20:45",
        "May 31, 2026, 8:45 PM",
    ],
)
def test_date_and_time_parses_as_wall_clock_time(text):
    assert parse_time_point(text, PARIS) == REFERENCE_TIME


@pytest.mark.parametrize("text", ["2735.5", "0:45:35.5", "00:45:35,500", "45:35.5"])
def test_time_without_date_parses_as_source_time(text):
    assert parse_time_point(text, PARIS) == TimePoint(2_735_500, is_wall_clock=False)


def test_elapsed_time_round_trips_through_format_and_parse():
    for time_ms in random.Random(0).sample(range(10**9), 200):
        text = format_elapsed_time(time_ms, 3)
        assert parse_time_point(text, PARIS) == TimePoint(time_ms, is_wall_clock=False)


def test_random_text_parses_or_raises_error_with_expected_format():
    rng, parsed_count = random.Random(0), 0
    tokens = [*"0123456789::--//., TZ+", "2026", "12", "31", "PM", "UTC", "²", "٣", "9999", "0001"]
    for _ in range(20_000):
        prefix = rng.choice(["", "2026-05-31 ", "1/2/"])
        text = prefix + "".join(rng.choices(tokens, k=rng.randint(1, 7)))
        try:
            parsed_count += bool(parse_time_point(text, PARIS).format_time(PARIS))
        except ValueError as error:
            assert "; expected " in str(error) or "; write " in str(error), text
    assert parsed_count > 500


def test_periods_file_parses_with_bom_title_row_and_decimal_comma(tmp_path):
    text = (
        "\ufeffMatch day 3;;;\r\n\r\nName;Start;End;Exclude\r\n"
        "NO;31/05/2026 20:45;01/06/2026 20:45;FALSE\r\n007; 12,5 ;3\xa0600,0;X\r\n;;;\r\n"
    )
    first, second = read_periods(write_text_file(tmp_path, "periods.csv", text), PARIS)
    assert (first.name, first.start) == ("NO", REFERENCE_TIME)
    assert first.end.ms == REFERENCE_TIME.ms + 86_400_000
    assert (second.name, second.start.ms, second.end.ms) == ("007", 12_500, 3_600_000)
    assert (first.is_excluded, second.is_excluded) == (False, True)


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("a,01/02/2026 10:00,01/02/2026 11:00", "2026-02-01 or 2026-01-02"),
        ("a,12:30,45:00", "minutes or hours"),
        ("a,2026-03-29 02:30,2026-03-29 04:00", "daylight saving transition of Europe/Paris"),
        ("a,0,2026-05-31", "a date in both or in neither"),
        ("a,50,40", "expected `end` after `start`"),
        ("a,0,", "`end`: invalid time"),
        (",0,1", "`name` is empty"),
        ("a,0,1,perhaps", "expected yes or no"),
    ],
)
def test_invalid_period_raises_error_with_line_number(tmp_path, row, expected_message):
    path = write_text_file(tmp_path, "periods.csv", f"name,start,end,exclude\n{row}\n")
    with pytest.raises(UsageError, match=f"line 2: .*{expected_message}"):
        read_periods(path, PARIS)


@pytest.mark.parametrize(
    "price",
    [
        "12000.5",
        "12000,50",
        "12,000.50",
        "12.000,50 €",
        "12\u202f000,5",
        "$12,000.50",
        "12'000.5",
        "12’000.5",
    ],
)
def test_price_parses_in_locale_specific_formats(tmp_path, price):
    path = write_text_file(tmp_path, "rates.csv", f"Source;Price\r\nsport1;{price}\r\n")
    assert read_rate_card(path).rates[0].price == 12_000.5


def test_ambiguous_price_with_currency_symbol_parses_as_thousands(tmp_path):
    rate_card = read_rate_card(write_text_file(tmp_path, "rates.csv", 'price\n"£4,500"\n'))
    assert (rate_card.rates[0].price, rate_card.currency) == (4500, "£")


@pytest.mark.parametrize(
    ("text", "expected_price", "expected_currency"),
    [
        ("EUR 4500", 4500, "EUR"),
        ("4500EUR", 4500, "EUR"),
        ("EUR 4.500", 4500, "EUR"),
        ("R$ 4.500,00", 4500, "R$"),
        ("US$4,500.50", 4500.5, "US$"),
        ("4\xa0500,50\xa0zł", 4500.5, "zł"),
        ("4.500 kr.", 4500, "kr."),
        ("CHF 4'500.-", 4500, "CHF"),
        ("4.500,- €", 4500, "€"),
        ("₹4,50,000", 450_000, "₹"),
        ("￥4,500", 4500, "¥"),
        ("KWD 4,500.250", 4500.25, "KWD"),
    ],
)
def test_price_parses_with_currency(tmp_path, text, expected_price, expected_currency):
    rate_card = read_rate_card(write_text_file(tmp_path, "rates.csv", f'price\n"{text}"\n'))
    assert (rate_card.rates[0].price, rate_card.currency) == (expected_price, expected_currency)


def test_symbol_and_code_of_one_currency_can_be_mixed(tmp_path):
    text = "source,price,currency\na,$5,\nb,CAD 6,\nc,CA$7,cad.\n"
    assert read_rate_card(write_text_file(tmp_path, "rates.csv", text)).currency == "CAD"


def test_notes_columns_and_trailing_delimiters_are_ignored(tmp_path):
    text = "#id,source,price,Notes,Comment (sales),\n1,a,300,2 spots left,,,\n2,b,60,,1.5,,\n"
    rates = read_rate_card(write_text_file(tmp_path, "rates.csv", text)).rates
    assert [(rate.source, rate.price) for rate in rates] == [("a", 300), ("b", 60)]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("name,start,end,excluded\nAdverts,0,5,yes\n", "`excluded` .*did you mean exclude"),
        ("name,start,end,notes\nAdverts,0,12,5\n", 'quote it: "12,5"'),
        ("name;start;end;notes\nAdverts;0;00:00:11;15\n", 'quote it: "00:00:11;15"'),
    ],
)
def test_period_value_outside_known_columns_raises_usage_error(tmp_path, text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        read_periods(write_text_file(tmp_path, "periods.csv", text), PARIS)


def test_rate_schedule_wraps_around_week_and_midnight(tmp_path):
    text = 'days,from,to,price\n"Fri - Mon, Wednesday",6:30 PM,1:00:00 AM,5\n'
    (rate,) = read_rate_card(write_text_file(tmp_path, "rates.csv", text)).rates
    assert (rate.weekdays, rate.from_s, rate.to_s) == ({4, 5, 6, 0, 2}, 18.5 * 3600, 25 * 3600)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("source;price\na;1.200\n", "ambiguous"),
        ("source,price\na,1.200\n", "ambiguous"),
        ("notes,price\na,100\nb,200\n", "same conditions as line 2"),
        ("source,price\na,€5\nb,$5\n", "one currency"),
        ("days,price\nweekdays,5\n", "invalid weekday"),
        ("from,price\n0.75,5\n", "invalid time of day"),
        (
            "day,start,end,price\nSat,18:00,23:00,5\n",
            "line 1: unknown columns `day`, `start`, `end`",
        ),
        ("price,notes\n£4,500\n", 'line 2: .*quote it: "£4,500"'),
        ("price,notes\n£4,500,\n", 'quote it: "£4,500"'),
        ("price,notes\n£4,500,peak\n", "found 3 cells; expected at most 2"),
        ("price,notes\n4,50 €\n", 'quote it: "4,50 €"'),
        ("price,notes\n4,500 kr\n", 'quote it: "4,500 kr"'),
        ("price,source\n£4,500\n", 'quote it: "£4,500"'),
        ("price,from\n4,20,\n5,\n", "line 2: found 3 cells"),
        ("price,currency\n4,50\n", "`currency` is '50'"),
        ("price,,notes\n5,Sat,\n", "'Sat' is in column 2, which has no heading"),
        ("price,currency\n€5,USD\n", "one currency"),
        ("source,price\na,R$ 5\nb,US$ 5\n", "one currency"),
        ("price\nKWD 4.500\n", "ambiguous"),
        *((f"price\n{price}\n", "expected a number") for price in INVALID_PRICES),
        ("price\n-5\n", "expected 0 or more"),
        ("price\n", "at least one price"),
        ("name;cost\na;5\n", r"missing required column `price` \(found: name, cost\)"),
    ],
)
def test_invalid_rate_card_raises_usage_error(tmp_path, text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        read_rate_card(write_text_file(tmp_path, "rates.csv", text))
