"""A saga's tasks, as the calls that a DAG's tasks make."""

from __future__ import annotations

import secrets
from collections.abc import Sequence

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.approvals import Answer
from airflow_rollback_provider.core.changes import Step, Target
from airflow_rollback_provider.core.outside import OutsideStep
from airflow_rollback_provider.core.plans import Effect
from airflow_rollback_provider.effects.python import digest_of
from airflow_rollback_provider.service.gate import ApprovalNeeded
from tests.benchmarks.recovery.script import Planned
from tests.crashes.calls import Tap
from tests.crashes.worlds import Place


class Tasks:
    """A Python step leaves a file of its name in the place's folder. So does a mail, which cannot be recalled."""

    def __init__(self, place: Place, saga_id: str | None = None, tap: Tap | None = None) -> None:
        self.place, self.saga_id, self._tap = place, saga_id, tap or Tap(None, print)
        self.client = RollbackClient(place.ledger, lock_timeout=20)
        self.client.targets.functions = lambda _: self._functions()
        self.asked = 0

    def run(self, step: Planned, checks: Sequence = (), answer: str = "approve") -> None:
        client = self.client
        if step.change:
            client.run_step(self.saga_id, Step(step.name, Target(self.place.target), step.change, tuple(checks)))
            return
        digests = {role: digest_of(function) for role, function in self._functions().items()}
        undoable = Effect(digests=digests, values={"captured": step.name})
        effect = undoable if step.kind == "file" else Effect("mail cannot be recalled")
        outside = OutsideStep(step.name, secrets.token_hex(8), lambda _: effect)
        try:
            turn = client.enter(self.saga_id, outside)
        except ApprovalNeeded as needed:
            self.asked += 1
            [owner] = client.ask(self.saga_id, needed, asker=step.name).people
            client.answer(self.saga_id, Answer(answer, owner), asker=step.name)
            turn = client.enter(self.saga_id, outside)
        self._tap.outside("write", (self.place.folder / step.name).touch)
        turn.finish()

    def publish(self, checks: Sequence = ()) -> None:
        """The commit, and the task downstream of it."""
        self.client.commit(self.saga_id, checks)
        (self.place.folder / "published").touch()

    def effects(self, pattern: str) -> set[str]:
        return {path.name for path in self.place.folder.glob(pattern)}

    def _functions(self) -> dict:
        def undo(captured):
            self._tap.outside("undo", lambda: (self.place.folder / captured).unlink(missing_ok=True))

        return {"undo": undo, "confirm": lambda captured: not (self.place.folder / captured).exists()}
