"""Steps whose work does not run in a transaction of ours: another tool's writes, a function, or what has no undo."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from airflow_rollback_provider.core.changes import Limits, Slice, Target
from airflow_rollback_provider.core.checks import Check, CheckResult
from airflow_rollback_provider.core.downstream import Dependent
from airflow_rollback_provider.core.lakes import LakePoint
from airflow_rollback_provider.core.migrations import Shift
from airflow_rollback_provider.core.plans import Effect, RestorePoint, TablePlan

QUERY_TAG_VARIABLE = "ROLLBACK_QUERY_TAG"
"""Set while a protected step runs on Snowflake. Its queries are known by this tag."""

_LEFTOVER = re.compile(r"(.+?)__dbt_(?:tmp|backup)\w*", re.I | re.S)
_LONGEST_NAME = 63


def is_leftover(name: str, relation: str) -> bool:
    """Whether dbt uses `name` while it rebuilds `relation`, and leaves it behind when it is killed."""
    found, whole = _LEFTOVER.fullmatch(name.lower()), relation.lower()
    return bool(found and (found[1] == whole or (len(name) == _LONGEST_NAME and whole.startswith(found[1]))))


class Ending(StrEnum):
    DONE = "done"
    FAILED = "failed"
    LOST = "lost"
    """It was killed or timed out, and nothing of it is still running."""
    ADRIFT = "adrift"
    """The same, but work that it started elsewhere may be going on."""


@dataclass(frozen=True)
class Protected:
    """Something else writes `writes`, on a connection of its own.

    :param sole_writer: nobody else writes there meanwhile, so all that changed may be undone automatically.
    :param triggers: tell its writes from others' by the tag on its connections.
    :param why: what keeps SQL that we run ourselves from being exact.
    :param rebuilds: it may also make, replace, alter or drop the tables and views in `writes`. They are whole, and
        need not exist. A slice's `key` is only tried.
    :param replaces: those of them that it will replace. `None` if that is unknown.
    :param in_place: those whose rows it may write, so that cascades and triggers fire. `None` for all.
    :param doubts: what it may write besides, which only its own `Report` can rule out.
    """

    target: Target
    writes: Sequence[Slice]
    sole_writer: bool = False
    triggers: bool = False
    why: str = ""
    rebuilds: bool = False
    replaces: Sequence[str] | None = None
    in_place: Sequence[str] | None = None
    doubts: Sequence[str] = ()


@dataclass(frozen=True)
class OutsideStep:
    """
    :param token: names this try, in letters, digits and dashes. Entering again with it takes up parked work.
    :param work: for an effect, a function of the idempotency key that returns what is to be recorded beforehand.
    :param digest: of its arguments.
    :param reaches_out: it may start work on another machine, which its death would not stop.
    :param asked: for the receipt, the change that it stands for, with no secret.
    :param reads: the tables and views that it is known to read.
    :param downstream: what its tool knows to depend on its writes.
    :param consequences: its classes; by default it is compensable.
    :param shown: its operator and arguments, for an approver. The service masks them.
    :param undo: what takes an effect back, or why nothing does.
    :param contents: a digest of the code or the files that its arguments only name.
    """

    name: str
    token: str
    work: Protected | Callable[[str], Effect]
    digest: str = ""
    reaches_out: bool = False
    checks: Sequence[Check] = ()
    pre_checks: Sequence[Check] = ()
    limits: Limits = field(default_factory=Limits)
    asked: dict[str, Any] = field(default_factory=dict)
    reads: Sequence[str] = ()
    downstream: Sequence[Dependent] = ()
    consequences: Sequence[str] = ()
    shown: dict[str, Any] = field(default_factory=dict)
    undo: str = ""
    contents: str = ""


@dataclass(frozen=True)
class Tap:
    """The capture trigger on one table, and the log that it writes for one step.

    :param versions: of the triggers on the table and on each partition, by identity.
    :param files: in which each of those kept its rows.
    """

    log: str
    trigger: str
    versions: dict[str, str]
    files: dict[str, int]


@dataclass(frozen=True)
class Window:
    """The slices as they were before a protected step. Each table's `saved` names its copy, not a difference.

    :param signatures: what each table's definition was.
    :param cascades: for each table that is copied only because a foreign key reaches it, the referring columns.
    :param opaque: what may write to tables that have no copy.
    :param files: digests of the files of the tables, and of those that TRUNCATE ... CASCADE would empty with them.
    :param sequences: where the tables' own sequences stood.
    :param taps: with `triggers`, one for each table.
    :param baseline: for a step that rebuilds, the table in the store that has the old definitions.
    :param definitions: those that its undo may repeat. The service looks for credentials there, and records none.
    :param shifts: on a warehouse, each table's old definition and copy, and then the schemas that were not there.
    :param leftovers: there, what an earlier run of the tool had left beside them.
    :param lake: on Delta and Iceberg, each table's version. That stands in for a copy.
    """

    token: str
    tables: tuple[TablePlan, ...]
    signatures: tuple[str, ...]
    settings: dict[str, str]
    began: float
    sole_writer: bool = False
    triggers: bool = False
    cascades: dict[str, list[str]] = field(default_factory=dict)
    opaque: tuple[str, ...] = ()
    files: dict[str, int] = field(default_factory=dict)
    sequences: dict[str, int] = field(default_factory=dict)
    taps: tuple[Tap, ...] = ()
    why: str = ""
    restore_points: tuple[RestorePoint, ...] = ()
    baseline: str = ""
    definitions: tuple[str, ...] = ()
    shifts: tuple[Shift, ...] = ()
    leftovers: tuple[tuple[str, ...], ...] = ()
    lake: tuple[LakePoint, ...] = ()


@dataclass(frozen=True)
class Opening:
    """What the ledger is told before such a step runs."""

    token: str
    digest: str = ""
    reaches_out: bool = False
    window: Window | None = None
    effect: Effect | None = None
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    """What a tool said of its own run, with no row value.

    :param checks: its own tests.
    :param strayed: what it wrote that has no copy.
    :param failure: why it failed, in a sentence or two.
    """

    checks: tuple[CheckResult, ...] = ()
    strayed: tuple[str, ...] = ()
    failure: str = ""


@dataclass(frozen=True)
class Closing:
    """`result` is what the user's own function returned, if that is plain data.

    `skips` is the front's record of what the step had skipped, so that it can do so again. `jobs` are the
    warehouse's ids for its work.
    """

    ending: str
    result: Any = None
    skips: Any = None
    jobs: tuple[str, ...] = ()
    report: Report | None = None

    @property
    def checks(self) -> tuple[CheckResult, ...]:
        return self.report.checks if self.report else ()
