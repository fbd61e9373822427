"""What an undo came to. It is stored in the ledger, and holds no row value. A sample does, and is not stored."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from airflow_rollback_provider.core.errors import Code, Problem
from airflow_rollback_provider.core.plans import UndoPlan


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
