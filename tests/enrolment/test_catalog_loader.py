"""Loading a logo directory: the cache, several images per brand, and invalid inputs."""

import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

from monitor.config import Settings
from monitor.demo.clip import Board, Clip
from monitor.demo.logos import draw_logo, write_logos
from monitor.detection.detector import Detector
from monitor.enrolment import catalog_loader
from monitor.enrolment.cache import list_enrolment_sources
from monitor.enrolment.catalog_loader import load_catalog
from monitor.errors import UsageError
from monitor.records import YuvImage
from monitor.training.model_file import DEFAULT_MODEL_PATH, MODEL_FORMAT_VERSION, TrainedModel
from tests.support.pdf import make_pdf


@pytest.fixture
def enrolled_images(monkeypatch, catalog):
    """A list that receives each image that is enrolled instead of being read from the cache."""
    images, enrol_logo = [], catalog_loader.enrol_logo

    def record_and_enrol(rgba, *arguments):
        images.append(rgba)
        return enrol_logo(rgba, *arguments)

    monkeypatch.setattr(catalog_loader, "enrol_logo", record_and_enrol)
    return images


def detect_brands(catalog, shown_brand):
    """Return the brands that are detected in a scene with the demo logo `shown_brand`."""
    image = YuvImage.from_rgb(Clip([Board(shown_brand)]).render_rgb())
    return [detection.brand for detection in Detector(catalog, Settings()).detect(image)]


def test_cache_is_keyed_by_file_content_not_name(
    tmp_path, logo_directory, catalog, enrolled_images
):
    shutil.copy(logo_directory / "vorqa.png", tmp_path / "acme.png")
    renamed = load_catalog(tmp_path, Settings())
    assert not enrolled_images
    assert renamed.fingerprints == {"acme": catalog.fingerprints["vorqa"]}
    assert detect_brands(renamed, "vorqa") == ["acme"]

    Image.fromarray(draw_logo("zelbry")).save(tmp_path / "acme.png")
    replaced = load_catalog(tmp_path, Settings())
    assert len(enrolled_images) == 1
    assert replaced.fingerprints != renamed.fingerprints
    assert detect_brands(replaced, "vorqa") == []
    assert detect_brands(replaced, "zelbry") == ["acme"]


def test_only_settings_that_affect_enrolment_invalidate_cache(tmp_path, catalog, enrolled_images):
    write_logos(tmp_path, ["vorqa"])
    load_catalog(tmp_path, Settings(preset="fast", min_confidence=0.9, voting={"partitions": 7}))
    assert not enrolled_images
    minimal = {"inverted": False, "mirrored": False, "tilted": False, "words_per_feature": 1}
    rebuilt = load_catalog(tmp_path, Settings(enrolment=minimal, scoring={"groups": "hard"}))
    assert len(enrolled_images) == 1
    assert rebuilt.fingerprints["vorqa"] != catalog.fingerprints["vorqa"]
    assert detect_brands(rebuilt, "vorqa") == ["vorqa"]


def test_cache_key_covers_every_package_that_enrolment_uses():
    paths = list_enrolment_sources()
    packages = {path.parent.name for path in paths}
    assert packages >= {"jit", "features", "images", "training", "detection", "enrolment"}
    assert "daemon" not in packages
    assert "svg_renderer.py" in {path.name for path in paths}  # runs only as a subprocess


def test_word_statistics_are_not_recomputed_with_warm_cache(monkeypatch, logo_directory, catalog):
    expected = TrainedModel().synthetic_word_log_odds
    monkeypatch.delattr(TrainedModel, "synthetic_word_log_odds")
    np.testing.assert_array_equal(load_catalog(logo_directory, Settings()).text_log_odds, expected)


def test_brand_with_several_images_is_detected_once_per_instance(tmp_path, catalog):
    write_logos(tmp_path / "acme", ["vorqa", "brizmo"])
    shutil.copy(tmp_path / "acme" / "vorqa.png", tmp_path / "acme" / "duplicate.png")
    merged = load_catalog(write_logos(tmp_path, ["kelvaq"]), Settings())
    assert merged.brands == ("acme", "kelvaq")
    results = [detect_brands(merged, brand) for brand in ("vorqa", "brizmo", "kelvaq")]
    assert results == [["acme"], ["acme"], ["kelvaq"]]


def test_catalog_is_usable_after_pickle_round_trip(catalog):
    assert detect_brands(pickle.loads(pickle.dumps(catalog, protocol=5)), "brizmo") == ["brizmo"]


def test_corrupt_cache_is_rebuilt_with_identical_bytes(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGO_MONITOR_CACHE", str(tmp_path / "cache"))
    directory = write_logos(tmp_path / "logos", ["vorqa"])
    load_catalog(directory, Settings())
    original_files = {path: path.read_bytes() for path in (tmp_path / "cache").glob("*/*")}
    assert len(original_files) == 4  # reference, catalog, siblings and the model's word statistics
    for corrupt in (lambda data: b"", lambda data: data[:999] + data[999:][::-1]):
        for path, data in original_files.items():
            path.unlink()  # do not overwrite a file that may still be mapped
            path.write_bytes(corrupt(data))
        assert detect_brands(load_catalog(directory, Settings()), "vorqa") == ["vorqa"]
        assert all(path.read_bytes() == data for path, data in original_files.items())


def test_catalog_loads_when_cache_is_not_writable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LOGO_MONITOR_CACHE", str(tmp_path / "file" / "cache"))
    catalog = load_catalog(write_logos(tmp_path, ["vorqa"]), Settings())
    assert detect_brands(catalog, "vorqa") == ["vorqa"]


def test_blank_logo_gives_failure_and_weak_logo_gives_warning(tmp_path, catalog):
    Image.new("RGB", (80, 40), "white").save(tmp_path / "blank.png")
    with pytest.raises(UsageError, match=r"no usable logo.*blank"):
        load_catalog(tmp_path, Settings())
    Image.fromarray(draw_logo("brizmo")).resize((40, 11)).save(tmp_path / "tiny.png")
    mixed = load_catalog(write_logos(tmp_path, ["vorqa"]), Settings())
    assert mixed.brands == ("tiny", "vorqa")
    [failure] = mixed.failures
    assert failure.startswith(f"{tmp_path / 'blank.png'}: the image is blank")
    assert {warning.split(": ")[0] for warning in mixed.warnings} == {str(tmp_path / "tiny.png")}


def test_pdf_logo_is_detected_and_unused_content_gives_warnings(tmp_path):
    Image.fromarray(draw_logo("brizmo")).save(tmp_path / "brizmo.png")
    (tmp_path / "brizmo.ai").write_text("%!PS-Adobe-3.0")
    (tmp_path / "brizmo.eps").write_text("%!PS-Adobe-3.0")
    rows, columns = np.nonzero(draw_logo("vorqa")[::2, ::2, 3] > 127)
    artwork = "".join(f"{x} {800 - y} 1 1 re " for x, y in zip(columns, rows, strict=True)) + "f"
    (tmp_path / "vorqa.pdf").write_bytes(make_pdf(artwork, "9 9 99 99 re f"))
    for _ in ("cold cache", "warm cache"):
        catalog = load_catalog(tmp_path, Settings())
        assert not catalog.failures
        assert {warning.split(": ")[0] for warning in catalog.warnings} == {
            str(tmp_path / name) for name in ("brizmo.ai", "brizmo.eps", "vorqa.pdf")
        }
    assert detect_brands(catalog, "vorqa") == ["vorqa"]


def invert_middle_bytes(data):
    middle = len(data) // 2
    return data[:middle] + bytes(byte ^ 255 for byte in data[middle:][:64]) + data[middle + 64 :]


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: b"text", id="text"),
        pytest.param(lambda data: data[:-999], id="truncated"),
        pytest.param(invert_middle_bytes, id="middle inverted"),
        pytest.param(lambda data: data[:80] + b"\xff" * 64 + data[144:], id="start overwritten"),
    ],
)
def test_corrupt_model_is_rejected(tmp_path, monkeypatch, logo_directory, corrupt):
    monkeypatch.setenv("LOGO_MONITOR_CACHE", str(tmp_path))
    (tmp_path / "model.npz").write_bytes(corrupt(DEFAULT_MODEL_PATH.read_bytes()))
    with pytest.raises(UsageError, match=r"model\.npz: not a model"):
        load_catalog(logo_directory, Settings(model=tmp_path / "model.npz"))


def test_model_with_newer_format_is_rejected(tmp_path, logo_directory):
    np.savez(tmp_path / "model.npz", format=MODEL_FORMAT_VERSION + 1)
    with pytest.raises(UsageError, match="needs a newer logo-monitor"):
        load_catalog(logo_directory, Settings(model=tmp_path / "model.npz"))


def test_npy_file_is_rejected_as_model(tmp_path, logo_directory):
    np.save(tmp_path / "model.npy", np.zeros(3))
    with pytest.raises(UsageError, match="not a model"):
        load_catalog(logo_directory, Settings(model=tmp_path / "model.npy"))
