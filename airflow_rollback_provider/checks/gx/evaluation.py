"""Runs expectations on a slice, one at a time so that an error is pinned on the one that caused it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from great_expectations.expectations.expectation import ColumnAggregateExpectation
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.validator.validator import Validator

from airflow_rollback_provider.checks.base import rows_of
from airflow_rollback_provider.checks.column_types import has_type
from airflow_rollback_provider.checks.gx.engine import SliceConnection, gx_name, slice_engine
from airflow_rollback_provider.checks.gx.figures import expected, observed
from airflow_rollback_provider.checks.gx.rules import ABOUT_COLUMNS, COLUMN_ARGUMENTS, Rule
from airflow_rollback_provider.checks.probe import Probe, probing
from airflow_rollback_provider.core.checks import CheckResult, CheckScope, Reader
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.names import match_name

_COUNTS_ONLY = {"result_format": "BASIC", "partial_unexpected_count": 0}


def evaluate(rules: Sequence[Rule], reader: Reader, scope: CheckScope, *, allow_empty: bool) -> list[CheckResult]:
    [(has_rows,)] = reader.query(f"SELECT EXISTS ({rows_of(scope)})")
    if not has_rows and not allow_empty:
        wanted = "at least 1 row to judge (allow_empty=True accepts none)"
        return [CheckResult(f"the slice of {scope.table.label} has rows", False, wanted, "0 rows")]
    with probing(reader) as probe:
        judge = _Judge(reader, probe, scope, has_rows)
        return [judge.verdict(rule) for rule in rules]


class _Validator(Validator):
    def _determine_progress_bars(self) -> bool:
        return False


class _Judge:
    def __init__(self, reader: Reader, probe: Probe, scope: CheckScope, has_rows: bool) -> None:
        self._reader = reader
        self._probe = probe
        self._table = scope.table
        self._has_rows = has_rows
        self._connection = SliceConnection(probe, scope)
        self._validator = _Validator(slice_engine(reader.dialect, scope.table, self._connection))

    def verdict(self, rule: Rule) -> CheckResult:
        passed, seen = self._run(rule)
        return CheckResult(rule.name, bool(passed), expected(rule), seen, rule.severity, errored=passed is None)

    def _run(self, rule: Rule) -> tuple[bool | None, str]:
        """`None` for an expectation that could not be evaluated."""
        if self._probe.broken:
            return None, "not evaluated: an earlier error ended the transaction"
        try:
            configuration = self._configuration(rule)
        except RollbackError as error:
            return None, error.message
        if not self._has_rows and isinstance(rule.expectation, ColumnAggregateExpectation):
            return True, "no rows to judge"
        self._connection.failure = None
        try:
            [outcome] = self._validator.graph_validate([configuration], {"result_format": dict(_COUNTS_ONLY)})
        except Exception:
            outcome = None
        if self._connection.failure:
            return None, f"the database raised {self._connection.failure}{self._column_type(rule)}"
        if outcome is None or outcome.success is None or _raised(outcome.exception_info):
            return None, f"Great Expectations could not evaluate it with these arguments{self._column_type(rule)}"
        return bool(outcome.success), observed(rule, outcome.result, self._table)

    def _column_type(self, rule: Rule) -> str:
        types = {column.name: column.type for column in self._table.columns}
        found = match_name(rule.arguments.get("column") or "", types)
        return f" (the column is {types[found]})" if found else ""

    def _configuration(self, rule: Rule) -> ExpectationConfiguration:
        """The expectation with names and types spelt as the catalog has them."""
        configuration = rule.expectation.configuration
        given, arguments = rule.arguments, configuration.kwargs
        name = gx_name if rule.kind.startswith(ABOUT_COLUMNS) else self._name
        for key in COLUMN_ARGUMENTS:
            if key in given:
                arguments[key] = name(given[key])
        for key in ("column_list", "column_set"):
            if key in given:
                arguments[key] = [name(column) for column in given[key]]
        if given.get("row_condition"):
            arguments["row_condition"] = self._condition(given["row_condition"])
        if "other_table_name" in given:
            arguments["other_table_name"] = self._connection.expose(self._reader.table(given["other_table_name"]))
        if "column" in given and (types := given.get("type_list") or [given.get("type_")]) != [None]:
            column = self._table.column(given["column"])
            if any(has_type(self._probe, column, wanted) for wanted in types):
                arguments.update({"type_list": [column.type]} if "type_list" in given else {"type_": column.type})
        if rule.kind.endswith("_in_set") and "value_set" in given:
            # NOT IN (..., NULL) is never true, so no row would be unexpected.
            arguments["value_set"] = [value for value in given["value_set"] if value is not None]
        return configuration

    def _name(self, column: str) -> str:
        return gx_name(self._table.column(column).name)

    def _condition(self, condition: Mapping[str, Any]) -> dict[str, Any]:
        resolved = dict(condition)
        for key in ("column", "other_column"):
            if key in condition:
                resolved[key] = {"name": self._name(condition[key]["name"])}
        if "conditions" in condition:
            resolved["conditions"] = [self._condition(part) for part in condition["conditions"]]
        return resolved


def _raised(info: Mapping[str, Any] | None) -> bool:
    """GX gives one flat record, or one for each metric that failed."""
    return bool(info and info.get("raised_exception", True))
