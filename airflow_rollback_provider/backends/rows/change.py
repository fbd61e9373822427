"""Runs a change and saves its undo, in one transaction."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.attempts import persist
from airflow_rollback_provider.backends.rows.backfill import Load
from airflow_rollback_provider.backends.rows.markers import commit_with_marker, read_marker
from airflow_rollback_provider.backends.rows.rules import Trigger, stamped_columns
from airflow_rollback_provider.backends.rows.saved import save, usable_key
from airflow_rollback_provider.backends.rows.scopes import Scopes
from airflow_rollback_provider.backends.rows.session import Changes, Scope, Session
from airflow_rollback_provider.backends.rows.transactions import UndoTransactions
from airflow_rollback_provider.core.changes import Backfill, Limits, SqlChange
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.tables import Table


class Change:
    def __init__(self, session: Session, change: SqlChange | Backfill) -> None:
        self._session = session
        self._backfill = change if isinstance(change, Backfill) else None
        self._statements: list[sql.Statement] = []
        if isinstance(change, Backfill):
            self._scopes = Scopes(session, [change.into, *change.writes], (), change.parameters)
            for scope in self._scopes.all[1:]:
                scope.direct = False
            if change.mode != "merge":
                self._scopes.all[0].assigned = frozenset()
        else:
            texts = [change.sql] if isinstance(change.sql, str) else list(change.sql) or [""]
            for text in sql.bind_all(texts, change.parameters, session.dialect):
                self._statements += sql.parse_script(text, session.dialect)
            self._scopes = Scopes(session, change.writes, self._statements, change.parameters)

    def slices(self) -> tuple[TablePlan, ...]:
        return tuple(_outline(scope, scope.where) for scope in self._scopes.all)

    def apply(self, key: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        session = self._session

        def work(fenced: bool) -> str:
            scopes = self._scopes.all
            slices = [(scope.table, scope.where) for scope in scopes]
            emptied = [relation for scope in scopes for relation in scope.emptied]
            with (
                session.holding(slices) if key else nullcontext(),
                session.transaction([scope.table for scope in scopes], emptied, fenced=fenced),
            ):
                if key is None:
                    session.create_store()
                elif winner := read_marker(session, key):
                    return winner
                sealed(self._record(attempt))
                if key is not None:
                    commit_with_marker(session, key, attempt)
                return attempt

        return persist(session, work, self._scopes.widen)

    def _record(self, attempt: str) -> UndoPlan:
        session = self._session
        self._scopes.refresh()
        scopes = self._scopes.all
        settings, began = session.settings(), session.clock()
        changes, sequences = self._run(self._backfill, self._statements)
        triggers = {scope.table.label: session.rules(scope.table).triggers for scope in scopes}
        tables = [self._save(change, f"{attempt}_{i}", triggers) for i, change in enumerate(changes)]
        plan = UndoPlan(
            tuple(table for table in tables if table.saved or table.direct or table.declared),
            settings=settings,
            began=began,
            sequences=sequences,
        )
        plan = self._complete(plan)
        for change, table in zip(changes, tables, strict=True):
            session.require_undoable(change, table)
            session.require_unraced(change.scope.table, change.gone)
        if session.has_savepoints and any(map(self._may_resist, changes, tables)):
            UndoTransactions(session).prove(plan)
        session.execute(session.spell.untune())
        return plan

    def _run(self, backfill: Backfill | None, statements: list[sql.Statement]) -> tuple[list[Changes], dict[str, int]]:
        """Returns the rows that changed, and where the sequences stood that were set back."""
        scopes = self._scopes.all
        load = Load(self._session, backfill, scopes[0]) if backfill else None
        self._say("Copying the rows that may change")
        recorder = self._session.recorder(scopes)
        self._say("Running the change")
        if load:
            load.run(recorder)
        for statement in statements:
            recorder.run(statement)
        self._say("Saving the undo")
        return recorder.finish(), recorder.sequences()

    def _keep(self, table: Table, plan: TablePlan, gone: str, new: str, alone: bool) -> TablePlan:
        return save(self._session, table, plan, gone, new, alone=alone)

    def _complete(self, plan: UndoPlan) -> UndoPlan:
        require_within_limit(self._session.limits, plan)
        return plan

    def _say(self, phase: str) -> None:
        self._session.progress(phase)

    def _may_resist(self, change: Changes, plan: TablePlan) -> bool:
        """Whether the table has something that could refuse the undo even with no other writer."""
        rules = self._session.rules(change.scope.table)
        unique = {name for unique in rules.uniques for name in unique.columns}
        unique |= {column.name for column in change.scope.table.columns if column.always_identity}
        moves = (plan.inserted and plan.deleted) or unique.intersection(plan.changed)
        forbids = any("raise" in trigger.source.lower() for trigger in rules.triggers)
        may_replace = all(self._session.may(change.scope.table, right) for right in ("INSERT", "DELETE"))
        return bool(plan.saved and (rules.fragile or forbids or (moves and (rules.incoming or not may_replace))))

    def _save(self, change: Changes, name: str, triggers: dict[str, tuple[Trigger, ...]]) -> TablePlan:
        session, (scope, gone, new, swept) = self._session, change
        table = scope.table
        both = f"(SELECT inside FROM {gone} g UNION ALL SELECT inside FROM {new} n)"
        ((written, outside),) = session.query(f"SELECT count(*), count(*) FILTER (WHERE NOT inside) FROM {both} x")
        self._scopes.enforce(scope, outside, written)
        plan = _outline(scope, None if outside else scope.where)
        if not written:
            return plan
        session.execute(session.spell.tune())
        key = usable_key(session, table, scope.key, gone, new)
        if not key and not session.spell.has_row_id(table):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"{table.label} has no usable key, and its column rowid hides the engine's own. Nothing was changed.",
                "Give the slice a key, or rename that column.",
            )
        stamped = stamped_columns(table, triggers[table.label], [one for some in triggers.values() for one in some])
        plan = replace(plan, key=key, stamped=tuple(name for name in stamped if name not in key), saved=name)
        plan = self._keep(table, plan, gone, new, swept and not outside)
        _require_privileges(session, table, plan)
        return plan


def require_within_limit(limits: Limits, plan: UndoPlan, earlier: int = 0) -> None:
    """`earlier` rows of the same step are written already."""
    limit = limits.max_rows
    if limit is not None and plan.rows + earlier > limit:
        rows = f"{'at least ' if plan.batch else ''}{plan.rows + earlier:,}"
        raise RollbackError(
            Code.TOO_MANY_ROWS,
            f"The change writes {rows} rows, and max_rows is {limit:,}. Nothing was changed.",
            "Narrow the change, or raise max_rows.",
        )


def _outline(scope: Scope, where: str | None) -> TablePlan:
    table = scope.table
    return TablePlan(
        table.schema,
        table.name,
        table.label,
        where,
        volatile=scope.volatile,
        declared=scope.declared,
        direct=scope.direct,
    )


def _require_privileges(session: Session, table: Table, plan: TablePlan) -> None:
    replaced = any(table.column(name).always_identity for name in plan.changed)
    needs = {
        "DELETE": plan.inserted or replaced,
        "INSERT": plan.deleted or replaced,
        "UPDATE": plan.updated,
    }
    lacking = [
        privilege
        for privilege, needed in needs.items()
        if needed and not session.may(table, privilege, plan.changed if privilege == "UPDATE" else ())
    ]
    if lacking:
        raise RollbackError(
            Code.NO_PRIVILEGE,
            f"The undo would need {' and '.join(lacking)} on {table.label}, which this role lacks. "
            "Nothing was changed.",
            f"GRANT {', '.join(lacking)} ON {table.label} to the role.",
        )
