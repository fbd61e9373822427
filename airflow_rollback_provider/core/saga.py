"""A saga and its steps, as the ledger has them."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any

from airflow_rollback_provider.core.approvals import Approval, Proposal, Verdict
from airflow_rollback_provider.core.changes import one_of
from airflow_rollback_provider.core.checks import CheckResult
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Event
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.outside import Closing, Ending, Opening
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.policy import Level
from airflow_rollback_provider.core.rulings import CONFLICT_MODES
from airflow_rollback_provider.core.step_names import whole_step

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
    def unsettled(self) -> bool:
        return self in {State.RUNNING, State.AWAITING_APPROVAL}

    @property
    def open(self) -> bool:
        return self.needs_person or self.unsettled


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
    :param level: counts where it is stricter than the policy's.
    :param deadline: no step starts after this time, in ISO form.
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
    level: str | None = None
    deadline: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.owner, str) or not self.owner.strip():
            raise RollbackError(Code.BAD_ARGUMENT, "The saga has no owner.", "Name the person who answers for it.")
        if not isinstance(self.domain, str) or not self.domain.strip():
            raise RollbackError(Code.BAD_ARGUMENT, "The saga has no domain.", "Name one, or leave the argument out.")
        if self.level is not None:
            object.__setattr__(self, "level", Level.of(self.level).name)
        one_of("on_failure", self.on_failure, ("rollback", "escalate"))
        one_of("on_check_failure", self.on_check_failure, ("rollback", "escalate", None))
        # Overwriting is a person's decision about conflicts that they have seen, so it cannot be set in advance.
        one_of("on_conflict", self.on_conflict, [mode for mode in CONFLICT_MODES if mode != "overwrite"])
        one_of("on_overlap", self.on_overlap, ("allow", "refuse"))
        one_of("undo_attempts", self.undo_attempts, range(1, 11))
        check_retention(self.retention_days)

    @property
    def is_remediation(self) -> bool:
        """It has no steps, and accounts for the sagas that try its playbooks."""
        return "playbooks" in self.origin


@dataclass(frozen=True)
class TargetRef:
    """Where a step ran. `id` is the id kept in the database, an @, and what tells it from a copy."""

    engine: str
    location: str
    id: str
    conn_id: str | None = None
    hook_params: dict[str, Any] | None = None


@dataclass(frozen=True)
class Stop:
    """Why a saga takes no more steps, and whether it stays in place for its owner."""

    cause: Problem
    hold: bool


@dataclass
class StepState:
    """One step. `undo_status` is how the last try at its undo ended: ran, failed or skipped.

    :param idle: it only read, and has nothing to undo.
    :param opening: set for a step that works outside our transaction, as are `closing` and `parked`.
    :param parked: it has given up its worker, and waits for something elsewhere.
    :param cleared: a person has resumed the saga since it closed.
    :param closings: how each of its tries ended.
    :param replaced_by: the step that is its next try.
    :param jobs: the warehouse's ids for its queries.
    :param lasting: what its DAG run was last seen to have done that no undo takes back.
    :param touched: an undo committed, and then did not confirm.
    """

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
    idle: bool = False
    opening: Opening | None = None
    closing: Closing | None = None
    parked: bool = False
    cleared: bool = False
    closings: tuple[Closing, ...] = ()
    replaced_by: str | None = None
    jobs: tuple[str, ...] = ()
    lasting: tuple[str, ...] = ()
    touched: bool = False

    @property
    def open(self) -> bool:
        """Its work, outside our transaction, has started and has not been accounted for."""
        return self.opening is not None and self.closing is None

    @property
    def in_doubt(self) -> bool:
        """It may have taken effect, and the ledger does not know."""
        return self.open or (self.plan is None and bool(self.prepared))

    @property
    def batch_of(self) -> str | None:
        """The name of the batched step that it is a part of."""
        return self.plan.batch.step if self.plan and self.plan.batch else self.request.get("batch_of")

    @property
    def outcome_unknown(self) -> bool:
        return self.closing is not None and self.closing.ending in {Ending.LOST, Ending.ADRIFT}

    @property
    def only_marks_ranges(self) -> bool:
        return self.plan is not None and self.plan.batch is not None and not self.plan.batch.number

    @property
    def uncovered(self) -> tuple[str, ...]:
        """What its tool wrote beyond the copies, or may have if it never said."""
        if self.opening is None or self.closing is None:
            return ()
        return self.closing.report.strayed if self.closing.report else self.opening.doubts

    @property
    def remains(self) -> list[str]:
        """A new source of these must be in the ledger's `IS_UNUSUAL`, or a search for `compensated` misses it."""
        plan = self.plan
        if plan is None:
            return []
        found = [*(plan.schema.remains if plan.schema else ()), *plan.remains, *self.uncovered, *self.lasting]
        if plan.effect and plan.effect.reason:
            ran = "ran" if self.finished else "did not finish, and may have taken effect"
            found.append(f"{self.name} {ran}. It is irreversible: {plan.effect.reason}")
        elif plan.effect and not plan.effect.kind and "confirm" not in plan.effect.digests:
            found.append(f"{self.name} has no confirm function, so nothing shows that its undo worked")
        return found

    @property
    def objections(self) -> list[str]:
        if self.plan is None or self.undone:
            return []
        found = [*self.plan.objections, *self.uncovered]
        if self.plan.effect and self.plan.effect.reason and self.outcome_unknown:
            found.append(f"it is not known whether the irreversible step {self.name} took effect")
        elif self.plan.attribution == "window" and self.closing and self.closing.ending == Ending.ADRIFT:
            found.append(f"work that {self.name} started elsewhere may still be writing; stop it before any undo")
        return found

    @property
    def undo_begun(self) -> bool:
        """An undo has changed something, or has started what may have: a user's function, or DDL on a warehouse."""
        tried = self.plan is not None and not self.plan.undone_at_once and bool(self.undo_prepared)
        return self.plan is not None and (bool(self.undos) or self.touched or tried)

    @property
    def undone(self) -> bool:
        return bool(self.undos) and self.undos[-1][1].complete

    @property
    def live(self) -> bool:
        """Some of its writes are in place."""
        return self.plan is not None and not self.undone

    @property
    def needs_undo(self) -> bool:
        """Its undo has rows or definitions to put back, or a function to call."""
        return self.plan is not None and (self.plan.calls_back or not self.plan.empty)

    @property
    def passed(self) -> bool:
        if self.idle or self.replaced_by:
            return True
        judged = self.checked and not any(result.blocks for result in self.checks)
        return self.live and self.finished and judged and self.error is None


@dataclass
class Saga:
    """`checks` are the group's own. `reapplied` maps each reapplying saga to the undos, by `seq`, that it took back.

    :param released: when its run is next cleared, its tasks do nothing, and what follows them goes on.
    :param written: at L0 and L1, the plan that was written out and not run.
    :param steered: the values that approvers gave its parameters.
    """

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
    released: bool = False
    approvals: tuple[Approval, ...] = ()
    written: Proposal | None = None
    steered: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def imagined(cls, spec: SagaSpec) -> Saga:
        """For a dry run or a plan. It has no id, and no entry in the ledger."""
        now = datetime.now(UTC)
        return cls("", spec, now, now)

    @property
    def active(self) -> bool:
        """It may still take steps."""
        return self.state.unsettled and self.stop is None

    @property
    def awaited(self) -> list[Approval]:
        return [approval for approval in self.approvals if approval.pending] if self.active else []

    @property
    def grants(self) -> list[Approval]:
        return [approval for approval in self.approvals if approval.verdict is Verdict.GRANTED]

    def grant_for(self, step: str) -> Approval | None:
        return next((each for each in reversed(self.grants) if each.proposal.digest_of(whole_step(step))), None)

    def asked_by(self, asker: str) -> Approval | None:
        return next((approval for approval in reversed(self.approvals) if approval.asker == asker), None)

    @property
    def applied(self) -> list[StepState]:
        """The steps that committed, first to last."""
        return sorted((step for step in self.steps.values() if step.plan), key=lambda step: step.order)

    @property
    def live(self) -> list[StepState]:
        return [step for step in self.applied if step.live]

    @property
    def plans(self) -> list[UndoPlan]:
        return [step.plan for step in self.applied if step.plan]

    @property
    def tables(self) -> list[str]:
        """The labels of those that it changed."""
        return list(dict.fromkeys(label for plan in self.plans for label in plan.labels))

    @property
    def rows(self) -> int:
        return sum(plan.rows for plan in self.plans)

    @property
    def undoable(self) -> bool:
        """Something is left to undo, and what that takes is still kept."""
        return not self.pruned and any(step.needs_undo for step in self.live)

    @property
    def cause(self) -> Problem | None:
        return self.stop.cause if self.stop else None

    @property
    def in_doubt(self) -> list[StepState]:
        return [step for step in self.steps.values() if step.in_doubt]

    @property
    def all_checks(self) -> list[CheckResult]:
        return [*(result for step in self.steps.values() for result in step.checks), *self.checks]

    @property
    def remains(self) -> list[str]:
        """The effects of its steps that no undo takes back."""
        return [effect for step in self.applied for effect in step.remains]

    @property
    def objections(self) -> list[str]:
        """Why it is not undone automatically, whatever it was told to do on a failure."""
        return list(dict.fromkeys(objection for step in self.applied for objection in step.objections))

    @property
    def holds(self) -> bool:
        """It has stopped, and stays in place for its owner."""
        return self.stop is not None and (self.stop.hold or bool(self.objections))

    @property
    def accepted(self) -> bool:
        return self.state in {State.COMMITTED, State.KEPT}

    @property
    def conflicts(self) -> int:
        return sum(step.last_undo.conflicts for step in self.live if step.last_undo)

    @property
    def expires_at(self) -> datetime:
        """When `prune` may drop its saved rows, unless it is open then."""
        return self.changed_at + timedelta(days=self.spec.retention_days)

    def ending(self) -> State:
        """The state in which a stopped saga would settle now."""
        steps = self.steps.values()
        if self.spec.is_remediation and self.holds:
            return State.HELD
        if not any(step.live or step.in_doubt for step in steps if not step.only_marks_ranges):
            if self.remains:
                return State.COMPENSATED
            ran = any(step.withdrawn or (step.plan and not step.only_marks_ranges) for step in steps)
            return State.ROLLED_BACK if ran else State.REFUSED
        untouched = not any(step.undo_begun and not step.replaced_by for step in reversed(steps))
        return State.HELD if untouched and self.holds else State.UNDO_INCOMPLETE

    def current(self, name: str) -> StepState | None:
        """The latest try of a step."""
        step = self.steps.get(name)
        while step and step.replaced_by:
            step = self.steps[step.replaced_by]
        return step

    def apply_key(self, step: StepState) -> str:
        """The marker under which at most one attempt of the step can commit."""
        return f"{self.id}/{step.name}/apply/{step.aborts}"

    def undo_key(self, step: StepState) -> str:
        """The marker under which at most one more undo of the step can commit."""
        return f"{self.id}/{step.name}/undo/{len(step.undos)}"
