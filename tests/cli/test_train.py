from functools import partial

import numpy as np
import pytest
import typer
from PIL import Image

from monitor.cli.train import run_command
from monitor.config import Settings
from monitor.demo.background import draw_stadium
from monitor.demo.logos import write_logos
from monitor.detection.detector import Detector
from monitor.enrolment.catalog_loader import load_catalog
from monitor.errors import UsageError
from monitor.records import YuvImage
from monitor.training import trainer
from tests.support.command import run_cli


@pytest.fixture
def photo_directory(tmp_path):
    directory = tmp_path / "photos"
    directory.mkdir()
    for shot_index in range(12):
        Image.fromarray(draw_stadium(960, 540, shot_index, 7)).save(directory / f"{shot_index}.jpg")
    return directory


def test_trained_model_detects_logos(tmp_path, monkeypatch, capsys, photo_directory, catalog, clip):
    train_small_model = partial(trainer.train_model, synthetic_image_count=30)
    monkeypatch.setattr(trainer, "train_model", train_small_model)
    (photo_directory / "corrupt.jpg").write_text("not an image")
    model_path = tmp_path / "new" / "model.npz"
    with pytest.raises(typer.Exit) as exit_info:
        run_command(photo_directory, model_path)
    assert exit_info.value.exit_code == 1
    assert "corrupt.jpg" in capsys.readouterr().err

    settings = Settings(model=model_path)
    trained_catalog = load_catalog(write_logos(tmp_path / "logos", ["vorqa", "kelvaq"]), settings)
    assert trained_catalog.model_digest != catalog.model_digest
    assert not np.array_equal(trained_catalog.vocabulary.centres, catalog.vocabulary.centres)
    detections = Detector(trained_catalog, settings).detect(YuvImage.from_rgb(clip.render_rgb(1.6)))
    assert [detection.brand for detection in detections] == ["vorqa"]


def test_training_with_too_few_features_fails_without_output(tmp_path, photo_directory):
    model_path = tmp_path / "model.npz"
    with pytest.raises(UsageError, match="expected at least"):
        trainer.train_model([photo_directory / "0.jpg"], model_path, synthetic_image_count=1)
    assert not model_path.exists()


def test_invalid_path_arguments_are_rejected(tmp_path, photo_directory):
    model_path = tmp_path / "model.npz"
    for arguments, expected_text in (
        ((tmp_path / "missing", "--out", model_path), "directory that contains photos"),
        ((photo_directory, "--out", model_path, "--fonts", photo_directory), "contains fonts"),
        ((photo_directory, "--out", tmp_path), "is a directory"),
    ):
        assert expected_text in run_cli("train", *arguments, expected_status=2).stderr


def test_corrupt_font_error_names_the_file(tmp_path, photo_directory):
    font_path, model_path = tmp_path / "corrupt.ttf", tmp_path / "model.npz"
    font_path.write_text("not a font")
    with pytest.raises(UsageError, match=r"corrupt\.ttf"):
        trainer.train_model(
            [photo_directory / "0.jpg"], model_path, [font_path], synthetic_image_count=1
        )
