"""Undoes a migration. The undo is recorded like one, which saves what it drops and lets it be undone in turn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.migrations.attempts import Attempts
from airflow_rollback_provider.backends.migrations.engine import SchemaEngine
from airflow_rollback_provider.backends.migrations.images import table_checksum
from airflow_rollback_provider.backends.migrations.recording import Recording, find_all
from airflow_rollback_provider.backends.migrations.reversal import Blocked, Reversal
from airflow_rollback_provider.backends.rows.markers import commit_with_marker, read_marker
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import REHEARSE_ROWS
from airflow_rollback_provider.core.outcomes import UndoOutcome

Checksums = dict[str, tuple[int, int]]


class _Derived(NamedTuple):
    """What the derived undo does to the tables as they are now."""

    outcome: UndoOutcome
    start: Checksums
    end: Checksums


class MigrationUndo:
    def __init__(self, engine: SchemaEngine, request: UndoRequest) -> None:
        assert request.plan.schema is not None
        self._engine = engine
        self._session = engine.session
        self._request = request
        self._schema = request.plan.schema
        inverse = self._schema.inverse
        self._attempts = Attempts(engine, inverse.holding_data, inverse.tables)

    def commit(self, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
        """The author's own undo is kept only if it ends with the very rows and schema that the derived one does."""
        request = self._request

        def commit(run: Callable[[], UndoOutcome]) -> UndoOutcome | None:
            if read_marker(self._session, request.key):
                return None
            outcome = run()
            sealed(outcome)
            commit_with_marker(self._session, request.key, request.attempt)
            return outcome

        try:
            note: tuple[str, ...] = ()
            if self._schema.given and not read_marker(self._session, request.key):
                derived = self._attempts.alone(self._foresee)
                try:
                    return self._attempts.alone(lambda: commit(lambda: self._given(derived)))
                except (Blocked, RollbackError) as error:
                    if isinstance(error, RollbackError) and error.transient:
                        raise
                    note = (
                        "The given undo would have changed more or less than our own writes, so the derived one ran.",
                    )
            return self._attempts.alone(lambda: commit(lambda: self._derived(note)))
        except Blocked as blocked:
            return blocked.outcome

    def within(self, *, recorded: bool = False) -> UndoOutcome:
        """In the open transaction, for a dry run."""
        try:
            return self._attempts.within(lambda: self._derived() if recorded else self._foresee(summed=False).outcome)
        except Blocked as blocked:
            return blocked.outcome

    def _derived(self, notes: tuple[str, ...] = ()) -> UndoOutcome:
        recording = Recording(self._engine, self._attempts.watched)
        reversal = Reversal(self._engine, self._request, recording.tracker, self._attempts.row_watch)
        overwritten = reversal.judge()
        outcome = reversal.run()
        outcome = replace(outcome, tables=(*outcome.tables, *overwritten), notes=(*outcome.notes, *notes))
        return self._seal(recording, reversal, outcome)

    def _foresee(self, *, summed: bool = True) -> _Derived:
        tracker = self._engine.track(())
        reversal = Reversal(self._engine, self._request, tracker, self._attempts.row_watch)
        overwritten = reversal.judge()
        start = self._checksums(self._schema.inverse.tables if summed else ())
        outcome = reversal.run()
        self._session.forget()
        comparison = tracker.compare()
        reversal.confirm(comparison)
        outcome = replace(outcome, tables=(*outcome.tables, *overwritten))
        return _Derived(outcome, start, self._checksums((*comparison.written, *self._schema.touched) if summed else ()))

    def _given(self, derived: _Derived) -> UndoOutcome:
        statements = sql.read_migration(self._schema.given, None, self._session.dialect)
        hinted = [name for statement in statements for name in statement.rewrites]
        recording = Recording(self._engine, [*self._attempts.watched, *hinted])
        reversal = Reversal(self._engine, self._request, recording.tracker)
        reversal.judge()
        unchanged = self._checksums(self._schema.inverse.tables) == derived.start
        for statement in statements:
            recording.tracker.run(replace(statement, text=statement.in_transaction))
        outcome = replace(derived.outcome, notes=(*derived.outcome.notes, "The given undo ran."))
        outcome = self._seal(recording, reversal, outcome)
        assert outcome.redo is not None
        written = [table.sql for table in outcome.redo.written]
        if not unchanged or self._checksums((*derived.end, *written)) != derived.end:
            raise RollbackError(Code.UNCONFIRMED, "The given undo ends with other rows.", "Use the derived one.")
        return outcome

    def _seal(self, recording: Recording, reversal: Reversal, outcome: UndoOutcome) -> UndoOutcome:
        self._session.progress("Confirming by reading again")
        reversal.confirm(recording.compare())
        return replace(outcome, redo=recording.plan(self._request.attempt, REHEARSE_ROWS))

    def _checksums(self, names: tuple[str, ...]) -> Checksums:
        self._session.forget()
        tables = [table for table in find_all(self._engine, names) if not (table.is_view or table.partitioned)]
        return {table.sql: table_checksum(self._session, table) for table in tables}
