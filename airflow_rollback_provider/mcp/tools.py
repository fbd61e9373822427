"""What an agent can do. No answer holds a row value."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from airflow_rollback_provider import plan_text
from airflow_rollback_provider.cli import records
from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.changes import Target
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.migrations import Migration, Reversibility
from airflow_rollback_provider.core.policy import class_of, same_name
from airflow_rollback_provider.core.saga import Saga, SagaSpec, State
from airflow_rollback_provider.service.approving import is_unused
from airflow_rollback_provider.service.intents import terminated
from airflow_rollback_provider.service.proposed_commands import Command
from airflow_rollback_provider.service.redaction import Secrets, why_unrecordable
from airflow_rollback_provider.service.results import Result
from airflow_rollback_provider.service.selection import Selection

log = logging.getLogger(__name__)

MOST_LISTED = 200
_NEXT = {
    State.AWAITING_APPROVAL: "A person must approve it. It then runs by itself: do not apply it again. See list_sagas.",
    State.COMMITTED: "It is in place. rollback_change takes it back.",
    State.HELD: "A check failed, and the change is in place. Call rollback_change, or tell the owner.",
    State.UNDO_INCOMPLETE: "Part of it is in place. Tell the owner: only a person settles conflicts.",
}
_CONFLICT = "Another writer has changed the same rows. Tell the owner: only a person settles conflicts."
_NOT_STORED = "It seems to hold a secret, so it is not stored. Once a person has approved it, make the same call again."


@dataclass(frozen=True)
class Database:
    name: str
    target: Target
    location: str


class Tools:
    """`client` acts as the agent. It is confined here to `targets`."""

    def __init__(self, client: RollbackClient, targets: Sequence[Target], owner: str, domain: str) -> None:
        self._client = client
        self._spec = SagaSpec(owner, domain, "agent", on_check_failure="rollback", retention_days=client.retention_days)
        located = [(target, client.targets.resolve(target).location) for target in targets]
        named = {target.conn_id or location: (target, location) for target, location in located}
        self.databases = [Database(name, *place) for name, place in named.items()]
        client.targets.confine(targets)
        self._seen = 0
        self._proposed: list[str] = []

    def plan_change(self, database: str | None, **change: Any) -> dict[str, Any]:
        command, target = self._command(database, **change)
        proposal, would_be, problem = self._client.plan(self._spec, command.step(target))
        (intent,) = proposal.intents
        return {
            "would_be": would_be,
            "error": problem,
            "level": proposal.level,
            "class": class_of(intent.consequences),
            **{name: getattr(intent, name) for name in ("slices", "effects", "undo", "notes")},
            "downstream": proposal.downstream,
        }

    def apply_change(self, database: str | None, on_check_failure: str, **change: Any) -> dict[str, Any]:
        command, target = self._command(database, **change)
        step, spec = command.step(target), replace(self._spec, on_check_failure=on_check_failure)
        if not why_unrecordable(dump(command), self._client.journal.hide):
            spec = replace(spec, origin={"command": dump(command)})
        result = self._client.run_steps(replace(spec, origin=spec.origin | {"database": command.location}), [step])
        return self._told(result, _NOT_STORED if result.state is State.AWAITING_APPROVAL and not spec.origin else None)

    def generate_migration(self, database: str | None, sql: str, undo_sql: str | None) -> dict[str, Any]:
        target = self._database(database).target
        self._client.gate.require_trial(self._spec)
        (tried,) = self._client.rehearse(target, [("migration", Migration(sql, undo_sql))])
        secrets = Secrets(None, self._client.journal.hide)
        undo = [line for plan in reversed(tried.plans) for line in plan_text.undo(plan)]
        saves = any(each.reversibility == Reversibility.COMPENSABLE for each in tried.statements)
        return records.of_rehearsal(tried) | {
            "forward_sql": secrets.text(terminated(sql)),
            "undo_sql": None if tried.error else secrets.text("\n".join(undo)),
            "undo_needs_saved_rows": saves or any(plan.written for plan in tried.plans),
        }

    def rollback_change(self, saga_id: str, on_conflict: str, dry_run: bool, reason: str) -> dict[str, Any]:
        saga = self._saga(saga_id)
        if saga.active and not self._is_own(saga):
            raise RollbackError(Code.WRONG_STATE, f"Saga {saga.id} is someone else's, and has not ended.", "Wait.")
        return self._told(self._client.undo(saga.id, on_conflict, dry_run, reason=reason))

    def blast_radius_analysis(self, database: str | None, saga_id: str | None, tables: Sequence[str]) -> dict[str, Any]:
        if bool(saga_id) == bool(tables):
            raise RollbackError(Code.BAD_ARGUMENT, "It needs a saga or tables.", "Give either saga_id or tables.")
        if saga_id:
            return dict(dump(self._client.blast_radius(self._saga(saga_id).id)))
        return dict(dump(self._client.blast_radius_of(self._database(database).target, tables)))

    def list_sagas(self, state: str | None, limit: int) -> dict[str, Any]:
        found = self._client.select(Selection(states=(state,) if state else ()))
        return {
            "sagas": [self._summary(saga) for saga in islice(filter(self._is_visible, found), min(limit, MOST_LISTED))]
        }

    def get_audit_trail(self, saga_id: str, limit: int) -> dict[str, Any]:
        saga = self._saga(saga_id)
        receipts = [
            {name: value for name, value in dump(event).items() if name != "arguments"}
            | {"step": event.arguments.get("step")}
            for event in saga.events[-limit:]
        ]
        faults = self._client.ledger.verify_saga(saga.id)
        return {"saga": records.detail(saga), "receipts": receipts, "intact": not faults, "faults": faults}

    def run_approved(self) -> None:
        """Run this agent's proposals that a person has approved, also those from before it was started."""
        client, head = self._client, self._client.ledger.head().seq
        granted = [*client.ledger.saga_ids(action=Action.APPROVAL_GRANTED, after=self._seen)]
        self._proposed = list(dict.fromkeys([*self._proposed, *reversed(granted)]))
        self._seen = head
        for saga_id in list(self._proposed):
            self._proposed.remove(saga_id)
            self._proposed.append(saga_id)  # if it raises, the others go first next time
            saga = client.saga(saga_id)
            if self._is_own(saga) and self._is_visible(saga) and "command" in saga.spec.origin and is_unused(saga):
                location = saga.spec.origin["database"]
                target = next(each.target for each in self.databases if each.location == location)
                self._page(client.carry_out(saga.id, target))
            self._proposed.remove(saga_id)

    def _page(self, result: Result) -> None:
        """No person is at the terminal. What cannot be sent now is left to a sweep."""
        if result.saga_id and result.state and result.state.needs_person and not result.would_be:
            try:
                self._client.escalate(result.saga_id, retry=False)
            except RollbackError as error:
                log.warning("The owner of saga %s has not been told. %s", result.saga_id, error)

    def _is_own(self, saga: Saga) -> bool:
        return (saga.events[0].actor, saga.events[0].tool) == (self._client.journal.actor, "mcp")

    def _command(self, database: str | None, sql: str, **more: Any) -> tuple[Command, Target]:
        found = self._database(database)
        is_migration = bool(more.get("undo_sql")) or self._client.is_migration(
            found.target, sql, more.get("parameters")
        )
        lists = {name: tuple(more.get(name) or ()) for name in ("checks", "expectations")}
        return Command(found.location, found.target.conn_id, sql, is_migration, **more | lists), found.target

    def _database(self, name: str | None) -> Database:
        found = [each for each in self.databases if name in {None, each.name}]
        if len(found) != 1:
            names = ", ".join(each.name for each in self.databases)
            raise RollbackError(
                Code.NO_CONNECTION, "That does not name one of this server's databases.", f"Use {names}."
            )
        return found[0]

    def _is_visible(self, saga: Saga) -> bool:
        """In its domain, and wholly on its databases."""
        places = {step.target.location if step.target else None for step in saga.steps.values() if step.request}
        places |= set(filter(None, [saga.spec.origin.get("database")]))
        reachable = bool(places) and places <= {each.location for each in self.databases}
        return reachable and same_name(saga.spec.domain, self._spec.domain)

    def _saga(self, saga_id: str) -> Saga:
        try:
            if self._is_visible(saga := self._client.saga(saga_id)):
                return saga
        except RollbackError as error:
            if error.code is not Code.NO_SAGA:
                raise
        raise RollbackError(
            Code.NO_SAGA, "No saga of this server's domain and databases has that id.", "Look it up with list_sagas."
        )

    def _summary(self, saga: Saga) -> dict[str, Any]:
        waits = [person for approval in saga.awaited for person in approval.people]
        return records.summary(saga) | {"waits_for": waits, "cause": saga.stop and saga.stop.cause}

    def _told(self, result: Result, advice: str | None = None) -> dict[str, Any]:
        self._page(result)
        link = result.saga_id and self._client.wording.link(result.saga_id)
        advice = advice or (_NEXT.get(result.state) if result.state and not result.would_be else None)
        if result.error and result.error.code in {Code.CONFLICT, Code.NEEDS_APPROVAL}:
            advice = advice if result.error.code == Code.NEEDS_APPROVAL else _CONFLICT
            result = replace(result, error=replace(result.error, fix=str(advice)))
        return records.of_result(result) | {"next": advice, "link": link or None}
