"""The tasks of a saga, as the calls that a DAG's tasks and the commands make."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from airflow_rollback_provider.checks import SqlCheck
from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.saga import SagaSpec, State
from tests.crashes.calls import Tap
from tests.crashes.steps import PARTS, functions
from tests.crashes.worlds import Place

OWNER = "dana"
SPEC = SagaSpec(OWNER, key="crashes", on_check_failure="rollback", origin={"process": True})
ENDS = ("settle", "sweep", "undo", "reapply")


class Worker:
    """A task is a step's name, one of the methods below, or `run:` and the names of steps."""

    def __init__(self, place: Place, tap: Tap, saga_id: str | None) -> None:
        self.place, self.tap, self.saga_id = place, tap, saga_id
        self._connect(20)

    def _connect(self, lock_timeout: float) -> None:
        self.client = RollbackClient(self.place.ledger, progress=_say, lock_timeout=lock_timeout)
        self.client.targets.functions = lambda _: functions(self)

    def work(self, tasks: Sequence[str]) -> None:
        """After a failure, only the teardowns run."""
        failed = False
        for task in tasks:
            try:
                if task in ENDS or not failed:
                    _say(self._do(task))
            except RollbackError as error:
                failed = True
                _say(f"{task} failed: {error}")

    def _do(self, task: str) -> object:
        if task.startswith("run:"):
            steps = [PARTS[name].run.step(self.place, name) for name in task.removeprefix("run:").split(",")]
            return self.client.run_steps(SagaSpec(OWNER), steps)
        return PARTS[task].run(self, PARTS[task]) if task in PARTS else getattr(self, task)()

    def begin(self) -> None:
        self.saga_id = self.client.begin(SPEC).id

    def hurry(self) -> None:
        """Do not wait long for what a frozen worker holds."""
        self._connect(0.05)

    def commit(self) -> None:
        self.client.commit(self.saga_id)

    def fail(self) -> None:
        """A commit whose check finds rows."""
        self.client.commit(self.saga_id, [SqlCheck("SELECT secret FROM landing")])

    def settle(self) -> object:
        return self.saga_id and self.client.settle(self.saga_id)

    def sweep(self) -> object:
        return self.client.sweep()

    def undo(self) -> object:
        return self.client.undo(self.saga_id)

    def reapply(self) -> object:
        """One that was killed is undone first, as its error says to do."""
        result = self.client.reapply(self.saga_id)
        if result.state is State.RUNNING:
            self.client.undo(result.saga_id)
            result = self.client.reapply(self.saga_id)
        return result


def _say(what: object) -> None:
    if what:
        print(what, file=sys.stderr, flush=True)
