"""Pointing a view at a backup, as a step."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.names import quote, split_name
from airflow_rollback_provider.hooks import dialect_of
from airflow_rollback_provider.operators.migration import SchemaStepOperator


class SwitchSourceOperator(SchemaStepOperator):
    """Makes `view` show all of `backup`, a table or a view. The undo restores its old definition."""

    template_fields: Sequence[str] = (*SchemaStepOperator.template_fields, "view", "backup")

    def __init__(self, *, view: str, backup: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.view = view
        self.backup = backup

    def change(self) -> Migration:
        dialect = dialect_of(self.conn_id)
        view, backup = (_quoted(name, dialect) for name in (self.view, self.backup))
        grants = " COPY GRANTS" * (dialect == "snowflake")
        return Migration(f"CREATE OR REPLACE VIEW {view}{grants} AS SELECT * FROM {backup}", **self.terms())


def _quoted(name: str, dialect: str) -> str:
    """A part with no quotes is folded as the engine would fold it."""
    parts = split_name(name)
    if dialect != "bigquery":
        fold = {"snowflake": str.upper, "postgres": str.lower}.get(dialect, str)
        return quote(*(part.text if part.quoted else fold(part.text) for part in parts))
    if not all(re.fullmatch(r"[\w -]+", part.text) for part in parts):
        raise RollbackError(Code.BAD_ARGUMENT, f"{name!r} is not a name in BigQuery.", "Write project.dataset.table.")
    return ".".join(f"`{part.text}`" for part in parts)
