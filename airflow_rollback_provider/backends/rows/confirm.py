"""Queries that read a table again after an undo, and count the rows that are not as they should be."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_rollback_provider.backends.rows.restore import STAYS, shortfall, surplus
from airflow_rollback_provider.backends.rows.spelling import Spelling, all_of, cells, commas, equal
from airflow_rollback_provider.backends.rows.subject import Subject
from airflow_rollback_provider.core.tables import Table


def unrestored(subject: Subject, since: float) -> str:
    """Among the rows that the undo wrote. `since` is when it began."""
    if not subject.key:
        # Where every cell is compared, a surplus is a shortfall below zero.
        others = f"(SELECT count(*) FROM {surplus(subject)} x)" if subject.is_loose else "0"
        return f"SELECT (SELECT coalesce(sum(abs(n)), 0) FROM {shortfall(subject)} x) + {others}"
    right = all_of(
        [
            *(f"({subject.same(i, 'n.c', 'w.t')} OR {subject.excused(i, f'n.c{i}', since)})" for i in subject.mapped),
            *(
                f"(w.act = 'insert' OR {subject.same(i, 'n.c', 'w.t')} OR {subject.excused(i, f'n.c{i}', since)})"
                for i in subject.added
            ),
        ]
    )
    wrong = f"CASE WHEN w.{STAYS} THEN n.r0 IS NULL OR NOT {right} ELSE n.r0 IS NOT NULL END"
    return (
        f"SELECT count(*) FILTER (WHERE {wrong}) + count(*) - (SELECT count(act) FROM {subject.work}) "
        f"FROM {subject.work} w LEFT JOIN {subject.spell.scan(subject.table)} n "
        f"ON {equal('n.c', 'w.k', subject.key)} WHERE w.act IS NOT NULL"
    )


def rewritten_columns(subject: Subject, since: float) -> str:
    """For a table with a key: a flag for each saved column, set where a written row differs from the goal."""
    flags = commas(
        f"bool_or(NOT ({subject.same(i, 'n.c', 'w.t')} OR {subject.excused(i, f'n.c{i}', since)}))"
        for i in subject.mapped
    )
    rows = subject.spell.scan(subject.table)
    return f"SELECT {flags} FROM {subject.work} w JOIN {rows} n ON {equal('n.c', 'w.k', subject.key)} WHERE w.{STAYS}"


@dataclass(frozen=True)
class Watch:
    """A whole table, copied to `image` before the undo, because its triggers may write anywhere in it."""

    spell: Spelling
    table: Table
    image: str
    compared: list[int]
    subject: Subject | None

    def copy(self) -> list[str]:
        places = [f"r{i}" for i in range(self.spell.row_id_width)]
        create = self.spell.create_temp(self.image, f"SELECT * FROM {self.spell.scan(self.table)} x")
        return [create, *self.spell.analyze(self.image, places)]

    def strays(self) -> str:
        """Among the rows that the undo had no reason to write."""
        gone, new = self._unplanned()
        moves = f"SELECT g, -1 AS step FROM {gone} x UNION ALL SELECT g, 1 FROM {new} x"
        return f"SELECT count(*) FROM (SELECT 1 FROM ({moves}) x GROUP BY g HAVING sum(step) <> 0) x"

    def remove_appended(self) -> str:
        """Only this transaction's own rows can be new in it, so this cannot reach another writer's."""
        gone, new = self._unplanned()
        appended = f"(SELECT * FROM {new} x WHERE NOT EXISTS (SELECT 1 FROM {gone} y WHERE y.g = x.g))"
        return self.spell.delete_at(self.table, appended)

    def _unplanned(self) -> list[str]:
        spell, table, subject = self.spell, self.table, self.subject
        fingerprint = spell.likeness(cells(table, "x.c", self.compared))
        unplanned = "TRUE"
        if subject:
            alike = f"w.{subject.g} = {subject.fingerprint('x.c', loose=True)}"
            ours = equal("w.k", "x.c", subject.key) if subject.key else alike
            unplanned = f"NOT EXISTS (SELECT 1 FROM {subject.work} w WHERE w.act IS NOT NULL AND {ours})"
        now = spell.scan(table)
        return [
            f"(SELECT x.*, {fingerprint} AS g FROM {spell.missing_from(table, rows, others)} x WHERE {unplanned})"
            for rows, others in ((self.image, now), (now, self.image))
        ]
