"""What the shared change and undo need from a connection to a warehouse."""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from airflow_rollback_provider.backends.base import Finding
from airflow_rollback_provider.backends.warehouse.spelling import WarehouseSpelling
from airflow_rollback_provider.backends.warehouse.tables import Relation, WarehouseTable
from airflow_rollback_provider.core.changes import Limits, Listener
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.outside import Window
from airflow_rollback_provider.core.plans import RestorePoint, TablePlan
from airflow_rollback_provider.core.ports import Progress, Source
from airflow_rollback_provider.sql.clock import stopped

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.warehouse.migrations.engine import Definitions
    from airflow_rollback_provider.backends.warehouse.patch import Patch

PATIENCE = 600.0
Rows: TypeAlias = list[tuple[Any, ...]]


class Result(NamedTuple):
    names: list[str]
    rows: Rows

    @property
    def records(self) -> list[dict[str, Any]]:
        return [dict(zip((name.lower() for name in self.names), row, strict=True)) for row in self.rows]


@dataclass(frozen=True)
class Guard:
    """Ends a transaction with the error unless the query gives 0."""

    count: str
    error: RollbackError


class Write(str):
    """A statement that writes a user's table, so that its id goes into the receipt.

    If it writes fewer rows than `least`, another writer was there first, and `short` ends the transaction.
    """

    least = 0
    short: RollbackError


class Replay:
    """A statement's result, as the cursor that a listener is shown."""

    def __init__(self, result: Result, job: str | None, description: Any = None, rowcount: int | None = None) -> None:
        self.sfqid = self.job_id = job
        self.description = description or [(name, *[None] * 6) for name in result.names] or None
        self.rowcount = -1 if rowcount is None else rowcount
        self._rows = iter(result.rows)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return self._rows

    def fetchone(self) -> tuple[Any, ...] | None:
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> Rows:
        return list(islice(self._rows, size))

    def fetchall(self) -> Rows:
        return list(self._rows)


Move: TypeAlias = str | Guard


class Warehouse(ABC):
    """One session, which commits each statement by itself. It is also the `Reader` that checks are given."""

    spell: WarehouseSpelling
    connection: Any
    listener: Listener | None = None
    has_streams = False

    def __init__(self, source: Source, limits: Limits, progress: Progress) -> None:
        self.source = source
        self.limits = limits
        self.progress = progress
        self.jobs: list[str] = []
        self.scratch: list[str] = []
        """Tables in the store that go when the session closes."""
        self.renewals = 0
        self.moments: dict[str, str] = {}
        self._tables: dict[str, WarehouseTable] = {}
        self._prefix = f"_RB_{secrets.token_hex(4).upper()}_"
        self._numbers = count()

    @property
    def dialect(self) -> str:
        return self.spell.dialect

    @property
    def patience(self) -> float:
        return PATIENCE if self.limits.lock_timeout is None else self.limits.lock_timeout

    @property
    @abstractmethod
    def worker(self) -> str:
        """What another process gives to `end` to stop this connection."""

    @abstractmethod
    def end(self, worker: str) -> None:
        """Stop another session's statement and roll back its transaction, where the role may. Never raises."""

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def disconnect(self) -> None:
        """Never raises."""

    @abstractmethod
    def result(self, sql: str) -> Result:
        """Run exactly one statement."""

    @abstractmethod
    def run_users(self, sql: str, written: str | None = None) -> Result:
        """Run one of the user's statements under its time limit, note its id, and show it to the listener.

        `written` is the user's own text, if `sql` was made from it.
        """

    @abstractmethod
    def commit(self, key: str, attempt: str, moves: Sequence[Move]) -> str:
        """Run the moves and insert the marker in one transaction, unless `key` has one. Returns what it holds.

        Raises `OUTCOME_UNKNOWN` if it cannot learn whether it committed. After any other error it has not.
        """

    @abstractmethod
    def relation(self, name: str) -> Relation | None:
        """The table or view that a query means by the name."""

    @abstractmethod
    def describe(self, name: str) -> WarehouseTable:
        """Raises `NO_TABLE`."""

    @abstractmethod
    def require_restorable(self, table: WarehouseTable) -> None:
        """Raise unless we see its true rows, can write them back, and can keep a copy as private as it is."""

    @abstractmethod
    def definitions(self) -> Definitions:
        """For migrations."""

    @abstractmethod
    def create_schema(self) -> None:
        """The store's, unless it exists."""

    @abstractmethod
    def instance(self) -> str: ...

    @abstractmethod
    def diagnose(self) -> Finding: ...

    @abstractmethod
    def load(self, table: WarehouseTable, files: Sequence[str], options: Mapping[str, Any]) -> str:
        """Load files into a scratch table that goes with the session. Returns a query for its rows.

        Its columns are named after those of `table`. No files, or a rejected row, is an error.
        """

    @abstractmethod
    def restore_points(self, tables: Sequence[WarehouseTable], at: float) -> tuple[RestorePoint, ...]: ...

    @abstractmethod
    def revised(self, point: RestorePoint) -> RestorePoint:
        """For a table that may have been dropped or replaced since."""

    @abstractmethod
    def past(self, table: WarehouseTable, alias: str, at: float) -> str:
        """For a FROM clause: the table as it was."""

    @abstractmethod
    def outlast(self, window: Window, *, interrupted: bool) -> None:
        """Wait for what a protected step still has running. If it was `interrupted`, cancel that first."""

    def number(self, table: WarehouseTable, stage: str) -> None:
        """Give the stage's new rows the values that the table would in its one `numbered` or `hidden` column."""
        raise NotImplementedError

    def tag(self, window: Window) -> None:
        """Let `outlast` find what this connection runs from now on."""

    def copy_into(self, statement: str, table: WarehouseTable, stage: str, key: str, emptied: bool) -> list[Move]:
        """Run a COPY INTO on `stage`, with the files that it would load into `table`. Returns what to commit.

        The step may have `emptied` the table, which makes it forget the files that it had loaded.
        """
        raise NotImplementedError

    def loads_again(self, earlier: str, key: str) -> list[str]:
        """What to commit under `key`, with the rows that the step of the marker `earlier` had loaded from files."""
        return []

    def is_transactional(self, table: WarehouseTable) -> bool:
        """Whether a transaction of several statements may write it."""
        return True

    def commit_alone(self, key: str, attempt: str, patch: Patch, first: Sequence[str], then: Sequence[Move]) -> str:
        """Like `commit`, for a table that is not transactional. Only the patch itself is atomic."""
        raise NotImplementedError

    def outcome(self, key: str) -> str | None:
        """Of a `commit_alone` that began, and left no marker."""
        return None

    def estimate(self, statements: Sequence[str]) -> list[int] | None:
        """The bytes that each would read, where those are billed. Raises for one that must not run."""
        return None

    def after_settings(self) -> None:
        """The user's statements may have changed what names mean."""
        self.forget()

    def is_stream(self, name: str) -> bool:
        """Whether DML that reads the name uses up its rows."""
        return False

    def make_private(self, stored: str) -> None:
        """Leave a new table in the store readable by its owner alone."""

    def renew(self) -> None:
        """Start a new session, without this one's temporary tables and settings."""
        self.disconnect()
        self.forget()
        self.renewals += 1
        self.connect()

    def close(self) -> None:
        with suppress(RollbackError):
            self.run([f"DROP TABLE IF EXISTS {self.spell.stored(name)}" for name in self.scratch])
        self.disconnect()

    def sibling(self) -> Warehouse:
        return type(self)(self.source, Limits(), lambda _: None)

    def query(self, sql: str) -> Rows:
        return self.result(sql).rows

    def run(self, statements: Sequence[str]) -> Rows:
        """Run statements in order, in as few round trips as may be. Returns the rows of the last."""
        return [self.query(statement) for statement in statements][-1] if statements else []

    def run_script(self, statements: Sequence[str]) -> None:
        """The user's statements, in place."""
        for statement in statements:
            self.run_users(statement)

    def stopped(self, sql: str) -> str:
        """With a constant for each reading of the clock: the same one, until `moments` is cleared."""

        def constant(call: str) -> str:
            name = "".join(call.split()).upper().removesuffix("()")
            if name not in self.moments:
                self.moments[name] = self.spell.moment(self.value(f"SELECT {call}"))
            return self.moments[name]

        return stopped(sql, self.dialect, constant)

    def value(self, sql: str) -> Any:
        rows = self.query(sql)
        return rows[0][0] if rows else None

    def clock(self) -> float:
        return int(self.value(f"SELECT {self.spell.now_ms}")) / 1000

    def temp_name(self) -> str:
        return self.spell.temp(f"{self._prefix}{next(self._numbers)}")

    def is_temp(self, name: str) -> bool:
        """Whether the catalog lists one of this connection's temporary tables under the name."""
        return name.startswith(self._prefix)

    def define(self, statements: list[str], select: str) -> str:
        """Add the statement that makes a temporary table of the query's rows. Returns the table's name."""
        name = self.temp_name()
        statements.append(self.spell.create_temp(name, f"AS {select}"))
        return name

    def temp(self, select: str) -> str:
        statements: list[str] = []
        name = self.define(statements, select)
        self.run(statements)
        return name

    def table(self, name: str) -> WarehouseTable:
        if name not in self._tables:
            table = self._tables[name] = self.describe(name)
            self._tables[table.address] = table
        return self._tables[name]

    def find(self, name: str) -> WarehouseTable | None:
        try:
            return self.table(name)
        except RollbackError as error:
            if error.code is Code.NO_TABLE:
                return None
            raise

    def find_planned(self, plan: TablePlan) -> WarehouseTable | None:
        table = self.find(quote(plan.database or self.spell.database, plan.schema, plan.name))
        return None if table is None or table.is_view else table

    def forget(self) -> None:
        """The catalog has changed."""
        self._tables.clear()
