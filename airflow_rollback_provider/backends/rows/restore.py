"""The statements that write an undo into a table, from its work table."""

from __future__ import annotations

from typing import NamedTuple

from airflow_rollback_provider.backends.rows.constraints import changing_places, uniques_at_stake
from airflow_rollback_provider.backends.rows.saved import positions
from airflow_rollback_provider.backends.rows.spelling import all_of, any_of, commas, equal
from airflow_rollback_provider.backends.rows.subject import Subject
from airflow_rollback_provider.core.plans import STRETCH

STAYS = "act IN ('insert', 'update', 'replace')"


class Writes(NamedTuple):
    """Each statement ends in its WHERE clause, so that a condition can be added."""

    deletes: list[str]
    updates: list[str]
    inserts: list[str]


def make_room(subject: Subject, may_replace: bool) -> list[str]:
    """Deal with rows that one UPDATE cannot restore: an identity, a respelt value, unique values changing places.

    Such a row is deleted and inserted, or where that would set off a cascade, parked on a value that no row holds.
    """
    spell, table, work = subject.spell, subject.table, subject.work
    statements = []

    def replace_where(condition: str) -> None:
        subject.replaces = True
        statements.append(f"UPDATE {work} AS w SET act = 'replace' WHERE act = 'update' AND {condition}")

    fixed = [i for i in subject.written if table.stored[i].always_identity]
    if fixed:
        replace_where(f"NOT {spell.all_same(table, 'w.n', 'w.t', fixed)}")
    if skipped := [i for i in subject.written if spell.skips_equal_updates(table.stored[i])]:
        replace_where(any_of(f"(w.n{i} = w.t{i} AND NOT {subject.same(i, 'w.n', 'w.t')})" for i in skipped))
    replaceable = may_replace and not any(key.acts for key in subject.rules.incoming)
    parking: dict[int, str] = {}
    for unique in uniques_at_stake(subject):
        moving = [i for i in positions(table, unique.columns) if i in subject.written and i not in fixed]
        if not unique.checked_by_row or not moving:
            continue
        spots = {
            i: spot
            for i in moving
            if (spot := spell.parking_value(table, table.stored[i], f"(w.rid % {STRETCH})", f"SELECT t{i} FROM {work}"))
        }
        if spots and not replaceable:
            parking |= dict([next(iter(spots.items()))])
            statements.append(f"UPDATE {work} AS w SET rewrites = 1 WHERE {changing_places(subject, unique)}")
        else:
            replace_where(changing_places(subject, unique))
    if parking:
        assignments = commas(f"{subject.name(i)} = {spot}" for i, spot in parking.items())
        statements.append(
            f"UPDATE {spell.rows_of(table)} AS t SET {assignments} FROM {work} w WHERE w.rewrites = 1 "
            f"AND {by_key(subject)}"
        )
    return statements


def first_writes(subject: Subject, has_triggers: bool) -> Writes:
    """For a table that nothing has written since its rows were judged."""
    spell, writes = subject.spell, Writes([], [], [])
    may_move = has_triggers or subject.rules.outgoing or subject.replaces or not spell.has_row_id(subject.table)
    if subject.plan.inserted and not may_move:
        writes.deletes.append(spell.delete_at(subject.table, f"(SELECT * FROM {subject.work} WHERE act = 'delete')"))
    elif subject.plan.inserted or subject.replaces:
        writes.deletes.append(_delete(subject, "act IN ('delete', 'replace')"))
    writes.updates.extend(_updates(subject, "w.act = 'update'", subject.written))
    if subject.plan.deleted:
        writes.inserts.append(_insert(subject, "w.act = 'insert'", len(subject.sources)))
    if subject.replaces:
        writes.inserts.append(_insert(subject, "w.act = 'replace'", len(subject.table.stored)))
    return writes


def restamp(subject: Subject) -> list[str]:
    """Give re-inserted rows their old times back, which works where the trigger stamps inserts only."""
    spell, table, work = subject.spell, subject.table, subject.work
    stamped = sorted(subject.stamped & set(subject.mapped))
    if not (subject.key and stamped):
        return []
    wrong = (
        f"SELECT o.rid FROM {work} o JOIN {spell.scan(table)} n ON {equal('n.c', 'o.k', subject.key)} "
        f"WHERE o.act IN ('insert', 'replace') AND NOT {spell.all_same(table, 'n.c', 'o.t', stamped)}"
    )
    return [
        f"UPDATE {work} SET rewrites = rewrites + 1 WHERE rid IN ({wrong})",
        *_updates(subject, f"w.rid IN ({wrong})", stamped),
    ]


def later_writes(subject: Subject, since: float) -> list[str]:
    """For a table that triggers may have written meanwhile: only what still differs from the goal."""
    spell, table = subject.spell, subject.table
    statements = [_delete(subject, "act = 'delete'")] if subject.plan.inserted else []
    if subject.key:
        restored = [i for i in subject.mapped if i not in subject.key] if subject.plan.deleted else []
        columns = sorted({*subject.written, *restored})
        differs = any_of(
            f"NOT ({spell.same(table.stored[i], spell.read(table.stored[i], 't.'), f'w.t{i}')} "
            f"OR {subject.excused(i, f't.{subject.name(i)}', since)})"
            for i in columns
        )
        statements += _updates(subject, f"w.{STAYS} AND {differs}", columns)
        missing = f"w.{STAYS} AND NOT EXISTS (SELECT 1 FROM {spell.rows_of(table)} t WHERE {by_key(subject)})"
    else:
        ranked = (
            f"SELECT rid, {subject.g} AS g, row_number() OVER (PARTITION BY {subject.g}) AS place "
            f"FROM {subject.work} WHERE act = 'insert'"
        )
        missing = (
            f"w.rid IN (SELECT r.rid FROM ({ranked}) r JOIN {shortfall(subject)} s ON s.g = r.g WHERE r.place <= s.n)"
        )
    if subject.plan.deleted:
        statements.append(_insert(subject, missing, len(subject.sources)))
    return statements


def expected_versions(subject: Subject) -> str:
    """A query for how many row versions `make_room`, `first_writes` and `restamp` create and kill."""
    parked = "coalesce(sum(rewrites), 0)"
    return (
        f"SELECT count(*) FILTER (WHERE {STAYS}) + {parked} AS created, "
        f"count(*) FILTER (WHERE act IN ('delete', 'update', 'replace')) + {parked} AS killed FROM {subject.work}"
    )


def by_key(subject: Subject) -> str:
    return all_of(f"{subject.spell.read(subject.table.stored[i], 't.')} = w.k{i}" for i in subject.key)


def shortfall(subject: Subject) -> str:
    """For a table with no key: by how many copies `n` it falls short of the goal, for each written row `g`."""
    goal = (
        f"SELECT {subject.g} AS g, alike, CASE act WHEN 'insert' THEN 1 ELSE -1 END AS step "
        f"FROM {subject.work} WHERE act IS NOT NULL"
    )
    now = f"SELECT {subject.g}, NULL, -1 FROM {subject.candidates(subject.work, 't')} x"
    return f"(SELECT g, max(alike) + sum(step) AS n FROM ({goal} UNION ALL {now}) x GROUP BY g HAVING count(alike) > 0)"


def surplus(subject: Subject) -> str:
    """For a table with no key: the copies of our rows that are one too many."""
    place = commas(f"x.r{i}" for i in range(subject.spell.row_id_width))
    goal = f"SELECT f, max(copies) - count(*) AS n FROM {subject.work} WHERE act = 'delete' GROUP BY f"
    ranked = (
        f"SELECT {place}, goal.n, row_number() OVER (PARTITION BY x.f ORDER BY {place}) AS nth "
        f"FROM {subject.candidates(subject.work, 't')} x JOIN ({goal}) goal ON goal.f = x.f"
    )
    return f"(SELECT * FROM ({ranked}) x WHERE nth > n)"


def _delete(subject: Subject, which: str) -> str:
    if subject.key:
        rows = subject.spell.rows_of(subject.table)
        return f"DELETE FROM {rows} AS t USING {subject.work} w WHERE w.{which} AND {by_key(subject)}"
    return subject.spell.delete_at(subject.table, surplus(subject))


def _updates(subject: Subject, which: str, written: list[int]) -> list[str]:
    """Columns that make the engine move a row are set only where they differ: a foreign key may forbid the move."""
    spell, table = subject.spell, subject.table
    settable = [i for i in written if not table.stored[i].always_identity]
    moving = [i for i in settable if table.stored[i].name in subject.rules.moving]
    stays = spell.all_same(table, "w.n", "w.t", moving)
    groups = [([i for i in settable if i not in moving], stays), (settable if moving else [], f"NOT {stays}")]
    return [
        f"UPDATE {spell.rows_of(table)} AS t SET {commas(f'{subject.name(i)} = w.t{i}' for i in columns)} "
        f"FROM {subject.work} w WHERE {by_key(subject)} AND {which} AND {condition}"
        for columns, condition in groups
        if columns
    ]


def _insert(subject: Subject, which: str, width: int) -> str:
    names, values = commas(map(subject.name, range(width))), commas(f"w.t{i}" for i in range(width))
    return (
        f"INSERT INTO {subject.table.sql} ({names}) {subject.spell.overriding} "
        f"SELECT {values} FROM {subject.work} w WHERE {which}"
    )
