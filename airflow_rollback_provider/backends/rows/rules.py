"""What an engine enforces, and does by itself, when a table is written."""

from __future__ import annotations

import re
from dataclasses import dataclass

from airflow_rollback_provider.core.tables import Table

_CLOCK = re.compile(r"\bnow\b|current_(time|date)|localtime|(clock|statement|transaction)_timestamp|today", re.I)
_OFFSET = re.compile(r"\binterval\b|\+", re.I)
_TEMPORAL = re.compile(r"(timestamp|date)[^\[]*", re.I)


@dataclass(frozen=True)
class ForeignKey:
    """`acts` is true unless the key merely checks at the end of a statement. `readable`: we see all of both tables."""

    child: Table
    child_columns: tuple[str, ...]
    parent: Table
    parent_columns: tuple[str, ...]
    acts: bool = False
    readable: bool = True


@dataclass(frozen=True)
class Unique:
    """`terms` and `where` are SQL over `columns`."""

    terms: tuple[str, ...]
    columns: tuple[str, ...]
    where: str | None = None
    checked_by_row: bool = False


@dataclass(frozen=True)
class RowCheck:
    condition: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Trigger:
    """`source` is the code that it runs, where that can be read."""

    source: str
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rules:
    """`moving` are the columns that the engine can update only by deleting and inserting the row.

    `fragile`: some constraint may refuse rows that the table held, or an order of writes.
    `indexed`: the columns by whose range the engine finds rows without reading the table.
    """

    outgoing: tuple[ForeignKey, ...] = ()
    incoming: tuple[ForeignKey, ...] = ()
    uniques: tuple[Unique, ...] = ()
    checks: tuple[RowCheck, ...] = ()
    triggers: tuple[Trigger, ...] = ()
    moving: frozenset[str] = frozenset()
    fragile: bool = False
    indexed: frozenset[str] = frozenset()


def stamped_columns(table: Table, own: tuple[Trigger, ...], others: list[Trigger]) -> tuple[str, ...]:
    """Columns that a trigger seems to set to the current time. Each value is still tested before it is excused."""
    in_row = r'\bnew"?\s*\.\s*{column}\s*:?=|\binto\s+new\s*\.\s*{column}'
    in_table = rf"\b(?:update|into)\s+(?:only\s+)?(?:\S+\.)?{_name(table.name)}[^;]*?(?:\bset\s|,)\s*{{column}}\s*="
    return tuple(
        column.name
        for column in table.stored
        if _TEMPORAL.fullmatch(column.type)
        and (
            any(_is_told_to(trigger, column.name) or _assigns(trigger, in_row, column.name) for trigger in own)
            or any(_assigns(trigger, in_table, column.name) for trigger in (*own, *others))
        )
    )


def _name(name: str) -> str:
    return '"?' + re.escape(name.replace('"', '""')) + r'(?!\w)"?'


def _is_told_to(trigger: Trigger, column: str) -> bool:
    """A general-purpose trigger takes the column as its argument, and builds the new row from it."""
    builds = re.search(r"\bnew\s*:?=", trigger.source, re.I) and _CLOCK.search(trigger.source)
    return column in trigger.arguments and bool(builds or trigger.source.startswith("moddatetime"))


def _assigns(trigger: Trigger, pattern: str, column: str) -> bool:
    assignment = pattern.replace("{column}", _name(column))
    found = re.findall(rf"(\b(?:if|and|or|when|where)\s+)?(?:{assignment})([^;,]*)", trigger.source, re.I)
    return any(not tested and not _OFFSET.search(value) for tested, value in found) and bool(
        _CLOCK.search(trigger.source)
    )
