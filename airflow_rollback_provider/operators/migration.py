"""DDL, or DDL and DML mixed, as a step."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import REHEARSE_ROWS, Migration
from airflow_rollback_provider.operators.rendering import as_tuple
from airflow_rollback_provider.operators.step import StepOperator

Sql: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class SchemaStepOperator(StepOperator):
    """A step that may change the schema.

    :param accept: the irreversible statements that may run, by the names that their refusal gives.
    :param accepted_by: the person who accepts them.
    :param rehearse_rows: past this many rows in its tables, the undo is proven for the schema only.
    """

    template_fields: Sequence[str] = (*StepOperator.template_fields, "accept", "accepted_by")
    ui_color = "#e6dcff"

    def __init__(
        self,
        *,
        accept: str | Sequence[str] = (),
        accepted_by: str | None = None,
        rehearse_rows: int = REHEARSE_ROWS,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if self.writes:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"{self.task_id} is a migration, which writes= cannot fence.",
                "Leave it out, or move the DML to a SqlChangeOperator.",
            )
        self.accept = accept
        self.accepted_by = accepted_by
        self.rehearse_rows = rehearse_rows
        Migration("", accept=as_tuple(accept), accepted_by=accepted_by and "someone", rehearse_rows=rehearse_rows)

    def terms(self) -> dict[str, Any]:
        """What it accepts and how far it is proven, as arguments of `Migration`."""
        return {"accept": as_tuple(self.accept), "accepted_by": self.accepted_by, "rehearse_rows": self.rehearse_rows}


class MigrationOperator(SchemaStepOperator):
    """Runs a migration, whose undo restores the schema and the data and is proven before it commits.

    :param sql: statements or a `.sql` file, or a list of them.
    :param undo_sql: the same, to use in place of the derived undo. One that does not restore is refused.
    """

    template_fields: Sequence[str] = (*SchemaStepOperator.template_fields, "sql", "undo_sql")
    template_fields_renderers: ClassVar[dict[str, str]] = {"sql": "sql", "undo_sql": "sql", "parameters": "json"}

    def __init__(self, *, sql: Sql, undo_sql: Sql | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sql = sql
        self.undo_sql = undo_sql

    def change(self) -> Migration:
        undo_sql = None if self.undo_sql is None else self.statements("undo_sql")
        return Migration(self.statements("sql"), undo_sql, self.parameters, **self.terms())
