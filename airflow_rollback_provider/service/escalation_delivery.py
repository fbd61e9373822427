"""Tells an owner once on each route, and keeps what could not be delivered."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.ports import Progress
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.service.dispatch import Delivery, Dispatch, Route, is_news
from airflow_rollback_provider.service.escalation import Escalation
from airflow_rollback_provider.service.escalation_groups import in_backfill, leader_of
from airflow_rollback_provider.service.journal import Journal

__all__ = ["NO_ROUTE", "Delivery", "Outbox", "Route"]

PAUSES = (1.0, 4.0)
"""Seconds between the first tries at a new escalation."""

NO_ROUTE = Problem(
    Code.NO_ROUTE.value,
    "No route reaches the owner.",
    "Give the group notify=[...], or the person an address in the policy, or set notify_email, "
    "notify_slack_webhook_conn_id or notify in [rollback].",
)
_IN_FLIGHT = Problem(Code.UNDELIVERED.value, "Another process is sending it.", "If that died, sweep in ten minutes.")


@dataclass(frozen=True)
class Outbox:
    """`send` raises a `RollbackError` that holds no secret."""

    journal: Journal
    compose: Callable[[str], Escalation]
    send: Callable[[Route, Escalation], None]
    clock: Callable[[], datetime] = lambda: datetime.now(UTC)
    progress: Progress = lambda _: None

    def undelivered(self, recent: int | None = None) -> Iterator[Saga]:
        """The sagas whose news has not gone out on every route, newest first; of the `recent` latest to raise any."""
        for saga in map(self.journal.load, self.journal.ledger.saga_ids(action=Action.ESCALATION_RAISED, limit=recent)):
            if Dispatch.of(saga).unfinished and is_news(saga, self.clock()):
                yield saga

    def deliver(self, saga: Saga, routes: Sequence[Route], *, retry: bool = True) -> list[Delivery]:
        """Send on each of `routes` that is new; with `retry`, also on each route that has failed before."""
        before = Dispatch.of(saga)
        if before.ending is None or not is_news(saga, self.clock()):
            return []
        due = {route.name: route for route in routes if route.name not in before.routes}
        if due and in_backfill(saga):
            leader = leader_of(self.journal, saga, before.ending, list(due.values()), self.clock())
            if leader != saga.id:
                return self._follow(saga, before, leader, list(due.values()))
        busy = []
        for route in before.waiting if retry else ():
            if before.free(route.name, self.clock()):
                due[route.name] = route
            else:
                busy.append(Delivery(saga.id, route.name, _IN_FLIGHT))
        if before.rounds and not due:
            return busy if before.owner_routes or not retry else [*busy, Delivery(saga.id, "", NO_ROUTE)]
        escalation = self.compose(saga.id)
        if not self._claim(saga, before, list(due.values()), escalation):
            return busy
        results = {}
        if not before.owner_routes and all(route.is_copy for route in due.values()):
            results[""] = self._receipt(saga, before.ending, "", NO_ROUTE)
        for pause in (*(() if before.rounds else PAUSES), None):
            for name, route in list(due.items()):
                problem = self._try(route, escalation)
                if problem is None or problem.code == Code.NO_ROUTE or pause is None:
                    results[name] = self._receipt(saga, before.ending, name, problem)
                    del due[name]
            if due and pause is not None:
                time.sleep(pause)
        return [*results.values(), *busy]

    def _follow(self, saga: Saga, before: Dispatch, leader: str, routes: list[Route]) -> list[Delivery]:
        """Let the leader's page stand for this saga's, and try that page again if it has failed."""
        assert before.ending is not None
        self.journal.record(
            saga,
            Action.ESCALATION_GROUPED,
            {"ending": before.ending.seq, "routes": routes},
            resource=leader,
            outcome=saga.state,
            only_if=lambda now: Dispatch.of(now) == before,
        )
        self.progress(f"Saga {saga.id} is not paged on its own: saga {leader} of its backfill has the same cause.")
        return [delivery for delivery in self.deliver(self.journal.load(leader), []) if delivery.problem != _IN_FLIGHT]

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
