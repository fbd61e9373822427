"""Telling people: first pages, their retries, and the acknowledgement that stops the reminders."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.service import digests, notices
from airflow_rollback_provider.service.dispatch import Delivery, Dispatch, Route, triggered_by
from airflow_rollback_provider.service.escalation import Escalation
from airflow_rollback_provider.service.escalation_delivery import NO_ROUTE, Outbox
from airflow_rollback_provider.service.restoring import Restoring
from airflow_rollback_provider.service.results import Result, result_of

EAGER_ROUNDS = 5
PATIENT_PAUSE = timedelta(hours=1)
RECENT_SAGAS = 200
RETRIES_IN_PASSING = 5


class Paging(Restoring):
    def escalate(self, saga_id: str, routes: list[Route] | None = None, *, retry: bool = True) -> list[Delivery]:
        """Tell the owner of a saga that did not commit, and whoever triggered it, on each route that has not yet.

        :param routes: by default those that the saga began with, else the route in `[rollback]`.
        :param retry: whether a route that has failed is tried again.
        """
        saga = self.saga(saga_id)
        dispatch = Dispatch.of(saga)
        routes = routes or ([] if dispatch.owner_routes else self.routes_of(saga))
        return self.outbox.deliver(saga, self._with_copy(saga, routes), retry=retry)

    def retry_escalations(self) -> list[Delivery]:
        """Send again what could not be delivered. An owner whom no route has reached gets the default route too."""
        return [delivery for saga in self.outbox.undelivered() for delivery in self.retry_escalation(saga)]

    def retry_escalation(self, saga: Saga) -> list[Delivery]:
        spare = [] if Dispatch.of(saga).told else self.default_routes_of(saga)
        return self.outbox.deliver(saga, self._with_copy(saga, spare))

    def retry_in_passing(self, own_saga_id: str) -> list[Delivery]:
        """A run's share of the retries: a few of other sagas', and only hourly one that keeps failing."""
        now = datetime.now(UTC)
        due = (
            saga
            for saga in self.outbox.undelivered(RECENT_SAGAS)
            if saga.id != own_saga_id and self.retry_is_due(saga, now)
        )
        return [delivery for saga in islice(due, RETRIES_IN_PASSING) for delivery in self.retry_escalation(saga)]

    def ack(self, saga_id: str, reason: str = "") -> Result:
        """Stop the reminders about a held or partly undone saga, until it ends anew. Nothing else changes."""
        saga = self.saga(saga_id)
        ending = Dispatch.of(saga).ending

        def allowed(now: Saga) -> bool:
            require_waiting(now, "acknowledge")
            if Dispatch.of(now).ending != ending:
                raise RollbackError(Code.WRONG_STATE, f"Saga {now.id} has just ended anew.", "Look at it again.")
            return Dispatch.of(now).ack is None

        arguments = {"ending": ending.seq if ending else 0, "reason": self.journal.hide(reason)}
        self.journal.record(saga, Action.ESCALATION_ACKNOWLEDGED, arguments, outcome=saga.state, only_if=allowed)
        return result_of(self.saga(saga.id))

    def pass_on(self, saga: Saga, now: datetime, *, dry_run: bool = False) -> list[Delivery]:
        """Page the next person of the domain about a saga that has waited a turn with nobody acknowledging it."""
        rules, dispatch = self.journal.policy.rules_if_known(saga.spec.domain), Dispatch.of(saga)
        if not (rules and rules.owner and saga.state.needs_person and dispatch.ending) or dispatch.ack:
            return []
        passed = {saga.spec.owner, *(event.resource for event in dispatch.passes)}
        person = next((name for name in (rules.owner, *rules.escalate_to) if name not in passed), None)
        since = (dispatch.passes or [dispatch.ending])[-1].time
        if person is None or now - since < timedelta(minutes=rules.answer_minutes):
            return []
        routes = self.courier.default_routes(person)
        if dry_run:
            return [Delivery(saga.id, route.name) for route in routes]
        if not self.journal.record(
            saga,
            Action.ESCALATION_PASSED_ON,
            {"ending": dispatch.ending.seq},
            resource=person,
            outcome=saga.state,
            only_if=lambda it: Dispatch.of(it) == dispatch,
        ):
            return []
        return (
            self.outbox.deliver(self.saga(saga.id), routes, retry=False)
            if routes
            else [Delivery(saga.id, "", NO_ROUTE)]
        )

    def send_notice(self, notice: notices.Notice, now: datetime) -> Iterator[Delivery]:
        """If its route fails, what the owner has not heard for so long goes on the default route."""
        delivery = notices.circulate(self.journal, notice, self._message(notice), self.courier.send, now)
        if delivery is None:
            return
        yield delivery
        if delivery.problem and notice.kind != notices.EXPIRY and not notice.route.is_copy:
            for saga in notice.sagas:
                if spare := self.default_routes_of(saga):
                    yield from self.outbox.deliver(self.saga(saga.id), spare, retry=False)

    @property
    def outbox(self) -> Outbox:
        return Outbox(self.journal, self.escalation, self.courier.send, progress=self.targets.progress)

    def _message(self, notice: notices.Notice) -> Escalation:
        words = self.wording
        if notice.kind == notices.EXPIRY:
            return digests.expiry_warning(notice.sagas, words)
        if len(notice.sagas) > 1:
            return digests.roundup(notice.sagas, words, again=notice.kind == notices.REMINDER)
        first = self.escalation(notice.sagas[0].id)
        return digests.reminder(notice.sagas[0], first) if notice.kind == notices.REMINDER else first

    def _with_copy(self, saga: Saga, routes: Sequence[Route]) -> list[Route]:
        dispatch = Dispatch.of(saga)
        if any(route.is_copy for route in dispatch.routes.values()):
            return list(routes)
        reached = [*dispatch.owner_routes, *routes]
        return [*routes, *self.courier.copy_routes(triggered_by(saga), saga.spec.owner, reached)]

    def retry_is_due(self, saga: Saga, now: datetime) -> bool:
        """For those who retry unasked: each try leaves receipts, and a route may be dead for good."""
        dispatch = Dispatch.of(saga)
        if not dispatch.routes:
            return bool(self.default_routes_of(saga))
        return len(dispatch.rounds) < EAGER_ROUNDS or now - dispatch.rounds[-1].time > PATIENT_PAUSE


def require_waiting(saga: Saga, verb: str) -> None:
    if not saga.state.needs_person:
        raise RollbackError(
            Code.WRONG_STATE,
            f"Saga {saga.id} is {saga.state}, so there is nothing to {verb}.",
            "Only a held or undo_incomplete saga waits for a person.",
        )
