"""Runs one transaction of a batched change.

The first marks out the ranges. Where rows are loaded it also copies their source, which is thus read only once.
Each of the others is the change itself, confined to one range.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows import ranges
from airflow_rollback_provider.backends.rows.backfill import Load
from airflow_rollback_provider.backends.rows.batchable import vet_change, vet_source
from airflow_rollback_provider.backends.rows.change import Change, require_within_limit
from airflow_rollback_provider.backends.rows.saved import positions, save, shared
from airflow_rollback_provider.backends.rows.scopes import both
from airflow_rollback_provider.backends.rows.session import Beyond, Changes, Recorder, Scope, Session
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.core.changes import Backfill, BatchPart
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.plans import BatchPlace, TablePlan, UndoPlan
from airflow_rollback_provider.core.tables import Table
from airflow_rollback_provider.sql.batching import Edit, Insert, read_batched, unbatchable


class BatchChange(Change):
    def __init__(self, session: Session, part: BatchPart) -> None:
        super().__init__(session, part.change)
        self._part = part
        writes = [read_batched(statement.text, session.dialect) for statement in self._statements]
        self._edits = [write for write in writes if isinstance(write, Edit)]
        self._insert = next((write for write in writes if isinstance(write, Insert)), None)
        self._scope = self._scope_of(writes[0].table) if writes else self._scopes.all[0]
        self._by = self._scope.table.column(part.batch.by)
        self._ranges: list[ranges.Range] = []
        self._key: str | None = None
        if part.ranges is None:
            vet_change(session, self._scope, self._by, writes, self._edits)

    def apply(self, key: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        """A dry run of the first transaction goes on with the first batch."""
        self._key = key
        if self._part.ranges is None and self._edits:
            self._session.progress("Marking out the batches")
            self._ranges = self._cut_table()
        return super().apply(key, attempt, sealed)

    def _record(self, attempt: str) -> UndoPlan:
        part = self._part
        if part.ranges is not None:
            return super()._record(attempt)
        plan = self._mark_out(attempt)
        if self._key is not None:
            return plan
        self._part = replace(part, ranges=plan, number=1)
        try:
            return super()._record(attempt)
        finally:
            self._part = part

    def _run(self, backfill: Backfill | None, statements: list[sql.Statement]) -> tuple[list[Changes], dict[str, int]]:
        session, scope, by, marked = self._session, self._scope, self._by, self._part.ranges
        assert marked is not None
        current = ranges.recall(session, marked.kept[0], self._part.number)

        def within(qualifier: str = "") -> str:
            return current.condition(session, by, session.spell.read(by, qualifier))

        texts = [edit.within(within(edit.qualifier)) for edit in self._edits]
        stage = session.spell.saved(marked.kept[-1])
        select = f"SELECT * FROM {stage} WHERE {within()}"
        if backfill:
            backfill = replace(backfill, select=select, source=None, parameters=None, allow_empty=True)
        elif insert := self._insert:
            columns = [scope.table.column(column.name) for column in session.table(stage).columns]
            values = commas(
                quote(c.name) if c.type == c.saved_type else f"CAST({quote(c.name)} AS {c.type})" for c in columns
            )
            names = commas(quote(column.name) for column in columns)
            texts = [f"INSERT INTO {insert.table} ({names}) {insert.overriding} SELECT {values} FROM ({select}) s"]
        where, replaced = scope.where, scope.replaced
        scope.where, scope.replaced, scope.within = both(where, within()), both(replaced, within()), within()
        try:
            found = super()._run(backfill, [sql.Statement(text, "write") for text in texts])
        except Beyond:
            if scope.where is not None:
                raise
            # Reading the hinted rows failed. Without its hint a batch has its range, and need not watch the rest.
            if where is not None:
                raise Beyond([]) from None
            message = f"The batch's rows of {scope.table.label} could not be read."
            raise RollbackError(Code.STATEMENT_FAILED, message, "See the server's log, and try again.") from None
        finally:
            # The bounds must reach no plan and no message. A hint that has failed stays dropped.
            scope.where, scope.replaced, scope.within = scope.where and where, replaced, None
        (place,) = positions(scope.table, [by.name])
        strays = f"({current.condition(session, by, f'x.c{place}')}) IS NOT TRUE"
        written = [rows for change in found[0] if change.scope is scope for rows in (change.gone, change.new)]
        if any(session.count(rows, strays) for rows in written):
            raise unbatchable(
                f"a trigger or a cascade writes rows of {scope.table.label} beyond the batch's range of {by.name}",
                "Go by a column that nothing rewrites, or run it without batch=.",
            )
        return found

    def _keep(self, table: Table, plan: TablePlan, gone: str, new: str, alone: bool) -> TablePlan:
        plan = shared(self._session, table, plan, self._place(), self._key or plan.saved or "")
        return save(self._session, table, plan, gone, new, tally=False)  # a census would read the whole slice

    def _place(self) -> BatchPlace:
        part = self._part
        assert part.ranges is not None and part.ranges.batch is not None
        return replace(part.ranges.batch, number=part.number, pause=part.batch.pause)

    def _complete(self, plan: UndoPlan) -> UndoPlan:
        part, plan = self._part, replace(plan, batch=self._place())
        require_within_limit(self._session.limits, plan, part.written)
        if part.ranges and part.number == self._place().count:
            self._session.execute(f"DROP TABLE {self._session.spell.saved(name)}" for name in part.ranges.kept)
        return plan

    def _say(self, phase: str) -> None:
        """The service reports whole batches."""

    def _scope_of(self, name: str) -> Scope:
        table = self._session.locate(name).table
        if table.is_view:
            raise unbatchable(f"{table.label} is not a table", "Write to the table that holds the rows.")
        return next(scope for scope in self._scopes.all if scope.table.label == table.label)

    def _cut_table(self) -> list[ranges.Range]:
        session, scope = self._session, self._scope

        def cut(where: str | None) -> list[ranges.Range]:
            return ranges.cut(session, self._by, [(scope.table.sql, where)], self._part.batch.size, session.transaction)

        try:
            return cut(scope.where)
        except RollbackError as error:
            if scope.declared or scope.where is None or error.transient or error.code is Code.PAST_LIMIT:
                raise
            return cut(None)  # an inferred condition may fail on rows that its statement never tests

    def _mark_out(self, attempt: str) -> UndoPlan:
        session, scope, part = self._session, self._scope, self._part
        kept = [f"{attempt}_ranges"]
        if not self._edits:
            kept.append(f"{attempt}_source")
            stage, mode = session.spell.saved(kept[1]), self._backfill.mode if self._backfill else "append"
            session.progress("Copying the source")
            vet_source(session, scope, self._by, stage, self._stage(kept[1]), mode)
            sides = [(stage, None), *([(scope.table.sql, scope.replaced)] if mode == "replace" else [])]
            session.progress("Marking out the batches")
            by = replace(self._by, nullable=True)
            self._ranges = ranges.cut(session, by, sides, part.batch.size, nullcontext)
        ranges.keep(session, kept[0], self._ranges)
        return UndoPlan((), kept=tuple(kept), batch=BatchPlace(part.step, scope.table.label, 0, len(self._ranges)))

    def _stage(self, name: str) -> list[str]:
        """Copy the source, in the table's own types. Returns the columns that it has."""
        session, spell, table, by = self._session, self._session.spell, self._scope.table, self._by
        load = Load(session, self._backfill, self._scope) if self._backfill else None
        fill = load.fill if load else self._inserted()
        recorder, session.listener = session.recorder([]), None
        rows, values = fill(recorder)
        try:
            recorder.finish()
        except Beyond as beyond:
            raise unbatchable(f"its source writes to {commas(beyond.labels)}", "Select only.") from None
        if by.name not in values:
            raise unbatchable(f"its source does not give {by.name}", "Go by one of the columns that it loads.")
        shape = commas(
            f"{spell.read(c) if c.type == c.saved_type else f'CAST(NULL AS {c.saved_type})'} AS {quote(c.name)}"
            for c in map(table.column, values)
        )
        stage = spell.saved(name)
        session.execute(f"CREATE TABLE {stage} AS SELECT {shape} FROM {table.sql} LIMIT 0")
        session.make_private(stage)
        session.execute(f"INSERT INTO {stage} SELECT {commas(values.values())} FROM {rows} ORDER BY {values[by.name]}")
        session.execute([*spell.index(stage, quote(by.name)), *spell.analyze(stage, [quote(by.name)])])
        session.forget()
        return list(values)

    def _inserted(self) -> Callable[[Recorder], tuple[str, dict[str, str]]]:
        """Like `Load.fill`, for the rows of an INSERT."""
        session, insert = self._session, self._insert
        assert insert is not None
        table = session.table(insert.table)
        columns = [table.column(name) for name in insert.columns]
        if not columns:
            width = len(session.column_names(f"{insert.prefix} SELECT * FROM (\n{insert.query}\n) q"))
            columns = list(table.stored[:width] if session.dialect == "postgres" else table.stored)
        names = [quote(column.name) for column in columns]
        temp = session.temp(f"SELECT {commas(names)} FROM {table.sql} LIMIT 0")

        def fill(recorder: Recorder) -> tuple[str, dict[str, str]]:
            recorder.run(sql.Statement(f"{insert.prefix} INSERT INTO {temp} ({commas(names)}) {insert.query}", "write"))
            return f"{temp} s", {column.name: f"s.{quote(column.name)}" for column in columns}

        return fill
