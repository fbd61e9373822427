"""A remediation: a saga with no steps, which accounts for the sagas that try its playbooks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.service.dispatch import last_event
from airflow_rollback_provider.service.journal import require_active
from airflow_rollback_provider.service.lifecycle import Lifecycle

_GONE = (State.ROLLED_BACK, State.REFUSED)


@dataclass(frozen=True)
class Remediation:
    """Its spec's `origin` has `playbooks`, the key of each one's sagas by its name, `max_attempts` and `seconds`."""

    service: Lifecycle
    saga: Saga

    @property
    def deadline(self) -> datetime | None:
        seconds = self.saga.spec.origin["seconds"]
        return None if seconds is None else self._began + timedelta(seconds=seconds)

    def attempts(self) -> dict[str, Saga]:
        """Each playbook's latest, in order. One of an earlier remediation in this run counts while it is open."""
        latest = {name: next(self.service.sagas(key), None) for name, key in self.saga.spec.origin["playbooks"].items()}
        return {
            name: saga
            for name, saga in latest.items()
            if saga and (saga.spec.origin.get("remediation") == self.saga.id or saga.state.open)
        }

    def take_turn(self, name: str) -> str | None:
        """Returns why the playbook is not to be tried, if it is not."""
        why = self._why_not(name)
        if self.saga.active:
            self._account()
            if why:
                self._record(name, None, "not tried", f"Because {why}.")
        return why

    def _why_not(self, name: str) -> str | None:
        if not self.saga.active:
            return "the remediation has passed" if self.saga.accepted else "the remediation has stopped"
        names = list(self.saga.spec.origin["playbooks"])
        others = {each: saga for each, saga in self.attempts().items() if each != name}
        earlier = {each: saga for each, saga in others.items() if names.index(each) < names.index(name)}
        for each, saga in (earlier | {each: saga for each, saga in others.items() if saga.state.open}).items():
            if saga.accepted:
                return f"{each} has passed"
            if saga.state not in _GONE:
                return f"{each} is {saga.state}, so not all of it is confirmed undone"
        if any(halt.scope.covers(self.saga.spec, self.saga.id) for halt in self.service.gate.halts()):
            return "there is a halt"
        if sum(bool(saga.steps) for saga in earlier.values()) >= (most := self.saga.spec.origin["max_attempts"]):
            return f"the budget of attempts ({most}) is used up"
        return "the budget of time is used up" if self.deadline and datetime.now(UTC) > self.deadline else None

    def is_sound(self, checks: Sequence[Check]) -> bool:
        """Run the checks, and commit the remediation if they pass."""
        try:
            self.service.commit(self.saga.id, partial=[(checks, ())])
        except RollbackError as error:
            if error.code is not Code.CHECK_FAILED:
                raise
            return False
        return True

    def conclude(self, checks: Sequence[Check]) -> Saga:
        """Committed if the checks pass, and no attempt is half in place. Otherwise it is held for its owner."""
        service, saga = self.service, self.saga
        if saga.active:
            self._account()
            attempts = self.attempts()
            left = [name for name, each in attempts.items() if not each.accepted and each.state not in _GONE]
            # Checks that may have passed all along say nothing of an attempt that failed.
            has_worked = (
                any(each.state is State.COMMITTED for each in attempts.values()) or saga.spec.origin["check_first"]
            )
            try:
                if has_worked and not left:
                    return service.commit(saga.id, partial=[(checks, ())])
                service.check(saga.id, partial=[(checks, ())])
                why = f"The checks pass, but {left[0]} is not confirmed undone." if left else "No playbook has passed."
                cause = Problem(Code.NOT_REMEDIED.value, why, "Look at each attempt.")
            except RollbackError as error:
                if error.transient:
                    raise
                cause = error.problem
            service.stop(saga.id, cause, hold=True)
        service.settle(saga.id)
        return service.saga(saga.id)

    def _account(self) -> None:
        for name, saga in self.attempts().items():
            why = "" if not saga.stop else str(saga.stop.cause) if saga.written else saga.stop.cause.message
            self._record(name, saga.id, saga.state, why)

    @property
    def _began(self) -> datetime:
        began = last_event(self.saga, Action.SAGA_BEGUN, Action.SAGA_RESUMED)
        assert began is not None
        return began.time

    def _record(self, name: str, saga_id: str | None, outcome: str, why: str) -> None:
        arguments = {"saga_id": saga_id, "why": why}

        def is_news(now: Saga) -> bool:
            said = [(e.resource, e.outcome, e.arguments) for e in now.events if e.action == Action.PLAYBOOK_TRIED]
            return require_active(now) and (name, outcome, arguments) not in said

        self.service.journal.record(
            self.saga, Action.PLAYBOOK_TRIED, arguments, resource=name, outcome=outcome, only_if=is_news
        )
