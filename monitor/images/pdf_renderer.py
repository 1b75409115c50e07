"""The subprocess that renders a PDF from standard input to a PNG on standard output.

Usage: python -m monitor.images.pdf_renderer SIDE_PX X0 Y0 X1 Y1

The region is in fractions of the page, from its top left corner. The PNG's text chunks `page` and
`page_count` give the number of the rendered page, from 1, and the number of pages.
"""

import sys

import pypdfium2
from PIL.PngImagePlugin import PngInfo

from monitor.images.isolation import limit_resources, reject_document

# Words that every translation of Illustrator's "saved without PDF content" page contains.
_PLACEHOLDER_WORDS = ("Adobe", "Illustrator", "PDF")


def main() -> None:
    limit_resources()
    side_px, x0, y0, x1, y1 = map(float, sys.argv[1:])
    try:
        # Without `init_forms`, PDFium runs no script. It never opens another file or a URL.
        document = pypdfium2.PdfDocument(sys.stdin.buffer.read())
        page_index, page = _find_first_nonempty_page(document)
        if _is_illustrator_placeholder(page):
            reject_document(
                "it was saved without PDF content; in Illustrator, save it with "
                '"Create PDF Compatible File", or as SVG'
            )
        width, height = page.get_size()
        image = page.render(
            scale=side_px / max((x1 - x0) * width, (y1 - y0) * height),
            crop=(x0 * width, (1 - y1) * height, (1 - x1) * width, y0 * height),
            fill_color=(0, 0, 0, 0),
            draw_annots=False,
        ).to_pil()
    except (pypdfium2.PdfiumError, ValueError) as error:
        reject_document(str(error))
    metadata = PngInfo()
    metadata.add_text("page", str(page_index + 1))
    metadata.add_text("page_count", str(len(document)))
    image.save(sys.stdout.buffer, "PNG", pnginfo=metadata, compress_level=1)


def _find_first_nonempty_page(document: pypdfium2.PdfDocument) -> tuple[int, pypdfium2.PdfPage]:
    for page_index, page in enumerate(document):
        if pypdfium2.raw.FPDFPage_CountObjects(page) > 0:
            return page_index, page
    raise ValueError("all pages are blank")


def _is_illustrator_placeholder(page: pypdfium2.PdfPage) -> bool:
    """Return whether `page` is the notice that Illustrator saves instead of the artwork."""
    text = page.get_textpage().get_text_bounded()
    return all(word in text for word in _PLACEHOLDER_WORDS)


if __name__ == "__main__":
    main()
