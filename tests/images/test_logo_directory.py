"""Tests of listing and reading the logo directory."""

import os
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageDraw

from monitor.errors import InputError, UsageError
from monitor.images import logo_directory
from monitor.images.logo_directory import list_logos, read_logo


def create_empty_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def list_relative_logo_paths(directory):
    return {
        brand: [str(path.relative_to(directory)) for path in paths]
        for brand, paths in list_logos(directory).items()
    }


def test_brands_are_named_after_files_and_subdirectories(tmp_path):
    create_empty_files(
        tmp_path, "3M.PNG", "007.svg", "booking.com.jpg", "NO/a.png", "NO/old/b.gif", "NO.tif"
    )
    assert list_relative_logo_paths(tmp_path) == {
        "007": ["007.svg"],
        "3M": ["3M.PNG"],
        "NO": ["NO/a.png", "NO/old/b.gif", "NO.tif"],
        "booking.com": ["booking.com.jpg"],
    }


def test_hidden_and_non_image_files_are_skipped(tmp_path):
    unrelated_names = [
        ".DS_Store",
        "._acme.png",
        "Thumbs.db",
        "notes.txt",
        "__MACOSX/acme.png",
        "acme.eps",
    ]
    create_empty_files(
        tmp_path, "acme.png", *unrelated_names, "@eaDir/acme.png/thumb.jpg", "empty/desktop.ini"
    )
    os.mkfifo(tmp_path / "pipe.png")
    (tmp_path / "empty/loop").symlink_to(tmp_path)
    assert list_relative_logo_paths(tmp_path) == {"acme": ["acme.png"]}


def test_brand_with_only_unreadable_files_is_listed_and_fails_on_read(tmp_path):
    (tmp_path / "gone.png").symlink_to("nowhere")
    logos = list_logos(create_empty_files(tmp_path, "acme.eps"))
    with pytest.raises(InputError, match="save it as PNG"):
        read_logo(logos["acme"][0])
    with pytest.raises(InputError, match="No such file"):
        read_logo(logos["gone"][0])


def test_brand_names_are_unicode_normalized(tmp_path):
    decomposed = unicodedata.normalize("NFD", "Citroën")
    create_empty_files(
        tmp_path, f"{decomposed}.png", "Citroën/a.png", "海信.png", os.fsdecode(b"caf\xe9.png")
    )
    assert list(list_logos(tmp_path)) == ["Citro\u00ebn", "caf\\xe9", "海信"]


def test_missing_empty_or_oversized_directory_is_rejected(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="nowhere: No such file"):
        list_logos(tmp_path / "nowhere")
    with pytest.raises(UsageError, match="no logos"):
        list_logos(create_empty_files(tmp_path, "notes.txt"))
    monkeypatch.setattr(logo_directory, "MAX_LOGOS", 2)
    with pytest.raises(UsageError, match="3 images exceed the limit of 2"):
        list_logos(create_empty_files(tmp_path, "a.png", "b/1.png", "b/2.png"))


@pytest.mark.parametrize("background", [(0, 0, 0, 0), (255, 255, 255, 255)])
def test_small_logo_on_large_canvas_is_cropped_without_downscaling(tmp_path, background):
    canvas = Image.new("RGBA", (8000, 600), background)
    ImageDraw.Draw(canvas).rectangle((5000, 200, 5299, 299), "black")
    canvas.save(tmp_path / "a.png", compress_level=1)
    logo = read_logo(tmp_path / "a.png")
    assert (logo == (0, 0, 0, 255)).all(axis=2).sum() == 300 * 100
    assert tuple(logo[0, 0]) == background


def test_large_transparent_logo_is_downscaled_without_dark_fringe(tmp_path):
    canvas = Image.new("RGBA", (3000, 1500))
    ImageDraw.Draw(canvas).ellipse((0, 0, 2999, 1499), "white")
    canvas.save(tmp_path / "a.png", compress_level=1)
    logo = read_logo(tmp_path / "a.png")
    assert logo.shape == (512, 1024, 4)
    assert logo[logo[..., 3] > 30][:, :3].min() > 240


@pytest.mark.parametrize("alpha", [0, 255])
def test_blank_logo_is_rejected(tmp_path, alpha):
    noise_range = 3 if alpha else 256  # transparent pixels can have any RGB value
    pixels = np.random.default_rng(0).integers(0, noise_range, (40, 40, 4), np.uint8)
    pixels[..., 3] = alpha
    Image.fromarray(pixels).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"a\.png: the image is blank"):
        read_logo(tmp_path / "a.png")


def test_names_that_differ_in_case_are_one_brand(tmp_path):
    (tmp_path / "Bnl").mkdir()
    paths = [tmp_path / "BNL.png", tmp_path / "Bnl" / "dark.png", tmp_path / "bnl.jpg"]
    for path in paths:
        path.touch()

    assert list_logos(tmp_path) == {"BNL": paths}
