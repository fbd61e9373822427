"""Transactions on the ledger's database, its format, and its failures as coded errors."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.ledger.address import Address
from airflow_rollback_provider.ledger.engines import create_engine, lock_chain
from airflow_rollback_provider.ledger.forks import no_fork
from airflow_rollback_provider.ledger.migrations import upgrade
from airflow_rollback_provider.ledger.rows import Row
from airflow_rollback_provider.ledger.schema import ENTRIES, FORMAT, VERSION

T = TypeVar("T")

_RESTORE = "Point the ledger's URL at the right place, or restore the ledger from a backup."
_NOT_A_LEDGER = {"SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_ERROR", "42P01", "42703"}
_BUSY = {"SQLITE_BUSY", "55P03"}


def fetch(connection: sa.Connection, query: sa.Executable) -> list[Row]:
    return [dict(row) for row in connection.execute(query).mappings()]


class Store:
    """The first write creates the ledger. Until then it reads as empty."""

    def __init__(self, address: Address, lock_timeout: float) -> None:
        self._address = address
        self._lock_timeout = lock_timeout
        self._engines: dict[int, sa.Engine] = {}
        self._exists = False
        weakref.finalize(self, _dispose, self._engines)

    def read(self, query: sa.Executable) -> list[Row]:
        def run() -> list[Row]:
            if self._file_is_yet_to_be_made():
                return []
            with self._engine().connect() as connection:
                found = self._format(connection)
                if 0 < found < FORMAT:
                    self._lock_and_migrate(connection)
                    connection.commit()
                return fetch(connection, query) if found else []

        return self._attempt("read", run)

    def write(self, work: Callable[[sa.Connection], T]) -> T:
        """Run `work` under the chain's write lock, and commit."""

        def run() -> T:
            if self._address.path and not self._exists:
                # A new AIRFLOW_HOME, say. More than one missing folder is a typing slip or a missing mount.
                self._address.path.parent.mkdir(exist_ok=True)
            with self._engine().begin() as connection:
                self._lock_and_migrate(connection)
                return work(connection)

        return self._attempt("written", run)

    def close(self) -> None:
        with no_fork():
            _dispose(self._engines)

    def _engine(self) -> sa.Engine:
        """This process's own. One inherited through a fork is left alone: its sockets are the parent's."""
        pid = os.getpid()
        return self._engines.get(pid) or self._engines.setdefault(pid, create_engine(self._address, self._lock_timeout))

    def _file_is_yet_to_be_made(self) -> bool:
        if self._exists or self._address.path is None:
            return False
        try:
            self._address.path.stat()
        except FileNotFoundError:
            return True
        return False

    def _lock_and_migrate(self, connection: sa.Connection) -> None:
        lock_chain(connection, self._lock_timeout)
        if self._format(connection) < FORMAT:
            upgrade(connection)

    def _format(self, connection: sa.Connection) -> int:
        """0 when there is no ledger yet. Asked every time, since a newer release may migrate it at any moment."""
        if not self._exists:
            catalog = sa.inspect(connection)
            if not catalog.has_table(ENTRIES.name) and not catalog.has_table(VERSION.name):
                return 0
        found: list[Any] = list(connection.scalars(sa.select(VERSION.c.version_num)))
        where = f"The ledger at {self._address.location}"
        if len(found) != 1 or not str(found[0]).isdecimal():
            raise RollbackError(Code.LEDGER_FORMAT, f"{where} does not state its format.", _RESTORE)
        if int(found[0]) > FORMAT:
            raise RollbackError(
                Code.LEDGER_FORMAT,
                f"{where} has format {found[0]}, and this release knows formats up to {FORMAT}.",
                "Upgrade airflow-rollback-provider on this machine.",
            )
        self._exists = True
        return int(found[0])

    def _attempt(self, verb: str, run: Callable[[], T]) -> T:
        try:
            with no_fork():
                return run()
        except (SQLAlchemyError, OSError, UnicodeError, OverflowError) as error:
            failure = self._explain(verb, getattr(error, "orig", None) or error)
        # Raised out here, so that the driver's error, which holds the password, is not even its context.
        raise failure from None

    def _explain(self, verb: str, cause: BaseException) -> RollbackError:
        kind = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)
        reason = self._address.masked(str(cause)).strip().partition("\n")[0].rstrip(".")
        where = f"The ledger at {self._address.location}"
        if kind in _NOT_A_LEDGER:
            return RollbackError(Code.LEDGER_FORMAT, f"{where} is damaged, or is not a ledger: {reason}.", _RESTORE)
        if kind in _BUSY:
            reason = f"it was still locked after {self._lock_timeout:g} seconds"
            fix = "Try again, or end the process that holds its lock."
        elif self._address.path:
            fix = "Check that its folder exists, that this user may write the file and the folder, and the disk's room."
        else:
            fix = "Check the server, the URL and its password, and that the role may create and write its tables."
        return RollbackError(Code.LEDGER_UNAVAILABLE, f"{where} cannot be {verb}: {reason}.", fix)


def _dispose(engines: dict[int, sa.Engine]) -> None:
    if engine := engines.get(os.getpid()):
        engine.dispose()
