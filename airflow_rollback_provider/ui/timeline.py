"""A saga's receipts, as the few moments that a person wants to see."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.core.step_names import whole_step


@dataclass(frozen=True)
class Moment:
    """`tone` is good, bad, undo or plain."""

    time: datetime
    tone: str
    text: str
    detail: str = ""


_OF_A_PERSON = {
    Action.APPROVAL_GRANTED: ("good", "Approved"),
    Action.APPROVAL_REJECTED: ("bad", "Rejected"),
    Action.APPROVAL_SENT_BACK: ("bad", "Sent back"),
    Action.APPROVAL_STEERED: ("plain", "Steered"),
    Action.SAGA_BEGUN: ("plain", "Begun"),
    Action.SAGA_RESUMED: ("plain", "Resumed"),
    Action.SAGA_KEPT: ("good", "Kept"),
    Action.ESCALATION_ACKNOWLEDGED: ("plain", "Acknowledged"),
}


def timeline(saga: Saga) -> list[Moment]:
    """A step's batches and parts are one moment, at the time of the last."""
    moments: dict[object, Moment] = {}
    counts: dict[object, int] = {}
    for event in saga.events:
        if (found := _moment(saga, event)) is not None:
            step = event.arguments.get("step")
            is_part = step and (step != whole_step(step) or saga.steps[step].batch_of or f"{step}#1" in saga.steps)
            key = (event.action, whole_step(step), found[0]) if step and is_part else event.seq
            counts[key] = counts.get(key, 0) + 1
            moments.pop(key, None)
            tone, text, detail = found
            moments[key] = Moment(
                event.time, tone, text, f"{counts[key]:,} parts so far" if counts[key] > 1 else detail
            )
    return list(moments.values())


def _moment(saga: Saga, event: Event) -> tuple[str, str, str] | None:
    data = event.arguments
    step = whole_step(data.get("step") or "")
    if event.action in _OF_A_PERSON:
        tone, verb = _OF_A_PERSON[Action(event.action)]
        return tone, f"{verb} by {event.approver or event.actor}", data.get("comment") or data.get("reason") or ""
    match event.action:
        case Action.APPROVAL_REQUESTED | Action.APPROVAL_ESCALATED:
            return "plain", f"Approval asked of {' or '.join(data['people'])}", data.get("comment", "")
        case Action.APPROVAL_EXPIRED | Action.APPROVAL_VOIDED:
            return "bad", f"The approval is {'expired' if event.outcome else 'void'}", data["comment"]
        case Action.APPROVAL_IGNORED:
            return "bad", f"An answer by {data['by']} did not count", data["problem"]["message"]
        case Action.PLAN_WRITTEN:
            return "plain", f"The plan was written out, at {event.outcome}", ""
        case Action.PLAYBOOK_TRIED:
            return "plain", f"Playbook {event.resource}: {event.outcome.replace('_', ' ')}", data["why"]
        case Action.STEP_OPENED:
            return "plain", f"{step} started", ""
        case Action.STEP_APPLIED:
            plan = saga.steps[data["step"]].plan
            return (
                "good",
                f"{step} applied",
                f"{plan.rows:,} rows of {', '.join(plan.labels)}" if plan and plan.labels else "",
            )
        case Action.STEP_CLOSED:
            return (
                ("bad", f"{step} failed", data["problem"]["message"])
                if data["problem"]
                else ("good", f"{step} finished", "")
            )
        case Action.STEP_FAILED:
            return "bad", f"{step} failed", data["problem"]["message"]
        case Action.CHECKS_RAN:
            passed = sum(result["passed"] for result in data["results"])
            said = f"{passed:,} of {len(data['results']):,} checks of {step or 'the group'} passed"
            return ("good" if event.outcome == "passed" else "bad", said, "") if data["results"] else None
        case Action.SAGA_STOPPED:
            return None if saga.steps else ("bad", "Stopped", data["cause"]["message"])
        case Action.UNDO_INTENDED:
            return "undo", f"Undo of {step} started by {event.actor}", data.get("reason", "")
        case Action.UNDO_APPLIED:
            remains = "; ".join(data["outcome"].get("remains", ()))
            return "undo", f"{step} undone", remains or f"{event.outcome.capitalize()}."
        case Action.UNDO_FAILED:
            return "bad", f"The undo of {step} stopped", data["outcome"]["problem"]["message"]
        case Action.UNDO_SKIPPED:
            return "bad", f"The undo of {step} was skipped", data["why"]
        case Action.SAGA_SETTLED:
            tone = {"committed": "good", "rolled_back": "undo"}.get(event.outcome, "bad")
            return tone, event.outcome.replace("_", " ").capitalize(), ""
        case Action.ESCALATION_DELIVERED:
            return "plain", "Escalation delivered", event.resource
        case Action.ESCALATION_PASSED_ON:
            return "plain", f"Passed on to {event.resource}", ""
        case Action.SAGA_PRUNED:
            return "plain", "Its saved rows were pruned", ""
    return None
