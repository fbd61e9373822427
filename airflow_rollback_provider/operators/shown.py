"""What an approver is shown of a task that does its own work."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_rollback_provider.operators.rendering import arguments_of


def shown_of(task: Any) -> dict[str, Any]:
    """Its arguments as rendered. A list that another task returned may be rows of a table, so it is only counted."""
    written = arguments_of(task.dag.get_task(task.task_id))
    function = getattr(getattr(task, "python_callable", None), "__name__", None)
    rendered = {name: _without_results(written.get(name), value) for name, value in arguments_of(task).items()}
    return {"operator": task.operator_name, "function": function, **rendered}


def settings_of(task: Any, context: Mapping[str, Any]) -> dict[str, Any]:
    """What decides its work besides its template fields: its other plain arguments, and what a function can read."""
    from airflow.sdk import BaseOperator

    original = task.dag.get_task(task.task_id)
    given = getattr(original, "partial_kwargs", None) or getattr(original, "_BaseOperator__init_kwargs", {})
    common = {*inspect.signature(BaseOperator.__init__).parameters, *task.template_fields}
    found = {name: getattr(original, name, given[name]) for name in sorted(given) if name not in common}
    if hasattr(task, "python_callable"):
        found["params"] = dict(context.get("params") or {})
    return {name: value for name, value in found.items() if _is_plain(value)}


def _without_results(written: Any, value: Any) -> Any:
    if isinstance(value, str | bytes) or not isinstance(value, Mapping | Sequence | set | frozenset) or not value:
        return value
    if isinstance(written, Mapping) and isinstance(value, Mapping):
        return {name: _without_results(written.get(name), item) for name, item in value.items()}
    if isinstance(written, list | tuple) and isinstance(value, Sequence) and len(written) == len(value):
        return [*map(_without_results, written, value)]
    handed_on = written is None or hasattr(written, "resolve") or "xcom" in str(written)
    return f"({len(value):,} items that it is handed)" if handed_on else value


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(name, str) and _is_plain(item) for name, item in value.items())
    return (
        all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, str | int | float | None)
    )
