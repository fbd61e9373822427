"""Asking people, and what their answers count for. The ledger holds the grant; a front only carries the answer."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from airflow_rollback_provider.core.approvals import Answer, Approval, Choice, Proposal, Verdict, plan_id
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.policy import Level, same_name
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.service.announcing import Announcing
from airflow_rollback_provider.service.dispatch import last_event, triggered_by
from airflow_rollback_provider.service.gate import (
    ApprovalNeeded,
    Standing,
    is_underway,
    not_run,
    refusal_in,
    refusal_of,
)
from airflow_rollback_provider.service.intents import Move
from airflow_rollback_provider.service.journal import require_active
from airflow_rollback_provider.service.proposing import Proposer
from airflow_rollback_provider.service.redaction import why_unrecordable
from airflow_rollback_provider.service.results import Result, result_of

LONGEST_COMMENT = 2000
POLL_SECONDS = 1.0
_ACTIONS = {
    Choice.APPROVE: Action.APPROVAL_GRANTED,
    Choice.REJECT: Action.APPROVAL_REJECTED,
    Choice.SEND_BACK: Action.APPROVAL_SENT_BACK,
    Choice.STEER: Action.APPROVAL_STEERED,
}


class Approving(Announcing):
    """An `asker` is the task that waits for the answer, and is empty for a command."""

    def review(self, saga_id: str, moves: Sequence[Move], values: dict[str, Any] | None = None) -> None:
        """Before the first step: return only if all may run. At L0 and L1 the plan is written out, and refused."""
        saga = self.saga(saga_id)
        require_active(saga)
        standing = self.gate.require_going(saga)
        if standing.level >= Level.L2:
            self.gate.admit(saga, moves)
            return
        proposal = self._propose(saga, standing, moves, standing.why, values or {})
        self.journal.record(saga, Action.PLAN_WRITTEN, proposal, resource=proposal.id, outcome=proposal.level)
        raise not_run(standing, saga.id)

    def ask(
        self,
        saga_id: str,
        needed: ApprovalNeeded,
        moves: Sequence[Move] = (),
        *,
        asker: str = "",
        values: dict[str, Any] | None = None,
        link: str = "",
    ) -> Approval:
        """Put a plan before the approvers, unless it is before them already.

        :param moves: the whole plan, if it is more than the step that needs a person.
        :param values: of the parameters that they may change.
        :param link: where they answer.
        """
        saga, values = self.saga(saga_id), values or {}
        moves = [needed.move if move.name == needed.move.name else move for move in moves or [needed.move]]
        known = saga.asked_by(asker)
        if known and known.pending and known.proposal.id == plan_id([*map(self.gate.intent, moves)], values):
            return known
        standing = self.gate.require_going(saga)
        people, *then = self._turns(saga, standing)
        proposal = self._propose(saga, standing, moves, needed.why, values)
        arguments = {"asker": asker, "proposal": proposal, "people": people, "then": [name for (name,) in then]}
        asked = self.journal.record(
            saga,
            Action.APPROVAL_REQUESTED,
            arguments | {"minutes": standing.rules.answer_minutes, "link": link},
            resource=proposal.id,
            outcome=f"asked {', '.join(people)}",
            only_if=lambda now: require_active(now) and now.asked_by(asker) == known,
        )
        saga, approval = self._asked(saga.id, asker)
        if asked:
            self.announce_request(saga, approval)
        return approval

    def answer(self, saga_id: str, answer: Answer, *, asker: str = "") -> Approval:
        """One that does not count is recorded as such, and raised. The request then stays open."""
        saga, approval = self._asked(saga_id, asker)
        answer = replace(answer, choice=_choice(answer.choice), by=answer.by or self.journal.actor * (not asker))
        if approval not in saga.awaited:
            state = f"plan {approval.proposal.id} is {approval.verdict}" if approval.verdict else f"it is {saga.state}"
            raise RollbackError(
                Code.WRONG_STATE, f"Saga {saga.id} waits for no answer: {state}.", "An answer now changes nothing."
            )
        arguments = {"request": approval.seq, "comment": self.journal.hide(answer.comment.strip()[:LONGEST_COMMENT])}
        if objection := self._objection(saga, approval, answer):
            self.ignore(saga.id, answer, objection, asker=asker)
            raise objection
        if answer.choice is Choice.STEER:
            arguments["values"] = answer.values
        if not self.journal.record(
            saga,
            _ACTIONS[Choice(answer.choice)],
            arguments,
            resource=approval.proposal.id,
            outcome=answer.choice,
            approver=answer.by,
            only_if=lambda now: approval in now.awaited,
        ):
            return self.answer(saga.id, answer, asker=asker)
        return self._conclude(saga.id, asker)

    def require_counting(self, saga_id: str, answer: Answer, *, asker: str = "") -> None:
        """Raise if the answer would not count. Records nothing."""
        if objection := self._objection(*self._asked(saga_id, asker), answer):
            raise objection

    def ignore(self, saga_id: str, answer: Answer, why: RollbackError, *, asker: str = "") -> None:
        """Record that an answer does not count. Its giver sees the form come back, and so is told why."""
        saga, approval = self._asked(saga_id, asker)
        problem = replace(why.problem, message=self.journal.hide(why.message))
        arguments = {"request": approval.seq, "by": answer.by, "choice": answer.choice, "problem": problem}
        self.journal.record(saga, Action.APPROVAL_IGNORED, arguments, resource=approval.proposal.id, outcome=why.code)
        if asker and answer.by in approval.people:
            self.announce_request(saga, approval, [answer.by], f"Your answer did not count. {problem}")

    def chase(self, saga_id: str, *, asker: str = "", now: datetime | None = None) -> Approval:
        """When a turn is over, ask the next person. When nobody is left, the request expires."""
        saga, approval = self._asked(saga_id, asker)
        if (now or datetime.now(UTC)) < approval.deadline or not (approval in saga.awaited or is_unused(saga)):
            return approval
        silent = f"{' and '.join(approval.people)} did not answer in {approval.minutes:g} minutes"
        arguments: dict[str, Any] = {"request": approval.seq, "comment": silent}
        if escalates := approval.pending and bool(approval.then):
            arguments |= {"people": approval.then[:1], "then": approval.then[1:]}
        elif not approval.pending:
            arguments["comment"] = "it was approved, and not run within a day"
        moved = self.journal.record(
            saga,
            Action.APPROVAL_ESCALATED if escalates else Action.APPROVAL_EXPIRED,
            arguments,
            resource=approval.proposal.id,
            outcome=f"asked {approval.then[0]}" if escalates else "expired",
            only_if=lambda it: it.active and it.asked_by(asker) == approval and (approval.pending or is_unused(it)),
        )
        if moved and escalates:
            self.announce_request(*self._asked(saga.id, asker), note=f"It comes to you because {silent}.")
        return self._conclude(saga.id, asker) if moved else self._asked(saga.id, asker)[1]

    def wait_for_answer(self, saga_id: str) -> Result:
        """For a command's plan. If the saga is then `running`, the same call makes the change."""
        while (saga := self.saga(saga_id)).awaited:
            if self.chase(saga.id).pending:
                time.sleep(POLL_SECONDS)
        # Whoever refused it may not have stopped it yet.
        if refusal := refusal_in(saga):
            return self.settle(saga.id, refusal.problem)
        return result_of(saga) if saga.active else self.settle(saga.id)

    def _asked(self, saga_id: str, asker: str) -> tuple[Saga, Approval]:
        saga = self.saga(saga_id)
        if approval := saga.asked_by(asker):
            return saga, approval
        if saga.awaited:
            raise RollbackError(
                Code.WRONG_STATE,
                f"Saga {saga.id} belongs to a DAG run, and only a user who is signed in to Airflow can answer.",
                f"Answer the task {saga.awaited[0].asker} under Required Actions.",
            )
        raise RollbackError(Code.WRONG_STATE, f"Saga {saga.id} is {saga.state}, and asks for nothing.", "Check the id.")

    def _propose(
        self, saga: Saga, standing: Standing, moves: Sequence[Move], why: str, values: dict[str, Any]
    ) -> Proposal:
        if fault := why_unrecordable(values, self.journal.hide):
            raise RollbackError(Code.BAD_ARGUMENT, f"A param that can be steered {fault}.", "Take it out of steer=.")
        proposer = Proposer(self._runner, lambda target: self._tracer(target.url is None), saga, standing.level)
        return proposer.propose([move for move in moves if not is_underway(saga, move.name)], why, values)

    def _turns(self, saga: Saga, standing: Standing) -> list[tuple[str, ...]]:
        rules = standing.rules
        turns = [rules.approvers or (rules.owner,), *((name,) for name in rules.escalate_to)]
        turns = [tuple(name for name in turn if not _is_barred(saga, standing, name)) for turn in turns]
        if not any(turns):
            raise RollbackError(
                Code.NOT_APPROVED,
                f"Nobody can approve this: the policy bars its requester, {triggered_by(saga)}, and names no one else.",
                f"Add an approver to the domain {saga.spec.domain}, or have someone else start it.",
            )
        return [turn for turn in turns if turn]

    def _objection(self, saga: Saga, approval: Approval, answer: Answer) -> RollbackError | None:
        standing, plan, who = self.gate.standing(saga.spec), approval.proposal, answer.by or "Nobody"
        fix = f"It waits for {' or '.join(approval.people)}."
        if _is_barred(saga, standing, who):
            why = f"{who} requested this change, and the policy bars the requester."
        elif answer.by not in standing.rules.named:
            why = f"{who} is not an approver of the domain {saga.spec.domain}."
        elif answer.by not in approval.people:
            why = f"It is not {who}'s turn to answer."
        elif (answer.at or datetime.now(UTC)) > approval.deadline:
            why, fix = (
                f"{who}'s turn ended at {approval.deadline:%Y-%m-%d %H:%M:%S} UTC.",
                "A late answer grants nothing.",
            )
        elif answer.choice is Choice.APPROVE and answer.plan not in {None, plan.id}:
            why = f"The answer is for the plan {answer.plan}, and the plan is now {plan.id}."
            fix = f"Read that one (airflow-rollback show {saga.id}), and give its id with your answer."
        elif answer.choice is Choice.STEER and (fault := self._steering_fault(plan, answer.values)):
            why, fix = fault, f"The parameters that can be steered: {', '.join(plan.values) or 'none'}."
        else:
            return None
        return RollbackError(Code.NOT_AN_APPROVER, why, fix)

    def _steering_fault(self, plan: Proposal, values: dict[str, Any]) -> str | None:
        if closed := sorted(values.keys() - plan.values.keys()):
            return f"The author has not opened {', '.join(closed)}."
        if fault := why_unrecordable(values, self.journal.hide):
            return f"A new value {fault}."
        return "Steering needs a changed value." if plan.values | values == plan.values else None

    def _conclude(self, saga_id: str, asker: str) -> Approval:
        """A refusal stops the saga. A command's has no task to settle it, or to tell whoever asked."""
        saga, approval = self._asked(saga_id, asker)
        if refusal := refusal_of(approval):
            (self.stop if asker else self.settle)(saga.id, refusal.problem)
        if not asker:
            self.announce_verdict(self.saga(saga.id), approval)
        return approval


def is_unused(saga: Saga) -> bool:
    """A command's plan has been approved, and the command has not been given again."""
    approval, last = saga.asked_by(""), last_event(saga, Action.APPROVAL_GRANTED, Action.STEP_INTENDED)
    granted = approval is not None and approval.verdict is Verdict.GRANTED
    return saga.active and granted and last is not None and last.action == Action.APPROVAL_GRANTED


def _is_barred(saga: Saga, standing: Standing, name: str) -> bool:
    return standing.rules.bar_requester and same_name(name, triggered_by(saga) or "")


def _choice(given: str) -> Choice:
    for choice in Choice:
        if same_name(choice, given.replace("_", " ").replace("-", " ")):
            return choice
    raise RollbackError(Code.BAD_ARGUMENT, f"An answer cannot be {given!r}.", f"Give one of {', '.join(Choice)}.")
