"""Any DML as a step."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, ClassVar

from airflow_rollback_provider.core.changes import SqlChange
from airflow_rollback_provider.operators.step import StepOperator


class SqlChangeOperator(StepOperator):
    """Runs DML in one transaction. Without `writes`, the slices are inferred.

    :param sql: statements or a `.sql` file, or a list of them.
    """

    template_fields: Sequence[str] = (*StepOperator.template_fields, "sql")
    template_fields_renderers: ClassVar[dict[str, str]] = {"sql": "sql", "parameters": "json"}

    def __init__(self, *, sql: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sql = sql

    def change(self) -> SqlChange:
        return SqlChange(self.statements("sql"), self.slices(), self.parameters)
