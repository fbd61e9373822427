"""Statements that leave nothing to undo."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

from airflow_rollback_provider.core.migrations import MigrationStatement, Reversibility


class Idle(Enum):
    READS = "reads"
    """As far as the text tells: a function that a query calls may still write."""
    UPKEEP = "upkeep"


_NEUTRAL = {"SET", "RESET", "SHOW", "DESCRIBE", "DESC", "SUMMARIZE"}
_UPKEEP = {"ANALYZE", "ANALYSE", "VACUUM", "CHECKPOINT", "FORCE", "REINDEX"}


def idleness(statements: Sequence[MigrationStatement]) -> Idle | None:
    if any(one.rewrites or one.said.reversibility != Reversibility.REVERSIBLE.value for one in statements):
        return None
    names = {one.said.name for one in statements if one.said.name.partition(" ")[0] not in _NEUTRAL}
    if names <= {"SELECT"}:
        return Idle.READS
    return Idle.UPKEEP if all(name.partition(" ")[0] in _UPKEEP for name in names) else None
