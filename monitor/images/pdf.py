"""Rendering of untrusted PDF files, and of Adobe Illustrator files with PDF content."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monitor.arrays import UInt8Array
from monitor.errors import InputError
from monitor.images.isolation import run_renderer
from monitor.images.reader import open_image
from monitor.records import Box

PDF_SUFFIXES = frozenset({".pdf", ".ai"})
MAX_PDF_BYTES = 200_000_000  # set by hand; Illustrator also embeds its editing data
WHOLE_PAGE: Box = (0.0, 0.0, 1.0, 1.0)

_MAX_HEADER_OFFSET_BYTES = 1024  # as in PDFium


class RenderedPage(NamedTuple):
    rgba: UInt8Array  # (height, width, 4); transparent where nothing is drawn
    page_number: int  # from 1
    page_count: int


def render_pdf(path: Path, side_px: int, region: Box = WHOLE_PAGE) -> RenderedPage:
    """Render the first non-empty page of the PDF at `path`, with a longer side of `side_px`.

    `region` is the part to render, in fractions of the page from its top left corner.
    """
    arguments = [str(value) for value in (side_px, *region)]
    png = run_renderer("monitor.images.pdf_renderer", arguments, _read_document(path), path)
    with open_image(io.BytesIO(png), str(path)) as image:
        rgba = np.array(image.convert("RGBA"))
        return RenderedPage(rgba, int(image.info["page"]), int(image.info["page_count"]))


def _read_document(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_PDF_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(content) > MAX_PDF_BYTES:
        raise InputError(f"{path}: the file exceeds the limit of {MAX_PDF_BYTES // 10**6} MB")
    if content.find(b"%PDF", 0, _MAX_HEADER_OFFSET_BYTES + 4) < 0:
        cause = "PostScript is not supported" if b"%!PS" in content[:64] else "no PDF header"
        raise InputError(f"{path}: not a PDF file ({cause}); save it as PDF, SVG or PNG")
    return content
