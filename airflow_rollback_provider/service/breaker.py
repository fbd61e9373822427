"""The circuit breaker. Once it has tripped it stays so, whatever succeeds, until a person resets it."""

from __future__ import annotations

from airflow_rollback_provider.core.errors import BY_POLICY, Code
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.policy import same_name
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.ledger.outline import endings
from airflow_rollback_provider.service.journal import Journal

_MOVES = (Action.BREAKER_TRIPPED, Action.BREAKER_RESET)


def is_a_change(saga: Saga) -> bool:
    """It has ended, and says something of how the domain's changes go."""
    if saga.state.unsettled or saga.spec.is_remediation:
        return False
    return saga.stop.cause.code not in {*BY_POLICY, Code.RUN_FENCED} if saga.stop else bool(saga.applied)


def tripped_by(journal: Journal, domain: str, after: int, *, record: bool = True) -> list[str]:
    """The failed or undone sagas that have tripped it, or none. It takes `after` of them in a row."""
    if not after:
        return []
    last = _last(journal.ledger.notes(_MOVES), domain)
    if last and last.action == Action.BREAKER_TRIPPED:
        return list(last.arguments["sagas"])
    streak: list[str] = []
    for event in endings(journal.ledger, domain, last.seq if last else 0):
        if event.saga_id in streak or not is_a_change(saga := journal.load(event.saga_id)):
            continue
        if saga.state is State.COMMITTED:
            return []
        streak.append(saga.id)
        if len(streak) == after:
            if record:
                journal.note(
                    Action.BREAKER_TRIPPED, {"sagas": streak}, domain, only_if=lambda now: _last(now, domain) == last
                )
            return streak
    return []


def _last(events: list[Event], domain: str) -> Event | None:
    return next((each for each in reversed(events) if each.action in _MOVES and same_name(each.tenant, domain)), None)
