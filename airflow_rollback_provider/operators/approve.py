"""The task before a saga's steps, which puts their plan to the policy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.approvals import Verdict
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.policy import Level
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.operators.asking import Asker, has_answer, keep_answer
from airflow_rollback_provider.operators.lifecycle import SagaTask
from airflow_rollback_provider.operators.previews import may_be_irreversible, moves_of
from airflow_rollback_provider.operators.rendering import Renderer
from airflow_rollback_provider.operators.saga_run import SagaRun, steer

if TYPE_CHECKING:
    from airflow.sdk import Context


class ApproveOperator(SagaTask):
    """Passes at once, unless the policy wants a person or runs nothing. It holds no worker while it waits.

    A group that can be steered has two, `review` and `approve`, so that the steered plan gets a form of its own.
    """

    def saga_answered(self, context: Context, **resumed_with: Any) -> Any:
        keep_answer(self, resumed_with)
        return self.execute(context)

    def perform(self, run: SagaRun, context: Context) -> None:
        saga = run.resumed()
        if saga.accepted:
            return
        try:
            if self.task_id == run.group.wiring.gates[0].task_id and not has_answer(self) and not saga.live:
                run.client.gate.require_going(saga)
                run.client.pre_check(saga.id, Renderer(self, context).checks(run.group.all_pre_checks))
            self._clear(run, saga, context)
        except RollbackError as error:
            if not error.transient:
                run.client.stop(saga.id, error.problem)
            raise

    def _clear(self, run: SagaRun, saga: Saga, context: Context) -> None:
        from airflow_rollback_provider.service.gate import ApprovalNeeded

        group, asker = run.group, Asker(run, self, saga.id)
        standing = run.client.gate.require_going(saga) if not has_answer(self) else None
        if standing and group.spec.level and Level.of(group.spec.level) > standing.level:
            self.log.warning("The group cannot have %s: %s.", group.spec.level, standing.why)
        if standing and standing.is_free and not any(map(may_be_irreversible, group.members)):
            self.log.info("Saga %s needs no approval: %s.", saga.id, standing.why)
            return
        approval = asker.hear()
        while not (approval and approval.verdict is Verdict.STEERED and self.task_id != group.approve.task_id):
            steer(self, context)
            moves, values = moves_of(run), {name: context["params"][name] for name in group.steer}
            try:
                run.client.review(saga.id, moves, values)
                return
            except ApprovalNeeded as needed:
                waiting = needed
            approval = asker.ask(waiting, moves, values)
