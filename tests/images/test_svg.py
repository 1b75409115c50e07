"""Tests of SVG validation and rendering."""

import base64
import gzip
import io

import pytest
from PIL import Image

from monitor.errors import InputError
from monitor.images import isolation
from monitor.images.logo_directory import read_logo

NAMESPACES = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
LEFT_HALF = '<rect width="20" height="10" fill="red"/>'


def make_svg(body, attributes=NAMESPACES):
    return f'<svg {attributes} viewBox="0 0 40 10">{body}</svg>'


def make_embedded_image(size):
    file = io.BytesIO()
    Image.new("RGB", size, "red").save(file, "png")
    url = f"data:image/png;base64,{base64.encodebytes(file.getvalue()).decode()}"
    return f'<image width="20" height="10" xlink:href="{url}"/>'


def write_and_read_logo(directory, content, name="a.svg"):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_logo(directory / name)


EQUIVALENT_SVG_FILES = {
    "plain.svg": make_svg(LEFT_HALF),
    "no-namespace.SVG": make_svg(LEFT_HALF, 'width="40mm" height="10mm"'),
    "css.svg": make_svg('<style>.a{fill:red}</style><rect class="a" width="20" height="10"/>'),
    "reused.svg": make_svg(f'<defs><g id="m">{LEFT_HALF}</g></defs><use xlink:href="#m"/>'),
    "hyperlink.svg": make_svg(f'<a xlink:href="http://127.0.0.1:1/">{LEFT_HALF}</a>'),
    "entities.svg": '<!DOCTYPE svg [<!ENTITY ns "http://www.w3.org/2000/svg">]>'
    + make_svg(LEFT_HALF, 'xmlns="&ns;"'),
    "utf-16.svg": make_svg(LEFT_HALF).encode("utf-16"),
    "byte-order-mark.svg": make_svg(LEFT_HALF).encode("utf-8-sig"),
    "compressed.svgz": gzip.compress(make_svg(LEFT_HALF).encode()),
    "embedded.svg": make_svg(make_embedded_image((8, 4))),
}


@pytest.mark.parametrize("name", EQUIVALENT_SVG_FILES)
def test_equivalent_svg_files_render_same_image(tmp_path, name):
    logo = write_and_read_logo(tmp_path, EQUIVALENT_SVG_FILES[name], name)
    assert logo.shape == pytest.approx((256, 1024, 4), abs=3)
    assert (logo[8:-8, 8:500] == (255, 0, 0, 255)).all()
    assert not logo[:, 520:, 3].any()


def test_small_content_is_rendered_at_higher_resolution(tmp_path):
    logo = write_and_read_logo(tmp_path, make_svg('<circle cx="20" cy="5" r="2"/>'))
    assert logo[..., 3].any(axis=0).sum() > 400


@pytest.mark.parametrize(
    "template",
    [
        '<image width="20" height="10" href="{}"/>',
        '<image width="20" height="10" xlink:href="file://{}"/>',
        '<image width="20" height="10" href="private.png"/>',
        '<image width="20" height="10" href="http://127.0.0.1:1/a.png"/>',
        '<image width="20" height="10" href="data:image/png/../..{}"/>',
        '<filter id="f"><feImage href="{}"/></filter><rect width="9" height="9" filter="url(#f)"/>',
        '<filter id="f"><feImage href="#/../private.png"/></filter>',
        '<use href="other.svg#logo"/>',
        '<image href="data:image/svg+xml,&lt;svg/&gt;"/>',
    ],
)
def test_external_reference_is_rejected(tmp_path, template):
    Image.new("RGB", (8, 8), "red").save(tmp_path / "private.png")
    with pytest.raises(InputError, match="embed"):
        write_and_read_logo(
            tmp_path, make_svg(LEFT_HALF + template.format(tmp_path / "private.png"))
        )


def test_unknown_fragment_is_not_opened_as_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (8, 8), "red").save("#private.png")
    body = '<filter id="f"><feImage href="#private.png"/></filter>'
    with pytest.raises(InputError, match="blank"):
        write_and_read_logo(
            tmp_path, make_svg(body + '<rect width="9" height="9" filter="url(#f)"/>')
        )


def test_external_entity_is_not_resolved(tmp_path):
    (tmp_path / "private.xml").write_text(LEFT_HALF)
    doctype = f'<!DOCTYPE svg [<!ENTITY e SYSTEM "file://{tmp_path}/private.xml">]>'
    with pytest.raises(InputError, match="not valid SVG"):
        write_and_read_logo(tmp_path, doctype + make_svg("&e;"))


BILLION_LAUGHS_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
INVALID_SVG_BY_CAUSE = {
    "not valid SVG": "<svg",
    "root element is <html>": "<html/>",
    "cannot render": '<svg width="0" height="0"/>',
    "limit of 200 levels": make_svg("<g>" * 300 + "</g>" * 300),
    "limit of 200,000 elements": make_svg("<g/>" * 200_001),
    "limit of 20 MB": make_svg(" " * 20_000_000),
    "amplification": f'<!DOCTYPE svg [<!ENTITY e0 "laugh">{BILLION_LAUGHS_ENTITIES}]>'
    + make_svg("&e9;"),
    "embedded image: 40000 x 1": make_svg(make_embedded_image((40_000, 1))),
}


@pytest.mark.parametrize("cause", INVALID_SVG_BY_CAUSE)
def test_invalid_or_oversized_svg_is_rejected(tmp_path, cause):
    with pytest.raises(InputError, match=f"a.svg: .*{cause}"):
        write_and_read_logo(tmp_path, INVALID_SVG_BY_CAUSE[cause])


def test_slow_rendering_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "RENDER_TIMEOUT_S", 0.5)
    slow_filter = '<filter id="f"><feTurbulence baseFrequency="1" numOctaves="999999"/></filter>'
    with pytest.raises(InputError, match="timed out"):
        write_and_read_logo(
            tmp_path, make_svg(slow_filter + '<rect width="40" height="10" filter="url(#f)"/>')
        )
