"""Writes figures into the docs, between `<!-- figures: NAME -->` and `<!-- end -->`."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "benchmarks.md"
RESULTS = ROOT / "build" / "bench"


def publish(sections: Mapping[str, str]) -> None:
    """A name with a dot in it is that of an image."""
    text = PAGE.read_text()
    for name, content in sections.items():
        if "." in name:
            (PAGE.parent / "images" / name).write_text(content)
            continue
        block = re.search(rf"<!-- figures: {name} -->\n(.*?)<!-- end -->", text, re.S)
        assert block, f"{PAGE.name} has no place for the figures of {name}"
        text = f"{text[: block.start(1)]}{content}\n{text[block.end(1) :]}"
    PAGE.write_text(text)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headers, ["---"] * len(headers), *rows))


def seconds(value: float) -> str:
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:.1f} s"


def times(ratio: float, met: bool = True) -> str:
    """A figure that misses its goal is bold."""
    return marked(f"{ratio:.{0 if ratio >= 20 else 1 if ratio >= 2 else 2}f}\N{MULTIPLICATION SIGN}", met)


def marked(text: str, met: bool) -> str:
    return text if met else f"**{text}**"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    packages = {"Airflow": "apache-airflow", "DuckDB": "duckdb", "Great Expectations": "great-expectations"}
    return (
        f"{os.cpu_count()} cores of an {named[1] if named else platform.machine()}, with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB of memory. Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(package)}' for name, package in packages.items())}."
    )
