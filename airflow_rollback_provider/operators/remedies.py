"""The tasks that a `RemediationTaskGroup` adds around its playbooks."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.operators.failures import AirflowFailException, AirflowSkipException, as_task
from airflow_rollback_provider.operators.rendering import Renderer
from airflow_rollback_provider.operators.saga_run import GroupRun

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_rollback_provider.service.remediating import Remediation


def remediation_of(run: GroupRun) -> Remediation:
    """One that was held goes on, since someone has cleared a task of it."""
    from airflow_rollback_provider.service.remediating import Remediation

    saga = run.saga()
    return Remediation(run.client, run.client.begin(saga.spec) if saga.state is State.HELD else saga)


def require_turn(run: GroupRun, attempt: Any) -> None:
    """Clearing an attempt's red task does not clear the task that let it run, and another may have passed since."""
    name = next(name for name, group in run.group.attempts.items() if group.group_id == attempt.group_id)
    if why := remediation_of(run).take_turn(name):
        raise AirflowSkipException(f"{name} is not tried: {why}.")


class _RemedyTask(BaseOperator):
    ui_color = "#eeeeee"

    def execute(self, context: Context) -> Any:
        return as_task(lambda: self.perform(GroupRun(self.task_group, context), Renderer(self, context)))

    def perform(self, run: GroupRun, renderer: Renderer) -> Any:
        raise NotImplementedError

    def _start(self, run: GroupRun) -> str | None:
        """Airflow's state for `start`. The tasks after it run whatever that is."""
        return run.states_of([run.group.begin]).get(run.group.begin.task_id)


class StartOperator(_RemedyTask):
    """Begins the remediation, and runs its checks. Its XCom is the remediation's id."""

    def perform(self, run: GroupRun, renderer: Renderer) -> str:
        from airflow_rollback_provider.hooks import dialect_of
        from airflow_rollback_provider.service.remediating import Remediation

        group, checks = run.group, renderer.checks(run.group.checks)
        origin = run.origin(run.routes()) | {
            "playbooks": {name: GroupRun(saga, run.context).key for name, saga in group.attempts.items()},
            "max_attempts": group.max_attempts,
            "seconds": group.time_budget and group.time_budget.total_seconds(),
            "check_first": group.check_first,
        }
        blocks = tuple(sorted(group.settle.get_flat_relative_ids(upstream=False)))
        spec = replace(group.spec, key=run.key, origin=origin, blocks=blocks, retention_days=run.client.retention_days)
        saga = run.client.begin(spec)
        try:
            for check in checks:
                run.client.validate([check], dialect_of(str(check.conn_id)))
            if group.check_first and Remediation(run.client, saga).is_sound(checks):
                self.log.info("The checks pass, so no playbook is tried.")
        except RollbackError as error:
            if not error.transient:
                run.client.settle(saga.id, error.problem)
                run.escalate(saga.id)
            raise
        return saga.id


class TryOperator(_RemedyTask):
    """Lets a playbook run, or is skipped, and the playbook with it."""

    def __init__(self, *, playbook: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.playbook = playbook

    def perform(self, run: GroupRun, renderer: Renderer) -> None:
        if self._start(run) != "success":
            raise AirflowSkipException("The remediation has not started.")
        require_turn(run, run.group.attempts[self.playbook])


class VerdictOperator(_RemedyTask):
    """Succeeds if the tables pass. Otherwise it tells the owner, and fails. Its XCom names the playbook that passed."""

    def perform(self, run: GroupRun, renderer: Renderer) -> dict[str, Any]:
        if (start := self._start(run)) == "skipped":
            raise AirflowSkipException("The remediation was skipped.")
        if start != "success":
            raise RollbackError(
                Code.NOT_REMEDIED, f"The remediation's first task is {start}.", "Read the logs before it."
            )
        remediation = remediation_of(run)
        saga = remediation.conclude(renderer.checks(run.group.checks))
        if not saga.accepted:
            self.log.warning("%s", run.client.escalation(saga.id).text)
            run.escalate(saga.id)
            raise AirflowFailException(f"Remediation {saga.id} is {saga.state}. {saga.stop.cause if saga.stop else ''}")
        passed = next(((name, each.id) for name, each in remediation.attempts().items() if each.accepted), (None, None))
        return {"remediation": saga.id, "playbook": passed[0], "saga_id": passed[1]}
