"""Chooses the one saga of a backfill that pages for all those with the same cause."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from datetime import datetime, timedelta

from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.ledger.outline import entries_about
from airflow_rollback_provider.service.dispatch import Dispatch, Route, cause_of, stands, triggered_by
from airflow_rollback_provider.service.journal import Journal

LONGEST_GAP = timedelta(hours=6)
LONGEST_GROUP = timedelta(hours=24)


def in_backfill(saga: Saga) -> bool:
    return saga.spec.origin.get("run_type") == "backfill"


def leader_of(journal: Journal, saga: Saga, ending: Event, routes: Sequence[Route], now: datetime) -> str:
    """Each saga adds an entry to the chain and then reads it, so that racing runs agree on whose came first.

    Airflow does not tell a task its backfill, so a group also ends with time, and when its leader is dealt with.
    """
    origin, names = saga.spec.origin, sorted(route.name for route in routes)
    likeness = [cause_of(saga), saga.state, saga.spec.owner, origin.get("backfill_id"), triggered_by(saga), names]
    key = "cause " + hashlib.sha256(json.dumps(likeness).encode()).hexdigest()[:16]

    def own(entries: Sequence[Event]) -> Event | None:
        mine = (e for e in entries if (e.saga_id, e.action, e.resource) == (saga.id, Action.ESCALATION_JOINED, key))
        return next((event for event in mine if event.arguments["ending"] == ending.seq), None)

    entries = entries_about(journal.ledger, Action.ESCALATION_JOINED, key)
    arguments = {"ending": ending.seq, "group": _open_group(journal, entries, now)}
    journal.record(saga, Action.ESCALATION_JOINED, arguments, resource=key, only_if=lambda it: not own(it.events))
    entries = entries_about(journal.ledger, Action.ESCALATION_JOINED, key)
    joined = own(entries)
    assert joined is not None
    return next(event.saga_id for event in entries if event.arguments["group"] == joined.arguments["group"])


def _open_group(journal: Journal, entries: Sequence[Event], now: datetime) -> int:
    number: int = max((event.arguments["group"] for event in entries), default=0)
    members = [event for event in entries if event.arguments["group"] == number]
    if not members or now - members[-1].time > LONGEST_GAP or now - members[0].time > LONGEST_GROUP:
        return number + 1
    leader = journal.load(members[0].saga_id)
    ending = Dispatch.of(leader).ending
    unchanged = ending is not None and ending.seq == members[0].arguments["ending"] and stands(leader, now)
    return number if unchanged else number + 1
