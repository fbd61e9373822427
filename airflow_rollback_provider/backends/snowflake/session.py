"""One session on Snowflake."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from snowflake.connector import errors

from airflow_rollback_provider.backends.base import Finding
from airflow_rollback_provider.backends.snowflake import catalog, history, load_record, loading, numbering, stragglers
from airflow_rollback_provider.backends.snowflake.errors import translate, unreachable
from airflow_rollback_provider.backends.snowflake.schema import SnowflakeDefinitions
from airflow_rollback_provider.backends.snowflake.spelling import SnowflakeSpelling, display
from airflow_rollback_provider.backends.warehouse import store
from airflow_rollback_provider.backends.warehouse.errors import Lost
from airflow_rollback_provider.backends.warehouse.session import Guard, Move, Replay, Result, Warehouse, Write
from airflow_rollback_provider.backends.warehouse.tables import Relation, WarehouseTable
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote, split_name
from airflow_rollback_provider.core.outside import Window
from airflow_rollback_provider.core.plans import RestorePoint
from airflow_rollback_provider.core.ports import Progress, Source

STORE = "_ROLLBACK"
_ABORT_ON_ERROR = "TRANSACTION_ABORT_ON_ERROR"


class SnowflakeSession(Warehouse):
    """A server that is not `complete` only stands in for Snowflake, and has no grants, streams or other sessions."""

    spell: SnowflakeSpelling
    complete: bool
    schema: str

    def __init__(self, source: Source, limits: Limits, progress: Progress) -> None:
        super().__init__(source, limits, progress)
        self._vetted: set[str] = set()
        self.connect()

    @property
    def worker(self) -> str:
        return str(self.connection.session_id or "") if self.complete else ""

    def connect(self) -> None:
        try:
            self.connection = self.source.connect()
        except RollbackError:
            raise
        except Exception as error:
            raise unreachable(error, self.source.location) from None
        try:
            self._set_up()
        except BaseException:
            self.disconnect()
            raise

    def disconnect(self) -> None:
        """Snowflake rolls back the transaction of a session that ends."""
        with suppress(Exception):
            self.connection.close(retry=False)

    def end(self, worker: str) -> None:
        if self.complete and worker.isdecimal():
            with suppress(RollbackError):
                self.query(f"SELECT SYSTEM$ABORT_SESSION({worker})")
            with suppress(RollbackError):
                self.query(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({worker})")
                for transaction in self.result("SHOW TRANSACTIONS").records:
                    if str(transaction["session"]) == worker:
                        self.query(f"SELECT SYSTEM$ABORT_TRANSACTION({int(transaction['id'])})")

    def result(self, sql: str) -> Result:
        with self._cursor(sql) as cursor:
            return _read(cursor)

    def run_users(self, sql: str, written: str | None = None) -> Result:
        with self._cursor(sql, self.limits.statement_timeout, noted=True) as cursor:
            copies = sql.lstrip()[:4].upper() == "COPY"
            found = _read(cursor) if copies or self.listener else Result([], [])
            if self.listener:
                self.listener(written or sql, Replay(found, cursor.sfqid, cursor.description, cursor.rowcount))
            return found

    def rolled_back(self, sql: str) -> Result:
        """Run a statement, and keep nothing of it."""
        with self.transaction():
            return self.result(sql)

    def kept_result(self, sql: str) -> str:
        """Run a query, and return a relation of its rows, which stay on the server."""
        with self._cursor(sql) as cursor:
            return f"TABLE(RESULT_SCAN({self.spell.literal(cursor.sfqid)}))"

    def number(self, table: WarehouseTable, stage: str) -> None:
        numbering.number(self, table, stage)

    def commit(self, key: str, attempt: str, moves: Sequence[Move]) -> str:
        """Keys are not enforced, so markers are written in turn: updating the target's row locks out the others."""
        spell, written = self.spell, len(self.jobs)
        with self.transaction():
            for move in moves:
                if not isinstance(move, Guard):
                    with self._cursor(move, noted=isinstance(move, Write)) as cursor:
                        if isinstance(move, Write) and (cursor.rowcount or 0) < move.least:
                            del self.jobs[written:]
                            raise move.short
                elif self.value(move.count):
                    del self.jobs[written:]
                    raise move.error
            self.query(f"UPDATE {spell.stored('target')} SET turn = turn + 1")
            if self._is_marked(key):
                del self.jobs[written:]
                return self._outcome(key)
            self.query(store.marker_insert(spell, key, spell.literal(attempt)))
            try:
                with self._cursor("COMMIT", noted=True):
                    pass
            except RollbackError:
                return self._outcome(key)
        # A COMMIT also succeeds when someone has aborted its transaction.
        return self._confirmed(key)

    def relation(self, name: str) -> Relation | None:
        return catalog.relation(self, name)

    def describe(self, name: str) -> WarehouseTable:
        table = catalog.describe(self, name)
        if not self.schema:
            self._use(table.schema if not table.away else "PUBLIC")
        return table

    def require_restorable(self, table: WarehouseTable) -> None:
        if table.address not in self._vetted:
            catalog.require_restorable(self, table)
            self._vetted.add(table.address)

    def forget(self) -> None:
        super().forget()
        self._vetted.clear()

    def is_stream(self, name: str) -> bool:
        database, schema, stream = catalog.whole_name(self, name)
        places = dict.fromkeys([schema, *["PUBLIC"] * (len(split_name(name)) == 1)])
        return self.complete and any(catalog.show(self, "STREAMS", database, place, stream) for place in places)

    def after_settings(self) -> None:
        super().after_settings()
        ((database, schema),) = self.query("SELECT CURRENT_DATABASE(), CURRENT_SCHEMA()")
        self.schema = schema or ""
        if database != self.spell.database:
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"The SQL leaves {display(self.spell.database)}, the database in which its undo is kept.",
                "Name the other database on the connection, or write it into the tables' names.",
            )

    def definitions(self) -> SnowflakeDefinitions:
        return SnowflakeDefinitions(self)

    def create_schema(self) -> None:
        """Creating a schema needs a privilege even if it exists, and makes it the session's own."""
        spell = self.spell
        pattern = spell.literal(spell.store.replace("\\", "_"))
        found = self.result(f"SHOW SCHEMAS LIKE {pattern} IN DATABASE {quote(spell.database)}").records
        if all(record["name"] != spell.store for record in found):
            self.query(f"CREATE SCHEMA IF NOT EXISTS {quote(spell.database, spell.store)}")
            self._use(self.schema or spell.store)

    def make_private(self, stored: str) -> None:
        """Future grants on the database or the schema have given it to others."""
        grants = self.result(f"SHOW GRANTS ON TABLE {stored}").records if self.complete else []
        owners = {grant["grantee_name"] for grant in grants if grant["privilege"] == "OWNERSHIP"}
        others = {
            (grant["granted_to"], grant["grantee_name"]) for grant in grants if grant["grantee_name"] not in owners
        }
        for kind, name in sorted(others):
            grantee = quote(name) if kind == "ROLE" else quote(*map(self.spell.fold, split_name(name)))
            try:
                self.query(f"REVOKE ALL PRIVILEGES ON TABLE {stored} FROM {kind.replace('_', ' ')} {grantee}")
            except RollbackError as error:
                if error.transient:
                    raise
        if others and any(
            grant["grantee_name"] not in owners for grant in self.result(f"SHOW GRANTS ON TABLE {stored}").records
        ):
            raise RollbackError(
                Code.NO_PRIVILEGE,
                "A future grant lets other roles read the saved rows, and this role may not revoke it.",
                f"Give the schema {self.spell.store} a future grant of its own, to this role: it overrides the "
                "database's.",
            )

    def instance(self) -> str:
        account = self.value("SELECT CURRENT_ACCOUNT()") if self.complete else ""
        return f"{account}:{self.spell.database}"

    def diagnose(self) -> Finding:
        role = f", as {self.value('SELECT CURRENT_ROLE()')}" if self.complete else " (a stand-in)"
        return Finding("database", f"Snowflake, {display(self.spell.database)}{role}")

    def load(self, table: WarehouseTable, files: Sequence[str], options: Mapping[str, Any]) -> str:
        return loading.load(self, table, files, options)

    def copy_into(self, statement: str, table: WarehouseTable, stage: str, key: str, emptied: bool) -> list[Move]:
        return loading.copy_into(self, statement, table, stage, key, emptied)

    def loads_again(self, earlier: str, key: str) -> list[str]:
        return load_record.carry_over(self, earlier, key)

    def restore_points(self, tables: Sequence[WarehouseTable], at: float) -> tuple[RestorePoint, ...]:
        return history.restore_points(self, tables, at)

    def revised(self, point: RestorePoint) -> RestorePoint:
        return history.revised(self, point)

    def past(self, table: WarehouseTable, alias: str, at: float) -> str:
        return f"{table.sql} {history.as_of(at)} AS {alias}"

    def tag(self, window: Window) -> None:
        if self.complete:
            self.query(f"ALTER SESSION SET QUERY_TAG = {self.spell.literal(stragglers.query_tag(window))}")

    def outlast(self, window: Window, *, interrupted: bool) -> None:
        stragglers.outlast(self, window, interrupted)

    def _set_up(self) -> None:
        known = {row[0]: str(row[1]).lower() for row in self.query("SHOW PARAMETERS")}
        ((database, schema),) = self.query("SELECT CURRENT_DATABASE(), CURRENT_SCHEMA()")
        if not database:
            raise RollbackError(
                Code.NO_CONNECTION,
                "The Snowflake connection has no database that its role may use, so the undo has no place.",
                "Name one on the connection.",
            )
        self.complete, self.schema = _ABORT_ON_ERROR in known, schema or ""
        spell = self.spell = SnowflakeSpelling(database, STORE)
        self.has_streams = spell.collates = self.complete
        spell.emulated = not self.complete
        spell.one_case = known.get("QUOTED_IDENTIFIERS_IGNORE_CASE") == "true"
        spell.store = spell.fold(split_name(self.source.options.get("store") or STORE)[-1])
        spell.settings = [
            *[f"ALTER SESSION SET AUTOCOMMIT = TRUE, {_ABORT_ON_ERROR} = TRUE"] * self.complete,
            f"USE SCHEMA {quote(database, spell.store)}",
        ]
        if self.complete:
            self.query(f"ALTER SESSION SET AUTOCOMMIT = TRUE, LOCK_TIMEOUT = {math.ceil(self.patience)}")
        else:
            self.query("ALTER SESSION SET AUTOCOMMIT = TRUE")

    def _use(self, schema: str) -> None:
        """Temporary tables need a schema."""
        self.query(f"USE SCHEMA {quote(self.spell.database, schema)}")
        self.schema = schema

    @contextmanager
    def _cursor(self, sql: str, timeout: float | None = None, *, noted: bool = False) -> Iterator[Any]:
        """The connector repeats a request under the same id, which Snowflake runs once."""
        try:
            with closing(self.connection.cursor()) as cursor:
                self._execute(cursor, sql, math.ceil(timeout) if timeout else None)
                self.jobs += [cursor.sfqid] if noted and cursor.sfqid else []
                yield cursor
        except errors.Error as error:
            raise translate(error) from None

    def _execute(self, cursor: Any, sql: str, timeout: int | None) -> None:
        """Only so many statements may wait for one lock. One more is turned away, having done nothing."""
        deadline = time.monotonic() + self.patience
        while True:
            try:
                cursor.execute(sql, timeout=timeout)
                return
            except errors.Error as error:
                if "number of waiters" not in (error.msg or "") or time.monotonic() >= deadline:
                    raise
                time.sleep(random.uniform(0.2, 2))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Rolled back at the end, unless it was committed. A failed statement alone would leave it open."""
        self.query("BEGIN")
        renewals = self.renewals
        try:
            yield
        finally:
            if self.renewals == renewals:
                try:
                    self.query("ROLLBACK")
                except RollbackError:
                    self._abandon()

    def _abandon(self) -> None:
        """A session that we cannot reach would keep its locks for hours."""
        worker = self.worker
        with suppress(RollbackError):
            self.renew()
            self.end(worker)

    def _is_marked(self, key: str) -> bool:
        """A query may miss what another session has just committed. DML, which takes the table's lock, does not."""
        touch = f"UPDATE {self.spell.stored('marker')} SET seen = seen WHERE name = {self.spell.literal(key)}"
        with self._cursor(touch) as cursor:
            return bool(cursor.rowcount)

    def _confirmed(self, key: str) -> str:
        with suppress(RollbackError):
            if winner := store.read_marker(self, key):
                return winner
        return self._outcome(key)

    def _outcome(self, key: str) -> str:
        """When it is not clear what the marker holds. Once we have the turn, the transaction that had it has ended."""
        self._abandon()
        try:
            self.query(f"UPDATE {self.spell.stored('target')} SET turn = turn + 1")
            if (winner := store.read_marker(self, key)) is None and self._is_marked(key):
                self.renew()  # a new session sees all that has committed
                winner = store.read_marker(self, key)
        except RollbackError:
            raise RollbackError(
                Code.OUTCOME_UNKNOWN,
                "The connection was lost during the commit.",
                "Try again, or undo: its marker tells whether it took effect.",
            ) from None
        if winner is None:
            raise Lost(Code.UNREACHABLE, "The commit failed, and nothing was changed.", "Try again.")
        return winner


def _read(cursor: Any) -> Result:
    return Result([column.name for column in cursor.description or ()], cursor.fetchall())
