"""Where things go in the two kinds of drawing. The templates turn that into SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

MOST_NODES = 30
NODE_WIDTH, NODE_HEIGHT, GAP_X, GAP_Y = 200, 44, 48, 12
LONGEST_LABEL = 26
PLOT_WIDTH, PLOT_HEIGHT, MARGIN = 880, 130, 56


def graph(radius: Mapping[str, Any]) -> dict[str, Any]:
    """Tables on the left, and each dependent one column to the right of what it reads."""
    things = [{"kind": "table", "name": name, "via": None} for name in radius["tables"]] + list(radius["dependents"])
    nodes: list[dict[str, Any]] = []
    edges, depths = [], dict[int, int]()
    for thing in things[:MOST_NODES]:
        source = next((node for node in nodes if node["name"] == thing["via"]), None)
        source = source or (nodes[0] if nodes and thing["via"] is not None else None)
        column = source["column"] + 1 if source else 0
        row = max(depths.get(column, 0), source["row"] if source else 0)
        depths[column] = row + 1
        name, x, y = thing["name"], column * (NODE_WIDTH + GAP_X) + 1, row * (NODE_HEIGHT + GAP_Y) + 1
        label = name if len(name) <= LONGEST_LABEL else "…" + name[1 - LONGEST_LABEL :]
        nodes.append({**thing, "label": label, "column": column, "row": row, "x": x, "y": y})
        if source:
            start, middle, half = source["x"] + NODE_WIDTH, x - GAP_X / 2, NODE_HEIGHT / 2
            edges.append(
                f"M{start} {source['y'] + half}C{middle} {source['y'] + half} {middle} {y + half} {x} {y + half}"
            )
    size = [
        max((node[axis] for node in nodes), default=0) + extent + 1
        for axis, extent in (("x", NODE_WIDTH), ("y", NODE_HEIGHT))
    ]
    return {
        "nodes": nodes,
        "edges": edges,
        "size": size,
        "node": (NODE_WIDTH, NODE_HEIGHT),
        "more": len(things) - len(nodes),
    }


def bars(days: Sequence[Mapping[str, Any]], series: Sequence[str]) -> dict[str, Any]:
    """A stack for each day, with the first of `series` at the bottom."""
    top = _round_up(max((sum(day[name] or 0 for name in series) for day in days), default=0))
    slot, found = PLOT_WIDTH / len(days), []
    for number, day in enumerate(days):
        floor = float(PLOT_HEIGHT)
        for name in series:
            if value := day[name]:
                height = max(value / top * PLOT_HEIGHT, 1)
                floor -= height
                place = {"x": MARGIN + (number + 0.15) * slot, "y": floor, "width": slot * 0.7, "height": height}
                found.append(
                    {"series": name, "value": value, "date": day["date"], **{k: round(v, 1) for k, v in place.items()}}
                )
    every = math.ceil(len(days) / 8)
    return {
        "bars": found,
        "levels": [(PLOT_HEIGHT * (1 - share), top * share) for share in (0, 0.5, 1)],
        "dates": [
            (MARGIN + (n + 0.5) * slot, day["date"][5:])
            for n, day in enumerate(days)
            if (len(days) - 1 - n) % every == 0
        ],
        "left": MARGIN,
        "size": (MARGIN + PLOT_WIDTH + 16, PLOT_HEIGHT),
    }


def _round_up(value: float) -> float:
    """To a number whose half is whole too."""
    unit = 10 ** max(math.floor(math.log10(value or 1)), 0)
    return float(next(step * unit for step in (2, 4, 6, 8, 10) if step * unit >= value))
