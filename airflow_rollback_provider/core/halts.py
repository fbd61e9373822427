"""The stop switch, as a pure function of its entries."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from shlex import quote

from airflow_rollback_provider.core.dag_runs import parent_of
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.policy import same_name
from airflow_rollback_provider.core.saga import SagaSpec

SWITCHES = (Action.HALT_SET, Action.HALT_LIFTED)


@dataclass(frozen=True)
class Scope:
    """One domain, or one saga with those of the DAG runs that it started. With neither, everything.

    :param saga_key: of that saga. Clearing its tasks begins another under the same key, which is the same change.
    """

    domain: str | None = None
    saga_id: str | None = None
    saga_key: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"saga {self.saga_id}" if self.saga_id else f"domain {self.domain}" if self.domain else "everything"

    @property
    def key(self) -> str:
        return str(self).casefold()

    @property
    def flags(self) -> list[str]:
        return ["--saga", self.saga_id] if self.saga_id else ["--domain", self.domain] if self.domain else []

    def covers(self, spec: SagaSpec, saga_id: str = "") -> bool:
        if self.saga_id:
            related = {saga_id, spec.reapplies, parent_of(spec.origin), spec.origin.get("remediation")}
            return self.saga_id in related or bool(spec.key and spec.key == self.saga_key)
        return self.domain is None or same_name(self.domain, spec.domain)


@dataclass(frozen=True)
class Halt:
    scope: Scope
    by: str
    at: datetime
    reason: str

    @property
    def error(self) -> RollbackError:
        why = f": {self.reason.rstrip('.')}" if self.reason else ""
        lift = " ".join(["airflow-rollback unhalt", *map(quote, self.scope.flags)])
        return RollbackError(
            Code.HALTED,
            f"{self.by} halted {self.scope} at {self.at:%Y-%m-%d %H:%M} UTC{why}.",
            f"Undos still run. Once changes are safe again: {lift}",
        )


def standing_halts(events: Iterable[Event]) -> list[Halt]:
    halts: dict[str, Halt] = {}
    for event in events:
        if event.action == Action.HALT_SET:
            scope = Scope(*map(event.arguments.get, ("domain", "saga_id", "saga_key")))
            halts[event.resource] = Halt(scope, event.actor, event.time, event.arguments["reason"])
        elif event.action == Action.HALT_LIFTED:
            halts.pop(event.resource, None)
    return list(halts.values())


def require_unhalted(halts: Iterable[Halt], spec: SagaSpec, saga_id: str = "") -> None:
    if halt := next((each for each in halts if each.scope.covers(spec, saga_id)), None):
        raise halt.error
