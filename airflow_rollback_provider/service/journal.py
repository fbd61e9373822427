"""Reads sagas from the ledger, and writes their receipts."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import NO_SAGA, Action, Draft, Event
from airflow_rollback_provider.core.policy import Policy
from airflow_rollback_provider.core.replay import advance, replay
from airflow_rollback_provider.core.saga import Saga, SagaSpec, State
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.ledger.ledger import Guard, TailGuard
from airflow_rollback_provider.ledger.outline import entries_about
from airflow_rollback_provider.service.fencing import fenced
from airflow_rollback_provider.service.policies import PolicyFile, without_secrets
from airflow_rollback_provider.service.presence import Presence

SHORTEST_PREFIX = 6
LONG_HISTORY = 64
MOST_REMEMBERED = 16


class _Rewritten(Exception):
    """The ledger no longer holds the entry up to which a saga was replayed."""


def new_id() -> str:
    """Starts with a letter, so that it is a SQL name and no shell or spreadsheet reads it as a number."""
    return "s" + secrets.token_hex(7)


def require_active(saga: Saga) -> bool:
    if not saga.active:
        if saga.stop and (cause := saga.stop.cause).code == Code.HALTED:
            raise RollbackError(Code.HALTED, cause.message, cause.fix)
        state = "stopping" if saga.state.unsettled else saga.state
        raise RollbackError(
            Code.WRONG_STATE, f"Saga {saga.id} is {state}, and takes no more steps.", "Run it again from its beginning."
        )
    return True


@dataclass(frozen=True)
class Journal:
    """`hide` masks the secrets that the front knows of, in text that users wrote.

    A long history is replayed once, and from then on only its new entries are read. Nobody may alter a `Saga`.
    """

    ledger: Ledger
    actor: str
    tool: str
    hide: Callable[[str], str]
    presence: Presence
    policy: PolicyFile
    _replayed: dict[str, Saga] = field(default_factory=dict, init=False, repr=False, compare=False)

    def load(self, saga_id: str) -> Saga:
        """By its id, or the start of it."""
        saga_id = saga_id.strip().lower()
        if known := self._replayed.get(saga_id):
            with suppress(_Rewritten):
                return self._advance(known, self.ledger.events(saga_id, known.events[-1].seq))
        events = self.ledger.events(saga_id)
        if not events and len(saga_id) >= SHORTEST_PREFIX and len(found := self.ledger.find(saga_id)) == 1:
            events = self.ledger.events(found[0])
        if not events:
            raise RollbackError(
                Code.NO_SAGA,
                f"No one saga has the id {saga_id!r} in the ledger {self.ledger.location}.",
                "Look it up with `airflow-rollback list`, or name the ledger that holds it with --ledger.",
            )
        if events[0].action != Action.SAGA_BEGUN:
            raise RollbackError(
                Code.LEDGER_FORMAT,
                f"The first entry of saga {saga_id} is missing from the ledger.",
                "Run `airflow-rollback verify`, and restore the ledger from a backup.",
            )
        return self._remember(replay(events))

    def sagas(self, key: str | None = None) -> Iterator[Saga]:
        return map(self.load, self.ledger.saga_ids(action=Action.SAGA_BEGUN, resource=key))

    def begin(self, spec: SagaSpec, saga_id: str) -> Saga:
        """Whoever comes second with the same id joins the first."""
        arguments = dump(spec)
        # The ledger indexes the first field of a name, so none that is nested may come before the origin's own.
        arguments["origin"] = dict(sorted(arguments["origin"].items(), key=lambda it: isinstance(it[1], dict | list)))
        draft = self._draft(saga_id, spec.domain, Action.SAGA_BEGUN, spec.key, "running", arguments)
        self._append(spec, draft, lambda events: not events)
        return self.load(saga_id)

    def record(
        self,
        saga: Saga,
        action: Action,
        arguments: Any,
        *,
        outcome: str = "",
        resource: str = "",
        approver: str | None = None,
        only_if: Callable[[Saga], bool] | None = None,
    ) -> Event | None:
        """`only_if` sees the saga as it stands under the ledger's lock, so no other entry can come between."""
        draft = self._draft(saga.id, saga.spec.domain, action, resource, outcome, dump(arguments))
        draft = replace(draft, approver=approver or _approver(saga, draft))
        if only_if and (known := self._replayed.get(saga.id)):
            guard = TailGuard(known.events[-1].seq, lambda tail: only_if(self._advance(known, tail)))
            with suppress(_Rewritten):
                return self._append(saga.spec, draft, guard)
        return self._append(saga.spec, draft, (lambda events: only_if(replay(events))) if only_if else None)

    def note(
        self, action: Action, arguments: Any, domain: str = "", resource: str = "", only_if: Guard | None = None
    ) -> Event | None:
        """An entry that belongs to no saga. `only_if` is given all such entries, under the ledger's lock."""
        return self.ledger.append(self._draft(NO_SAGA, domain, action, resource, "", dump(arguments)), only_if)

    def _keep(self, policy: Policy) -> None:
        def is_new(events: list[Event]) -> bool:
            return not any((event.action, event.resource) == (Action.POLICY_RECORDED, policy.hash) for event in events)

        if is_new(entries_about(self.ledger, Action.POLICY_RECORDED, policy.hash)):
            draft = Draft(saga_id=NO_SAGA, action=Action.POLICY_RECORDED, actor=self.actor, tool=self.tool, tenant="")
            arguments = {"text": without_secrets(policy.text), "file": self.policy.path}
            self.ledger.append(
                replace(draft, resource=policy.hash, arguments=arguments, policy_hash=policy.hash), is_new
            )

    def _append(self, spec: SagaSpec, draft: Draft, guard: Guard | None) -> Event | None:
        return self.ledger.append(draft, guard and fenced(spec, draft, guard, self.ledger.location))

    def _advance(self, known: Saga, tail: list[Event]) -> Saga:
        if tail[:1] != known.events[-1:]:
            self._replayed.pop(known.id, None)
            raise _Rewritten
        return self._remember(advance(known, tail[1:]))

    def _remember(self, saga: Saga) -> Saga:
        """Threads may overwrite each other here: any past state of a saga will do."""
        if len(saga.events) >= LONG_HISTORY:
            self._replayed.pop(saga.id, None)
            self._replayed[saga.id] = saga
            for unused in list(self._replayed)[:-MOST_REMEMBERED]:
                self._replayed.pop(unused, None)
        return saga

    def _draft(
        self, saga_id: str, tenant: str, action: Action, resource: str, outcome: str, arguments: dict[str, Any]
    ) -> Draft:
        return Draft(
            saga_id=saga_id,
            action=action.value,
            actor=self.actor,
            tool=self.tool,
            tenant=tenant,
            resource=resource,
            arguments=arguments,
            outcome=str(outcome),
            policy_hash=self.policy.stamp(self._keep),
        )


def _approver(saga: Saga, draft: Draft) -> str | None:
    """Of a step, in each receipt of its running; of the saga, in that of its commit."""
    if draft.action.startswith("step."):
        return grant.by if (grant := saga.grant_for(draft.arguments["step"])) else None
    commits = draft.action == Action.SAGA_SETTLED and draft.outcome == State.COMMITTED
    return ", ".join(dict.fromkeys(str(grant.by) for grant in saga.grants if commits)) or None
