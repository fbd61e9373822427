"""Renders templates in SQL files, slices and checks. DAG files share those objects, so it renders copies."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.operators.dates import DATE_NAMES, no_logical_date
from airflow_rollback_provider.operators.template_files import reading_any_encoding

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator, Context

_SQL_FIELDS = ("sql", "select", "undo_sql")


def as_tuple(value: Any) -> tuple[Any, ...]:
    """One check or slice may stand for a list of one."""
    return tuple(value) if isinstance(value, list | tuple) else () if value is None else (value,)


def arguments_of(task: Any) -> dict[str, Any]:
    """Its template fields, as they are now."""
    given = getattr(task, "partial_kwargs", None)
    return {name: getattr(task, name, None) if given is None else given.get(name) for name in task.template_fields}


@dataclass(frozen=True)
class Renderer:
    """`seen` holds the ids of values that came from a mapped input, which are not templates.

    `templates` collects all that it was asked to render.
    """

    task: BaseOperator
    context: Context
    environment: jinja2.Environment | None = None
    seen: set[int] = field(default_factory=set)
    templates: list[Any] = field(default_factory=list)

    @property
    def search_path(self) -> list[str]:
        return [self.task.dag.folder, *(self.task.dag.template_searchpath or ())]

    def value(self, name: str, value: Any) -> Any:
        if isinstance(value, list | tuple) and name in (*_SQL_FIELDS, "writes"):
            return value if id(value) in self.seen and name == "writes" else self._each(name, value)
        if isinstance(value, Slice):
            return replace(value, **{f.name: self.value(f.name, getattr(value, f.name)) for f in fields(value)})
        if name in _SQL_FIELDS and names_a_file(value):
            return self._render(f"the file {value}", self._read(os.fspath(value)))
        return self._render(name, value)

    def checks(self, checks: Sequence[Check] | Check | None) -> tuple[Check, ...]:
        return tuple(map(self._check, as_tuple(checks)))

    def find(self, name: str) -> Path:
        for folder in self.search_path:
            if os.path.isfile(path := Path(folder, name)):  # noqa: PTH113 (Path.is_file raises for a long name)
                return path
        raise RollbackError(
            Code.BAD_FILE,
            f"There is no file {name!r} in {', '.join(self.search_path)}.",
            "Give its path from the DAG's folder, or add its folder to the DAG's template_searchpath.",
        )

    def _each(self, name: str, values: Sequence[Any]) -> list[Any]:
        final = id(values) in self.seen
        return [item if final and not names_a_file(item) else self.value(name, item) for item in values]

    def _check(self, check: Any) -> Any:
        ready = copy.copy(check)
        for name in getattr(check, "template_fields", ()):
            setattr(ready, name, self.value(name, getattr(check, name)))
        if hasattr(check, "search_path"):
            ready.search_path = [*check.search_path, *self.search_path]
        return ready

    def _read(self, name: str) -> str:
        from airflow_rollback_provider.sql.files import read_text

        return read_text(self.find(name))

    def _render(self, name: str, value: Any) -> Any:
        self.templates.append(value)
        try:
            environment = reading_any_encoding(self.environment or self.task.get_template_env())
            return self.task.render_template(value, self.context, environment, self.seen)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
        where = f"{name} of task {self.task.task_id}"
        if not self.context.get("logical_date") and any(f"'{date}' is undefined" in reason for date in DATE_NAMES):
            raise no_logical_date(f"the template in {where} ({reason})")
        raise RollbackError(Code.BAD_ARGUMENT, f"The template in {where} failed ({reason}).", "Correct the template.")


def names_a_file(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower().endswith(".sql") and "\n" not in value and "-- " not in value
    return isinstance(value, os.PathLike)
