"""What a person chose for one table's conflicts, as conditions on its work table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.rows.spelling import Cell, any_of, commas
from airflow_rollback_provider.core.plans import TablePlan
from airflow_rollback_provider.core.tables import Column

LEFT = "left"
"""The verdict on a conflict that a person keeps."""


def sealed_cells(plan: TablePlan, number: str, text: str, now: Sequence[Cell]) -> list[Cell]:
    """What a row's seal is the fingerprint of. `text` is the engine's type for it."""
    salt = f"CASE WHEN present THEN '{plan.token}+' ELSE '{plan.token}-' END || CAST({number} AS {text})"
    return [Cell(Column("", text, text), f"({salt})"), *now]


def seal_of(fingerprint: str) -> str:
    return f"SUBSTR({fingerprint}, 1, 8)"


def row_id(plan: TablePlan, number: int, seal: str) -> str:
    return f"{plan.token}-{int(number)}-{seal}"


@dataclass(frozen=True)
class Choices:
    """
    :param keep: the rows' numbers.
    :param restore: each row's number, and the seal that it must still have, if any.
    """

    mode: str = "stop"
    keep: tuple[int, ...] = ()
    restore: tuple[tuple[int, str | None], ...] = ()

    @classmethod
    def of(cls, request: UndoRequest, plan: TablePlan) -> Choices:
        token = plan.token

        def own(ids: Iterable[str]) -> list[tuple[int, str | None]]:
            parts = ((one, one.split("-")) for one in ids if one.startswith(token))
            return [(int(number), None if one in request.vouched else seal) for one, (_, number, seal) in parts]

        keep, restore = own(request.rulings.keep), own(request.rulings.restore)
        return cls(request.on_conflict, tuple(number for number, _ in keep), tuple(restore))

    @property
    def forces(self) -> bool:
        return self.mode == "overwrite" or bool(self.restore)

    @property
    def leaves(self) -> bool:
        return self.mode == "keep" or bool(self.keep)

    def forced(self, number: str, seal: str, text: str) -> str:
        """Which conflicts are overwritten, given the expressions for a row's number and its seal."""
        if self.mode == "overwrite":
            return f"NOT {_among(number, self.keep)}"
        seen = [one for one, mark in self.restore if mark]
        listed = [_among(number, [one for one, mark in self.restore if not mark])]
        if seen:
            pairs = commas(f"'{one}-{mark}'" for one, mark in self.restore if mark)
            listed.append(f"({_among(number, seen)} AND (CAST({number} AS {text}) || '-' || {seal}) IN ({pairs}))")
        return any_of(listed)

    def left(self, number: str) -> str:
        """Which conflicts are kept. One that was to be restored, and cannot be, stays a conflict."""
        if self.mode == "keep":
            return f"NOT {_among(number, [one for one, _ in self.restore])}"
        return _among(number, self.keep)


def _among(number: str, numbers: Iterable[int]) -> str:
    listed = commas(map(str, numbers))
    return f"({number} IN ({listed}))" if listed else "FALSE"
