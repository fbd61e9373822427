"""Delta tables on Databricks, as SQL. A change or an undo is a saved patch, written by one guarded MERGE."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from airflow_rollback_provider.backends.base import Capabilities, UndoRequest
from airflow_rollback_provider.backends.databricks import history, undoing, windows
from airflow_rollback_provider.backends.databricks.backfill import Load
from airflow_rollback_provider.backends.databricks.claims import Claims
from airflow_rollback_provider.backends.databricks.errors import no_scripts, only_backfills
from airflow_rollback_provider.backends.databricks.inspecting import Preview
from airflow_rollback_provider.backends.databricks.markers import Markers
from airflow_rollback_provider.backends.databricks.session import DatabricksSession
from airflow_rollback_provider.backends.databricks.urls import source_of
from airflow_rollback_provider.backends.databricks.vacuum import vacuum
from airflow_rollback_provider.backends.warehouse import store
from airflow_rollback_provider.backends.warehouse.attempts import persist
from airflow_rollback_provider.backends.warehouse.connected import ConnectedBackend
from airflow_rollback_provider.backends.warehouse.scopes import declared_scopes, writable
from airflow_rollback_provider.core.changes import Backfill, BatchPart, Change, Limits, Listener, SqlChange
from airflow_rollback_provider.core.checks import Reader
from airflow_rollback_provider.core.lakes import MARK_VARIABLE, Needs, Vacuumed
from airflow_rollback_provider.core.migrations import MigrationPart
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.outside import Protected, Window
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.ports import Progress, Source

_NO_CHANGE = "SELECT 1"
"""The SQL with which the service asks for a protected step's slices."""


class DatabricksBackend(ConnectedBackend):
    dialect = "databricks"
    session: DatabricksSession
    capabilities = Capabilities(batches=False, enforced_keys=False, scripts=False)

    @classmethod
    def source(cls, url: str) -> Source:
        return source_of(url)

    def __init__(self, source: Source, limits: Limits, progress: Progress) -> None:
        self.session = DatabricksSession(source, limits, progress)
        self._preview: Preview | None = None

    def instance(self) -> str:
        return persist(self.session, self.session.instance)

    def prepare(self) -> str:
        if not self.identity():
            persist(self.session, Markers(self.session).create)
        return str(self.identity())

    @contextmanager
    def inspecting(self) -> Iterator[Reader]:
        yield self._preview or self.session

    def inspected_all(self) -> bool:
        return not (self._preview and self._preview.blind)

    def listen(self, listener: Listener) -> None:
        raise only_backfills("a task's own SQL")

    def survey(self, change: Change) -> tuple[TablePlan, ...]:
        def slices() -> tuple[TablePlan, ...]:
            if isinstance(change, SqlChange) and change.sql == _NO_CHANGE and change.writes:
                return tuple(scope.outline() for scope in declared_scopes(self.session, change.writes, None).values())
            return (self._load(change).scope.outline(),)

        return persist(self.session, slices)

    def apply(self, change: Change, key: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        def work() -> str:
            load = self._load(change)

            def shown(plan: UndoPlan) -> None:
                self._preview = Preview(self.session, load.patch) if load.patch and plan.rows else None
                sealed(plan)

            return load.apply(key, attempt, shown)

        return persist(self.session, work)

    def environment(self, window: Window) -> dict[str, str]:
        return {MARK_VARIABLE: window.token}

    def open_window(
        self, work: Protected, holder: tuple[str, str], token: str, key: str, opened: Callable[[Window], None]
    ) -> str:
        return persist(self.session, lambda: windows.open_window(self.session, work, holder, token, key, opened))

    def close_window(
        self, window: Window, key: str, attempt: str, sealed: Callable[[UndoPlan], None], *, interrupted: bool
    ) -> str:
        return persist(self.session, lambda: windows.close_window(self.session, window, key, attempt, sealed))

    def finish(self, part: MigrationPart, plan: UndoPlan, undo_key: str) -> NoReturn:
        raise only_backfills("a migration")

    def try_out(self, parts: Sequence[MigrationPart], then: Callable[[UndoPlan], None]) -> NoReturn:
        raise only_backfills("a migration")

    def foresee(self, request: UndoRequest, whole: UndoPlan) -> NoReturn:
        raise only_backfills("a change in batches")

    def script(self, requests: Sequence[UndoRequest]) -> NoReturn:
        raise no_scripts()

    def undo(self, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
        return undoing.undo(self.session, request, sealed)

    def rehearse(self, requests: Sequence[UndoRequest]) -> list[UndoOutcome]:
        return undoing.rehearse(self.session, requests)

    def marker(self, key: str) -> str | None:
        return persist(self.session, lambda: Claims(self.session).marker(key))

    def abort(self, key: str) -> str:
        return persist(self.session, lambda: Claims(self.session).abort(key))

    def discard(self, plans: Sequence[UndoPlan]) -> None:
        names = [table.saved or "" for plan in plans for table in plan.written]
        persist(self.session, lambda: store.drop(self.session, names))
        persist(self.session, self.session.drop_leftovers)

    def vacuum(self, table: str, retain_hours: float | None, needs: Needs, *, dry_run: bool) -> Vacuumed:
        return persist(self.session, lambda: vacuum(self.session, table, retain_hours, needs, dry_run=dry_run))

    def _load(self, change: Change) -> Load:
        if isinstance(change, Backfill):
            return Load(self.session, change)
        kinds = {SqlChange: "SQL other than a backfill", BatchPart: "a change in batches"}
        raise only_backfills(kinds.get(type(change), "a migration"))

    def _try_store(self) -> str:
        spell = self.session.spell
        if not self.identity():
            return f"{spell.database}.{spell.store} does not exist yet; the first change makes it, if the principal may"
        self.session.temp("SELECT 1 AS probe")
        return f"{spell.database}.{spell.store} is writable"

    def _try_table(self, name: str) -> str:
        table = writable(self.session, name)
        version = history.latest(self.session, table.sql)
        self.session.query(f"SELECT 1 FROM {history.as_of(table, version).sql} LIMIT 0")
        matched = f"by ({', '.join(table.key)}) wherever that is unique" if table.key else "as whole rows"
        return f"can be read at version {version}; rows are matched {matched}, unless a slice gives a key"
