"""Tests of the warnings about files in the logo directory that are not enrolled."""

import io

import pytest
from PIL import Image

from monitor.errors import UsageError
from monitor.images.logo_directory import list_logos
from monitor.images.skipped_files import describe_skipped_files


def encode_image(image_format):
    file = io.BytesIO()
    Image.new("RGB", (16, 16), "red").save(file, image_format)
    return file.getvalue()


def test_every_possible_logo_is_listed_or_named_in_warning(tmp_path):
    possible_logos = {
        "acme.eps": b"%!PS-Adobe-3.0 EPSF-3.0\n",
        "acme/kit/old.tga": encode_image("TGA"),
        "brizmo": encode_image("PNG"),
        "keldor.png.download": encode_image("PNG"),
        "tirmex.xml": '<?xml version="1.0"?><svg/>'.encode("utf-16"),
        "vorqa.zip": b"PK\x03\x04\x14\0",
    }
    other_files = {
        "acme.png": encode_image("PNG"),
        "acme/LICENSE": b"All rights reserved",
        "notes.txt": "Citroën".encode("utf-16"),
        "prices.csv": "Citroën,3".encode("cp1252"),
        "Thumbs.db": b"\xd0\xcf\0\0",
        "._acme.png": b"\0\x05",
    }
    for name, content in (possible_logos | other_files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "acme/loop").symlink_to(tmp_path)
    warnings = describe_skipped_files(tmp_path, list_logos(tmp_path)["acme"])
    assert {warning.partition(": skipped: ")[0] for warning in warnings} == {
        str(tmp_path / name) for name in [*possible_logos, "acme/loop"]
    }


def test_error_for_directory_without_logos_names_skipped_file(tmp_path):
    (tmp_path / "acme.tga").write_bytes(encode_image("TGA"))
    with pytest.raises(UsageError, match=r"no logos found.*unsupported extension \.tga"):
        list_logos(tmp_path)
