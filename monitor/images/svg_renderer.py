"""The subprocess that renders one SVG from standard input to a PNG on standard output.

Usage: python -m monitor.images.svg_renderer SIDE_PX [--fonts]
"""

import os
import re
import sys

import resvg_py

from monitor.images.isolation import limit_resources, reject_document

_CSS_PIXELS_PER_INCH = 96
# CSS that resvg may misread. Other documents skip the import of the CSS libraries.
_MODERN_CSS_PATTERN = re.compile(
    r"(var|rgba?|hsla?|hwb|lab|lch|color|color-mix|light-dark)\("
    r"|@(media|supports|layer)|rebeccapurple",
    re.IGNORECASE,
)


def main() -> None:
    limit_resources()
    side_px = int(sys.argv[1])
    document = sys.stdin.buffer.read().decode()
    try:
        if _MODERN_CSS_PATTERN.search(document):
            from monitor.images.css_cascade import inline_styles

            document = inline_styles(document)
        png = resvg_py.svg_to_bytes(
            svg_string=document,
            width=side_px,
            height=side_px,
            dpi=_CSS_PIXELS_PER_INCH,
            resources_dir=os.devnull,  # so that no relative path resolves to a file
            skip_system_fonts="--fonts" not in sys.argv,
        )
    except ValueError as error:
        reject_document(str(error))
    sys.stdout.buffer.write(png)


if __name__ == "__main__":
    main()
