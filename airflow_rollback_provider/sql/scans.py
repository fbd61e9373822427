"""Which tables a DuckDB statement reads, and what every row that matters to it must satisfy.

A lake loads only the files that may hold such rows. Whatever is not understood asks for the whole table.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import sqlglot
from sqlglot import exp

from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.sql.quiet import quietly
from airflow_rollback_provider.sql.reads import tables_read

MOST_VALUES = 500
_OPERATORS = {exp.EQ: ("=", "="), exp.LT: ("<", ">"), exp.LTE: ("<=", ">="), exp.GT: (">", "<"), exp.GTE: (">=", "<=")}
_CONSTANT = (exp.Literal, exp.Cast, exp.DataType, exp.Neg, exp.Paren, exp.Add, exp.Sub, exp.Interval, exp.Var)
_NAMES_A_TABLE = re.compile(r"\bquery(_table)?\W*\(|\bpositional\b|\bsample\b|\btablesample\b", re.I)
_HARMLESS = re.compile(r"\s*SET\b", re.I)


@dataclass(frozen=True)
class Comparison:
    """The column, or its date, stands in that relation to one of the `values`, which are SQL."""

    column: str
    operator: str
    values: tuple[str, ...]
    is_text: bool
    as_date: bool = False


@dataclass(frozen=True)
class Junction:
    """All of the parts hold, or else any of them. So with no parts and not `all`, no row matters."""

    all: bool
    parts: tuple[Filter, ...]


Filter: TypeAlias = Comparison | Junction | None
NO_ROWS = Junction(False, ())


class Scan(NamedTuple):
    table: str
    filter: Filter


class Scans(NamedTuple):
    """`opaque`: it may read any row of any table."""

    scans: tuple[Scan, ...]
    opaque: bool = False


@lru_cache(maxsize=16)
def scans(text: str) -> Scans:
    if _HARMLESS.match(text) and "select" not in text.lower():
        return Scans(())
    tree = parse_quietly(text)
    tables = [table for table in tree.find_all(exp.Table) if isinstance(table.this, exp.Identifier)] if tree else []
    found = [Scan(quote(*(part.name for part in table.parts)), _filter_on(table)) for table in tables]
    seen = {scan.table.lower() for scan in found}
    missed = [
        Scan(quote(*name), None) for name in tables_read(text, "duckdb") or () if quote(*name).lower() not in seen
    ]
    return Scans((*found, *missed), opaque=tree is None or bool(_NAMES_A_TABLE.search(text)))


def condition_filter(where: str | None) -> Filter:
    """For a condition on one table."""
    tree = parse_quietly(f"SELECT 1 WHERE ({where}\n)") if where else None
    return _filter(tree.args["where"].this, None) if isinstance(tree, exp.Select) else None


def parse_quietly(text: str) -> exp.Expression | None:
    """`None` if sqlglot cannot read it."""
    try:
        with quietly():
            tree = sqlglot.parse_one(text, read="duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    return tree if isinstance(tree, exp.Expression) and not tree.find(exp.Command) else None


def _filter_on(table: exp.Table) -> Filter:
    holder = table.parent.parent if isinstance(table.parent, exp.From | exp.Schema) else table.parent
    if isinstance(holder, exp.Insert) and holder.this in (table, table.parent):
        return NO_ROWS
    alias = table.args.get("alias")
    if holder is None or table.args.get("pivots") or table.args.get("joins") or (alias and alias.columns):
        return None
    is_target = isinstance(holder, exp.Update | exp.Delete) and holder.this is table
    alone = isinstance(holder, exp.Select) and not (holder.args.get("joins") or holder.args.get("laterals"))
    where = holder.args.get("where")
    if where and (is_target or (alone and isinstance(table.parent, exp.From))):
        return _filter(where.this, table.alias_or_name)
    return None


def _filter(condition: Any, alias: str | None) -> Filter:
    node = condition.unnest()
    if isinstance(node, exp.And | exp.Or):
        return Junction(isinstance(node, exp.And), tuple(_filter(part, alias) for part in node.flatten()))
    if isinstance(node, exp.Boolean):
        return None if node.this else NO_ROWS
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        ends = ((">=", node.args["low"]), ("<=", node.args["high"]))
        return Junction(True, tuple(_compared(node.this, operator, [end], alias) for operator, end in ends))
    if isinstance(node, exp.In) and 0 < len(node.expressions) <= MOST_VALUES:
        return _compared(node.this, "=", node.expressions, alias)
    if operators := _OPERATORS.get(type(node)):
        left, right = node.this, node.expression
        return _compared(left, operators[0], [right], alias) or _compared(right, operators[1], [left], alias)
    return None


def _compared(column: Any, operator: str, values: list[exp.Expression], alias: str | None) -> Filter:
    column = column.unnest()
    as_date = type(column) is exp.Cast and column.to.is_type("date")
    column = column.this.unnest() if as_date else column
    if not isinstance(column, exp.Column) or column.db or column.table.lower() not in {"", (alias or "").lower()}:
        return None
    if not all(type(node) in _CONSTANT for value in values for node in value.walk()):
        return None
    is_text = all(value.unnest().is_string for value in values)
    return Comparison(column.name, operator, tuple(value.sql("duckdb") for value in values), is_text, as_date)
