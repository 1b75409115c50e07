import shutil

import pytest
from PIL import Image, ImageDraw

from monitor.demo.logos import write_logos
from tests.support.command import parse_json_lines, run_cli

pytestmark = pytest.mark.usefixtures("catalog")


def test_check_rates_each_logo_and_reports_duplicates(tmp_path):
    write_logos(tmp_path, ["vorqa", "brizmo"])
    shutil.copy(tmp_path / "brizmo.png", tmp_path / "duplicate.png")
    dot_image = Image.new("RGB", (100, 100), "white")
    ImageDraw.Draw(dot_image).circle((50, 50), 40, "black")
    dot_image.save(tmp_path / "dot.png")
    records = parse_json_lines(run_cli("logos", "check", tmp_path, "--json").stdout)
    brizmo, dot, duplicate, vorqa = records
    assert [record["brand"] for record in records] == ["brizmo", "dot", "duplicate", "vorqa"]
    assert (vorqa["verdict"], vorqa["resembles"], vorqa["tips"]) == ("good", None, [])
    assert 20 < vorqa["smallest_px"] < 100
    assert (brizmo["resembles"], duplicate["resembles"]) == ("duplicate", "brizmo")
    assert duplicate["verdict"] == "weak"
    assert dot["verdict"] != "good"
    assert dot["confusion"] > vorqa["confusion"]
    assert "little detail" in " ".join(dot["tips"])


def test_check_reports_blank_image_once_and_continues(tmp_path):
    Image.new("RGB", (50, 50), "white").save(tmp_path / "blank.png")
    process = run_cli("logos", "check", write_logos(tmp_path, ["vorqa"]), expected_status=1)
    assert process.stderr.count("blank.png") == 1
    [row] = [line for line in process.stdout.splitlines() if "vorqa.png" in line]
    assert "good" in row


def test_check_rejects_empty_directory(tmp_path):
    assert "no logos found" in run_cli("logos", "check", tmp_path, expected_status=2).stderr
