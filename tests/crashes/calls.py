"""Counts a worker's calls to the ledger, the target and the outside world, and makes one of them go wrong.

It patches classes for good, so it is only for a process that is about to end.
"""

from __future__ import annotations

import os
import re
import signal
import socket
import sqlite3
import threading
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import duckdb
from psycopg.pq import TransactionStatus
from sqlalchemy.engine.default import DefaultDialect

from airflow_rollback_provider.backends.duckdb.errors import translate
from airflow_rollback_provider.backends.duckdb.session import DuckDBSession
from airflow_rollback_provider.backends.postgres.session import PostgresSession
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.ledger.presence import Lock
from airflow_rollback_provider.ledger.store import Store

_LEAVES_NOTHING = re.compile(r"\s*(SELECT|WITH|SET|RESET|SHOW|BEGIN|ROLLBACK|DESCRIBE)\b", re.IGNORECASE)
_MADE_UP = re.compile(r"[\w-]*(_rb_|\d|[a-f]{8})[\w-]*")


class Harm(StrEnum):
    KILL = "SIGKILL"
    CUT = "a broken connection"
    """Before a commit, that is lost; after it, its reply. A database in a file reports an I/O error instead."""
    RESTART = "a Postgres restart"
    FREEZE = "a freeze"
    """The worker stands still while its saga is recovered, and then goes on."""


@dataclass(frozen=True)
class Call:
    """`durable`: it can change what outlives the process."""

    to: str
    what: str
    durable: bool = False
    commits: bool = False


@dataclass(frozen=True)
class Fault:
    harm: Harm
    number: int
    call: Call
    after: bool

    def __str__(self) -> str:
        when = "after" if self.after else "before"
        return f"{self.harm} {when} call {self.number} ({self.call.to}: {self.call.what})"


class Tap:
    """`tell` is called as the fault strikes, and returns once the test has done its part."""

    def __init__(self, fault: Fault | None, tell: Callable[[], None]) -> None:
        self.calls: list[Call] = []
        self._fault, self._tell = fault, tell
        self._action = ""
        self._in_transaction = False

    def through(self, call: Call, work: Callable[[], Any], cut: Callable[[], None] | None = None) -> Any:
        if threading.current_thread() is not threading.main_thread():
            return work()
        fault = self._fault if self._fault and self._fault.number == len(self.calls) else None
        self.calls.append(call)
        if fault and not fault.after:
            self._strike(fault, cut)
        try:
            return work()
        finally:
            if fault and fault.after:
                self._strike(fault, cut)

    def outside(self, what: str, work: Callable[[], Any]) -> Any:
        return self.through(Call("outside", what, durable=True), work)

    def install(self) -> None:
        self._wrap(Ledger, "append", self._append)
        self._wrap(Store, "read", lambda *_: (Call("ledger", "read"),))
        self._wrap(DefaultDialect, "do_commit", self._ledger_commit)
        self._wrap(Lock, "take", lambda *_: (Call("ledger", "lock"),))
        for kind in Lock.__subclasses__():
            self._wrap(kind, "release", lambda *_: (Call("ledger", "unlock"),))
        self._wrap(PostgresSession, "_send", self._postgres)
        self._wrap(DuckDBSession, "query", self._duckdb)
        self._wrap(DuckDBSession, "run_users", self._duckdb)
        for session in (PostgresSession, DuckDBSession):
            self._wrap(session, "close", lambda *_: (Call("target", "close"),))

    def _strike(self, fault: Fault, cut: Callable[[], None] | None) -> None:
        self._tell()
        if fault.harm is Harm.KILL:
            os.kill(os.getpid(), signal.SIGKILL)
        if fault.harm is Harm.CUT:
            cut()

    def _wrap(self, owner: type, name: str, describe: Callable[..., tuple[Any, ...]]) -> None:
        original = getattr(owner, name)

        def wrapped(*arguments: Any, **options: Any) -> Any:
            call, *cut = describe(*arguments)
            return self.through(call, lambda: original(*arguments, **options), *cut)

        setattr(owner, name, wrapped)

    def _append(self, _ledger: Ledger, draft: Any, *_: Any) -> tuple[Any, ...]:
        self._action = f"{draft.action} {draft.arguments.get('step', '')}".strip()
        return (Call("ledger", f"append {self._action}"),)

    def _ledger_commit(self, _dialect: Any, pooled: Any) -> tuple[Any, ...]:
        def cut() -> None:
            if isinstance(connection := pooled.driver_connection, sqlite3.Connection):
                raise sqlite3.OperationalError("disk I/O error")
            _sever(connection)
            connection.execute("COMMIT")

        return Call("ledger", f"commit {self._action}", durable=True, commits=True), cut

    def _postgres(self, session: PostgresSession, sql: str) -> tuple[Any, ...]:
        def cut() -> None:
            _sever(session.connection)
            session.execute("COMMIT")

        return self._statement(sql, session.connection.info.transaction_status is not TransactionStatus.IDLE), cut

    def _duckdb(self, _session: DuckDBSession, sql: str) -> tuple[Any, ...]:
        def cut() -> None:
            raise translate(duckdb.IOException("IO Error: Could not fsync file"))

        call = self._statement(sql, self._in_transaction)
        self._in_transaction = sql == "BEGIN" or (self._in_transaction and sql not in ("COMMIT", "ROLLBACK"))
        return call, cut

    def _statement(self, sql: str, in_transaction: bool) -> Call:
        if sql == "COMMIT":
            return Call("target", f"COMMIT following {self._action or 'no entry'}", durable=True, commits=True)
        what = _MADE_UP.sub("#", " ".join(sql.split()))[:48]
        return Call("target", what, durable=not in_transaction and not _LEAVES_NOTHING.match(sql))


def _sever(connection: Any) -> None:
    """The driver then meets a dead socket, and raises what it would for a lost reply."""
    with socket.socket(fileno=os.dup(connection.fileno())) as line:
        line.shutdown(socket.SHUT_RDWR)
