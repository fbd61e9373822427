"""DuckDB lets a delete commit over another connection's update. A fresh snapshot shows one that has landed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.backends.rows.session import Contention
from airflow_rollback_provider.backends.rows.spelling import cells
from airflow_rollback_provider.core.tables import Table

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.duckdb.session import DuckDBSession

IDS_AT_ONCE = 40_000


class Races:
    """Only a connection of this process can write to the file, and DuckDB numbers those as they are opened.

    So there was no race if ours was the only one when the transaction began, and no other has been opened since.
    """

    def __init__(self, session: DuckDBSession) -> None:
        self._session = session
        self._newest: int | None = None

    def begin(self) -> None:
        self._newest = self._next_number()

    def require_none(self, table: Table, rows: str) -> None:
        session, spell = self._session, self._session.spell
        if not spell.has_row_id(table) or self._still_alone() or not session.count(rows):
            return
        alive = f"SELECT rowid FROM {table.sql} WHERE rowid IN (SELECT r0 FROM {rows} y)"
        digest = f"hash(r0, {spell.quick_hash(cells(table, 'c'))})"
        removed = session.temp(f"SELECT r0, {digest} AS h FROM {rows} x WHERE r0 NOT IN ({alive})")
        for first, last, ids, saved in self._pages(removed):
            with closing(session.connection.cursor()) as fresh:
                for statement in spell.set(session.settings()):
                    fresh.execute(statement)
                chosen = f"rowid BETWEEN {first} AND {last} AND rowid IN (SELECT unnest(CAST($1 AS BIGINT[])))"
                now = fresh.execute(f"SELECT sum({digest}) FROM {spell.scan(table, chosen)} x", [ids])
                if now.fetchall() != [(saved,)]:
                    raise Contention

    def _still_alone(self) -> bool:
        if self._newest is not None:
            number = self._next_number()
            self._newest = number if number == self._newest + 1 else None
        return self._newest is not None

    def _next_number(self) -> int | None:
        """That of a new connection, unless a third is open."""
        with closing(self._session.connection.cursor()) as probe:
            ((number, count),) = probe.execute(
                "SELECT system.main.current_connection_id(), * FROM system.main.duckdb_connection_count()"
            ).fetchall()
        return number if count == 2 else None

    def _pages(self, rows: str) -> Iterator[tuple[Any, ...]]:
        last = -1
        while True:
            page = f"(SELECT * FROM {rows} WHERE r0 > {last} ORDER BY r0 LIMIT {IDS_AT_ONCE})"
            (found,) = self._session.query(f"SELECT min(r0), max(r0), CAST(list(r0) AS VARCHAR), sum(h) FROM {page}")
            if (last := found[1]) is None:
                return
            yield found
