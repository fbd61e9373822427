"""Tells our own values from other writers' in the tables and columns that an undo would drop.

The saved table has a hash `h` of each of our rows there, and how many have it. Where the migration gave every row one
value, a single hash with no count stands for that, and no row is read.
"""

from __future__ import annotations

from dataclasses import replace

from airflow_rollback_provider.backends.migrations.engine import Move
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import Cell, Spelling, all_of, commas, constant_default
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Doomed
from airflow_rollback_provider.core.tables import Table


def remember(session: Session, move: Move, name: str) -> Doomed | None:
    table, spell = move.after, session.spell
    if table is None:
        return None
    columns = tuple(column.name for column in table.stored if column.name not in move.columns.values())
    whole = move.before is None
    if not columns and not whole:
        return None
    doomed = Doomed(table.sql, table.label, columns, tuple(n for n in table.key if n not in columns), whole)
    hashes = _hashes(spell, table, doomed)
    rows = f"SELECT h, k, count(*) AS n FROM {hashes} x WHERE filled GROUP BY h, k"
    if not whole and move.uniform:
        first = replace(table, sql=f"(SELECT * FROM {spell.rows_of(table)} LIMIT 1) one", partitioned=True)
        rows = (
            f"SELECT alone AS h, '' AS k, CAST(NULL AS bigint) AS n FROM {_hashes(spell, first, doomed)} x WHERE filled"
        )
    if not session.value(f"SELECT 1 FROM ({rows}) y LIMIT 1"):
        return doomed
    session.execute(f"CREATE TABLE {spell.saved(name)} AS {rows}")
    session.make_private(spell.saved(name))
    return replace(doomed, saved=name)


def foreign_rows(session: Session, doomed: Doomed) -> str:
    """A query for how many rows others have written there."""
    spell, table = session.spell, session.table(doomed.table)
    session.require_all_rows(table)
    hashes = _hashes(spell, table, doomed)
    if doomed.saved is None:
        return f"SELECT count(*) FROM {hashes} x WHERE filled"
    saved = spell.saved(doomed.saved)
    if session.find(saved) is None:
        raise RollbackError(
            Code.SAVED_ROWS_DAMAGED,
            f"The record of our own rows in {doomed.label} (_rollback.{doomed.saved}) is missing. Nothing was changed.",
            "Restore that table from a backup, and undo again.",
        )
    others = f"alone NOT IN (SELECT h FROM {saved} WHERE n IS NULL)"
    now = f"SELECT h, count(*) AS n FROM {hashes} x WHERE filled AND {others} GROUP BY h"
    gain = "coalesce(x.n, 0) - coalesce(s.n, 0)"
    gained, lost = (f"coalesce(sum(greatest({sign}({gain}), 0)), 0)" for sign in "+-")
    count = gained
    if doomed.key and not doomed.whole:
        count += f" + (SELECT count(*) FROM {hashes} y WHERE NOT filled AND k IN (SELECT k FROM {saved}))"
    elif doomed.successor:
        count = f"greatest({gained}, {lost})"
    return f"SELECT {count} FROM ({now}) x FULL JOIN {saved} s ON s.h = x.h"


def _hashes(spell: Spelling, table: Table, doomed: Doomed) -> str:
    """Of each row's cells there: `h` with its key `k`, and `alone` without. `filled`: not only NULLs and defaults."""
    own = [Cell(column, spell.read(column)) for column in map(table.column, doomed.columns)]
    key = [Cell(column, spell.read(column)) for column in table.stored if column.name in doomed.key]
    key.sort(key=lambda cell: cell.column.name)
    blank = all_of(
        f"({value} IS NOT DISTINCT FROM NULL OR {spell.same(column, value, constant_default(column))})"
        for column, value in own
    )
    hashed = (("h", [*key, *own]), ("k", key), ("alone", own))
    hashes = commas(f"left({spell.fingerprint(row)}, 32) AS {name}" for name, row in hashed)
    return f"(SELECT {hashes}, {'TRUE' if doomed.whole else f'NOT {blank}'} AS filled FROM {spell.rows_of(table)})"
