"""The receipts that either a step's own worker or a later recovery may be the first to write."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.saga import Saga, StepState
from airflow_rollback_provider.service.journal import Journal


def with_jobs(jobs: Sequence[str]) -> dict[str, list[str]]:
    return {"jobs": list(jobs)} if jobs else {}


def record_applied(journal: Journal, saga: Saga, step: StepState, attempt: str, jobs: Sequence[str] = ()) -> None:
    def is_news(now: Saga) -> bool:
        if attempt not in now.steps[step.name].prepared:
            raise unknown_marker(saga, step)
        return now.steps[step.name].plan is None

    assert step.target is not None
    arguments = {"step": step.name, "attempt": attempt, **with_jobs(jobs)}
    journal.record(saga, Action.STEP_APPLIED, arguments, outcome="applied", resource=step.target.id, only_if=is_news)


def record_undone(journal: Journal, saga: Saga, step: StepState, outcome: UndoOutcome) -> None:
    assert step.plan is not None
    confirmed = f"confirmed, {outcome.left} conflicts kept" if outcome.left else "confirmed"
    journal.record(
        saga,
        Action.UNDO_APPLIED,
        {"step": step.name, "outcome": outcome},
        outcome=confirmed if outcome.complete else f"{outcome.conflicts} conflicts left",
        resource=", ".join(step.plan.labels),
        only_if=lambda now: len(now.steps[step.name].undos) == len(step.undos),
    )


def record_aborted(journal: Journal, saga: Saga, step: StepState) -> None:
    journal.record(
        saga,
        Action.STEP_ABORTED,
        {"step": step.name},
        outcome="never committed",
        only_if=lambda now: now.steps[step.name].aborts == step.aborts,
    )


def unknown_marker(saga: Saga, step: StepState) -> RollbackError:
    return RollbackError(
        Code.LEDGER_FORMAT,
        f"The target holds a marker for step {step.name} of saga {saga.id} that this ledger has no entry for.",
        "Use the ledger that the other workers use, and check it with `airflow-rollback verify`.",
    )
