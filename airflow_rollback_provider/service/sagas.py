"""What people ask of sagas, besides an undo: run or rehearse one, keep it, and look after what they have saved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.backends.base import Finding
from airflow_rollback_provider.core.changes import Backfill, Batch, Limits, Parameters, Slice, SqlChange, Step, Target
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.lakes import Vacuumed
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.saga import DEFAULT_RETENTION_DAYS, Saga, SagaSpec, State, check_retention
from airflow_rollback_provider.service import retention, second_line, vacuuming
from airflow_rollback_provider.service.redoing import Redoing
from airflow_rollback_provider.service.rehearsing import rehearse_all
from airflow_rollback_provider.service.results import PruneResult, Rehearsal, Result, result_of
from airflow_rollback_provider.sql import is_migration


class SagaService(Redoing):
    retention_days: float = DEFAULT_RETENTION_DAYS

    def run(
        self,
        db: str | Target,
        sql: str | Sequence[str] | Backfill | Migration,
        writes: Sequence[Slice] = (),
        checks: Sequence[Check] = (),
        *,
        parameters: Parameters = None,
        pre_checks: Sequence[Check] = (),
        on_check_failure: str | None = None,
        owner: str | None = None,
        domain: str = "default",
        max_rows: int | None = None,
        lock_timeout: float | None = None,
        statement_timeout: float | None = None,
        max_bytes: int | None = None,
        batch: Batch | None = None,
        sole_writer: bool = False,
        dry_run: bool = False,
    ) -> Result:
        """Run one change as a saga of its own. A refusal is a result, with its `error`.

        If it needs a person, the saga is left `awaiting_approval`. Once approved, the same call makes the change.
        """
        target = _target(db)
        change: SqlChange | Backfill | Migration
        if isinstance(sql, Backfill):
            change = replace(sql, writes=(*sql.writes, *writes), parameters=sql.parameters or parameters)
        elif isinstance(sql, Migration) or (not writes and self.is_migration(target, sql, parameters)):
            change = sql if isinstance(sql, Migration) else Migration(sql)
            change = replace(change, parameters=change.parameters or parameters)
            if writes:
                raise RollbackError(
                    Code.BAD_ARGUMENT, "A migration takes no slices.", "Leave out writes: all that it writes is saved."
                )
        else:
            change = SqlChange(sql, tuple(writes), parameters)
        limits = Limits(max_rows, lock_timeout, statement_timeout, max_bytes)
        step = Step(
            "change", target, change, tuple(checks), tuple(pre_checks), limits, batch=batch, sole_writer=sole_writer
        )
        spec = SagaSpec(
            owner or self.journal.actor,
            domain,
            "run",
            on_check_failure=on_check_failure,
            retention_days=self.retention_days,
        )
        if not dry_run:
            return self.run_steps(spec, [step])
        tried = self._foresee(self.gate.resolved(spec), step)
        radius = self._tracer(target.url is None).of_plans(target, (report.plan for report in tried.steps))
        return replace(tried, downstream=radius)

    def rehearse(
        self,
        db: str | Target,
        migrations: Sequence[tuple[str, Migration]],
        *,
        lock_timeout: float | None = None,
        statement_timeout: float | None = None,
    ) -> list[Rehearsal]:
        """Apply named migrations in order and prove each one's undo. Nothing is kept, and no receipt is written."""
        source = self.targets.resolve(_target(db))
        with self.targets.open(source, Limits(None, lock_timeout, statement_timeout)) as backend:
            return rehearse_all(backend, migrations)

    def keep(self, saga_id: str, reason: str, *, db: str | None = None) -> Result:
        """Accept a held or partly undone saga as it stands."""
        require_reason(reason)
        saga, _ = self.look(saga_id, db=db)

        def allowed(now: Saga) -> bool:
            if now.state is not State.KEPT and not now.state.needs_person:
                raise RollbackError(
                    Code.WRONG_STATE,
                    f"Saga {now.id} is {now.state}, so there is nothing to accept.",
                    "Only a held or undo_incomplete saga can be kept.",
                )
            return now.state is not State.KEPT

        arguments = {"reason": self.journal.hide(reason)}
        self.journal.record(saga, Action.SAGA_KEPT, arguments, outcome=State.KEPT, only_if=allowed)
        return result_of(self.saga(saga.id))

    def prune(
        self,
        *,
        older_than_days: float | None = None,
        dry_run: bool = False,
        db: str | None = None,
        now: datetime | None = None,
    ) -> PruneResult:
        """Drop saved rows past their retention, or past `older_than_days`. Never those of an open saga."""
        check_retention(older_than_days or 0)
        self._supply(db)
        return retention.prune(self.journal, self.targets, now or datetime.now(UTC), older_than_days, dry_run)

    def vacuum(
        self, db: str | Target, table: str, retain_hours: float | None = None, *, dry_run: bool = False
    ) -> Vacuumed:
        """Clean up a Delta or Iceberg table. Raises if that would cut into a saga's recovery window."""
        return vacuuming.vacuum(self.journal, self.targets, _target(db), table, retain_hours, dry_run=dry_run)

    def diagnose(self, target: Target, tables: Sequence[str] = ()) -> list[Finding]:
        """Whether a database can be reached, can hold saved rows, and lets us change and restore the tables."""
        try:
            with self.targets.open(self.targets.resolve(target)) as backend:
                return [*backend.diagnose(tables), *second_line.findings(backend, tables, self.retention_days)]
        except RollbackError as error:
            return [Finding("connection", "", error.problem)]

    def is_migration(self, target: Target, text: str | Sequence[str], parameters: Parameters) -> bool:
        try:
            return is_migration(text, parameters, backend_for(self.targets.resolve(target).engine).dialect)
        except RollbackError:
            return False  # the step meets the same error, and records it

    def _supply(self, db: str | None) -> None:
        if db is not None:
            self.targets.supply(db, [])


def _target(db: str | Target) -> Target:
    return Target(url=db) if isinstance(db, str) else db


def require_reason(reason: str) -> None:
    if not reason.strip():
        raise RollbackError(Code.BAD_ARGUMENT, "Keeping a saga needs a reason.", "Say why, with --reason.")
