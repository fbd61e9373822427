"""A group that tries playbooks until the tables pass their checks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow.sdk import TaskGroup

from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.saga import SagaSpec
from airflow_rollback_provider.notifications.escalate import EscalateWithUndo, notifiers_in, on_dag
from airflow_rollback_provider.operators.membership import bad_dag, enclosing_saga
from airflow_rollback_provider.operators.remedies import StartOperator, TryOperator, VerdictOperator
from airflow_rollback_provider.operators.rendering import as_tuple
from airflow_rollback_provider.operators.wiring import OWN_ARGS, link
from airflow_rollback_provider.playbook import Playbook
from airflow_rollback_provider.task_group import SagaTaskGroup


class RemediationTaskGroup(TaskGroup):
    """Builds `start >> try_<a> >> <a> >> try_<b> >> <b> >> verdict`. Each playbook is a saga of its own.

    An attempt commits only if `checks` pass after it. Otherwise it is rolled back before the next. If none passes,
    the owner is told once, and `verdict` fails.

    :param checks: what sound tables pass. Each names its `conn_id`, and judges its own table whatever was written.
    :param max_attempts: by default every playbook. One that is refused before its first step is not counted.
    :param time_budget: after it, no attempt and no step starts.
    :param check_first: try nothing if the checks pass already.
    :param trigger_rule: when the group starts, such as `all_done` after a load that may fail.
    """

    is_remediation = True

    def __init__(
        self,
        group_id: str,
        *,
        owner: str,
        playbooks: Sequence[Playbook],
        checks: Sequence[Check] | Check,
        max_attempts: int | None = None,
        time_budget: timedelta | None = None,
        check_first: bool = True,
        trigger_rule: str = "all_success",
        domain: str = "default",
        notify: Any = None,
        level: str | int | None = None,
        retention_days: float | None = None,
        undo_args: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(group_id=group_id, **kwargs)
        self.spec = SagaSpec(owner, domain, str(self.group_id), on_failure="escalate")
        self.checks: tuple[Check, ...] = as_tuple(checks)
        self.max_attempts = len(playbooks := as_tuple(playbooks)) if max_attempts is None else max_attempts
        self.time_budget, self.check_first = time_budget, check_first
        self._notifiers = notifiers_in(notify)
        self._require_sound(playbooks)
        self.attempts: dict[str, SagaTaskGroup] = {}
        shared = {"owner": owner, "domain": domain, "notify": notify, "level": level, "undo_args": undo_args}
        own = OWN_ARGS | dict(undo_args or {})
        with self.dag, self:
            self.begin = StartOperator(task_id="start", **own | {"trigger_rule": trigger_rule})
            before: list[Any] = [self.begin]
            for playbook in playbooks:
                gate = TryOperator(
                    task_id=f"try_{playbook.name}", playbook=playbook.name, trigger_rule="all_done", **own
                )
                saga = playbook.saga(on_check_failure="rollback", retention_days=retention_days, **shared)
                self.attempts[playbook.name], saga.remediation = saga, self
                saga.settle.on_failure_fail_dagrun = False  # a later playbook may pass
                gate.set_upstream(before)
                gate.set_downstream(saga)
                # With only teardowns after it, a failed `commit` would fail the run.
                before = [saga.commit, saga.settle, *saga.settle.downstream_list]
            self.settle = VerdictOperator(task_id="verdict", trigger_rule="all_done", **own)
            for task in before:
                link(task, self.settle)
        self.settle.on_failure_callback = [EscalateWithUndo(), *self.settle.on_failure_callback]

    @property
    def notifiers(self) -> list[Any]:
        return notifiers_in([self._notifiers, on_dag(self.dag)])

    def get_roots(self) -> Any:
        yield self.begin

    def get_leaves(self) -> Any:
        yield self.settle

    def _require_sound(self, playbooks: Sequence[Playbook]) -> None:
        name = f"The remediation {self.group_id}"
        if not playbooks or not all(isinstance(each, Playbook) for each in playbooks):
            raise bad_dag(f"{name} has no list of playbooks.", "Give playbooks=[playbooks.backfill(...), ...].")
        if len({each.name for each in playbooks}) < len(playbooks):
            raise bad_dag(f"{name} has two playbooks of one name.", "Give each its own name=.")
        if not self.checks or not all(getattr(check, "conn_id", None) for check in self.checks):
            raise bad_dag(f"{name} could not tell whether a playbook has worked.", "Give checks, each with a conn_id.")
        if type(self.max_attempts) is not int or self.max_attempts < 1:
            raise bad_dag(f"{name} cannot make {self.max_attempts!r} attempts.", "Give a whole number, 1 or more.")
        if self.time_budget is not None and not (
            isinstance(self.time_budget, timedelta) and self.time_budget > timedelta(0)
        ):
            raise bad_dag(f"{name} cannot have {self.time_budget!r} of time.", "Give a timedelta above 0.")
        if enclosing_saga(self) or next(self.iter_mapped_task_groups(), None):
            raise bad_dag(f"{name} is inside a saga or a mapped group.", "Put it after that group.")
        if self.dag.fail_fast:
            raise bad_dag(f"{name} is in a fail_fast DAG, where no second playbook would run.", "Leave out fail_fast.")
