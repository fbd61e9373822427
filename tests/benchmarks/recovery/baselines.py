"""What people do today, on the same engine, from the same tables as the saga and the other writers left them.

Each is spared what it can be. It starts at once and is never killed. It touches only the tables or the days in which a
step took effect, takes each copy just before the first such step, and is given the inverse of every migration.
"""

from __future__ import annotations

from contextlib import closing

from tests.benchmarks.recovery.model import TYPES, Applied, Model, Table
from tests.benchmarks.recovery.sites import Site, Watch

BASELINES = ("snapshot", "delete", "reload")


def recover(method: str, site: Site, model: Model) -> Watch:
    copies: dict[str, Table] = {}
    statements: list[str] = []
    for name, now in model.tables.items():
        if not (steps := [step for step in model.steps if step.table == name and step.before != step.after]):
            continue
        first = steps[0].before
        statements += [f"ALTER TABLE {name} DROP COLUMN {c}" for c in now.columns if c not in first.columns]
        dropped = [c for c in first.columns if c not in now.columns]
        statements += [f"ALTER TABLE {name} ADD COLUMN {c} {TYPES[c]}" for c in dropped]
        columns, days = ", ".join(first.columns), _days(steps)
        if method == "snapshot":
            copies[f"{name}_copy"] = first
            statements += [f"TRUNCATE {name}", f"INSERT INTO {name} ({columns}) SELECT {columns} FROM {name}_copy"]
            continue
        statements += [f"DELETE FROM {name} WHERE day = {day}" for day in days]
        if method == "reload":
            copies[f"{name}_copy"] = Table(first.columns, _partitions(first, days))
            statements += [
                f"UPDATE {name} SET {c} = copy.{c} FROM {name}_copy AS copy WHERE copy.id = {name}.id" for c in dropped
            ]
            statements += [
                f"INSERT INTO {name} ({columns}) SELECT {columns} FROM {name}_copy "
                f"WHERE day = {day} AND id NOT IN (SELECT id FROM {name})"
                for day in days
            ]
    site.load(model.tables | copies)
    with site.watching(watch := Watch()), closing(site.place.connect()) as connection:
        for statement in ("BEGIN", *statements):
            connection.execute(statement)
        site.before_commit()
        connection.execute("COMMIT")
    return watch


def _days(steps: list[Applied]) -> dict[int, Table]:
    """The days that were written, each with the table as it was before its first write."""
    days: dict[int, Table] = {}
    for step in steps:
        for one, other in ((step.before, step.after), (step.after, step.before)):
            for row, cells in one.rows.items():
                if one.columns == other.columns and cells != other.rows.get(row):
                    days.setdefault(cells["day"], step.before)
    return days


def _partitions(first: Table, days: dict[int, Table]) -> dict[int, dict]:
    rows = dict(first.rows)
    for day, table in days.items():
        rows = {row: cells for row, cells in rows.items() if cells["day"] != day}
        rows |= {row: first.rows.get(row, {"note": None}) | now for row, now in table.rows.items() if now["day"] == day}
    return rows
