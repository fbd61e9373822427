"""A saga's state, as a pure function of its events."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from airflow_rollback_provider.core.approvals import Proposal, Verdict, advance_approvals
from airflow_rollback_provider.core.checks import CheckResult
from airflow_rollback_provider.core.codec import load
from airflow_rollback_provider.core.errors import Problem
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.outside import Closing, Ending, Opening
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.saga import Saga, SagaSpec, State, StepState, Stop, TargetRef

_UNDOING = {Action.UNDO_INTENDED, Action.UNDO_PREPARED, Action.UNDO_APPLIED, Action.UNDO_FAILED, Action.UNDO_SKIPPED}
RESTATING = (Action.UNDO_PREPARED, Action.UNDO_APPLIED, Action.UNDO_FAILED, Action.STEP_ABORTED)
"""The entries that can change a settled saga's state without naming the new one. Searches by state rely on it."""


def replay(events: Iterable[Event]) -> Saga:
    first, *rest = events
    return advance(Saga(first.saga_id, load(SagaSpec, first.arguments), first.time, first.time, events=[first]), rest)


def advance(known: Saga, events: Sequence[Event]) -> Saga:
    """The saga after further events. `known` stays as it is, and shares with it the steps that they do not touch."""
    if not events:
        return known
    saga = replace(known, steps=dict(known.steps), reapplied=dict(known.reapplied), events=[*known.events, *events])

    def own(name: str) -> StepState:
        step = saga.steps.setdefault(name, StepState(name))
        if step is known.steps.get(name):
            step = saga.steps[name] = replace(
                step, prepared=dict(step.prepared), undo_prepared=dict(step.undo_prepared), undos=list(step.undos)
            )
        return step

    ends_anew = False  # worked out once for a run of undos, since it looks at every step
    for event in events:
        if ends_anew and event.action not in _UNDOING:
            saga.state, ends_anew = saga.ending(), False
        if (name := event.arguments.get("step")) is None:
            for other in saga.steps if event.action == Action.SAGA_RESUMED else ():
                own(other)
            _advance_saga(saga, event)
        else:
            _advance_step(own(name), event)
            if earlier := event.arguments.get("replaces"):
                own(earlier).replaced_by = name
            if whole := event.arguments.get("covers"):  # its outcome is that of all the batches that are left
                for part in saga.live:
                    if part.batch_of == whole and part.name != name and part.last_undo:
                        own(part.name).last_undo = None
        if event.action in {Action.STEP_APPLIED, Action.STEP_CLOSED, Action.UNDO_APPLIED, Action.SAGA_KEPT}:
            saga.changed_at = event.time
        plan = saga.steps[name].plan if name is not None and event.action == Action.UNDO_PREPARED else None
        called = plan is not None and not plan.undone_at_once
        called = called or (event.action == Action.UNDO_FAILED and bool(event.arguments["outcome"].get("touched")))
        if (called or event.action in {Action.UNDO_APPLIED, Action.STEP_ABORTED}) and not saga.state.unsettled:
            ends_anew = True
    if ends_anew:
        saga.state = saga.ending()
    if saga.state.unsettled:
        saga.state = State.AWAITING_APPROVAL if saga.awaited else State.RUNNING
    return saga


def _advance_saga(saga: Saga, event: Event) -> None:
    data = event.arguments
    match event.action:
        case Action.SAGA_RESUMED:
            saga.state, saga.stop, saga.checks, saga.written = State.RUNNING, None, (), None
            saga.approvals = tuple(
                each if each in saga.grants else replace(each, verdict=Verdict.VOID) for each in saga.approvals
            )
            for step in saga.steps.values():
                step.cleared = True
                if not step.replaced_by:
                    step.undo_status = step.last_undo = None
        case Action.SAGA_STOPPED:
            saga.stop = load(Stop, data)
        case Action.SAGA_SETTLED:
            saga.state = State(event.outcome)
        case Action.SAGA_KEPT:
            saga.state = State.KEPT
        case Action.SAGA_RELEASED | Action.SAGA_PASSED_OVER:
            saga.released = event.action == Action.SAGA_RELEASED
        case Action.SAGA_REAPPLIED:
            saga.reapplied[data["by"]] = data["undos"]
        case Action.SAGA_PRUNED:
            saga.pruned = True
        case Action.CHECKS_RAN:
            saga.checks = load(tuple[CheckResult, ...], data["results"])
        case Action.PLAN_WRITTEN:
            saga.written = load(Proposal, data)
        case action if action.startswith("approval."):
            saga.approvals = advance_approvals(saga.approvals, event)
            if action == Action.APPROVAL_STEERED:
                saga.steered = saga.steered | data["values"]


def _advance_step(step: StepState, event: Event) -> None:
    data = event.arguments
    step.jobs += tuple(data.get("jobs", ()))
    match event.action:
        case Action.STEP_INTENDED:
            step.target, step.request = load(TargetRef, data["target"]), data["request"]
            step.error, step.withdrawn, step.checks, step.idle = None, False, (), False
            step.checked = not step.request.get("checks")
        case Action.STEP_IDLE:
            step.idle, step.error = True, None
        case Action.STEP_OPENED:
            step.opening = load(Opening, data["opening"])
            step.plan = step.closing = step.error = None
            step.parked = step.finished = False
        case Action.STEP_PARKED:
            step.parked = True
        case Action.STEP_CLOSED:
            _close(step, event)
        case Action.STEP_PREPARED:
            step.prepared[data["attempt"]] = (event.seq, load(UndoPlan, data["plan"]))
        case Action.STEP_APPLIED:
            step.attempt, step.error = data["attempt"], None
            step.order, step.plan = step.prepared[data["attempt"]]
            step.finished = not (step.opening or (step.plan.schema and step.plan.schema.runs_after_commit))
        case Action.STEP_FINISHED if step.plan and step.plan.schema:
            inverse = replace(step.plan.schema.inverse, expects=data["expects"])
            step.plan = replace(step.plan, schema=replace(step.plan.schema, inverse=inverse))
            step.finished, step.error = True, None
        case Action.STEP_FAILED if not step.finished:
            step.error, step.withdrawn = load(Problem, data["problem"]), data["withdrawn"]
        case Action.STEP_ABORTED:
            step.aborts += 1
            step.prepared.clear()
            step.opening = None
        case Action.CHECKS_RAN:
            step.checks = load(tuple[CheckResult, ...], data["results"])
            step.checked = step.checked or data["phase"] == "after"
        case Action.UNDO_PREPARED:
            step.undo_prepared[data["attempt"]] = load(UndoOutcome, data["outcome"])
        case Action.UNDO_APPLIED:
            step.last_undo, step.undo_status = load(UndoOutcome, data["outcome"]), "ran"
            step.undos.append((event.seq, step.last_undo))
            step.lasting = step.last_undo.remains
        case Action.RUN_ENDED if not step.undone:
            step.lasting = tuple(data["remains"])
        case Action.UNDO_FAILED if not step.undone:
            step.last_undo, step.undo_status = load(UndoOutcome, data["outcome"]), "failed"
            step.touched = step.touched or step.last_undo.touched
        case Action.UNDO_FAILED if (late := load(UndoOutcome, data["outcome"])).touched and late.problem:
            step.lasting = (*step.lasting, f"a second undo wrote too. {late.problem.message} {late.problem.fix}")
        case Action.UNDO_SKIPPED if not step.undone:
            step.undo_status = "skipped"


def _close(step: StepState, event: Event) -> None:
    assert step.opening is not None
    step.closing = load(Closing, event.arguments["closing"])
    step.closings += (step.closing,)
    step.error = load(Problem, event.arguments["problem"])
    step.finished, step.parked, step.cleared = step.closing.ending == Ending.DONE, False, False
    step.checks = step.closing.checks or step.checks
    if step.opening.effect:
        step.order, step.plan = event.seq, UndoPlan((), effect=step.opening.effect)
