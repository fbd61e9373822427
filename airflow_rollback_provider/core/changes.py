"""What a step is asked to do."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Migration, MigrationPart
from airflow_rollback_provider.core.plans import UndoPlan

Parameters: TypeAlias = Mapping[str, Any] | Sequence[Any] | None
Listener: TypeAlias = Callable[[str, Any], None]
"""Given each of the user's statements as it has run, with the driver's cursor. A retried transaction repeats them."""

BACKFILL_MODES = ("replace", "append", "merge")
LONGEST_PAUSE = 86_400


def one_of(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        allowed = ", ".join(map(repr, choices))
        raise RollbackError(Code.BAD_ARGUMENT, f"{name} cannot be {value!r}.", f"Use one of {allowed}.")


def column_names(value: str | Sequence[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())


@dataclass(frozen=True)
class Slice:
    """The rows of a table that a step may write. A row must be inside it both before and after the write.

    :param where: a SQL condition on the table's columns; the whole table without one.
    :param key: the columns that identify a row; the primary key by default.
    :param volatile: columns that triggers rewrite, which an undo does not compare.
    :param parameters: values for the placeholders in `where`.
    """

    table: str
    where: str | None = None
    key: str | Sequence[str] | None = None
    volatile: str | Sequence[str] = ()
    parameters: Parameters = None


@dataclass(frozen=True)
class SqlChange:
    """Any DML. `writes` is a fence; without it the slices are inferred."""

    sql: str | Sequence[str]
    writes: Sequence[Slice] = ()
    parameters: Parameters = None


@dataclass(frozen=True)
class Batches:
    """Arrow data, which `take` returns: a table, a reader, or an iterable of batches. The ledger has none of it."""

    take: Callable[[], Any] = field(repr=False)


def is_arrow(source: object) -> bool:
    """Whether a backfill's source is data, or a function that returns data, and not the names of files."""
    names = source if isinstance(source, list | tuple) else [source]
    return source is not None and not all(isinstance(name, str | os.PathLike) for name in names)


@dataclass(frozen=True)
class Backfill:
    """Load the rows of `select`, or of `source`, into `into`. That names files, or on a lake may be Arrow data.

    `writes` lists what cascades and triggers may write besides. `load_options` tell a warehouse how to read the files.
    """

    into: Slice
    select: str | None
    mode: str
    allow_empty: bool = False
    writes: Sequence[Slice] = ()
    parameters: Parameters = None
    source: str | Sequence[str] | Batches | None = None
    load_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        one_of("mode", self.mode, BACKFILL_MODES)
        if (self.select is None) == (self.source is None):
            raise RollbackError(Code.BAD_ARGUMENT, "A backfill needs one source of rows.", "Give select or source.")
        if is_arrow(source := self.source) and not isinstance(source, Batches):
            object.__setattr__(self, "source", Batches(source if callable(source) else lambda: source))

    @property
    def files(self) -> str | Sequence[str]:
        if isinstance(self.source, Batches):
            raise RollbackError(
                Code.BAD_ARGUMENT, "Only Delta and Iceberg load Arrow data.", "Give source= the names of files."
            )
        return self.source or ()


@dataclass(frozen=True)
class Limits:
    """Times are in seconds. `lock_timeout` bounds each wait for a lock, a slice or a DuckDB file.

    `max_bytes` is the most that BigQuery may bill for any one job.
    """

    max_rows: int | None = None
    lock_timeout: float | None = None
    statement_timeout: float | None = None
    max_bytes: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and (not isinstance(value, int | float) or not value >= 0):
                raise RollbackError(Code.BAD_ARGUMENT, f"{name} cannot be {value!r}.", "Give a number, 0 or more.")


@dataclass(frozen=True)
class Batch:
    """Commit a change one range of the column `by` at a time: `size` rows, then `pause` seconds."""

    by: str
    size: int
    pause: float = 0

    def __post_init__(self) -> None:
        if not isinstance(self.by, str) or not self.by.strip():
            raise RollbackError(Code.BAD_ARGUMENT, f"A batch cannot go by {self.by!r}.", "Name one column.")
        if type(self.size) is not int or not 0 < self.size < 1 << 62:
            raise RollbackError(
                Code.BAD_ARGUMENT, f"A batch's size cannot be {self.size!r}.", "Give a whole number of rows, 1 or more."
            )
        if type(self.pause) not in (int, float) or not 0 <= self.pause <= LONGEST_PAUSE:
            raise RollbackError(
                Code.BAD_ARGUMENT, f"A batch's pause cannot be {self.pause!r}.", f"Give 0 to {LONGEST_PAUSE:,} seconds."
            )


@dataclass(frozen=True)
class BatchPart:
    """One transaction of the batched step `step`. The first has no `ranges`, and marks them out.

    :param ranges: the plan of that first one.
    :param written: how many rows the earlier batches changed.
    """

    step: str
    change: SqlChange | Backfill
    batch: Batch
    ranges: UndoPlan | None = None
    number: int = 0
    written: int = 0


Change: TypeAlias = SqlChange | Backfill | MigrationPart | BatchPart
"""What a back end applies in one step."""


@dataclass(frozen=True)
class Target:
    """A database, named by a URL or by an Airflow connection. `hook_params` are kept in the ledger."""

    url: str | None = field(default=None, repr=False)
    conn_id: str | None = None
    hook_params: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Step:
    """One change in a saga. `name` is unique there: a second run under the same name changes nothing."""

    name: str
    target: Target
    change: Change | Migration
    checks: Sequence[Check] = ()
    pre_checks: Sequence[Check] = ()
    limits: Limits = Limits()
    asked: SqlChange | Backfill | Migration | None = None
    """The whole change, when `change` is a part of one."""
    listener: Listener | None = None
    batch: Batch | None = None
    sole_writer: bool = False
    """Counts only where a warehouse cannot tell the change's writes from others'."""
    consequences: Sequence[str] = ()
    """The classes that its author declares, beside those of its SQL."""
    made_from: Any = None
    """Plain data that stands for `change` in an approval, where the text of that differs from one try to the next."""
    vet: Callable[[UndoPlan], None] | None = None
    """Sees what it wrote before the commit, and stops that by raising."""
