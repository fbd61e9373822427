"""A Great Expectations suite as a check."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.checks.base import BaseCheck
from airflow_rollback_provider.checks.gx.quiet import quiet
from airflow_rollback_provider.core.changes import Parameters
from airflow_rollback_provider.core.checks import CheckResult, CheckScope, Reader

if TYPE_CHECKING:
    from airflow_rollback_provider.checks.gx.rules import Rule


class Expectations(BaseCheck):
    """Runs a Great Expectations suite on the slice, in the database, and gives one result per expectation.

    :param suite: a JSON file's path, a suite's name in `project`, a suite or expectations as dicts or GX objects,
        or a callable that returns any of these.
    :param project: the folder of a GX project. It is only read.
    :param suite_parameters: values for the suite's `$PARAMETER` references.
    :param allow_empty: whether a slice with no rows can pass.
    :ivar search_path: folders in which a relative path is looked up before the working directory.
    """

    template_fields = (*BaseCheck.template_fields, "suite", "project", "suite_parameters")

    def __init__(
        self,
        suite: Any,
        *,
        project: str | os.PathLike[str] | None = None,
        suite_parameters: Mapping[str, Any] | None = None,
        allow_empty: bool = False,
        conn_id: str | None = None,
        table: str | None = None,
        where: str | None = None,
        parameters: Parameters = None,
        name: str | None = None,
    ) -> None:
        super().__init__(conn_id=conn_id, table=table, where=where, parameters=parameters, name=name)
        if isinstance(suite, os.PathLike):
            suite = os.fspath(suite)
        self.suite = list(suite) if isinstance(suite, Iterator) else suite
        self.project = None if project is None else os.fspath(project)
        self.suite_parameters = dict(suite_parameters or {})
        self.allow_empty = allow_empty
        self.search_path: list[str] = []

    def _default_name(self) -> str:
        if isinstance(self.suite, str):
            return f"Expectations({PurePath(self.suite).name})"
        return super()._default_name()

    def validate(self, dialect: str) -> None:
        super().validate(dialect)
        self.severities(dialect)

    def severities(self, dialect: str) -> set[str]:
        with quiet:
            return {rule.severity for rule in self._rules(dialect)}

    def read_once(self) -> None:
        """Have `validate` and `severities` share one reading of the suite. For a copy that nobody will alter."""
        self.severities = cache(self.severities)  # type: ignore[method-assign]

    def run(self, reader: Reader, scopes: Sequence[CheckScope]) -> list[CheckResult]:
        scope = self._scope(reader, scopes)
        with quiet:
            from airflow_rollback_provider.checks.gx.evaluation import evaluate

            results = evaluate(self._rules(reader.dialect), reader, scope, allow_empty=self.allow_empty)
        prefix = self.given_name or self.table
        return [replace(result, name=f"{prefix}: {result.name}") for result in results] if prefix else results

    def _rules(self, dialect: str) -> list[Rule]:
        from airflow_rollback_provider.checks.gx.sources import read_suite

        suite = read_suite(self.suite, self.project, self.search_path)

        # Great Expectations takes seconds to import, so a missing file is reported first.
        from airflow_rollback_provider.checks.gx.rules import build_rules

        return build_rules(suite, self.suite_parameters, dialect)
