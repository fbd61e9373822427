"""Gives a role to whatever stands for tasks in a DAG file."""

from __future__ import annotations

import typing
from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, TypeVar

from airflow.sdk import TaskGroup

from airflow_rollback_provider.operators.adoption import Role, adopt, role_of
from airflow_rollback_provider.operators.membership import (
    bad_dag,
    conn_id_of,
    enclosing_saga,
    is_a,
    is_step,
    stock_kind,
)
from airflow_rollback_provider.operators.terms import StepRole, StockRole, slices_of

T = TypeVar("T")

# By name, so that a DAG file loads only the roles of its own tasks.
_STOCK: dict[str | None, str] = {
    "SQLExecuteQueryOperator": "stock_sql:StockSql",
    "SnowflakeSqlApiOperator": "stock_snowflake:StockSqlApi",
    "CopyFromExternalStageToSnowflakeOperator": "stock_snowflake:StockCopy",
    "BigQueryInsertJobOperator": "bigquery_jobs:StockJob",
    "GCSToBigQueryOperator": "bigquery_jobs:StockJob",
}


def stock_role(task: Any) -> StockRole | None:
    """The role that a stock operator has unless it is given one."""
    name = _STOCK.get(stock_kind(task))
    return resolve_name(f"{__package__}.{name}")() if name else None


def cast(group: Any, verb: str, given: T, role_for: Callable[[Any], Role]) -> T:
    """`given` is a task, a `@task` function or its call's result, a group, or a list of them."""
    node: Any = getattr(given, "operator", given)
    if isinstance(node, list | tuple):
        return typing.cast("T", type(node)(cast(group, verb, each, role_for) for each in node))
    if isinstance(node, TaskGroup):
        for task in node:
            if not is_step(task):
                cast(group, verb, task, role_for)
        return given
    if hasattr(node, "function") and hasattr(node, "override"):
        given = node = node.override()  # the function may serve other tasks too
    elif not isinstance(getattr(node, "task_id", None), str):
        raise bad_dag(
            f"{verb} was given a {type(node).__name__}.",
            "Give it a task, a @task function or its result. Expand a partial one first.",
        )
    elif getattr(enclosing_saga(node), "wiring", None) is not group.wiring:
        raise bad_dag(
            f"{verb} was given {node.task_id}, which is not in the saga {group.group_id}.",
            "Create the task inside the `with` block.",
        )
    if is_step(node) and not (role_of(node) and role_of(node) == stock_role(node)):
        raise bad_dag(f"{verb} was given {_name(node)}, which is a step already.", "Give it one role.")
    role = role_for(node)
    if not role.is_step and group.wiring.has_undo(_name(node)):
        raise bad_dag(f"{verb} was given {_name(node)} after it had become a step.", "Call it inside the `with` block.")
    adopt(node, role)
    return given


def protection(task: Any, terms: StepRole, sole_writer: bool, triggers: bool, rebuilds: bool) -> Role:
    from airflow_rollback_provider.operators.outside import ProtectedRole

    name = _name(task)
    arguments = getattr(task, "partial_kwargs", getattr(task, "__dict__", {}))
    own_conn_id = conn_id_of(task)
    if is_a(task, {"TriggerDagRunOperator"}) and not arguments.get("wait_for_completion"):
        raise bad_dag(f"{name} would end before the run that it starts has written.", "Set wait_for_completion=True.")
    writes = slices_of(name, terms.writes)
    stock = stock_role(task)
    if stock and not (triggers or rebuilds) and (terms.conn_id is None or own_conn_id in {None, terms.conn_id}):
        return replace(stock, **vars(terms), sole_writer=sole_writer)
    if not writes or not (terms.conn_id or own_conn_id):
        raise bad_dag(
            f"What {name} writes cannot be told from the task.",
            'Give saga.protect(task, conn_id="...", writes=[Slice(table, where)]).',
        )
    if terms.batch or terms.limits.statement_timeout is not None:
        raise bad_dag(f"{name} sends its own statements.", "Leave out batch= and statement_timeout=.")
    terms = replace(terms, conn_id=terms.conn_id or own_conn_id)
    return ProtectedRole(**vars(terms), sole_writer=sole_writer, triggers=triggers, rebuilds=rebuilds)


def _name(task: Any) -> str:
    return str(getattr(task, "task_id", None) or task.function.__name__)
