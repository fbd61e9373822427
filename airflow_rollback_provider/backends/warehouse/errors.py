"""The kinds of failure that decide whether work on a warehouse is tried again."""

from __future__ import annotations

from airflow_rollback_provider import sql
from airflow_rollback_provider.core.errors import RollbackError

LONGEST = 300


class Again(RollbackError):
    """Nothing was committed, and the same work may succeed from its start in a new session."""


class Lost(Again):
    """The statement may or may not have run, and may still be running."""


class Stopped(RollbackError):
    """The statement was cancelled, or ran out of time."""


def excerpt(said: str) -> str:
    """An engine's own words, masked and cut to fit into a message of ours."""
    return sql.mask(said)[:LONGEST].rstrip(".")
