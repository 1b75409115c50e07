"""Decoding of raster images to 8-bit colour, with EXIF orientation and size limits applied."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from monitor.arrays import UInt8Array
from monitor.errors import InputError
from monitor.records import YuvImage

# All set by hand.
MAX_PIXELS = 120_000_000
MAX_SIDE_PX = 32_000
_LIGHT_FOREGROUND_LUMA = 160  # a foreground with a higher mean is composited on black

# The allowlist of Pillow decoders. Some of the others, such as EPS, run external programs.
_SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "GIF": (".gif",),
    "BMP": (".bmp",),
    "PPM": (".ppm", ".pgm", ".pbm"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "AVIF": (".avif",),
    "JPEG2000": (".jp2",),
}
IMAGE_SUFFIXES = frozenset(suffix for group in _SUFFIXES_BY_FORMAT.values() for suffix in group)
_SIZE_LIMIT_TEXT = f"{MAX_PIXELS // 10**6} megapixels or {MAX_SIDE_PX:,} pixels per side"


def read_rgba(path: Path) -> UInt8Array:
    """Read the image at `path` as a (height, width, 4) RGBA array."""
    return np.array(_decode_image(path).convert("RGBA"))


def read_image(path: Path) -> YuvImage:
    """Read the image at `path` as YUV 4:2:0, the input format of detection."""
    return convert_array_to_image(np.asarray(_decode_image(path)))


def convert_array_to_image(pixels: UInt8Array) -> YuvImage:
    """Validate a greyscale, RGB or RGBA array and convert it to YUV 4:2:0."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise InputError(
            "array: expected uint8 of shape (height, width), (height, width, 3) or "
            f"(height, width, 4), got {pixels.dtype} of shape {pixels.shape}"
        )
    height, width, channel_count = pixels.shape
    _check_size(width, height, "array")
    if channel_count == 1:
        pixels = np.repeat(pixels, 3, axis=2)
    elif channel_count == 4:
        pixels = flatten_alpha(pixels)
    return YuvImage.from_rgb(np.ascontiguousarray(pixels))


def flatten_alpha(rgba: UInt8Array) -> UInt8Array:
    """Composite `rgba` on black if its foreground is light, otherwise on white. Return RGB."""
    image = Image.fromarray(rgba)
    luma_histogram = np.array(image.convert("L").histogram(mask=image.getchannel("A")))
    is_light = luma_histogram @ np.arange(256) > _LIGHT_FOREGROUND_LUMA * luma_histogram.sum()
    background = Image.new("RGB", image.size, "black" if is_light else "white")
    background.paste(image, mask=image)
    return np.array(background)


@contextmanager
def open_image(file: Path | IO[bytes], name: str) -> Iterator[Image.Image]:
    """Open `file` without decoding its pixels, and check its format and size.

    I/O and decoding errors, including those in the `with` block, are raised as an InputError whose
    message starts with `name`.
    """
    try:
        # Suppress Pillow's warnings about malformed metadata and about large images.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(file, formats=list(_SUFFIXES_BY_FORMAT)) as image,
        ):
            _check_size(*image.size, name)
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{name}: the image exceeds the limit of {_SIZE_LIMIT_TEXT}") from None
    except UnidentifiedImageError:
        raise InputError(f"{name}: unsupported image format; save it as PNG or JPEG") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError) as error:
        cause = getattr(error, "strerror", None) or f"corrupt image ({error})"
        raise InputError(f"{name}: {cause}") from error


def _check_size(width: int, height: int, name: str) -> None:
    size_text = f"{width} x {height} pixels"
    if width * height == 0:
        raise InputError(f"{name}: the image is empty ({size_text})")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE_PX:
        raise InputError(f"{name}: {size_text} exceeds the limit of {_SIZE_LIMIT_TEXT}")


def _decode_image(path: Path) -> Image.Image:
    """Decode the first frame of `path` to RGB or RGBA, and apply its EXIF orientation."""
    with open_image(path, str(path)) as image:
        ImageOps.exif_transpose(image, in_place=True)
        is_high_bit_depth = image.mode[0] in "IF"  # Pillow's integer and float greyscale modes
        image_8_bit = _convert_to_8_bit(image) if is_high_bit_depth else image
        return image_8_bit.convert("RGBA" if image_8_bit.has_transparency_data else "RGB")


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Scale a high-bit-depth greyscale `image` to 8 bits, where Pillow's `convert` would clip it.

    The bit depth is inferred from the maximum value, because scanners use 10 to 16 of the bits.
    """
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
    max_value = float(values.max())
    white_level = 1 if max_value <= 1 else 2 ** int(max_value).bit_length() - 1
    grey = Image.fromarray((values * (255 / white_level)).round().clip(0, 255).astype(np.uint8))
    if (transparent_value := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != transparent_value))
    return grey
