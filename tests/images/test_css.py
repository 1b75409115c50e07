"""Tests of CSS colours, custom properties and the cascade in SVG logos."""

import io

import numpy as np
import pytest
import resvg_py
from PIL import Image

from monitor.images.css_cascade import inline_styles
from monitor.images.logo_directory import read_logo

RED, GREEN, BLUE, BLACK = (255, 0, 0, 255), (0, 128, 0, 255), (0, 0, 255, 255), (0, 0, 0, 255)


def make_svg(body):
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 40 10">{body}</svg>'


def make_rect(attributes=""):
    return f'<rect width="20" height="10" {attributes}/>'


def make_styled_rect(style_sheet, attributes=""):
    return f'<style>{style_sheet}</style><g id="g">{make_rect(f'class="a" {attributes}')}</g>'


def render_pixel(body, x=10):
    png = resvg_py.svg_to_bytes(svg_string=inline_styles(make_svg(body)))
    return np.array(Image.open(io.BytesIO(png)).convert("RGBA"))[5, x].tolist()


# The expected values are from the examples and formulas of CSS Color 4 and 5.
RGBA_BY_COLOUR = {
    "oklch(0.628 0.2577 29.23)": RED,
    "OKLAB(45.2% -0.0325 -0.3115)": BLUE,
    "lab(46.2775% -47.5621 48.5837)": GREEN,
    "lch(46.2775% 67.9892 134.3912)": GREEN,
    "color(display-p3 0 0 0.9596)": BLUE,
    "color(display-p3 1 0 0)": RED,
    "color(srgb-linear 0 0.2159 0)": GREEN,
    "hwb(120 0% 49.8%)": GREEN,
    "hsl(0.6667turn 100% 50%)": BLUE,
    "rgb(255 0 0 / 40%)": (255, 0, 0, 102),
    "rgb(calc(200 + 55) 0 0)": RED,
    "rgb(from red b g r)": BLUE,
    "color-mix(in srgb, red 40%, blue)": (102, 0, 153, 255),
    "color-mix(in srgb, currentcolor 40%, red)": (153, 0, 0, 255),
    "light-dark(oklch(0.628 0.2577 29.23), blue)": RED,
    "var(--undefined, var(--also-undefined, rgb(0, 128, 0)))": GREEN,
    "var(--undefined, rebeccapurple)": (102, 51, 153, 255),
}


@pytest.mark.parametrize("colour", RGBA_BY_COLOUR)
def test_colour_function_is_rendered_wherever_it_is_declared(colour):
    bodies = [
        make_rect(f'fill="{colour}"'),
        make_rect(f'style="fill:{colour}"'),
        make_styled_rect(f".a{{fill:{colour}}}"),
        make_styled_rect(f":root{{--c:{colour}}}", 'fill="var(--c)"'),
        f'<path d="M0 5H20" stroke-width="10" stroke="{colour}"/>',
        f'<linearGradient id="s"><stop stop-color="{colour}"/></linearGradient>'
        + make_rect('fill="url(#s)"'),
        f'<g color="{colour}">{make_rect('fill="currentColor"')}</g>',
    ]
    for body in bodies:
        assert render_pixel(body) == pytest.approx(RGBA_BY_COLOUR[colour], abs=2), body


@pytest.mark.parametrize(
    ("style_sheet", "attributes", "expected"),
    [
        (":root{--c:red} #g{--c:blue} .a{fill:var(--c)}", "", BLUE),
        ("svg{--c:red;--C:blue;--d:var(--c)} .a{--c:green;fill:var(--d)}", "", RED),
        (".a{--r:255;fill:rgb(var(--r) 0 0)}", 'fill="blue"', RED),
        (".a{--c:red}", 'style="--c:blue;fill:var(--c)"', BLUE),
        (".a{--c:red!important}", 'style="--c:blue;fill:var(--c)"', RED),
        (".a{--x:var(--y);--y:var(--x);fill:var(--x,green)}", "", GREEN),
        ("#g{fill:green} .a{fill:red;fill:var(--undefined)}", "", GREEN),
        (".a{fill:green;fill:device-cmyk(0 1 1 0)}", "", GREEN),
        (".a{fill:green;fill:color(display-p3 1 0 0)}", "", RED),
        (".a{fill:red}@media(prefers-color-scheme:dark){.a{fill:blue}}", "", RED),
        ("@media screen and (prefers-color-scheme: light){.a{fill:blue}}", "", BLUE),
        ("@supports (fill:oklch(0 0 0)){.a{fill:blue}}", "", BLUE),
        ("rect{fill:green}@layer base{#g .a{fill:red}}", "", GREEN),
        ("@property --c{syntax:'*';inherits:true;initial-value:red}", 'fill="var(--c)"', RED),
        ("#g{--c:red;.a{fill:var(--c)}}", "", RED),
        ("@import 'a.css'; .a:unknown{fill:red} .a::before{fill:red}", "", BLACK),
        (".a{--o:.4;opacity:var(--o)}", "", (0, 0, 0, 102)),
        (".a{--o:.4}", 'opacity="var(--o)"', (0, 0, 0, 102)),
        ("", 'fill="#008000 icc-color(press, 1, 0, 1, 0)"', GREEN),
    ],
)
def test_cascade_follows_css_rules(style_sheet, attributes, expected):
    assert render_pixel(make_styled_rect(style_sheet, attributes)) == pytest.approx(expected, abs=1)


def test_used_symbol_inherits_custom_properties_from_each_use():
    body = (
        f'<symbol id="s">{make_rect('fill="var(--c, green)"')}</symbol>'
        '<use href="#s" style="--c:red"/><use href="#s" x="20" style="--c:blue"/>'
    )
    assert (render_pixel(body, 10), render_pixel(body, 30)) == (list(RED), list(BLUE))


def test_exponentially_growing_custom_property_is_invalid():
    chain = "".join(f"--v{n + 1}:var(--v{n}) var(--v{n});" for n in range(60))
    assert render_pixel(make_styled_rect(f".a{{--v0:red;{chain}fill:var(--v60,green)}}")) == [
        *GREEN
    ]


def test_custom_property_is_not_substituted_in_href():
    document = inline_styles(make_svg('<use style="--f:a.png" href="#var(--f)"/>'))
    assert 'href="#var(--f)"' in document


def test_logo_with_css_colours_equals_logo_with_srgb_colours(tmp_path):
    shapes = '<circle cx="9" cy="5" r="4" fill="{}"/><path d="M15 1H39V9z" style="fill:{}"/>'
    (tmp_path / "css.svg").write_text(make_svg(shapes.format("var(--c,#00703c)", "oklch(1 0 0)")))
    (tmp_path / "srgb.svg").write_text(make_svg(shapes.format("#00703c", "#fff")))
    assert np.array_equal(read_logo(tmp_path / "css.svg"), read_logo(tmp_path / "srgb.svg"))
