"""Steps whose work does not run in a transaction of ours: another tool's writes, a function, or what has no undo."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from airflow_rollback_provider.core.changes import Limits, Slice, Target
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.plans import Effect, TablePlan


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
    """

    target: Target
    writes: Sequence[Slice]
    sole_writer: bool = False
    triggers: bool = False


@dataclass(frozen=True)
class OutsideStep:
    """
    :param token: names this try, in letters, digits and dashes. Entering again with it takes up parked work.
    :param work: for an effect, a function of the idempotency key that returns what is to be recorded beforehand.
    :param digest: of its arguments.
    :param reaches_out: it may start work on another machine, which its death would not stop.
    """

    name: str
    token: str
    work: Protected | Callable[[str], Effect]
    digest: str = ""
    reaches_out: bool = False
    checks: Sequence[Check] = ()
    pre_checks: Sequence[Check] = ()
    limits: Limits = field(default_factory=Limits)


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


@dataclass(frozen=True)
class Opening:
    """What the ledger is told before such a step runs."""

    token: str
    digest: str = ""
    reaches_out: bool = False
    window: Window | None = None
    effect: Effect | None = None


@dataclass(frozen=True)
class Closing:
    """`result` is what the user's own function returned, if that is plain data.

    `skips` is the front's record of what the step had skipped, so that it can do so again.
    """

    ending: str
    result: Any = None
    skips: Any = None
