"""Tells an owner once on each route, and keeps what could not be delivered."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow_rollback_provider.core.codec import load
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.service.escalation import Escalation
from airflow_rollback_provider.service.journal import Journal

LEASE = timedelta(minutes=10)
"""How long a sender that has not reported is taken to be alive."""
PAUSES = (1.0, 4.0)
"""Seconds between the first tries at a new escalation."""

NO_ROUTE = Problem(
    Code.NO_ROUTE.value,
    "No route reaches the owner.",
    "Give the group notify=[...], or set notify_email, notify_slack_webhook_conn_id or notify in [rollback].",
)
_IN_FLIGHT = Problem(Code.UNDELIVERED.value, "Another process is sending it.", "If that died, sweep in ten minutes.")
_ENDINGS = {State.HELD, State.UNDO_INCOMPLETE, State.ROLLED_BACK, State.COMPENSATED, State.REFUSED}


@dataclass(frozen=True)
class Route:
    """One way to an owner. `address` lets another process find it again, and holds no secret."""

    name: str
    address: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Delivery:
    """What one call came to on one route. `route` is empty when there is none."""

    saga_id: str
    route: str
    problem: Problem | None = None

    @property
    def delivered(self) -> bool:
        return self.problem is None


@dataclass
class Dispatch:
    """How far the news of a saga's latest ending has got. `last` is each route's latest receipt."""

    ending: Event | None
    routes: dict[str, Route] = field(default_factory=dict)
    last: dict[str, Event] = field(default_factory=dict)
    rounds: list[Event] = field(default_factory=list)

    @classmethod
    def of(cls, saga: Saga) -> Dispatch:
        dispatch = cls(next((event for event in reversed(saga.events) if event.action == Action.SAGA_SETTLED), None))
        for event in saga.events:
            if dispatch.ending is None or event.arguments.get("ending") != dispatch.ending.seq:
                continue
            if event.action == Action.ESCALATION_RAISED:
                dispatch.rounds.append(event)
                for route in load(tuple[Route, ...], event.arguments["routes"]):
                    dispatch.routes[route.name], dispatch.last[route.name] = route, event
            elif event.resource in dispatch.routes and not dispatch.delivered(event.resource):
                dispatch.last[event.resource] = event
        return dispatch

    def delivered(self, route: str) -> bool:
        return self.last[route].action == Action.ESCALATION_DELIVERED

    @property
    def told(self) -> bool:
        return any(map(self.delivered, self.routes))

    @property
    def waiting(self) -> list[Route]:
        return [route for name, route in self.routes.items() if not self.delivered(name)]

    def free(self, route: str, now: datetime) -> bool:
        """It is undelivered, and nobody is sending it."""
        last = self.last[route]
        abandoned = last.action == Action.ESCALATION_RAISED and now - last.time > LEASE
        return abandoned or last.action == Action.ESCALATION_FAILED


def is_news(saga: Saga, now: datetime) -> bool:
    """Whether the owner still needs to hear of its ending: not once a person has dealt with it."""
    ending = Dispatch.of(saga).ending
    if ending is None or ending.outcome not in _ENDINGS:
        return False
    expiry = max(saga.expires_at, ending.time + timedelta(days=7))
    return saga.state.needs_person or (saga.state == ending.outcome and now < expiry)


def recorded_routes(saga: Saga) -> tuple[Route, ...]:
    return load(tuple[Route, ...], saga.spec.origin.get("routes", ()))


@dataclass(frozen=True)
class Outbox:
    """`send` raises a `RollbackError` that holds no secret."""

    journal: Journal
    compose: Callable[[str], Escalation]
    send: Callable[[Route, Escalation], None]
    clock: Callable[[], datetime] = lambda: datetime.now(UTC)

    def undelivered(self, recent: int | None = None) -> Iterator[Saga]:
        """The sagas whose news has not gone out on every route, newest first; of the `recent` latest to raise any."""
        for saga in map(self.journal.load, self.journal.ledger.saga_ids(action=Action.ESCALATION_RAISED, limit=recent)):
            dispatch = Dispatch.of(saga)
            if dispatch.rounds and (dispatch.waiting or not dispatch.told) and is_news(saga, self.clock()):
                yield saga

    def deliver(self, saga: Saga, routes: Sequence[Route], *, retry: bool = True) -> list[Delivery]:
        """Send on each of `routes` that is new; with `retry`, also on each route that has failed before."""
        before = Dispatch.of(saga)
        if before.ending is None or not is_news(saga, self.clock()):
            return []
        due = {route.name: route for route in routes if route.name not in before.routes}
        busy = []
        for route in before.waiting if retry else ():
            if before.free(route.name, self.clock()):
                due[route.name] = route
            else:
                busy.append(Delivery(saga.id, route.name, _IN_FLIGHT))
        if before.rounds and not due:
            return busy if before.routes or not retry else [Delivery(saga.id, "", NO_ROUTE)]
        escalation = self.compose(saga.id)
        if not self._claim(saga, before, list(due.values()), escalation):
            return busy
        if not due:
            return [self._receipt(saga, before.ending, "", NO_ROUTE)]
        results = {}
        for pause in (*(() if before.rounds else PAUSES), None):
            for name, route in list(due.items()):
                problem = self._try(route, escalation)
                if problem is None or problem.code == Code.NO_ROUTE or pause is None:
                    results[name] = self._receipt(saga, before.ending, name, problem)
                    del due[name]
            if due and pause is not None:
                time.sleep(pause)
        return [*results.values(), *busy]

    def _claim(self, saga: Saga, before: Dispatch, routes: list[Route], escalation: Escalation) -> bool:
        """Of the processes that saw the same receipts, one sends."""
        assert before.ending is not None
        return bool(
            self.journal.record(
                saga,
                Action.ESCALATION_RAISED,
                {"ending": before.ending.seq, "subject": escalation.subject, "routes": routes},
                resource=saga.spec.owner,
                outcome="again" if before.rounds else saga.state,
                only_if=lambda now: Dispatch.of(now) == before,
            )
        )

    def _try(self, route: Route, escalation: Escalation) -> Problem | None:
        try:
            self.send(route, escalation)
        except RollbackError as error:
            return error.problem
        return None

    def _receipt(self, saga: Saga, ending: Event, route: str, problem: Problem | None) -> Delivery:
        self.journal.record(
            saga,
            Action.ESCALATION_FAILED if problem else Action.ESCALATION_DELIVERED,
            {"ending": ending.seq, **({"problem": problem} if problem else {})},
            resource=route,
            outcome=problem.code if problem else "delivered",
        )
        return Delivery(saga.id, route, problem)
