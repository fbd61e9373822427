"""The copies that are made before a protected step.

A copy has the slice's cells, in `k` a hash of each row's key, and in `h` one of the whole row. Beside it, `<name>_r`
has the two hashes for the rest of the table. It shows a write outside the slice, and tells a row that moved in from a
new one.
"""

from __future__ import annotations

import hashlib
from dataclasses import replace

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.saved import positions
from airflow_rollback_provider.backends.rows.session import Scope, Session
from airflow_rollback_provider.backends.rows.spelling import cells, commas
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import TablePlan
from airflow_rollback_provider.core.tables import Table


def require_restorable(session: Session, scope: Scope) -> None:
    table = scope.table
    if lacking := [right for right in ("INSERT", "UPDATE", "DELETE") if not session.may(table, right)]:
        reached = "" if scope.declared else "A cascade or a trigger may write it. "
        raise RollbackError(
            Code.NO_PRIVILEGE,
            f"The undo may need {', '.join(lacking)} on {table.label}, which this role lacks. {reached}"
            "The task was not run.",
            f"GRANT {', '.join(lacking)} ON {table.label} to the role.",
        )
    if not table.key and not session.spell.has_row_id(table):
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"{table.label} has no primary key, and its column rowid hides the engine's own. The task was not run.",
            "Give it a primary key, or rename that column.",
        )


def make_copy(session: Session, scope: Scope, name: str) -> TablePlan:
    spell, table = session.spell, scope.table
    plan = TablePlan(
        table.schema,
        table.name,
        table.label,
        scope.where,
        table.identity,
        tuple(replace(column, default=None, declared_type="") for column in table.stored),
        key=scope.key or table.key,
        volatile=scope.volatile,
        declared=scope.declared,
        direct=scope.declared,
        saved=name,
    )
    values = commas(f"CAST(c{i} AS {column.saved_type}) AS c{i}" for i, column in enumerate(table.stored))
    copies = {name: f"SELECT k, h, {values} FROM {hashed(session, table, plan, scope.where)} x"}
    if scope.where is not None:
        copies[rest_name(plan)] = f"SELECT k, h FROM {hashed(session, table, plan, None)} x WHERE NOT inside"
    for copy, select in copies.items():
        session.execute(f"CREATE TABLE {spell.saved(copy)} AS {select}")
        session.execute(spell.analyze(spell.saved(copy), ["k"]))
        session.make_private(spell.saved(copy))
    return plan


def rest_name(copy: TablePlan) -> str:
    return f"{copy.saved}_r"


def outline(copy: TablePlan, saved: str | None = None) -> TablePlan:
    """The plan of a table before any row of it is saved."""
    return replace(copy, identity=None, columns=(), key=(), saved=saved)


def is_lasting(session: Session, copy: TablePlan) -> bool:
    """A row enters or leaves the slice only by being written."""
    return copy.where is None or sql.is_lasting(copy.where, session.dialect)


def with_hashes(session: Session, table: Table, copy: TablePlan, rows: str) -> str:
    spell = session.spell
    key = spell.quick_hash(cells(table, "c", positions(table, copy.key) or None))
    return f"(SELECT *, {key} AS k, {spell.quick_hash(cells(table, 'c'))} AS h FROM {rows} y)"


def hashed(session: Session, table: Table, copy: TablePlan, where: str | None) -> str:
    """The table's rows as they are now, with `k`, `h` and `inside`."""
    return with_hashes(session, table, copy, session.spell.scan(table, where, [Scope(table, copy.where).inside]))


def checksum(session: Session, *rows: str) -> tuple[int, int]:
    """Of all those rows together, by their hashes `h`."""
    together = " UNION ALL ".join(f"SELECT h FROM {some} x" for some in rows)
    ((count, total),) = session.query(f"SELECT count(*), coalesce(sum(h), 0) FROM ({together}) x")
    return count, total


def signature(session: Session, table: Table) -> str:
    definition = f"{session.value(session.spell.signature(table))} {table.key}"
    return hashlib.sha256(definition.encode(errors="replace")).hexdigest()[:16]
