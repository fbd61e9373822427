"""Reads across sagas, for those who must not replay every one."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.ledger.ledger import Ledger
from airflow_rollback_provider.ledger.rows import decode, escape, unescape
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


def endings(ledger: Ledger, domain: str, after: int) -> Iterator[Event]:
    """The entries with which a domain's sagas settled, newest first."""
    query = sa.select(ENTRIES).where(
        _entry.action == Action.SAGA_SETTLED.value,
        _entry.seq > after,
        sa.func.lower(sa.func.trim(_entry.tenant)) == escape(domain.strip()).lower(),
    )
    return map(decode, ledger._paged(query, newest_first=True, size=20))


def begun_since(ledger: Ledger, since: datetime) -> list[tuple[str, str]]:
    """Each saga's id and domain, oldest first."""
    recent = _entry.time >= since.astimezone(UTC).isoformat(timespec="microseconds")
    query = sa.select(_entry.seq, _entry.saga_id, _entry.tenant).where(_entry.action == Action.SAGA_BEGUN.value, recent)
    return [(unescape(row["saga_id"]), unescape(row["tenant"])) for row in ledger._paged(query)]


def entries_under(ledger: Ledger, action: Action, prefix: str, after: int = 0) -> list[Event]:
    """Those whose resource starts with `prefix`, oldest first."""
    start = escape(prefix)
    query = sa.select(ENTRIES).where(
        _entry.action == action.value, _entry.seq > after, sa.func.substr(_entry.resource, 1, len(start)) == start
    )
    return [decode(row) for row in ledger._store.read(query.order_by(_entry.seq))]


def mentioning(
    ledger: Ledger, target_id: str, after: int, before: float, words: Collection[str], action: Action
) -> Iterator[str]:
    """The sagas that applied a step on a target between two entries, and have one of `words` in an entry of `action`.

    Oldest first. An index gives those steps, and another each one's saga.
    """
    own = ENTRIES.alias("own").c
    text = sa.func.lower(own.arguments)
    mentions = sa.exists().where(
        own.saga_id == _entry.saga_id,
        own.action.concat("") == action.value,  # keeps the planner off the index of actions
        sa.or_(*(text.like(f"%{word}%") for word in sorted(words) or [""])),
    )
    steps = _steps(target_id, after).where(mentions, *([_entry.seq < int(before)] if math.isfinite(before) else []))
    seen = set()
    for row in ledger._paged(steps, size=32):
        if row["saga_id"] not in seen:
            seen.add(row["saga_id"])
            yield unescape(row["saga_id"])


def nth_step(ledger: Ledger, target_id: str, after: int, number: int) -> int | None:
    """The entry with which that many steps had been applied on a target since another entry."""
    rows = ledger._store.read(_steps(target_id, after).order_by(_entry.seq).offset(number - 1).limit(1))
    return int(rows[0]["seq"]) if rows else None


def _steps(target_id: str, after: int) -> sa.Select[Any]:
    return sa.select(_entry.seq, _entry.saga_id).where(
        has_resource(escape(target_id)), _entry.action == Action.STEP_APPLIED.value, _entry.seq > after
    )


def unannounced(ledger: Ledger, since: datetime) -> list[str]:
    """The sagas that were undone or reapplied since then, with no later record of their asset events."""
    told = ENTRIES.alias("told").c
    is_told = sa.exists().where(
        told.saga_id == _entry.saga_id, told.seq > _entry.seq, told.action == Action.ASSETS_EMITTED.value
    )
    recent = _entry.time >= since.astimezone(UTC).isoformat(timespec="microseconds")
    undone = sa.select(_entry.saga_id).where(_entry.action == Action.UNDO_APPLIED.value, recent, ~is_told).distinct()
    claims = sa.select(ENTRIES).where(_entry.action == Action.SAGA_REAPPLIED.value, recent)
    reapplies = [decode(row).arguments["by"] for row in ledger._store.read(claims)]
    return [*sorted(unescape(row["saga_id"]) for row in ledger._store.read(undone)), *reapplies]


def begun_before(ledger: Ledger, seq: int, limit: int) -> list[tuple[int, str]]:
    """The first entry's number and the id of each saga, newest first."""
    query = sa.select(_entry.seq, _entry.saga_id).where(_entry.action == Action.SAGA_BEGUN.value, _entry.seq < seq)
    rows = ledger._store.read(query.order_by(_entry.seq.desc()).limit(limit))
    return [(row["seq"], unescape(row["saga_id"])) for row in rows]


def histories(ledger: Ledger, saga_ids: Collection[str]) -> list[list[Event]]:
    """Each one's entries, in one read."""
    sagas: dict[str, list[Event]] = {}
    query = sa.select(ENTRIES).where(_entry.saga_id.in_([*map(escape, saga_ids)])).order_by(_entry.seq)
    for event in map(decode, ledger._store.read(query)):
        sagas.setdefault(event.saga_id, []).append(event)
    return list(sagas.values())
