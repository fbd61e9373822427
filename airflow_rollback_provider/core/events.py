"""The ledger's entries."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any


class Action(StrEnum):
    SAGA_BEGUN = "saga.begun"
    SAGA_RESUMED = "saga.resumed"
    SAGA_STOPPED = "saga.stopped"
    SAGA_ABANDONED = "saga.abandoned"
    SAGA_SETTLED = "saga.settled"
    SAGA_KEPT = "saga.kept"
    SAGA_RELEASED = "saga.released"
    SAGA_PASSED_OVER = "saga.passed_over"
    SAGA_REAPPLIED = "saga.reapplied"
    SAGA_PRUNED = "saga.pruned"
    STEP_INTENDED = "step.intended"
    STEP_IDLE = "step.idle"
    STEP_OPENED = "step.opened"
    STEP_PARKED = "step.parked"
    STEP_CLOSED = "step.closed"
    STEP_PREPARED = "step.prepared"
    STEP_APPLIED = "step.applied"
    STEP_FINISHED = "step.finished"
    STEP_FAILED = "step.failed"
    STEP_ABORTED = "step.aborted"
    CHECKS_RAN = "checks.ran"
    UNDO_INTENDED = "undo.intended"
    UNDO_PREPARED = "undo.prepared"
    UNDO_APPLIED = "undo.applied"
    UNDO_FAILED = "undo.failed"
    UNDO_SKIPPED = "undo.skipped"
    ESCALATION_RAISED = "escalation.raised"
    ESCALATION_DELIVERED = "escalation.delivered"
    ESCALATION_FAILED = "escalation.failed"
    ESCALATION_JOINED = "escalation.joined"
    ESCALATION_GROUPED = "escalation.grouped"
    ESCALATION_ACKNOWLEDGED = "escalation.acknowledged"
    NOTICE_RAISED = "notice.raised"
    NOTICE_DELIVERED = "notice.delivered"
    NOTICE_FAILED = "notice.failed"
    ASSETS_CLAIMED = "assets.claimed"
    ASSETS_EMITTED = "assets.emitted"
    RUN_CLEARED = "run.cleared"
    RUN_STARTED = "run.started"
    RUN_ENDED = "run.ended"
    RUN_FENCED = "run.fenced"
    RUN_STOPPED = "run.stopped"
    ESCALATION_PASSED_ON = "escalation.passed_on"
    PLAN_WRITTEN = "plan.written"
    APPROVAL_REQUESTED = "approval.requested"
    APPROVAL_ANNOUNCED = "approval.announced"
    APPROVAL_ESCALATED = "approval.escalated"
    APPROVAL_GRANTED = "approval.granted"
    APPROVAL_REJECTED = "approval.rejected"
    APPROVAL_SENT_BACK = "approval.sent_back"
    APPROVAL_STEERED = "approval.steered"
    APPROVAL_EXPIRED = "approval.expired"
    APPROVAL_VOIDED = "approval.voided"
    APPROVAL_IGNORED = "approval.ignored"
    PLAYBOOK_TRIED = "playbook.tried"
    POLICY_RECORDED = "policy.recorded"
    HALT_SET = "halt.set"
    HALT_LIFTED = "halt.lifted"
    BREAKER_TRIPPED = "breaker.tripped"
    BREAKER_RESET = "breaker.reset"


NO_SAGA = ""
"""The saga id of the entries that belong to none."""


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A receipt before it has a place in the chain. `arguments` is plain JSON data."""

    saga_id: str
    action: str
    actor: str
    tool: str
    tenant: str
    resource: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    outcome: str = ""
    approver: str | None = None
    policy_hash: str | None = None


@dataclass(frozen=True, kw_only=True)
class Event(Draft):
    """A receipt in the chain. `seq` counts from 1 across all sagas, and `time` is in UTC."""

    seq: int
    time: datetime
    previous_hash: str
    hash: str
