"""A backfill as plain SQL, which loads what the real one loads and stops where that one is refused."""

from __future__ import annotations

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.backfill import source_columns
from airflow_rollback_provider.backends.rows.scopes import Scopes
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.core.changes import Backfill
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.tables import Table
from airflow_rollback_provider.service.by_hand.guards import NoScript, stop_unless_zero


def loading(session: Session, backfill: Backfill, tag: str) -> list[str]:
    """The source is staged first, since it may read the slice that it replaces."""
    if backfill.select is None:
        raise NoScript("its rows come from files")
    if backfill.mode == "merge":
        raise NoScript("it is a merge")
    spell = session.spell
    scope = Scopes(session, [backfill.into, *backfill.writes], (), backfill.parameters).all[0]
    table, rows = scope.table, spell.rows_of(scope.table)
    select = sql.check_query(sql.bind(backfill.select, backfill.parameters, session.dialect), session.dialect)
    source, values = _source(session, table, select)
    stage, tally = (spell.temp(quote(f"{tag}_{what}")) for what in ("source", "outside"))

    lines = [f"CREATE TEMP TABLE {stage} AS {source};"]
    if not backfill.allow_empty:
        empty = (
            f"The source of the backfill into {table.label} has no rows. Nothing was changed. "
            "Check the source and its dates. If no rows is right, set allow_empty=True."
        )
        lines.append(stop_unless_zero(session, f"SELECT CAST(count(*) = 0 AS integer) FROM {stage}", empty))
    writes = [f"DELETE FROM {rows} WHERE (\n{scope.replaced or 'TRUE'}\n);"] if backfill.mode == "replace" else []
    writes.append(
        f"INSERT INTO {table.sql} ({commas(map(quote, values))}) {spell.overriding}\n"
        f"  SELECT {commas(values.values())} FROM {stage} AS s;"
    )
    if scope.where:
        # Counted in the table, since the condition may read a default or a generated column.
        outside = f"count(*) AS n FROM {rows} WHERE (\n{scope.where}\n) IS NOT TRUE"
        strayed = (
            f"The backfill writes rows of {table.label} outside its slice. Nothing was changed. "
            "Narrow the select, or widen the slice."
        )
        writes = [
            f"CREATE TEMP TABLE {tally} AS SELECT {outside};",
            *writes,
            f"INSERT INTO {tally} SELECT -{outside};",
            stop_unless_zero(session, f"SELECT sum(n) FROM {tally}", strayed),
            f"DROP TABLE {tally};",
        ]
    return [*lines, *writes, f"DROP TABLE {stage};"]


def _source(session: Session, table: Table, select: str) -> tuple[str, dict[str, str]]:
    """The query that fills the stage `s`, and by column what is to be written. No row is read."""
    spell, names = session.spell, session.column_names(select)
    source = f"SELECT * FROM (\n{select}\n) s({commas(f's{i}' for i in range(len(names)))})"
    staged = session.table(session.temp(f"{source} LIMIT 0")).columns
    values = {}
    for target, column in zip(source_columns(table, names, by_position=True), staged, strict=True):
        if not target.generated:
            # A bare literal arrives as text, which not every engine assigns to other types.
            value, convert = f"s.{column.name}", spell.is_text(column) and not spell.is_text(target)
            values[target.name] = f"CAST({value} AS {spell.unsized(target)})" if convert else value
    return source, values
