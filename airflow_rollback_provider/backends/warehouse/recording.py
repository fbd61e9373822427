"""Turns the difference between two images of a table into a patch, under a key only if that is seen to hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.saved import positions
from airflow_rollback_provider.backends.warehouse import patch
from airflow_rollback_provider.backends.warehouse.committing import moved
from airflow_rollback_provider.backends.warehouse.patch import Patch
from airflow_rollback_provider.backends.warehouse.reach import Reach, reach_of, with_keys
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.spelling import count_where, is_true
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.plans import TablePlan

LARGEST_CENSUS = 1_000_000
"""With no slice, a table of more rows is not tallied. Then a row of ours that has gone is always a conflict."""


@dataclass
class Recording:
    """
    :param before: the rows that met `copied` when it began, and `after` what has become of them. Both have `inside`.
    :param applied: the table has been written already.
    """

    session: Warehouse
    table: WarehouseTable
    before: str
    after: str
    copied: str | None
    applied: bool = False
    moves: str = ""
    key: tuple[str, ...] = ()
    reach: Reach | None = None

    def compare(self) -> tuple[int, int]:
        """Returns how many rows were removed or made, and how many of those are outside the slice."""
        session, statements = self.session, list[str]()
        self.moves = session.define(statements, patch.difference(session.spell, self.table, self.before, self.after))
        ((total, outside),) = session.run(
            [*statements, f"SELECT COUNT(*), {count_where('NOT inside')} FROM {self.moves} m"]
        )
        return total, outside

    def choose_key(self, candidates: Iterable[Sequence[str]]) -> None:
        """The first that tells the moved rows from each other, and from the table's other rows."""
        session, table = self.session, self.table
        for names in dict.fromkeys(map(tuple, candidates)):
            columns = [table.column(name) for name in names]
            if columns and all(session.spell.is_exact(column) and not column.generated for column in columns):
                key = positions(table, names)
                reach = reach_of(session, table, key, self.moves)
                if self._holds(key, reach):
                    self.key, self.reach = names, reach
                    return

    def patch(self, plan: TablePlan, amend: Callable[[str], list[str]] | None = None) -> Patch:
        """`amend` gives statements that edit the patch's table before it is measured."""
        session, spell, table, statements = self.session, self.session.spell, self.table, list[str]()
        reach = self.reach or (Reach() if self.applied else reach_of(session, table, (), self.moves))
        if self.key:
            select = patch.keyed(spell, table, positions(table, self.key), self.moves)
        else:
            # Rows to be removed are counted as they were copied, so that the commit notices any change since.
            sides = {"delta = -1": self.before, "delta = 1": reach.scan(spell, table)}
            copies = (
                patch.copies_of(spell, table, rows, self.moves, which)
                for which, rows in ({"TRUE": self.after} if self.applied else sides).items()
            )
            image = session.define(statements, " UNION ALL ".join(copies))
            select = patch.keyless(spell, table, self.moves, image, applied=self.applied)
        rows = session.define(statements, select)
        plan = with_census(session, table, replace(plan, key=self.key))
        return patch.measured(session, [*statements, *(amend(rows) if amend else ())], table, plan, rows, reach)

    def _holds(self, key: list[int], reach: Reach) -> bool:
        spell, moves = self.session.spell, self.moves
        now = with_keys(reach.scan(spell, self.table, [f"{is_true(self.copied)} AS copied"]), key, moves)
        counts = [
            patch.repeated(key, moves, "delta"),
            f"SELECT COUNT(*) FROM {moves} m WHERE delta = {1 if self.applied else -1}",
            f"SELECT COUNT(*) FROM {with_keys(self.before, key, moves)} x",
        ]
        ((repeated, ours, were_copied, are_copied, everywhere),) = self.session.query(
            f"SELECT {', '.join(f'({count})' for count in counts)}, cnt, total "
            f"FROM (SELECT {count_where('copied')} AS cnt, COUNT(*) AS total FROM {now} x) y"
        )
        if were_copied != are_copied and not self.applied:
            raise moved(self.table.label)
        return not repeated and everywhere == ours


def compared_whole(label: str) -> str:
    """The note for a table whose key was seen not to hold."""
    return f"The key of {label} does not tell its rows apart, so whole rows are compared."


def with_census(session: Warehouse, table: WarehouseTable, plan: TablePlan) -> TablePlan:
    where = plan.where if plan.where is not None and sql.is_lasting(plan.where, session.dialect) else None
    affordable = where is not None or table.size <= LARGEST_CENSUS
    return replace(plan, census=patch.BUCKETS if affordable else 0, census_where=where)
