"""Refuses a change whose batches would not add up to what it does in one piece."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.scopes import outside_slice
from airflow_rollback_provider.backends.rows.session import Scope, Session
from airflow_rollback_provider.backends.rows.spelling import all_of, commas
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.names import match_name, quote, split_name
from airflow_rollback_provider.core.tables import Column, Table
from airflow_rollback_provider.sql.batching import Edit, Insert, names_in, names_read, read_batched, unbatchable

# The name and the code of whatever may stand for other tables. A partition and its parent stand for each other.
_DEFINITIONS = {
    "postgres": """
        SELECT relname::text, pg_get_viewdef(oid) FROM pg_catalog.pg_class
        WHERE relkind = 'v' AND lower(relname) IN ({names})
        UNION ALL SELECT proname::text, pg_get_functiondef(oid) FROM pg_catalog.pg_proc
        WHERE oid > 16383 AND prokind = 'f' AND lower(proname) IN ({names})
        UNION ALL SELECT relname::text, (inhrelid::bigint + inhparent::bigint - c.oid::bigint)::oid::regclass::text
        FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class c ON c.oid IN (inhrelid, inhparent)
        WHERE lower(relname) IN ({names})""",
    "duckdb": """
        SELECT view_name, sql FROM duckdb_views() WHERE NOT internal AND lower(view_name) IN ({names})
        UNION ALL SELECT function_name, macro_definition FROM duckdb_functions()
        WHERE NOT internal AND lower(function_name) IN ({names})""",
}


def vet_change(
    session: Session, scope: Scope, by: Column, writes: Sequence[Edit | Insert], edits: Sequence[Edit]
) -> None:
    """`writes` are all of its statements; a backfill has none."""
    table = scope.table
    if by.generated or by.type != by.saved_type:
        kind = "a generated column" if by.generated else f"of the user-defined type {by.type}"
        raise unbatchable(f"{by.name} is {kind}", "Go by a stored column of a built-in type, such as the key.")
    if len(writes) > max(len(edits), 1):
        raise unbatchable("it has an INSERT among other statements", "Make the INSERT a step of its own.")
    if any(session.locate(write.table).table.label != table.label for write in writes):
        raise unbatchable("it writes to more than one table", "Give each table a step of its own.")
    assigned = {name for edit in edits for name in edit.assigned}
    if moved := [name for name in (by.name, *table.key, *scope.key) if name.lower() in assigned]:
        raise unbatchable(
            f"it sets {moved[0]}, so a row could move into another batch",
            "Batch only statements that leave the key and the column `by` alone.",
        )
    for key in session.rules(table).incoming:
        only_updates = edits and all(edit.assigned for edit in edits)
        spares = only_updates and assigned.isdisjoint(name.lower() for name in key.parent_columns)
        if key.child.label == table.label and not spares:
            raise unbatchable(
                f"rows of {table.label} refer to each other, across batches too", "Run it without batch=."
            )
    columns = [column.name for column in table.columns]
    fence = read_batched(f"DELETE FROM {table.sql} WHERE {scope.where or 'TRUE'}", session.dialect)
    assert isinstance(fence, Edit)
    if through := _reader_of(session, table, [name for edit in (*edits, fence) for name in names_read(edit, columns)]):
        raise unbatchable(
            f"it reads {table.label} again (as {through}), so each batch would see what the earlier ones wrote",
            "Save what it reads in another table first, or use a backfill, whose source is read once.",
        )


def vet_source(session: Session, scope: Scope, by: Column, stage: str, names: Sequence[str], mode: str) -> None:
    """`stage` holds the rows to be loaded, in the columns `names`."""
    table, spell = scope.table, session.spell
    exact = [c.name for c in map(table.column, names) if c.type == c.saved_type and not c.collated]
    rules = session.rules(table)
    if scope.declared and scope.where and not rules.triggers:
        (statement,) = sql.parse_script(f"DELETE FROM {table.sql} WHERE {scope.where}", session.dialect)
        terms = [t.sql for t in statement.writes[0].conditions if all(match_name(name, exact) for name in t.columns)]
        if terms and session.count(stage, f"{all_of(f'({term})' for term in terms)} IS NOT TRUE"):
            raise outside_slice(table, scope)
    keys = [scope.key or table.key] if mode != "append" else []
    keys += [table.key, *(unique.columns for unique in rules.uniques if not unique.where)] if mode == "replace" else []
    for key in dict.fromkeys(key for key in keys if key and by.name not in key and set(key) <= set(names)):
        same = all_of(
            f"{spell.read(column, 't.')} = CAST(s.{quote(column.name)} AS {column.type})"
            for column in map(table.column, key)
        )
        moves = f"{spell.read(by, 't.')} IS DISTINCT FROM s.{quote(by.name)}"
        if rows := session.count(f"(SELECT 1 FROM {stage} s JOIN {spell.rows_of(table)} t ON {same} WHERE {moves})"):
            raise unbatchable(
                f"the source gives {rows:,} existing values of ({commas(key)}) another {by.name}, and so another batch",
                f"Go by {key[0]}, or run it without batch=.",
            )


def _reader_of(session: Session, table: Table, names: Iterable[str]) -> str | None:
    """The one of the names that leads to the table, itself or through views and functions."""
    origins, seen = {name: name for name in names}, set[str]()
    while origins:
        seen |= origins.keys()
        last = {name: split_name(name)[-1].text.lower() for name in origins}
        for name in origins:
            if last[name] == table.name.lower() and _means(session, name, table):
                return origins[name]
        by_last = {last[name]: origin for name, origin in origins.items()}
        found = session.query(_DEFINITIONS[session.dialect].format(names=commas(map(session.spell.literal, by_last))))
        origins = {
            name: by_last.get(owner.lower(), owner)
            for owner, code in found
            for name in names_in(code or "")
            if name not in seen
        }
    return None


def _means(session: Session, name: str, table: Table) -> bool:
    try:
        return len(split_name(name)) == 1 or session.table(name).label == table.label
    except RollbackError as error:
        if error.transient:
            raise
        return False
