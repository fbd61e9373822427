"""What people ask of sagas: run one, undo it, keep it, take the undo back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.backends.base import Finding
from airflow_rollback_provider.core.changes import (
    Backfill,
    Batch,
    Limits,
    Parameters,
    Slice,
    SqlChange,
    Step,
    Target,
    one_of,
)
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.downstream import Refresh
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.lakes import Vacuumed
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.plans import MOST_RULINGS, UNDO_MODES, Rulings
from airflow_rollback_provider.core.saga import (
    DEFAULT_RETENTION_DAYS,
    Saga,
    SagaSpec,
    State,
    check_retention,
)
from airflow_rollback_provider.service import retention, second_line, vacuuming
from airflow_rollback_provider.service.assets import ran_through_airflow
from airflow_rollback_provider.service.batching import Pace
from airflow_rollback_provider.service.commanding import Commanding
from airflow_rollback_provider.service.family import descendants
from airflow_rollback_provider.service.lineage import built_on
from airflow_rollback_provider.service.reapplying import (
    Redo,
    intent_of_reapply,
    reapply_step,
    redos_of,
    standing_reapplies,
)
from airflow_rollback_provider.service.refreshing import Refresher, with_children
from airflow_rollback_provider.service.rehearsing import rehearse_all
from airflow_rollback_provider.service.results import PruneResult, Rehearsal, Result, StepReport, result_of
from airflow_rollback_provider.service.undo_requests import UndoOptions
from airflow_rollback_provider.sql import is_migration


def _unagreed(queue: Sequence[Saga], agreed: Sequence[str] | None) -> Problem | None:
    if agreed is None or not (more := [other.id for other in queue[:-1] if other.id not in set(agreed)]):
        return None
    return Problem(
        Code.WRONG_STATE.value,
        f"The cascade would also undo saga {', '.join(more)}, which was not agreed to. Nothing was changed.",
        "Look at the undo again, and name every later saga that is to go with it.",
    )


class SagaService(Commanding):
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
        target = Target(url=db) if isinstance(db, str) else db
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
        source = self.targets.resolve(Target(url=db) if isinstance(db, str) else db)
        with self.targets.open(source, Limits(None, lock_timeout, statement_timeout)) as backend:
            return rehearse_all(backend, migrations)

    def undo(
        self,
        saga_id: str,
        on_conflict: str = "stop",
        dry_run: bool = False,
        *,
        cascade: bool = False,
        db: str | None = None,
        volatile: Sequence[str] = (),
        reason: str = "",
        rulings: Rulings | None = None,
        later: Sequence[str] | None = None,
    ) -> Result:
        """Undo a saga for a person. With `cascade`, the sagas that built on it go first.

        :param db: a URL with the credentials that the ledger does not keep.
        :param volatile: columns that triggers rewrite, beyond those that the slices named.
        :param rulings: single conflicts to keep or to overwrite. `on_conflict` decides the others.
        :param later: the only sagas that `cascade` may undo.
        """
        one_of("on_conflict", on_conflict, UNDO_MODES)
        if rulings and on_conflict == "skip":
            raise RollbackError(
                Code.BAD_ARGUMENT,
                "Rulings on single rows cannot be combined with skip.",
                "Use stop, keep or overwrite for the other conflicts.",
            )
        options = UndoOptions(on_conflict, tuple(volatile), reason=reason, rulings=rulings or Rulings())
        result = self._undo_with_later(saga_id, options, dry_run, cascade, db, later)
        ids = [str(each.saga_id) for each in (*result.cascaded, result)]
        if dry_run:
            unasked = "the undo could not be tried" * (result.error is not None and not result.steps)
            return replace(result, downstream=self.blast_radius(*ids, unasked=unasked))
        return replace(result, refreshed=self._announce_at_once(ids))

    def announce(self, saga_ids: Iterable[str]) -> tuple[Refresh, ...]:
        """Send the asset events that are due for the sagas' undos or reapplies, each once. Never raises."""
        if self.assets is None or not self.asset_events:
            return ()
        due: list[str] = []
        for saga_id in saga_ids:
            with suppress(RollbackError):  # a sweep finds it
                due += (
                    saga.id
                    for saga in with_children(self.journal, self.saga(saga_id))
                    if self.inside_airflow or ran_through_airflow(saga)
                )
        return tuple(Refresher(self.journal, self.assets).announce(due))

    def _announce_at_once(self, saga_ids: Iterable[str]) -> tuple[Refresh, ...]:
        """A task does it itself, once it knows that it will succeed."""
        return self.announce(saga_ids) if self.assets and self.assets.at_once else ()

    def _undo_with_later(
        self,
        saga_id: str,
        options: UndoOptions,
        dry_run: bool = False,
        cascade: bool = False,
        db: str | None = None,
        agreed: Sequence[str] | None = None,
    ) -> Result:
        saga = self.saga(saga_id)
        try:
            saga = self.refresh(saga.id, db=db)
            later = [self.refresh(other.id) for other in built_on(self.journal, saga, transitive=cascade)]
        except RollbackError as error:
            return replace(result_of(self.saga(saga.id), error.problem), would_be=saga.state if dry_run else None)
        later = [other for other in later if other.live]
        queue = [*(later if cascade else []), saga]
        named = tuple(dict.fromkeys(other.id for other in later))
        problem = _unagreed(queue, agreed) or self._strange_rulings(queue, options)
        if options.rulings and not problem:
            options = replace(options, vouched=self._vouched(queue, options.rulings))
            problem = None if dry_run else self._unruled(queue, options)
        if problem:
            refused = result_of(self.saga(saga.id), problem)
            return replace(refused, would_be=saga.state if dry_run else None, later=named)
        if dry_run:
            *cascaded, result = self._foresee_undos(queue, options)
        else:
            cascaded = []
            for other in queue[:-1]:
                if all(done.state and done.state.undone for done in cascaded):
                    cascaded.append(self._undo(other, options))
            cleared = all(done.state and done.state.undone for done in cascaded)
            result = self._undo(saga, options) if cleared else Result(saga.id, saga.state)
        stuck = next((done for done in cascaded if done.error), None)
        if stuck and stuck.error:
            message = f"The later saga {stuck.saga_id} must be undone first, and was not. {stuck.error.message}"
            result = replace(result, error=replace(stuck.error, message=message))
        named += tuple(other.id for other in standing_reapplies(self.journal, saga))
        return replace(result, later=tuple(dict.fromkeys(named)), cascaded=tuple(cascaded))

    def _foresee_undos(self, queue: Sequence[Saga], options: UndoOptions) -> list[Result]:
        results = self._undoer.rehearse(queue, options)
        if options.rulings and any(result.error and result.error.code == Code.CONFLICT for result in results):
            return [replace(result, would_be=result.state) for result in results]  # as `_unruled` would find
        return results

    def _strange_rulings(self, queue: Sequence[Saga], options: UndoOptions) -> Problem | None:
        """Under any other mode, a conflict that a wrong id has missed is not written."""
        if options.on_conflict != "overwrite" or not options.rulings.keep:
            return None
        sagas = [each for saga in queue for each in (saga, *descendants(self.journal, saga))]
        known = {one for saga in sagas for step in saga.applied for one in options.rulings.of(step.plan).keep}
        if strange := [one for one in options.rulings.keep if one not in known]:
            message = f"The row {strange[0].rpartition('-')[0]}, which is to be kept, is not one of this undo's."
            return Problem(Code.BAD_ARGUMENT.value, message, "Give the ids that a sample of the saga's rows has.")
        return None

    def _vouched(self, queue: Sequence[Saga], rulings: Rulings) -> frozenset[str]:
        """Our own undo of a later step may break a row's seal, so such seals are checked now."""
        vouched: set[str] = set()
        written: set[str] = set()
        for saga in queue:
            exposed: set[str] = set()
            for step in reversed(folded(saga).live):
                parts = [part for part in saga.live if step.name in {part.name, part.batch_of} and part.plan]
                for plan in (part.plan for part in parts if part.plan):
                    tokens = tuple(table.token for table in plan.written if table.label in written)
                    exposed.update(one for one in rulings.restore if one.startswith(tokens))
                written.update(step.plan.labels if step.plan else ())
            if exposed:
                with suppress(RollbackError):  # the undo meets the same error, and records it
                    tables = (rows for step in self.sample(saga.id, MOST_RULINGS).values() for rows in step.values())
                    vouched |= exposed.intersection(row.id for rows in tables for row in rows)
        return frozenset(vouched)

    def _unruled(self, queue: Sequence[Saga], options: UndoOptions) -> Problem | None:
        """With rulings, a conflict in any step stops them all."""
        if sum(len(folded(saga).live) for saga in queue) < 2:
            return None
        if (found := self._undoer.stops_at_conflict(queue, options)) is None:
            return None
        saga, problem = found
        where = f"The later saga {saga.id} must be undone first, and was not. " * (saga is not queue[-1])
        return replace(problem, message=where + problem.message)

    def reapply(self, saga_id: str, on_conflict: str = "stop", *, db: str | None = None) -> Result:
        """Take back a saga's undo, as a new saga. Asked twice, it returns the first one. No check runs again."""
        one_of("on_conflict", on_conflict, ("stop", "overwrite"))
        original = self.refresh(saga_id, db=db)
        standing = standing_reapplies(self.journal, original)
        redos = redos_of(original, standing)
        if not redos and standing:
            unsettled = Problem(
                Code.WRONG_STATE.value,
                f"Saga {standing[-1].id} is reapplying it, and has not ended.",
                "Wait for that. If its process has died, undo it and reapply again.",
            )
            return result_of(standing[-1], unsettled if standing[-1].state.unsettled else None)
        if not redos or original.state.unsettled:
            raise RollbackError(
                Code.WRONG_STATE,
                f"Saga {original.id} is {original.state}, and has no finished undo that could be taken back.",
                "To make the change anew, run it again.",
            )
        spec = SagaSpec(
            original.spec.owner,
            original.spec.domain,
            original.spec.name,
            retention_days=original.spec.retention_days,
            reapplies=original.id,
            level=original.spec.level,
        )
        moves = [intent_of_reapply(original, redos, on_conflict)]
        result = self._command(spec, moves, lambda saga: self._reapply(original, saga, redos, on_conflict))
        return replace(result, refreshed=self._announce_at_once([str(result.saga_id)]))

    def _reapply(self, original: Saga, saga: Saga, redos: list[Redo], on_conflict: str) -> Result:
        claim = {"by": saga.id, "undos": [redo.seq for redo in redos]}
        if not self.journal.record(
            original, Action.SAGA_REAPPLIED, claim, only_if=lambda now: now.reapplied == original.reapplied
        ):
            raced = Problem(Code.WRONG_STATE.value, f"Saga {original.id} is being reapplied already.", "Wait for that.")
            return self.settle(saga.id, raced)
        pace = Pace(self.targets.progress, "Reapplying batch")
        for redo in redos:
            if redo.plan.batch:
                pace.before(redo.plan.batch, redo.plan.batch.number)
            outcome = reapply_step(self._runner, self.saga(saga.id), redo, on_conflict)
            if outcome is None or not outcome.applied:
                result = self.settle(saga.id, outcome.problem if outcome else None)
                return replace(result, steps=(*result.steps, StepReport(redo.step.name, None, outcome, "failed")))
        self.commit(saga.id)
        return self.settle(saga.id)

    def keep(self, saga_id: str, reason: str, *, db: str | None = None) -> Result:
        """Accept a held or partly undone saga as it stands."""
        if not reason.strip():
            raise RollbackError(Code.BAD_ARGUMENT, "Keeping a saga needs a reason.", "Say why, with --reason.")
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
        if db is not None:
            self.targets.supply(db, [])
        return retention.prune(self.journal, self.targets, now or datetime.now(UTC), older_than_days, dry_run)

    def vacuum(
        self, db: str | Target, table: str, retain_hours: float | None = None, *, dry_run: bool = False
    ) -> Vacuumed:
        """Clean up a Delta or Iceberg table. Raises if that would cut into a saga's recovery window."""
        target = Target(url=db) if isinstance(db, str) else db
        return vacuuming.vacuum(self.journal, self.targets, target, table, retain_hours, dry_run=dry_run)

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

    def _undo(self, saga: Saga, options: UndoOptions) -> Result:
        if saga.active:
            asked = Problem(Code.TASK_FAILED.value, f"{self.journal.actor} asked for its undo.", "Run it again.")
            saga = self.stop(saga.id, asked, hold=True)
        return self._undo_stopped(saga, options)
