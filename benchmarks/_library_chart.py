"""Draws the times of `library` as an SVG bar chart."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

COLOURS = {"Cubelet": "#0072b2", "torch": "#e69f00", "torch.compile": "#d55e00", "CuPy": "#009e73"}
WIDTH, LEFT, SPAN, BAR, GAP, TOP = 860, 230, 540, 11, 10, 66


def _text(x: float, y: float, words: str, size: int = 12, anchor: str = "start") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" font-size="{size}" text-anchor="{anchor}"'
    return f"<text {place}>{escape(words)}</text>"


def _bar(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def chart(title: str, rows: Mapping[str, Mapping[str, float]]) -> str:
    """`rows` has each library's seconds. A bar is its speed, relative to the fastest of its row."""
    parts, y = [_text(10, 22, title, 15)], TOP
    for k, (library, colour) in enumerate(COLOURS.items()):
        parts += [_bar(LEFT + 130 * k, 38, 12, 12, colour), _text(LEFT + 130 * k + 17, 48, library)]
    for name, times in rows.items():
        parts.append(_text(LEFT - 8, y + len(times) * BAR / 2 + 4, name, anchor="end"))
        for library in filter(times.__contains__, COLOURS):
            length = SPAN * min(times.values()) / times[library]
            parts.append(_bar(LEFT, y, length, BAR - 1, COLOURS[library]))
            parts.append(
                _text(LEFT + length + 4, y + BAR - 2, f"{times[library] * 1e6:,.0f} µs", 10)
            )
            y += BAR
        y += GAP
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" font-family="sans-serif"'
    return "\n".join([f"<svg {frame}>", _bar(0, 0, WIDTH, y, "white"), *parts, "</svg>\n"])
