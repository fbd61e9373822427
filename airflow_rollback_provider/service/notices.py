"""What follows a first page: reminders, summaries of grouped sagas, and warnings of expiry. One message for many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.service.dispatch import LEASE, Delivery, Dispatch, Route, cause_of, is_news
from airflow_rollback_provider.service.escalation import Escalation
from airflow_rollback_provider.service.journal import Journal

REMINDER, SUMMARY, EXPIRY = "reminder", "summary", "expiry"
QUIET = timedelta(minutes=10)
"""A summary waits until no saga has joined its group for this long, or the first has waited six times as long."""
DIGEST_SPAN = timedelta(days=7)
"""A warning also names what expires this much later, so that the next one is that far off."""
RETRY_PAUSE = timedelta(hours=1)


@dataclass(frozen=True)
class Notice:
    """`sagas` are oldest first."""

    kind: str
    route: Route
    sagas: tuple[Saga, ...]


def roundups(sagas: Iterable[Saga], now: datetime, interval: timedelta | None) -> Iterator[Notice]:
    """When one saga is due on a route, the message names every saga that shares its cause."""
    groups: dict[tuple[Any, ...], list[tuple[Saga, Dispatch]]] = {}
    for saga in _oldest_first(saga for saga in sagas if is_news(saga, now)):
        dispatch = Dispatch.of(saga)
        for name in dispatch.routes:
            if dispatch.grouped(name) or (dispatch.delivered(name) and saga.state.needs_person):
                groups.setdefault((name, saga.state, saga.spec.owner, cause_of(saga)), []).append((saga, dispatch))
    quiet = min(QUIET, interval or QUIET)
    for (name, *_), members in groups.items():
        unnamed = [now - dispatch.last[name].time for _, dispatch in members if dispatch.grouped(name)]
        heard = [now - dispatch.last[name].time for _, dispatch in members if dispatch.delivered(name)]
        again = interval is not None and bool(heard) and max(heard) >= interval
        if again or (unnamed and (min(unnamed) >= quiet or max(unnamed) >= 6 * quiet)):
            yield Notice(REMINDER if again else SUMMARY, members[0][1].routes[name], tuple(s for s, _ in members))


def expiry_warnings(
    sagas: Iterable[Saga], now: datetime, lead: timedelta, routes_of: Callable[[Saga], Sequence[Route]]
) -> Iterator[Notice]:
    """A saga is due `lead` before it expires, but not before half of its retention has passed."""
    groups: dict[tuple[str, str], tuple[Route, list[Saga]]] = {}
    for saga in _oldest_first(sagas):
        if saga.undoable and saga.accepted and now < saga.expires_at <= now + lead + DIGEST_SPAN:
            for route in routes_of(saga):
                last = _last(saga, EXPIRY, route.name)
                if last is None or last.action != Action.NOTICE_DELIVERED:
                    groups.setdefault((route.name, saga.spec.owner), (route, []))[1].append(saga)
    for route, members in groups.values():
        due = any(saga.expires_at - now <= min(lead, (saga.expires_at - saga.changed_at) / 2) for saga in members)
        notice = Notice(EXPIRY, route, tuple(members))
        if due and not failed_lately(notice, now):
            yield notice


def failed_lately(notice: Notice, now: datetime) -> bool:
    tries = (_last(saga, notice.kind, notice.route.name) for saga in notice.sagas)
    return any(last and last.action == Action.NOTICE_FAILED and now - last.time < RETRY_PAUSE for last in tries)


def circulate(
    journal: Journal, notice: Notice, message: Escalation, send: Callable[[Route, Escalation], None], now: datetime
) -> Delivery | None:
    """`None` if another process is sending it. The claim is on the first saga, whose receipt is therefore the last."""
    kind, name, (first, *others) = notice.kind, notice.route.name, notice.sagas

    def record(saga: Saga, action: Action, more: dict[str, Any], **options: Any) -> Event | None:
        arguments = {"kind": kind, **_topic(saga, kind), **more}
        return journal.record(saga, action, arguments, resource=name, **options)

    claims = [last for saga in notice.sagas if (last := _last(saga, kind, name))]
    if any(last.action == Action.NOTICE_RAISED and now - last.time <= LEASE for last in claims):
        return None
    about = {"subject": message.subject, "sagas": len(notice.sagas)}
    if not record(first, Action.NOTICE_RAISED, about, outcome=kind, only_if=lambda it: _same(it, first, kind, name)):
        return None
    ids = tuple(saga.id for saga in others)
    try:
        send(notice.route, message)
    except RollbackError as error:
        record(first, Action.NOTICE_FAILED, {"problem": error.problem}, outcome=error.code)
        return Delivery(first.id, name, error.problem, ids)
    for saga in (*others, first):
        record(saga, Action.NOTICE_DELIVERED, {}, outcome=kind)
    return Delivery(first.id, name, None, ids)


def is_failing(saga: Saga) -> bool:
    """The last reminder or summary about it failed on some route."""
    tries = (_last(saga, REMINDER, name) for name in Dispatch.of(saga).routes)
    return any(last is not None and last.action == Action.NOTICE_FAILED for last in tries)


def _oldest_first(sagas: Iterable[Saga]) -> list[Saga]:
    return sorted(sagas, key=lambda saga: saga.events[0].seq)


def _topic(saga: Saga, kind: str) -> dict[str, Any]:
    if kind == EXPIRY:
        return {"expires": saga.expires_at.isoformat()}
    ending = Dispatch.of(saga).ending
    return {"ending": ending.seq if ending else 0}


def _last(saga: Saga, kind: str, route: str) -> Event | None:
    topic = _topic(saga, kind).items()
    notices = (event for event in reversed(saga.events) if event.action.startswith("notice."))
    return next((event for event in notices if event.resource == route and topic <= event.arguments.items()), None)


def _same(now: Saga, before: Saga, kind: str, route: str) -> bool:
    unchanged = now.state is before.state and Dispatch.of(now).ack == Dispatch.of(before).ack
    return unchanged and _last(now, kind, route) == _last(before, kind, route)
