"""What one saga adds to its domain's record."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.service.dispatch import last_event


@dataclass(frozen=True)
class Marks:
    """
    :param plans: it was written out or rehearsed, at L0 or L1.
    :param changes: it ran a step.
    :param clean_rollbacks: it is confirmed undone, with no conflict and no failed undo on the way.
    :param unclean_rollbacks: its undo began or was stopped, and it is not that.
    :param declined: an approver rejected it or sent it back.
    """

    plans: int = 0
    failed_rehearsals: int = 0
    changes: int = 0
    committed: int = 0
    clean_rollbacks: int = 0
    unclean_rollbacks: int = 0
    conflicts: int = 0
    waiting: int = 0
    declined: int = 0


def marks_of(saga: Saga) -> Marks:
    changed, troubles = bool(saga.applied) or any(step.withdrawn for step in saga.steps.values()), _troubles(saga)
    clean = saga.state is State.ROLLED_BACK and not troubles
    return Marks(
        saga.written is not None,
        saga.written is not None and any(intent.failure for intent in saga.written.intents),
        changed,
        changed and saga.state is State.COMMITTED,
        clean,
        not clean and (saga.state.undone or saga.state is State.UNDO_INCOMPLETE or bool(troubles)),
        any(troubles),
        saga.state.needs_person,
        last_event(saga, Action.APPROVAL_REJECTED, Action.APPROVAL_SENT_BACK) is not None,
    )


def recovery_of(saga: Saga) -> float | None:
    """Seconds from its first write to its confirmed undo."""
    undone = last_event(saga, Action.UNDO_APPLIED)
    if saga.state is not State.ROLLED_BACK or undone is None:
        return None
    first = next(event for event in saga.events if event.action in {Action.STEP_APPLIED, Action.STEP_OPENED})
    return (undone.time - first.time).total_seconds()


def _troubles(saga: Saga) -> list[bool]:
    """For each try at an undo that did not go through cleanly, whether that was for a conflict."""
    found = []
    for event in saga.events:
        if event.action in {Action.UNDO_FAILED, Action.UNDO_APPLIED}:
            tables = event.arguments["outcome"]["tables"]
            met = any(table.get(count) for table in tables for count in ("conflicts", "overwritten", "left"))
            conflict = met or event.outcome == Code.CONFLICT
            found += [conflict] if conflict or event.action == Action.UNDO_FAILED else []
    return found
