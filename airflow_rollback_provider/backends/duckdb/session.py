"""A connection to a DuckDB file."""

from __future__ import annotations

import re
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import duckdb

from airflow_rollback_provider.backends.base import Finding
from airflow_rollback_provider.backends.duckdb.catalog import Catalog
from airflow_rollback_provider.backends.duckdb.errors import first_line, translate
from airflow_rollback_provider.backends.duckdb.races import Races
from airflow_rollback_provider.backends.duckdb.recorder import DuckDBRecorder
from airflow_rollback_provider.backends.duckdb.spelling import DuckDBSpelling
from airflow_rollback_provider.backends.rows import reservations
from airflow_rollback_provider.backends.rows.files import common_layouts, is_parquet
from airflow_rollback_provider.backends.rows.rules import Rules
from airflow_rollback_provider.backends.rows.saved import positions
from airflow_rollback_provider.backends.rows.session import Changes, Recorder, Scope, Session
from airflow_rollback_provider.backends.rows.spelling import MARKERS, STORE, TARGET, all_of, commas, equal
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.plans import TablePlan
from airflow_rollback_provider.core.ports import Progress, Source
from airflow_rollback_provider.core.tables import Column, Table

FILE_TIMEOUT = 60.0
_HELD = ("Could not set lock", "different configuration", "file handle conflict", "being used by another process")
_TEXT = "VARCHAR"
_DML = {"SELECT", "INSERT", "UPDATE", "DELETE", "MERGE_INTO", "COPY", "SET", "VARIABLE_SET"}

# The file's lock keeps other processes out. These keep out the sagas of this one.
_WRITERS: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


class DuckDBSession(Session):
    spell: DuckDBSpelling = DuckDBSpelling()
    counts_writes = False
    has_savepoints = False
    keys_see_old_rows = True
    connection: duckdb.DuckDBPyConnection

    def __init__(self, source: Source, limits: Limits, progress: Progress) -> None:
        super().__init__(limits, progress)
        self._path = source.location
        self._timeout = FILE_TIMEOUT if limits.lock_timeout is None else limits.lock_timeout
        self.connection = self._open(source)
        self.execute("SET enable_progress_bar = false")
        self.catalog = Catalog(self.query)
        self._races = Races(self)
        self._settings = self.settings()

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        with _translated():
            return self.connection.execute(self._single(sql)).fetchall()

    def run_users(self, sql: str) -> None:
        timer = threading.Timer(self.limits.statement_timeout or 0, self.connection.interrupt)
        with _translated():
            try:
                if self.limits.statement_timeout:
                    timer.start()
                result = self.connection.execute(sql)
                if self.listener:
                    self.listener(sql, result)
                # A query runs only as far as it is read.
                while result.description[0][0] not in ("Count", "Success"):
                    if (chunk := result.fetch_df_chunk()) is None or not len(chunk):
                        break
            except BaseException:
                self.connection.interrupt()  # after a signal, its other threads are still at work
                raise
            finally:
                timer.cancel()

    def require_dml(self, sql: str) -> None:
        """DuckDB's own parser must agree with ours."""
        with _translated():
            kind = self._single(sql).type.name
        if kind not in _DML:
            raise RollbackError(Code.NOT_UNDOABLE, f"A {kind} statement cannot be undone.", "Use DML.")

    def restore_settings(self, settings: Mapping[str, str]) -> None:
        self.execute(self.spell.set(settings))

    def forget(self) -> None:
        self.catalog.forget()

    def begin(self, tables: Sequence[Table] = (), emptied: Sequence[str] = (), *, fenced: bool = False) -> None:
        self.catalog.forget()
        with _translated():
            self._races.begin()
        self.execute("BEGIN")

    def commit(self) -> None:
        # COMMIT succeeds on an aborted transaction, and keeps nothing. A query says so.
        self.execute(["SELECT 1", "COMMIT"])

    def rollback(self) -> None:
        self.catalog.forget()
        for statement in ["ROLLBACK", *self.spell.set(self._settings)]:
            with suppress(RollbackError):
                self.execute(statement)

    def aside(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def holding(self, slices: Sequence[tuple[Table, str | None]]) -> Iterator[None]:
        lock = _WRITERS[self._path]
        if not lock.acquire(timeout=self._timeout):
            raise self._locked("another saga in this process is writing it")
        try:
            reservations.require_free(self, slices)
            yield
        finally:
            lock.release()

    def table(self, name: str) -> Table:
        return self.catalog.by_name(name)

    def column_names(self, select: str) -> list[str]:
        return [row[0] for row in self.query(f"DESCRIBE SELECT * FROM (\n{select}\n) s")]

    def rules(self, table: Table) -> Rules:
        return self.catalog.rules(table)

    def reached_from(self, tables: Sequence[Table]) -> list[Table]:
        return self.catalog.reached_from(tables)

    def settings(self) -> dict[str, str]:
        return {"TimeZone": self.value("SELECT current_setting('TimeZone')")}

    def recorder(self, scopes: Sequence[Scope]) -> Recorder:
        return DuckDBRecorder(self, scopes)

    def require_watchable(self, table: Table) -> None:
        if self.value("SELECT current_setting('default_collation')"):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                "With default_collation set, keys that differ only in case or accents could not be told apart.",
                "Take that setting out of the connection, and put COLLATE on the columns.",
            )

    def can_be_key(self, table: Table, column: Column) -> bool:
        """`=` takes a month for 30 days, and looks at collations inside nested values."""
        return super().can_be_key(table, column) and not re.search(r"INTERVAL|VARIANT|VARCHAR.", column.type)

    def require_undoable(self, change: Changes, plan: TablePlan) -> None:
        """DuckDB cannot remove a row in the transaction that removes the last reference to it."""
        table, gone, new = change.scope.table, change.gone, change.new
        same_key = equal("g.c", "x.c", positions(table, plan.key)) if plan.key else "FALSE"
        removed = f"NOT EXISTS (SELECT 1 FROM {gone} g WHERE g.r0 = x.r0 AND {same_key})"
        for key in self.rules(table).incoming:
            pairs = zip(positions(key.child, key.child_columns), positions(table, key.parent_columns), strict=True)
            refers = all_of(f"c.c{child} = x.c{parent}" for child, parent in pairs)
            if self.count(new, f"{removed} AND EXISTS (SELECT 1 FROM {self.spell.scan(key.child)} c WHERE {refers})"):
                raise RollbackError(
                    Code.NOT_UNDOABLE,
                    f"The undo would have to remove rows of {table.label} that rows of {key.child.label} refer to. "
                    "DuckDB's foreign keys do not allow that in one transaction, so nothing was changed.",
                    "Write the rows that are referred to in one step, and those that refer to them in the next. "
                    "If the step only updates, give its slice a key that it does not change.",
                )

    def require_unraced(self, table: Table, rows: str) -> None:
        with _translated():
            self._races.require_none(table, rows)

    def has_store(self) -> bool:
        here = f"database_name = current_database() AND schema_name = '{STORE}'"
        return bool(self.value(f"SELECT 1 FROM duckdb_tables() WHERE {here} AND table_name = 'target'"))

    def create_store(self) -> None:
        if not self.has_store():
            self.execute(
                [
                    f"CREATE SCHEMA IF NOT EXISTS {quote(STORE)}",
                    f"CREATE TABLE {TARGET} AS SELECT '{uuid.uuid4()}' AS id",
                    f"CREATE TABLE {MARKERS} (name VARCHAR PRIMARY KEY, attempt VARCHAR NOT NULL, "
                    '"at" TIMESTAMPTZ DEFAULT now())',
                    reservations.CREATE,
                ]
            )

    def require_store(self) -> None:
        if self.catalog.database.lower() == STORE:
            raise RollbackError(
                Code.BAD_ARGUMENT, f"A file named {STORE} would hide the schema of that name.", "Rename the file."
            )
        if self.value("SELECT readonly FROM duckdb_databases() WHERE database_name = current_database()"):
            raise RollbackError(
                Code.NO_PRIVILEGE, f"{self._path} is open read-only.", "Take read_only out of the connection."
            )

    def files(self, paths: Sequence[Path]) -> str:
        names = [self.spell.literal("".join(f"[{c}]" if c in "*?[" else c for c in str(path))) for path in paths]
        if all(map(is_parquet, paths)):
            return f"SELECT * FROM read_parquet([{commas(names)}], hive_partitioning = false)"
        return " UNION ALL BY NAME ".join(
            f"SELECT * FROM read_csv({name}, header = true, auto_detect = false, hive_partitioning = false, "
            f"allow_quoted_nulls = false, quote = '\"', escape = '\"', delim = {self.spell.literal(layout.delimiter)}, "
            f"encoding = '{layout.encoding.removesuffix('-sig')}', "
            "columns = "
            f"{{{commas(f'{self.spell.literal(column)}: {self.spell.literal(_TEXT)}' for column in layout.names)}}})"
            for name, layout in zip(names, common_layouts(paths), strict=True)
        )

    def diagnose(self) -> Finding:
        return Finding("connection", f"DuckDB {duckdb.__version__} at {self._path}")

    def _single(self, sql: str) -> duckdb.Statement:
        statements = self.connection.extract_statements(sql)
        if len(statements) != 1:
            raise RollbackError(
                Code.BAD_SQL,
                f"DuckDB reads {len(statements)} statements where there should be one.",
                "Check the quotes and semicolons. A PIVOT must list its values with IN (...).",
            )
        return statements[0]

    def _open(self, source: Source) -> duckdb.DuckDBPyConnection:
        if not Path(self._path).is_file():
            raise RollbackError(
                Code.NO_CONNECTION,
                f"There is no DuckDB file at {self._path}.",
                "Check the path. In a URL, an absolute one has four slashes: duckdb:////data/warehouse.duckdb.",
            )
        deadline, pause = time.monotonic() + self._timeout, 0.05
        while True:
            try:
                connection: duckdb.DuckDBPyConnection = source.connect()
                return connection
            except duckdb.Error as error:
                if not any(sign in str(error) for sign in _HELD):
                    raise RollbackError(
                        Code.NO_CONNECTION,
                        f"Cannot open {self._path}: {first_line(error)}.",
                        "Check that it is a DuckDB file, and that this user may write it.",
                    ) from None
                if time.monotonic() >= deadline:
                    raise self._locked(first_line(error).partition(". See also")[0]) from None
            self.progress(f"Waiting for {self._path}, which is locked")
            time.sleep(min(pause, max(deadline - time.monotonic(), 0)))
            pause = min(pause * 2, 1)

    def _locked(self, why: str) -> RollbackError:
        return RollbackError(
            Code.LOCKED,
            f"{self._path} was still locked after {self._timeout:g} s ({why}).",
            "Close the other connection, or raise lock_timeout. Only one process can have a DuckDB file open.",
        )


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise translate(error) from None
