"""A step's name in the ledger, and the task that it belongs to."""

from __future__ import annotations


def step_name(task_id: str, map_index: int | None) -> str:
    return task_id if map_index is None or map_index < 0 else f"{task_id}[{map_index}]"


def task_id_of(name: str) -> str:
    return whole_step(name).partition("[")[0]


def whole_step(name: str) -> str:
    """A migration's parts, a step's batches and its later tries are the ledger's steps `name#1`, `name#2`, ..."""
    return name.partition("#")[0]
