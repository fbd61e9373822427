"""Finds and counts the copies of whole rows, in a table with no usable key."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import Spelling, all_of, cells, commas
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.plans import TablePlan
from airflow_rollback_provider.core.tables import Table

NEAR_COLUMNS = 3


@dataclass(frozen=True)
class Bounds:
    """A condition that all the sought rows meet, and so do their copies. `whole`: it picks just the plan's slice."""

    where: str
    whole: bool


def bounds_of(
    session: Session, table: Table, plan: TablePlan, rows: str, prefix: str, compared: Sequence[int]
) -> Bounds | None:
    """Those terms of the slice that can neither fail on a row nor tell two equal rows apart.

    They are tried on `rows` first, so a slice that has come to mean something else hides no row. A batch gets none,
    since its slice is that of the whole step.
    """
    if plan.where is None or plan.share:
        return None
    spell = session.spell
    plain = {table.stored[i].name: i for i in compared if spell.is_plain(table.stored[i])}
    terms = sql.comparisons(plan.where, session.dialect, plain)
    if not any(terms):
        return None
    where = all_of(f"({term})" for term in terms if term)
    named = f"(SELECT {commas(f'{prefix}{i} AS {quote(name)}' for name, i in plain.items())} FROM {rows} z)"
    return None if session.count(named, f"{where} IS NOT TRUE") else Bounds(where, all(terms))


def near(
    spell: Spelling,
    table: Table,
    rows: str,
    prefix: str,
    compared: Sequence[int],
    indexed: Collection[str],
    bounds: Bounds | None,
) -> str:
    """The table's rows that agree with one of `rows` in a few simple columns. Only those need be compared whole."""
    columns, scan = table.stored, spell.scan(table, bounds.where if bounds else None)
    plain = [i for i in compared if spell.is_plain(columns[i])]
    texts = [i for i in compared if spell.is_text(columns[i]) or columns[i].type.lower() == "uuid"]
    if not (chosen := [*plain, *texts][:NEAR_COLUMNS]):
        return scan

    def filled(value: str, i: int) -> str:
        return f"coalesce({value}{i}, CAST('{_any_value(columns[i].type.lower())}' AS {columns[i].type}))"

    if bounds:
        theirs, ours = (commas(filled(side, i) for i in chosen) for side in ("x.c", f"z.{prefix}"))
        return f"(SELECT * FROM {scan} x WHERE ({theirs}) IN (SELECT {ours} FROM {rows} z))"
    first, *others = chosen
    agrees = [f"x.c{first} IN (SELECT {prefix}{first} FROM {rows} z)"]
    agrees += [f"{filled('x.c', i)} IN (SELECT {filled(prefix, i)} FROM {rows} z)" for i in others]
    within = [
        f"(x.c{i} IS NULL OR x.c{i} BETWEEN (SELECT min({prefix}{i}) FROM {rows} z)"
        f" AND (SELECT max({prefix}{i}) FROM {rows} z))"
        for i in plain
        if columns[i].name in indexed
    ]
    return (
        f"(SELECT * FROM {scan} x WHERE {all_of([*within, *agrees])} "
        f"UNION ALL SELECT * FROM {scan} x WHERE x.c{first} IS NULL AND EXISTS "
        f"(SELECT 1 FROM {rows} z WHERE z.{prefix}{first} IS NULL))"
    )


def net_moves(session: Session, table: Table, plan: TablePlan, gone: str, new: str, *, alone: bool) -> str:
    """The rows that a change added (`step` 1) or removed (-1) on balance, and which copy `nth` each is or was.

    :param alone: the slice holds no row but those of `new`.
    """
    spell, every = session.spell, range(len(table.stored))
    row, likeness = commas(f"x.c{i}" for i in every), spell.likeness(cells(table, "x.c"))
    both = f"(SELECT -1 AS step, {row} FROM {gone} x UNION ALL SELECT 1, {row} FROM {new} x)"
    bounds = bounds_of(session, table, plan, both, "c", every)
    counted, held = "SELECT f, step FROM _rb_moves", 1
    if not (alone and bounds and bounds.whole):
        indexed = session.rules(table).indexed if table.identity else ()
        found = near(spell, table, "_rb_moves", "c", every, indexed, bounds)
        counted, held = f"{counted} UNION ALL SELECT {likeness}, 0 FROM {found} x", 0
    moves, copies = "count(*) FILTER (WHERE step <> 0)", f"count(*) FILTER (WHERE step = {held})"
    # Most rows move once and have no copy. Only the others are sorted.
    several = (
        f"SELECT f, sum(step) AS net, {copies} AS held FROM ({counted}) x GROUP BY f "
        f"HAVING {moves} > 1 OR ({moves} = 1 AND {copies} <> greatest(sum(step), 0))"
    )
    placed = (
        f"SELECT x.step, {row}, s.net, s.held, row_number() OVER (PARTITION BY x.f) AS place "
        "FROM _rb_moves x JOIN _rb_several s ON s.f = x.f WHERE s.net * x.step > 0"
    )
    return (
        f"(WITH _rb_moves AS (SELECT {likeness} AS f, x.* FROM {both} x), _rb_several AS ({several}) "
        f"SELECT x.step, {row}, 1 AS nth FROM _rb_moves x "
        "WHERE NOT EXISTS (SELECT 1 FROM _rb_several s WHERE s.f = x.f) UNION ALL "
        f"SELECT x.step, {row}, held + CASE WHEN step = 1 THEN 1 - place ELSE place END "
        f"FROM ({placed}) x WHERE place <= net * step)"
    )


def _any_value(kind: str) -> str:
    return "0" * 32 if kind == "uuid" else "2000-01-01" if kind.startswith(("date", "timestamp")) else "0"
