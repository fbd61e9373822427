"""What a step records of a Delta or Iceberg table's own history, and what a vacuum is told of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from airflow_rollback_provider.core.errors import Code, RollbackError

MARK_KEY = "airflow-rollback.mark"
"""The key of our mark in a commit's metadata. On Delta, `userMetadata` serves too."""
MARK_VARIABLE = "ROLLBACK_COMMIT_MARK"
"""Set while a protected step runs on a lake. The commits that carry its value are known to be the step's."""

KEY_PROPERTY = "rollback.key"
"""A table property: the columns that identify a row, with commas between them."""
LAKES = ("delta", "iceberg")
"""The engines whose SQL is DuckDB's, and which have no server to run it."""

NAMED_SAGAS = 5


@dataclass(frozen=True)
class LakePoint:
    """Where a step stands in one table's history. A version is Delta's number, or Iceberg's snapshot id.

    :param table: the table's name, as `Reader.table` takes it.
    :param table_id: the format's own id for the table, which is the same through any connection.
    :param before: the version that the step read. Empty for an Iceberg table with no snapshot.
    :param at: when it read that, in seconds since 1970.
    :param after: the version that it left, if that was known when the plan was recorded.
    :param marker: otherwise, the marker that has it.
    :param layout: the table's definition before the step, in the back end's own form, if the step changed it.
    """

    table: str
    label: str
    table_id: str
    before: str
    at: float
    after: str = ""
    marker: str = ""
    layout: str = ""


@dataclass(frozen=True)
class Need:
    """A saga that can still be undone, and a point that it rests on. `open`: a protected step is still at work."""

    saga_id: str
    owner: str
    until: str
    point: LakePoint
    open: bool = False


Needs: TypeAlias = Callable[[str], Sequence[Need]]
"""Reads from the ledger those on the table with an id."""


@dataclass(frozen=True)
class Vacuumed:
    """`removed` counts Delta's files or Iceberg's snapshots. `held_by` are the sagas whose tags kept some."""

    label: str
    removed: int
    unit: str
    dry_run: bool = False
    held_by: tuple[str, ...] = ()


def cuts_into(label: str, needs: Sequence[Need]) -> RollbackError:
    sagas = list({need.saga_id: need for need in needs}.values())
    named = "; ".join(f"{need.saga_id} (owner {need.owner}, {need.until})" for need in sagas[:NAMED_SAGAS])
    more = f"; and {len(sagas) - NAMED_SAGAS:,} more" if len(sagas) > NAMED_SAGAS else ""
    return RollbackError(
        Code.WINDOW_AT_STAKE,
        f"This vacuum of {label} would cut into the recovery window of saga{'s' * (len(sagas) > 1)} {named}{more}. "
        "Nothing was removed.",
        "Retain more hours, or wait until the window ends. `airflow-rollback prune --older-than DAYS` ends it early, "
        "but a saga that is still open must first be undone or kept.",
    )
