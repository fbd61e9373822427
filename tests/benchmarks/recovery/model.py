"""What the promises say that the tables should hold, in plain Python. It uses nothing of the product.

Unlike a database, it follows each row through edits of its key, and knows who wrote what.
"""

from __future__ import annotations

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field

KEYED, KEYLESS = "orders", "visits"
TYPES = {"id": "integer", "day": "integer", "amount": "integer", "status": "text", "note": "text", "extra": "integer"}
COPIES = "copies"
"""Beside its cells, a row has the number of times that the table holds it."""
BYSTANDER = 1
"""The one row of day 0, which no step writes."""
OURS, THEIRS = 100_000, 1_000_000
"""Every value that is written is new, and shows who made it up: a number by its size, and text by its prefix."""


def is_ours(value) -> bool:
    return value.startswith("ours") if isinstance(value, str) else value is not None and OURS <= value < THEIRS


@dataclass
class Table:
    """`rows` are under the id that each was born with."""

    columns: list[str]
    rows: dict[int, dict]

    def seen(self) -> Seen:
        return Seen(frozenset(self.columns), {row["id"]: [dict(row)] for row in self.rows.values()})


@dataclass
class Seen:
    """A table as a reader finds it: the different rows under each id."""

    columns: frozenset[str]
    rows: dict[int, list[dict]]

    def differences(self, other: Seen) -> set[int]:
        return {id for id in {*self.rows, *other.rows} if self.rows.get(id) != other.rows.get(id)}


@dataclass
class Applied:
    """A step that took effect."""

    name: str
    table: str
    before: Table
    after: Table


@dataclass
class Write:
    """What another writer did to a row, less what they have since written over. `cells` is `None` for a delete."""

    table: str
    row: int
    cells: dict | None


@dataclass
class Undone:
    """One step's undo, in which the other writer wins each clash.

    :param disguised: the clashes that no reader could tell from a delete and an unrelated insert.
    :param doubtful: no clash may be there, and the documented rules still allow a conflict.
    """

    step: Applied
    clashes: set[int] = field(default_factory=set)
    disguised: set[int] = field(default_factory=set)
    doubtful: bool = False
    tables: dict[str, Table] = field(default_factory=dict)


class Model:
    def __init__(self, tables: dict[str, Table]) -> None:
        self.tables = tables
        self.steps: list[Applied] = []
        self.writes: list[Write] = []
        self.ids: dict[tuple[str, int], list[int]] = defaultdict(list)
        """Every id that a row has had, oldest first."""
        self.gone: dict[tuple[str, int], dict] = {}
        """The rows that a step deleted, as they were."""
        self._note_ids()

    def seen(self) -> dict[str, Seen]:
        return seen(self.tables)

    def apply(self, name: str, table: str, after: Table) -> None:
        before = self.tables[table]
        self.steps.append(Applied(name, table, before, after))
        self.gone |= {(table, row): cells for row, cells in before.rows.items() if row not in after.rows}
        self.tables[table] = deepcopy(after)
        self._note_ids()

    def write(self, write: Write) -> None:
        table = self.tables[write.table]
        whole = write.cells is None or write.row not in table.rows
        for earlier in self.writes:
            if (earlier.table, earlier.row) == (write.table, write.row):
                kept = {} if whole or not earlier.cells else earlier.cells
                earlier.cells = {name: value for name, value in kept.items() if name not in write.cells}
        if write.cells is None:
            del table.rows[write.row]
        else:
            table.rows.setdefault(write.row, dict.fromkeys(table.columns)).update(write.cells)
        self.writes = [each for each in (*self.writes, write) if each.cells != {}]
        self._note_ids()

    def unwind(self) -> list[Undone]:
        """The undo of every step, last first."""
        tables, undos = self.tables, []
        for step in reversed(self.steps):
            undos.append(undo := Undone(step, tables=deepcopy(tables)))
            tables = undo.tables
            (_undo_rows if step.before.columns == step.after.columns else _undo_columns)(undo, tables[step.table])
        return undos

    def _note_ids(self) -> None:
        for name, table in self.tables.items():
            for row, cells in table.rows.items():
                if cells["id"] not in self.ids[name, row]:
                    self.ids[name, row].append(cells["id"])


def seen(tables: dict[str, Table]) -> dict[str, Seen]:
    return {name: table.seen() for name, table in tables.items()}


def _undo_rows(undo: Undone, table: Table) -> None:
    step, keyless = undo.step, undo.step.table == KEYLESS
    for row in {*step.before.rows, *step.after.rows}:
        before, after, now = step.before.rows.get(row), step.after.rows.get(row), table.rows.get(row)
        if before == after:
            continue
        ours = [name for name in before if before[name] != after[name]] if before and after else []
        inserted = before is None or ours == [COPIES]
        undo.doubtful |= (inserted and now is None) or (keyless and now != after)
        if now == after:
            table.rows.pop(row, None)
            table.rows |= {row: dict(before)} if before else {}
        elif now == before or (inserted and now is None):
            continue
        elif ours and now and not inserted and all(now[name] in (before[name], after[name]) for name in ("id", *ours)):
            now.update({name: before[name] for name in ours})
        else:
            undo.clashes.add(row)
            if inserted and now["day"] != after["day"] and (keyless or now["id"] != after["id"]):
                undo.disguised.add(row)


def _undo_columns(undo: Undone, table: Table) -> None:
    before, after = undo.step.before, undo.step.after
    table.columns = before.columns
    for row, now in table.rows.items():
        for added in set(after.columns) - set(before.columns):
            if now.pop(added) is not None:
                undo.clashes.add(row)
        for dropped in set(before.columns) - set(after.columns):
            old = before.rows.get(row)
            if old and old[dropped] is not None and old["id"] != now["id"]:
                undo.clashes.add(row)
                if now | {"id": old["id"]} != after.rows[row]:
                    undo.disguised.add(row)
            now[dropped] = old and old[dropped]
