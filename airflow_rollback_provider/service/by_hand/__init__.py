"""For L0: a change and its undo, as SQL that a person runs without this package."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.base import Backend
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.transactional import TransactionalBackend
from airflow_rollback_provider.core.changes import Backfill, SqlChange
from airflow_rollback_provider.core.migrations import Reversibility
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.tables import Table
from airflow_rollback_provider.service.by_hand.backfill import loading
from airflow_rollback_provider.service.by_hand.guards import NoScript, block, require_no_cascade, still_no_cascade
from airflow_rollback_provider.service.by_hand.undo import undo_of
from airflow_rollback_provider.service.intents import terminated
from airflow_rollback_provider.sql.migration import as_texts

__all__ = ["ENGINES", "NoScript", "migration_script", "rows_script"]

ENGINES = ("postgres", "duckdb")
COPIES = "_rollback_by_hand"
"""Not the service's own schema: a person who made that would own it, and so shut the service out."""

_REVOKE = """\
DECLARE who text;
BEGIN
FOR who IN SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END
  FROM pg_catalog.pg_class, aclexplode(relacl) WHERE oid = CAST({name} AS regclass) AND grantee <> relowner
LOOP EXECUTE format('REVOKE ALL ON %s FROM %s', {name}, who); END LOOP;
END"""


def rows_script(backend: Backend, change: SqlChange | Backfill, tag: str) -> str:
    """The undo goes by a copy from before and one from after, and touches only rows that are still as we left them.

    Nothing fences SQL that is run by hand, so whole tables are copied.
    """
    assert isinstance(backend, TransactionalBackend)
    session, slices = backend.session, backend.survey(change)
    with session.transaction():
        tables = [session.table(plan.sql) for plan in slices]
        if not tables:
            raise NoScript("its text names no table that it writes")
        for table in tables:
            require_no_cascade(session, table)
        forward = loading(session, change, tag) if isinstance(change, Backfill) else _statements(change, session)
    before, after = ([quote(COPIES, f"{tag}_{n}_{when}") for n in range(len(tables))] for when in ("before", "after"))
    dropping = ["-- Once no undo is wanted any more, drop the copies:"]
    dropping += [f"-- DROP TABLE {copy};" for copy in (*before, *after)]

    lines = _opening(session)
    lines += [guard for table in tables for guard in still_no_cascade(session, table)]
    lines += [*_copying(session, tables, before), *forward, *_copying(session, tables, after), "COMMIT;", *dropping]
    lines += ["", "-- UNDO", "-- It does not cover what triggers wrote in other tables, and may set them off itself."]
    for table, was, became in reversed(list(zip(tables, before, after, strict=True))):
        lines += undo_of(session, table, was, became)
    return "\n".join([*lines, *dropping])


def migration_script(text: str, plans: Sequence[UndoPlan]) -> str:
    schemas = [plan.schema for plan in reversed(plans) if plan.schema]
    if not schemas:
        raise NoScript("no undo was derived for it")
    kinds = {said.reversibility for schema in schemas for said in schema.statements}
    if kinds != {Reversibility.REVERSIBLE} or any(plan.written for plan in plans):
        raise NoScript("it may destroy data, which statements alone would not bring back")
    undo = [terminated(each) for schema in schemas for each in (*schema.inverse.prepare, *schema.inverse.finish)]
    warning = "-- What it drops goes with all that others have written there since."
    return "\n".join([terminated(text), "", "-- UNDO", warning, *undo])


def _statements(change: SqlChange, session: Session) -> list[str]:
    """Without its own COMMIT, after which the second copy would take others' writes for ours."""
    texts = sql.bind_all(as_texts(change.sql), change.parameters, session.dialect)
    statements = [each for text in texts for each in sql.parse_script(text, session.dialect)]
    if any(write.cascade for each in statements for write in each.writes):
        raise NoScript("TRUNCATE with CASCADE empties tables that it does not name")
    return [terminated(each.text) for each in statements]


def _opening(session: Session) -> list[str]:
    if session.dialect != "postgres":
        return ["BEGIN;", f"CREATE SCHEMA IF NOT EXISTS {quote(COPIES)};"]
    # IF NOT EXISTS would need the right to make a schema even where it is there.
    making = f"BEGIN IF to_regnamespace('{COPIES}') IS NULL THEN CREATE SCHEMA {quote(COPIES)}; END IF; END"
    return ["BEGIN ISOLATION LEVEL REPEATABLE READ;", block(making)]


def _copying(session: Session, tables: Sequence[Table], copies: Sequence[str]) -> Iterator[str]:
    for table, copy in zip(tables, copies, strict=True):
        yield f"CREATE TABLE {copy} AS SELECT * FROM {table.sql};"
        if session.dialect == "postgres":  # default privileges may have granted it to others
            yield block(_REVOKE.format(name=session.spell.literal(copy)))
