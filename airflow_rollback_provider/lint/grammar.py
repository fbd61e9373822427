"""A whole grammar's opinion of a statement. A step's own reader finds only what it writes."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache
from typing import Any

import duckdb
import sqlglot
from sqlglot import exp

from airflow_rollback_provider.sql.lexing import WAREHOUSES
from airflow_rollback_provider.sql.tokens import Source

_LONGEST = 100_000
# DuckDB's parser opens files for IMPORT and PRAGMA. Neither grammar knows a warehouse's scripts or all of its DDL.
_JUDGED = {"SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "MERGE"}
_JUDGED_ON_DUCKDB = {*_JUDGED, "CREATE", "ALTER", "DROP", "TRUNCATE", "COPY", "FROM"}


def check_grammar(text: str, dialect: str, before: str = "") -> None:
    """DuckDB's parser has the last word on its own SQL. Any other must fail both that and sqlglot.

    :param before: makes a statement of a text that is only a condition.
    """
    source = Source(text, dialect)
    for tokens in source.statements():
        statement = before + source.span(tokens)
        is_judged = before or tokens[0].key in (_JUDGED_ON_DUCKDB if dialect == "duckdb" else _JUDGED)
        if not is_judged or len(statement) > _LONGEST or (offset := _duckdb_fault(statement)) is None:
            continue
        if dialect == "duckdb" or tree_of(statement, dialect) is None:
            offset = _sqlglot_fault(statement, dialect) if dialect in WAREHOUSES else offset
            at = min(tokens[0].start + max(offset - len(before), 0), tokens[-1].end)
            raise source.bad(at, f"no statement of {dialect} goes on like this")


def tree_of(statement: str, dialect: str) -> exp.Expression | None:
    try:
        tree: Any = sqlglot.parse_one(statement, read=dialect)
    except (sqlglot.errors.SqlglotError, RecursionError, ValueError, AttributeError, TypeError):
        return None
    return tree  # type: ignore[no-any-return]


def _sqlglot_fault(statement: str, dialect: str) -> int:
    """DuckDB would stop at the first word that only the warehouse knows."""
    with suppress(Exception):
        try:
            sqlglot.parse_one(statement, read=dialect)
        except sqlglot.errors.ParseError as error:
            first = error.errors[0]
            before = statement.split("\n")[: first["line"] - 1]
            return int(sum(len(line) + 1 for line in before) + max(first["col"] - len(first["highlight"]), 0))
    return 0


def _duckdb_fault(statement: str) -> int | None:
    try:
        _parser().extract_statements(statement)
    except duckdb.ParserException as error:
        position = re.search(r'"position"\s*:\s*"?(\d+)', str(error))
        return len(statement.encode()[: int(position[1])].decode(errors="ignore")) if position else 0
    except duckdb.Error:
        return None
    return None


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"enable_external_access": False, "threads": 1})
    connection.execute("SET errors_as_json = true")
    return connection
