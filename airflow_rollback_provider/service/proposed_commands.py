"""A change as plain data in its saga's origin, so that any process can run it once it is approved."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from airflow_rollback_provider.checks import Expectations, SqlCheck
from airflow_rollback_provider.core.changes import Limits, Slice, SqlChange, Step, Target
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.sql.masking import mask


@dataclass(frozen=True)
class Command:
    """It names no file, and no other database than the one that it is run on.

    :param location: of that database, which the connection `conn_id` leads to if there is one.
    :param checks: queries that must return no rows.
    :param expectations: of Great Expectations, as dicts.
    """

    location: str
    conn_id: str | None
    sql: str
    is_migration: bool = False
    undo_sql: str | None = None
    parameters: dict[str, Any] | None = None
    table: str | None = None
    where: str | None = None
    checks: tuple[str, ...] = ()
    expectations: tuple[dict[str, Any], ...] = ()
    max_rows: int | None = None

    def step(self, target: Target) -> Step:
        if self.where and not self.table:
            raise RollbackError(Code.BAD_ARGUMENT, "where cannot be given without table.", "Name the table.")
        within = self.parameters if self.where else None
        judged: dict[str, Any] = {"table": self.table, "where": self.where} if self.is_migration else {}
        checks: list[Check] = [SqlCheck(query, name=mask(query)[:200]) for query in self.checks]
        checks += [Expectations(list(self.expectations), **judged)] if self.expectations else []
        change: SqlChange | Migration = Migration(self.sql, self.undo_sql, self.parameters)
        if not self.is_migration:
            writes = [Slice(self.table, self.where, parameters=within)] if self.table else []
            change = SqlChange(self.sql, writes, self.parameters)
        return Step("change", target, change, checks, limits=Limits(self.max_rows))
