"""What the service does for a coding agent, and what it leaves to people."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from airflow_rollback_provider.core.approvals import Answer, Approval, Proposal
from airflow_rollback_provider.core.changes import Slice, SqlChange, Step, Target
from airflow_rollback_provider.core.codec import load
from airflow_rollback_provider.core.downstream import BlastRadius
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.halts import Halt
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.saga import Saga, SagaSpec, State
from airflow_rollback_provider.service.approving import is_unused
from airflow_rollback_provider.service.halting import Halting
from airflow_rollback_provider.service.proposed_commands import Command
from airflow_rollback_provider.service.results import PruneResult, Result, result_of
from airflow_rollback_provider.service.undo_requests import UndoOptions

_HARMLESS = ("stop", "skip")


class Agents(Halting):
    is_agent = False
    """The actor is a program. Whatever its name, it takes none of the decisions that belong to a person."""

    def plan(self, spec: SagaSpec, step: Step) -> tuple[Proposal, State | None, Problem | None]:
        """What an approver would be shown, the state that the step would reach, and why. Nothing is kept."""
        spec = self.gate.resolved(spec)
        standing = self.gate.require_trial(spec)
        proposal = self._propose(Saga.imagined(spec), standing, [step], standing.why, {})
        if any(intent.effects or intent.failure for intent in proposal.intents):
            foreseen = self._foresee(spec, step)
        else:  # even a rehearsal of it might leave something behind
            foreseen = self._judged(spec, step, Result(None, None, would_be=State.COMMITTED))
        return proposal, foreseen.would_be, foreseen.error

    def carry_out(self, saga_id: str, target: Target | None = None) -> Result:
        """Run an approved proposal that its saga holds. Whoever comes second gets the result of the first.

        :param target: by default, the Airflow connection on which it was proposed.
        """
        saga = self.saga(saga_id)
        if "command" not in saga.spec.origin:
            raise RollbackError(
                Code.WRONG_STATE, f"Saga {saga.id} does not hold its change.", "Whoever proposed it must run it again."
            )
        command = load(Command, saga.spec.origin["command"])
        with self.presence.alone(saga.id, "its approved plan"):
            if is_unused(self.saga(saga.id)):
                self.chase(saga.id)  # an approval that is too old expires here
            if not is_unused(saga := self.saga(saga.id)):
                return _not_carried_out(saga)
            step = command.step(self._place_of(command, target))
            with self.targets.confined([step.target]):
                return self._attend(saga.spec, saga.id, [step], lambda it: self._run_all(it, [step]))

    def blast_radius_of(self, target: Target, names: Iterable[str]) -> BlastRadius:
        """What rests on these tables. Nothing is run."""
        change = SqlChange("SELECT 1", [Slice(name) for name in names])
        with self.targets.open(self.targets.resolve(target)) as backend:
            tables = tuple(replace(table, saved="any") for table in backend.survey(change))
        return self._tracer(target.url is None).of_plans(target, [UndoPlan(tables)])

    def answer(self, saga_id: str, answer: Answer, *, asker: str = "") -> Approval:
        self._require_person("answer a request for approval")
        return super().answer(saga_id, answer, asker=asker)

    def undo(self, saga_id: str, on_conflict: str = "stop", dry_run: bool = False, **more: Any) -> Result:
        self._require_no_ruling(on_conflict, more)
        self._require_exact(saga_id)
        return super().undo(saga_id, on_conflict, dry_run, **more)

    undo.__doc__ = Halting.undo.__doc__

    def undo_all(
        self, sagas: Iterable[Saga], on_conflict: str = "stop", dry_run: bool = False, **more: Any
    ) -> list[Result]:
        self._require_no_ruling(on_conflict, more)
        return super().undo_all(sagas, on_conflict, dry_run, **more)

    def reapply(self, saga_id: str, on_conflict: str = "stop", **more: Any) -> Result:
        self._require_no_ruling(on_conflict, more)
        return super().reapply(saga_id, on_conflict, **more)

    def restore(self, *given: Any, **more: Any) -> Result:
        self._require_person("restore a whole table over later writes")
        return super().restore(*given, **more)

    def keep(self, saga_id: str, reason: str, **more: Any) -> Result:
        self._require_person("accept a saga as it stands")
        return super().keep(saga_id, reason, **more)

    def ack(self, saga_id: str, reason: str = "") -> Result:
        self._require_person("stop the reminders about a saga")
        return super().ack(saga_id, reason)

    def prune(self, **more: Any) -> PruneResult:
        self._require_person("drop saved rows")
        return super().prune(**more)

    def unhalt(self, domain: str | None = None, saga_id: str | None = None, reason: str = "") -> list[Halt]:
        self._require_person("lift a halt")
        return super().unhalt(domain, saga_id, reason)

    def reset_breaker(self, domain: str, reason: str) -> bool:
        self._require_person("reset a circuit breaker")
        return super().reset_breaker(domain, reason)

    def _undo(self, saga: Saga, options: UndoOptions) -> Result:
        """Each saga of a cascade or a selection comes through here."""
        self._require_exact(saga.id)
        return super()._undo(saga, options)

    def _require_person(self, what: str) -> None:
        if self.is_agent:
            raise RollbackError(
                Code.NO_PRIVILEGE, f"{self.journal.actor} is an agent, and only a person can {what}.", "Tell the owner."
            )

    def _require_no_ruling(self, on_conflict: str, more: dict[str, Any]) -> None:
        """A column that is called volatile is overwritten without being compared."""
        if on_conflict not in _HARMLESS or more.get("rulings") or more.get("volatile"):
            self._require_person("settle a conflict with another writer")

    def _require_exact(self, saga_id: str) -> None:
        if not self.is_agent:
            return
        saga = self.saga(saga_id)
        if saga.state is State.KEPT:
            self._require_person("undo a saga that a person has kept")
        if any(step.plan and step.plan.attribution == "window" for step in saga.live):
            self._require_person("undo a `window` step, whose saved rows may hold other writers' changes")

    def _place_of(self, command: Command, target: Target | None) -> Target:
        if target is None and command.conn_id is None:
            raise RollbackError(
                Code.NO_CONNECTION,
                "The change was proposed on a database URL, which Airflow has no connection for.",
                "The agent's MCP server runs it, now or when it is next started.",
            )
        target = target or Target(conn_id=command.conn_id)
        if (location := self.targets.resolve(target).location) != command.location:
            raise RollbackError(
                Code.WRONG_TARGET,
                f"The change was approved for {command.location}, and here its connection leads to {location}.",
                "Point the connection at that database, or leave it to the agent's MCP server.",
            )
        return target


def _not_carried_out(saga: Saga) -> Result:
    if not saga.active:
        return result_of(saga, saga.cause)
    if saga.awaited:
        return result_of(saga, Problem(Code.NEEDS_APPROVAL.value, "It has not been approved.", "Wait for the answer."))
    fix = "Wait for that. If its process has died, a sweep settles it."
    return result_of(saga, Problem(Code.WRONG_STATE.value, f"Another process has begun to run saga {saga.id}.", fix))
