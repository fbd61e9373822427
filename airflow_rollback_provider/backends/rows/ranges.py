"""Cuts a column's values into ranges, and keeps their bounds in the target: they are row values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import all_of, commas
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.tables import Column
from airflow_rollback_provider.sql.batching import unbatchable

MOST_BATCHES = 20_000
REPORT_EVERY = 500


@dataclass(frozen=True)
class Range:
    """The values above `low`, up to and including `high`, both as text. With no `high`, the NULLs."""

    low: str | None = None
    high: str | None = None

    def condition(self, session: Session, column: Column, value: str) -> str:
        """`value` is SQL for a row's value of the column."""
        if self.high is None:
            return f"{value} IS NULL"
        ends = ((">", self.low), ("<=", self.high))
        return " AND ".join(f"{value} {sign} {_typed(session, column, end)}" for sign, end in ends if end is not None)


def cut(
    session: Session,
    column: Column,
    sides: Sequence[tuple[str, str | None]],
    size: int,
    reading: Callable[[], AbstractContextManager[object]],
) -> list[Range]:
    """Ranges that hold every row which the relations have now, whatever its condition says.

    Each side is a relation and a condition. A range has up to `size` such rows of each, and those tied with the last.
    Every query runs in a `reading` of its own.
    """
    value = session.spell.read(column)

    def first_of(selects: list[str], order: str, where: str = "TRUE") -> str | None:
        keys = " UNION ALL ".join(f"({select})" for select in selects)
        found: str | None = session.value(
            f"SELECT CAST(k AS varchar) FROM (SELECT k FROM ({keys}) x WHERE {where} ORDER BY k {order} LIMIT 1) x"
        )
        return found

    def any_row(where: str) -> bool:
        return any(session.value(f"SELECT 1 FROM {rows} WHERE {where} LIMIT 1") for rows, _ in sides)

    with reading():
        session.execute(session.spell.set(settings := session.settings()))
        highest = "SELECT {0} AS k FROM {1} WHERE {0} IS NOT NULL ORDER BY 1 DESC LIMIT 1"
        top = first_of([highest.format(value, rows) for rows, _ in sides], "DESC")
        nulls = [Range()] if top is None or (column.nullable and any_row(f"{value} IS NULL")) else []
        if top is not None and not any_row(f"{value} = {_typed(session, column, top)}"):
            raise unbatchable(f"values of {column.name} cannot be written as bounds", "Go by another column.")
    ranges: list[Range] = []
    while top is not None and (low := ranges[-1].high if ranges else None) != top:
        left = Range(low, top).condition(session, column, value)
        selects = [
            f"SELECT {value} AS k FROM {rows} WHERE {all_of([left, f'({where or True})'])} "
            f"ORDER BY 1 LIMIT 1 OFFSET {size - 1}"
            for rows, where in sides
        ]
        with reading():
            session.execute(session.spell.set(settings))
            high = first_of(selects, "ASC", f"k < {_typed(session, column, top)}")
        ranges.append(Range(low, top if high is None else high))
        if len(ranges) > MOST_BATCHES:
            raise RollbackError(
                Code.PAST_LIMIT,
                f"The change would take more than {MOST_BATCHES:,} batches. Nothing was changed.",
                "Raise the batch's size.",
            )
        if not len(ranges) % REPORT_EVERY:
            session.progress(f"Marking out the batches: {len(ranges):,} so far")
    return [*ranges, *nulls]


def keep(session: Session, name: str, ranges: Sequence[Range]) -> None:
    saved, literal = session.spell.saved(name), session.spell.literal
    session.execute(f"CREATE TABLE {saved} (number integer PRIMARY KEY, low varchar, high varchar)")
    session.make_private(saved)
    rows = commas(f"({number}, {literal(one.low)}, {literal(one.high)})" for number, one in enumerate(ranges, 1))
    session.execute(f"INSERT INTO {saved} VALUES {rows}")


def recall(session: Session, name: str, number: int) -> Range:
    saved = session.spell.saved(name)
    rows = session.query(f"SELECT low, high FROM {saved} WHERE number = {number}") if session.find(saved) else []
    if not rows:
        raise RollbackError(
            Code.SAVED_ROWS_DAMAGED,
            f"The bounds of the batches (_rollback.{name}) are missing.",
            "Undo the saga, and run it again from its beginning.",
        )
    return Range(*rows[0])


def _typed(session: Session, column: Column, text: str) -> str:
    return f"CAST({session.spell.literal(text)} AS {column.type})"
