"""Validation and rendering of untrusted SVG files.

The renderer receives only an XML tree that was parsed and validated here, so an SVG cannot make it
open a file or a URL. It runs in a subprocess with time and memory limits.
"""

import base64
import gzip
import io
import re
import zlib
from pathlib import Path
from urllib.parse import unquote_to_bytes
from xml.etree import ElementTree

import numpy as np

from monitor.arrays import UInt8Array
from monitor.errors import InputError
from monitor.images.isolation import run_renderer
from monitor.images.reader import open_image

SVG_SUFFIXES = frozenset({".svg", ".svgz"})

# Resource limits, set by hand.
MAX_SVG_BYTES = 20_000_000  # after decompression
MAX_NESTING_DEPTH = 200
MAX_ELEMENTS = 200_000

_SVG_NAMESPACE = "http://www.w3.org/2000/svg"
_REFERENCING_TAGS = {"image", "feImage", "use"}  # the renderer resolves the `href` of these
# Path separators are excluded because the renderer tries an unknown fragment as a file name.
_FRAGMENT_PATTERN = re.compile(r"#[^/\\]*")
_DATA_URL_PREFIXES = tuple(
    f"data:image/{subtype}" for subtype in ("png", "jpeg", "jpg", "gif", "webp")
)


def render_svg(path: Path, side_px: int) -> UInt8Array:
    """Render the SVG at `path` as (height, width, 4) RGBA, with a longer side of `side_px`."""
    root = _parse_svg(path)
    for element in root.iter():
        _check_references(element, path)
    if root.tag == "svg":  # inline SVG copied from HTML has no namespace
        root.set("xmlns", _SVG_NAMESPACE)
    arguments = [str(side_px)]
    if any(_get_local_name(element.tag) == "text" for element in root.iter()):
        arguments.append("--fonts")
    document = ElementTree.tostring(root, encoding="utf-8")
    png = run_renderer("monitor.images.svg_renderer", arguments, document, path)
    with open_image(io.BytesIO(png), str(path)) as image:
        return np.array(image.convert("RGBA"))


def _parse_svg(path: Path) -> ElementTree.Element:
    """Read a plain or gzip-compressed SVG file and return its root element."""
    try:
        with (gzip.open if path.suffix.lower() == ".svgz" else open)(path, "rb") as file:
            content = file.read(MAX_SVG_BYTES + 1)
        if len(content) > MAX_SVG_BYTES:
            raise InputError(f"{path}: the SVG exceeds the limit of {MAX_SVG_BYTES // 10**6} MB")
        root = _parse_xml_with_limits(content, path)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not valid SVG ({error})") from error
    if (tag := _get_local_name(root.tag)) != "svg":
        raise InputError(f"{path}: not valid SVG (the root element is <{tag}>; expected <svg>)")
    return root


def _parse_xml_with_limits(content: bytes, path: Path) -> ElementTree.Element:
    """Parse `content` incrementally, enforcing MAX_NESTING_DEPTH and MAX_ELEMENTS."""
    depth = element_count = 0
    element: ElementTree.Element
    events = ElementTree.iterparse(io.BytesIO(content), ("start", "end"))
    for event, element in events:  # noqa: B007
        depth += 1 if event == "start" else -1
        element_count += event == "start"
        if depth > MAX_NESTING_DEPTH:
            raise InputError(f"{path}: nesting exceeds the limit of {MAX_NESTING_DEPTH} levels")
        if element_count > MAX_ELEMENTS:
            raise InputError(f"{path}: the SVG exceeds the limit of {MAX_ELEMENTS:,} elements")
    return element  # the last event is the end of the root


def _check_references(element: ElementTree.Element, path: Path) -> None:
    """Reject an `href` of `element` that is neither a local fragment nor an embedded image."""
    tag = _get_local_name(element.tag)
    if tag not in _REFERENCING_TAGS:
        return
    for href in (value for key, value in element.items() if _get_local_name(key) == "href"):
        if href.startswith(_DATA_URL_PREFIXES):
            _check_embedded_image(href, path)
        elif href and not (tag != "image" and _FRAGMENT_PATTERN.fullmatch(href)):
            raise InputError(
                f"{path}: the external reference {href[:60]!r} is not allowed; "
                "embed the image as PNG or JPEG"
            )


def _check_embedded_image(data_url: str, path: Path) -> None:
    """Apply the format and size checks of `open_image` to the image in `data_url`."""
    payload = unquote_to_bytes(data_url.partition(",")[2])
    try:
        content = base64.b64decode(payload + b"==")
    except ValueError as error:
        raise InputError(f"{path}: embedded image: invalid base64 data") from error
    with open_image(io.BytesIO(content), f"{path}: embedded image"):
        pass


def _get_local_name(qualified_name: str) -> str:
    """Strip the `{namespace}` prefix from an ElementTree tag or attribute name."""
    return qualified_name.rpartition("}")[2]
