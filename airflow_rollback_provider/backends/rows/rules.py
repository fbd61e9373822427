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
    """`moving` are the columns that the engine can update only by deleting and inserting the row."""

    outgoing: tuple[ForeignKey, ...] = ()
    incoming: tuple[ForeignKey, ...] = ()
    uniques: tuple[Unique, ...] = ()
    checks: tuple[RowCheck, ...] = ()
    triggers: tuple[Trigger, ...] = ()
    moving: frozenset[str] = frozenset()


def stamped_columns(table: Table, own: tuple[Trigger, ...], others: list[Trigger]) -> tuple[str, ...]:
    """Columns that a trigger seems to set to the current time. Each value is still tested before it is excused."""
    triggers = [*own, *(trigger for trigger in others if table.name.lower() in trigger.source.lower())]
    return tuple(
        column.name
        for column in table.stored
        if _TEMPORAL.fullmatch(column.type) and any(_stamps(trigger, column.name) for trigger in triggers)
    )


def _stamps(trigger: Trigger, column: str) -> bool:
    if column in trigger.arguments:
        return True
    name = re.escape(column.replace('"', '""'))
    assigned = rf"""(\bnew"?\s*\.|\bset\s|,)\s*"?{name}"?\s*:?=|\binto\s+new\s*\.\s*"?{name}\b"""
    values = re.findall(rf"(?:{assigned})([^;,]*)", trigger.source, re.I)
    return any(not _OFFSET.search(value[-1]) for value in values) and bool(_CLOCK.search(trigger.source))
