"""Undoes a saga's steps, last in first out. The ledger decides the order."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.saga import Saga, StepState
from airflow_rollback_provider.effects.dag_run import run_of
from airflow_rollback_provider.service.batching import Pace
from airflow_rollback_provider.service.closing import patiently
from airflow_rollback_provider.service.compensating import compensate
from airflow_rollback_provider.service.foreseeing import Foresight
from airflow_rollback_provider.service.journal import Journal
from airflow_rollback_provider.service.receipts import record_undone
from airflow_rollback_provider.service.recovery import adopt_undos
from airflow_rollback_provider.service.redaction import Secrets
from airflow_rollback_provider.service.results import Result
from airflow_rollback_provider.service.run_undoing import RunUndoer
from airflow_rollback_provider.service.targets import Targets
from airflow_rollback_provider.service.undo_requests import UndoOptions, lets_earlier_go, request_for, require_unpruned

__all__ = ["UndoOptions", "Undoer"]

RETRY_PAUSE = 0.5


@dataclass(frozen=True)
class Undoer:
    journal: Journal
    targets: Targets
    runs: RunUndoer

    def unwind(self, saga: Saga, options: UndoOptions, down_to: int = 0, *, once: bool = False) -> Saga:
        """Undo the steps recorded at or after entry `down_to`, and all the batches of any among them.

        With `once`, a step already tried is not tried again.
        """
        self.runs.halt_unfinished(saga)
        blocker: str | None = None
        met: set[str] = set()
        pace = Pace(self.targets.progress, "Undoing batch")
        for name in _newest_first(saga, down_to):
            step = saga.steps[name]
            whole = step.batch_of or name
            is_first = whole not in met
            met.add(whole)
            if blocker:
                if is_first and not (once and step.undo_status):
                    why = f"the undo of the later step {blocker} did not finish"
                    self.journal.record(saga, Action.UNDO_SKIPPED, {"step": name, "why": why}, outcome="skipped")
                continue
            due = step.live and not (once and step.last_undo)
            if due and not (is_first and self._stops_beforehand(saga, step, options)):
                if step.plan and step.plan.batch and step.plan.rows:
                    pace.before(step.plan.batch, step.plan.batch.count - step.plan.batch.number + 1)
                self.undo_step(saga, name, options)
            saga = self.journal.load(saga.id)
            outcome = saga.steps[name].last_undo
            if not (outcome and lets_earlier_go(step, outcome, options)):
                blocker = whole
        return self.journal.load(saga.id)

    def rehearse(self, sagas: Sequence[Saga], options: UndoOptions) -> list[Result]:
        return Foresight(self.journal, self.targets).rehearse(sagas, options)

    def stops_at_conflict(self, sagas: Sequence[Saga], options: UndoOptions) -> tuple[Saga, Problem] | None:
        """Looks at all the steps before any is undone, and records the first that a conflict would stop."""
        for saga, result in zip(sagas, self.rehearse(sagas, options), strict=True):
            if result.error is None:
                continue
            if result.error.code != Code.CONFLICT:
                return None
            report = next(step for step in reversed(result.steps) if step.undo and step.undo.problem)
            step = next(step for step in reversed(saga.live) if report.name in {step.name, step.batch_of})
            if not saga.active:
                self._intend(saga, step.name, options)
                self._record_failure(saga, step.name, report.undo, **({"covers": report.name} if step.batch_of else {}))
            return saga, result.error
        return None

    def undo_step(self, saga: Saga, name: str, options: UndoOptions) -> StepState:
        self._intend(saga, name, options)
        outcome = self._persist(saga.steps[name], options, lambda: self._try(saga.id, name, options))
        self._record_failure(saga, name, outcome)
        return self.journal.load(saga.id).steps[name]

    def _stops_beforehand(self, saga: Saga, step: StepState, options: UndoOptions) -> bool:
        """A conflict in any batch stops them all, as it would stop the step in one piece."""
        whole = step.batch_of
        if whole is None or options.on_conflict == "skip":
            return False
        if not any(
            other.batch_of == whole and other is not step and other.plan and other.plan.rows for other in saga.live
        ):
            return False
        foresight = Foresight(self.journal, self.targets)
        outcome = self._persist(step, options, lambda: foresight.batches(self.journal.load(saga.id), whole, options))
        if outcome is None or outcome.problem is None:
            return False
        self._intend(saga, step.name, options)
        self._record_failure(saga, step.name, outcome, covers=whole)
        return True

    def _intend(self, saga: Saga, name: str, options: UndoOptions) -> None:
        intent = {"step": name, "on_conflict": options.on_conflict, "volatile": options.volatile}
        rulings = {"rulings": own.receipt} if (own := options.rulings.of(saga.steps[name].plan)) else {}
        arguments = {**intent, **rulings, "reason": self.journal.hide(options.reason)}
        self.journal.record(saga, Action.UNDO_INTENDED, arguments)

    def _record_failure(self, saga: Saga, name: str, outcome: UndoOutcome | None, **more: str) -> None:
        if outcome is not None and outcome.problem is not None:
            arguments = {"step": name, "outcome": outcome, **more}
            self.journal.record(saga, Action.UNDO_FAILED, arguments, outcome=outcome.problem.code)

    def _persist(
        self, step: StepState, options: UndoOptions, work: Callable[[], UndoOutcome | None]
    ) -> UndoOutcome | None:
        tries = 0
        while True:
            try:
                return patiently(self.journal, self.targets, work)
            except RollbackError as error:
                tries += 1
                may_pass = error.transient or (step.plan and step.plan.calls_back and error.code is Code.TASK_FAILED)
                if tries >= options.attempts or not may_pass:
                    return UndoOutcome(applied=False, problem=error.problem)
                self.targets.progress(f"Trying the undo again: {error.message}")
                time.sleep(RETRY_PAUSE * 2**tries)

    def _try(self, saga_id: str, name: str, options: UndoOptions) -> UndoOutcome | None:
        saga = self.journal.load(saga_id)
        plan = saga.steps[name].plan
        if plan and plan.calls_back:
            require_unpruned(saga)
            if run := run_of(saga.steps[name]):
                return self.runs.undo(saga.id, name, run, options)
            return compensate(self.journal, self.targets, saga.id, name, options.on_conflict)
        if plan and plan.empty:
            if saga.steps[name].only_marks_ranges:
                with suppress(RollbackError), self.targets.reopen(saga.steps[name]) as backend:
                    backend.discard([plan])  # or else `prune` does
            if saga.steps[name].live:
                record_undone(self.journal, saga, saga.steps[name], UndoOutcome(applied=True))
            return None
        secrets = Secrets(None, self.journal.hide)
        with self.targets.reopen(saga.steps[name]) as backend:
            while (saga := adopt_undos(self.journal, backend, saga, name)).steps[name].live:
                request = request_for(self.journal, saga, saga.steps[name], options)

                def sealed(outcome: UndoOutcome, saga: Saga = saga, attempt: str = request.attempt) -> None:
                    arguments = {"step": name, "attempt": attempt, "outcome": secrets.outcome(outcome)}
                    self.journal.record(saga, Action.UNDO_PREPARED, arguments)

                outcome = backend.undo(request, sealed)
                if outcome is not None:
                    if outcome.applied:
                        record_undone(self.journal, saga, saga.steps[name], secrets.outcome(outcome))
                    return outcome
        return None


def _newest_first(saga: Saga, down_to: int) -> list[str]:
    live = saga.live
    for step in reversed(live):
        if step.order >= down_to and step.batch_of and (first := saga.steps.get(f"{step.batch_of}#0")):
            down_to = min(down_to, first.order)
    return [step.name for step in reversed(live) if step.order >= down_to]
