"""A back end for any engine that supplies a `Warehouse`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import ClassVar

from airflow_rollback_provider.backends.base import ABORTED, Capabilities, Tried, UndoRequest
from airflow_rollback_provider.backends.warehouse import leases, store, windows
from airflow_rollback_provider.backends.warehouse.attempts import persist
from airflow_rollback_provider.backends.warehouse.change import Change, run_in_place
from airflow_rollback_provider.backends.warehouse.connected import ConnectedBackend
from airflow_rollback_provider.backends.warehouse.history import History
from airflow_rollback_provider.backends.warehouse.migrations import Migrations
from airflow_rollback_provider.backends.warehouse.rebuilds import closing, opening, undoing
from airflow_rollback_provider.backends.warehouse.rehearsal import rehearse
from airflow_rollback_provider.backends.warehouse.scopes import writable
from airflow_rollback_provider.backends.warehouse.script import write_script
from airflow_rollback_provider.backends.warehouse.undo import run_undo
from airflow_rollback_provider.core import changes
from airflow_rollback_provider.core.changes import Backfill, BatchPart, Listener, SqlChange
from airflow_rollback_provider.core.checks import Reader
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import MigrationPart
from airflow_rollback_provider.core.outcomes import SampleRow, UndoOutcome
from airflow_rollback_provider.core.outside import Protected, Window
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan


class WarehouseBackend(ConnectedBackend):
    capabilities = Capabilities(concurrent_processes=True, batches=False, enforced_keys=False)
    by_hand: ClassVar[str]
    """How a person runs a file there."""
    _surveyed: tuple[SqlChange | Backfill, Change] | None = None

    @cached_property
    def _migrations(self) -> Migrations:
        return Migrations(self.session)

    def instance(self) -> str:
        return self.session.instance()

    def prepare(self) -> str:
        if not self.identity():
            persist(self.session, lambda: store.create(self.session))
        return str(self.identity())

    @contextmanager
    def inspecting(self) -> Iterator[Reader]:
        if self._surveyed and self._surveyed[1].reader:
            yield self._surveyed[1].reader
        else:
            with self._migrations.inspecting() as reader:
                yield reader

    def inspected_all(self) -> bool:
        reader = self._surveyed and self._surveyed[1].reader
        return not (reader and reader.blind) and not self._migrations.blind

    def history(self) -> History:
        return History(self.session)

    def survey(self, change: changes.Change) -> tuple[TablePlan, ...]:
        if isinstance(change, MigrationPart):
            return self._migrations.survey(change)
        return persist(self.session, lambda: self._change(change).slices())

    def apply(self, change: changes.Change, key: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        if isinstance(change, MigrationPart):
            return self._migrations.apply(change, key, attempt, sealed)
        return self._change(change).apply(key, attempt, sealed)

    def run_in_place(self, change: changes.Change, window: Window, key: str) -> None:
        assert isinstance(change, SqlChange | Backfill)
        leases.join(self.session, window.token)
        self.session.tag(window)
        run_in_place(self.session, change, window.token, key)

    def listen(self, listener: Listener) -> None:
        self.session.listener = listener

    def cancel(self, saga_id: str) -> None:
        own = f"SUBSTR(name, 1, {len(saga_id) + 1}) = {self.session.spell.literal(saga_id + '/')}"
        leases.evict(self.session, f"{own} AND name LIKE '%/apply/%'")

    def open_window(
        self, work: Protected, holder: tuple[str, str], token: str, key: str, opened: Callable[[Window], None]
    ) -> str:
        begin = opening.open_window if work.rebuilds else windows.open_window
        return begin(self.session, work, holder, token, key, opened)

    def close_window(
        self, window: Window, key: str, attempt: str, sealed: Callable[[UndoPlan], None], *, interrupted: bool
    ) -> str:
        end = closing.close_window if window.shifts else windows.close_window
        return end(self.session, window, key, attempt, sealed, interrupted)

    def finish(self, part: MigrationPart, plan: UndoPlan, undo_key: str) -> dict[str, str | None]:
        return self._migrations.finish(part, plan, undo_key)

    def try_out(self, parts: Sequence[MigrationPart], then: Callable[[UndoPlan], None]) -> list[Tried]:
        return self._migrations.try_out(parts, then)

    def undo(self, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
        self.session.forget()
        if request.plan.schema and request.plan.schema.inverse.piecewise:
            return undoing.run_undo(self.session, request, sealed)
        if request.plan.schema:
            return self._migrations.undo(request, sealed)
        return run_undo(self.session, request, sealed)

    def rehearse(self, requests: Sequence[UndoRequest]) -> list[UndoOutcome]:
        def redefining(request: UndoRequest) -> UndoOutcome:
            if request.plan.schema and request.plan.schema.inverse.piecewise:
                return undoing.Undoing(self.session, request).judge()
            return self._migrations.rehearse(request)

        return rehearse(self.session, requests, redefining)

    def foresee(self, request: UndoRequest, whole: UndoPlan) -> UndoOutcome | None:
        raise _no_batches()

    def marker(self, key: str) -> str | None:
        return persist(self.session, lambda: store.read_marker(self.session, key))

    def abort(self, key: str) -> str:
        session = self.session

        def mark() -> str:
            leases.evict(session, f"name = {session.spell.literal(key)}")
            return store.read_marker(session, key) or session.commit(key, ABORTED, [])

        return persist(session, mark)

    def script(self, requests: Sequence[UndoRequest]) -> str:
        return write_script(self.session, requests, str(self.identity()), self.by_hand)

    def sample(self, request: UndoRequest, limit: int, merged_only: bool) -> dict[str, list[SampleRow]]:
        return {} if request.plan.schema else super().sample(request, limit, merged_only)

    def discard(self, plans: Sequence[UndoPlan]) -> None:
        self._migrations.discard([plan for plan in plans if plan.schema])
        names = [name for plan in plans for name in (*(table.saved or "" for table in plan.written), *plan.kept)]
        persist(self.session, lambda: store.drop(self.session, names))
        for inverse in (plan.schema.inverse for plan in plans if plan.schema and plan.schema.inverse.piecewise):
            persist(self.session, partial(closing.sweep, self.session.definitions(), inverse.token))

    def _change(self, change: SqlChange | Backfill | BatchPart) -> Change:
        if isinstance(change, BatchPart):
            raise _no_batches()
        if self._surveyed is None or self._surveyed[0] is not change:
            self._surveyed = (change, Change(self.session, change))
        return self._surveyed[1]

    def _try_store(self) -> str:
        session, spell = self.session, self.session.spell
        session.temp("SELECT 1 AS probe")
        if not self.identity():
            return f"{spell.database}.{spell.store} does not exist yet; the first change makes it, if the role may"
        session.query(f"DELETE FROM {spell.stored('lease')} WHERE FALSE")
        return f"{spell.database}.{spell.store} is writable"

    def _try_table(self, name: str) -> str:
        table = writable(self.session, name)
        self.session.run(self.session.spell.rights(table))
        matched = f"by ({', '.join(table.key)}) wherever that is unique" if table.key else "as whole rows"
        return f"can be copied and restored; rows are matched {matched}, unless a slice gives a key"


def _no_batches() -> RollbackError:
    return RollbackError(
        Code.BAD_ARGUMENT,
        "A change on a warehouse cannot run in batches. It is staged on a copy, and locks its table only to commit.",
        "Leave out batch=. To bound each commit, map the step over slices.",
    )
