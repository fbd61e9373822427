"""For L0: a change and its undo, as SQL that a person runs without this package."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from airflow_rollback_provider.core.changes import Backfill, SqlChange
from airflow_rollback_provider.core.checks import Reader
from airflow_rollback_provider.core.migrations import Reversibility
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.tables import Table
from airflow_rollback_provider.service.intents import condition_of, query_of, statements_of, terminated

ENGINES = ("postgres", "duckdb")


def rows_script(reader: Reader, change: SqlChange | Backfill, slices: Sequence[TablePlan], tag: str) -> str:
    """The undo goes by a copy from before and one from after, and touches only rows that are still as we left them.

    Nothing fences SQL that is run by hand, so whole tables are copied.
    """
    tables = [reader.table(plan.sql) for plan in slices]
    forward = _forward(reader, change, tables)
    if not forward or not tables:
        return ""
    copies = [
        [quote(table.schema, f"{tag}_{n}_{when}") for when in ("before", "after")] for n, table in enumerate(tables)
    ]

    def copying(which: int) -> Iterator[str]:
        return (
            f"CREATE TABLE {own[which]} AS SELECT * FROM {table.sql};"
            for table, own in zip(tables, copies, strict=True)
        )

    begin = "BEGIN ISOLATION LEVEL REPEATABLE READ;" if reader.dialect == "postgres" else "BEGIN;"
    lines = [begin, *copying(0), forward, *copying(1), "COMMIT;", "", "-- UNDO"]
    lines += ["-- It does not cover what cascades and triggers wrote in other tables, and may set them off itself."]
    for table, (before, after) in reversed(list(zip(tables, copies, strict=True))):
        lines += _undo(table, before, after, reader.dialect)
    return "\n".join(lines)


def migration_script(text: str, plans: Sequence[UndoPlan]) -> str:
    """Empty if the migration destroys data, which statements alone would not bring back."""
    schemas = [plan.schema for plan in reversed(plans) if plan.schema]
    if {said.reversibility for schema in schemas for said in schema.statements} != {Reversibility.REVERSIBLE}:
        return ""
    if any(plan.written for plan in plans):
        return ""
    undo = [terminated(each) for schema in schemas for each in (*schema.inverse.prepare, *schema.inverse.finish)]
    warning = "-- What it drops goes with all that others have written there since."
    return "\n".join([terminated(text), "", "-- UNDO", warning, *undo])


def _forward(reader: Reader, change: SqlChange | Backfill, tables: Sequence[Table]) -> str:
    if isinstance(change, SqlChange):
        return terminated(statements_of(change, reader.dialect))
    query, where = query_of(change, reader.dialect), condition_of(change.into, reader.dialect)
    if query is None or change.mode == "merge":
        return ""
    table, columns = tables[0], ", ".join(quote(column.name) for column in tables[0].stored)
    emptying = f"DELETE FROM {table.sql}" + (f" WHERE (\n{where}\n);" if where else ";")
    filling = f"INSERT INTO {table.sql} ({columns}) SELECT {columns} FROM (\n{query.removesuffix(';')}\n) AS source;"
    return "\n".join([*([emptying] if change.mode == "replace" else []), filling])


def _undo(table: Table, before: str, after: str, dialect: str) -> list[str]:
    if not table.key:
        return [
            "-- This table has no key, so no statement could spare other writers' rows. Compare its copies by hand."
        ]
    names = [quote(column.name) for column in table.stored]
    keys = [quote(name) for name in table.key]

    def keyed(one: str, other: str) -> str:
        return " AND ".join(f"{one}.{key} = {other}.{key}" for key in keys)

    def same(one: str, other: str) -> str:
        # Some types have no equality.
        return " AND ".join(f"CAST({one}.{n} AS text) IS NOT DISTINCT FROM CAST({other}.{n} AS text)" for n in names)

    def within(relation: str, alias: str, condition: str) -> str:
        return f"EXISTS (SELECT 1 FROM {relation} AS {alias} WHERE {condition})"

    def holds(relation: str, alias: str, row: str) -> str:
        return within(relation, alias, f"{keyed(alias, row)} AND {same(alias, row)}")

    cells = ", ".join(f"{name} = b.{name}" for name in names if name not in keys)
    revert = (
        f"UPDATE {table.sql} AS t SET {cells} FROM {before} AS b\n"
        f"  WHERE {keyed('t', 'b')} AND NOT ({same('t', 'b')})\n  AND {holds(after, 'a', 't')};"
    )
    overriding = " OVERRIDING SYSTEM VALUE" * (dialect == "postgres")
    return [
        "BEGIN;",
        f"DELETE FROM {table.sql} AS t WHERE NOT {within(before, 'b', keyed('b', 't'))}",
        f"  AND {holds(after, 'a', 't')};",
        *([revert] if cells else []),
        f"INSERT INTO {table.sql} ({', '.join(names)}){overriding} SELECT {', '.join(names)} FROM {before} AS b\n"
        f"  WHERE NOT {within(after, 'a', keyed('a', 'b'))} AND NOT {within(table.sql, 't', keyed('t', 'b'))};",
        "COMMIT;",
        "-- The keys of the rows that were left, since someone else has written them:",
        f"SELECT {', '.join(keys)} FROM {before} AS b WHERE NOT {holds(after, 'a', 'b')}\n"
        f"  AND NOT {holds(table.sql, 't', 'b')}\n"
        f"UNION SELECT {', '.join(keys)} FROM {after} AS a WHERE NOT {within(before, 'b', keyed('b', 'a'))}\n"
        f"  AND {within(table.sql, 't', keyed('t', 'a'))};",
    ]
