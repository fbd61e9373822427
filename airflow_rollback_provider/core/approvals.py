"""What is put before a person, and what they said to it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from airflow_rollback_provider.core.codec import load
from airflow_rollback_provider.core.events import Action, Event

GRANT_LASTS = timedelta(hours=24)
"""For how long the approval of a command waits for that command to be given again."""


class Choice(StrEnum):
    APPROVE = "Approve"
    REJECT = "Reject"
    SEND_BACK = "Send back"
    STEER = "Steer"


class Verdict(StrEnum):
    GRANTED = "granted"
    REJECTED = "rejected"
    SENT_BACK = "sent back"
    STEERED = "steered"
    EXPIRED = "expired"
    VOID = "void"


VERDICTS = {
    Action.APPROVAL_GRANTED: Verdict.GRANTED,
    Action.APPROVAL_REJECTED: Verdict.REJECTED,
    Action.APPROVAL_SENT_BACK: Verdict.SENT_BACK,
    Action.APPROVAL_STEERED: Verdict.STEERED,
    Action.APPROVAL_EXPIRED: Verdict.EXPIRED,
    Action.APPROVAL_VOIDED: Verdict.VOID,
}


@dataclass(frozen=True)
class Intent:
    """What one step is going to do. It holds no secret and no row value.

    :param digest: of all that decides what it does. Empty while that is not known; `notes` then say why.
    :param text: its SQL, or its operator and arguments.
    :param effects: what its rehearsal changed, and how its checks went.
    :param failure: why its rehearsal failed.
    :param script: at L0, how a person makes the change and takes it back.
    """

    name: str
    digest: str = ""
    consequences: tuple[str, ...] = ()
    target: str = ""
    text: str = ""
    slices: tuple[str, ...] = ()
    undo: str = ""
    effects: tuple[str, ...] = ()
    failure: str = ""
    notes: tuple[str, ...] = ()
    script: str = ""


@dataclass(frozen=True)
class Proposal:
    """One plan.

    :param why: it does not simply run.
    :param values: of the parameters that an approver may change.
    """

    level: str
    why: str
    intents: tuple[Intent, ...]
    downstream: tuple[str, ...] = ()
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return plan_id(self.intents, self.values)

    def digest_of(self, step: str) -> str:
        return next((intent.digest for intent in self.intents if intent.name == step), "")


def plan_id(intents: Sequence[Intent], values: dict[str, Any]) -> str:
    covered = [sorted([intent.name, intent.digest] for intent in intents), values]
    return "p" + hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()[:15]


@dataclass(frozen=True)
class Answer:
    """
    :param choice: one of `Choice`, in any letter case.
    :param plan: the id of the plan that the person saw, if the front knows it.
    :param values: for the parameters that the author opened.
    :param at: when it was given, if that is not now.
    """

    choice: str
    by: str = ""
    comment: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    plan: str | None = None
    at: datetime | None = None


@dataclass(frozen=True)
class Approval:
    """One request, known by the number of its entry.

    :param asker: the task that waits for it; empty for a command.
    :param people: whose turn it is, since `since`. Each of `then` has a turn after them.
    :param by: who answered.
    """

    seq: int
    asker: str
    proposal: Proposal
    people: tuple[str, ...]
    then: tuple[str, ...]
    minutes: float
    since: datetime
    verdict: Verdict | None = None
    by: str | None = None
    comment: str = ""

    @property
    def pending(self) -> bool:
        return self.verdict is None

    @property
    def deadline(self) -> datetime:
        """Of this turn; once it is granted, of its use by a command."""
        return self.since + (GRANT_LASTS if self.verdict is Verdict.GRANTED else timedelta(minutes=self.minutes))


def advance_approvals(known: tuple[Approval, ...], event: Event) -> tuple[Approval, ...]:
    data = event.arguments
    if event.action == Action.APPROVAL_REQUESTED:
        proposal, people, then = load(Proposal, data["proposal"]), tuple(data["people"]), tuple(data["then"])
        new = Approval(event.seq, data["asker"], proposal, people, then, data["minutes"], event.time)
        return (*(replace(each, verdict=Verdict.VOID) if _overtakes(new, each) else each for each in known), new)
    if event.action == Action.APPROVAL_ESCALATED:
        change: dict[str, Any] = {"people": tuple(data["people"]), "then": tuple(data["then"])}
    elif event.action in VERDICTS:
        change = {"verdict": VERDICTS[Action(event.action)], "by": event.approver, "comment": data.get("comment", "")}
    else:
        return known
    return tuple(replace(each, since=event.time, **change) if each.seq == data["request"] else each for each in known)


def _overtakes(new: Approval, old: Approval) -> bool:
    same_steps = any(intent.digest and old.proposal.digest_of(intent.name) for intent in new.proposal.intents)
    return old.pending and (old.asker == new.asker or same_steps)
