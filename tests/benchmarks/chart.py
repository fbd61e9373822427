"""Draws the times of changes and undos as bars, in SVG."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape

from tests.benchmarks.page import seconds

COLOURS = {"Bare statement": "#9aa5b1", "Copy, then restore": "#e08a3c", "Ours": "#2a76c6"}
LEFT, PANEL, BAR, LABEL = 170, 320, 12, 56


def bars(rows: Sequence[tuple[str, float, Mapping[str, float], Mapping[str, float]]]) -> str:
    """A row is its name, the bare time, and the `change` and `undo` times of today's practice and of ours."""
    height = 60 + len(rows) * (3 * BAR + 18)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for number, (name, colour) in enumerate(COLOURS.items()):
        x = LEFT + number * 150
        parts += [f'<rect x="{x}" y="8" width="12" height="12" fill="{colour}"/>', _text(x + 17, 18, name)]
    for panel, side in enumerate(("change", "undo")):
        x = LEFT + panel * PANEL
        scale = (PANEL - LABEL) / max(each[side] for _, _, *both in rows for each in both)
        parts.append(_text(x, 44, f"The {side}", 'font-weight="bold"'))
        for number, (name, bare, today, ours) in enumerate(rows):
            top = 54 + number * (3 * BAR + 18)
            parts += [_text(8, top + 2 * BAR, name)] * (not panel)
            values = (bare if side == "change" else None, today[side], ours[side])
            for place, (value, colour) in enumerate(zip(values, COLOURS.values(), strict=True)):
                if value is not None:
                    y, width = top + place * (BAR + 1), max(value * scale, 1)
                    parts.append(f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR}" fill="{colour}"/>')
                    parts.append(_text(x + width + 4, y + BAR - 2, seconds(value), 'font-size="11"'))
    size = f'width="{LEFT + 2 * PANEL}" height="{height}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"]
    )


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'
