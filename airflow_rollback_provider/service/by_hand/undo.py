"""Takes back a change that was run by hand, from copies of a table before and after it."""

from __future__ import annotations

from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.tables import Table
from airflow_rollback_provider.service.by_hand.guards import still_no_cascade


def undo_of(session: Session, table: Table, before: str, after: str) -> list[str]:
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
    overriding = " OVERRIDING SYSTEM VALUE" * (session.dialect == "postgres")
    return [
        "BEGIN;",
        *still_no_cascade(session, table),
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
