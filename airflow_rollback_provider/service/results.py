"""What the service's calls return."""

from __future__ import annotations

from dataclasses import dataclass, field

from airflow_rollback_provider.core.checks import CheckResult
from airflow_rollback_provider.core.downstream import BlastRadius, Refresh
from airflow_rollback_provider.core.errors import Problem
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.migrations import Classified
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.saga import Saga, State, StepState


@dataclass(frozen=True)
class StepReport:
    """`undo_status` is ran, failed or skipped; `None` when no undo was tried."""

    name: str
    plan: UndoPlan | None = None
    undo: UndoOutcome | None = None
    undo_status: str | None = None
    jobs: tuple[str, ...] = ()

    @property
    def remains(self) -> list[str]:
        """What no undo takes back, or confirms."""
        if self.plan and self.plan.effect and self.plan.effect.reason:
            return [f"{self.name} is irreversible: {self.plan.effect.reason}"]
        return StepState(self.name, plan=self.plan, lasting=self.undo.remains if self.undo else ()).remains


@dataclass(frozen=True)
class Result:
    """How a call left a saga.

    :param state: the true state. A dry run of a change has no saga, and so no id or state.
    :param would_be: only in a dry run, the state that the real call would reach.
    :param later: the sagas still in place that built on this one, newest first.
    :param cascaded: the undos of those, where they were asked for.
    :param downstream: only in a dry run, what rests on the tables that would change.
    :param refreshed: the asset events of an undo or a reapply.
    """

    saga_id: str | None
    state: State | None
    error: Problem | None = None
    steps: tuple[StepReport, ...] = ()
    checks: tuple[CheckResult, ...] = ()
    would_be: State | None = None
    later: tuple[str, ...] = ()
    cascaded: tuple[Result, ...] = ()
    downstream: BlastRadius | None = None
    refreshed: tuple[Refresh, ...] = ()

    @property
    def conflicts(self) -> int:
        own = sum(step.undo.conflicts for step in self.steps if step.undo)
        return own + sum(result.conflicts for result in self.cascaded)

    @property
    def undone(self) -> bool:
        """Every undo has run, or in a dry run would."""
        ending = self.would_be or self.state
        return ending is not None and (ending.undone or ending is State.REFUSED)


@dataclass(frozen=True)
class Rehearsal:
    """One migration, tried and not kept. It has a plan for each of its parts that applied.

    :param given_error: why its own undo is not used. That is a fault, but does not stop the migrations after it.
    :param tried: false when an earlier migration failed.
    """

    name: str
    statements: tuple[Classified, ...] = ()
    plans: tuple[UndoPlan, ...] = ()
    error: Problem | None = None
    given_error: Problem | None = None
    tried: bool = True


@dataclass(frozen=True)
class PruneResult:
    """Sagas by what happened to their saved rows. `still_open` are past their retention, and were left."""

    pruned: list[str] = field(default_factory=list)
    still_open: list[str] = field(default_factory=list)
    failed: dict[str, Problem] = field(default_factory=dict)


def result_of(saga: Saga, error: Problem | None = None) -> Result:
    saga = folded(saga)
    steps = tuple(
        StepReport(step.name, step.plan, step.last_undo, step.undo_status, step.jobs) for step in saga.applied
    )
    return Result(saga.id, saga.state, error, steps, tuple(saga.all_checks))
