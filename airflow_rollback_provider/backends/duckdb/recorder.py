"""Records what a transaction writes on DuckDB.

Which tables it writes is known from the statements and the triggers. Within a table, a row keeps its id unless it
is moved to the end, and a cell changes in place only if a statement assigns its column. So the rows outside a slice
must have the same count before and after, and the same sum of hashes over those columns.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from airflow_rollback_provider.backends.rows.saved import positions
from airflow_rollback_provider.backends.rows.session import Beyond, Changes, Recorder, Scope
from airflow_rollback_provider.backends.rows.spelling import cells, commas
from airflow_rollback_provider.sql import Statement

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.duckdb.session import DuckDBSession


@dataclass
class _Watch:
    """
    :param last: the highest row id beforehand; `None` in a table that has no row ids.
    :param rest: the checksum of the rows that are not in the image, unless there can be none.
    """

    scope: Scope
    image: str
    last: int | None = None
    rest: tuple[int, int] | None = None

    @property
    def assigned(self) -> Sequence[int]:
        table, names = self.scope.table, None if self.scope.whole else self.scope.assigned
        return range(len(table.stored)) if names is None else positions(table, sorted(names))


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
        found = [(watch, *self._now(watch)) for watch in self._watches]
        if beyond := [
            watch.scope.table for watch, *rows in found if watch.rest and self._rest(watch, *rows) != watch.rest
        ]:
            raise Beyond(beyond)
        return [self._changes(*each) for each in found]

    def _start(self, scope: Scope) -> _Watch:
        session, spell, table = self._session, self._session.spell, scope.table
        copied = scope.copied if spell.has_row_id(table) else None
        with scope.hinting():
            watch = _Watch(scope, session.temp(f"SELECT * FROM {spell.scan(table, copied, [scope.inside])} x"))
        if spell.has_row_id(table):
            watch.last = session.value(f"SELECT coalesce(max(rowid), -1) FROM {table.sql}")
        if copied is not None:
            watch.rest = self._rest(watch, watch.image)
        return watch

    def _rest(self, watch: _Watch, *ours: str) -> tuple[int, int]:
        """The table's checksum, less that of some of its rows. In a batch, only that of its range."""
        spell, table = self._session.spell, watch.scope.table
        total = f"sum(hash(r0, {spell.quick_hash(cells(table, 'c', watch.assigned))}))" if watch.assigned else "0"
        (count, checksum), *others = (
            self._session.query(f"SELECT count(*), coalesce({total}, 0) FROM {rows} x")[0]
            for rows in (spell.scan(table, watch.scope.within), *ours)
        )
        return count - sum(each[0] for each in others), checksum - sum(each[1] for each in others)

    def _now(self, watch: _Watch) -> tuple[str, str]:
        """The rows that were appended, and the assigned cells of those that are still in their places."""
        session, spell, scope = self._session, self._session.spell, watch.scope
        table, within = scope.table, f"({scope.within})" if scope.within and watch.rest else "TRUE"
        later = "TRUE" if watch.last is None else f"{within} AND rowid > {watch.last}"
        ((first, last),) = session.query(f"SELECT min(r0), max(r0) FROM {watch.image}")
        earlier = "FALSE" if watch.last is None or first is None else f"{within} AND rowid BETWEEN {first} AND {last}"
        values = commas(["x.r0", *(f"x.c{i}" for i in watch.assigned), "x.inside"])
        with scope.hinting():
            return (
                session.temp(f"SELECT * FROM {spell.scan(table, later, [scope.inside])} x"),
                session.temp(
                    f"SELECT {values}, {spell.all_same(table, 'x.c', 'y.c', watch.assigned)} AS same "
                    f"FROM {spell.scan(table, earlier, [scope.inside])} x JOIN {watch.image} y ON y.r0 = x.r0"
                ),
            )

    def _changes(self, watch: _Watch, appended: str, kept: str) -> Changes:
        session, scope, gone = self._session, watch.scope, watch.image
        ((same, edited),) = session.query(f"SELECT count(*) FILTER (same), count(*) FILTER (NOT same) FROM {kept}")
        if same:
            gone = session.temp(f"SELECT * FROM {gone} WHERE r0 NOT IN (SELECT r0 FROM {kept} WHERE same)")
        if edited:
            values = commas(f"{'x' if i in watch.assigned else 'y'}.c{i}" for i in range(len(scope.table.stored)))
            session.execute(
                f"INSERT INTO {appended} SELECT x.r0, {values}, x.inside "
                f"FROM {kept} x JOIN {gone} y ON y.r0 = x.r0 WHERE NOT x.same"
            )
        return Changes(scope, gone, appended, swept=not same and scope.is_all_copied)
