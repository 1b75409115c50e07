"""Contact sheets that show each false positive or false negative with the brand's logo."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from monitor.errors import InputError
from monitor.evaluation.result import Misclassification
from monitor.exposures.serialization import format_json_line
from monitor.images.drawing import draw_box
from monitor.images.logo_directory import read_logo
from monitor.images.reader import flatten_alpha, read_rgba
from monitor.records import Box
from monitor.video.probe import probe_video
from monitor.video.reader import VideoReader

# The layout values are set by hand. Sizes are (width, height) in pixels.
MAX_ERRORS_PER_SHEET = 40
_COLUMN_COUNT = 5
_THUMBNAIL_SIZE = (352, 240)
_LOGO_SIZE = (84, 40)
_PADDING_PX = 8
_TILE_WIDTH_PX = _THUMBNAIL_SIZE[0] + _PADDING_PX
_TILE_HEIGHT_PX = _THUMBNAIL_SIZE[1] + _LOGO_SIZE[1] + 2 * _PADDING_PX
_CROP_MARGIN_RATIO = 0.5  # on each side of a box, relative to its longer side
_MIN_CROP_MARGIN_PX = 16
_WIDTH_PER_LINE_PX = 200  # lines are 1 pixel thicker for each multiple of this image width
_CIRCLE_RADII_PER_WIDTH = 25
_FONT_SIZE_PX = 13
_MAX_BRAND_CHARACTERS, _MAX_FILE_NAME_CHARACTERS = 16, 34
_JPEG_QUALITY = 88
_BACKGROUND_COLOUR, _HIGHLIGHT_COLOUR = "#202124", "#ff2d78"
_MAX_FRAME_DURATION_S = 0.5  # how long before a time the frame displayed at that time may start


def write_contact_sheet(
    errors: Sequence[Misclassification], logo_paths: Mapping[str, list[Path]], path: Path
) -> None:
    """Write the first `MAX_ERRORS_PER_SHEET` of `errors`, numbered from 1, to the image `path`."""
    errors = errors[:MAX_ERRORS_PER_SHEET]
    tile_count = len(errors) or 1
    width = _TILE_WIDTH_PX * min(tile_count, _COLUMN_COUNT) + _PADDING_PX
    height = _TILE_HEIGHT_PX * math.ceil(tile_count / _COLUMN_COUNT) + _PADDING_PX
    sheet = Image.new("RGB", (width, height), _BACKGROUND_COLOUR)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(_FONT_SIZE_PX)
    if not errors:
        draw.text((_PADDING_PX, _PADDING_PX), "None", "white", font)
    for index, error in enumerate(errors):
        row, column = divmod(index, _COLUMN_COUNT)
        x, y = _PADDING_PX + column * _TILE_WIDTH_PX, _PADDING_PX + row * _TILE_HEIGHT_PX
        caption_x = x + _LOGO_SIZE[0] + _PADDING_PX
        caption_y = y + _THUMBNAIL_SIZE[1] + _PADDING_PX // 2
        draw.text((caption_x, caption_y), _format_caption(index + 1, error), "white", font)
        with suppress(InputError):  # an unreadable file has already been reported
            sheet.paste(ImageOps.pad(_render_error(error), _THUMBNAIL_SIZE, color="black"), (x, y))
        with suppress(InputError):
            logo = Image.fromarray(flatten_alpha(read_logo(logo_paths[error.brand][0])))
            sheet.paste(ImageOps.pad(logo, _LOGO_SIZE, color=_BACKGROUND_COLOUR), (x, caption_y))
    sheet.save(path, quality=_JPEG_QUALITY)


def write_error_list(errors: Sequence[Misclassification], path: Path) -> None:
    """Write all `errors` to `path` as JSON Lines, in the same order as the contact sheet."""
    records = ({**asdict(error), "file": str(error.file)} for error in errors)
    path.write_text("".join(format_json_line(record) + "\n" for record in records))


def _format_caption(number: int, error: Misclassification) -> str:
    confidence = "" if error.confidence is None else f"  {error.confidence:.2f}"
    interval = "  {:.2f}-{:.2f} s".format(*error.during_s) if error.during_s else ""
    brand = error.brand[:_MAX_BRAND_CHARACTERS]
    return (
        f"{number}. {brand}{confidence}{interval}\n{error.file.name[-_MAX_FILE_NAME_CHARACTERS:]}"
    )


def _render_error(error: Misclassification) -> Image.Image:
    """Return the image, or the middle frame of the interval, with the location highlighted."""
    if error.during_s:
        time_s = sum(error.during_s) / 2
        reader = VideoReader(probe_video(str(error.file)))
        frame = reader.read_frame_at(time_s, tolerance_s=_MAX_FRAME_DURATION_S)
        if frame is None:
            raise InputError(f"{error.file}: no frame at {time_s:.2f} s")
        image = Image.fromarray(frame.image.to_rgb())
    else:
        image = Image.fromarray(flatten_alpha(read_rgba(error.file)))
    if error.centre:
        centre = error.centre[0] * image.width, error.centre[1] * image.height
        radius = image.width / _CIRCLE_RADII_PER_WIDTH
        thickness = image.width // _WIDTH_PER_LINE_PX + 1
        ImageDraw.Draw(image).circle(centre, radius, None, _HIGHLIGHT_COLOUR, thickness)
    return _crop_to_box(image, error.box) if error.box else image


def _crop_to_box(image: Image.Image, box: Box) -> Image.Image:
    """Draw `box` on `image`, and return a crop of the box with a margin."""
    x0, y0, x1, y1 = box
    margin = max(_CROP_MARGIN_RATIO * max(x1 - x0, y1 - y0), _MIN_CROP_MARGIN_PX)
    left, top = max(x0 - margin, 0), max(y0 - margin, 0)
    right, bottom = min(x1 + margin, image.width), min(y1 + margin, image.height)
    if right - left < 2 or bottom - top < 2:  # the box is outside the image
        return image
    draw_box(image, box, _HIGHLIGHT_COLOUR, round((right - left) / _WIDTH_PER_LINE_PX) + 1)
    return image.crop((left, top, right, bottom))
