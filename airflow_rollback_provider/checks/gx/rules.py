"""Turns declared expectations into GX objects, refusing any that GX would drop, misread or always pass."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from difflib import get_close_matches
from math import isnan
from typing import Any

from great_expectations.exceptions.exceptions import MetricProviderError
from great_expectations.expectations import legacy_row_conditions, registry
from great_expectations.expectations.expectation import Expectation
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.validator.metrics_calculator import MetricsCalculator

from airflow_rollback_provider.checks.base import SLICE
from airflow_rollback_provider.checks.dialects import WAREHOUSES
from airflow_rollback_provider.checks.gx.engine import ROWS_QUERY, unconnected_engine
from airflow_rollback_provider.checks.gx.sources import Suite, spelt_as
from airflow_rollback_provider.checks.query_text import as_subquery
from airflow_rollback_provider.checks.warehouse_types import is_known
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql import mask

COLUMN_ARGUMENTS = ("column", "column_A", "column_B")
ABOUT_COLUMNS = ("expect_table_columns_", "expect_column_to_exist")

_CARRIED = ("severity", "description")
_NOTES = ("meta", "notes", "id", "ge_cloud_id", "rendered_content", "expectation_context", "success_on_last_run")
_KEYS = ("type", "expectation_type", "kwargs", *_CARRIED, *_NOTES)
_OUTPUT_ARGUMENTS = ("result_format", "catch_exceptions", "include_config", "batch_id")
_RETIRED_ARGUMENTS = ("parse_strings_as_datetimes", "allow_cross_type_comparisons", "output_strftime_format", "auto")
_CRITERIA = ("value_set", "type_list", "type_", "column_set", "column_list", "value", "regex", "threshold")
_MATCH_ANYTHING = "(?s).*"
_NOT_IN_A_REGEX = {"snowflake": r"\(\?.?|\\[1-9]", "bigquery": r"\(\?<?[=!]|\\[1-9]", "databricks": r"\(\?[P#(]"}
_PLAIN_IN_A_REGEX = re.compile(r"\\[^1-9]|\[\^?\]?(?:\[:\w+:\]|\\.|[^]\\])*\]", re.DOTALL)


@dataclass(frozen=True)
class Rule:
    """One expectation. `arguments` holds every argument, with its default where none was given."""

    name: str
    expectation: Expectation
    arguments: Mapping[str, Any]

    @property
    def kind(self) -> str:
        return self.expectation.expectation_type

    @property
    def severity(self) -> str:
        return str(self.expectation.severity.value)


class _UnusableError(Exception):
    def __init__(self, reason: str, fix: str = "Correct it in the suite.") -> None:
        super().__init__(reason)
        self.fix = fix


def build_rules(suite: Suite, parameters: Mapping[str, Any], dialect: str) -> list[Rule]:
    rules = []
    seen: Counter[str] = Counter()
    for place, entry in enumerate(suite.entries, 1):
        what = f"{suite.label} cannot be used: expectation {place}"
        try:
            kind, arguments = _declared(entry)
            what += f" ({kind})"
            rule = _build(kind, arguments, {**suite.parameters, **parameters}, dialect)
        except _UnusableError as error:
            raise RollbackError(Code.BAD_SUITE, f"{what} {error}.", error.fix) from None
        except RollbackError as error:
            raise RollbackError(error.code, f"{what}: {error.message}", error.fix) from None
        except Exception as error:
            reason = mask(" ".join(str(error).split())).rstrip(".")
            raise RollbackError(Code.BAD_SUITE, f"{what}: {reason}.", "Correct it in the suite.") from None
        seen[rule.name] += 1
        rules.append(replace(rule, name=f"{rule.name} #{seen[rule.name]}") if seen[rule.name] > 1 else rule)
    return rules


def _declared(entry: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(entry, Expectation):
        entry = entry.configuration
    if isinstance(entry, ExpectationConfiguration):
        entry = {key: getattr(entry, key) for key in ("type", "kwargs", *_CARRIED)}
    if not isinstance(entry, Mapping):
        raise _UnusableError(f"is a {type(entry).__name__}, not a dict or a GX expectation")
    entry = spelt_as(_KEYS, entry)
    _refuse_unknown("key", entry, _KEYS)
    kind, arguments = entry.get("type") or entry.get("expectation_type"), entry.get("kwargs") or {}
    if not isinstance(kind, str) or not isinstance(arguments, Mapping):
        raise _UnusableError("needs a 'type', and 'kwargs' as a dict")
    carried = {key: entry[key] for key in _CARRIED if entry.get(key) is not None}
    return kind, {**carried, **deepcopy(dict(arguments))}


def _build(kind: str, arguments: dict[str, Any], parameters: dict[str, Any], dialect: str) -> Rule:
    kinds = registry.list_registered_expectation_implementations()
    if kind not in kinds and (kind := kind.lower()) not in kinds:
        raise _UnusableError("is of a type that Great Expectations does not have", _suggest(kind, kinds))
    model = registry.get_expectation_impl(kind)
    fields = model.__fields__
    names = [*fields, *(field.alias for field in fields.values())]
    arguments = spelt_as(names, arguments)
    if isinstance(severity := arguments.get("severity"), str):
        arguments["severity"] = severity.strip().lower()

    declared = ExpectationConfiguration(kind, _modernised(arguments, fields))
    declared.process_suite_parameters(parameters)
    arguments = declared.kwargs
    _refuse_unknown("argument", arguments, names)
    _check_row_condition(arguments)
    if "unexpected_rows_query" in fields:
        query = arguments.get("unexpected_rows_query", fields["unexpected_rows_query"].default)
        if isinstance(query, str):
            arguments["unexpected_rows_query"] = _rows_query(query, dialect)

    expectation = model(**arguments)
    rule = Rule(_name(expectation), expectation, expectation.dict())
    _refuse_vacuous(rule)
    _refuse_foreign(rule, dialect)
    _refuse_without_sql(rule, dialect)
    return rule


def _modernised(arguments: dict[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """GX 1.x reads dates in text by itself, and the 0.x files that it rejects write an unset argument as null."""
    dropped = {*_OUTPUT_ARGUMENTS, *(key for key in (*_RETIRED_ARGUMENTS, "profiler_config") if key not in fields)}
    unset = ("mostly", "row_condition", "condition_parser", "strict_min", "strict_max")
    return {
        key: value
        for key, value in arguments.items()
        if key not in dropped and (value not in (None, "") or key not in unset)
    }


def _check_row_condition(arguments: dict[str, Any]) -> None:
    condition = arguments.get("row_condition")
    if isinstance(condition, Mapping) and condition.get("type") == "pass_through":
        condition = condition.get("pass_through_filter")
    if not isinstance(condition, str):
        return
    # GX parses as much of the text as it can, and ignores the rest.
    if not legacy_row_conditions.condition.matches(condition, parse_all=True):
        raise _UnusableError(
            f"has a row_condition that cannot run in a database: {mask(condition)}",
            "Write one comparison, such as col(\"amount\") > 0, or use GX's Column conditions, or the check's where=.",
        )
    arguments.update(row_condition=condition, condition_parser="great_expectations")


def _rows_query(query: str, dialect: str) -> str:
    try:
        text = as_subquery(query.format(batch=SLICE), dialect)
    except (LookupError, ValueError, AttributeError):
        raise _UnusableError("has a brace in its query that is not {batch}", "Double a literal brace.") from None
    # GX prints a notice for a query that does not mention {batch}.
    return f"{ROWS_QUERY}{text.replace('{', '{{').replace('}', '}}')} AS bad_rows /* {{batch}} */"


def _refuse_vacuous(rule: Rule) -> None:
    arguments = rule.arguments
    if not type(rule.expectation).__module__.startswith("great_expectations."):
        return
    missing = [key for key in _CRITERIA if arguments.get(key, ...) in (None, _MATCH_ANYTHING)]
    if rule.kind.endswith("_between") and all(arguments.get(key, ...) is None for key in ("min_value", "max_value")):
        missing.append("min_value or max_value")
    if rule.kind.endswith(("_not_be_in_set", "_contain_set")) and all(v is None for v in arguments["value_set"] or ()):
        missing.append("value_set")
    if "quantile_ranges" in arguments:
        ranges = arguments["quantile_ranges"]["value_ranges"]
        missing += [] if any(bound is not None for pair in ranges for bound in pair) else ["value_ranges"]
    if any(isinstance(bound := arguments.get(key), float) and isnan(bound) for key in ("min_value", "max_value")):
        raise _UnusableError("has NaN as a bound, so it could never fail", "Give it a number, or null.")
    if missing:
        raise _UnusableError(f"has no {missing[0]}, so it could never fail", "Give it one, or remove it.")


def _refuse_foreign(rule: Rule, dialect: str) -> None:
    """What a warehouse would refuse only when the change has been made."""
    arguments = rule.arguments
    if dialect not in WAREHOUSES:
        return
    for regex in [arguments.get("regex"), *(arguments.get("regex_list") or ())]:
        if isinstance(regex, str) and (found := re.search(_NOT_IN_A_REGEX[dialect], _PLAIN_IN_A_REGEX.sub(".", regex))):
            raise _UnusableError(f"has {found[0]} in a regular expression, which {dialect} does not support")
    if dialect == "bigquery" and arguments.get("escape") is not None:
        raise _UnusableError("has an escape, which BigQuery's LIKE does not take", "Escape with a backslash.")
    types = arguments.get("type_list") or [arguments.get("type_")]
    if types != [None] and not any(is_known(str(name), dialect) for name in types):
        raise _UnusableError(f"names no type that {dialect} has")


def _refuse_without_sql(rule: Rule, dialect: str) -> None:
    if "comparison_data_source_name" in rule.arguments:
        raise _UnusableError("needs a second GX data source", "Compare the two with a SqlCheck.")
    engine = unconnected_engine(dialect)
    try:
        needs = rule.expectation.get_validation_dependencies(execution_engine=engine, runtime_configuration={})
        MetricsCalculator(engine).build_metric_dependency_graph(needs.get_metric_configurations())
    except MetricProviderError:
        raise _UnusableError(
            "is one that Great Expectations cannot run in a database", "Write it as a SqlCheck."
        ) from None


def _name(expectation: Expectation) -> str:
    subject = [getattr(expectation, key) for key in COLUMN_ARGUMENTS if hasattr(expectation, key)]
    if not subject and not expectation.expectation_type.startswith("expect_table_"):
        subject = list(getattr(expectation, "column_list", None) or filter(None, [expectation.description]))
    return expectation.expectation_type + (f"({', '.join(subject)})" if subject else "")


def _refuse_unknown(noun: str, given: Iterable[Any], known: Iterable[str]) -> None:
    known = list(known)
    for key in given:
        if key not in known:
            raise _UnusableError(f"has an unknown {noun}, {key!r}", _suggest(str(key), known))


def _suggest(given: str, known: Iterable[str]) -> str:
    close = get_close_matches(given, list(known), n=1)
    return f"Did you mean {close[0]}?" if close else "Correct it in the suite, or remove it."
