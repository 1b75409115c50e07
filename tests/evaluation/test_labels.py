import random
import unicodedata
from pathlib import Path

import pytest

from monitor.errors import UsageError
from monitor.evaluation.labels import (
    ClipLabel,
    DatasetScope,
    ImageLabel,
    read_clip_labels,
    read_image_labels,
)

FILES = [Path("set/a.mp4"), Path("set/día 2/b.mp4")]
BRANDS = ["007", "3M", "NO"]
STANDARD_CSV = "clip,brand,start_s,end_s,hard\na.mp4,007,0.5,1.125,0\ndía 2/b.mp4,NO,2,3,1\n"
EXPECTED_LABELS = [
    ClipLabel(FILES[0], "007", 0.5, 1.125),
    ClipLabel(FILES[1], "NO", 2, 3, is_hard=True),
]
SEMICOLON_CSV = STANDARD_CSV.replace(",", ";").replace("0.5;1.125", "0,5;1,125")


def parse_labels(directory, content, selected_brands=(), reader=read_clip_labels):
    path = directory / "labels.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return reader(path, DatasetScope.from_files(Path("set"), FILES, BRANDS, selected_brands))


CSV_DIALECTS = {
    "standard": STANDARD_CSV,
    "windows": STANDARD_CSV.replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
    "macos": unicodedata.normalize("NFD", STANDARD_CSV).replace("\n", "\r"),
    "semicolons": SEMICOLON_CSV,
    "tabs": STANDARD_CSV.replace(",", "\t"),
    "separator line": "sep=;\n" + SEMICOLON_CSV,
    "title and empty rows": "Final, first half\n\n" + STANDARD_CSV + ",,,,\n\n",
    "spaces": STANDARD_CSV.replace(",", " , "),
    "header case and spaces": STANDARD_CSV.replace("clip,brand,start_s", "Clip,BRAND,Start s"),
    "notes column": STANDARD_CSV.replace("\n", ",note,\n"),
    "booleans": STANDARD_CSV.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"),
    "a clip without logos": STANDARD_CSV + "a.mp4,,,,\n",
}


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_all_csv_dialects_give_same_labels(tmp_path, dialect):
    assert parse_labels(tmp_path, CSV_DIALECTS[dialect]) == EXPECTED_LABELS


INVALID_CSV_BY_MESSAGE = {
    "line 2: '7' has no logo; did you mean '007'": STANDARD_CSV.replace("007", "7"),
    "line 2: 'A.MP4' is not in clips/; did you mean 'a.mp4'": STANDARD_CSV.replace(
        "a.mp4", "A.MP4"
    ),
    "line 2: `end_s` is '1,125', which is ambiguous": SEMICOLON_CSV.replace("0,5", "0"),
    "line 2: found 6 cells; expected at most 5": STANDARD_CSV.replace("0.5", "0,5"),
    "line 2: `start_s` is '0:05'": STANDARD_CSV.replace("0.5", "0:05"),
    "line 2: `end_s` is 'inf'": STANDARD_CSV.replace("1.125", "inf"),
    "line 3: `start_s` is 3 and `end_s` is 2; expected 0 <= start_s < end_s": STANDARD_CSV.replace(
        "2,3", "3,2"
    ),
    "line 3: `hard` is 'maybe'": STANDARD_CSV.replace(",1\n", ",maybe\n"),
    "missing required column `brand`": STANDARD_CSV.replace("brand", "sponsor"),
    "line 1: unknown column `hard_flag` .*did you mean hard": STANDARD_CSV.replace(
        "hard", "hard flag"
    ),
    "duplicate column `brand`": STANDARD_CSV.replace("hard", "brand"),
    "not UTF-8": STANDARD_CSV.encode("cp1252"),
    "no label": STANDARD_CSV.splitlines()[0],
}


@pytest.mark.parametrize("message", INVALID_CSV_BY_MESSAGE)
def test_invalid_csv_error_names_cause(tmp_path, message):
    with pytest.raises(UsageError, match=message):
        parse_labels(tmp_path, INVALID_CSV_BY_MESSAGE[message])


def test_labels_of_unselected_brands_are_skipped(tmp_path):
    assert (
        parse_labels(tmp_path, STANDARD_CSV + "a.mp4,other,1,2,0\n", ["007"]) == EXPECTED_LABELS[:1]
    )
    with pytest.raises(UsageError, match="'3m' has no logo; did you mean '3M'"):
        parse_labels(tmp_path, STANDARD_CSV, ["3m"])


def test_boxes_are_optional_and_corner_order_is_normalized(tmp_path):
    text = "image,brand,x0,y0,x1,y1\na.mp4,3M,9,2,1,8\na.mp4,NO\n"
    assert parse_labels(tmp_path, text, reader=read_image_labels) == [
        ImageLabel(FILES[0], "3M", (1, 2, 9, 8)),
        ImageLabel(FILES[0], "NO"),
    ]


def test_randomly_mutated_csv_gives_valid_labels_or_usage_error(tmp_path):
    rng, rejected_count = random.Random(0), 0
    for _ in range(500):
        text = list(rng.choice([STANDARD_CSV, SEMICOLON_CSV]))
        for _ in range(rng.randint(1, 3)):
            text[rng.randrange(len(text))] = rng.choice([*',;"\n\r\0.-e9 ', ""])
        try:
            assert all(
                0 <= label.start_s < label.end_s for label in parse_labels(tmp_path, "".join(text))
            )
        except UsageError:
            rejected_count += 1
    assert 0 < rejected_count < 500


@pytest.mark.parametrize("text", ["1,200.5", "1.200,5", "1\xa0200,5", "1'200.50"])
def test_unambiguous_thousands_separators_are_parsed(tmp_path, text):
    [label] = parse_labels(tmp_path, f"clip;brand;start_s;end_s\na.mp4;NO;0;{text}\n")
    assert label.end_s == 1200.5
