"""Finds the sagas that may need upkeep, without replaying those that are at rest."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta

from airflow_rollback_provider.core.codec import load
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.saga import SagaSpec, State
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.ledger.outline import outlines
from airflow_rollback_provider.service.dispatch import NEWS_LASTS

_TELLING = (
    Action.SAGA_RESUMED,
    Action.SAGA_SETTLED,
    Action.SAGA_PRUNED,
    Action.STEP_APPLIED,
    Action.STEP_CLOSED,
    Action.UNDO_PREPARED,
    Action.UNDO_APPLIED,
)


class Survey:
    """Each list of ids is newest first, and may hold more than it must: only a replay tells a saga's state."""

    def __init__(self, ledger: Ledger, now: datetime) -> None:
        self._now = now
        self._sagas = {next(iter(last.values())).saga_id: last for last in outlines(ledger, _TELLING, now - NEWS_LASTS)}

    def unsettled(self) -> list[str]:
        return [saga_id for saga_id, last in self._sagas.items() if _is_unsettled(last)]

    def troubled(self) -> list[str]:
        """Those that may wait for a person, or whose ending may still be news."""
        return [saga_id for saga_id, last in self._sagas.items() if not _is_unsettled(last) and self._troubled(last)]

    def expiring(self, within: timedelta = timedelta(0)) -> list[str]:
        """Those whose saved rows may be past their retention by then."""
        return [
            saga_id
            for saga_id, last in self._sagas.items()
            if last.keys() & {Action.STEP_APPLIED, Action.STEP_CLOSED}
            and Action.SAGA_PRUNED not in last
            and _expiry(last) <= self._now + within
        ]

    def _troubled(self, last: Mapping[str, Event]) -> bool:
        settled = last[Action.SAGA_SETTLED]
        unpruned = Action.SAGA_PRUNED not in last
        if settled.outcome == State.COMMITTED:
            return unpruned and (Action.UNDO_PREPARED in last or Action.UNDO_APPLIED in last)
        if State(settled.outcome).needs_person:
            return unpruned
        return self._now < max(_expiry(last), settled.time + NEWS_LASTS)


def _is_unsettled(last: Mapping[str, Event]) -> bool:
    settled, resumed = last.get(Action.SAGA_SETTLED), last.get(Action.SAGA_RESUMED)
    return settled is None or (resumed is not None and resumed.seq > settled.seq)


def _expiry(last: Mapping[str, Event]) -> datetime:
    """No later than the saga's own."""
    changes = (Action.SAGA_BEGUN, Action.STEP_APPLIED, Action.UNDO_APPLIED)
    changed = max((last[action] for action in changes if action in last), key=lambda event: event.seq, default=None)
    try:
        days = load(SagaSpec, last[Action.SAGA_BEGUN].arguments).retention_days
    except (KeyError, TypeError, RollbackError):
        days = 0  # it is damaged, which its replay reports
    return (changed or next(iter(last.values()))).time + timedelta(days=days)
