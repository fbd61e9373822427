"""Undoes a Python step with its own functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.plans import Effect, UndoOutcome
from airflow_rollback_provider.core.saga import StepState
from airflow_rollback_provider.effects.python import call_back, digest_of
from airflow_rollback_provider.service.journal import Journal, new_id
from airflow_rollback_provider.service.receipts import record_undone
from airflow_rollback_provider.service.targets import Targets


def compensate(journal: Journal, targets: Targets, saga_id: str, name: str) -> UndoOutcome | None:
    """`None` if another process has done it."""
    with journal.presence.alone(saga_id, name):
        saga = journal.load(saga_id)
        step = saga.steps[name]
        if not step.live:
            return None
        functions, notes = _find(targets, step)
        effect, result = _effect(step), step.closing.result if step.closing else None
        for note in notes:
            targets.progress(note)

        def confirmed() -> bool:
            return "confirm" in functions and bool(call_back("confirm", functions["confirm"], effect, result))

        # An earlier call may have done its work, and died before its receipt.
        if not (step.undo_prepared and confirmed()):
            started = {"step": name, "attempt": new_id(), "outcome": UndoOutcome(applied=True, notes=notes)}
            journal.record(saga, Action.UNDO_PREPARED, started)
            call_back("undo", functions["undo"], effect, result)
            if "confirm" in functions and not confirmed():
                message = f"The undo function of {name} ran, but its confirm function does not find it undone."
                problem = Problem(Code.UNCONFIRMED.value, message, "Put it right by hand, and undo again.")
                return UndoOutcome(applied=False, problem=problem, notes=notes)
        outcome = UndoOutcome(applied=True, notes=notes)
        record_undone(journal, saga, step, outcome)
        return outcome


def foresee(targets: Targets, step: StepState) -> UndoOutcome:
    """A dry run finds the functions, and calls neither."""
    if not (step.plan and step.plan.calls_back):
        return UndoOutcome(applied=True)
    return UndoOutcome(applied=True, notes=_find(targets, step)[1])


def _effect(step: StepState) -> Effect:
    assert step.plan is not None and step.plan.effect is not None
    return step.plan.effect


def _find(targets: Targets, step: StepState) -> tuple[Mapping[str, Callable[..., Any]], tuple[str, ...]]:
    effect = _effect(step)
    functions = targets.functions(effect.place) if targets.functions else {}
    if gone := [role for role in effect.digests if role not in functions]:
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"The {gone[0]} function of step {step.name} can no longer be found.",
            "Put it back in the DAG file, and undo again.",
        )
    changed = [role for role, digest in effect.digests.items() if digest_of(functions[role]) != digest]
    return functions, tuple(f"The code of {step.name}'s {role} function has changed since it ran." for role in changed)
