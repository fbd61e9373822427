"""A connection to Postgres."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from airflow_rollback_provider.backends.base import Finding
from airflow_rollback_provider.backends.postgres import store
from airflow_rollback_provider.backends.postgres.capture.triggers import TAG
from airflow_rollback_provider.backends.postgres.catalog import Catalog, members_of
from airflow_rollback_provider.backends.postgres.errors import catalog_written, translate, unreachable
from airflow_rollback_provider.backends.postgres.recorder import FIRST_USER_OID, PostgresRecorder
from airflow_rollback_provider.backends.postgres.spelling import PostgresSpelling
from airflow_rollback_provider.backends.rows.files import common_layouts, csv_records, is_parquet
from airflow_rollback_provider.backends.rows.rules import Rules
from airflow_rollback_provider.backends.rows.session import Located, Recorder, Scope, Session
from airflow_rollback_provider.backends.rows.spelling import all_of, commas
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.ports import Progress, Source
from airflow_rollback_provider.core.tables import Column, Table

LOCK_TIMEOUT = 30.0
HURRIED_WAIT_MS = 1000
OLDEST_VERSION = 130000
_RECORDED = ("TimeZone", "DateStyle", "IntervalStyle", "bytea_output", "lc_monetary")
# Fewer float digits would make different values look alike, and the SQL reader assumes standard strings.
_PINNED = {"extra_float_digits": "3", "standard_conforming_strings": "on", "client_encoding": "UTF8", "jit": "off"}
# A protected task's tag may be in this process's environment.
_PINNED[TAG] = ""
_WISHED = (
    # So that a killed client's statement ends. Not before 14, nor on every system.
    "SET client_connection_check_interval = 1000",
    # Taken only as it is needed. A connection that has used temporary tables keeps what it has.
    "SELECT set_config('temp_buffers', '64MB', false) WHERE pg_size_bytes(current_setting('temp_buffers')) < 2 ^ 26",
)


class PostgresSession(Session):
    spell = PostgresSpelling()
    counts_writes = True
    has_savepoints = True
    keys_see_old_rows = False
    connection: psycopg.Connection[Any]

    def __init__(self, source: Source, limits: Limits, progress: Progress) -> None:
        super().__init__(limits, progress)
        self._location = source.location
        self._hurried = False
        self.catalog = Catalog(self.query)
        try:
            self.connection = source.connect()
        except RollbackError:
            raise
        except Exception as error:
            raise unreachable(source.location, error) from None
        try:
            self._configure()
        except BaseException:
            self.close()
            raise

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        cursor = self._send(sql)
        return cursor.fetchall() if cursor.description else []

    def run_users(self, sql: str) -> None:
        timeout = self.limits.statement_timeout
        if timeout:
            self.execute(f"SET statement_timeout = {max(int(timeout * 1000), 1)}")
        try:
            if self.listener:
                self.listener(sql, self._send(sql, as_given=True))
            else:
                self._send(sql)
        finally:
            if timeout and self.connection.info.transaction_status is not TransactionStatus.INERROR:
                self.execute(f"SET statement_timeout = {self.spell.literal(self._own['statement_timeout'])}")

    def restore_settings(self, settings: Mapping[str, str]) -> None:
        self.execute(self.spell.set({**settings, **self._own}))
        if self._hurried:
            self.hurry()

    def hurry(self) -> None:
        """Until the transaction ends, wait only briefly for a lock."""
        self._hurried = True
        self.execute(f"SET LOCAL lock_timeout = {min(int(self._own['lock_timeout']), HURRIED_WAIT_MS)}")

    def forget(self) -> None:
        self.catalog.forget()

    def begin(self, tables: Sequence[Table] = (), emptied: Sequence[str] = (), *, fenced: bool = False) -> None:
        """The locks come before the first query, which takes the snapshot.

        With other writers locked out, no snapshot is needed to tell our writes from theirs, and without one there
        are no serialization failures.
        """
        self.catalog.forget()
        self.execute(f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if fenced else 'REPEATABLE READ'}")
        if emptied:
            self.execute(f"LOCK TABLE {commas(sorted(emptied))} IN ACCESS EXCLUSIVE MODE")
        if tables:
            names = commas(sorted({self.spell.rows_of(table) for table in tables}))
            self.execute(f"LOCK TABLE {names} IN {'SHARE ROW EXCLUSIVE' if fenced else 'ROW EXCLUSIVE'} MODE")

    def commit(self) -> None:
        if self.connection.info.transaction_status is not TransactionStatus.INTRANS:
            raise RollbackError(Code.STATEMENT_FAILED, "The transaction ended before its commit.", "Run it again.")
        try:
            self.execute("COMMIT")
        except RollbackError as error:
            if error.code is not Code.UNREACHABLE:
                raise
            raise RollbackError(
                Code.OUTCOME_UNKNOWN,
                f"The connection to {self._location} was lost during a commit.",
                "Try again: the marker in the database says whether it committed, and nothing runs twice.",
            ) from None

    def rollback(self) -> None:
        self._hurried = False
        self.catalog.forget()
        if self.connection.info.transaction_status is not TransactionStatus.IDLE:
            with suppress(RollbackError):
                self.execute("ROLLBACK")

    @contextmanager
    def aside(self) -> Iterator[None]:
        self.execute("SAVEPOINT _rb_aside")
        try:
            yield
        finally:
            self.execute(["ROLLBACK TO SAVEPOINT _rb_aside", "RELEASE SAVEPOINT _rb_aside"])

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        self.execute("SAVEPOINT _rb_try")
        try:
            yield
        except BaseException:
            self.execute("ROLLBACK TO SAVEPOINT _rb_try")
            raise
        finally:
            self.execute("RELEASE SAVEPOINT _rb_try")

    def holding(self, slices: Sequence[tuple[Table, str | None]]) -> AbstractContextManager[None]:
        return store.holding(self, slices)

    def table(self, name: str) -> Table:
        return self.catalog.by_name(name)

    def locate(self, name: str) -> Located:
        table = self.table(name)
        ((root, bounds),) = self.query(
            f"SELECT CAST(pg_partition_root({table.identity}) AS oid), pg_get_partition_constraintdef({table.identity})"
        )
        return Located(self.catalog.by_oid(root) if root else table, bounds, table.sql)

    def written_tables(self, names: Sequence[str]) -> list[Table]:
        tables = {table.label: table for table in (self.locate(name).table for name in names)}
        if any((table.identity or 0) < FIRST_USER_OID or table.is_view for table in tables.values()):
            raise catalog_written()
        return sorted(tables.values(), key=lambda table: table.label)

    def renamed(self, identity: int) -> str | None:
        exists = self.value(f"SELECT 1 FROM pg_catalog.pg_class WHERE oid = {identity} AND relkind IN ('r', 'p')")
        return self.catalog.by_oid(identity).label if exists else None

    def column_names(self, select: str) -> list[str]:
        return [column.name for column in self._send(f"SELECT * FROM (\n{select}\n) s LIMIT 0").description or ()]

    def rules(self, table: Table) -> Rules:
        return self.catalog.rules(table)

    def settings(self) -> dict[str, str]:
        path = "(SELECT coalesce(string_agg(quote_ident(s), ', '), '') FROM unnest(current_schemas(false)) s)"
        (values,) = self.query(
            f"SELECT {commas(f'current_setting({self.spell.literal(n)})' for n in _RECORDED)}, {path}"
        )
        settings = dict(zip((*_RECORDED, "search_path"), values, strict=True))
        # The other styles write a time zone's abbreviation, which can be read back as another zone.
        return settings | {"DateStyle": "ISO," + settings["DateStyle"].partition(",")[2]}

    def recorder(self, scopes: Sequence[Scope]) -> Recorder:
        return PostgresRecorder(self, scopes)

    def require_watchable(self, table: Table) -> None:
        self.require_all_rows(table)
        if self.value(f"SELECT 1 FROM pg_catalog.pg_rewrite WHERE ev_class IN ({members_of(str(table.identity))})"):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"{table.label} has a rule, which would rewrite the statements of an undo.",
                "Replace the rule with a trigger.",
            )

    def require_all_rows(self, table: Table) -> None:
        if not self.may(table, "SELECT"):
            raise RollbackError(
                Code.NO_PRIVILEGE,
                f"This role may not read {table.label}, so what is written there could not be saved.",
                f"GRANT SELECT ON {table.label} to the role.",
            )
        if self.value(f"SELECT row_security_active(CAST({table.identity} AS oid))"):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"Row security hides rows of {table.label} from this role, so an undo could not see every conflict.",
                "Connect as the table's owner, or as a role with BYPASSRLS.",
            )

    def may(self, table: Table, privilege: str, columns: Sequence[str] = ()) -> bool:
        oid = f"CAST({table.identity} AS oid)"
        each = [
            f"has_column_privilege({oid}, CAST({self.spell.literal(name)} AS text), '{privilege}')" for name in columns
        ]
        return bool(self.value(f"SELECT {all_of(each or [f'has_table_privilege({oid}, {privilege!r})'])}"))

    def can_be_key(self, table: Table, column: Column) -> bool:
        if column.generated or column.name in table.key:
            return not column.generated
        try:
            with self.aside():
                self.query(f"SELECT v FROM (SELECT CAST(NULL AS {column.type})) x(v) WHERE v = v ORDER BY v")
        except RollbackError as error:
            if error.transient:
                raise
            return False
        return True

    def has_store(self) -> bool:
        return store.has_store(self)

    def create_store(self) -> None:
        store.create_store(self)

    def require_store(self) -> None:
        store.require_store(self)

    def make_private(self, saved: str) -> None:
        store.make_private(self, saved)

    def files(self, paths: Sequence[Path]) -> str:
        if any(map(is_parquet, paths)):
            raise RollbackError(Code.BAD_FILE, "Postgres cannot read Parquet files.", "Give CSV files, or a select.")
        layouts = common_layouts(paths)
        place = {name.lower(): f"f{i}" for i, name in enumerate(layouts[0].names)}
        loaded = self.temp(f"SELECT {commas(f'CAST(NULL AS text) AS {name}' for name in place.values())} LIMIT 0")
        for path, layout in zip(paths, layouts, strict=True):
            columns = commas(place[name.lower()] for name in layout.names)
            options = f"FORMAT csv, HEADER, DELIMITER {self.spell.literal(layout.delimiter)}"
            try:
                with self.connection.cursor().copy(
                    f"COPY {loaded} ({columns}) FROM STDIN ({options})".encode()
                ) as copy:
                    for line in csv_records(path, layout):
                        copy.write(line)
            except psycopg.Error as error:
                raise translate(error, self._location) from None
        return f"SELECT {commas(f'{place[name.lower()]} AS {quote(name)}' for name in layouts[0].names)} FROM {loaded}"

    def diagnose(self) -> Finding:
        ((version, role),) = self.query("SELECT current_setting('server_version'), CAST(current_user AS text)")
        return Finding("connection", f"Postgres {version} at {self._location}, as {role}")

    def _send(self, sql: str, *, as_given: bool = False) -> psycopg.Cursor[Any]:
        """Binary results and pipelines need the extended protocol, in which the server takes no second statement.

        `as_given`: the rows come as the connection was made to give them.
        """
        cursor = psycopg.Cursor(self.connection, row_factory=self._given_rows if as_given else tuple_row)
        try:
            with self.connection.pipeline() if as_given else nullcontext():
                return cursor.execute(sql.encode(errors="replace"), binary=not as_given, prepare=False)
        except psycopg.Error as error:
            raise translate(error, self._location) from None
        except BaseException:
            # A task's timeout, raised by a signal. The server would go on with the statement.
            with suppress(psycopg.Error):
                self.connection.cancel_safe(timeout=5)
            self.connection.close()
            raise

    def _configure(self) -> None:
        if not isinstance(self.connection, psycopg.Connection):
            raise RollbackError(
                Code.MISSING_EXTRA,
                "The Postgres hook did not connect through psycopg 3.",
                "Install apache-airflow-providers-postgres 6.3 or later, with SQLAlchemy 2.",
            )
        self.connection.rollback()
        self.connection.autocommit = True
        self._given_rows, self.connection.row_factory = self.connection.row_factory, tuple_row
        seconds = LOCK_TIMEOUT if self.limits.lock_timeout is None else self.limits.lock_timeout
        self._own = _PINNED | {"lock_timeout": str(max(int(seconds * 1000), 1))}
        pins = commas(f"set_config('{name}', '{value}', false)" for name, value in self._own.items())
        ((*_, self._own["statement_timeout"], counts),) = self.query(
            f"SELECT {pins}, current_setting('statement_timeout'), current_setting('track_counts')"
        )
        for wish in _WISHED:
            with suppress(RollbackError):
                self.execute(wish)
        if self.connection.info.server_version < OLDEST_VERSION or counts != "on":
            raise RollbackError(
                Code.UNKNOWN_ENGINE,
                f"{self._location} cannot show which rows a transaction wrote.",
                "Use Postgres 13 or later, with track_counts = on (the default).",
            )
