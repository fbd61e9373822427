"""Decides whether a step may run now. Every step of every front passes here, and no undo does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from airflow_rollback_provider.core.approvals import Approval, Intent, Verdict
from airflow_rollback_provider.core.changes import Backfill, Step
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.halts import SWITCHES, Halt, require_unhalted, standing_halts
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.policy import NO_POLICY, Consequence, Level, Rules, class_of, in_order
from airflow_rollback_provider.core.saga import Saga, SagaSpec
from airflow_rollback_provider.service import breaker
from airflow_rollback_provider.service.intents import Move, intent_of, is_irreversible
from airflow_rollback_provider.service.journal import Journal
from airflow_rollback_provider.service.targets import Targets


class ApprovalNeeded(RollbackError):
    """At most the earlier batches of `move` are in place. It is no failure: the front asks, and tries again."""

    def __init__(self, move: Move, why: str) -> None:
        super().__init__(Code.NEEDS_APPROVAL, f"A person must approve this first: {why}.", "Wait for the answer.")
        self.move = move
        self.why = why


@dataclass(frozen=True)
class Standing:
    """What a saga may do at this moment. `why` says where its level comes from."""

    rules: Rules
    level: Level
    why: str
    has_file: bool

    @property
    def is_free(self) -> bool:
        """Whatever has an undo runs at once."""
        return self.level >= Level.L3 and not self.rules.needs_person


@dataclass(frozen=True)
class Gate:
    journal: Journal
    targets: Targets

    def standing(self, spec: SagaSpec, *, record: bool = True) -> Standing:
        """Raises if the policy cannot be read, or does not know the domain. `record` lets the breaker trip."""
        policy = self.journal.policy.read()
        rules = policy.rules(spec.domain)
        level, why = rules.level, f"the domain {spec.domain} is at {rules.level.title}"
        if spec.level and (asked := Level.of(spec.level)) < level:
            level, why = asked, f"the saga asks for {asked.title}"
        if level > Level.L2 and (
            sagas := breaker.tripped_by(self.journal, spec.domain, rules.trip_after, record=record)
        ):
            level = Level.L2
            why = f"the circuit breaker holds {spec.domain} at L2, after {len(sagas):,} failed or undone sagas in a row"
        return Standing(rules if rules.owner else replace(rules, owner=spec.owner), level, why, bool(policy.text))

    def resolved(self, spec: SagaSpec) -> SagaSpec:
        """With what its level says of a failed check. A policy that cannot be used refuses its first step."""
        with suppress(RollbackError):
            if spec.on_check_failure is None and self.standing(spec, record=False).level is Level.L4:
                return replace(spec, on_check_failure="rollback")
        return spec

    def halts(self) -> list[Halt]:
        return standing_halts(self.journal.ledger.notes(SWITCHES))

    def require_going(self, saga: Saga) -> Standing:
        """Raise if no step of the saga may start, whatever it does. One with no id is a dry run's."""
        require_unhalted(self.halts(), saga.spec, saga.id)
        if refusal := refusal_in(saga):
            raise refusal
        if saga.spec.deadline and datetime.now(UTC) > datetime.fromisoformat(saga.spec.deadline):
            raise RollbackError(Code.OUT_OF_TIME, "The remediation's time is used up.", "Give it a larger time_budget.")
        standing = self.standing(saga.spec, record=bool(saga.id))
        if not standing.has_file and saga.events and saga.events[0].policy_hash != NO_POLICY.hash:
            raise RollbackError(
                Code.BAD_POLICY,
                f"Saga {saga.id} began under a policy, and this process has none.",
                "Give every worker the same [rollback] policy_file.",
            )
        return standing

    def require_trial(self, spec: SagaSpec) -> Standing:
        """Raise if an agent may not even rehearse: a rehearsal runs its SQL, and takes its locks."""
        standing = self.require_going(Saga.imagined(spec))
        if standing.level is Level.L0:
            raise not_run(standing, "")
        return standing

    def admit(self, saga: Saga, moves: Sequence[Move]) -> Standing:
        """Return only if all of them may run now."""
        standing = self.require_going(saga)
        if standing.level < Level.L2:
            raise not_run(standing, saga.id)
        needs = [self._need(saga, standing, move) for move in moves if not is_underway(saga, move.name)]
        if needed := next(filter(None, needs), None):
            raise needed
        return standing

    def vetting(self, saga: Saga, standing: Standing, step: Step) -> Callable[[UndoPlan], None] | None:
        """SQL can delete without saying so: through a cascade, a procedure, or a reload from an empty source."""
        grant = saga.grant_for(step.name)
        granted = [intent for intent in grant.proposal.intents if intent.name == step.name] if grant else []
        if any(Consequence.DELETES in intent.consequences for intent in granted):
            return None
        if not {Consequence.DELETES, Consequence.SEVERE} & {*standing.rules.needs_person}:
            return None
        refills = isinstance(step.change, Backfill) and not step.change.allow_empty

        def vet(plan: UndoPlan) -> None:
            for table in plan.written:
                if table.deleted and not (table.inserted or table.updated or (refills and table.direct)):
                    move = replace(step, consequences=(*step.consequences, Consequence.DELETES))
                    raise ApprovalNeeded(
                        move, f"{step.name} deletes rows of {table.label}, and puts none in their place"
                    )

        return vet

    def intent(self, move: Move) -> Intent:
        return intent_of(move, self.journal, self.targets)

    def _need(self, saga: Saga, standing: Standing, move: Move) -> ApprovalNeeded | None:
        if isinstance(move, Intent) and not move.digest:
            return None  # it is judged when it is known
        if grant := saga.grant_for(move.name):
            if grant.proposal.digest_of(move.name) != self.intent(move).digest:
                raise self._void(saga, grant, move.name)
            return None
        if standing.level is Level.L2:
            return ApprovalNeeded(move, standing.why)
        # With no policy there is nobody else to ask than the person who has accepted a migration's statement by name.
        if is_irreversible(move) and (standing.has_file or not isinstance(move, Step)):
            return ApprovalNeeded(move, f"{move.name} is irreversible")
        if standing.is_free:
            return None
        classes = in_order(self.intent(move).consequences)
        if listed := [each for each in classes if each in standing.rules.needs_person]:
            kind = class_of(classes if Consequence.SEVERE in listed else listed)
            return ApprovalNeeded(move, f"{move.name} is of the class {kind}, for which the policy wants a person")
        return None

    def _void(self, saga: Saga, grant: Approval, name: str) -> RollbackError:
        why = f"{name} is not what {grant.by} approved: its SQL, arguments, slices, checks or database differ"
        arguments = {"request": grant.seq, "comment": why}
        self.journal.record(saga, Action.APPROVAL_VOIDED, arguments, resource=grant.proposal.id, approver=grant.by)
        return RollbackError(
            Code.APPROVAL_VOID,
            f"The approval of plan {grant.proposal.id} is void, and the step was not run. {why}.",
            "Run it again, to propose the new plan. A template must render the same each time.",
        )


def is_underway(saga: Saga, name: str) -> bool:
    """Only its checks or its waiting are left. That it is the same step as before is seen to where it runs."""
    step = saga.current(name)
    return step is not None and (step.parked or (step.finished and not (step.closing and step.closing.checks)))


def not_run(standing: Standing, saga_id: str) -> RollbackError:
    fate = "rehearsed" if standing.level is Level.L1 else "written out for a person"
    where = f"`airflow-rollback show {saga_id}` has the plan. " if saga_id else ""
    return RollbackError(
        Code.NOT_RUN,
        f"Changes are only {fate}, because {standing.why}.",
        f"{where}To have it run, raise the level to L2 or above.",
    )


def refusal_in(saga: Saga) -> RollbackError | None:
    return next(filter(None, map(refusal_of, saga.approvals)), None)


def refusal_of(approval: Approval) -> RollbackError | None:
    plan, said = approval.proposal.id, f": {approval.comment.rstrip('.')}" if approval.comment else ""
    match approval.verdict:
        case Verdict.REJECTED:
            return RollbackError(Code.NOT_APPROVED, f"{approval.by} rejected plan {plan}{said}.", "Talk to them.")
        case Verdict.SENT_BACK:
            return RollbackError(
                Code.NOT_APPROVED, f"{approval.by} sent plan {plan} back{said}.", "Revise it, and run it again."
            )
        case Verdict.EXPIRED:
            return RollbackError(
                Code.NOT_APPROVED,
                f"The request to approve plan {plan} has expired{said}.",
                "Run it again, to ask anew.",
            )
    return None
