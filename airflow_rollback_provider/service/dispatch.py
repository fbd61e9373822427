"""Who has heard of a saga's latest ending, as a pure function of its events."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from airflow_rollback_provider.core.codec import load
from airflow_rollback_provider.core.errors import Code, Problem
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.core.step_names import task_id_of

LEASE = timedelta(minutes=10)
"""How long a sender that has not reported is taken to be alive."""
NEWS_LASTS = timedelta(days=7)
"""For how long, at least, an ending that needs nobody is worth sending."""

_ENDINGS = {State.ROLLED_BACK, State.COMPENSATED, State.REFUSED}
_NOBODY = {"dag_test"}  # whom `dag.test()` names


@dataclass(frozen=True)
class Route:
    """One way to a person. `address` lets another process find it again, and holds no secret."""

    name: str
    address: dict[str, Any] = field(default_factory=dict)

    @property
    def is_copy(self) -> bool:
        """It leads to whoever triggered the saga, and not to its owner."""
        return bool(self.address.get("copy"))


@dataclass(frozen=True)
class Delivery:
    """What one message came to on one route. `route` is empty when there is none.

    :param others: the other sagas that the message named.
    """

    saga_id: str
    route: str
    problem: Problem | None = None
    others: tuple[str, ...] = ()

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
    ack: Event | None = None
    passes: list[Event] = field(default_factory=list)

    @classmethod
    def of(cls, saga: Saga) -> Dispatch:
        dispatch = cls(_ending(saga))
        for event in saga.events:
            if dispatch.ending is None or event.arguments.get("ending") != dispatch.ending.seq:
                continue
            match event.action:
                case Action.ESCALATION_RAISED | Action.ESCALATION_GROUPED:
                    dispatch.rounds.append(event)
                    for route in load(tuple[Route, ...], event.arguments["routes"]):
                        dispatch.routes[route.name], dispatch.last[route.name] = route, event
                case Action.ESCALATION_DELIVERED | Action.NOTICE_DELIVERED if event.resource in dispatch.routes:
                    dispatch.last[event.resource] = event
                case Action.ESCALATION_FAILED if event.resource in dispatch.routes:
                    if not dispatch.delivered(event.resource):
                        dispatch.last[event.resource] = event
                case Action.ESCALATION_ACKNOWLEDGED:
                    dispatch.ack = event
                case Action.ESCALATION_PASSED_ON:
                    dispatch.passes.append(event)
        return dispatch

    def delivered(self, route: str) -> bool:
        return self.last[route].action in {Action.ESCALATION_DELIVERED, Action.NOTICE_DELIVERED}

    def grouped(self, route: str) -> bool:
        """Another saga's page stands for it, and no message has named it yet."""
        return self.last[route].action == Action.ESCALATION_GROUPED

    @property
    def owner_routes(self) -> list[Route]:
        return [route for route in self.routes.values() if not route.is_copy]

    @property
    def told(self) -> bool:
        return any(self.delivered(route.name) or self.grouped(route.name) for route in self.owner_routes)

    @property
    def waiting(self) -> list[Route]:
        return [route for name, route in self.routes.items() if not (self.delivered(name) or self.grouped(name))]

    @property
    def unfinished(self) -> bool:
        return bool(self.rounds) and (bool(self.waiting) or not self.told)

    def free(self, route: str, now: datetime) -> bool:
        """It is undelivered, and nobody is sending it."""
        last = self.last[route]
        abandoned = last.action == Action.ESCALATION_RAISED and now - last.time > LEASE
        return abandoned or last.action == Action.ESCALATION_FAILED


def _ending(saga: Saga) -> Event | None:
    """An undo that a person leaves incomplete is an ending too, though nothing settles it."""
    settled = last_event(saga, Action.SAGA_SETTLED)
    since = last_event(saga, Action.SAGA_SETTLED, Action.SAGA_KEPT)
    if since is None or not saga.state.needs_person or saga.state == since.outcome:
        return settled
    undos = (event for event in saga.events if event.seq > since.seq and event.action == Action.UNDO_APPLIED)
    return next(undos, last_event(saga, Action.SAGA_SETTLED, Action.SAGA_KEPT, Action.STEP_ABORTED))


def last_event(saga: Saga, *actions: Action) -> Event | None:
    return next((event for event in reversed(saga.events) if event.action in actions), None)


def stands(saga: Saga, now: datetime) -> bool:
    """Whether it ended badly, and nobody has undone or kept it since."""
    ending = _ending(saga)
    if ending is None or saga.state.needs_person:
        return ending is not None
    if saga.stop and saga.stop.cause.code == Code.RUN_FENCED:
        return False  # the saga that stopped its run tells how both ended
    if "remediation" in saga.spec.origin and saga.state in _ENDINGS:
        return False  # the remediation tells how all its attempts ended
    fresh = now < max(saga.expires_at, ending.time + NEWS_LASTS)
    return saga.state in _ENDINGS and saga.state == ending.outcome and fresh


def is_news(saga: Saga, now: datetime) -> bool:
    """Whether the owner still needs to hear of its ending: not once a person has dealt with it."""
    return stands(saga, now) and Dispatch.of(saga).ack is None


def recorded_routes(saga: Saga) -> tuple[Route, ...]:
    return load(tuple[Route, ...], saga.spec.origin.get("routes", ()))


def triggered_by(saga: Saga) -> str | None:
    """Who started its DAG run or its backfill, or ran its command."""
    origin = saga.spec.origin
    return person(origin.get("triggered_by") if "dag_id" in origin else saga.events[0].actor)


def person(user: str | None) -> str | None:
    return user if user and user not in _NOBODY else None


def cause_of(saga: Saga) -> tuple[str, ...]:
    """Equal for the sagas of one group of one DAG that were stopped by the same thing. Figures play no part."""
    if saga.stop is None or "dag_id" not in saga.spec.origin:
        return (saga.id,)
    cause = saga.stop.cause
    checks = {result.name for result in saga.all_checks if result.blocks} if cause.code == Code.CHECK_FAILED else ()
    steps = {task_id_of(step.name) for step in saga.steps.values() if step.error == cause}
    unnamed = cause.message if cause.code in {Code.CHECK_FAILED, Code.TASK_FAILED} else ""
    return (saga.spec.origin["dag_id"], saga.spec.name, cause.code, *sorted(checks or steps or [unnamed]))
