"""Undoes one DDL statement, by statements that each commit, in an order that a kill at any of them can resume.

What is to be dropped is first renamed aside, which stops its writers, and only then judged for the last time. Until
the journal says `undoing`, a new try puts those names back and starts again.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from airflow_rollback_provider.backends.warehouse.errors import Again
from airflow_rollback_provider.backends.warehouse.migrations import shapes
from airflow_rollback_provider.backends.warehouse.migrations.engine import Definitions
from airflow_rollback_provider.backends.warehouse.migrations.forward import keep, receipt
from airflow_rollback_provider.backends.warehouse.migrations.journal import CLEARED, OF_AN_UNDO, UNDOING, Journal
from airflow_rollback_provider.backends.warehouse.migrations.restoring import Restoring
from airflow_rollback_provider.backends.warehouse.migrations.rows import Rows
from airflow_rollback_provider.backends.warehouse.migrations.shapes import KEPT, Address, Expects
from airflow_rollback_provider.backends.warehouse.migrations.verdict import Task, drifted, taken
from airflow_rollback_provider.core.codec import dump, load
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Inverse, Shape, Shift
from airflow_rollback_provider.core.outcomes import UndoOutcome


@dataclass(frozen=True)
class Decision:
    """What the journal holds once the undo is sure to go ahead.

    :param name: starts the names of the tables that this undo keeps.
    :param aside: the name that each doomed column goes by, or under "" the table.
    :param tally: of what is doomed, as it was judged.
    """

    name: str
    now: Shape | None
    outcome: UndoOutcome
    aside: dict[str, str] = field(default_factory=dict)
    rebuilds: bool = False
    copied: bool = False
    tally: str = ""


@dataclass
class Reversal:
    """With no `name` it is a rehearsal, which has no other writers and keeps nothing for a redo.

    :param begin: is called before the first statement that changes anything, and stops it by raising.
    :param after: the object as it was read again.
    """

    engine: Definitions
    inverse: Inverse
    expects: Expects
    journal: Journal
    overwrite: bool = False
    name: str = ""
    begin: Callable[[], None] = lambda: None
    after: Shape | None = None

    @property
    def shift(self) -> Shift:
        return self.inverse.shifts[0]

    def foresee(self) -> UndoOutcome:
        if decided := self.journal.get(UNDOING):
            return load(Decision, json.loads(decided)).outcome
        shift = self.shift
        place = self._aside if self._aside and self.engine.exists(self._aside) else shift.new or shift.old
        now = self._read(place)
        names = {old: new for old, new in self._column_names.items() if now and f"column {new}" in shapes.marks(now)}
        if now and names:
            back = {new: old for old, new in names.items()}
            now = replace(now, columns=tuple(replace(one, name=back.get(one.name, one.name)) for one in now.columns))
        task = self._task(now)
        task.verify()
        return task.judge(place, names, overwrite=self.overwrite)

    def run(self) -> tuple[UndoOutcome, Inverse | None]:
        """Also returns what undoes this undo."""
        decision = self._resumed()
        if decision is None:
            try:
                decision = self._decide()
            except RollbackError:
                with suppress(RollbackError):  # or else the next try does
                    self.journal.clear(UNDOING, blindly=True)
                    self._put_back()
                raise
        if not decision.outcome.applied:
            self._put_back()
            return decision.outcome, None
        task = self._task(decision.now)
        self.engine.session.progress(f"Restoring {self.shift.label}")
        try:
            self._clear(task, decision)
        except RollbackError:
            with suppress(RollbackError):
                self._resumed()  # puts the names back, if nothing was dropped
            raise
        source = f"{decision.name}_built" if decision.rebuilds else self.shift.kept
        restoring = Restoring(task, self.journal, decision.rebuilds, source, self.name and decision.name)
        self.after, merged = restoring.run(lenient=self.overwrite)
        tables = tuple(replace(table, merged=merged) for table in decision.outcome.tables)
        notes = (f"{self.shift.label} was made again: {self.engine.loses_in_a_rebuild}.",) * decision.rebuilds
        outcome = replace(decision.outcome, tables=tables, notes=notes)
        return outcome, self._redo(task, decision, self.after) if self.name else None

    def tidy(self) -> None:
        """Once the undo has committed."""
        decision = load(Decision, json.loads(self.journal.get(UNDOING) or "null"))
        self.engine.discard([f"{decision.name}_built"] if decision and decision.rebuilds else [])

    def _resumed(self) -> Decision | None:
        """If nothing has been dropped yet, others may have written since, so it starts again."""
        if decided := self.journal.get(UNDOING):
            decision = load(Decision, json.loads(decided))
            if self.journal.get(CLEARED) or self._has_started(decision):
                return decision
            self.journal.clear(*OF_AN_UNDO)
        self._put_back()
        return None

    def _has_started(self, decision: Decision) -> bool:
        shift, aside = self.shift, decision.aside
        address = shift.new or shift.old
        now = self._read((*address[:2], aside[""]) if "" in aside else address)
        if aside:
            return not (now and all(f"column {name}" in shapes.marks(now) for old, name in aside.items() if old))
        texts = [shape.facets.get("text") for shape in (decision.now, shift.before) if shape]
        if now and now.kind == "view" and now.facets.get("text") not in texts:
            raise drifted(shift.label, ["its definition"])
        return bool(shapes.differences(decision.now, now))

    def _decide(self) -> Decision:
        engine, shift = self.engine, self.shift
        task = self._task(self._read(shift.new or shift.old))
        task.verify()
        name = self.name or f"{self.inverse.token}_undo"
        decision = Decision(name, task.now, task.judge(task.address, {}, overwrite=self.overwrite))
        if not decision.outcome.applied:
            return decision
        if self.name and task.drops_table and engine.is_streamed(task.address):
            raise RollbackError(
                Code.LOCKED,
                f"Rows are being streamed into {shift.label}, which the undo has to drop. Nothing was changed.",
                "Stop the stream, wait for the table's buffer to empty, and undo again.",
            )
        self.begin()
        place, aside = task.address, self._set_aside(task)
        if aside and self.name:
            place = (*place[:2], aside.get("", place[2]))
            tally = self._tally(task, aside)
            decision = replace(decision, outcome=task.judge(place, aside, overwrite=self.overwrite), tally=tally)
            if not decision.outcome.applied:
                return decision
            decision = replace(decision, copied=self._copy(task, place, aside, decision))
        if task.rebuilds:
            Restoring.build(task, engine.in_store(f"{name}_built"), Rows.at(engine, place))
        decision = replace(decision, aside=aside, rebuilds=task.rebuilds)
        self.journal.put(UNDOING, json.dumps(dump(decision)))
        return decision

    def _set_aside(self, task: Task) -> dict[str, str]:
        engine, address = self.engine, task.address
        if task.kind != "table" or task.now is None:
            return {}
        if not task.drops_table:
            names = {column.name: self._column_names[column.name] for column in task.doomed}
            return {
                old: new if self.name and engine.try_to([engine.rename_column(address, old, new)]) else old
                for old, new in names.items()
            }
        is_safe = bool(self.name) and not engine.expires_if_renamed(address)
        moved = is_safe and engine.try_to([engine.rename("table", address, self._aside)])
        return {"": (self._aside if moved else address)[2]}

    def _copy(self, task: Task, place: Address, aside: dict[str, str], decision: Decision) -> bool:
        """Keep what is about to be dropped, unless it is only empty columns."""
        assert task.now is not None
        has_values = task.shift.ours or any(table.overwritten for table in decision.outcome.tables)
        if not (task.shift.whole or (task.doomed and (has_values or any(one.default for one in task.doomed)))):
            return False
        engine, name = self.engine, f"{decision.name}_kept"
        keep(engine, name, place, task.now)
        back = [(new, old) for old, new in aside.items() if old and old != new]
        engine.run([engine.rename_column(engine.in_store(name), *names) for names in back])
        return True

    def _put_back(self) -> None:
        engine, shift = self.engine, self.shift
        if not (self.name and shift.new and len(shift.new) == 3):
            return
        if engine.exists(self._aside):
            if engine.exists(shift.new):
                raise taken(shift.label, engine.label(self._aside))
            engine.run([engine.rename("table", self._aside, shift.new)])
        elif self._column_names:
            now = shapes.marks(engine.read(shift.new, access=False))
            moved = [(new, old) for old, new in self._column_names.items() if f"column {new}" in now]
            engine.run([engine.rename_column(shift.new, *names) for names in moved])

    def _tally(self, task: Task, aside: dict[str, str]) -> str:
        live = Rows.at(self.engine, (*task.address[:2], aside.get("", task.address[2])))
        if "" in aside:
            return live.tally()
        doomed = [replace(one, name=aside[one.name]) for one in shapes.stored(task.doomed)]
        return live.tally([one.name for one in doomed], f"NOT {live.blank(doomed)}")

    def _clear(self, task: Task, decision: Decision) -> None:
        """A rename may have been refused, and does not stop a transaction that was open, so it looks once more."""
        engine, address, aside = self.engine, task.address, decision.aside
        if not aside or self.journal.get(CLEARED):
            return
        place = (*address[:2], aside.get("", address[2]))
        if "" in aside:
            drops = [engine.drop(place)] if engine.exists(place) else []
        else:
            now = shapes.marks(engine.read(address, access=False))
            drops = [engine.drop_column(address, name) for name in aside.values() if f"column {name}" in now]
        is_whole = len(drops) == len(aside)
        if is_whole and place != address and engine.exists(address):
            raise taken(task.shift.label, engine.label(place))
        if is_whole and decision.tally and self._tally(task, aside) != decision.tally:
            raise Again(Code.LOCKED, f"Others kept writing to {task.shift.label}.", "Pause them, and undo again.")
        engine.run(drops)
        if "" in aside:
            self.journal.put(CLEARED)

    def _redo(self, task: Task, decision: Decision, after: Shape | None) -> Inverse | None:
        engine, shift = self.engine, self.shift
        if not shapes.differences(decision.now, after) and not (shift.whole and after):
            return None
        redo = Shift(
            shift.label, shift.new if decision.now else (), shift.old, decision.now, shift.whole and bool(after)
        )
        if shift.kept and (shift.whole or task.refill):
            kept, redo = Rows.at(engine, engine.in_store(shift.kept)), replace(redo, ours=f"{decision.name}_ours")
            names, filled = kept.names, list[str]()
            if task.refill:
                redo = replace(redo, by=tuple(task.refill.by))
                lost = [one for one in (after.columns if after else ()) if one in task.refill.lost]
                names, filled = [*redo.by, *(one.name for one in lost)], [f"NOT {kept.blank(lost)}"]
            kept.remember(engine.in_store(f"{decision.name}_ours"), names, *filled)
        expects = shapes.expectations(redo, after)
        if decision.copied and decision.now:
            redo = replace(redo, kept=f"{decision.name}_kept")
            expects[KEPT] = receipt(Rows.at(engine, engine.in_store(f"{decision.name}_kept")), decision.now)
        redo = replace(redo, foreseen=tuple(shapes.differences(decision.now, after)))
        return Inverse(expects, shifts=(redo,), token=decision.name, successor=True)

    def _task(self, now: Shape | None) -> Task:
        return Task(self.engine, self.shift, self.expects, now, self.inverse.successor)

    def _read(self, address: Address) -> Shape | None:
        return self.engine.read(address, access=bool(self.name)) if address else None

    @property
    def _aside(self) -> Address:
        address = self.shift.new
        return (*address[:2], self.engine.spell.stored_name(f"_rb_{self.inverse.token}")) if len(address) == 3 else ()

    @property
    def _column_names(self) -> dict[str, str]:
        """A name aside for each column that the statement added."""
        old = shapes.marks(self.shift.before)
        added = sorted(f.partition(" ")[2] for f in self.expects if shapes.sort_of(f) == "column" and f not in old)
        return {name: f"{self._aside[2]}_{i}" for i, name in enumerate(added)}
