"""Writes a patch with one statement, once its key is claimed and its undo is saved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from airflow_rollback_provider.backends.databricks.claims import SETTLED, Claims, Work
from airflow_rollback_provider.backends.databricks.errors import GUARD
from airflow_rollback_provider.backends.databricks.markers import Marker, Markers, Stage
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.backends.warehouse import writing
from airflow_rollback_provider.backends.warehouse.committing import moved, require_unaltered, saving_census
from airflow_rollback_provider.backends.warehouse.errors import Again, Lost, Stopped
from airflow_rollback_provider.backends.warehouse.patch import CHANGED, Patch
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.spelling import WarehouseSpelling
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.errors import Code, RollbackError


def record(session: Warehouse, key: str, attempt: str) -> str:
    """Mark a step or an undo that writes no row. Returns what the marker holds."""
    row = Markers(session).put(Marker(key, attempt))
    if row is None or row.is_claim:
        raise _taken()
    return row.attempt


def save(session: Warehouse, patch: Patch, settled: str = "") -> None:
    """`settled` is a query for the `rid`s that a partial undo deals with."""
    spell, plan = session.spell, patch.plan
    saved = spell.stored(plan.saved or "")
    session.query(spell.create_stored(plan.saved or "", f"AS SELECT * FROM {patch.rows} p WHERE {CHANGED}"))
    if plan.census:
        session.query(saving_census(session, patch))
    if settled:
        session.query(f"INSERT INTO {saved} (op, rid) SELECT '{SETTLED}', rid FROM ({settled}) x")


def commit(
    session: Warehouse,
    claim: Marker,
    work: Work,
    patch: Patch,
    table: WarehouseTable,
    *,
    guards: Sequence[str] = (),
    settled: str = "",
) -> str:
    """Returns what the marker holds. The patch was made from the claim's version of `table`.

    `guards` are further queries that must give 0.
    """
    claims = Claims(session)
    claim = replace(claim, stage=Stage.WRITING.value, label=table.label, work=work.text)
    if not claims.markers.claim(claim):
        raise _taken()
    try:
        save(session, patch, settled)
    except RollbackError:
        claims.withdraw(claim)
        raise
    live = replace(patch, table=table)
    statement = f"RESTORE TABLE {table.sql} TO VERSION AS OF {work.restores}"
    if work.restores is None:
        statement = merge(session.spell, claims.markers, claim, live, guards)
    failure: RollbackError | None = None
    if work.restores is not None and claims.markers.read(claim.name) != claim:
        raise _taken()
    try:
        session.run_users(statement)
    except (Lost, Stopped) as error:
        failure = error
        session.renew()
        claims.end(claim)
    except RollbackError as error:
        failure = error
        if not claims.adopt(claim):
            claims.withdraw(claim)
            require_unaltered(session, [live])
    else:
        claims.adopt(claim, committed=True)
    row = claims.markers.read(claim.name)
    if row and not row.is_claim and (failure or row.mark == claim.mark):
        return row.attempt
    if failure:
        raise moved(table.label) if failure.code is Code.LOCKED else failure
    raise RollbackError(
        Code.UNCONFIRMED,
        f"A write to {table.label} committed after another process had given it up. It has the mark {claim.mark}.",
        "Find that in DESCRIBE HISTORY, and compare its version with the one before.",
    )


def merge(spell: WarehouseSpelling, markers: Markers, claim: Marker, patch: Patch, guards: Sequence[str]) -> str:
    """It fails as a whole unless the claim stands, and the table has just the rows and columns that the patch expects.

    No statement can tell the copies of a row apart, so all are deleted, and those that stay are inserted again.
    """
    table = patch.table
    counts = [markers.lapsed(claim), spell.signature(table), writing.mismatches(spell, patch, after=False), *guards]
    guard = spell.assertion(f"SELECT {' + '.join(f'({count})' for count in counts)} AS cnt", GUARD)
    once = "ROW_NUMBER() OVER (PARTITION BY COALESCE(bf, rid) ORDER BY op)"
    numbered = f"SELECT p.*, {once} AS place FROM {patch.rows} p"
    source = (
        f"SELECT q.*, {markers.mark_column(claim)} FROM ({numbered}) q CROSS JOIN ({guard}) v "
        "WHERE v.ok AND (q.bf IS NULL OR q.place = 1)"
    )
    names, values = commas(map(spell.column, table.stored)), commas(f"_p.a{i}" for i in range(len(table.stored)))
    update = f"WHEN MATCHED AND _p.op = 'u' THEN UPDATE SET {writing.assignments(spell, patch)} "
    return (
        f"MERGE INTO {table.sql} AS _t USING ({source}) AS _p ON {markers.mark_condition(claim)} "
        f"AND {writing.within(spell, patch)} AND {writing.row_hash(spell, table)} = _p.bf "
        f"WHEN MATCHED AND _p.op = 'd' THEN DELETE {update if patch.plan.updated else ''}"
        f"WHEN NOT MATCHED AND _p.op IN ('i', 'k') THEN INSERT ({names}) VALUES ({values})"
    )


def _taken() -> Again:
    return Again(Code.LOCKED, "Another worker kept taking the same step or table.", "Try again when it has ended.")
