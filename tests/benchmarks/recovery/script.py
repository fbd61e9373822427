"""Draws an episode's tables, steps and foreign writes. Each is both SQL and an effect on the model."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from random import Random

from airflow_rollback_provider.core.changes import Backfill, Slice, SqlChange
from airflow_rollback_provider.core.migrations import Migration
from tests.benchmarks.recovery.model import BYSTANDER, COPIES, KEYED, KEYLESS, OURS, THEIRS, TYPES, Model, Table, Write

DAYS = (1, 2, 3, 4)
EMPTY_DAY = 5
ROWS_A_DAY = 6
STEPS = {"update": 5, "delete": 3, "replace": 4, "append": 4, "merge": 2, "migration": 2, "file": 2, "mail": 2}
WRITES = {
    "insert": 6,
    "edit": 9,
    "delete": 4,
    "reuse_key": 1,
    "put_back": 1,
    "same_value": 0.5,
    "move": 0.5,
    "rekey": 1,
}
AIMED = 0.3
"""The share of foreign edits and deletes that are aimed at a row that the saga wrote. The rest fall anywhere."""


@dataclass(frozen=True)
class Planned:
    """A step. One that works outside the database has only a name and a kind."""

    name: str
    kind: str
    table: str | None = None
    change: SqlChange | Backfill | Migration | None = None
    after: Table | None = None


def values(columns, rows) -> str:
    def literal(name, value):
        return f"CAST(NULL AS {TYPES[name]})" if value is None else repr(value)

    tuples = [
        f"({', '.join(literal(name, row[name]) for name in columns)})" for row in rows for _ in range(row[COPIES])
    ]
    return f"VALUES {', '.join(tuples)}"


class Script:
    def __init__(self, random: Random) -> None:
        self._random, self._ids, self._numbers = random, count(BYSTANDER + 1), count(1)
        self._migrations = ["add", "drop"]
        self.model = Model({name: self._table(name) for name in (KEYED, KEYLESS)})

    def step(self, kind: str | None = None) -> Planned:
        """It is not applied to the model, since it may never take effect."""
        random, number = self._random, next(self._numbers)
        kind = kind or self._draw(STEPS)
        name = f"{kind}_{number}"
        if kind in ("file", "mail"):
            return Planned(name, kind)
        if kind == "migration" and not self._migrations:
            return self.step("update")
        table = KEYED if kind in ("merge", "migration") or random.random() < 0.7 else KEYLESS
        after = deepcopy(self.model.tables[table])
        day = random.choice([*DAYS, *[EMPTY_DAY] * 4 * (kind == "append")])
        if kind == "migration":
            change = self._migrate(after)
        elif kind in ("update", "delete"):
            change = self._statement(kind, table, after, day, number)
        elif kind == "append" and table == KEYLESS and day != EMPTY_DAY:
            change = self._load_twice(after, day)
        else:
            change = self._backfill(kind, table, after, day, number)
        return Planned(name, kind, table, change, after)

    def foreign_write(self) -> str:
        """Applies it to the model, and returns its SQL."""
        random, model = self._random, self.model
        name = KEYED if random.random() < 0.7 else KEYLESS
        table, kind, number = model.tables[name], self._draw(WRITES), next(self._numbers)
        free = [row for row in self._free(name) if kind == "reuse_key" or (name, row) in model.gone]
        if kind == "put_back" and free and random.random() < 0.5:
            row = random.choice(free)
            return self._insert(name, row, model.gone[name, row] | {"id": model.ids[name, row][-1]})
        if kind == "reuse_key" and free and name == KEYED:
            row = random.choice(free)
            return self._insert(name, row, self._their_row(model.ids[name, row][-1], number))
        written = [
            (row, step)
            for step in model.steps
            for row, cells in step.after.rows.items()
            if step.table == name and row in table.rows and row != BYSTANDER and cells != step.before.rows.get(row)
        ]
        others = [row for row in table.rows if row != BYSTANDER]
        if kind in ("insert", "reuse_key") or not others:
            return self._insert(name, id := next(self._ids), self._their_row(id, number))
        aimed = written and (kind in ("put_back", "same_value") or random.random() < AIMED)
        row, step = random.choice(written) if aimed else (random.choice(others), None)
        column = random.choice([column for column in table.columns if column not in ("id", "day")])
        if kind == "delete":
            sql = f"DELETE FROM {name} WHERE id = {table.rows[row]['id']}"
            model.write(Write(name, row, None))
            return sql
        if kind == "rekey":
            return self.edit(name, row, "id", next(self._ids))
        if kind == "move":
            return self.edit(name, row, "day", random.choice([day for day in DAYS if day != table.rows[row]["day"]]))
        if step and kind in ("put_back", "same_value"):
            source = step.before if kind == "put_back" else step.after
            if (value := source.rows.get(row, {}).get(column)) is not None:
                return self.edit(name, row, column, value)
        return self.edit(name, row, column, THEIRS + number if TYPES[column] == "integer" else f"theirs-{number}")

    def edit(self, name: str, row: int, column: str, value) -> str:
        sql = f"UPDATE {name} SET {column} = {value!r} WHERE id = {self.model.tables[name].rows[row]['id']}"
        self.model.write(Write(name, row, {column: value}))
        return sql

    def _draw(self, weights: dict) -> str:
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _table(self, name: str) -> Table:
        rows = {}
        for id, day in [(BYSTANDER, 0), *((next(self._ids), day) for day in DAYS for _ in range(ROWS_A_DAY))]:
            note = None if self._random.random() < 0.2 else f"note-{id}"
            copies = 2 if name == KEYLESS and self._random.random() < 0.2 else 1
            rows[id] = {"id": id, "day": day, "amount": id * 10, "status": "old", "note": note, COPIES: copies}
        return Table(["id", "day", "amount", "status", "note"], rows)

    def _free(self, name: str) -> list[int]:
        """The rows that have been deleted, whose keys can be used again."""
        return [row for table, row in self.model.ids if table == name and row not in self.model.tables[name].rows]

    def _their_row(self, id: int, number: int) -> dict:
        day = self._random.choice([*DAYS, EMPTY_DAY])
        return {"id": id, "day": day, "amount": THEIRS + number, "status": f"theirs-{number}", COPIES: 1}

    def _insert(self, name: str, row: int, cells: dict) -> str:
        table = self.model.tables[name]
        known = {column: cells[column] for column in (*table.columns, COPIES) if cells.get(column) is not None}
        self.model.write(Write(name, row, known))
        return f"INSERT INTO {name} ({', '.join(table.columns)}) {values(table.columns, [table.rows[row]])}"

    def _migrate(self, after: Table) -> Migration:
        which = self._migrations.pop(self._random.randrange(len(self._migrations)))
        after.columns = [*after.columns, "extra"] if which == "add" else [c for c in after.columns if c != "note"]
        after.rows = {row: {c: cells.get(c) for c in (*after.columns, COPIES)} for row, cells in after.rows.items()}
        return Migration(f"ALTER TABLE {KEYED} {'ADD COLUMN extra integer' if which == 'add' else 'DROP COLUMN note'}")

    def _statement(self, kind: str, table: str, after: Table, day: int, number: int) -> SqlChange:
        random = self._random
        every, base = random.choice((1, 2, 3)), OURS + 1000 * number
        columns = random.choice((["amount"], ["status"], ["amount", "status"]))
        for row, cells in list(after.rows.items()):
            if cells["day"] == day and cells["id"] % every == 0:
                new = {"amount": base + cells["id"], "status": f"ours-{number}"}
                cells.update({column: new[column] for column in columns})
                if kind == "delete":
                    del after.rows[row]
        sets = {"amount": f"amount = {base} + id", "status": f"status = 'ours-{number}'"}
        verb = f"DELETE FROM {table}" if kind == "delete" else f"UPDATE {table} SET {', '.join(map(sets.get, columns))}"
        writes = [Slice(table, f"day = {day}")] if random.random() < 0.5 else []
        return SqlChange(f"{verb} WHERE day = {day}{f' AND id % {every} = 0' * (every > 1)}", writes)

    def _load_twice(self, after: Table, day: int) -> SqlChange:
        for cells in after.rows.values():
            cells[COPIES] *= 2 if cells["day"] == day else 1
        return SqlChange(f"INSERT INTO {KEYLESS} SELECT * FROM {KEYLESS} WHERE day = {day}")

    def _backfill(self, mode: str, table: str, after: Table, day: int, number: int) -> Backfill:
        random, base, loaded = self._random, OURS + 1000 * number, {}
        for row, cells in list(after.rows.items()):
            if cells["day"] != day or mode == "append":
                continue
            if (fate := random.random()) < 0.8:
                loaded[row] = cells | ({"amount": base + cells["id"]} if fate < 0.5 else {})
            elif mode == "replace":
                del after.rows[row]
        again = {row: self.model.ids[table, row][-1] for row in self._free(table) if random.random() < 0.3}
        fresh = [next(self._ids) for _ in range(random.randint(1, 3))]
        for row, id in (again | {id: id for id in fresh}).items():
            cells = {"id": id, "day": day, "amount": base + id, "status": f"ours-{number}", COPIES: 1}
            loaded[row] = dict.fromkeys(after.columns) | cells
        after.rows |= loaded
        select = f"SELECT * FROM ({values(after.columns, loaded.values())}) AS landed ({', '.join(after.columns)})"
        return Backfill(Slice(table, f"day = {day}"), select, mode)
