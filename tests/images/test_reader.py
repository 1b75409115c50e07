"""Tests of raster image decoding."""

import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from monitor.errors import InputError
from monitor.images.reader import convert_array_to_image, read_image, read_rgba

RED, GREEN, BLUE, GREY = (200, 30, 30), (30, 160, 30), (30, 30, 200), (128, 128, 128)
QUADRANTS = np.array([[RED, GREEN], [BLUE, GREY]], np.uint8).repeat(16, 0).repeat(32, 1)


def assert_close(actual, expected, max_mean_error=4):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() < max_mean_error


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((f"a.{suffix}", "RGB") for suffix in ("png", "JPG", "webp", "tif", "bmp", "avif", "jp2")),
        ("a.gif", "RGB"),
        ("a.jpg", "CMYK"),
        ("a.tif", "CMYK"),
        ("a.tif", "LAB"),
        ("a.png", "RGBA"),
    ],
)
def test_every_format_decodes_to_same_colours(tmp_path, name, mode):
    Image.fromarray(QUADRANTS).convert(mode).save(tmp_path / name, quality=95)
    rgba = read_rgba(tmp_path / name)
    assert_close(rgba[..., :3], QUADRANTS)
    assert (rgba[..., 3] == 255).all()
    assert_close(read_image(tmp_path / name).to_rgb(), QUADRANTS)


STORAGE_TRANSFORM_BY_ORIENTATION = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp", "png"])
@pytest.mark.parametrize("orientation", STORAGE_TRANSFORM_BY_ORIENTATION)
def test_exif_orientation_is_applied(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(STORAGE_TRANSFORM_BY_ORIENTATION[orientation](QUADRANTS))
    stored.save(tmp_path / f"a.{suffix}", exif=exif, quality=95)
    assert_close(read_rgba(tmp_path / f"a.{suffix}")[..., :3], QUADRANTS)


@pytest.mark.parametrize(
    ("name", "dtype", "white_level"),
    [("a.png", "<u2", 65535), ("a.tif", ">u2", 65535), ("a.tif", "<u2", 4095), ("a.tif", "f4", 1)],
)
def test_high_bit_depth_greyscale_is_scaled_not_clipped(tmp_path, name, dtype, white_level):
    ramp = np.tile(np.arange(256), (8, 1))
    Image.fromarray((ramp * white_level / 255).astype(dtype)).save(tmp_path / name)
    assert_close(read_rgba(tmp_path / name)[..., 1], ramp, max_mean_error=0.5)


@pytest.mark.parametrize("kind", ["grey", "16-bit", "palette", "gif"])
def test_every_transparency_encoding_is_preserved(tmp_path, kind):
    foreground = np.eye(8, dtype=np.uint8)
    path = tmp_path / ("a.gif" if kind == "gif" else "a.png")
    if kind == "grey":
        Image.fromarray(np.dstack([0 * foreground, 255 * foreground])).save(path)
    elif kind == "16-bit":
        Image.fromarray(foreground.astype(np.uint16) * 60000).save(path, transparency=0)
    else:
        image = Image.fromarray(foreground).convert("P")
        image.save(path, transparency=0)
    assert (read_rgba(path)[..., 3] == 255 * foreground).all()


@pytest.mark.parametrize("foreground", [0, 255])
def test_transparent_image_is_composited_on_contrasting_background(foreground):
    rgba = np.full((16, 16, 4), foreground, np.uint8)
    rgba[:, :8, 3], rgba[:, 8:, 3] = 255, 0
    rgb = convert_array_to_image(rgba).to_rgb()
    assert_close(rgb[0, [0, -1], 0], np.array([foreground, 255 - foreground]))


def make_truncated_png(width, height):
    """Build a PNG whose header declares this size but whose pixel data is truncated."""

    def encode_chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(b"IHDR", header)
        + encode_chunk(b"IDAT", zlib.compress(b"\0"))
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "unsupported image format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "unsupported image format"),
        (make_truncated_png(50, 50), "corrupt image"),
        (make_truncated_png(12_000, 12_000), "limit"),
        (make_truncated_png(40_000, 10), "limit"),
        (make_truncated_png(100_000, 100_000), "limit"),
    ],
)
def test_invalid_file_error_names_path_and_cause(tmp_path, content, cause):
    path = tmp_path / "a.png"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=f"a.png: .*{cause}"):
        read_rgba(path)


@pytest.mark.parametrize("suffix", ["png", "jpg", "gif", "tif", "webp", "bmp"])
def test_corrupted_file_decodes_or_raises_input_error(tmp_path, suffix):
    path, rng = tmp_path / f"a.{suffix}", random.Random(suffix)
    Image.fromarray(QUADRANTS).save(path)
    original, rejected_count = path.read_bytes(), 0
    for _ in range(60):
        corrupted = bytearray(
            original[: rng.choice([len(original), rng.randrange(20, len(original))])]
        )
        corrupted[rng.randrange(min(len(corrupted), 200))] = rng.randrange(256)
        path.write_bytes(corrupted)
        try:
            assert read_rgba(path).shape[2] == 4
        except InputError:
            rejected_count += 1
    assert rejected_count


@pytest.mark.parametrize("pixels", [np.zeros((4, 4)), np.zeros((3, 9, 9), "u1"), QUADRANTS[:0]])
def test_array_with_invalid_dtype_or_shape_is_rejected(pixels):
    with pytest.raises(InputError, match="array"):
        convert_array_to_image(pixels)


def test_non_contiguous_array_with_odd_size_is_accepted():
    image = convert_array_to_image(QUADRANTS[1:, :-3, ::-1])
    assert (image.width, image.height) == (61, 31)
    assert_close(image.to_rgb()[0, 0], np.array(RED[::-1]))
