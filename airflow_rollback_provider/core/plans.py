"""Undo plans, and what running one came to. They are stored in the ledger, and hold no row value."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.lakes import LakePoint
from airflow_rollback_provider.core.migrations import SchemaPlan
from airflow_rollback_provider.core.names import display, quote, split_name
from airflow_rollback_provider.core.tables import Column

PLAN_VERSION = 1
CONFLICT_MODES = ("stop", "skip", "overwrite")
UNDO_MODES = (*CONFLICT_MODES, "keep")
MOST_RULINGS = 1000
STRETCH = 1 << 40
"""How many row numbers each batch has in the saved rows that it shares."""

_ROW_ID = re.compile(r"[0-9a-f]{16}-(0|[1-9][0-9]{0,17})-[0-9a-f]{8}")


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


class Reason(StrEnum):
    """Why a row is a conflict."""

    EDITED = "edited"
    DELETED = "deleted"
    KEY_TAKEN = "key_taken"
    KEY_REPEATED = "key_repeated"
    KEY_MOVED = "key_moved"
    COUNT_MOVED = "count_moved"
    BUILT_ON = "built_on"
    UNSURE = "unsure"
    REFERENCED = "referenced"
    PARENT_GONE = "parent_gone"
    UNIQUE = "unique"
    CONSTRAINT = "constraint"
    WOULD_DROP = "would_drop"
    NOT_CASTABLE = "not_castable"
    DEPENDENT = "dependent"
    CHANGED = "changed"


REASONS = {
    Reason.EDITED: "another writer changed a cell that we wrote",
    Reason.DELETED: "another writer deleted a row that we updated",
    Reason.KEY_TAKEN: "another writer put a different row under a key that we deleted",
    Reason.KEY_REPEATED: "more than one row now has the key",
    Reason.KEY_MOVED: "a row that we wrote is gone, and may live on under an edited key",
    Reason.COUNT_MOVED: "the table has no usable key, and rows that we wrote have been edited or deleted",
    Reason.BUILT_ON: "a later change that is still in place could bring our write back if it were undone",
    Reason.UNSURE: "a protected task's write cannot be told from what else happened to the row",
    Reason.REFERENCED: "a row that stays refers to one that the undo would remove",
    Reason.PARENT_GONE: "the row would refer to one that no longer exists",
    Reason.UNIQUE: "another row holds a unique value that the undo would restore",
    Reason.CONSTRAINT: "the restored row would break a constraint",
    Reason.WOULD_DROP: "another writer put values in a column or table that the undo would drop",
    Reason.NOT_CASTABLE: "another writer's value does not fit the column's old type",
    Reason.DEPENDENT: "an object made since depends on one that the undo would drop",
    Reason.CHANGED: "someone else has changed it since",
}
NO_CONFLICT = {"clean": "can be undone", "done": "nothing is left to undo"}
"""The verdicts on a row that are not a `Reason`."""


@dataclass(frozen=True)
class SampleRow:
    """One changed row as text, read from the target for a person to look at. Never stored or sent.

    `before` and `after` hold only the key and the changed cells of an updated row; `None` means no such row.

    :param id: names the row in `Rulings`, as `table-row-seal`. The seal changes when the row does.
    """

    change: str
    before: dict[str, str | None] | None
    after: dict[str, str | None] | None
    now: dict[str, str | None] | None
    verdict: str
    id: str = ""


@dataclass(frozen=True)
class Rulings:
    """What a person decided about single conflicts, by `SampleRow.id`.

    :param keep: the rows that stay as the other writer left them.
    :param restore: the rows that are overwritten.
    """

    keep: tuple[str, ...] = ()
    restore: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("keep", "restore"):
            ids = getattr(self, name)
            if not isinstance(ids, tuple | list) or not all(isinstance(i, str) and _ROW_ID.fullmatch(i) for i in ids):
                raise RollbackError(
                    Code.BAD_ARGUMENT,
                    f"The rows to {name} are not a list of row ids.",
                    "Give the ids that a sample of the saga's rows has.",
                )
            object.__setattr__(self, name, tuple(dict.fromkeys(ids)))
        if len(self.keep) + len(self.restore) > MOST_RULINGS:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"One undo takes rulings on at most {MOST_RULINGS:,} rows.",
                "Keep or overwrite all the conflicts at once, or settle some of them by hand first.",
            )
        if both := set(map(_unsealed, self.keep)).intersection(map(_unsealed, self.restore)):
            raise RollbackError(
                Code.BAD_ARGUMENT, f"The row {min(both)} is both to be kept and to be restored.", "Choose one."
            )

    def __bool__(self) -> bool:
        return bool(self.keep or self.restore)

    def of(self, plan: UndoPlan | None) -> Rulings:
        """Those on the plan's rows."""

        def own(ids: tuple[str, ...]) -> tuple[str, ...]:
            parts = ((one, one.split("-")) for one in ids)
            return tuple(
                one for one, (token, number, _) in parts if {(token, 0), (token, int(number) // STRETCH)} & places
            )

        places = {(table.token, table.share) for table in plan.written} if plan else set()
        return Rulings(own(self.keep), own(self.restore))

    @property
    def receipt(self) -> dict[str, list[str]]:
        """Without the seals, against which a guess at a row's values could be tested."""
        return {"keep": [*map(_unsealed, self.keep)], "restore": [*map(_unsealed, self.restore)]}


def _unsealed(row_id: str) -> str:
    return row_id.rpartition("-")[0]


@dataclass(frozen=True)
class TableOutcome:
    """Row counts of one table's undo: what it did, or in a dry or stopped undo what it would do.

    :param removed: rows that we had inserted.
    :param reverted: rows that we had updated.
    :param restored: rows that we had deleted.
    :param already: rows that needed nothing.
    :param merged: reverted rows in which other writers' edits were kept; those edits may rest on our values.
    :param overwritten: conflicts that a person chose to overwrite.
    :param conflicts: rows by `Reason`.
    :param left: conflicts that a person chose to keep. They are settled, and not among `conflicts`.
    """

    label: str
    removed: int = 0
    reverted: int = 0
    restored: int = 0
    already: int = 0
    merged: int = 0
    overwritten: int = 0
    conflicts: dict[str, int] = field(default_factory=dict)
    left: int = 0


def left_behind(tables: Iterable[TableOutcome]) -> tuple[str, ...]:
    """The lines of `UndoOutcome.remains` for the conflicts that were kept."""
    return tuple(
        f"{table.left:,} {'row' if table.left == 1 else 'rows'} of {table.label} in conflict "
        f"{'is' if table.left == 1 else 'are'} not undone, because a person chose to keep what is there"
        for table in tables
        if table.left
    )


@dataclass(frozen=True)
class UndoOutcome:
    """One try at undoing one step.

    :param applied: it was carried out and confirmed, for every row that is not a conflict.
    :param problem: why nothing was changed.
    :param redo: the plan that undoes this undo.
    :param mirrored: it wrote exactly the reverse of the step, so that the step's own saved rows can take it back.
    :param jobs: the warehouse's ids for the queries that wrote it.
    :param remains: what it found that it cannot take back.
    :param touched: it is not `applied`, and yet it changed a table.
    """

    applied: bool
    tables: tuple[TableOutcome, ...] = ()
    problem: Problem | None = None
    notes: tuple[str, ...] = ()
    redo: UndoPlan | None = None
    by_hand: bool = False
    mirrored: bool = False
    jobs: tuple[str, ...] = ()
    remains: tuple[str, ...] = ()
    touched: bool = False

    @property
    def conflicts(self) -> int:
        return sum(sum(table.conflicts.values()) for table in self.tables)

    @property
    def left(self) -> int:
        return sum(table.left for table in self.tables)

    @property
    def complete(self) -> bool:
        return self.applied and not self.conflicts

    @property
    def spares_rows(self) -> bool:
        """Some saved rows are not undone, so the others have to be marked."""
        return bool(self.left) or not self.complete

    def lets_earlier_go(self, on_conflict: str) -> bool:
        """Whether the steps before this one are undone too."""
        only_conflicts = self.applied or (self.problem is not None and self.problem.code == Code.CONFLICT)
        return self.complete or (on_conflict == "skip" and only_conflicts)
