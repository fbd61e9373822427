"""Finds the rows whose undo would break a constraint, or set off a cascade into other writers' rows.

These only turn an engine's error into a conflict on the right row. Where one cannot be written, the engine's
own check and the count of writes still stop the undo.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from airflow_rollback_provider.backends.rows.rules import ForeignKey, Unique
from airflow_rollback_provider.backends.rows.saved import positions
from airflow_rollback_provider.backends.rows.spelling import Spelling, all_of, any_of, commas, equal
from airflow_rollback_provider.backends.rows.subject import Subject
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.tables import Table

_STAYS = "act IN ('insert', 'update')"


def find_conflicts(subject: Subject, subjects: Mapping[str, Subject]) -> list[str]:
    rules, table = subject.rules, subject.table
    statements = []
    for key in rules.incoming:
        if _usable(key, subjects) and (subject.plan.inserted or _sets(subject, key.parent_columns)):
            statements.append(_flag(subject, Reason.REFERENCED, _still_referenced(subject, key, subjects)))
    for key in rules.outgoing:
        if _usable(key, subjects) and _may_write(subject, key.child_columns):
            statements.append(_flag(subject, Reason.PARENT_GONE, _orphaned(subject, key, subjects)))
    for unique in uniques_at_stake(subject):
        statements.append(_flag(subject, Reason.UNIQUE, _taken(subject, unique)))
    broken = [f"({check.condition}) IS FALSE" for check in rules.checks if _may_write(subject, check.columns)]
    required = [i for i in subject.strict if not table.stored[i].nullable and i not in subject.key]
    broken += [f"{subject.name(i)} IS NOT DISTINCT FROM NULL" for i in required]
    if broken and (subject.plan.deleted or subject.plan.updated):
        rows = f'SELECT x."_rb_rid" FROM {_named(subject, "t", _STAYS)} x WHERE {any_of(broken)}'
        statements.append(_flag(subject, Reason.CONSTRAINT, f"w.rid IN ({rows})"))
    return statements


def uniques_at_stake(subject: Subject) -> list[Unique]:
    key = {subject.name(i) for i in subject.key}
    return [
        unique for unique in subject.rules.uniques if set(unique.terms) != key and _may_write(subject, unique.columns)
    ]


def changing_places(subject: Subject, unique: Unique) -> str:
    """A condition on the work table `w`: the row is updated, and holds a unique value that another is to get."""
    holders = _values(unique, _named(subject, "n", "act = 'update'"), ['"_rb_rid" AS rid'])
    takers = _values(unique, _named(subject, "t", "act = 'update'"), ['"_rb_rid" AS rid'])
    same = equal("h.u", "t.u", range(len(unique.terms)))
    return f"w.rid IN (SELECT h.rid FROM {holders} h JOIN {takers} t ON {same} AND h.rid <> t.rid)"


def _flag(subject: Subject, reason: Reason, condition: str) -> str:
    return f"UPDATE {subject.work} AS w SET verdict = '{reason}', act = NULL WHERE {condition}"


def _sets(subject: Subject, columns: Sequence[str]) -> bool:
    return bool(set(positions(subject.table, columns)) & set(subject.written))


def _may_write(subject: Subject, columns: Sequence[str]) -> bool:
    """The columns are all among those saved, and the undo gives one of them a value."""
    found = [i for i in positions(subject.table, columns) if i in subject.mapped]
    return len(found) == len(columns) and bool(subject.plan.deleted or _sets(subject, columns))


def _usable(key: ForeignKey, subjects: Mapping[str, Subject]) -> bool:
    sides = ((key.child, key.child_columns), (key.parent, key.parent_columns))
    return key.readable and all(len(positions(table, columns)) == len(columns) for table, columns in sides)


def _named(subject: Subject, side: str, where: str) -> str:
    """Rows of the work table under the table's own column names, for the engine's expressions."""
    items = commas(f"{side}{i} AS {subject.name(i)}" for i in range(len(subject.table.stored)))
    return f'(SELECT rid AS "_rb_rid", {items} FROM {subject.work} WHERE {where})'


def _values(unique: Unique, rows: str, identity: Sequence[str], alias: str = "x") -> str:
    terms = commas(f"{term} AS u{i}" for i, term in enumerate(unique.terms))
    return f"(SELECT {commas(identity)}, {terms} FROM {rows} {alias} WHERE {unique.where or 'TRUE'})"


def _left_alone(subject: Subject, alias: str) -> str:
    acted = f"SELECT 1 FROM {subject.work} a WHERE a.act IS NOT NULL AND {subject.spell.same_place('a', alias)}"
    return f"NOT EXISTS ({acted})"


def _afterwards(spell: Spelling, table: Table, columns: Sequence[str], subjects: Mapping[str, Subject]) -> list[str]:
    """Relations that together hold the columns, as `v<n>`, of every row that the table will have after the undo."""
    subject = subjects.get(table.label)
    table = subject.table if subject else table
    places = positions(table, columns)

    def values(prefix: str) -> str:
        return commas(f"{prefix}{place} AS v{i}" for i, place in enumerate(places))

    if subject is None:
        return [f"(SELECT {values('x.c')} FROM {spell.scan(table)} x)"]
    return [
        f"(SELECT {values('x.c')} FROM {spell.scan(table)} x WHERE {_left_alone(subject, 'x')})",
        f"(SELECT {values('t')} FROM {subject.work} WHERE {_STAYS})",
    ]


def _holds(rows: str, prefix: str, places: Sequence[int]) -> str:
    return f"EXISTS (SELECT 1 FROM {rows} o WHERE {all_of(f'o.v{i} = {prefix}{p}' for i, p in enumerate(places))})"


def _still_referenced(subject: Subject, key: ForeignKey, subjects: Mapping[str, Subject]) -> str:
    places = positions(subject.table, key.parent_columns)
    taken_over = _holds(_afterwards(subject.spell, key.parent, key.parent_columns, subjects)[1], "p.n", places)
    # One query for each relation, since an OR between them would keep the planner from joining.
    referenced = " UNION ALL ".join(
        f"SELECT p.rid FROM {subject.work} p WHERE p.act IN ('delete', 'update') "
        f"AND NOT {taken_over} AND {_holds(rows, 'p.n', places)}"
        for rows in _afterwards(subject.spell, key.child, key.child_columns, subjects)
    )
    return f"w.rid IN ({referenced})"


def _orphaned(subject: Subject, key: ForeignKey, subjects: Mapping[str, Subject]) -> str:
    places = positions(subject.table, key.child_columns)
    parents = _afterwards(subject.spell, key.parent, key.parent_columns, subjects)
    conditions = [
        f"c.{_STAYS}",
        f"(c.act = 'insert' OR NOT {subject.spell.all_same(subject.table, 'c.n', 'c.t', places)})",
        *(f"c.t{i} IS NOT NULL" for i in places),
        *(f"NOT {_holds(rows, 'c.t', places)}" for rows in parents),
    ]
    return f"w.rid IN (SELECT c.rid FROM {subject.work} c WHERE {all_of(conditions)})"


def _taken(subject: Subject, unique: Unique) -> str:
    spell, table = subject.spell, subject.table
    places = [f"{part} AS r{i}" for i, part in enumerate(spell.row_id(table))]
    held = _values(unique, spell.rows_of(table), places, alias="")
    wanted = _values(unique, _named(subject, "t", _STAYS), ['"_rb_rid" AS rid'])
    same = equal("h.u", "t.u", range(len(unique.terms)))
    return (
        f"w.rid IN (SELECT t.rid FROM {wanted} t JOIN {held} h ON {same} WHERE {_left_alone(subject, 'h')} "
        f"UNION ALL SELECT t.rid FROM {wanted} t JOIN {wanted} h ON {same} AND h.rid <> t.rid)"
    )
