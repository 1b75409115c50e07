"""An SVG plot of precision-recall curves, with one panel for all brands and one per brand."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np

from monitor.evaluation.result import Evaluation, PrecisionRecallCurve

_AXIS_LENGTH_PX = 160
_PANEL_SIZE_PX = 230
_LEFT_MARGIN_PX, _TOP_MARGIN_PX = 48, 30
_COLUMN_COUNT = 5
_TEXT_COLOUR, _GRID_COLOUR, _CURVE_COLOUR, _MARKER_COLOUR = "#222", "#ddd", "#1f5fbf", "#d9480f"


def write_curves(evaluation: Evaluation, threshold: float, path: Path) -> None:
    """Write the curves to `path`, with a dot at the operating point for confidence `threshold`."""
    scores = [("All brands", evaluation.overall), *evaluation.brands.items()]
    curves = [(title, score.curve) for title, score in scores if score.curve.recall.any()]
    curves = curves or [("All brands", evaluation.overall.curve)]
    width = _PANEL_SIZE_PX * min(len(curves), _COLUMN_COUNT)
    height = _PANEL_SIZE_PX * math.ceil(len(curves) / _COLUMN_COUNT)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", width=str(width), height=str(height))
    svg.set(
        "style", f"font-family:sans-serif;font-size:11px;text-anchor:middle;fill:{_TEXT_COLOUR}"
    )
    _add_element(svg, "rect", width=width, height=height, fill="white")
    for index, (title, curve) in enumerate(curves):
        row, column = divmod(index, _COLUMN_COUNT)
        x, y = column * _PANEL_SIZE_PX + _LEFT_MARGIN_PX, row * _PANEL_SIZE_PX + _TOP_MARGIN_PX
        panel = _add_element(svg, "g", transform=f"translate({x} {y})")
        _draw_axes(panel, title)
        _draw_curve(panel, curve, threshold)
    ElementTree(svg).write(path, encoding="utf-8")


def _add_element(
    parent: Element, tag: str, text: str | None = None, **attributes: object
) -> Element:
    element = SubElement(parent, tag, {key: str(value) for key, value in attributes.items()})
    element.text = text
    return element


def _draw_axes(panel: Element, title: str) -> None:
    length = _AXIS_LENGTH_PX
    for tick in (0, 0.25, 0.5, 0.75, 1):
        offset = tick * length
        grid_lines = f"M0 {offset}H{length}M{offset} 0V{length}"
        _add_element(panel, "path", d=grid_lines, stroke=_GRID_COLOUR)
    for tick in (0, 0.5, 1):
        _add_element(panel, "text", f"{tick:g}", x=tick * length, y=length + 14)
        _add_element(panel, "text", f"{tick:g}", x=-13, y=(1 - tick) * length + 4)
    _add_element(panel, "text", "recall", x=length / 2, y=length + 28)
    _add_element(panel, "text", "precision", x=-length / 2, y=-30, transform="rotate(-90)")
    _add_element(panel, "text", title, x=length / 2, y=-10, style="font-size:13px;font-weight:bold")


def _draw_curve(panel: Element, curve: PrecisionRecallCurve, threshold: float) -> None:
    if not len(curve.recall):
        return
    xy = np.column_stack([curve.recall, 1 - curve.precision]) * _AXIS_LENGTH_PX
    unique_points = dict.fromkeys(f"{x:.1f},{y:.1f}" for x, y in [(0, xy[0, 1]), *xy])
    style = "fill:none;stroke-width:2"
    _add_element(
        panel, "polyline", points=" ".join(unique_points), stroke=_CURVE_COLOUR, style=style
    )
    if reported_count := np.count_nonzero(curve.confidence >= threshold):
        x, y = xy[reported_count - 1].round(1)
        _add_element(panel, "circle", cx=x, cy=y, r=4, fill=_MARKER_COLOUR)
