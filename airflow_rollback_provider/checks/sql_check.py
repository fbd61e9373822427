"""A query that must return no rows."""

from __future__ import annotations

import re
from collections.abc import Sequence

from airflow_rollback_provider.checks.base import SEVERITIES, SLICE, BaseCheck, counted
from airflow_rollback_provider.checks.dialects import named_rows
from airflow_rollback_provider.checks.query_text import as_subquery, substitute
from airflow_rollback_provider.core.changes import Parameters, one_of
from airflow_rollback_provider.core.checks import CheckResult, CheckScope, Reader
from airflow_rollback_provider.core.errors import Code, RollbackError

_NAME_LENGTH = 80


class SqlCheck(BaseCheck):
    """A query for bad rows, which are counted in the engine. `{slice}` in it stands for the rows being judged.

    :param parameters: values for the placeholders in `sql` and `where`.
    :param severity: a failed `warning` or `info` check is reported, and blocks nothing.
    """

    template_fields = (*BaseCheck.template_fields, "sql")

    def __init__(
        self,
        sql: str,
        *,
        conn_id: str | None = None,
        table: str | None = None,
        where: str | None = None,
        parameters: Parameters = None,
        name: str | None = None,
        severity: str = "critical",
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, where=where, parameters=parameters, name=name)
        if not isinstance(sql, str):
            raise RollbackError(Code.BAD_ARGUMENT, "SqlCheck takes one query, as text.", "Use a SqlCheck per query.")
        one_of("severity", severity, SEVERITIES)
        self.sql = sql
        self.severity = severity

    def _default_name(self) -> str:
        from airflow_rollback_provider.sql import mask

        text = re.sub(r"\s+", " ", mask(self.sql)).strip()
        return f"SqlCheck({text if len(text) <= _NAME_LENGTH else text[: _NAME_LENGTH - 3] + '...'})"

    def validate(self, dialect: str) -> None:
        super().validate(dialect)
        self._query(dialect)

    def run(self, reader: Reader, scopes: Sequence[CheckScope]) -> list[CheckResult]:
        query, sliced = self._query(reader.dialect)
        prefix = ""
        if sliced:
            prefix = f"WITH {named_rows(reader, SLICE, self._scope(reader, scopes))} "
        elif self.table is not None:
            reader.table(self.table)
        [(rows,)] = reader.query(f"{prefix}SELECT count(*) FROM {query} AS bad_rows")
        return [CheckResult(self.name, rows == 0, "no rows", counted(rows, "row"), self.severity)]

    def query(self, dialect: str) -> str:
        """With its values bound, and a name in the place of `{slice}`."""
        return self._query(dialect)[0][1:-1]

    def _sharing_parameters(self, dialect: str) -> tuple[str | None, ...]:
        return (substitute(self.sql, "{slice}", SLICE, dialect), self.where)

    def _query(self, dialect: str) -> tuple[str, bool]:
        text = substitute(self.sql, "{slice}", SLICE, dialect)
        sliced = text != substitute(self.sql, "{slice}", "", dialect)
        if self.where is not None and not sliced:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"{self.name} has a where=, which its query does not use.",
                "Select from {slice} in the query, or move the condition into it.",
            )
        return as_subquery(self._bind(text, dialect), dialect), sliced
