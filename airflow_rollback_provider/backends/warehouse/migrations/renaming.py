"""Undoes a rename or a swap. No row is at risk, and it is one statement, or one for each column."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from airflow_rollback_provider.backends.warehouse.migrations import shapes
from airflow_rollback_provider.backends.warehouse.migrations.engine import Definitions
from airflow_rollback_provider.backends.warehouse.migrations.journal import UNDOING, Journal
from airflow_rollback_provider.backends.warehouse.migrations.reversal import Reversal
from airflow_rollback_provider.backends.warehouse.migrations.verdict import drifted
from airflow_rollback_provider.core.codec import dump, load
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Inverse, Shape, Shift
from airflow_rollback_provider.core.outcomes import UndoOutcome


def renames_back(engine: Definitions, shifts: tuple[Shift, ...]) -> list[str]:
    shift = shifts[0]
    assert shift.before is not None
    if len(shifts) > 1:
        return [f"ALTER TABLE {engine.sql(shift.new)} SWAP WITH {engine.sql(shift.old)}"]
    if shift.renamed:
        return [engine.rename_column(shift.new, new, old) for new, old in shift.renamed.items()]
    return [engine.rename(shift.before.kind, shift.new, shift.old)]


@dataclass
class Renaming(Reversal):
    def foresee(self) -> UndoOutcome:
        if not self.journal.get(UNDOING):
            self._verified()
        return UndoOutcome(applied=True)

    def run(self) -> tuple[UndoOutcome, Inverse | None]:
        engine, shifts = self.engine, self.inverse.shifts
        if not self.journal.get(UNDOING):
            found = self._verified()
            self.begin()
            self.journal.put(UNDOING, json.dumps(dump(found)))
        found = load(tuple[Shape, ...], json.loads(self.journal.get(UNDOING) or ""))
        engine.run(self._left(found[0]))
        if self._left(found[0]) or not self._read(self.shift.old):
            raise RollbackError(
                Code.UNCONFIRMED, f"Read again, {self.shift.label} did not have its old names.", "Undo again."
            )
        redo = tuple(
            Shift(one.label, one.new, one.old, now, renamed={old: new for new, old in one.renamed.items()})
            for one, now in zip(shifts, found, strict=True)
        )
        return UndoOutcome(applied=True), Inverse({shapes.RAN: "yes"}, shifts=redo, token=self.name)

    def tidy(self) -> None:
        pass

    def _verified(self) -> tuple[Shape, ...]:
        shift, swaps = self.shift, len(self.inverse.shifts) > 1
        found = [self._read(one.new) for one in self.inverse.shifts]
        if not found[0] or not found[-1]:
            raise drifted(shift.label, ["it is gone"])
        names = {column.name for column in found[0].columns}
        if not names >= shift.renamed.keys() or names & (set(shift.renamed.values()) - shift.renamed.keys()):
            raise drifted(shift.label, ["the names of its columns"])
        if swaps and shift.before and shift.before.made and shift.before.made == found[-1].made:
            raise drifted(shift.label, ["it has been swapped again"])
        if not swaps and shift.old != shift.new and self._read(shift.old):
            raise drifted(shift.label, ["another object has its old name"])
        return tuple(shape for shape in found if shape)

    def _left(self, found: Shape) -> list[str]:
        """The statements that have not run yet."""
        shifts, now = self.inverse.shifts, self._read(self.shift.new)
        if now is None:
            return []
        if self.shift.renamed:
            names = {column.name for column in now.columns}
            left = {new: old for new, old in self.shift.renamed.items() if new in names and new != old}
            return renames_back(self.engine, (replace(self.shift, renamed=left),)) if left else []
        is_left, is_taken = now.made == found.made, len(shifts) == 1 and self._read(self.shift.old)
        if is_left and is_taken:
            raise drifted(self.shift.label, ["another object has its old name"])
        is_left |= len(shifts) == 1 and not is_taken
        return renames_back(self.engine, shifts) if is_left else []

    def _read(self, address: shapes.Address) -> Shape | None:
        return self.engine.read(address, access=False)


def reversal_of(
    engine: Definitions,
    inverse: Inverse,
    expects: shapes.Expects,
    journal: Journal,
    overwrite: bool = False,
    name: str = "",
    begin: Callable[[], None] = lambda: None,
) -> Reversal:
    kind = Renaming if inverse.shifts[0].renames else Reversal
    return kind(engine, inverse, expects, journal, overwrite, name, begin)
