import json
import shutil

import pytest
from PIL import Image

from tests.support.command import parse_json_lines, run_cli

pytestmark = pytest.mark.usefixtures("catalog")


@pytest.fixture
def dataset_directory(tmp_path, logo_directory):
    shutil.copytree(logo_directory, tmp_path / "dataset/logos")
    return tmp_path / "dataset"


def read_error_brands(path):
    return [record["brand"] for record in parse_json_lines(path.read_text())]


def test_image_dataset_reports_false_positive_and_false_negative(dataset_directory, tmp_path, clip):
    (dataset_directory / "images").mkdir()
    for name, time_s in {"vorqa.jpg": 0.6, "brizmo.jpg": 3, "none.jpg": 0}.items():
        Image.fromarray(clip.render_rgb(time_s)).save(dataset_directory / "images" / name)
    # brizmo.jpg has no label, and none.jpg has an incorrect one.
    labels = "image;brand;x0;y0;x1;y1\r\nvorqa.jpg;vorqa;70;100;330,5;190\r\nnone.jpg;kelvaq\r\n"
    (dataset_directory / "labels.csv").write_text(labels, encoding="utf-8-sig")
    metrics = json.loads(run_cli("evaluate", dataset_directory, "--json", cwd=tmp_path).stdout)
    assert (metrics["default_precision"], metrics["default_recall"]) == (0.5, 0.5)
    assert metrics["brands"]["vorqa"]["boxes_found"] == 1
    output_directory = tmp_path / "evaluation-output"
    assert read_error_brands(output_directory / "false-alarms.jsonl") == ["brizmo"]
    assert read_error_brands(output_directory / "misses.jsonl") == ["kelvaq"]
    output_names = {path.name for path in output_directory.iterdir()}
    assert {"precision-recall.svg", "misses.jpg"} < output_names

    process = run_cli("evaluate", dataset_directory, "--brands", "vorqa", "--out", output_directory)
    assert ["mAP", "1.000"] in [line.split() for line in process.stdout.splitlines()]
    assert "brizmo" not in process.stdout


def test_unreadable_clip_counts_as_false_negatives(dataset_directory, tmp_path, clip, clip_file):
    (dataset_directory / "clips").mkdir()
    shutil.copy(clip_file, dataset_directory / "clips/a.mp4")
    (dataset_directory / "clips/b.mp4").write_text("not a video")
    rows = [
        f"{name},{brand},{start_s},{end_s}\n"
        for name in ("a.mp4", "b.mp4")
        for brand, start_s, end_s in clip.get_ground_truth()
    ]
    (dataset_directory / "presence.csv").write_text("clip,brand,start_s,end_s\n" + "".join(rows))
    process = run_cli(
        "evaluate", dataset_directory, "--json", "--out", tmp_path / "out", expected_status=1
    )
    metrics = json.loads(process.stdout)
    assert metrics["seconds_recall"] == pytest.approx(0.5, abs=0.03)
    assert metrics["seconds_precision"] > 0.95
    assert (metrics["missed_exposures"], metrics["false_exposures"]) == (2, 0)
    assert "b.mp4" in process.stderr


def test_dataset_without_labels_is_rejected(dataset_directory):
    assert "labels.csv" in run_cli("evaluate", dataset_directory, expected_status=2).stderr
