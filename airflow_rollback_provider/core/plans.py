"""Undo plans. They are stored in the ledger, and hold no row value."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_rollback_provider.core.lakes import LakePoint
from airflow_rollback_provider.core.migrations import SchemaPlan
from airflow_rollback_provider.core.names import display, quote, split_name
from airflow_rollback_provider.core.tables import Column

PLAN_VERSION = 1
STRETCH = 1 << 40
"""How many row numbers each batch has in the saved rows that it shares."""


@dataclass(frozen=True)
class TablePlan:
    """What one step did to one table, and where the rows that undo it are saved.

    :param where: the slice that holds every changed row; `None` for the whole table.
    :param key: empty when rows are compared as a multiset.
    :param stamped: the columns that a trigger sets to the current time.
    :param changed: the columns in which some updated row differs.
    :param lost: the columns that a migration dropped or retyped. A row deleted since does not need their values.
    :param direct: false when only a cascade or a trigger wrote here.
    :param partitions: the identities of those that it inserted into.
    :param saved: the table in `_rollback`; `None` when no row changed.
    :param share: the number of its batch, when that table holds other batches' rows too.
    :param census: buckets in the tally of the slice's other keys; 0 when there is no tally.
    :param census_where: the slice that was tallied.
    :param inverted: read the saved rows with before and after swapped.
    :param unsure: saved rows whose `rest` is -1 are conflicts, even if nobody has touched them since.
    :param database: only if it is not the connection's own.
    """

    schema: str
    name: str
    label: str
    where: str | None = None
    identity: int | None = None
    columns: tuple[Column, ...] = ()
    key: tuple[str, ...] = ()
    volatile: tuple[str, ...] = ()
    stamped: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()
    declared: bool = False
    direct: bool = True
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    partitions: tuple[int, ...] = ()
    saved: str | None = None
    share: int = 0
    digest: str = ""
    census: int = 0
    census_where: str | None = None
    inverted: bool = False
    unsure: bool = False
    database: str | None = None

    @property
    def sql(self) -> str:
        return quote(*filter(None, [self.database]), self.schema, self.name)

    @property
    def rows(self) -> int:
        return self.inserted + self.updated + self.deleted

    @property
    def inverse(self) -> TablePlan:
        """The same saved rows, read the other way. It has no tally."""
        return replace(self, inverted=True, inserted=self.deleted, deleted=self.inserted, census=0, partitions=())

    @property
    def token(self) -> str:
        """How the ids of its saved rows begin. Only the batches of one step share it."""
        return hashlib.sha256(ascii([self.saved, self.label]).encode()).hexdigest()[:16]


def whole_table(name: str) -> TablePlan:
    schema, table = (part.text for part in split_name(name)[-2:])
    return TablePlan(schema, table, display(schema, table))


@dataclass(frozen=True)
class Effect:
    """A step that is not a table's rows. One with a `reason` is irreversible; any other has an undo function.

    That is the user's, unless the effect has a `kind`, under which `effects.built_in` finds it.

    :param place: where the front finds its functions again.
    :param digests: of the code of `undo`, and of `confirm` if it has one.
    :param values: what those are called with.
    :param label: what a built-in effect is, such as "the resize of warehouse W from SMALL to LARGE".
    """

    reason: str = ""
    place: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    captures: bool = False
    kind: str = ""
    label: str = ""

    @property
    def title(self) -> str:
        return self.label or "a Python step"


@dataclass(frozen=True)
class BatchPlace:
    """Which of a step's `count` batches a plan undoes. Number 0 only marked out their ranges.

    :param table: the label of the table that is cut into ranges.
    """

    step: str
    table: str
    number: int
    count: int
    pause: float = 0


@dataclass(frozen=True)
class RestorePoint:
    """Where a warehouse's own history has a table as it was before a step. Times are in seconds since 1970.

    :param table: the table's name, as `Reader.table` takes it.
    :param statement: makes a copy of the table as it was then, and changes nothing else. Empty with no history.
    :param caveat: set if the table has been dropped or replaced, which takes another way to that copy.
    """

    table: str
    label: str
    at: float
    expires: float
    statement: str
    caveat: str = ""


@dataclass(frozen=True)
class UndoPlan:
    """All that is needed to undo one step.

    :param settings: the session settings under which the slices were read.
    :param began: the target's clock when the step began, in seconds since 1970.
    :param sequences: where each sequence stood that the step set back.
    :param remains: what a protected step did that its saved rows do not cover.
    :param strayed: how it went beyond its slices, which fails it.
    :param objections: why only a person may start this undo.
    :param kept: further tables in `_rollback` that go when it is pruned.
    :param notes: what its owner should know, such as why its attribution is `window`.
    :param estimated_bytes: how much BigQuery expected the step to read.
    :param lake: on Delta and Iceberg, where it stands in each table's history.
    """

    tables: tuple[TablePlan, ...]
    attribution: str = "exact"
    settings: dict[str, str] = field(default_factory=dict)
    began: float = 0
    sequences: dict[str, int] = field(default_factory=dict)
    schema: SchemaPlan | None = None
    version: int = PLAN_VERSION
    effect: Effect | None = None
    remains: tuple[str, ...] = ()
    strayed: tuple[str, ...] = ()
    objections: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    batch: BatchPlace | None = None
    restore_points: tuple[RestorePoint, ...] = ()
    estimated_bytes: int | None = None
    lake: tuple[LakePoint, ...] = ()

    @property
    def rows(self) -> int:
        return sum(table.rows for table in self.tables)

    @property
    def empty(self) -> bool:
        """There is nothing in the target to undo."""
        inverse = self.schema and self.schema.inverse
        return not self.rows and not (inverse and (inverse.prepare or inverse.finish))

    @property
    def calls_back(self) -> bool:
        """Its undo is a function: the user's, or a built-in one."""
        return self.effect is not None and not self.effect.reason

    @property
    def built_in(self) -> bool:
        return self.effect is not None and bool(self.effect.kind)

    @property
    def undone_at_once(self) -> bool:
        """An undo that fails has changed nothing. Not so for a function, a warehouse's DDL, or a lake's tables."""
        several = bool(self.lake) and len(self.written) > 1
        return not (self.calls_back or several or (self.schema and self.schema.inverse.token))

    @property
    def labels(self) -> list[str]:
        """The tables whose rows or definition it changed."""
        names = [*self.schema.touched, *(table.label for table in self.slices)] if self.schema else []
        if self.schema and self.schema.inverse.piecewise:  # its slices are also those that it left as they were
            names = [shift.label for shift in self.schema.inverse.shifts if len(shift.new or shift.old) == 3]
        return list(dict.fromkeys([*(table.label for table in self.written), *names]))

    @property
    def slices(self) -> tuple[TablePlan, ...]:
        """What its checks judge: for a migration, each table that it altered, under its new name."""
        if self.schema is None or self.schema.inverse.token or self.attribution == "window":
            return self.tables
        return tuple(map(whole_table, self.schema.inverse.tables))

    @property
    def written(self) -> tuple[TablePlan, ...]:
        return tuple(table for table in self.tables if table.saved)
