"""What a person decides about an undo's conflicts."""

from __future__ import annotations

import re
from dataclasses import dataclass

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import STRETCH, UndoPlan

CONFLICT_MODES = ("stop", "skip", "overwrite")
UNDO_MODES = (*CONFLICT_MODES, "keep")
MOST_RULINGS = 1000

_ROW_ID = re.compile(r"[0-9a-f]{16}-(0|[1-9][0-9]{0,17})-[0-9a-f]{8}")


@dataclass(frozen=True)
class Rulings:
    """What a person decided about single conflicts, by `SampleRow.id`.

    :param keep: the rows that stay as the other writer left them.
    :param restore: the rows that are overwritten.
    """

    keep: tuple[str, ...] = ()
    restore: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("keep", "restore"):
            ids = getattr(self, name)
            if not isinstance(ids, tuple | list) or not all(isinstance(i, str) and _ROW_ID.fullmatch(i) for i in ids):
                raise RollbackError(
                    Code.BAD_ARGUMENT,
                    f"The rows to {name} are not a list of row ids.",
                    "Give the ids that a sample of the saga's rows has.",
                )
            object.__setattr__(self, name, tuple(dict.fromkeys(ids)))
        if len(self.keep) + len(self.restore) > MOST_RULINGS:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"One undo takes rulings on at most {MOST_RULINGS:,} rows.",
                "Keep or overwrite all the conflicts at once, or settle some of them by hand first.",
            )
        if both := set(map(_unsealed, self.keep)).intersection(map(_unsealed, self.restore)):
            raise RollbackError(
                Code.BAD_ARGUMENT, f"The row {min(both)} is both to be kept and to be restored.", "Choose one."
            )

    def __bool__(self) -> bool:
        return bool(self.keep or self.restore)

    def of(self, plan: UndoPlan | None) -> Rulings:
        """Those on the plan's rows."""

        def own(ids: tuple[str, ...]) -> tuple[str, ...]:
            parts = ((one, one.split("-")) for one in ids)
            return tuple(
                one for one, (token, number, _) in parts if {(token, 0), (token, int(number) // STRETCH)} & places
            )

        places = {(table.token, table.share) for table in plan.written} if plan else set()
        return Rulings(own(self.keep), own(self.restore))

    @property
    def receipt(self) -> dict[str, list[str]]:
        """Without the seals, against which a guess at a row's values could be tested."""
        return {"keep": [*map(_unsealed, self.keep)], "restore": [*map(_unsealed, self.restore)]}


def _unsealed(row_id: str) -> str:
    return row_id.rpartition("-")[0]
