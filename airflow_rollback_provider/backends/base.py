"""What the service asks of a back end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar

from airflow_rollback_provider.core.changes import Change, Limits, Listener, Slice
from airflow_rollback_provider.core.checks import Reader
from airflow_rollback_provider.core.downstream import BlastRadius
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.lakes import Needs, Vacuumed
from airflow_rollback_provider.core.migrations import MigrationPart
from airflow_rollback_provider.core.outcomes import SampleRow, UndoOutcome
from airflow_rollback_provider.core.outside import Protected, Window
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.ports import Progress, Source
from airflow_rollback_provider.core.rulings import Rulings

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.warehouse.history import History

ABORTED = "aborted"
BY_HAND = "by hand"
BY_HAND_IN_PART = "by hand, where others had not"


class Occupied(RollbackError):
    """A protected step has the table. Whoever waits for it must first close the back end: that step needs the file."""

    def __init__(self, saga_id: str, step: str, label: str) -> None:
        super().__init__(
            Code.LOCKED,
            f"Step {step} of saga {saga_id} is still writing {label}.",
            f"Wait for it or raise lock_timeout. If its run has ended: airflow-rollback undo {saga_id}",
        )
        self.saga_id = saga_id
        self.step = step


class Unstageable(RollbackError):
    """The change can only run in place, as a `window` step over `writes`."""

    def __init__(self, why: str, writes: Sequence[Slice]) -> None:
        super().__init__(
            Code.NOT_UNDOABLE,
            f"The SQL's writes cannot be told from other writers', because {why}.",
            "Give it a step of its own, with writes=[Slice(table, where)] for all that it changes.",
        )
        self.why = why
        self.writes = writes


@dataclass(frozen=True)
class Capabilities:
    """What the engine can do. The conformance suite reads these to know what to expect."""

    row_triggers: bool = False
    cascading_keys: bool = False
    concurrent_processes: bool = False
    batches: bool = True
    enforced_keys: bool = True
    scripts: bool = True


@dataclass(frozen=True)
class Finding:
    """One thing that `doctor` looked at. It is sound when there is no `problem`. A `warning` is no fault."""

    subject: str
    detail: str
    problem: Problem | None = None
    warning: bool = False

    @classmethod
    def of(cls, subject: str, look: Callable[[], str]) -> Finding:
        try:
            return cls(subject, look())
        except RollbackError as error:
            return cls(subject, "", error.problem)


@dataclass(frozen=True)
class UndoRequest:
    """Undo one plan.

    :param key: the marker that commits with the undo.
    :param pending: how many saved rows the ledger believes are not undone yet.
    :param unresolved: tables of this saga's later steps that still have conflicts.
    :param later: overlapping tables of later sagas that are still in place.
    :param migrated: the labels of our tables on which one of those sagas has a migration.
    :param volatile: more columns that a person says triggers rewrite.
    :param repeats: for a reapply, the marker of the step that it brings back.
    :param vouched: those of `rulings.restore` whose seals were checked before our own undos wrote their table.
    :param kept: tables of this saga's later steps in which a person kept conflicts.
    :param with_settled: for a sample, also judge the rows that a partial undo has settled.
    """

    plan: UndoPlan
    key: str
    attempt: str
    pending: int
    on_conflict: str = "stop"
    unresolved: tuple[TablePlan, ...] = ()
    later: tuple[TablePlan, ...] = ()
    volatile: tuple[str, ...] = ()
    repeats: str | None = None
    migrated: tuple[str, ...] = ()
    rulings: Rulings = field(default_factory=Rulings)
    vouched: frozenset[str] = frozenset()
    kept: tuple[TablePlan, ...] = ()
    with_settled: bool = False

    def after(self, rehearsed: Iterable[tuple[UndoRequest, UndoOutcome]]) -> UndoRequest:
        """As it would be asked once the undos of a dry run had been carried out."""
        done = {one.saved: outcome for other, outcome in rehearsed if outcome.complete for one in other.plan.written}
        return replace(
            self,
            unresolved=tuple(one for one in self.unresolved if one.saved not in done),
            kept=(*self.kept, *(one for one in self.unresolved if one.saved in done and done[one.saved].left)),
        )

    def is_hidden(self, table: TablePlan, mapped: Collection[int]) -> bool:
        """Whether a later saga has dropped a column that we wrote, so that its undo would bring our values back.

        :param mapped: the places, among the table's saved columns, of those that are still there.
        """
        dropped = {column.name for place, column in enumerate(table.columns) if place not in mapped}
        return table.label in self.migrated and bool(dropped if table.deleted else dropped.intersection(table.changed))


@dataclass(frozen=True)
class Tried:
    """One part of a migration that was applied, or failed to be, and was not kept."""

    plan: UndoPlan | None = None
    error: Problem | None = None
    given_error: Problem | None = None


class Backend(ABC):
    """One open connection to a target. Every method raises only `RollbackError` for what the engine refuses."""

    dialect: ClassVar[str]
    capabilities: ClassVar[Capabilities]

    @classmethod
    @abstractmethod
    def source(cls, url: str) -> Source:
        """Read a URL of this engine. Opens nothing."""

    @abstractmethod
    def __init__(self, source: Source, limits: Limits, progress: Progress) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def identity(self) -> str | None:
        """The id kept in the target, if it has one."""

    @abstractmethod
    def instance(self) -> str:
        """What tells this database from a copy of it, which has the same id."""

    def has_moved_from(self, instance: str) -> bool:
        """Whether it is plain that this is that database in a new place."""
        return False

    @abstractmethod
    def prepare(self) -> str:
        """Make the place for saved rows and markers if it is missing, and return the target's id."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Reader]:
        """A transaction that is always rolled back."""

    @abstractmethod
    def inspecting(self) -> AbstractContextManager[Reader]:
        """The open transaction of `apply`, for one check. What the check does is discarded where the engine can."""

    def inspected_all(self) -> bool:
        """False if a check has read rows, through a view say, in which `inspecting` could not show the change."""
        return True

    def jobs(self) -> tuple[str, ...]:
        """The engine's ids for the user's statements, and for the writes to their tables, since this was last asked."""
        return ()

    def history(self) -> History | None:
        """The engine's own record of what its tables held, if it keeps one."""
        return None

    def dependent_views(self, labels: Sequence[str]) -> BlastRadius:
        """The views that rest on the tables, directly or through one another. Reads only the catalog."""
        return BlastRadius(tuple(labels), gaps=("views: this engine's back end does not list them",))

    def vacuum(self, table: str, retain_hours: float | None, needs: Needs, *, dry_run: bool) -> Vacuumed:
        """Remove a table's history past `retain_hours`, or the table's own setting. Refuses if a saga needs that."""
        raise RollbackError(
            Code.BAD_ARGUMENT, "Only Delta and Iceberg tables are vacuumed here.", "Name such a connection."
        )

    def run_in_place(self, change: Change, window: Window, key: str) -> None:
        """Run a change that `survey` found `Unstageable`, in an open window that will be closed under `key`."""
        raise NotImplementedError

    @abstractmethod
    def survey(self, change: Change) -> tuple[TablePlan, ...]:
        """The slices that a change is expected to write, its main one first. Refuses a change that cannot run."""

    @abstractmethod
    def apply(self, change: Change, key: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        """Run a change and save its undo, atomically. With no `key` it is a dry run, and keeps nothing.

        `sealed` is called before each try at the commit, and stops it by raising.
        Returns what the marker `key` holds: this attempt, one that got there first, or `ABORTED`.
        """

    @abstractmethod
    def listen(self, listener: Listener) -> None: ...

    def enlist(self, saga_id: str) -> None:  # noqa: B027
        """Let `cancel` find this connection."""

    def cancel(self, saga_id: str) -> None:  # noqa: B027
        """Interrupt what the saga's other connections are running, where the engine and the role allow."""

    def environment(self, window: Window) -> dict[str, str]:
        """The variables that mark the connections of a protected step's tool."""
        return {}

    @abstractmethod
    def open_window(
        self, work: Protected, holder: tuple[str, str], token: str, key: str, opened: Callable[[Window], None]
    ) -> str:
        """Copy the slices, and keep other sagas off the tables for `holder`, a saga and its step.

        `opened` is called before the commit, and stops it by raising. Returns what the marker `key` holds.
        """

    @abstractmethod
    def close_window(
        self, window: Window, key: str, attempt: str, sealed: Callable[[UndoPlan], None], *, interrupted: bool
    ) -> str:
        """Save what has changed since, and let other sagas in. Returns what the marker `key` holds.

        If the step was `interrupted`, its queries are first cancelled or awaited.
        """

    @abstractmethod
    def finish(self, part: MigrationPart, plan: UndoPlan, undo_key: str) -> dict[str, str | None]:
        """Run, or resume, a statement that no transaction can hold. Its plan has committed. Never after its undo.

        Returns what the undo is to expect from now on, as `Inverse.expects`.
        """

    @abstractmethod
    def try_out(self, parts: Sequence[MigrationPart], then: Callable[[UndoPlan], None]) -> list[Tried]:
        """Apply the parts in order, proving each one's undo, and keep nothing. Ends at the first problem.

        If all apply, `then` is given the last plan while `inspecting` still sees them.
        """

    @abstractmethod
    def undo(self, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
        """Undo, confirm and commit, or change nothing. `None` if another undo holds the marker already."""

    @abstractmethod
    def rehearse(self, requests: Sequence[UndoRequest]) -> list[UndoOutcome]:
        """Run undos one after another and keep none. Ends after one that would stop those behind it."""

    @abstractmethod
    def foresee(self, request: UndoRequest, whole: UndoPlan) -> UndoOutcome | None:
        """Judge one batch's undo, and write nothing. `None` if another undo holds the marker already.

        Conflicts that undoing the later batches may clear are left out. `whole` sums up all the batches.
        """

    @abstractmethod
    def marker(self, key: str) -> str | None: ...

    @abstractmethod
    def abort(self, key: str) -> str:
        """Make sure that nothing commits under `key` from now on. Returns what the marker holds."""

    @abstractmethod
    def script(self, requests: Sequence[UndoRequest]) -> str:
        """The undos as SQL that a person can run. It stops at any conflict.

        It marks each `BY_HAND`, or `BY_HAND_IN_PART` if others had put some cells back already.
        """

    @abstractmethod
    def sample(self, request: UndoRequest, limit: int, merged_only: bool) -> dict[str, list[SampleRow]]:
        """Some changed rows of each table, conflicts first."""

    @abstractmethod
    def discard(self, plans: Sequence[UndoPlan]) -> None:
        """Drop the saved rows."""

    @abstractmethod
    def diagnose(self, tables: Sequence[str]) -> list[Finding]:
        """Whether changes to the tables could be made and undone. Keeps nothing."""
