"""Lets a saga's DAG run go on, or run again, after a person has decided."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.service.bulk import Bulk
from airflow_rollback_provider.service.selection import Selection
from airflow_rollback_provider.service.sweeping import DELETED, Runs, run_has_ended


class ClearableRuns(Runs, Protocol):
    def clear(self, dag_id: str, run_id: str) -> None:
        """Run every task of the run again."""


@dataclass(frozen=True)
class Rerun:
    """The whole run is cleared, so each of its sagas that stays in place is released first, to be passed over."""

    service: Bulk
    runs: ClearableRuns
    saga: Saga

    def others(self) -> list[Saga]:
        """The latest saga of each other group in the run. Raises if the run cannot be cleared."""
        saga, origin = self.saga, self.saga.spec.origin
        if "dag_id" not in origin:
            raise self._refusal("was not begun by a DAG, so there is no run to clear", "Choose a plain undo or keep.")
        run = f"the run {origin['run_id']} of {origin['dag_id']}"
        state = self.runs.state(origin["dag_id"], origin["run_id"])
        if state == DELETED:
            raise self._refusal(f"belongs to {run}, which was deleted", "Choose a plain undo or keep.")
        if not run_has_ended(state):
            raise self._refusal(
                f"belongs to {run}, which is {state}", "Let that run end: clearing would kill its tasks."
            )
        latest: dict[str, Saga] = {}
        for other in self.service.select(Selection(dag_id=origin["dag_id"], run_id=origin["run_id"])):
            latest.setdefault(other.spec.key, other)
        if (own := latest.pop(saga.spec.key)).id != saga.id:
            raise self._refusal(f"was followed in {run} by saga {own.id}", "Choose that saga, or a plain undo or keep.")
        for other in latest.values():
            if other.state is State.UNDO_INCOMPLETE:
                raise self._refusal(
                    f"shares {run} with saga {other.id}, which is {other.state}", "Undo or keep that first."
                )
        return list(latest.values())

    def clear(self, reason: str) -> None:
        service, origin = self.service, self.saga.spec.origin
        released = [saga.id for saga in (*self.others(), service.saga(self.saga.id)) if saga.accepted]
        for saga_id in released:
            service.release(saga_id)
        self.runs.clear(origin["dag_id"], origin["run_id"])
        arguments = {"released": released, "reason": service.journal.hide(reason)}
        service.journal.record(
            self.saga, Action.RUN_CLEARED, arguments, resource=f"{origin['dag_id']}/{origin['run_id']}"
        )

    def _refusal(self, why: str, fix: str) -> RollbackError:
        return RollbackError(Code.WRONG_STATE, f"Saga {self.saga.id} {why}.", fix)
