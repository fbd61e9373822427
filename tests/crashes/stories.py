"""The sagas of the matrix."""

from __future__ import annotations

from airflow_rollback_provider.core.saga import State
from tests.crashes.matrix import DEPTH, Story

ENGINES = ("duckdb", "postgres")
THREE = ("accounts", "orders", "visits")


def spread(*cases: str, first: int = 0) -> list[tuple[str, str]]:
    """Each case with an engine in turn; with both in a deeper matrix."""
    if DEPTH:
        return [(engine, case) for case in cases for engine in ENGINES]
    return [(ENGINES[number % 2], case) for number, case in enumerate(cases, first)]


def committing(*steps: str) -> Story:
    return Story(["begin", *steps, "commit", "settle"], State.COMMITTED)


def failing(*steps: str) -> Story:
    return Story(["begin", *steps, "fail", "settle"], State.ROLLED_BACK)


def undone(*steps: str) -> Story:
    return Story(["begin", *steps, "commit", "undo"], State.ROLLED_BACK)


def reapplied(*steps: str) -> Story:
    return Story(["begin", *steps, "commit", "undo", "reapply", "sweep"], State.COMMITTED)


COMMAND = Story(["run:accounts,prices"], State.ROLLED_BACK)
"""One process, whose second step fails with an error that quotes a row."""
