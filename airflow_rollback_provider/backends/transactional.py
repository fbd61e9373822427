"""A back end for any engine that supplies a `Session` and a `SchemaEngine`."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from airflow_rollback_provider.backends.base import ABORTED, Backend, Finding, Tried, UndoRequest
from airflow_rollback_provider.backends.migrations.engine import SchemaEngine
from airflow_rollback_provider.backends.migrations.migrating import Migrator
from airflow_rollback_provider.backends.migrations.rebuilds import close_rebuild, open_rebuild
from airflow_rollback_provider.backends.migrations.recording import find_all
from airflow_rollback_provider.backends.migrations.undoing import MigrationUndo
from airflow_rollback_provider.backends.rows.attempts import persist
from airflow_rollback_provider.backends.rows.batches import BatchChange
from airflow_rollback_provider.backends.rows.change import Change
from airflow_rollback_provider.backends.rows.markers import commit_with_marker, read_marker
from airflow_rollback_provider.backends.rows.sample import read_sample
from airflow_rollback_provider.backends.rows.saved import census_name
from airflow_rollback_provider.backends.rows.scopes import Scopes
from airflow_rollback_provider.backends.rows.script import write_script
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import TARGET
from airflow_rollback_provider.backends.rows.transactions import UndoTransactions
from airflow_rollback_provider.backends.rows.undo import Undo
from airflow_rollback_provider.backends.rows.windows import Lookout, close_window, open_window
from airflow_rollback_provider.core.changes import Backfill, BatchPart, Listener, Slice, SqlChange
from airflow_rollback_provider.core.checks import Reader
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import MigrationPart
from airflow_rollback_provider.core.outcomes import SampleRow, UndoOutcome
from airflow_rollback_provider.core.outside import Protected, Window
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan, whole_table


class TransactionalBackend(Backend):
    session: Session
    schema: SchemaEngine
    lookout = Lookout()
    _surveyed: tuple[SqlChange | Backfill | BatchPart, Change] | None = None

    def close(self) -> None:
        self.session.close()

    def identity(self) -> str | None:
        return str(self.session.value(f"SELECT id FROM {TARGET}")) if self.session.has_store() else None

    def prepare(self) -> str:
        def create(_: bool) -> None:
            with self.session.transaction(fenced=True):
                self.session.create_store()
                self.session.commit()

        self.session.require_store()
        if not self.session.has_store():
            persist(self.session, create)
        return str(self.identity())

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        with self.session.transaction():
            yield self.session

    @contextmanager
    def inspecting(self) -> Iterator[Reader]:
        with self.session.aside():
            yield self.session

    def survey(self, change: SqlChange | Backfill | MigrationPart | BatchPart) -> tuple[TablePlan, ...]:
        self.session.require_store()
        if isinstance(change, MigrationPart):
            names = [name for statement in change.statements for name in (*statement.alters, *statement.rewrites)]
            return tuple(whole_table(table.sql) for table in find_all(self.schema, names))
        return self._change(change).slices()

    def apply(
        self,
        change: SqlChange | Backfill | MigrationPart | BatchPart,
        key: str | None,
        attempt: str,
        sealed: Callable[[UndoPlan], None],
    ) -> str:
        runner = Migrator(self.schema, change) if isinstance(change, MigrationPart) else self._change(change)
        return runner.apply(key, attempt, sealed)

    def listen(self, listener: Listener) -> None:
        self.session.listener = listener

    def open_window(
        self, work: Protected, holder: tuple[str, str], token: str, key: str, opened: Callable[[Window], None]
    ) -> str:
        if work.rebuilds:
            return open_rebuild(self.schema, work, holder, token, key, opened, self.lookout)
        return open_window(self.session, work, holder, token, key, opened, self.lookout)

    def close_window(
        self, window: Window, key: str, attempt: str, sealed: Callable[[UndoPlan], None], *, interrupted: bool
    ) -> str:
        if window.baseline:
            return close_rebuild(self.schema, window, key, attempt, sealed)
        return close_window(self.session, window, key, attempt, sealed, self.lookout)

    def finish(self, part: MigrationPart, plan: UndoPlan, undo_key: str) -> dict[str, str | None]:
        return Migrator(self.schema, part).finish(plan, undo_key)

    def try_out(self, parts: Sequence[MigrationPart], then: Callable[[UndoPlan], None]) -> list[Tried]:
        tried: list[Tried] = []
        with self.schema.transaction():
            self.session.create_store()
            for number, part in enumerate(parts, 1):
                self.session.progress(f"Rehearsing {number} of {len(parts)}")
                try:
                    tried.append(Migrator(self.schema, part).within(f"trial{secrets.token_hex(6)}"))
                except RollbackError as error:
                    return [*tried, Tried(error=error.problem)]
            if tried and tried[-1].plan:
                then(tried[-1].plan)
        return tried

    def undo(self, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
        if request.plan.schema:
            return MigrationUndo(self.schema, request).commit(sealed)
        return UndoTransactions(self.session).undo(request, sealed)

    def rehearse(self, requests: Sequence[UndoRequest]) -> list[UndoOutcome]:
        return UndoTransactions(self.session).rehearse(requests, self._rehearse_migration)

    def foresee(self, request: UndoRequest, whole: UndoPlan) -> UndoOutcome | None:
        return UndoTransactions(self.session).foresee(request, whole)

    def marker(self, key: str) -> str | None:
        return read_marker(self.session, key)

    def abort(self, key: str) -> str:
        def mark(_: bool) -> str:
            with self.session.transaction():
                if winner := read_marker(self.session, key):
                    return winner
                commit_with_marker(self.session, key, ABORTED)
                return ABORTED

        return persist(self.session, mark)

    def script(self, requests: Sequence[UndoRequest]) -> str:
        return write_script(self.session, requests, str(self.identity()))

    def sample(self, request: UndoRequest, limit: int, merged_only: bool) -> dict[str, list[SampleRow]]:
        with self.session.transaction():
            undo = Undo(self.session, replace(request, unresolved=()))
            undo.judge()
            return {
                subject.plan.label: read_sample(self.session, subject, limit, merged_only)
                for subject in undo.program.subjects
            }

    def discard(self, plans: Sequence[UndoPlan]) -> None:
        names = [name for plan in plans for table in plan.written for name in (table.saved or "", census_name(table))]
        names += [new.saved for plan in plans if plan.schema for new in plan.schema.inverse.doomed if new.saved]
        names += [name for plan in plans for name in plan.kept]

        def drop(_: bool) -> None:
            with self.session.transaction():
                self.session.execute(f"DROP TABLE IF EXISTS {self.session.spell.saved(name)}" for name in {*names})
                self.session.commit()

        persist(self.session, drop)

    def diagnose(self, tables: Sequence[str]) -> list[Finding]:
        return [
            self.session.diagnose(),
            Finding.of("saved rows", self._try_store),
            *(Finding.of(f"table {name}", lambda name=name: self._try_table(name)) for name in tables),  # type: ignore[misc]
        ]

    def _rehearse_migration(self, request: UndoRequest) -> UndoOutcome:
        try:
            self.schema.hurry()
            return MigrationUndo(self.schema, request).within()
        except RollbackError as error:
            return UndoOutcome(applied=False, problem=error.problem)

    def _change(self, change: SqlChange | Backfill | BatchPart) -> Change:
        if self._surveyed is None or self._surveyed[0] is not change:
            made = BatchChange(self.session, change) if isinstance(change, BatchPart) else Change(self.session, change)
            self._surveyed = (change, made)
        return self._surveyed[1]

    def _try_store(self) -> str:
        self.session.require_store()
        existed = self.session.has_store()
        with self.session.transaction():
            self.session.create_store()
            self.session.temp("SELECT 1 AS probe")
        return "the schema _rollback is writable" if existed else "the schema _rollback can be set up"

    def _try_table(self, name: str) -> str:
        table = Scopes(self.session, [Slice(name)], (), None).all[0].table
        if lacking := [right for right in ("INSERT", "UPDATE", "DELETE") if not self.session.may(table, right)]:
            raise RollbackError(
                Code.NO_PRIVILEGE,
                f"This role lacks {', '.join(lacking)} on {table.label}.",
                f"GRANT {', '.join(lacking)} ON {table.label} to the role.",
            )
        matched = f"by ({', '.join(table.key)})" if table.key else "as whole rows, unless a slice gives a key"
        return f"can be changed and restored; rows are matched {matched}"
