"""Undoes an effect: a Python step with its own functions, or a built-in one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.outcomes import Reason, TableOutcome, UndoOutcome
from airflow_rollback_provider.core.plans import Effect
from airflow_rollback_provider.core.saga import Saga, StepState
from airflow_rollback_provider.effects.built_in import Sight, Standing, built_in
from airflow_rollback_provider.effects.python import call_back, digest_of
from airflow_rollback_provider.service.journal import Journal, new_id
from airflow_rollback_provider.service.receipts import record_undone
from airflow_rollback_provider.service.targets import Targets


def compensate(
    journal: Journal, targets: Targets, saga_id: str, name: str, on_conflict: str = "stop"
) -> UndoOutcome | None:
    """`None` if another process has done it."""
    with journal.presence.alone(saga_id, name):
        saga = journal.load(saga_id)
        step = saga.steps[name]
        if not step.live:
            return None
        if _effect(step).kind:
            return _undo_built_in(journal, targets, saga, step, on_conflict)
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


def foresee_in_turn(targets: Targets, steps: Sequence[StepState], on_conflict: str) -> list[UndoOutcome]:
    """Each of `steps` as it would be found once those before it had been undone."""
    outcomes: list[UndoOutcome] = []
    for step in steps:
        undone = [other for other, outcome in zip(steps, outcomes, strict=False) if outcome.applied]
        try:
            outcomes.append(foresee(targets, step, on_conflict, undone))
        except RollbackError as error:
            outcomes.append(UndoOutcome(applied=False, problem=error.problem))
    return outcomes


def foresee(
    targets: Targets, step: StepState, on_conflict: str = "stop", undone: Sequence[StepState] = ()
) -> UndoOutcome:
    """A dry run finds the functions, and calls neither."""
    if not (step.plan and step.plan.calls_back):
        return UndoOutcome(applied=True)
    if kind := _effect(step).kind:
        alike = [other for other in undone if other.plan and other.plan.effect and other.plan.effect.kind == kind]
        effect, *later = (built_in(_effect(each), targets.reach, each.closings) for each in (step, *alike))
        return _judge(step, effect.foresee(later), on_conflict)
    return UndoOutcome(applied=True, notes=_find(targets, step)[1])


def _undo_built_in(journal: Journal, targets: Targets, saga: Saga, step: StepState, on_conflict: str) -> UndoOutcome:
    effect = built_in(_effect(step), targets.reach, step.closings)
    sight = effect.look()
    outcome = _judge(step, sight, on_conflict)
    if outcome.problem:
        return outcome
    if sight.standing is not Standing.UNDONE:
        journal.record(saga, Action.UNDO_PREPARED, {"step": step.name, "attempt": new_id(), "outcome": outcome})
        effect.undo()
        if (sight := effect.look()).standing is Standing.CHANGED and on_conflict != "overwrite":
            return _judge(step, sight, on_conflict)
        if sight.standing is not Standing.UNDONE:
            message = f"Read again, {_effect(step).label} is not undone. {sight.text}"
            return UndoOutcome(applied=False, problem=Problem(Code.UNCONFIRMED.value, message, "Undo again."))
        outcome = replace(outcome, remains=sight.remains)
    record_undone(journal, saga, step, outcome)
    return outcome


def _judge(step: StepState, sight: Sight, on_conflict: str) -> UndoOutcome:
    if sight.standing is not Standing.CHANGED:
        return UndoOutcome(applied=True, remains=sight.remains)
    if on_conflict == "overwrite":
        return UndoOutcome(applied=True, notes=(f"{sight.text} The undo overwrites that.",))
    problem = Problem(
        Code.CONFLICT.value,
        f"{sight.text} So {_effect(step).label} is not undone.",
        "Undo with --on-conflict overwrite, or accept it as it stands with `keep`.",
    )
    return UndoOutcome(False, (TableOutcome(step.name, conflicts={Reason.CHANGED.value: 1}),), problem, (sight.text,))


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
