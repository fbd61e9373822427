"""Undoes an undo, as the steps of a new saga."""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.core.approvals import Intent
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.policy import Consequence, in_order
from airflow_rollback_provider.core.saga import Saga, State, StepState
from airflow_rollback_provider.core.step_names import whole_step
from airflow_rollback_provider.service.journal import Journal, new_id
from airflow_rollback_provider.service.receipts import record_applied
from airflow_rollback_provider.service.steps import StepRunner
from airflow_rollback_provider.sql.consequences import consequences_of


@dataclass(frozen=True)
class Redo:
    """One undo, by its place in the ledger, and the plan that takes it back."""

    seq: int
    step: StepState
    plan: UndoPlan
    key: str
    """The marker of the step that was undone."""


def standing_reapplies(journal: Journal, saga: Saga) -> list[Saga]:
    others = map(journal.load, saga.reapplied)
    return [other for other in others if other.state is not State.REFUSED and not other.state.undone]


def redos_of(saga: Saga, standing: list[Saga]) -> list[Redo]:
    """The undos that nothing has taken back yet, newest first."""
    if saga.pruned:
        raise RollbackError(
            Code.PRUNED, f"The saved rows of saga {saga.id} were pruned.", "Run the original change again."
        )
    if calls := [step.name for step in saga.applied if step.undos and step.plan and step.plan.calls_back]:
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"Saga {saga.id} has the step {calls[0]}, whose undo cannot be taken back.",
            "Clear its DAG run, to run the saga again.",
        )
    for step in saga.applied:
        if step.touched and step.undos and step.plan and step.plan.lake:
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"An undo of the step {step.name} of saga {saga.id} was written and not confirmed, so what it replaced "
                "is not recorded.",
                "Run the original change again.",
            )
        if (
            step.undos
            and step.plan
            and step.plan.schema
            and step.plan.schema.inverse.piecewise
            and not step.replaced_by
        ):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"The step {step.name} of saga {saga.id} rebuilt relations on a warehouse, and the undo did not keep "
                "what it had built.",
                "Clear its DAG run, to run the saga again.",
            )
    taken = {seq for other in standing for seq in saga.reapplied[other.id]}
    redos = [
        Redo(seq, step, outcome.redo or _inverse(saga, step), saga.apply_key(step))
        for step in saga.applied
        for seq, outcome in step.undos
        if seq not in taken and not _undone_for_a_retry(saga, step, seq) and (outcome.redo or outcome.by_hand)
    ]
    return sorted(redos, key=lambda redo: redo.seq, reverse=True)


def intent_of_reapply(saga: Saga, redos: list[Redo], on_conflict: str) -> Intent:
    """It has the classes of the change that it brings back."""
    found: set[Consequence] = set()
    texts: list[str] = []
    for step in {whole_step(redo.step.name): redo.step for redo in redos}.values():
        change = saga.steps.get(whole_step(step.name), step).request.get("change", {})
        found |= {*map(Consequence, step.request.get("consequences", ()))}
        if step.target and (sql := change.get("sql")):
            found |= consequences_of(sql, change.get("parameters"), backend_for(step.target.engine).dialect)
            texts += [sql] if isinstance(sql, str) else sql
    tables = [table for plan in (redo.step.plan for redo in redos) if plan for table in plan.written]
    if any(table.deleted and not (table.inserted or table.updated) for table in tables):
        found.add(Consequence.DELETES)
    return Intent(
        "reapply",
        f"{saga.id} {on_conflict} {sorted(redo.seq for redo in redos)}",
        in_order(found or [Consequence.COMPENSABLE]),
        ", ".join(dict.fromkeys(redo.step.target.location for redo in redos if redo.step.target)),
        "\n".join([f"-- Takes back the undo of saga {saga.id}. On a conflict: {on_conflict}.", *texts]),
        tuple(dict.fromkeys(f"{table.label}, {table.rows:,} rows" for table in tables)),
        "It is a new saga, which can be undone like any other.",
    )


def reapply_step(runner: StepRunner, saga: Saga, redo: Redo, on_conflict: str) -> UndoOutcome | None:
    assert redo.step.target is not None
    name = redo.step.name if redo.step.name not in saga.steps else f"{redo.step.name}@{redo.seq}"
    asked = {"kind": "reapply", "undo": redo.seq, "consequences": redo.step.request.get("consequences", [])}
    state = runner.intend(saga, name, redo.step.target, asked)
    request = UndoRequest(redo.plan, saga.apply_key(state), new_id(), redo.plan.rows, on_conflict, repeats=redo.key)

    def sealed(outcome: UndoOutcome) -> None:
        assert outcome.redo is not None
        runner.record_prepared(saga, name, request.attempt, outcome.redo)

    with runner.targets.reopen(state) as backend:
        outcome = backend.undo(request, sealed)
    if outcome is not None and outcome.applied:
        record_applied(runner.journal, saga, state, request.attempt, outcome.jobs)
    return outcome


def _undone_for_a_retry(saga: Saga, step: StepState, seq: int) -> bool:
    if not step.replaced_by:
        return False
    begun = (event.seq for event in saga.events if event.arguments.get("replaces") == step.name)
    return seq < next(begun, 0)


def _inverse(saga: Saga, step: StepState) -> UndoPlan:
    """A script saves nothing, but where it reversed the whole step, the step's own rows serve."""
    assert step.plan is not None
    if len(step.undos) > 1 or not step.undos[0][1].mirrored:
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"Step {step.name} of saga {saga.id} was undone by hand after some of its rows had been put back, "
            "and which were which is not recorded.",
            "Run the original change again.",
        )
    return replace(step.plan, tables=tuple(table.inverse for table in step.plan.tables), sequences={})
