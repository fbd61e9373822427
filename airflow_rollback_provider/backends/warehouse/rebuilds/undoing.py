"""Undoes a rebuild piece by piece, once all the pieces have been judged: each table's rows, then each shift.

DDL commits by itself, so each piece leaves a record of its own, and a later try goes on with those that have none.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.rows.undo import conflict_problem
from airflow_rollback_provider.backends.warehouse import committing, leases, store
from airflow_rollback_provider.backends.warehouse.attempts import persist
from airflow_rollback_provider.backends.warehouse.errors import Again, Stopped
from airflow_rollback_provider.backends.warehouse.migrations.journal import CLEARED, DONE, Journal
from airflow_rollback_provider.backends.warehouse.migrations.reversal import Decision, Reversal
from airflow_rollback_provider.backends.warehouse.migrations.settings import unheard
from airflow_rollback_provider.backends.warehouse.migrations.shapes import Address
from airflow_rollback_provider.backends.warehouse.migrations.verdict import Task
from airflow_rollback_provider.backends.warehouse.session import Guard, Warehouse
from airflow_rollback_provider.backends.warehouse.undo import Undo
from airflow_rollback_provider.core.codec import dump, load
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Inverse, Shape, Shift
from airflow_rollback_provider.core.outcomes import Reason, UndoOutcome
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan

_NOT_COMPILING = {Code.BAD_SQL, Code.NO_TABLE, Code.NO_COLUMN, Code.STATEMENT_FAILED}
_UNCHANGED = (", so nothing was changed", " Nothing was changed.")
_PART_WAY = " The undo stopped part-way, and goes on from there when it is run again."


def run_undo(session: Warehouse, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
    plan = request.plan
    labels = dict.fromkeys([*plan.labels, *(plan.schema.objects if plan.schema else ())])

    def work() -> UndoOutcome | None:
        with leases.holding(session, request.key, [(label, None) for label in labels]) as lease:
            if store.read_marker(session, request.key):
                return None
            session.forget()
            undoing = Undoing(session, request)
            try:
                outcome = undoing.run(lease, lambda: sealed(UndoOutcome(applied=False)))
            except RollbackError as error:
                error.message = undoing.truthful(error.message)
                raise
            if outcome.problem:
                message = undoing.truthful(outcome.problem.message)
                return replace(outcome, problem=replace(outcome.problem, message=message))
            sealed(outcome)
            if session.commit(request.key, request.attempt, [lease.guard]) != request.attempt:
                return None
            return replace(outcome, jobs=tuple(session.jobs))

    with unheard(session):
        return persist(session, work)


@dataclass
class Replacing(Reversal):
    """Keeps nothing for a reapply. What it drops is copied only where that may hold others' writes.

    :param doubtful: others may have written while the tool ran.
    """

    doubtful: bool = False

    def has_begun(self) -> bool:
        """If it has dropped nothing yet, what an earlier try set aside gets its name back."""
        return self._resumed() is not None

    def _copy(self, task: Task, place: Address, aside: dict[str, str], decision: Decision) -> bool:
        theirs = self.doubtful or any(table.overwritten for table in decision.outcome.tables)
        return theirs and super()._copy(task, place, aside, decision)

    def _clear(self, task: Task, decision: Decision) -> None:
        super()._clear(task, decision)
        if task.kind == "view" and task.want and task.want.kind == "table" and not self.journal.get(CLEARED):
            if (now := self._read(task.address)) and now.kind == "view":
                self.engine.run([self.engine.drop(task.address, "view")])
            self.journal.put(CLEARED)

    def _redo(self, task: Task, decision: Decision, after: Shape | None) -> Inverse | None:
        return None


class Undoing:
    """`skip` is taken for `stop`: half of a rebuild is of no use."""

    def __init__(self, session: Warehouse, request: UndoRequest) -> None:
        assert request.plan.schema is not None
        self._session, self._engine, self._request = session, session.definitions(), request
        self._overwrite = request.on_conflict == "overwrite"
        self._schema, self._token = request.plan.schema, request.plan.schema.inverse.token
        shifts = list(enumerate(self._schema.inverse.shifts))
        self._schemas = [shift for _, shift in shifts if len(shift.new) == 2]
        self._done: list[UndoOutcome] = []
        self._rows: dict[int, TablePlan] = {}
        self._judged: dict[int, tuple[Undo, UndoOutcome]] = {}
        self._reversals: list[Replacing] = []
        self._changed = self._announced = False
        for number, table in enumerate(request.plan.written):
            if done := Journal(session, self._key(number)).get(DONE):
                self._done.append(load(UndoOutcome, json.loads(done)))
            else:
                self._rows[number] = table
        for reversal in (self._reversal(number, shift) for number, shift in shifts if len(shift.new) != 2):
            if done := reversal.journal.get(DONE):
                self._done.append(load(UndoOutcome, json.loads(done)))
            else:
                self._reversals.append(reversal)

    def judge(self) -> UndoOutcome:
        """What the undo would come to. It only reads."""
        outcomes = [reversal.foresee() for reversal in self._reversals]
        for number, table in self._rows.items():
            own = replace(
                self._request,
                plan=UndoPlan((table,), "window"),
                attempt=f"{self._token}_{self._request.attempt}_u{number}",
                pending=table.rows,
                on_conflict="overwrite" if self._overwrite else "stop",
            )
            undo = Undo(self._session, own)
            undo.verify_saved_rows()
            self._judged[number] = (undo, undo.judge())
        return self._sum([*self._done, *(outcome for _, outcome in self._judged.values()), *outcomes])

    def run(self, lease: leases.Lease, announce: Callable[[], None]) -> UndoOutcome:
        """`announce` is called before anything is changed."""

        def begin() -> None:
            if self._session.value(lease.guard.count):
                raise lease.guard.error
            if not self._announced:
                announce()
            self._announced = True

        self._engine.noting = True
        for reversal in self._reversals:
            reversal.begin = begin
        # One that was cut off comes first, so that no conflict elsewhere leaves its table missing.
        for reversal in [one for one in self._reversals if one.has_begun()]:
            self._changed = True
            begin()
            with self._deferring(reversal, []):
                if not (outcome := self._shift_back(reversal)).applied:
                    return outcome
        if not (outcome := self.judge()).applied:
            return outcome
        begin()
        for number in self._rows:
            self._rows_back(number, lease)
        while waiting := list(self._reversals):
            errors: list[RollbackError] = []
            for reversal in waiting:
                with self._deferring(reversal, errors):
                    if not (outcome := self._shift_back(reversal)).applied:
                        return outcome
            if len(errors) == len(waiting):
                raise errors[0]
        return self._sum([*self._done, *map(self._drop_schema, self._schemas)])

    def truthful(self, message: str) -> str:
        """What a piece says of itself may not be so of the whole."""
        if not (self._done or self._changed):
            return message
        return message.replace(_UNCHANGED[0], "").replace(_UNCHANGED[1], "") + _PART_WAY

    @contextmanager
    def _deferring(self, reversal: Replacing, errors: list[RollbackError]) -> Iterator[None]:
        """A view may read another through one that the plan does not know, and compile only once that is back."""
        try:
            yield
        except RollbackError as error:
            before = reversal.shift.before
            if not (before and before.kind == "view" and error.code in _NOT_COMPILING) or isinstance(error, Stopped):
                raise
            errors.append(error)

    def _key(self, number: int) -> str:
        return f"{self._token}_rows{number}"

    def _reversal(self, number: int, shift: Shift) -> Replacing:
        token = f"{self._token}_{number}"
        return Replacing(
            self._engine,
            Inverse(shifts=(shift,), token=token),
            shift.expects,
            Journal(self._session, token),
            self._overwrite,
            f"{token}_undo",
            doubtful=bool(self._request.plan.objections),
        )

    def _rows_back(self, number: int, lease: leases.Lease) -> None:
        session, (undo, outcome), key = self._session, self._judged[number], self._key(number)
        session.progress(f"Restoring the rows of {self._rows[number].label}")
        patches, attempt = undo.patches(), self._request.attempt
        if any(table.overwritten for table in outcome.tables) and (saved := patches[0].plan.saved):
            outcome = self._with_copy(outcome, self._rows[number].label, saved)
        committing.require_unaltered(session, patches)
        first: list[str | Guard] = [*session.spell.turn(undo.reversals[0].subject.store), lease.guard]
        record = store.marker_insert(session.spell, f"{key} {DONE}", session.spell.literal(json.dumps(dump(outcome))))
        if committing.commit(session, key, attempt, patches, first=first, then=[record], undoes=True) != attempt:
            raise Again(Code.LOCKED, "Another process was undoing the same step.", "Try again.")
        self._done.append(outcome)

    def _shift_back(self, reversal: Replacing) -> UndoOutcome:
        outcome, _ = reversal.run()
        if outcome.applied:
            kept = f"{reversal.name}_kept"
            if self._engine.exists(self._engine.in_store(kept)):
                outcome = self._with_copy(outcome, reversal.shift.label, kept)
            reversal.journal.put(DONE, json.dumps(dump(outcome)))
            reversal.tidy()
            self._done.append(outcome)
            self._reversals.remove(reversal)
        return outcome

    def _drop_schema(self, shift: Shift) -> UndoOutcome:
        engine = self._engine
        if not engine.exists(shift.new):
            return UndoOutcome(applied=True)
        if not engine.is_empty(shift.new):
            return UndoOutcome(True, notes=(f"The schema {shift.label} stays, since others have put something there.",))
        engine.run([engine.drop_schema(shift.new)])
        if engine.exists(shift.new):
            raise RollbackError(Code.UNCONFIRMED, f"Read again, {shift.label} was still there.", "Undo again.")
        return UndoOutcome(applied=True)

    def _with_copy(self, outcome: UndoOutcome, label: str, name: str) -> UndoOutcome:
        place = ".".join(self._engine.in_store(name)[1:])
        return replace(outcome, notes=(*outcome.notes, f"What it replaced in {label} is in {place}, until `prune`."))

    def _sum(self, outcomes: Sequence[UndoOutcome]) -> UndoOutcome:
        tables = tuple(table for outcome in outcomes for table in outcome.tables)
        notes = dict.fromkeys([*self._schema.notes, *(note for outcome in outcomes for note in outcome.notes)])
        total = UndoOutcome(all(outcome.applied for outcome in outcomes), tables)
        if total.applied:
            return replace(total, notes=tuple(notes))
        firm = self._overwrite or any(Reason.DEPENDENT in table.conflicts for table in tables)
        return replace(total, problem=conflict_problem(total, "overwrite" if firm else "schema"))
