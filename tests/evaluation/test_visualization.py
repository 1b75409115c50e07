from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from monitor.evaluation.contact_sheets import write_contact_sheet
from monitor.evaluation.curves import write_curves
from monitor.evaluation.result import (
    AccuracyScore,
    Evaluation,
    Misclassification,
    PrecisionRecallCurve,
)
from monitor.images.logo_directory import list_logos


def test_curve_svg_escapes_brand_names_and_marks_threshold(tmp_path):
    is_correct = np.array([1, 0, 1])
    score = AccuracyScore(
        {},
        PrecisionRecallCurve.from_predictions(
            np.array([0.9, 0.6, 0.2]), is_correct, 1 - is_correct, 4
        ),
    )
    write_curves(Evaluation(score, {"<b>&海": score}, [], []), 0.5, tmp_path / "a.svg")
    svg = ElementTree.parse(tmp_path / "a.svg")
    assert "<b>&海" in svg.getroot().itertext()
    dot = svg.find(".//{*}circle")
    assert (float(dot.get("cx")) / 160, 1 - float(dot.get("cy")) / 160) == (0.25, 0.5)


def test_contact_sheet_shows_location_of_each_error(tmp_path, logo_directory, clip_file):
    pixels = np.zeros((600, 800, 3), np.uint8)
    pixels[300:500, 500:700] = 0, 0, 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    errors = [
        Misclassification(tmp_path / "a.png", "vorqa", 0.7, box=(570, 370, 630, 430)),
        Misclassification(clip_file, "vorqa", None, during_s=(0, 0.2)),
        Misclassification(clip_file, "vorqa", 0.9, during_s=(3.7, 4), centre=(0.2, 0.2)),
        Misclassification(Path("missing.png"), "vorqa", None),
    ]
    write_contact_sheet(errors, list_logos(logo_directory), tmp_path / "sheet.jpg")
    sheet = np.asarray(Image.open(tmp_path / "sheet.jpg"))
    mean_colours = [
        sheet[150:200, 360 * index + 160 : 360 * index + 210].mean(axis=(0, 1))
        for index in range(3)
    ]
    # The dominant channels are those of the blue square, the green pitch and the red court.
    assert [colour.argmax() for colour in mean_colours] == [2, 1, 0]
