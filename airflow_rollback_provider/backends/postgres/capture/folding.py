"""Folds a log of row versions into what each row was before the tool's writes, and after them.

Within a transaction, entries can be out of order, since a user's trigger may write before ours has fired. So there the
versions that were made and removed cancel out. Transactions that wrote one row are in order, since each held its lock.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import any_of, commas, equal
from airflow_rollback_provider.core.tables import Table


class Folded(NamedTuple):
    """`unsure` has the keys `k<n>` of rows where the tool wrote over an edit that was made to its own earlier write."""

    gone: str
    new: str
    unsure: str | None = None


def net(session: Session, versions: str, within: str = "f") -> Folded:
    """The versions that were removed (`step` is -1) more often than made, and the reverse. `f` stands for a row."""
    place = f"row_number() OVER (PARTITION BY {within}, step ORDER BY at DESC)"
    ranked = f"SELECT *, {place} AS place, sum(step) OVER (PARTITION BY {within}) AS net FROM {versions}"
    left = session.temp(f"SELECT * FROM ({ranked}) x WHERE place <= net * step")
    session.execute(f"ANALYZE {left}")
    return Folded(*(f"(SELECT * FROM {left} WHERE step = {step})" for step in (-1, 1)))


def by_key(session: Session, table: Table, versions: str, key: Sequence[int], loose: Sequence[int]) -> Folded | None:
    """`None` if nobody wrote a row between two of the tool's writes to it. `loose` columns raise no doubt."""
    spell, every = session.spell, range(len(table.stored))
    gone, new, _ = net(session, versions, "tx, f")
    keys = commas(f"coalesce(g.c{i}, n.c{i})" for i in key)
    events = session.temp(
        f"SELECT dense_rank() OVER (ORDER BY {keys}) AS id, "
        f"row_number() OVER (PARTITION BY {keys} ORDER BY coalesce(g.at, n.at)) AS nth, "
        f"n.r0, g.f AS was, n.f AS became, {commas(f'g.c{i} AS b{i}, n.c{i} AS a{i}' for i in every)} "
        f"FROM {gone} g FULL JOIN {new} n ON g.tx = n.tx AND {equal('g.c', 'n.c', key)}"
    )
    session.execute([f"CREATE INDEX ON {events} (id, nth)", *spell.analyze(events, ["id", "nth", "was", "became"])])
    previous = "p.id = e.id AND p.nth = e.nth - 1"
    # Where someone else deleted or inserted the row, its history starts again.
    broken = session.temp(
        "SELECT e.id, coalesce(max(e.nth) FILTER (WHERE (p.became IS NULL) <> (e.was IS NULL)), 1) AS first "
        f"FROM {events} e JOIN {events} p ON {previous} WHERE p.became IS DISTINCT FROM e.was GROUP BY 1"
    )
    if not session.count(broken):
        return None

    def differs(i: int, left: str, right: str) -> str:
        return f"NOT {spell.same(table.stored[i], f'{left}{i}', f'{right}{i}')}"

    marks = commas(
        f"({i}, e.was IS NULL OR e.became IS NULL OR {differs(i, 'e.b', 'e.a')}, {differs(i, 'p.a', 'e.b')})"
        for i in every
    )
    each_cell = (
        "SELECT e.id, e.nth, first, i, ours, theirs AND e.nth > first AS theirs, "
        "max(e.nth) FILTER (WHERE ours) OVER (PARTITION BY e.id, i) AS last "
        f"FROM {broken} b JOIN {events} e ON e.id = b.id AND e.nth >= first LEFT JOIN {events} p ON {previous}, "
        f"LATERAL (VALUES {marks}) m(i, ours, theirs)"
    )
    # A cell goes back to what the tool found after the last edit by others, from what it last wrote there.
    spans = (
        "SELECT id, i, first, coalesce(max(last), first) AS last, min(nth) FILTER (WHERE ours) AS earliest, "
        "coalesce(max(nth) FILTER (WHERE theirs AND nth <= last), first) AS start "
        f"FROM ({each_cell}) x GROUP BY id, i, first"
    )
    excused = any_of(f"i = {i}" for i in loose)
    picks = session.temp(
        "SELECT id, first, array_agg(start ORDER BY i) AS b, array_agg(last ORDER BY i) AS a, "
        f"first > 1 OR bool_or(earliest < start AND NOT {excused}) AS unsure FROM ({spans}) x GROUP BY id, first"
    )
    final = f"NOT EXISTS (SELECT 1 FROM {events} l WHERE l.id = e.id AND l.nth = e.nth + 1)"

    def rows(side: str, which: str) -> str:
        values = commas(
            f"CASE WHEN p.id IS NULL THEN e.{side}{i} ELSE "
            f"(SELECT v.{side}{i} FROM {events} v WHERE v.id = p.id AND v.nth = p.{side}[{i + 1}]) END AS c{i}"
            for i in every
        )
        return session.temp(f"SELECT e.r0, {values} FROM {events} e LEFT JOIN {picks} p ON p.id = e.id WHERE {which}")

    names = commas(f"coalesce(e.b{i}, e.a{i}) AS k{i}" for i in key)
    return Folded(
        rows("b", "e.nth = coalesce(p.first, 1) AND e.was IS NOT NULL"),
        rows("a", f"{final} AND e.became IS NOT NULL"),
        session.temp(f"SELECT {names} FROM {events} e JOIN {picks} p ON p.id = e.id AND e.nth = 1 WHERE p.unsure"),
    )
