"""A SQLAlchemy engine that reads one slice through a transaction which it does not own.

GX has no DuckDB support, and its dialects for the warehouses open connections of their own. The SQL that it writes for
Postgres runs on all of them with a little respelt, so one dialect serves, and it calls itself Postgres.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from great_expectations.execution_engine.sqlalchemy_batch_data import SqlAlchemyBatchData
from great_expectations.execution_engine.sqlalchemy_execution_engine import SqlAlchemyExecutionEngine
from sqlalchemy import URL, Engine, StaticPool
from sqlalchemy.dialects.postgresql.base import PGDialect, PGIdentifierPreparer
from sqlalchemy.types import UserDefinedType

from airflow_rollback_provider.checks.base import SLICE
from airflow_rollback_provider.checks.dialects import WAREHOUSES, enclosed, named_rows, quoted
from airflow_rollback_provider.checks.gx.compilers import COMPILERS
from airflow_rollback_provider.checks.gx.quiet import ENGINE_LOG
from airflow_rollback_provider.checks.gx.scheduling import PostgresEngine, ThriftyEngine
from airflow_rollback_provider.checks.probe import EngineError, Probe
from airflow_rollback_provider.core.checks import CheckScope, Reader
from airflow_rollback_provider.core.tables import Column, Table

ROWS_QUERY = "SELECT 1 AS bad_row FROM "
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

    def __init__(self, reader: Reader, probe: Probe, scope: CheckScope) -> None:
        self.failure: str | None = None
        self._reader = reader
        self._probe = probe
        self._prefix = f"WITH {named_rows(reader, SLICE, scope)}"
        self._answers: dict[str, _Answer] = {}

    def expose(self, table: Table) -> str:
        """A bare name for another table, as GX needs."""
        alias = f"{SLICE}_other_{len(self._prefix)}"
        self._prefix += f", {named_rows(self._reader, alias, CheckScope(table, None))}"
        return alias

    def answer(self, sql: str) -> _Answer:
        if self.failure:
            raise EngineError(self.failure)
        if sql not in self._answers:
            try:
                names, rows = self._fetch(sql)
            except EngineError as error:
                self.failure = str(error)
                raise
            self._answers[sql] = _Answer([(name, *[None] * 6) for name in names], rows)
        return self._answers[sql]

    def _fetch(self, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
        query = sql if sql.lstrip()[:6].upper() == "SELECT" else f"SELECT * FROM {enclosed(sql)} AS whole_query"
        if sql.startswith(ROWS_QUERY):
            query += " LIMIT 0"
        if query.endswith(" LIMIT 0") and (self._probe.dialect in WAREHOUSES or ' AS "unexpected_values' in query):
            # The sample of bad rows, of which we want none, is not worth a query.
            return ["bad_row"], []
        names, rows = self._probe.fetch(f"{self._prefix} {query}")
        if self._probe.dialect == "snowflake":
            # GX looks for the names that it wrote without quotes.
            names = [name if quoted(name, "snowflake") in sql else name.lower() for name in names]
        return names, rows

    def cursor(self) -> _Cursor:
        return _Cursor(self)

    def close(self) -> None:
        pass

    commit = rollback = close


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


class _Preparer(PGIdentifierPreparer):
    dialect: _Dialect

    def quote(self, ident: str, force: Any = None) -> str:
        name, engine = str(ident), self.dialect.engine_name
        if name not in self.dialect.column_types:
            if name.startswith(SLICE):
                return name
            if engine == "bigquery":
                # GX labels a value with its metric's name, and the dots in that are not allowed.
                name = re.sub(r"\W", "_", name)
        return quoted(name.translate(str.maketrans(_STAND_INS, _AWKWARD)), engine)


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
        self.statement_compiler = COMPILERS.get(engine_name, COMPILERS["postgres"])
        self.column_types = {gx_name(column.name): column.type.upper() for column in columns}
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
    return (PostgresEngine if dialect == "postgres" else ThriftyEngine)(engine=engine, create_temp_table=False)


def unconnected_engine(dialect: str) -> SqlAlchemyExecutionEngine:
    """Enough to ask GX what it can compute in SQL."""
    return _engine(dialect, (), None)


def slice_engine(dialect: str, table: Table, connection: SliceConnection) -> SqlAlchemyExecutionEngine:
    engine = _engine(dialect, table.columns, connection)
    engine.load_batch_data("slice", SqlAlchemyBatchData(engine, table_name=SLICE))
    return engine
