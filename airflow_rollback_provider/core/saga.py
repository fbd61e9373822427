"""A saga's state, as a pure function of its events."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from airflow_rollback_provider.core.changes import one_of
from airflow_rollback_provider.core.checks import CheckResult
from airflow_rollback_provider.core.codec import load
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.plans import CONFLICT_MODES, UndoOutcome, UndoPlan

DEFAULT_RETENTION_DAYS = 30.0
MAX_RETENTION_DAYS = 36_500


class State(StrEnum):
    RUNNING = "running"
    AWAITING_APPROVAL = "awaiting_approval"
    COMMITTED = "committed"
    REFUSED = "refused"
    HELD = "held"
    KEPT = "kept"
    ROLLED_BACK = "rolled_back"
    COMPENSATED = "compensated"
    UNDO_INCOMPLETE = "undo_incomplete"

    @property
    def needs_person(self) -> bool:
        return self in {State.HELD, State.UNDO_INCOMPLETE}

    @property
    def undone(self) -> bool:
        return self in {State.ROLLED_BACK, State.COMPENSATED}

    @property
    def open(self) -> bool:
        return self.needs_person or self in {State.RUNNING, State.AWAITING_APPROVAL}


def check_retention(days: float) -> None:
    if not 0 <= days <= MAX_RETENTION_DAYS:
        raise RollbackError(
            Code.BAD_ARGUMENT, f"A retention cannot be {days} days.", f"Give 0 to {MAX_RETENTION_DAYS:,} days."
        )


@dataclass(frozen=True)
class SagaSpec:
    """What a saga is told when it begins.

    :param key: lets the tasks of one run find their saga. Sagas that follow one another may share it.
    :param origin: plain data from the front that began it, such as the DAG and the run.
    :param blocks: what does not run unless it commits.
    :param reapplies: the saga whose undo this one undoes.
    """

    owner: str
    domain: str = "default"
    name: str = ""
    key: str = ""
    on_failure: str = "rollback"
    on_check_failure: str | None = None
    on_conflict: str = "stop"
    on_overlap: str = "allow"
    undo_attempts: int = 3
    retention_days: float = DEFAULT_RETENTION_DAYS
    origin: dict[str, Any] = field(default_factory=dict)
    blocks: tuple[str, ...] = ()
    reapplies: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.owner, str) or not self.owner.strip():
            raise RollbackError(Code.BAD_ARGUMENT, "The saga has no owner.", "Name the person who answers for it.")
        one_of("on_failure", self.on_failure, ("rollback", "escalate"))
        one_of("on_check_failure", self.on_check_failure, ("rollback", "escalate", None))
        # Overwriting is a person's decision about conflicts that they have seen, so it cannot be set in advance.
        one_of("on_conflict", self.on_conflict, [mode for mode in CONFLICT_MODES if mode != "overwrite"])
        one_of("on_overlap", self.on_overlap, ("allow", "refuse"))
        one_of("undo_attempts", self.undo_attempts, range(1, 11))
        check_retention(self.retention_days)


@dataclass(frozen=True)
class TargetRef:
    """Where a step ran. `id` is the id kept in the database, an @, and what tells it from a copy."""

    engine: str
    location: str
    id: str
    conn_id: str | None = None


@dataclass(frozen=True)
class Stop:
    """Why a saga takes no more steps, and whether it stays in place for its owner."""

    cause: Problem
    hold: bool


@dataclass
class StepState:
    """One step. `undo_status` is how the last try at its undo ended: ran, failed or skipped."""

    name: str
    target: TargetRef | None = None
    request: dict[str, Any] = field(default_factory=dict)
    aborts: int = 0
    prepared: dict[str, tuple[int, UndoPlan]] = field(default_factory=dict)
    attempt: str | None = None
    plan: UndoPlan | None = None
    order: int = 0
    error: Problem | None = None
    withdrawn: bool = False
    checks: tuple[CheckResult, ...] = ()
    checked: bool = False
    finished: bool = False
    undo_prepared: dict[str, UndoOutcome] = field(default_factory=dict)
    undos: list[tuple[int, UndoOutcome]] = field(default_factory=list)
    last_undo: UndoOutcome | None = None
    undo_status: str | None = None

    @property
    def in_doubt(self) -> bool:
        """An attempt got as far as its commit, and the ledger does not know the outcome."""
        return self.plan is None and bool(self.prepared)

    @property
    def undone(self) -> bool:
        return bool(self.undos) and self.undos[-1][1].complete

    @property
    def live(self) -> bool:
        """Some of its writes are in place."""
        return self.plan is not None and not self.undone

    @property
    def passed(self) -> bool:
        return self.live and self.finished and self.checked and not any(result.blocks for result in self.checks)


@dataclass
class Saga:
    """`checks` are the group's own. `reapplied` maps each reapplying saga to the undos, by `seq`, that it took back."""

    id: str
    spec: SagaSpec
    begun_at: datetime
    changed_at: datetime
    state: State = State.RUNNING
    steps: dict[str, StepState] = field(default_factory=dict)
    checks: tuple[CheckResult, ...] = ()
    stop: Stop | None = None
    pruned: bool = False
    reapplied: dict[str, list[int]] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)

    @property
    def active(self) -> bool:
        """It may still take steps."""
        return self.state is State.RUNNING and self.stop is None

    @property
    def applied(self) -> list[StepState]:
        """The steps that committed, first to last."""
        return sorted((step for step in self.steps.values() if step.plan), key=lambda step: step.order)

    @property
    def live(self) -> list[StepState]:
        return [step for step in self.applied if step.live]

    @property
    def in_doubt(self) -> list[StepState]:
        return [step for step in self.steps.values() if step.in_doubt]

    @property
    def all_checks(self) -> list[CheckResult]:
        return [*(result for step in self.steps.values() for result in step.checks), *self.checks]

    @property
    def remains(self) -> list[str]:
        """The effects of its steps that no undo takes back."""
        return [
            effect for step in self.applied if step.plan and step.plan.schema for effect in step.plan.schema.remains
        ]

    @property
    def conflicts(self) -> int:
        return sum(step.last_undo.conflicts for step in self.live if step.last_undo)

    @property
    def expires_at(self) -> datetime:
        """When `prune` may drop its saved rows, unless it is open then."""
        return self.changed_at + timedelta(days=self.spec.retention_days)

    def ending(self) -> State:
        """The state in which a stopped saga would settle now."""
        if not self.live and not self.in_doubt:
            if self.remains:
                return State.COMPENSATED
            ran = self.applied or any(step.withdrawn for step in self.steps.values())
            return State.ROLLED_BACK if ran else State.REFUSED
        untouched = not any(step.undos for step in self.applied)
        return State.HELD if self.stop and self.stop.hold and untouched else State.UNDO_INCOMPLETE

    def apply_key(self, step: StepState) -> str:
        """The marker under which at most one attempt of the step can commit."""
        return f"{self.id}/{step.name}/apply/{step.aborts}"

    def undo_key(self, step: StepState) -> str:
        """The marker under which at most one more undo of the step can commit."""
        return f"{self.id}/{step.name}/undo/{len(step.undos)}"


def replay(events: Iterable[Event]) -> Saga:
    first, *rest = events
    saga = Saga(first.saga_id, load(SagaSpec, first.arguments), first.time, first.time, events=[first])
    for event in rest:
        saga.events.append(event)
        if (name := event.arguments.get("step")) is None:
            _advance_saga(saga, event)
        else:
            _advance_step(saga.steps.setdefault(name, StepState(name)), event)
        if event.action in {Action.STEP_APPLIED, Action.UNDO_APPLIED, Action.SAGA_KEPT}:
            saga.changed_at = event.time
        if event.action in {Action.UNDO_APPLIED, Action.STEP_ABORTED} and saga.state is not State.RUNNING:
            saga.state = saga.ending()
    return saga


def _advance_saga(saga: Saga, event: Event) -> None:
    data = event.arguments
    match event.action:
        case Action.SAGA_RESUMED:
            saga.state, saga.stop, saga.checks = State.RUNNING, None, ()
            for step in saga.steps.values():
                step.undo_status = step.last_undo = None
        case Action.SAGA_STOPPED:
            saga.stop = load(Stop, data)
        case Action.SAGA_SETTLED:
            saga.state = State(event.outcome)
        case Action.SAGA_KEPT:
            saga.state = State.KEPT
        case Action.SAGA_REAPPLIED:
            saga.reapplied[data["by"]] = data["undos"]
        case Action.SAGA_PRUNED:
            saga.pruned = True
        case Action.CHECKS_RAN:
            saga.checks = load(tuple[CheckResult, ...], data["results"])


def _advance_step(step: StepState, event: Event) -> None:
    data = event.arguments
    match event.action:
        case Action.STEP_INTENDED:
            step.target, step.request = load(TargetRef, data["target"]), data["request"]
            step.error, step.withdrawn, step.checks = None, False, ()
            step.checked = not step.request.get("checks")
        case Action.STEP_PREPARED:
            step.prepared[data["attempt"]] = (event.seq, load(UndoPlan, data["plan"]))
        case Action.STEP_APPLIED:
            step.attempt, step.error = data["attempt"], None
            step.order, step.plan = step.prepared[data["attempt"]]
            step.finished = not (step.plan.schema and step.plan.schema.runs_after_commit)
        case Action.STEP_FINISHED if step.plan and step.plan.schema:
            inverse = replace(step.plan.schema.inverse, expects=data["expects"])
            step.plan = replace(step.plan, schema=replace(step.plan.schema, inverse=inverse))
            step.finished, step.error = True, None
        case Action.STEP_FAILED if not step.finished:
            step.error, step.withdrawn = load(Problem, data["problem"]), data["withdrawn"]
        case Action.STEP_ABORTED:
            step.aborts += 1
            step.prepared.clear()
        case Action.CHECKS_RAN:
            step.checks = load(tuple[CheckResult, ...], data["results"])
            step.checked = step.checked or data["phase"] == "after"
        case Action.UNDO_PREPARED:
            step.undo_prepared[data["attempt"]] = load(UndoOutcome, data["outcome"])
        case Action.UNDO_APPLIED:
            step.last_undo, step.undo_status = load(UndoOutcome, data["outcome"]), "ran"
            step.undos.append((event.seq, step.last_undo))
        case Action.UNDO_FAILED if not step.undone:
            step.last_undo, step.undo_status = load(UndoOutcome, data["outcome"]), "failed"
        case Action.UNDO_SKIPPED if not step.undone:
            step.undo_status = "skipped"
