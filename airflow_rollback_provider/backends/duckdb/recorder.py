"""Records what a transaction writes on DuckDB.

Which tables it writes is known from the statements and the triggers. Within a table, a row keeps its id unless it
is moved to the end, so the rows outside a slice must have the same count and sum of hashes before and after.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.backends.rows.session import Beyond, Changes, Recorder, Scope
from airflow_rollback_provider.backends.rows.spelling import cells
from airflow_rollback_provider.sql import Statement

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.duckdb.session import DuckDBSession


@dataclass
class _Watch:
    """`ours` picks the rows that may have changed. `rest` is the checksum of the others, unless there are none."""

    scope: Scope
    image: str
    ours: str = "TRUE"
    rest: tuple[Any, ...] | None = None


class DuckDBRecorder(Recorder):
    def __init__(self, session: DuckDBSession, scopes: Sequence[Scope]) -> None:
        self._session = session
        self._settings = session.settings()
        self._watches = [self._start(scope) for scope in scopes]

    def run(self, statement: Statement) -> None:
        self._session.require_dml(statement.text)
        self._session.run_users(statement.text)

    def finish(self) -> list[Changes]:
        self._session.restore_settings(self._settings)
        if beyond := [watch.scope.table for watch in self._watches if watch.rest and self._rest(watch) != watch.rest]:
            raise Beyond(beyond)
        return [self._changes(watch) for watch in self._watches]

    def _start(self, scope: Scope) -> _Watch:
        session, spell, table = self._session, self._session.spell, scope.table
        copied = scope.copied if spell.has_row_id(table) else None
        with scope.hinting():
            watch = _Watch(scope, session.temp(f"SELECT * FROM {spell.scan(table, copied, [scope.inside])} x"))
        if copied is not None:
            last = session.value(f"SELECT coalesce(max(rowid), -1) FROM {table.sql}")
            watch.ours = f"({scope.within or 'TRUE'}) AND (rowid > {last} OR rowid IN (SELECT r0 FROM {watch.image}))"
            watch.rest = self._rest(watch)
        return watch

    def _rest(self, watch: _Watch) -> tuple[Any, ...]:
        spell, table = self._session.spell, watch.scope.table
        rows = spell.scan(table, f"({watch.scope.within or 'TRUE'}) AND NOT ({watch.ours})")
        return self._session.query(
            f"SELECT count(*), sum(hash(r0, {spell.quick_hash(cells(table, 'c'))})) FROM {rows} x"
        )[0]

    def _changes(self, watch: _Watch) -> Changes:
        session, spell, scope = self._session, self._session.spell, watch.scope
        with scope.hinting():
            after = session.temp(f"SELECT * FROM {spell.scan(scope.table, watch.ours, [scope.inside])} x")
        gone, new = (
            session.temp(f"SELECT * FROM {spell.missing_from(scope.table, rows, others)} x")
            for rows, others in ((watch.image, after), (after, watch.image))
        )
        return Changes(scope, gone, new)
