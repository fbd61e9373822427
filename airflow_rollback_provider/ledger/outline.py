"""Reads across sagas, for those who must not replay every one."""

from __future__ import annotations

from collections.abc import Collection
from datetime import UTC, datetime

import sqlalchemy as sa

from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.ledger.ledger import Ledger
from airflow_rollback_provider.ledger.rows import decode, escape
from airflow_rollback_provider.ledger.schema import ENTRIES, has_resource

_entry = ENTRIES.c


def outlines(ledger: Ledger, actions: Collection[Action], pruned_since: datetime) -> list[dict[str, Event]]:
    """Each saga's last entry for each action, newest saga first. Only `saga.begun` comes with its arguments.

    Sagas that were pruned before `pruned_since` are left out.
    """
    cutoff = pruned_since.astimezone(UTC).isoformat(timespec="microseconds")
    gone = ENTRIES.alias("gone")
    is_gone = sa.exists().where(
        gone.c.saga_id == _entry.saga_id, gone.c.action == Action.SAGA_PRUNED.value, gone.c.time < cutoff
    )
    last = (
        sa.select(sa.func.max(_entry.seq))
        .where(_entry.action.in_([action.value for action in (Action.SAGA_BEGUN, *actions)]), ~is_gone)
        .group_by(_entry.saga_id, _entry.action)
    )
    found = ENTRIES.alias("found")
    arguments = sa.case((found.c.action == Action.SAGA_BEGUN.value, found.c.arguments), else_="{}").label("arguments")
    columns = [arguments if column.name == "arguments" else column for column in found.c]
    sagas: dict[str, dict[str, Event]] = {}
    for event in map(decode, ledger._store.read(sa.select(*columns).where(found.c.seq.in_(last)).order_by("seq"))):
        sagas.setdefault(event.saga_id, {})[event.action] = event
    return list(reversed(sagas.values()))


def entries_about(ledger: Ledger, action: Action, resource: str | None = None) -> list[Event]:
    """Oldest first, in one read."""
    query = sa.select(ENTRIES).where(_entry.action == action.value).order_by(_entry.seq)
    if resource is not None:
        query = query.where(has_resource(escape(resource)))
    return [decode(row) for row in ledger._store.read(query)]
