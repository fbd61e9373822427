"""What the undo of one statement has to do, and whose writes are in its way. It only reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from airflow_rollback_provider.backends.rows.undo import conflict_problem
from airflow_rollback_provider.backends.warehouse.migrations import shapes
from airflow_rollback_provider.backends.warehouse.migrations.engine import Definitions
from airflow_rollback_provider.backends.warehouse.migrations.rows import Refill, Rows
from airflow_rollback_provider.backends.warehouse.migrations.shapes import KEPT, LATE, Address, Expects
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.migrations import Field, Shape, Shift
from airflow_rollback_provider.core.outcomes import Reason, TableOutcome, UndoOutcome

_OVERWRITABLE = {Reason.WOULD_DROP, Reason.UNSURE, Reason.KEY_MOVED, Reason.COUNT_MOVED, Reason.KEY_REPEATED}


@dataclass
class Task:
    """For a shift that renames nothing. `now` is the object as the undo found it."""

    engine: Definitions
    shift: Shift
    expects: Expects
    now: Shape | None
    successor: bool = False

    @cached_property
    def want(self) -> Shape | None:
        return shapes.wanted(self.shift, self.now, self.expects)

    @property
    def address(self) -> Address:
        return self.shift.new or self.shift.old

    @property
    def kind(self) -> str:
        shape = self.now or self.want
        return shape.kind if shape else ""

    @property
    def lost(self) -> list[Field]:
        return shapes.lacking(self.now, self.want) if self.now and self.want and not self.shift.whole else []

    @property
    def doomed(self) -> list[Field]:
        return shapes.lacking(self.want, self.now) if self.now and self.want and not self.shift.whole else []

    @cached_property
    def refill(self) -> Refill | None:
        lost, before = shapes.stored(self.lost), self.shift.before
        if not (lost and self.shift.kept and before and self.now):
            return None
        kept = Rows.at(self.engine, self.engine.in_store(self.shift.kept))
        changed = {column.name for column, _ in shapes.retyped(before, self.now)}
        shared = [c.name for c in shapes.stored(self.now.columns) if c.name in kept.names and c.name not in changed]
        if not shared:
            raise drifted(self.shift.label, ["none of its old columns is left"])
        return Refill.of(kept, lost, shared, before.key)

    @property
    def alterations(self) -> list[str] | None:
        """`None` if the table has to be made again."""
        assert self.now and self.want
        return self.engine.in_place(self.address, self.now, self.want)

    @cached_property
    def rebuilds(self) -> bool:
        if self.shift.whole or self.kind != "table":
            return False
        return self.alterations is None or bool(self.refill and not self.refill.unique)

    @property
    def drops_table(self) -> bool:
        return self.now is not None and self.kind == "table" and (self.shift.whole or self.rebuilds)

    def verify(self) -> None:
        engine, shift = self.engine, self.shift
        if changed := shapes.drift(shift, self.now, self.expects):
            raise drifted(shift.label, changed)
        if self.rebuilds and self.want and (why := unbuildable(self.want)):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"{shift.label} would have to be made again, and cannot be: {why}.",
                "Write the reverse migration by hand.",
            )
        if not shift.kept:
            return
        receipt = self.expects.get(KEPT)
        if not engine.exists(engine.in_store(shift.kept)):
            raise _damaged(shift, "is missing, or this role may not read it")
        if receipt and Rows.at(engine, engine.in_store(shift.kept)).tally(None if ":" in receipt else ()) != receipt:
            raise _damaged(shift, "does not match the count and digest in its receipt")

    def judge(self, place: Address, names: Mapping[str, str], *, overwrite: bool) -> UndoOutcome:
        """`place` and `names` are what the table and its doomed columns go by at the moment."""
        tally, found = TableOutcome(self.shift.label), dict[Reason, int]()
        if self.now and self.kind == "schema":
            found[Reason.DEPENDENT] = len(self.engine.contents(place))
        elif self.kind == "table":
            self._guard(place, found)
            found[Reason.UNSURE] = int(LATE in self.expects)
            tally = self._whole(place, tally, found) if self.shift.whole else self._columns(place, names, tally, found)
        elif self.shift.kept:  # a view has taken the table's name
            tally = replace(tally, restored=Rows.at(self.engine, self.engine.in_store(self.shift.kept)).count())
        forced = {reason: count for reason, count in found.items() if overwrite and reason in _OVERWRITABLE}
        conflicts = {reason.value: count for reason, count in found.items() if count and reason not in forced}
        tally = replace(tally, conflicts=conflicts, overwritten=sum(forced.values()))
        outcome = UndoOutcome(not conflicts, (tally,) if tally != TableOutcome(tally.label) else ())
        return replace(outcome, problem=self._problem(outcome, conflicts)) if conflicts else outcome

    def _guard(self, place: Address, found: dict[Reason, int]) -> None:
        """A policy that was added since could hide rows from the judgement and from the copy."""
        engine = self.engine
        if (self.drops_table or self.doomed or self.lost) and not engine.is_ours(place):
            engine.session.require_restorable(engine.table(place))
        broken = set(engine.casualties(place)) if self.drops_table else set()
        found[Reason.DEPENDENT] = len(broken if self.shift.whole else broken - set(self.shift.foregone))

    def _problem(self, outcome: UndoOutcome, conflicts: Mapping[str, int]) -> Problem:
        if Reason.UNSURE not in conflicts:
            return conflict_problem(outcome, "schema" if conflicts.keys() <= _OVERWRITABLE else "overwrite")
        return Problem(
            Code.CONFLICT.value,
            f"Someone wrote to {self.shift.label} just as the statement ran, so the kept copy may lack that write. "
            "Nothing was changed.",
            "Save it from the warehouse's history (`show` has the statement), and undo with --on-conflict overwrite.",
        )

    def _whole(self, place: Address, tally: TableOutcome, found: dict[Reason, int]) -> TableOutcome:
        engine, shift = self.engine, self.shift
        restored = Rows.at(engine, engine.in_store(shift.kept)).count() if shift.kept else 0
        if self.now is None:
            return replace(tally, restored=restored)
        live = Rows.at(engine, place)
        rows = live.count()
        gained, lost = live.against(self._ours, live.names) if self._ours else (rows, 0)
        # A row that someone deleted here would come back with the old table.
        found[Reason.WOULD_DROP] = max(gained, lost if shift.before or self.successor else 0)
        made_since = (facet for facet in self.now.facets if facet not in self.expects)
        found[Reason.DEPENDENT] += sum(shapes.sort_of(facet) == "referenced" for facet in made_since)
        return replace(tally, removed=rows - gained, restored=restored)

    def _columns(
        self, place: Address, names: Mapping[str, str], tally: TableOutcome, found: dict[Reason, int]
    ) -> TableOutcome:
        assert self.now and self.want
        doomed = [replace(one, name=names.get(one.name, one.name)) for one in shapes.stored(self.doomed)]
        recast = shapes.retyped(self.now, self.want)
        current = {column.name: column for column in self.now.columns}
        tightened = [one for one in self.want.columns if one.required and not current.get(one.name, one).required]
        unfilled = any(column.required and not column.default for column in self.lost)
        if not (doomed or recast or tightened or self.lost):
            return tally
        live = Rows.at(self.engine, place)
        if doomed:
            filled, hashed = f"NOT {live.blank(doomed)}", [*self.shift.by, *(column.name for column in doomed)]
            found[Reason.WOULD_DROP] = live.against(self._ours, hashed, filled)[0] if self._ours else live.count(filled)
        found[Reason.NOT_CASTABLE] = sum(live.unfit(column, old.type) for column, old in recast)
        found[Reason.CONSTRAINT] = sum(live.count(f"{live.value(column.name)} IS NULL") for column in tightened)
        if not self.refill:
            found[Reason.CONSTRAINT] += live.count() if unfilled else 0
            return tally
        there, gone, found[Reason.KEY_REPEATED], new = self.refill.compare(live)
        found[Reason.CONSTRAINT] += new if unfilled else 0
        found[Reason.KEY_MOVED if self.refill.keyed else Reason.COUNT_MOVED] = self.refill.astray(live, gone, new)
        return replace(tally, reverted=there)

    @cached_property
    def _ours(self) -> str:
        """With no record of them, every row counts as another writer's."""
        address = self.engine.in_store(self.shift.ours) if self.shift.ours else None
        exists = address is not None and self.engine.exists(address)
        return f"SELECT h, cnt FROM {self.engine.sql(address)} o" if address and exists else ""


def unbuildable(shape: Shape) -> str:
    return shape.special or next((f"its column {c.name} {c.special}" for c in shape.columns if c.special), "")


def drifted(label: str, what: list[str]) -> RollbackError:
    return RollbackError(
        Code.SCHEMA_DRIFT,
        f"{label} is not as the step left it: {', '.join(what[:4])}. Nothing was changed.",
        "Undo the later change first (--cascade does that for sagas), and undo again.",
    )


def taken(label: str, holder: str) -> RollbackError:
    return RollbackError(
        Code.SCHEMA_DRIFT,
        f"Someone made a new {label} while the undo had that name free. The rows that belong there are in {holder}.",
        "Rename the new table, undo again, and then move its rows over.",
    )


def _damaged(shift: Shift, why: str) -> RollbackError:
    return RollbackError(
        Code.SAVED_ROWS_DAMAGED,
        f"The kept copy of {shift.label} ({shift.kept}, in the store) {why}. Nothing was changed.",
        "Restore that table from the warehouse's history, and undo again.",
    )
