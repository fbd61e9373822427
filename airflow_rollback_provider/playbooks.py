"""The playbooks that are shipped. Arguments that are not named here go to the step's operator."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from airflow.sdk import BaseOperator, TriggerRule, XComArg, chain

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.operators.backfill import BackfillOperator
from airflow_rollback_provider.operators.membership import bad_dag, is_step
from airflow_rollback_provider.operators.migration import MigrationOperator
from airflow_rollback_provider.operators.resize import WarehouseResizeOperator
from airflow_rollback_provider.operators.switch_source import SwitchSourceOperator
from airflow_rollback_provider.playbook import Playbook
from airflow_rollback_provider.task_group import SagaTaskGroup

Checks = Sequence[Check] | Check


def backfill(
    *,
    conn_id: str,
    table: str,
    where: str | None,
    mode: str = "replace",
    name: str = "backfill",
    pre_checks: Checks = (),
    checks: Checks = (),
    **step: Any,
) -> Playbook:
    """Load a slice again, from `select=` or `source=`."""
    arguments = {"task_id": "reload", "conn_id": conn_id, "table": table, "where": where, "mode": mode} | step
    return Playbook(name, lambda _: BackfillOperator(**arguments), pre_checks, checks)


def switch_source(
    *,
    conn_id: str,
    view: str,
    backup: str,
    then: Playbook | None = None,
    name: str = "switch_source",
    pre_checks: Checks = (),
    checks: Checks = (),
    **step: Any,
) -> Playbook:
    """Point the view through which a source is read at its backup, and `then` do what reads it."""
    arguments = {"task_id": "switch", "conn_id": conn_id, "view": view, "backup": backup} | step
    return _followed(name, lambda _: SwitchSourceOperator(**arguments), then, pre_checks, checks)


def apply_migration(
    *, conn_id: str, sql: Any, name: str = "apply_migration", pre_checks: Checks = (), checks: Checks = (), **step: Any
) -> Playbook:
    """Run a migration, whose undo is derived."""
    arguments = {"task_id": "migrate", "conn_id": conn_id, "sql": sql} | step
    return Playbook(name, lambda _: MigrationOperator(**arguments), pre_checks, checks)


def scale_compute(
    *,
    conn_id: str,
    warehouse: str,
    size: str,
    then: Playbook | None = None,
    name: str = "scale_compute",
    pre_checks: Checks = (),
    checks: Checks = (),
    **step: Any,
) -> Playbook:
    """Resize a Snowflake warehouse. With `then`, that runs on it, and the old size comes back however it ends."""

    def resize(_: SagaTaskGroup) -> BaseOperator:
        task = WarehouseResizeOperator(
            **{"task_id": "resize", "conn_id": conn_id, "warehouse": warehouse, "size": size} | step
        )
        if then:
            task.scale_back()
        return task

    return _followed(name, resize, then, pre_checks, checks)


def restart_task(
    task: Any,
    *,
    conn_id: str | None = None,
    writes: Sequence[Slice] | Slice = (),
    sole_writer: bool = False,
    name: str = "restart_task",
    pre_checks: Checks = (),
    checks: Checks = (),
    **protection: Any,
) -> Playbook:
    """Run a task of the DAG again, as a protected step. Clearing it would leave what it writes without an undo.

    :param task: an operator, or the result of calling a `@task` function. The rest is as for `saga.protect`.
    """
    original = getattr(task, "operator", task)
    if not isinstance(original, BaseOperator):
        raise bad_dag(f"restart_task was given a {type(original).__name__}.", "Give it one task that is not mapped.")

    def again(saga: SagaTaskGroup) -> None:
        if not is_step(twin := _twin(original, saga)):
            saga.protect(twin, conn_id, writes, sole_writer=sole_writer, **protection)

    return Playbook(name, again, pre_checks, checks)


def _twin(task: BaseOperator, saga: SagaTaskGroup) -> BaseOperator:
    """A copy in `saga`. Of the task's edges it has only those that its arguments need."""
    twin = copy.copy(task)
    place = {
        "task_id": f"{saga.group_id}.{task.task_id.rpartition('.')[2]}",
        "task_group": None,
        "trigger_rule": TriggerRule.ALL_SUCCESS,
    }
    vars(twin).update(
        place, upstream_task_ids=set(), downstream_task_ids=set(), depends_on_past=False, wait_for_downstream=False
    )
    saga.add(twin)
    saga.dag.add_task(twin)
    for name in twin.template_fields:
        XComArg.apply_upstream_relationship(twin, getattr(twin, name))
    return twin


def _followed(
    name: str, first: Callable[[SagaTaskGroup], BaseOperator], then: Playbook | None, pre_checks: Checks, checks: Checks
) -> Playbook:
    if then is None:
        return Playbook(name, first, pre_checks, checks)

    def steps(saga: SagaTaskGroup) -> None:
        chain(first(saga), then.saga(owner=saga.spec.owner))

    return Playbook(name, steps, pre_checks, checks)
