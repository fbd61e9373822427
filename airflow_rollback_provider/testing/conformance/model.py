"""The undo of a keyed table in plain Python, written from the promises alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

Cells: TypeAlias = tuple[int | None, ...]
Table: TypeAlias = dict[int, Cells]


@dataclass
class Undone:
    """`conflicts` are the keys left for a person. `missing` were to be overwritten, and were not there."""

    table: Table
    conflicts: set[int] = field(default_factory=set)
    missing: set[int] = field(default_factory=set)


def undo(steps: Sequence[tuple[Table, Table]], now: Table, mode: str) -> Undone:
    """Each step is the whole table before and after it."""
    result = Undone(dict(now))
    for before, after in reversed(steps):
        merged = dict(result.table)
        stranger = bool(result.table.keys() - after.keys() - before.keys())
        for key in (before.keys() | after.keys()) - result.conflicts:
            if before.get(key) == after.get(key):
                continue
            row, clean = _merge(before.get(key), after.get(key), merged.get(key), stranger)
            if not clean and mode != "overwrite":
                result.conflicts.add(key)
            elif not clean and key not in merged:
                result.missing.add(key)
            elif row is None:
                merged.pop(key, None)
            else:
                merged[key] = row
        if result.conflicts and mode == "stop":
            break
        result.table = merged
    return result


def _merge(before: Cells | None, after: Cells | None, now: Cells | None, stranger: bool) -> tuple[Cells | None, bool]:
    """The row without our write, and whether it gets there without losing one of theirs."""
    if before is None:
        return None, now == after or (now is None and not stranger)
    if after is None:
        return before, now in (None, before)
    if now is None:
        return None, False
    cells = list(zip(before, after, now, strict=True))
    row = tuple(current if old == new else old for old, new, current in cells)
    return row, all(old == new or current in (old, new) for old, new, current in cells)
