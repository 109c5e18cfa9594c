# SPDX-License-Identifier: MIT
"""The panels as dot plots, one above another, in SVG."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from .report import Panel

WIDTH, LEFT, RIGHT, ROW = 760, 200, 720, 18
# The first is devmempool's. They differ in shape too, for those who cannot tell the colours apart.
MARKERS = (
    '<circle r="5" fill="#0072b2"/>',
    '<rect x="-4" y="-4" width="8" height="8" fill="#e69f00"/>',
    '<path d="M0-5 5 4H-5z" fill="#009e73"/>',
    '<path d="M0-5 5 0 0 5-5 0z" fill="#cc79a7"/>',
)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 4:.0f}"{style}>{escape(words)}</text>'


def marker(series: int, x: float, y: float) -> str:
    return f'<g transform="translate({x:.1f} {y})">{MARKERS[series]}</g>'


def ticks(panel: Panel) -> list[int]:
    values = [value for row in panel.rows.values() for value in row.values() if value]
    if panel.logarithmic:
        first, last = math.floor(math.log10(min(values))), math.floor(math.log10(max(values)))
        return [10 ** power for power in range(first, last + 2)]
    return [*range(min(int(min(values)) // 10 * 10, 90), 101, 10)]


def draw_panel(panel: Panel, top: int) -> Iterator[str]:
    marks = ticks(panel)
    bottom = top + (len(panel.rows) + 2) * ROW

    def scale(value: float) -> float:
        return math.log(value) if panel.logarithmic else value

    def place(value: float) -> float:
        share = (scale(value) - scale(marks[0])) / (scale(marks[-1]) - scale(marks[0]))
        return LEFT + share * (RIGHT - LEFT)

    yield text(10, top, panel.title, ' font-weight="bold"')
    for series, name in enumerate(next(iter(panel.rows.values()))):
        yield marker(series, LEFT + 120 * series, top + ROW)
        yield text(LEFT + 120 * series + 10, top + ROW, name)
    for mark in marks:
        yield f'<path d="M{place(mark):.0f} {top + 2 * ROW - 8}V{bottom - 8}" stroke="#ccc"/>'
        yield text(place(mark), bottom, f"{mark:,}", ' text-anchor="middle"')
    for index, (label, row) in enumerate(panel.rows.items()):
        y = top + (index + 2) * ROW
        yield text(LEFT - 12, y, label, ' text-anchor="end"')
        yield f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#eee"/>'
        yield from (marker(series, place(value), y)
                    for series, value in reversed([*enumerate(row.values())]) if value)


def draw(panels: Sequence[Panel]) -> str:
    shapes: list[str] = []
    top = ROW
    for panel in panels:
        shapes += draw_panel(panel, top)
        top += (len(panel.rows) + 4) * ROW
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top - ROW}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
