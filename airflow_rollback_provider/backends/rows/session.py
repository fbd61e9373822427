"""What the shared change and undo need from a connection to an engine."""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from airflow_rollback_provider.backends.base import Finding
from airflow_rollback_provider.backends.rows.rules import Rules
from airflow_rollback_provider.backends.rows.spelling import Spelling
from airflow_rollback_provider.core.changes import Limits, Listener
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import TablePlan
from airflow_rollback_provider.core.ports import Progress
from airflow_rollback_provider.core.tables import Column, Table
from airflow_rollback_provider.sql import Statement


class Contention(RollbackError):
    """Another transaction got in the way. The same work may be tried again."""

    def __init__(self) -> None:
        super().__init__(
            Code.LOCKED, "Other transactions kept writing the same rows.", "Try again when the table is less busy."
        )


class Violation(RollbackError):
    """A constraint refused a write."""


class LockTimeout(RollbackError):
    """The wait for one of the engine's own locks ran out."""


class Depended(RollbackError):
    """An object cannot be dropped or altered, because another depends on it."""


class Unconvertible(RollbackError):
    """A value does not fit a type."""


class Beyond(Exception):
    """Rows were written that were not being watched. `emptied` are relations that were truncated."""

    def __init__(self, tables: Sequence[Table], emptied: Sequence[Located] = ()) -> None:
        self.tables = tables
        self.emptied = emptied

    @property
    def labels(self) -> list[str]:
        return [table.label for table in self.tables]


class Located(NamedTuple):
    """The table that a name leads to. A partition is the part `where` of its root table."""

    table: Table
    where: str | None
    relation: str


@dataclass
class Scope:
    """The rows of one table that are watched while a change runs.

    :param where: the slice; `None` for the whole table.
    :param replaced: the first slice declared on the table, which a backfill replaces.
    :param adds_only: no existing row is expected to change, so none is copied.
    :param whole: copy the whole table, although the slice is narrower.
    :param emptied: the table, or partitions of it, that the change truncates.
    :param within: a batch's range, to which its statements are confined.
    :param assigned: the columns that the statements may change in a row that stays; `None` for any.
    """

    table: Table
    where: str | None = None
    key: tuple[str, ...] = ()
    volatile: tuple[str, ...] = ()
    declared: bool = False
    direct: bool = True
    replaced: str | None = None
    adds_only: bool = False
    whole: bool = False
    emptied: tuple[str, ...] = ()
    within: str | None = None
    assigned: frozenset[str] | None = None

    @property
    def copied(self) -> str | None:
        """The condition for the rows that are copied beforehand."""
        return None if self.whole else "FALSE" if self.adds_only else self.where

    @property
    def is_all_copied(self) -> bool:
        return self.copied != "FALSE" and self.within is None

    @property
    def inside(self) -> str:
        """A column for a scan, which says whether the row is in the slice."""
        return f"(({self.where or 'TRUE'}) IS TRUE) AS inside"

    @contextmanager
    def hinting(self) -> Iterator[None]:
        """An inferred condition may fail on rows that its statement never tests. Then the whole table is watched."""
        try:
            yield
        except RollbackError as error:
            if self.declared or self.where is None or error.transient:
                raise
            self.where = None
            raise Beyond([self.table]) from None


class Changes(NamedTuple):
    """Temporary tables with the row versions that a change removed and made. Both have the column `inside`.

    :param swept: no row that was in the slice is still there unchanged.
    """

    scope: Scope
    gone: str
    new: str
    swept: bool


class Recorder(ABC):
    """Watches scopes through one transaction, and proves that nothing else was written."""

    @abstractmethod
    def run(self, statement: Statement) -> None: ...

    @abstractmethod
    def finish(self) -> list[Changes]:
        """Raises `Beyond` when it cannot account for every write."""

    def sequences(self) -> dict[str, int]:
        """Where the sequences stood that the change set back."""
        return {}


class Session(ABC):
    """One connection. It is also the `Reader` that checks are given."""

    spell: Spelling
    counts_writes: bool
    """The engine can say afterwards which tables a transaction wrote."""
    keys_see_old_rows: bool
    """A foreign key still counts rows that this transaction has deleted."""
    has_savepoints: bool
    connection: Any
    listener: Listener | None = None

    def __init__(self, limits: Limits, progress: Progress) -> None:
        self.limits = limits
        self.progress = progress
        self._prefix = f"_rb_{secrets.token_hex(3)}_"
        self._numbers = count()

    @property
    def dialect(self) -> str:
        return self.spell.dialect

    @abstractmethod
    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Run exactly one statement."""

    @abstractmethod
    def run_users(self, sql: str) -> None:
        """Run one of the user's statements, under its time limit, and show it to the listener."""

    @abstractmethod
    def restore_settings(self, settings: Mapping[str, str]) -> None:
        """After the user's statements, which may have set any of them."""

    @abstractmethod
    def forget(self) -> None:
        """The catalog has changed."""

    @abstractmethod
    def begin(self, tables: Sequence[Table] = (), emptied: Sequence[str] = (), *, fenced: bool = False) -> None:
        """Begin a transaction in which only our own writes to the tables are seen. `fenced` keeps other writers out."""

    @abstractmethod
    def commit(self) -> None:
        """Raises `OUTCOME_UNKNOWN` when the connection is lost on the way."""

    @abstractmethod
    def rollback(self) -> None:
        """Never raises."""

    @abstractmethod
    def aside(self) -> AbstractContextManager[None]:
        """Work in the open transaction that is discarded afterwards, where the engine can."""

    @abstractmethod
    def holding(self, slices: Sequence[tuple[Table, str | None]]) -> AbstractContextManager[None]:
        """Wait until no other saga is writing the slices, and keep them out. Taken before the transaction."""

    @abstractmethod
    def table(self, name: str) -> Table: ...

    @abstractmethod
    def column_names(self, select: str) -> list[str]:
        """Those of a query's result, without running it."""

    @abstractmethod
    def rules(self, table: Table) -> Rules: ...

    @abstractmethod
    def settings(self) -> dict[str, str]:
        """Those that decide what a condition means, and how a value is written as text."""

    @abstractmethod
    def recorder(self, scopes: Sequence[Scope]) -> Recorder: ...

    @abstractmethod
    def has_store(self) -> bool: ...

    @abstractmethod
    def create_store(self) -> None:
        """In the open transaction, make the markers and the target's id unless they exist."""

    @abstractmethod
    def require_store(self) -> None:
        """Raise unless rows can be saved."""

    @abstractmethod
    def files(self, paths: Sequence[Path]) -> str:
        """In the open transaction, a query for the rows of local files."""

    @abstractmethod
    def diagnose(self) -> Finding: ...

    def locate(self, name: str) -> Located:
        table = self.table(name)
        return Located(table, None, table.sql)

    def written_tables(self, names: Sequence[str]) -> list[Table]:
        """The tables that `Spelling.unexplained_writes` named. Raises if one cannot be watched."""
        return [self.table(name) for name in names]

    def renamed(self, identity: int) -> str | None:
        """The present name of the table with that identity."""
        return None

    def reached_from(self, tables: Sequence[Table]) -> list[Table]:
        """Tables that triggers on these may write, where the engine cannot tell afterwards."""
        return []

    def require_watchable(self, table: Table) -> None:
        """Raise unless every write to the table can be seen."""

    def require_all_rows(self, table: Table) -> None:
        """Raise if some of its rows are hidden from this role."""

    def tentatively(self) -> AbstractContextManager[None]:
        """Work in the open transaction that is discarded if it raises, where the engine can."""
        return nullcontext()

    def may(self, table: Table, privilege: str, columns: Sequence[str] = ()) -> bool:
        return True

    def can_be_key(self, table: Table, column: Column) -> bool:
        return not column.generated

    def require_undoable(self, change: Changes, plan: TablePlan) -> None:
        """Raise if the engine could not run the reverse of the change, and has no savepoints in which to try."""

    def require_unraced(self, table: Table, rows: str) -> None:
        """Raise `Contention` if one of the rows, which we deleted, was meanwhile edited unnoticed by the engine."""

    def make_private(self, saved: str) -> None:
        """Leave a new table of saved rows readable by its owner alone."""

    def close(self) -> None:
        self.connection.close()

    def execute(self, statements: str | Iterable[str]) -> None:
        for statement in [statements] if isinstance(statements, str) else statements:
            self.query(statement)

    def value(self, sql: str) -> Any:
        rows = self.query(sql)
        return rows[0][0] if rows else None

    def count(self, rows: str, where: str = "TRUE") -> int:
        return int(self.value(f"SELECT count(*) FROM {rows} x WHERE {where}"))

    def clock(self) -> float:
        """When the transaction began, by the engine's clock."""
        return float(self.value("SELECT CAST(extract(epoch FROM current_timestamp) AS float8)"))

    def temp_name(self) -> str:
        return self.spell.temp(f"{self._prefix}{next(self._numbers)}")

    def temp(self, select: str) -> str:
        name = self.temp_name()
        self.execute(self.spell.create_temp(name, select))
        return name

    def find(self, name: str) -> Table | None:
        try:
            return self.table(name)
        except RollbackError as error:
            if error.code is Code.NO_TABLE:
                return None
            raise

    @contextmanager
    def transaction(
        self, tables: Sequence[Table] = (), emptied: Sequence[str] = (), *, fenced: bool = False
    ) -> Iterator[None]:
        """Rolled back at the end, unless it was committed."""
        try:
            self.begin(tables, emptied, fenced=fenced)
            yield
        finally:
            self.rollback()
