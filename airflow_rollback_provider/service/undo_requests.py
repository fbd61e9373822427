"""What a back end is told about an undo, and what its answer means for the other steps."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.plans import PLAN_VERSION, TablePlan
from airflow_rollback_provider.core.rulings import Rulings
from airflow_rollback_provider.core.saga import Saga, StepState
from airflow_rollback_provider.service.journal import Journal, new_id
from airflow_rollback_provider.service.lineage import overlapping
from airflow_rollback_provider.service.results import StepReport


@dataclass(frozen=True)
class UndoOptions:
    """`vouched` is as in `UndoRequest`."""

    on_conflict: str = "stop"
    volatile: tuple[str, ...] = ()
    attempts: int = 1
    reason: str = ""
    automatic: bool = False
    rulings: Rulings = field(default_factory=Rulings)
    vouched: frozenset[str] = frozenset()


def request_for(
    journal: Journal, saga: Saga, step: StepState, options: UndoOptions, ignoring: Collection[str] = ()
) -> UndoRequest:
    """`ignoring` names later sagas that will have been undone by then."""
    assert step.plan is not None and step.target is not None
    require_unpruned(saga)
    if step.plan.version > PLAN_VERSION:
        raise RollbackError(
            Code.LEDGER_FORMAT, f"Saga {saga.id} was recorded by a newer release.", "Upgrade this package."
        )
    overlaps = overlapping(journal, saga, step.target, step.plan, step.order)
    later = [(other, table) for other, table in overlaps if not other.pruned and other.id not in ignoring]
    # The batches of one step share no row of the table that they cut up.
    apart = (step.plan.batch.step, step.plan.batch.table) if step.plan.batch else None

    def written_since(counts: Callable[[StepState], bool]) -> tuple[TablePlan, ...]:
        return tuple(
            table
            for other in saga.steps.values()
            if other.order > step.order and counts(other)
            if other.plan and other.target and step.target and other.target.id == step.target.id
            for table in other.plan.written
            if (other.batch_of, table.label) != apart
        )

    if step.plan.schema:  # a migration is undone whole or not at all
        mode = "stop" if options.on_conflict == "keep" else options.on_conflict
        options = replace(options, on_conflict=mode, rulings=Rulings())
    return UndoRequest(
        step.plan,
        saga.undo_key(step),
        new_id(),
        pending=_pending(step),
        on_conflict=options.on_conflict,
        unresolved=written_since(lambda other: other.live),
        later=tuple(table for _, table in later if table.saved),
        migrated=tuple(table.label for other, table in later if any(s.plan and s.plan.schema for s in other.live)),
        volatile=options.volatile,
        rulings=options.rulings,
        vouched=options.vouched,
        kept=() if step.plan.schema else written_since(lambda other: other.undone and other.undos[-1][1].left > 0),
    )


def batch_requests(
    journal: Journal,
    saga: Saga,
    newest_first: Sequence[StepState],
    options: UndoOptions,
    ignoring: Collection[str] = (),
) -> list[UndoRequest]:
    """For looking at one step's batches: what came after them is worked out once, and the saga's own is left out."""
    shared = replace(request_for(journal, saga, newest_first[0], options, ignoring), unresolved=(), kept=())
    return [
        replace(shared, plan=step.plan, key=saga.undo_key(step), pending=_pending(step))
        for step in newest_first
        if step.plan
    ]


def _pending(step: StepState) -> int:
    assert step.plan is not None
    return step.undos[-1][1].conflicts if step.undos else step.plan.rows


def require_unpruned(saga: Saga) -> None:
    if saga.pruned:
        raise RollbackError(
            Code.PRUNED,
            f"The saved rows of saga {saga.id} were pruned when its retention ended.",
            "Restore from a backup, or write the reverse change as a new saga.",
        )


def lets_earlier_go(step: StepState, outcome: UndoOutcome, options: UndoOptions) -> bool:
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
