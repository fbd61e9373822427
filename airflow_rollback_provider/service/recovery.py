"""Brings the ledger up to date with the markers in the targets."""

from __future__ import annotations

from airflow_rollback_provider.backends.base import ABORTED, BY_HAND, Backend
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.plans import UndoOutcome
from airflow_rollback_provider.core.saga import Saga, State, StepState
from airflow_rollback_provider.service.journal import Journal
from airflow_rollback_provider.service.targets import Targets


def record_applied(journal: Journal, saga: Saga, step: StepState, attempt: str) -> None:
    def is_news(now: Saga) -> bool:
        if attempt not in now.steps[step.name].prepared:
            raise _unknown_marker(saga, step)
        return now.steps[step.name].plan is None

    assert step.target is not None
    arguments = {"step": step.name, "attempt": attempt}
    journal.record(saga, Action.STEP_APPLIED, arguments, outcome="applied", resource=step.target.id, only_if=is_news)


def record_undone(journal: Journal, saga: Saga, step: StepState, outcome: UndoOutcome) -> None:
    assert step.plan is not None
    journal.record(
        saga,
        Action.UNDO_APPLIED,
        {"step": step.name, "outcome": outcome},
        outcome="confirmed" if outcome.complete else f"{outcome.conflicts} conflicts left",
        resource=", ".join(step.plan.labels),
        only_if=lambda now: len(now.steps[step.name].undos) == len(step.undos),
    )


def resolve_doubts(journal: Journal, targets: Targets, saga: Saga, limits: Limits | None = None) -> Saga:
    """Learn whether each step in doubt committed. One that has not is made unable to."""
    for step in saga.in_doubt:
        with targets.reopen(step, limits) as backend:
            attempt = backend.abort(saga.apply_key(step))
        if attempt == ABORTED:
            _record_aborted(journal, saga, step)
        else:
            record_applied(journal, saga, step, attempt)
    return journal.load(saga.id)


def adopt_undos(journal: Journal, backend: Backend, saga: Saga, name: str) -> Saga:
    """Record the undos of a step that committed unknown to the ledger: by hand, or in a process that died."""
    while saga.steps[name].live and (attempt := backend.marker(saga.undo_key(saga.steps[name]))):
        step = saga.steps[name]
        prepared = journal.load(saga.id).steps[name].undo_prepared
        if not attempt.startswith(BY_HAND) and attempt not in prepared:
            raise _unknown_marker(saga, step)
        by_hand = UndoOutcome(applied=True, by_hand=True, mirrored=attempt == BY_HAND)
        record_undone(journal, saga, step, prepared.get(attempt, by_hand))
        saga = journal.load(saga.id)
    return saga


def catch_up(journal: Journal, targets: Targets, saga: Saga, limits: Limits | None = None) -> Saga:
    if saga.pruned:
        return saga
    if not saga.active:
        saga = resolve_doubts(journal, targets, saga, limits)
    for step in reversed(saga.live):
        if step.plan and not step.plan.empty:
            with targets.reopen(step, limits) as backend:
                saga = adopt_undos(journal, backend, saga, step.name)
    undoing = saga.state is not State.RUNNING and any(step.undos for step in saga.applied)
    if undoing and not any(step.plan and not step.plan.empty for step in saga.live):
        # A script leaves out the steps that changed no row.
        for step in reversed(saga.live):
            record_undone(journal, saga, step, UndoOutcome(applied=True))
        saga = journal.load(saga.id)
    return saga


def _record_aborted(journal: Journal, saga: Saga, step: StepState) -> None:
    journal.record(
        saga,
        Action.STEP_ABORTED,
        {"step": step.name},
        outcome="never committed",
        only_if=lambda now: now.steps[step.name].aborts == step.aborts,
    )


def _unknown_marker(saga: Saga, step: StepState) -> RollbackError:
    return RollbackError(
        Code.LEDGER_FORMAT,
        f"The target holds a marker for step {step.name} of saga {saga.id} that this ledger has no entry for.",
        "Use the ledger that the other workers use, and check it with `airflow-rollback verify`.",
    )
