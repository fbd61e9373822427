"""Runs expectations on a slice, and pins an error on the one that caused it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from great_expectations.expectations.expectation import ColumnAggregateExpectation
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.validator.validator import Validator

from airflow_rollback_provider.checks.column_types import has_type
from airflow_rollback_provider.checks.dialects import WAREHOUSES, has_rows, visible
from airflow_rollback_provider.checks.gx.engine import SliceConnection, gx_name, slice_engine
from airflow_rollback_provider.checks.gx.figures import expected, observed
from airflow_rollback_provider.checks.gx.rules import ABOUT_COLUMNS, COLUMN_ARGUMENTS, Rule
from airflow_rollback_provider.checks.probe import Probe, probing
from airflow_rollback_provider.core.checks import CheckResult, CheckScope, Reader
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.names import match_name

_COUNTS_ONLY = {"result_format": "BASIC", "partial_unexpected_count": 0}


def evaluate(rules: Sequence[Rule], reader: Reader, scope: CheckScope, *, allow_empty: bool) -> list[CheckResult]:
    filled = has_rows(reader, scope)
    if not filled and not allow_empty:
        wanted = "at least 1 row to judge (allow_empty=True accepts none)"
        return [CheckResult(f"the slice of {scope.table.label} has rows", False, wanted, "0 rows")]
    with probing(reader) as probe:
        judge = _Judge(reader, probe, scope, filled)
        # On DuckDB an error in the data ends the transaction, so it could not be pinned on one expectation afterwards.
        together = judge.together(rules) if filled and len(rules) > 1 and reader.dialect != "duckdb" else {}
        return [together.get(rule.name) or judge.verdict(rule) for rule in rules]


class _Validator(Validator):
    def _determine_progress_bars(self) -> bool:
        return False


class _Judge:
    def __init__(self, reader: Reader, probe: Probe, scope: CheckScope, has_rows: bool) -> None:
        self._reader = reader
        self._probe = probe
        self._table = visible(scope.table)
        self._has_rows = has_rows
        self._connection = SliceConnection(reader, probe, scope)
        self._validator = _Validator(slice_engine(reader.dialect, self._table, self._connection))

    def verdict(self, rule: Rule) -> CheckResult:
        return _result(rule, *self._run(rule))

    def together(self, rules: Sequence[Rule]) -> dict[str, CheckResult]:
        """GX then computes most aggregates in one query. After any error there are no results."""
        configurations = {}
        for rule in rules:
            with suppress(RollbackError):
                configurations[rule.name] = self._configuration(rule)
        outcomes = self._validate(list(configurations.values()))
        if self._connection.failure or not outcomes:
            return {}
        ready = [rule for rule in rules if rule.name in configurations]
        return {
            rule.name: _result(rule, bool(outcome.success), observed(rule, outcome.result, self._table))
            for rule, outcome in zip(ready, outcomes, strict=True)
        }

    def _validate(self, configurations: list[ExpectationConfiguration]) -> list[Any]:
        """None of the outcomes, unless all were evaluated. Only then does GX keep them in order."""
        self._connection.failure = None
        try:
            outcomes = self._validator.graph_validate(configurations, {"result_format": dict(_COUNTS_ONLY)})
        except Exception:
            return []
        sound = [outcome for outcome in outcomes if outcome.success is not None and not _raised(outcome.exception_info)]
        return sound if len(sound) == len(outcomes) == len(configurations) else []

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
        outcomes = self._validate([configuration])
        if self._connection.failure:
            return None, f"the database raised {self._connection.failure}{self._column_type(rule)}"
        if not outcomes:
            return None, f"Great Expectations could not evaluate it with these arguments{self._column_type(rule)}"
        return bool(outcomes[0].success), observed(rule, outcomes[0].result, self._table)

    def _column_type(self, rule: Rule) -> str:
        types = {column.name: column.type for column in self._table.columns}
        found = match_name(rule.arguments.get("column") or "", types)
        return f" (the column is {types[found]})" if found else ""

    def _configuration(self, rule: Rule) -> ExpectationConfiguration:
        """The expectation with names and types spelt as the catalog has them."""
        configuration = rule.expectation.configuration
        given, arguments = rule.arguments, configuration.kwargs
        name = self._name_if_any if rule.kind.startswith(ABOUT_COLUMNS) else self._name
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
                argument, value = ("type_list", [column.type]) if "type_list" in given else ("type_", column.type)
                arguments[argument] = value
        if rule.kind.endswith("_in_set") and "value_set" in given:
            # NOT IN (..., NULL) is never true, so no row would be unexpected.
            arguments["value_set"] = [value for value in given["value_set"] if value is not None]
        return configuration

    def _name(self, column: str) -> str:
        return gx_name(self._table.column(column).name)

    def _name_if_any(self, column: str) -> str:
        """A warehouse folds the case of names, so a suite's `amt` is the table's `AMT`."""
        folds = self._reader.dialect in WAREHOUSES
        return gx_name((folds and match_name(column, (known.name for known in self._table.columns))) or column)

    def _condition(self, condition: Mapping[str, Any]) -> dict[str, Any]:
        resolved = dict(condition)
        for key in ("column", "other_column"):
            if key in condition:
                resolved[key] = {"name": self._name(condition[key]["name"])}
        if "conditions" in condition:
            resolved["conditions"] = [self._condition(part) for part in condition["conditions"]]
        return resolved


def _result(rule: Rule, passed: bool | None, seen: str) -> CheckResult:
    return CheckResult(rule.name, bool(passed), expected(rule), seen, rule.severity, errored=passed is None)


def _raised(info: Mapping[str, Any] | None) -> bool:
    """GX gives one flat record, or one for each metric that failed."""
    return bool(info and info.get("raised_exception", True))
