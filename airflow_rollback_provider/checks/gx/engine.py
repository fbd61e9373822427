"""A SQLAlchemy engine that reads one slice through a transaction which it does not own.

GX has no DuckDB support, and the published dialects for it break on DuckDB 2. The SQL that GX writes for Postgres
runs on both with two operators respelt, so one dialect serves, and it calls itself Postgres.
"""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from great_expectations.execution_engine.sqlalchemy_batch_data import SqlAlchemyBatchData
from great_expectations.execution_engine.sqlalchemy_execution_engine import SqlAlchemyExecutionEngine
from sqlalchemy import URL, Engine, StaticPool
from sqlalchemy.dialects.postgresql.base import PGCompiler, PGDialect, PGIdentifierPreparer
from sqlalchemy.types import UserDefinedType

from airflow_rollback_provider.checks.base import SLICE, enclosed, with_slice
from airflow_rollback_provider.checks.gx.quiet import ENGINE_LOG
from airflow_rollback_provider.checks.probe import EngineError, Probe
from airflow_rollback_provider.core.checks import CheckScope
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.tables import Column, Table
from airflow_rollback_provider.sql import literal

ROWS_QUERY = 'SELECT 1 AS "found" FROM '
"""How a user's query for bad rows starts. GX counts its rows, and then fetches them all for a report we never show."""

# GX pastes column names into a grammar of its own that has no escapes, so it is given stand-ins for these characters.
_AWKWARD, _STAND_INS = '"\\\n\r\t', "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4"


def gx_name(column: str) -> str:
    return column.translate(str.maketrans(_AWKWARD, _STAND_INS))


class _Answer(NamedTuple):
    description: list[tuple[Any, ...]]
    rows: list[tuple[Any, ...]]


class SliceConnection:
    """A DB-API connection on which ending the transaction does nothing: SQLAlchemy rolls back after each query.

    `failure` is the kind of the first engine error since it was last cleared. GX hides some, and retries others.
    """

    def __init__(self, probe: Probe, scope: CheckScope) -> None:
        self.failure: str | None = None
        self._probe = probe
        self._prefix = with_slice(scope)
        self._answers: dict[str, _Answer] = {}

    def expose(self, table: Table) -> str:
        """A bare name for another table, as GX needs."""
        alias = f"_rollback_other_{len(self._prefix)}"
        self._prefix += f", {quote(alias)} AS NOT MATERIALIZED (SELECT * FROM {table.sql})"
        return alias

    def answer(self, sql: str) -> _Answer:
        if self.failure:
            raise EngineError(self.failure)
        if sql not in self._answers:
            query = sql if sql.lstrip()[:6].upper() == "SELECT" else f'SELECT * FROM {enclosed(sql)} AS "query"'
            if sql.startswith(ROWS_QUERY):
                query += " LIMIT 0"
            try:
                self._answers[sql] = self._probe.attempt(lambda raw: _fetch(raw.execute(f"{self._prefix} {query}")))
            except EngineError as error:
                self.failure = str(error)
                raise
        return self._answers[sql]

    def cursor(self) -> _Cursor:
        return _Cursor(self)

    def close(self) -> None:
        pass

    commit = rollback = close


def _fetch(cursor: Any) -> _Answer:
    return _Answer([(column[0], *[None] * 6) for column in cursor.description], cursor.fetchall())


class _Cursor:
    """Holds its rows, since GX fetches them after it has released the connection."""

    rowcount = -1

    def __init__(self, connection: SliceConnection) -> None:
        self.description: list[tuple[Any, ...]] | None = None
        self._connection = connection
        self._rows: list[tuple[Any, ...]] = []

    def execute(self, sql: str, parameters: object = None) -> None:
        self.description, self._rows = self._connection.answer(sql)

    def fetchmany(self, size: int = 1) -> list[tuple[Any, ...]]:
        rows, self._rows = self._rows[:size], self._rows[size:]
        return rows

    def fetchall(self) -> list[tuple[Any, ...]]:
        return self.fetchmany(len(self._rows))

    def fetchone(self) -> tuple[Any, ...] | None:
        return next(iter(self.fetchmany()), None)

    def close(self) -> None:
        pass


class _Compiler(PGCompiler):
    """Writes values as literals and leaves users' text alone, so that no `%` or `:` is taken for a placeholder."""

    dialect: _Dialect

    def visit_bindparam(self, bindparam: Any, *args: Any, **kw: Any) -> str:
        text = self.render_literal_bindparam(bindparam, **kw)  # type: ignore[no-untyped-call]
        return f"({text})" if bindparam.expanding else str(text)

    def render_literal_value(self, value: Any, type_: Any) -> str:
        if isinstance(value, float) and (not value or 1e-9 < abs(value) < 1e18):
            # As a double it would miss the equal value of a REAL column, and round a BIGINT or NUMERIC one.
            value = Decimal(str(value))
        return literal(value, self.dialect.engine_name)

    def visit_textclause(self, textclause: Any, *args: Any, **kw: Any) -> str:
        return str(textclause.text)


class _DuckDBCompiler(_Compiler):
    def visit_custom_op_binary(self, element: Any, operator: Any, **kw: Any) -> str:
        # Whether DuckDB's ~ must match the whole text depends on its version.
        if operator.opstring not in ("~", "!~"):
            return str(super().visit_custom_op_binary(element, operator, **kw))  # type: ignore[no-untyped-call]
        match = f"regexp_matches({self.process(element.left, **kw)}, {self.process(element.right, **kw)})"
        return match if operator.opstring == "~" else f"(NOT {match})"

    def visit_truediv_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        # Postgres' cast of the divisor to NUMERIC would keep only three decimals here.
        return f"{self.process(binary.left, **kw)} / {self.process(binary.right, **kw)}"


class _Preparer(PGIdentifierPreparer):
    def quote(self, ident: str, force: Any = None) -> str:
        return quote(str(ident).translate(str.maketrans(_STAND_INS, _AWKWARD)))


class _NamedType(UserDefinedType[Any]):
    cache_ok = True

    def __init__(self, sql: str) -> None:
        self.sql = sql

    def get_col_spec(self, **kw: Any) -> str:
        return self.sql


class _Driver:
    paramstyle = "named"
    Error = EngineError


class _Dialect(PGDialect):
    driver = "rollback"
    preparer = _Preparer
    supports_statement_cache = False
    supports_native_decimal = True

    def __init__(self, engine_name: str, columns: Sequence[Column]) -> None:
        super().__init__(dbapi=_Driver)  # type: ignore[no-untyped-call]
        self.engine_name = engine_name
        self.statement_compiler = _DuckDBCompiler if engine_name == "duckdb" else _Compiler
        self._columns = columns

    def get_columns(self, *args: Any, **kw: Any) -> Any:
        return [
            {"name": gx_name(column.name), "type": _NamedType(column.type.upper()), "nullable": column.nullable}
            for column in self._columns
        ]

    def get_pk_constraint(self, *args: Any, **kw: Any) -> Any:
        return {"name": None, "constrained_columns": []}


def _engine(dialect: str, columns: Sequence[Column], connection: Any) -> SqlAlchemyExecutionEngine:
    pool = StaticPool(lambda: connection)
    engine = Engine(pool, _Dialect(dialect, columns), URL.create("postgresql"), logging_name=ENGINE_LOG)
    return SqlAlchemyExecutionEngine(engine=engine, create_temp_table=False)


def unconnected_engine(dialect: str) -> SqlAlchemyExecutionEngine:
    """Enough to ask GX what it can compute in SQL."""
    return _engine(dialect, (), None)


def slice_engine(dialect: str, table: Table, connection: SliceConnection) -> SqlAlchemyExecutionEngine:
    engine = _engine(dialect, table.columns, connection)
    engine.load_batch_data("slice", SqlAlchemyBatchData(engine, table_name=SLICE.strip('"')))
    return engine
