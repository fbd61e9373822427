"""Respells for each engine the SQL that GX writes for Postgres."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any, ClassVar

from sqlalchemy import literal_column, types
from sqlalchemy.dialects.postgresql.base import PGCompiler
from sqlalchemy.sql import operators, visitors
from sqlalchemy.sql.elements import BindParameter, ColumnClause, Label, WithinGroup

from airflow_rollback_provider.sql import literal

_COMPARISONS = (operators.eq, operators.ne, operators.lt, operators.le, operators.gt, operators.ge)


class _Literal(PGCompiler):
    """Writes values as literals and leaves users' text alone, so that no `%` or `:` is taken for a placeholder."""

    engine_name: ClassVar[str] = "postgres"

    def visit_bindparam(self, bindparam: Any, *args: Any, **kw: Any) -> str:
        text = self.render_literal_bindparam(bindparam, **kw)  # type: ignore[no-untyped-call]
        return f"({text})" if bindparam.expanding else str(text)

    def render_literal_value(self, value: Any, type_: Any) -> str:
        if isinstance(value, float) and (not value or 1e-9 < abs(value) < 1e18):
            # As a double it would miss the equal value of a REAL column, and round a BIGINT or NUMERIC one.
            value = Decimal(str(value))
        return literal(value, self.engine_name)

    def visit_textclause(self, textclause: Any, *args: Any, **kw: Any) -> str:
        return str(textclause.text)


class _Postgres(_Literal):
    def visit_binary(self, binary: Any, *args: Any, **kw: Any) -> str:
        bound = binary.right.value if isinstance(binary.right, BindParameter) else None
        if binary.operator in _COMPARISONS and isinstance(bound, float) and bound.is_integer() and abs(bound) < 2**31:
            # GX makes a float of every bound. Beside 1.0, each row's integer would be converted to NUMERIC.
            binary = binary.operator(binary.left, literal_column(str(int(bound))))
        return str(super().visit_binary(binary, *args, **kw))  # type: ignore[no-untyped-call]


class _Respelt(_Literal):
    def search(self, text: str, pattern: str) -> str:
        """True if the pattern matches anywhere in the text."""
        raise NotImplementedError

    def visit_custom_op_binary(self, element: Any, operator: Any, **kw: Any) -> str:
        if operator.opstring not in ("~", "!~"):
            return str(super().visit_custom_op_binary(element, operator, **kw))  # type: ignore[no-untyped-call]
        match = self.search(self.process(element.left, **kw), self.process(element.right, **kw))
        return match if operator.opstring == "~" else f"(NOT {match})"

    def visit_truediv_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        # Postgres' cast of the divisor to NUMERIC would round it here.
        return f"{self.process(binary.left, **kw)} / {self.process(binary.right, **kw)}"


class _DuckDB(_Respelt):
    engine_name = "duckdb"

    def search(self, text: str, pattern: str) -> str:
        # Whether DuckDB's ~ must match the whole text depends on its version.
        return f"regexp_matches({text}, {pattern})"


class _Warehouse(_Respelt):
    _CASTS: ClassVar[Mapping[type, str]] = {}

    def visit_typeclause(self, typeclause: Any, **kw: Any) -> str:
        named = (name for kind, name in self._CASTS.items() if isinstance(typeclause.type, kind))
        return next(named, None) or str(super().visit_typeclause(typeclause, **kw))  # type: ignore[no-untyped-call]

    def render_literal_value(self, value: Any, type_: Any) -> str:
        # GX makes a date of any text that looks like one. As text, it fits a column of text, dates or timestamps.
        is_day = isinstance(value, date) and not isinstance(value, datetime)
        return super().render_literal_value(value.isoformat() if is_day else value, type_)


class _Snowflake(_Warehouse):
    engine_name = "snowflake"

    def search(self, text: str, pattern: str) -> str:
        # It matches the whole text. The flag that lets a dot match a line break would change the user's dots too.
        return rf"REGEXP_LIKE({text}, '(.|\n)*(' || {pattern} || ')(.|\n)*')"


class _Databricks(_Warehouse):
    engine_name = "databricks"
    # Its FLOAT has four bytes, and its VARCHAR needs a length.
    _CASTS: ClassVar[Mapping[type, str]] = {types.Float: "DOUBLE", types.Integer: "BIGINT", types.String: "STRING"}

    def search(self, text: str, pattern: str) -> str:
        return f"({text} RLIKE {pattern})"


class _BigQuery(_Warehouse):
    engine_name = "bigquery"
    _CASTS: ClassVar[Mapping[type, str]] = {types.Float: "FLOAT64", types.Integer: "INT64", types.String: "STRING"}
    _UNGROUPABLE = ("ARRAY", "STRUCT", "JSON")
    _beside = ""

    def search(self, text: str, pattern: str) -> str:
        return f"REGEXP_CONTAINS({text}, {pattern})"

    def _type_of(self, element: Any) -> str:
        known: Mapping[str, str] = self.dialect.column_types  # type: ignore[attr-defined]
        return known.get(element.name, "") if isinstance(element, ColumnClause) else ""

    def visit_binary(self, binary: Any, *args: Any, **kw: Any) -> str:
        outer, self._beside = self._beside, self._type_of(binary.left)
        text = str(super().visit_binary(binary, *args, **kw))  # type: ignore[no-untyped-call]
        self._beside = outer
        bound = binary.right.value if isinstance(binary.right, BindParameter) else None
        above = binary.operator in (operators.gt, operators.ge) and isinstance(bound, int | float | Decimal)
        if above and any(self._type_of(part) == "FLOAT64" for part in visitors.iterate(binary.left)):
            # Here no comparison with NaN is true, so it would be within any upper bound.
            return f"({text} OR IS_NAN({self.process(binary.left, **kw)}))"
        return text

    def render_literal_value(self, value: Any, type_: Any) -> str:
        # A DATETIME cannot be compared with a TIMESTAMP, and text can.
        as_text = isinstance(value, datetime) and self._beside == "TIMESTAMP"
        return super().render_literal_value(value.isoformat(" ") if as_text else value, type_)

    def visit_over(self, over: Any, **kw: Any) -> str:
        if over.order_by is not None or over.partition_by is None:
            return str(super().visit_over(over, **kw))  # type: ignore[no-untyped-call]
        keys = ", ".join(self._partition_key(key, **kw) for key in over.partition_by.clauses)
        return f"{self.process(over.element, **kw)} OVER (PARTITION BY {keys})"

    def _partition_key(self, key: Any, **kw: Any) -> str:
        kind, text = self._type_of(key), self.process(key, **kw)
        if kind == "FLOAT64":
            # The sum makes -0 into 0.
            return f"TO_JSON_STRING({text} + 0)"
        return f"TO_JSON_STRING({text})" if kind.startswith(self._UNGROUPABLE) else text

    def visit_withingroup(self, withingroup: Any, **kw: Any) -> str:
        """Percentiles are window functions here."""
        (order,), (share,) = withingroup.order_by.clauses, withingroup.element.clauses
        return f"{withingroup.element.name}({self.process(order.element, **kw)}, {float(share.value)}) OVER ()"

    def visit_select(self, select_stmt: Any, *args: Any, **kw: Any) -> str:
        items = [item.element if isinstance(item, Label) else item for item in select_stmt.selected_columns]
        if any(isinstance(item, WithinGroup) for item in items):
            select_stmt = select_stmt.limit(1)
        return str(super().visit_select(select_stmt, *args, **kw))  # type: ignore[no-untyped-call]


COMPILERS = {compiler.engine_name: compiler for compiler in (_Postgres, _DuckDB, _Snowflake, _BigQuery, _Databricks)}
