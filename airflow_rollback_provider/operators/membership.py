"""Which saga a task is in, and what kind of member it is. Classes are known by name, so none is imported."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.errors import Code, RollbackError

if TYPE_CHECKING:
    from airflow_rollback_provider.task_group import SagaTaskGroup

_CHECKS = {f"SQL{kind}CheckOperator" for kind in ("", "Column", "Table", "Value", "Interval", "Threshold")} | {
    "GreatExpectationsOperator",
    "GXValidateBatchOperator",
    "GXValidateCheckpointOperator",
    "GXValidateDataFrameOperator",
}
_SKIPPERS = {"SkipMixin"}
_WATCHERS = {"BaseSensorOperator", "EmptyOperator"}


def enclosing_saga(node: Any) -> SagaTaskGroup | None:
    """The nearest saga around a task or a group."""
    group = node.task_group
    while group is not None and not getattr(group, "is_saga", False):
        group = group.parent_group
    saga: SagaTaskGroup | None = group
    return saga


def saga_of(task: Any) -> SagaTaskGroup:
    if (saga := enclosing_saga(task)) is None:
        raise RollbackError(
            Code.BAD_DAG,
            f"The step {task.task_id} is outside a saga, so nothing would undo it.",
            'Create it inside `with SagaTaskGroup("name", owner="..."):`.',
        )
    return saga


def is_step(task: Any) -> bool:
    return bool(getattr(_class_of(task), "is_saga_step", False))


def is_check(task: Any) -> bool:
    return _is_a(task, _CHECKS)


def skips_others(task: Any) -> bool:
    return _is_a(task, _SKIPPERS)


def is_read_only(task: Any) -> bool:
    return _is_a(task, _CHECKS | _SKIPPERS | _WATCHERS)


def _class_of(task: Any) -> type:
    kind: type = task.operator_class if task.is_mapped else type(task)
    return kind


def _is_a(task: Any, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in _class_of(task).__mro__)
