"""Takes back a saga's undo, as a new saga."""

from __future__ import annotations

from dataclasses import replace

from airflow_rollback_provider.core.changes import one_of
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import Saga, SagaSpec
from airflow_rollback_provider.service.batching import Pace
from airflow_rollback_provider.service.reapplying import (
    Redo,
    intent_of_reapply,
    reapply_step,
    redos_of,
    standing_reapplies,
)
from airflow_rollback_provider.service.results import Result, StepReport, result_of
from airflow_rollback_provider.service.reversing import Reversing


class Redoing(Reversing):
    def reapply(self, saga_id: str, on_conflict: str = "stop", *, db: str | None = None) -> Result:
        """Take back a saga's undo, as a new saga. Asked twice, it returns the first one. No check runs again."""
        one_of("on_conflict", on_conflict, ("stop", "overwrite"))
        original = self.refresh(saga_id, db=db)
        standing = standing_reapplies(self.journal, original)
        redos = redos_of(original, standing)
        if not redos and standing:
            unsettled = Problem(
                Code.WRONG_STATE.value,
                f"Saga {standing[-1].id} is reapplying it, and has not ended.",
                "Wait for that. If its process has died, undo it and reapply again.",
            )
            return result_of(standing[-1], unsettled if standing[-1].state.unsettled else None)
        if not redos or original.state.unsettled:
            raise RollbackError(
                Code.WRONG_STATE,
                f"Saga {original.id} is {original.state}, and has no finished undo that could be taken back.",
                "To make the change anew, run it again.",
            )
        spec = SagaSpec(
            original.spec.owner,
            original.spec.domain,
            original.spec.name,
            retention_days=original.spec.retention_days,
            reapplies=original.id,
            level=original.spec.level,
        )
        moves = [intent_of_reapply(original, redos, on_conflict)]
        result = self._command(spec, moves, lambda saga: self._reapply(original, saga, redos, on_conflict))
        return replace(result, refreshed=self._announce_at_once([str(result.saga_id)]))

    def _reapply(self, original: Saga, saga: Saga, redos: list[Redo], on_conflict: str) -> Result:
        claim = {"by": saga.id, "undos": [redo.seq for redo in redos]}
        if not self.journal.record(
            original, Action.SAGA_REAPPLIED, claim, only_if=lambda now: now.reapplied == original.reapplied
        ):
            raced = Problem(Code.WRONG_STATE.value, f"Saga {original.id} is being reapplied already.", "Wait for that.")
            return self.settle(saga.id, raced)
        pace = Pace(self.targets.progress, "Reapplying batch")
        for redo in redos:
            if redo.plan.batch:
                pace.before(redo.plan.batch, redo.plan.batch.number)
            outcome = reapply_step(self._runner, self.saga(saga.id), redo, on_conflict)
            if outcome is None or not outcome.applied:
                result = self.settle(saga.id, outcome.problem if outcome else None)
                return replace(result, steps=(*result.steps, StepReport(redo.step.name, None, outcome, "failed")))
        self.commit(saga.id)
        return self.settle(saga.id)
