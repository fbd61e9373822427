"""Stages a change, seals its undo, and commits the two together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from airflow_rollback_provider.backends.base import Unstageable
from airflow_rollback_provider.backends.rows.change import require_within_limit
from airflow_rollback_provider.backends.warehouse import committing, leases, store
from airflow_rollback_provider.backends.warehouse.attempts import persist
from airflow_rollback_provider.backends.warehouse.backfill import Load
from airflow_rollback_provider.backends.warehouse.errors import Stopped
from airflow_rollback_provider.backends.warehouse.patch import Patch
from airflow_rollback_provider.backends.warehouse.program import Program, run_unstaged, unstageable
from airflow_rollback_provider.backends.warehouse.reads import Reads
from airflow_rollback_provider.backends.warehouse.recording import compared_whole
from airflow_rollback_provider.backends.warehouse.scopes import NO_ROWS, Scope, declared_scopes, follow
from airflow_rollback_provider.backends.warehouse.session import Move, Warehouse, Write
from airflow_rollback_provider.backends.warehouse.stage import Stage, StagedReader
from airflow_rollback_provider.core.changes import Backfill, Slice, SqlChange
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan

PASSES = 8
"""About how often the rows that a change could touch are read, from the first copy to the last look."""


class Change:
    """Making one raises `Unstageable` if it can only run in place. `reader` shows the tables as it will leave them."""

    def __init__(self, session: Warehouse, change: SqlChange | Backfill) -> None:
        self._session = session
        self._change = change
        self.reader: StagedReader | None = None
        self._program = Program(session, change) if isinstance(change, SqlChange) else None
        self._load: Load | None = None
        self._found_in = 0
        self._find_scopes()

    def slices(self) -> tuple[TablePlan, ...]:
        return tuple(scope.outline() for scope in self._scopes)

    def apply(self, key: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        session = self._session

        def work() -> str:
            if session.renewals != self._found_in:
                self._find_scopes()
            if key is None:
                sealed(self._stage(attempt, attempt)[0])
                return attempt
            with leases.holding(session, key, [(scope.table.label, scope.where) for scope in self._scopes]) as lease:
                if winner := store.read_marker(session, key):
                    return winner
                plan, patches, moves = self._stage(attempt, key)
                sealed(plan)
                committing.require_unaltered(session, patches)
                session.progress("Committing the change with its undo")
                return committing.commit(session, key, attempt, patches, first=[lease.guard], then=moves)

        return persist(session, work)

    def _find_scopes(self) -> None:
        session, change, program = self._session, self._change, self._program
        if program:
            program.settle()
        writes = [change.into, *change.writes] if isinstance(change, Backfill) else list(change.writes)
        found = declared_scopes(session, writes, change.parameters)
        if isinstance(change, Backfill):
            scope = next(iter(found.values()))
            self._load = Load(session, change, scope)
            if why := unstageable(scope.table, self._load.given() if scope.table.numbered else None):
                raise Unstageable(why, _slices([scope]))
            found = {scope.table.label: scope}
        elif program and (why := program.obstacle()):
            raise Unstageable(why, _slices(self._in_place(program, found)))
        elif program:
            follow(session, found, program.writing, program.variables)
        self._scopes, self._found_in = list(found.values()), session.renewals

    def _in_place(self, program: Program, found: dict[str, Scope]) -> list[Scope]:
        """No fence can stop such a change, so a table that it plainly writes beyond its slices is refused now."""
        names, complete = program.written()
        inferred = declared_scopes(self._session, [Slice(name) for name in names], None)
        if found and (beyond := [label for label in inferred if label not in found]):
            raise RollbackError(
                Code.OUTSIDE_SLICE,
                f"The change writes to {beyond[0]}, which is in none of its declared slices. Nothing was changed.",
                f"If it is meant to, add Slice({beyond[0]!r}) to writes.",
            )
        return list((found or (inferred if complete else {})).values())

    def _stage(self, attempt: str, key: str) -> tuple[UndoPlan, list[Patch], list[Move]]:
        session, program, load = self._session, self._program, self._load
        session.moments.clear()
        if program:
            program.begin()
        estimate = self._estimate()
        session.progress("Copying the rows that may change")
        stages = {scope.table.label: self._copy(scope) for scope in self._scopes}
        session.progress("Running the change on the copy")
        moves = program.run(stages, key) if program else []
        if load:
            load.run(*stages.values())
        session.progress("Working out the undo")
        patches = [self._record(stage, f"{attempt}_{i}") for i, stage in enumerate(stages.values())]
        written = [patch for patch in patches if patch.plan.saved]
        loose = [patch.plan.label for patch in written if stages[patch.plan.label].scope.key and not patch.plan.key]
        began = session.clock()
        plan = UndoPlan(
            tuple(patch.plan for patch in patches),
            began=began,
            notes=tuple(map(compared_whole, loose)),
            restore_points=session.restore_points([patch.table for patch in written], began),
            estimated_bytes=estimate,
        )
        require_within_limit(session.limits, plan)
        committing.require_committable(session, patches)
        self.reader = StagedReader(session, list(stages.values()), program.reads if program else Reads(session))
        return plan, patches, moves

    def _copy(self, scope: Scope) -> Stage:
        try:
            return Stage(self._session, scope, empty=bool(self._load and self._load.starts_empty))
        except RollbackError as error:
            failed = error.code is Code.STATEMENT_FAILED and not isinstance(error, Stopped)
            if self._load or scope.copied in {None, NO_ROWS} or not failed:
                raise
        # An inferred condition may fail on rows that its statement never tests.
        scope.copied, scope.where = None, scope.where if scope.declared else None
        return Stage(self._session, scope)

    def _record(self, stage: Stage, name: str) -> Patch:
        scope, recording = stage.scope, stage.recording()
        total, outside = recording.compare()
        if outside and scope.declared:
            raise scope.outside()
        plan = replace(scope.outline(), where=None if outside else scope.where)
        if not total:
            return Patch(scope.table, plan, "")
        recording.choose_key(scope.keys)
        return recording.patch(replace(plan, saved=self._session.spell.stored_name(name)))

    def _estimate(self) -> int | None:
        """Each query is as the user's would be, so one that the table's owner forbids is refused here."""
        session, spell = self._session, self._session.spell
        own = [one.text for one in self._program.writing] if self._program else []
        own += [self._load.select] if self._load and self._load.select else []
        copies = [
            f"SELECT * FROM {spell.scan(replace(scope.table, needs_filter=not self._load), scope.copied)} x"
            for scope in self._scopes
            if scope.copied != NO_ROWS
        ]
        sizes = session.estimate([*own, *copies])
        if sizes is None:
            return None
        total = sum(sizes[: len(own)]) + PASSES * sum(sizes[len(own) :])
        session.progress(f"The step is expected to read about {total:,} bytes")
        return total


def run_in_place(session: Warehouse, change: SqlChange | Backfill, token: str, key: str) -> None:
    if isinstance(change, SqlChange):
        run_unstaged(session, change, key)
        return
    scope = next(iter(declared_scopes(session, [change.into], change.parameters).values()))
    load = Load(session, change, scope)
    load.fill()
    statements = load.statements()
    if session.is_transactional(scope.table):
        session.commit(f"load {token}", "loaded", list(map(Write, statements)))
    else:
        session.run(statements)


def _slices(scopes: list[Scope]) -> list[Slice]:
    return [Slice(scope.table.address, scope.where, scope.key or None, scope.volatile) for scope in scopes]
