"""The transactions around an undo and around its dry run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.rows.attempts import persist
from airflow_rollback_provider.backends.rows.markers import commit_with_marker, read_marker
from airflow_rollback_provider.backends.rows.session import Beyond, Contention, Session, Violation
from airflow_rollback_provider.backends.rows.subject import find_table
from airflow_rollback_provider.backends.rows.undo import Undo
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.outcomes import Reason, TableOutcome, UndoOutcome
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.tables import Table


class UndoTransactions:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._watched: dict[str, Table] = {}
        self._violations = 0

    def undo(self, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
        session = self._session
        slices = [(find_table(session, plan), plan.where) for plan in request.plan.written]

        def work(fenced: bool) -> UndoOutcome | None:
            tables = [*(table for table, _ in slices), *self._watched.values()]
            with session.holding(slices), session.transaction(tables, fenced=fenced):
                if read_marker(session, request.key):
                    return None
                undo, outcome = self._run(request)
                if outcome.applied:
                    outcome = undo.seal(outcome, may_mirror=request.repeats is None)
                    sealed(outcome)
                    commit_with_marker(session, request.key, request.attempt)
                return outcome

        return persist(session, work, self._widen)

    def rehearse(
        self, requests: Sequence[UndoRequest], migration: Callable[[UndoRequest], UndoOutcome]
    ) -> list[UndoOutcome]:
        """`migration` undoes one in the open transaction."""
        session = self._session

        def work(fenced: bool) -> list[UndoOutcome]:
            found = [session.find(plan.sql) for request in requests for plan in request.plan.written]
            tables = [table for table in found if table and not table.is_view]
            watched = [table for known in self._watched.values() if (table := session.find(known.sql))]
            outcomes: list[UndoOutcome] = []
            with session.transaction([*tables, *watched], fenced=fenced):
                for request in requests:
                    outcomes.append(
                        migration(request) if request.plan.schema else self._rehearse(request, requests, outcomes)
                    )
                    if not outcomes[-1].lets_earlier_go(request.on_conflict) or self._violations > 1:
                        break
            return outcomes

        return persist(session, work, self._widen)

    def foresee(self, request: UndoRequest, whole: UndoPlan) -> UndoOutcome | None:
        """Only the table that is cut into ranges is compared: any other may hold the writes of later batches."""
        session, plan = self._session, request.plan
        assert plan.batch is not None
        own = tuple(table for table in plan.written if table.label == plan.batch.table)
        with session.transaction():
            if read_marker(session, request.key):
                return None
            if not own:
                return UndoOutcome(applied=True)
            undo = Undo(session, request)
            undo.verify_saved_rows()
            if own != plan.written:
                undo = Undo(session, replace(request, plan=replace(plan, tables=own)))
            uniques = undo.program.subjects[0].rules.uniques
            changed = {name for table in whole.written if table.label == plan.batch.table for name in table.changed}
            passing = {Reason.UNIQUE} if any(changed.intersection(unique.columns) for unique in uniques) else set()
            passing |= {Reason.REFERENCED, Reason.PARENT_GONE} if len(whole.written) > 1 else set()
            outcome = undo.judge(passing)
        (table,) = outcome.tables
        if passing.isdisjoint(table.conflicts):
            return outcome
        left = {reason: rows for reason, rows in table.conflicts.items() if reason not in passing}
        problem = outcome.problem if left else None
        return replace(outcome, applied=not problem, problem=problem, tables=(replace(table, conflicts=left),))

    def prove(self, plan: UndoPlan) -> None:
        """Try the undo of the open transaction's change, and raise if it could not run.

        A trigger that rewrites restored rows is let through: naming its columns as volatile gets past it.
        """
        session = self._session
        if not plan.batch:
            session.progress("Trying the undo")
        while True:
            try:
                with session.aside():
                    undo = Undo(session, UndoRequest(plan, "", "", plan.rows), list(self._watched.values()))
                    problem = undo.judge().problem
                    if problem is None:
                        undo.write()
                        return
            except Beyond as beyond:
                self._widen(beyond)
                continue
            except RollbackError as error:
                if error.transient:
                    raise
                if error.code is Code.UNCONFIRMED and undo.program.has_triggers:
                    return
                problem = error.problem
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"The change was not kept, because a trial of its undo failed. {problem.message}",
                "A constraint, cascade or trigger forbids putting the old rows back. Lift it while the change may "
                "need undoing, or give the slice a key that the change leaves alone.",
            )

    def _rehearse(
        self, request: UndoRequest, requests: Sequence[UndoRequest], before: list[UndoOutcome]
    ) -> UndoOutcome:
        done = [earlier for earlier, outcome in zip(requests, before, strict=False) if outcome.complete]
        request = request.after(zip(requests, before, strict=False))
        try:
            undo, outcome = self._run(request, rehearsed=done)
            if outcome.applied:
                undo.mark_settled(outcome)
        except Contention:
            raise
        except RollbackError as error:
            return UndoOutcome(applied=False, problem=error.problem)
        return outcome

    def _run(self, request: UndoRequest, rehearsed: Sequence[UndoRequest] = ()) -> tuple[Undo, UndoOutcome]:
        watched = [table for known in self._watched.values() if (table := self._session.find(known.sql))]
        undo = Undo(self._session, request, watched)
        undo.verify_saved_rows()
        outcome = undo.judge()
        earlier = {table.label for other in rehearsed for table in other.plan.written}
        children = {key.child.label for subject in undo.program.subjects for key in subject.rules.incoming}
        # Some engines see a child's removal only after its commit, which a dry run never reaches.
        if not outcome.applied or (self._session.keys_see_old_rows and earlier & children):
            return undo, outcome
        try:
            undo.write()
        except Violation as violation:
            self._violations += 1
            if self._violations == 1:
                # The row in the way may be newer than our snapshot. Judged again, it becomes a conflict of its own.
                raise Contention from None
            return undo, refused(outcome, violation)
        return undo, outcome

    def _widen(self, beyond: Beyond) -> None:
        self._watched |= {table.label: table for table in beyond.tables}


def refused(outcome: UndoOutcome, violation: Violation) -> UndoOutcome:
    problem = Problem(
        Code.CONFLICT.value,
        f"The undo would break a constraint, so nothing was changed. {violation.message}",
        "Settle the rows that are in the way, or relax the constraint, and undo again.",
    )
    unknown = TableOutcome(", ".join(table.label for table in outcome.tables), conflicts={Reason.CONSTRAINT.value: 1})
    return UndoOutcome(applied=False, tables=(unknown,), problem=problem, notes=outcome.notes)
