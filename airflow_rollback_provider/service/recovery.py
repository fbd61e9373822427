"""Brings the ledger up to date with the markers in the targets."""

from __future__ import annotations

from contextlib import suppress
from itertools import groupby

from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.backends.base import ABORTED, BY_HAND, Backend
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.service.closing import recover
from airflow_rollback_provider.service.journal import Journal
from airflow_rollback_provider.service.receipts import record_aborted, record_applied, record_undone, unknown_marker
from airflow_rollback_provider.service.targets import Targets


def cancel_queries(targets: Targets, saga: Saga) -> None:
    """A stopped saga's statements can no longer commit, but would hold their locks against its undo."""
    running = [step for step in saga.steps.values() if not (step.finished or step.error or step.opening)]
    for step in {step.target.id: step for step in running if step.target}.values():
        with suppress(RollbackError):
            if step.target and backend_for(step.target.engine).capabilities.concurrent_processes:
                with targets.reopen(step) as backend:
                    backend.cancel(saga.id)


def resolve_doubts(journal: Journal, targets: Targets, saga: Saga, limits: Limits | None = None) -> Saga:
    """Learn whether each step in doubt committed. One that has not is made unable to."""
    for step in saga.in_doubt:
        if step.open:
            recover(journal, targets, saga.id, step.name, limits)
            continue
        with targets.reopen(step, limits) as backend:
            attempt = backend.abort(saga.apply_key(step))
        if attempt == ABORTED:
            record_aborted(journal, saga, step)
        else:
            record_applied(journal, saga, step, attempt)
    return journal.load(saga.id)


def adopt_undos(journal: Journal, backend: Backend, saga: Saga, name: str) -> Saga:
    """Record the undos of a step that committed unknown to the ledger: by hand, or in a process that died."""
    while saga.steps[name].live and (attempt := backend.marker(saga.undo_key(saga.steps[name]))):
        step = saga.steps[name]
        prepared = journal.load(saga.id).steps[name].undo_prepared
        if not attempt.startswith(BY_HAND) and attempt not in prepared:
            raise unknown_marker(saga, step)
        by_hand = UndoOutcome(applied=True, by_hand=True, mirrored=attempt == BY_HAND)
        record_undone(journal, saga, step, prepared.get(attempt, by_hand))
        saga = journal.load(saga.id)
    return saga


def catch_up(journal: Journal, targets: Targets, saga: Saga, limits: Limits | None = None) -> Saga:
    if saga.pruned:
        return saga
    if not saga.active:
        saga = resolve_doubts(journal, targets, saga, limits)
    written = [step for step in reversed(saga.live) if step.plan and not step.plan.empty]
    for _, group in groupby(written, key=lambda step: step.target):
        steps = list(group)
        with targets.reopen(steps[0], limits) as backend:
            for step in steps:
                saga = adopt_undos(journal, backend, saga, step.name)
    undoing = not saga.state.unsettled and any(step.undos and not step.replaced_by for step in saga.applied)
    to_do = any(step.needs_undo for step in saga.live)
    if undoing and not to_do and not saga.in_doubt:
        # A script leaves out the steps that changed no row.
        for step in reversed(saga.live):
            record_undone(journal, saga, step, UndoOutcome(applied=True))
        saga = journal.load(saga.id)
    return saga
