"""Tells approvers of a request, and a command's requester of the answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from airflow_rollback_provider.core.approvals import Approval, Verdict
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.core.step_names import whole_step
from airflow_rollback_provider.service import proposal_text
from airflow_rollback_provider.service.dispatch import Delivery, Route, recorded_routes, triggered_by
from airflow_rollback_provider.service.escalation import Escalation, Wording, title_of
from airflow_rollback_provider.service.escalation_delivery import NO_ROUTE
from airflow_rollback_provider.service.looking import Looking

MOST_TRIES = 5


class Post(Protocol):
    """How a front reaches people."""

    @property
    def inbox_url(self) -> str:
        """Empty if it is not known."""

    def default_routes(self, owner: str) -> list[Route]:
        """To a person: as the policy says, or else as the configuration does."""

    def copy_routes(self, user: str | None, owner: str, routes: Sequence[Route]) -> list[Route]:
        """To whoever triggered a saga, unless `routes` reach them."""

    def send(self, route: Route, escalation: Escalation) -> None:
        """Raises a `RollbackError` that holds no secret."""


class Announcing(Looking):
    courier: Post
    ledger_source = "the caller"

    @property
    def wording(self) -> Wording:
        """The inbox shows only the ledger that Airflow is configured with."""
        return replace(super().wording, inbox=self.courier.inbox_url if self.ledger_source != "the caller" else "")

    def routes_of(self, saga: Saga) -> list[Route]:
        """To its owner; failing that, to the domain's."""
        return list(recorded_routes(saga)) or self.default_routes_of(saga)

    def default_routes_of(self, saga: Saga) -> list[Route]:
        if routes := self.courier.default_routes(saga.spec.owner):
            return routes
        rules = self.journal.policy.rules_if_known(saga.spec.domain)
        return self.courier.default_routes(rules.owner) if rules and rules.owner else []

    def announce_request(
        self, saga: Saga, approval: Approval, people: Sequence[str] = (), note: str = ""
    ) -> list[Delivery]:
        """By default to all whose turn it is."""
        words, plan = self.wording, approval.proposal
        link = next(event for event in saga.events if event.seq == approval.seq).arguments["link"]
        if approval.asker:
            how = [f"Answer the task {approval.asker} in Airflow, under Required Actions:", f"  {link}"]
            how += [f"The form's field `plan` must say {plan.id}. If it does not, the form shows an earlier plan."]
        else:
            how = ["Answer from a terminal:", f"  {words.command('approve', saga.id)}"]
            how += [f"  {words.command('reject', saga.id, '--comment', 'WHY')}"]
        if inbox := words.link(saga.id):
            how = ["Read it, and answer, in the inbox:", f"  {inbox}", f"Or {how[0][0].lower()}{how[0][1:]}", *how[1:]]
        facts = [
            f"Saga: {saga.id}, {title_of(saga)}, domain {saga.spec.domain}",
            f"Requested by: {triggered_by(saga) or 'its schedule'}",
            f"Approval: {proposal_text.standing(approval)}",
        ]
        live = ", ".join(dict.fromkeys(whole_step(step.name) for step in saga.live))
        place = f"Already in place, in whole or in part: {live}." if live else "Nothing of this plan is in place."
        top = [*map(words.clean, [f"APPROVAL NEEDED. {place}", *filter(None, [note]), *facts])]
        text = "\n".join([*top, "", proposal_text.text(plan, saga.id), "", *map(words.exact, how)])
        return self._tell(saga, approval, people or approval.people, f"Approval needed: {title_of(saga)}", text)

    def announce_verdict(self, saga: Saga, approval: Approval) -> None:
        if approval.verdict and (requester := triggered_by(saga)):
            then = proposal_text.once_approved(saga) * (approval.verdict is Verdict.GRANTED)
            text = self.wording.clean(f"Saga {saga.id}, {proposal_text.standing(approval)}. {then}")
            self._tell(saga, approval, [requester], f"Your plan is {approval.verdict}", text)

    def announce_again(self, saga: Saga) -> list[Delivery]:
        """To those whose turn it is, and whom no message has reached."""
        deliveries = []
        for approval in saga.awaited:
            for person in approval.people:
                tries = [
                    event
                    for event in saga.events
                    if event.action == Action.APPROVAL_ANNOUNCED
                    and (event.arguments["request"], event.resource) == (approval.seq, person)
                    and event.time >= approval.since
                ]
                if len(tries) < MOST_TRIES and not any(event.outcome == "delivered" for event in tries):
                    deliveries += self.announce_request(saga, approval, [person]) if self._reach(saga, person) else []
        return deliveries

    def _reach(self, saga: Saga, person: str) -> list[Route]:
        return (list(recorded_routes(saga)) if person == saga.spec.owner else []) or self.courier.default_routes(person)

    def _tell(self, saga: Saga, approval: Approval, people: Sequence[str], subject: str, text: str) -> list[Delivery]:
        """A route that several share carries the message once."""
        subject, sent = self.wording.clean(f"{subject} ({saga.id})")[:200], dict[str, Delivery]()
        for person in people:
            message = Escalation(
                saga.id, person, saga.state.value, subject, text, {}, "", (saga.id,), triggered_by(saga)
            )
            routes = self._reach(saga, person)
            for route in routes:
                try:
                    if route.name not in sent:
                        self.courier.send(route, message)
                        sent[route.name] = Delivery(saga.id, route.name)
                except RollbackError as error:
                    sent[route.name] = Delivery(saga.id, route.name, error.problem)
            problems = [sent[route.name].problem for route in routes] or [NO_ROUTE]
            problem = problems[0] if all(problems) else None
            if problem:
                self.targets.progress(f"{person} was not told. {problem}")
            arguments = {"request": approval.seq, "routes": [route.name for route in routes], "problem": problem}
            outcome = problem.code if problem else "delivered"
            self.journal.record(saga, Action.APPROVAL_ANNOUNCED, arguments, resource=person, outcome=outcome)
        return list(sent.values())
