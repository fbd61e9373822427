"""Runs a migration's undo in the open transaction, and confirms it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.migrations.doomed import foreign_rows
from airflow_rollback_provider.backends.migrations.engine import Comparison, SchemaEngine, Tracker
from airflow_rollback_provider.backends.migrations.images import checksum
from airflow_rollback_provider.backends.rows.session import Depended, Unconvertible, Violation
from airflow_rollback_provider.backends.rows.spelling import Cell, Spelling, commas
from airflow_rollback_provider.backends.rows.undo import Undo, conflict_problem
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.migrations import Recast
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.outcomes import Reason, TableOutcome, UndoOutcome
from airflow_rollback_provider.core.plans import whole_table
from airflow_rollback_provider.core.tables import Column

NAMED = 4
_REASONS = {Violation: Reason.CONSTRAINT, Depended: Reason.DEPENDENT, Unconvertible: Reason.NOT_CASTABLE}


class Blocked(Exception):
    """The undo cannot go on, and its transaction must be rolled back."""

    def __init__(self, outcome: UndoOutcome) -> None:
        self.outcome = outcome


def named(addresses: Iterable[str]) -> str:
    found = sorted(addresses, key=lambda address: (len(address), address))
    return commas(found[:NAMED]) + (f" and {len(found) - NAMED} more" if len(found) > NAMED else "")


def unfit_rows(spell: Spelling, recast: Recast) -> str:
    """A query for the values that would change in the cast. One that does not convert at all makes it fail."""
    value, text = quote(recast.column), spell.text_type
    converted = recast.convert(value)
    readings = [converted, *([f"CAST({converted} AS {recast.interim})"] if recast.interim else [])]
    kept = [spell.same(Column("", text, text), f"CAST({reading} AS {text})", value) for reading in readings]
    return f"SELECT count(*) FROM {recast.table} WHERE CASE WHEN {kept[0]} THEN FALSE ELSE NOT {kept[-1]} END"


class Reversal:
    """A schema cannot be half undone, so `skip` stops at a conflict as `stop` does."""

    def __init__(
        self, engine: SchemaEngine, request: UndoRequest, tracker: Tracker, row_watch: Sequence[str] = ()
    ) -> None:
        assert request.plan.schema is not None
        self._engine = engine
        self._session = engine.session
        self._request = replace(request, on_conflict="overwrite" if request.on_conflict == "overwrite" else "stop")
        self._schema = request.plan.schema
        self._inverse = request.plan.schema.inverse
        self._tracker = tracker
        self._row_watch = row_watch

    def judge(self) -> list[TableOutcome]:
        """Before anything is dropped: is all as the migration left it, and is nothing of others' there?"""
        session = self._session
        session.execute(session.spell.set(self._request.plan.settings))
        start = self._tracker.start
        drifted = [address for address, digest in self._inverse.expects.items() if start.get(address) != digest]
        drifted += [f"table {whole_table(name).label}" for name in self._inverse.tables if not session.find(name)]
        if drifted:
            raise RollbackError(
                Code.SCHEMA_DRIFT,
                f"These are not as the migration left them: {named(set(drifted))}. Nothing was changed.",
                "Undo the later change first (--cascade does that for sagas), and undo again.",
            )
        counts = [(doomed.label, int(session.value(foreign_rows(session, doomed)))) for doomed in self._inverse.doomed]
        if self._request.on_conflict == "overwrite":
            return [TableOutcome(label, overwritten=count) for label, count in counts if count]
        self._block(
            [TableOutcome(label, conflicts={Reason.WOULD_DROP.value: count}) for label, count in counts if count]
        )
        return []

    def run(self, *, rows: bool = True) -> UndoOutcome:
        session, inverse = self._session, self._inverse
        session.execute([*session.spell.set(self._request.plan.settings), *session.spell.flush_deferred()])
        session.progress("Restoring the schema")
        try:
            self._tracker.run_own(inverse.prepare, inverse)
            session.forget()
            outcome = self._restore_rows() if rows and self._request.plan.written else UndoOutcome(applied=True)
            recasts = inverse.recasts if rows else ()
            counts = [(recast.label, int(session.value(unfit_rows(session.spell, recast)))) for recast in recasts]
            self._block([TableOutcome(label, conflicts={Reason.NOT_CASTABLE.value: n}) for label, n in counts if n])
            expected = [self._values(recast, recast.convert(quote(recast.column))) for recast in recasts]
            self._tracker.run_own(inverse.finish, inverse)
        except (Violation, Depended, Unconvertible) as error:
            raise Blocked(self._refusal(error)) from None
        for recast, values in zip(recasts, expected, strict=True):
            if self._values(recast, quote(recast.column)) != values:
                raise _unconfirmed(f"the values of {recast.label}.{recast.column}")
        return replace(outcome, notes=(*self._schema.notes, *outcome.notes))

    def confirm(self, comparison: Comparison) -> None:
        inverse, now = self._inverse, comparison.now
        if wrong := [address for address, digest in inverse.restores.items() if now.get(address) != digest]:
            raise _unconfirmed(named(wrong))
        ours = inverse.expects.keys() | inverse.restores.keys()
        start = self._tracker.start
        if theirs := [address for address in comparison.touched - ours if start.get(address) != now.get(address)]:
            problem = Problem(
                Code.CONFLICT.value,
                f"The undo would also drop or change {named(theirs)}, which the migration did not "
                "make. Nothing was changed.",
                "Drop or detach that first, or undo the change that made it.",
            )
            tally = TableOutcome(self._label, conflicts={Reason.DEPENDENT.value: len(theirs)})
            raise Blocked(UndoOutcome(applied=False, tables=(tally,), problem=problem))

    @property
    def _label(self) -> str:
        return commas(self._request.plan.labels[:NAMED]) or "the schema"

    def _restore_rows(self) -> UndoOutcome:
        """With triggers off: what they wrote during the migration is among the saved rows."""
        session, plan = self._session, self._request.plan
        tables = [table for written in plan.written if (table := session.find(written.sql))]
        off, on = self._engine.silence(tables)
        self._tracker.run_own(off, self._inverse)
        session.forget()
        undo = Undo(session, self._request, [table for name in self._row_watch if (table := session.find(name))])
        undo.verify_saved_rows()
        outcome = undo.judge()
        if not outcome.applied:
            raise Blocked(replace(outcome, problem=conflict_problem(outcome, self._mode)))
        undo.write()
        self._tracker.note_written(table.sql for table in undo.program.tables)
        self._tracker.run_own(on, self._inverse)
        return outcome

    @property
    def _mode(self) -> str:
        return "overwrite" if self._request.on_conflict == "overwrite" else "schema"

    def _values(self, recast: Recast, value: str) -> tuple[int, int]:
        text = self._session.spell.text_type
        rows = f"(SELECT CAST({value} AS {text}) AS v FROM {recast.table})"
        if recast.fills:
            return self._session.count(rows), 0
        return checksum(self._session, rows, [Cell(Column("v", text, text), "v")])

    def _block(self, tables: list[TableOutcome]) -> None:
        if tables:
            outcome = UndoOutcome(applied=False, tables=tuple(tables))
            mode = self._mode if Reason.WOULD_DROP in tables[0].conflicts else "overwrite"
            raise Blocked(replace(outcome, problem=conflict_problem(outcome, mode)))

    def _refusal(self, error: RollbackError) -> UndoOutcome:
        reason = _REASONS[type(error)]
        problem = Problem(
            Code.CONFLICT.value,
            f"Rows or objects made since are in the way of the old schema, so nothing was changed. {error.message}",
            "Mend or remove them, and undo again.",
        )
        return UndoOutcome(
            applied=False, tables=(TableOutcome(self._label, conflicts={reason.value: 1}),), problem=problem
        )


def _unconfirmed(what: str) -> RollbackError:
    return RollbackError(
        Code.UNCONFIRMED,
        f"Read again after the undo, these were not as before the migration: {what}. Nothing was changed.",
        "Write the reverse migration by hand.",
    )
