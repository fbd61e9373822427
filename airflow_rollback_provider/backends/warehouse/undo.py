"""Runs an undo: judge, make a patch, and commit it under the same guards as a change."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.rows.undo import damaged, ruled, tallied, unreached
from airflow_rollback_provider.backends.rows.verdicts import IN_CONFLICT
from airflow_rollback_provider.backends.warehouse import committing, leases, patch, store, verdicts
from airflow_rollback_provider.backends.warehouse.attempts import persist
from airflow_rollback_provider.backends.warehouse.patch import CHANGED, Patch
from airflow_rollback_provider.backends.warehouse.reach import reach_of
from airflow_rollback_provider.backends.warehouse.recording import with_census
from airflow_rollback_provider.backends.warehouse.reversal import Reversal
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.spelling import count_where
from airflow_rollback_provider.backends.warehouse.subject import map_subject
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outcomes import TableOutcome, UndoOutcome
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan


class Undo:
    """In a dry run, `tables` stand for those that undos before this one would have written, by label."""

    def __init__(
        self, session: Warehouse, request: UndoRequest, tables: Mapping[str, WarehouseTable] | None = None
    ) -> None:
        self._session = session
        self._request = request
        self.reversals = [
            Reversal(session, map_subject(session, plan, request.volatile, (tables or {}).get(plan.label)), request)
            for plan in request.plan.written
        ]
        for reversal in self.reversals:
            reversal.subject.with_settled = request.with_settled

    def verify_saved_rows(self) -> None:
        self._session.progress("Verifying the saved rows")
        written = self._request.plan.written
        if sum(map(self._pending, written)) != self._request.pending:
            raise damaged(written[0], "are not marked as the ledger says")

    def judge(self) -> UndoOutcome:
        """What the undo would do. It is `applied` if the conflict mode lets it go ahead."""
        self._session.progress("Comparing before, after and now")
        judged = [self._judge(reversal) for reversal in self.reversals]
        notes = [note for reversal in self.reversals for note in reversal.subject.notes]
        outcome = UndoOutcome(applied=True, tables=tuple(table for table, _ in judged), notes=tuple(notes))
        return ruled(outcome, self._request, sum(accepted for _, accepted in judged))

    def patches(self) -> list[Patch]:
        return [self._patch(reversal, f"{self._request.attempt}_{i}") for i, reversal in enumerate(self.reversals)]

    def settling(self) -> list[str]:
        """After an undo that leaves conflicts."""
        return [
            f"UPDATE {reversal.subject.store} SET undone = TRUE "
            f"WHERE {CHANGED} AND rid IN (SELECT rid FROM {reversal.work} w WHERE NOT ({IN_CONFLICT}))"
            for reversal in self.reversals
        ]

    def _pending(self, plan: TablePlan) -> int:
        spell = self._session.spell
        figures = f"{patch.digest(spell, plan.columns)}, {count_where('NOT undone')}"
        try:
            ((digest, pending),) = self._session.query(
                f"SELECT {figures} FROM {spell.stored(plan.saved or '')} s WHERE {CHANGED}"
            )
        except RollbackError as error:
            if error.code is Code.NO_TABLE:
                raise damaged(plan, "are missing, or this role may not read them") from None
            if error.code not in {Code.BAD_SQL, Code.NO_COLUMN, Code.STATEMENT_FAILED}:
                raise
            raise damaged(plan, f"cannot be read ({error.message.rstrip('.')})") from None
        if digest != plan.digest:
            raise damaged(plan, "do not match the count and digest in their receipt")
        return int(pending)

    def _judge(self, reversal: Reversal) -> tuple[TableOutcome, int]:
        """Also returns how many overwritten conflicts need no write."""
        session, subject, statements = self._session, reversal.subject, list[str]()
        reversal.reach = reach_of(session, subject.table, subject.key, subject.saved(), subject.added)
        judged, vanished = reversal.judge(statements), False
        if subject.plan.inserted:
            ((vanished,),) = session.run([*statements, f"SELECT COUNT(*) FROM {judged} j WHERE {verdicts.VANISHED}"])
            statements = []
        work = reversal.decide(statements, vanished=bool(vanished))
        kinds = "op, verdict, act IS NOT NULL AS acts, forced, merged"
        rows = session.run([*statements, f"SELECT {kinds}, COUNT(*) FROM {work} w GROUP BY 1, 2, 3, 4, 5"])
        return tallied(subject.plan.label, rows), unreached(subject.plan, rows)

    def _patch(self, reversal: Reversal, name: str) -> Patch:
        session, subject, statements = self._session, reversal.subject, list[str]()
        table, plan = subject.table, subject.plan
        redo = replace(
            table.outline(None if subject.altered else plan.where),
            key=plan.key,
            volatile=tuple(table.stored[i].name for i in sorted(subject.volatile)),
            declared=plan.declared,
            saved=session.spell.stored_name(name),
        )
        rows = reversal.patch(statements)
        return patch.measured(session, statements, table, with_census(session, table, redo), rows, reversal.reach)


def run_undo(session: Warehouse, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
    plan = request.plan

    def work() -> UndoOutcome | None:
        with leases.holding(session, request.key, [(table.label, table.where) for table in plan.written]) as lease:
            if store.read_marker(session, request.key):
                return None
            undo = Undo(session, request)
            undo.verify_saved_rows()
            outcome = undo.judge()
            if not outcome.applied:
                return outcome
            patches = undo.patches()
            committing.require_committable(session, patches)
            outcome = replace(outcome, redo=UndoPlan(tuple(one.plan for one in patches), plan.attribution))
            sealed(outcome)
            committing.require_unaltered(session, patches)
            session.progress("Writing the undo, and confirming it by reading again")
            turns = [turn for reversal in undo.reversals for turn in session.spell.turn(reversal.subject.store)]
            then = undo.settling() if outcome.spares_rows else []
            then = [*then, *(session.loads_again(request.repeats, request.key) if request.repeats else ())]
            session.jobs.clear()
            winner = committing.commit(
                session, request.key, request.attempt, patches, first=[*turns, lease.guard], then=then, undoes=True
            )
            return replace(outcome, jobs=tuple(session.jobs)) if winner == request.attempt else None

    return persist(session, work)
