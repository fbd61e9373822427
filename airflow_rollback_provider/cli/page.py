"""Text and tables for people. Nothing given to a page is markup, and no control character gets through."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import IO, TypeAlias, cast

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from airflow_rollback_provider.cli.streams import Outlet
from airflow_rollback_provider.core.errors import Problem

Cell: TypeAlias = str | int | tuple[str, str]
"""Text, a count, or text with its style."""

_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Control, line-breaking and direction-changing characters as their escapes."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class Page:
    """Wraps on a terminal, or at `width` if there is one. Otherwise each record is one line, however long."""

    def __init__(self, outlet: Outlet, width: int | None = None) -> None:
        self.outlet = outlet
        self.console = Console(file=cast("IO[str]", outlet), width=width, markup=False, emoji=False, highlight=False)
        self._wraps = outlet.isatty() or width is not None

    def say(self, *parts: Cell, indent: int = 0, hang: int = 0) -> None:
        """A paragraph. Lines after its first are indented by `hang` more."""
        text = Text.assemble(*map(_text, parts))
        lines = text.wrap(self.console, max(self.console.width - indent - hang, 20)) if self._wraps else [text]
        for number, line in enumerate(lines):
            line.rstrip()
            self.line(line, indent + (hang if number else 0))

    def line(self, text: Cell | Text, indent: int = 0) -> None:
        """Never wrapped, so that it can be copied."""
        shown = text if isinstance(text, Text) else _text(text)
        self.console.print(Text(" " * indent) + shown if shown else "", soft_wrap=True)

    def gap(self) -> None:
        self.line("")

    def heading(self, text: str) -> None:
        self.gap()
        self.say((text, "bold"))

    def offer(self, purpose: str, command: str) -> None:
        self.say(purpose)
        self.line((command, "cyan"), 2)

    def verbatim(self, text: str, indent: int = 0) -> None:
        for line in text.expandtabs(4).split("\n"):
            self.line(line, indent)

    def problem(self, problem: Problem, lead: str = "Error", style: str = "bold red") -> None:
        self.line(Text.assemble(_text((f"{lead} [{problem.code}]", style)), " ", _text(problem.message)))
        self.line(Text.assemble(("Fix:", "bold"), " ", _text(problem.fix)))

    def fields(self, pairs: Sequence[tuple[str, Cell]]) -> None:
        width = max(len(name) for name, _ in pairs) + 2
        for name, value in pairs:
            self.line(Text.assemble((name.ljust(width), "dim"), _text(value)))

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[Cell]], whole: Collection[str] = ()) -> None:
        """Counts, and the columns named in `whole`, are never split across lines."""
        data = list(rows)
        if not data:
            return
        counts = [isinstance(cell, int) for cell in data[0]]
        cells = [[_text(cell) for cell in row] for row in data]
        titles = [_text(header) for header in headers]
        widths = [max(cell_len(cell.plain) for cell in column) for column in zip(titles, *cells, strict=True)]
        rigid = [is_count or header in whole for header, is_count in zip(headers, counts, strict=True)]
        least = sum((width if fixed else min(width, 7)) + 2 for width, fixed in zip(widths, rigid, strict=True)) - 2
        if not self._wraps or least > self.console.width:
            self.outlet.write("".join(_aligned(row, widths, counts) for row in (titles, *cells)))
            return
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
        for title, is_count, fixed in zip(titles, counts, rigid, strict=True):
            table.add_column(title, justify="right" if is_count else "left", no_wrap=fixed, overflow="fold")
        for row in cells:
            table.add_row(*row)
        self.console.print(table)


def _text(cell: Cell) -> Text:
    if isinstance(cell, int):
        return Text(f"{cell:,}")
    return Text(safe(cell)) if isinstance(cell, str) else Text(safe(cell[0]), cell[1])


def _aligned(row: Sequence[Text], widths: Sequence[int], counts: Sequence[bool]) -> str:
    parts = []
    for cell, width, is_count in zip(row, widths, counts, strict=True):
        padding = " " * (width - cell_len(cell.plain))
        parts.append(padding + cell.plain if is_count else cell.plain + padding)
    return "  ".join(parts).rstrip() + "\n"
