"""Undoes a saga's steps, last in first out. The ledger decides the order."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.plans import PLAN_VERSION, UndoOutcome
from airflow_rollback_provider.core.saga import Saga, State, StepState
from airflow_rollback_provider.service.closing import patiently
from airflow_rollback_provider.service.compensating import compensate, foresee
from airflow_rollback_provider.service.journal import Journal, new_id
from airflow_rollback_provider.service.lineage import overlapping
from airflow_rollback_provider.service.receipts import record_undone
from airflow_rollback_provider.service.recovery import adopt_undos
from airflow_rollback_provider.service.redaction import Secrets
from airflow_rollback_provider.service.results import Result, StepReport
from airflow_rollback_provider.service.targets import Targets

RETRY_PAUSE = 0.5


@dataclass(frozen=True)
class UndoOptions:
    on_conflict: str = "stop"
    volatile: tuple[str, ...] = ()
    attempts: int = 1
    reason: str = ""


@dataclass(frozen=True)
class Undoer:
    journal: Journal
    targets: Targets

    def request(self, saga: Saga, step: StepState, options: UndoOptions, ignoring: Collection[str] = ()) -> UndoRequest:
        """`ignoring` names later sagas that will have been undone by then."""
        assert step.plan is not None and step.target is not None
        _require_unpruned(saga)
        if step.plan.version > PLAN_VERSION:
            raise RollbackError(
                Code.LEDGER_FORMAT, f"Saga {saga.id} was recorded by a newer release.", "Upgrade this package."
            )
        later = overlapping(self.journal, saga, step.target, step.plan, step.order)
        return UndoRequest(
            step.plan,
            saga.undo_key(step),
            new_id(),
            pending=step.undos[-1][1].conflicts if step.undos else step.plan.rows,
            on_conflict=options.on_conflict,
            unresolved=tuple(
                table
                for other in saga.live
                if other.order > step.order and other.plan and other.target and other.target.id == step.target.id
                for table in other.plan.written
            ),
            later=tuple(
                table for other, table in later if table.saved and not other.pruned and other.id not in ignoring
            ),
            volatile=options.volatile,
        )

    def unwind(self, saga: Saga, options: UndoOptions, down_to: int = 0, *, once: bool = False) -> Saga:
        """Undo the steps recorded at or after entry `down_to`. With `once`, a step already tried is not tried again."""
        blocker: str | None = None
        for name in [step.name for step in reversed(saga.live) if step.order >= down_to]:
            step = saga.steps[name]
            if blocker and not (once and step.undo_status):
                why = f"the undo of the later step {blocker} did not finish"
                self.journal.record(saga, Action.UNDO_SKIPPED, {"step": name, "why": why}, outcome="skipped")
            elif not blocker and step.live and not (once and step.last_undo):
                self.undo_step(saga, name, options)
            saga = self.journal.load(saga.id)
            outcome = saga.steps[name].last_undo
            if not blocker and not (outcome and _lets_earlier_go(step, outcome, options)):
                blocker = name
        return saga

    def rehearse(self, sagas: Sequence[Saga], options: UndoOptions) -> list[Result]:
        """What undoing the sagas in this order would come to."""
        ids = [saga.id for saga in sagas]
        work = [(saga, step) for saga in sagas for step in reversed(saga.live)]
        outcomes: dict[tuple[str, str], UndoOutcome] = {}
        by_target = sorted(work, key=lambda item: item[1].target.id if item[1].target else "")
        for _, group in groupby(by_target, key=lambda item: item[1].target and item[1].target.id):
            items = list(group)
            try:
                found = self._rehearse_on_one_target(items, options, ids)
            except RollbackError as error:
                found = [UndoOutcome(applied=False, problem=error.problem)]
            outcomes |= {(saga.id, step.name): outcome for (saga, step), outcome in zip(items, found, strict=False)}
        results: list[Result] = []
        for saga in sagas:
            blocked = any(not (result.would_be and result.would_be.undone) for result in results)
            reports = []
            for step in reversed(saga.live):
                outcome = None if blocked else outcomes.get((saga.id, step.name))
                status = "skipped" if outcome is None else "ran" if outcome.applied else "failed"
                reports.append(StepReport(step.name, step.plan, outcome and replace(outcome, redo=None), status))
                blocked = outcome is None or not _lets_earlier_go(step, outcome, options)
            results.append(_foresee(saga, tuple(reversed(reports))))
        return results

    def _rehearse_on_one_target(
        self, items: list[tuple[Saga, StepState]], options: UndoOptions, ids: list[str]
    ) -> list[UndoOutcome]:
        if items[0][1].target is None:
            return [foresee(self.targets, step) for _, step in items]
        requests = [self.request(saga, step, options, ids) for saga, step in items]
        with self.targets.reopen(items[0][1]) as backend:
            return backend.rehearse(requests)

    def undo_step(self, saga: Saga, name: str, options: UndoOptions) -> StepState:
        plan = saga.steps[name].plan
        intent = {"step": name, "on_conflict": options.on_conflict, "volatile": options.volatile}
        self.journal.record(saga, Action.UNDO_INTENDED, {**intent, "reason": self.journal.hide(options.reason)})
        for tries_left in reversed(range(options.attempts)):
            try:
                outcome = patiently(self.journal, self.targets, lambda: self._try(saga.id, name, options))
            except RollbackError as error:
                outcome = UndoOutcome(applied=False, problem=error.problem)
                if tries_left and (error.transient or (plan and plan.calls_back and error.code is Code.TASK_FAILED)):
                    self.targets.progress(f"Trying the undo again: {error.message}")
                    time.sleep(RETRY_PAUSE * 2 ** (options.attempts - tries_left))
                    continue
            if outcome is not None and outcome.problem is not None:
                arguments = {"step": name, "outcome": outcome}
                self.journal.record(saga, Action.UNDO_FAILED, arguments, outcome=outcome.problem.code)
            break
        return self.journal.load(saga.id).steps[name]

    def _try(self, saga_id: str, name: str, options: UndoOptions) -> UndoOutcome | None:
        saga = self.journal.load(saga_id)
        plan = saga.steps[name].plan
        if plan and plan.calls_back:
            _require_unpruned(saga)
            return compensate(self.journal, self.targets, saga.id, name)
        if plan and plan.empty:
            if saga.steps[name].live:
                record_undone(self.journal, saga, saga.steps[name], UndoOutcome(applied=True))
            return None
        secrets = Secrets(None, self.journal.hide)
        with self.targets.reopen(saga.steps[name]) as backend:
            while (saga := adopt_undos(self.journal, backend, saga, name)).steps[name].live:
                request = self.request(saga, saga.steps[name], options)

                def sealed(outcome: UndoOutcome, saga: Saga = saga, attempt: str = request.attempt) -> None:
                    arguments = {"step": name, "attempt": attempt, "outcome": secrets.outcome(outcome)}
                    self.journal.record(saga, Action.UNDO_PREPARED, arguments)

                outcome = backend.undo(request, sealed)
                if outcome is not None:
                    if outcome.applied:
                        record_undone(self.journal, saga, saga.steps[name], secrets.outcome(outcome))
                    return outcome
        return None


def _require_unpruned(saga: Saga) -> None:
    if saga.pruned:
        raise RollbackError(
            Code.PRUNED,
            f"The saved rows of saga {saga.id} were pruned when its retention ended.",
            "Restore from a backup, or write the reverse change as a new saga.",
        )


def _lets_earlier_go(step: StepState, outcome: UndoOutcome, options: UndoOptions) -> bool:
    """Earlier steps' rows were saved for the schema that a migration still hides."""
    return outcome.lets_earlier_go("stop" if step.plan and step.plan.schema else options.on_conflict)


def undo_problem(steps: Sequence[StepReport]) -> Problem | None:
    """Why the steps are not all undone."""
    for step in reversed(steps):
        if step.undo and step.undo.problem and step.undo_status == "failed":
            return step.undo.problem
    if left := sum(step.undo.conflicts for step in steps if step.undo):
        return Problem(
            Code.CONFLICT.value,
            f"{left:,} row{'s are' if left > 1 else ' is'} left in conflict; the others are undone.",
            "Settle them and undo again, undo with --on-conflict overwrite, or accept the result with `keep`.",
        )
    return None


def _foresee(saga: Saga, reports: tuple[StepReport, ...]) -> Result:
    if not reports:
        would_be = saga.state
    elif all(report.undo and report.undo.complete for report in reports):
        would_be = State.COMPENSATED if saga.remains else State.ROLLED_BACK
    elif any(report.undo and report.undo.applied for report in reports):
        would_be = State.UNDO_INCOMPLETE
    else:
        would_be = saga.state
    return Result(saga.id, saga.state, undo_problem(reports), reports, would_be=would_be)
