"""Migrations where DDL commits by itself: rehearsed on stand-ins, journaled, and resumable.

A DDL statement is a step of its own. Its plan commits first, and `finish` then runs it. A run of DML is staged and
committed like any other change to rows.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from airflow_rollback_provider.backends.base import Tried, UndoRequest, Unstageable
from airflow_rollback_provider.backends.warehouse import leases, store
from airflow_rollback_provider.backends.warehouse.attempts import persist
from airflow_rollback_provider.backends.warehouse.change import Change
from airflow_rollback_provider.backends.warehouse.migrations import forward, journal, plans, sandbox, shapes
from airflow_rollback_provider.backends.warehouse.migrations.engine import Definitions
from airflow_rollback_provider.backends.warehouse.migrations.journal import BEGUN, DONE, UNDOING, Journal
from airflow_rollback_provider.backends.warehouse.migrations.planning import Planning
from airflow_rollback_provider.backends.warehouse.migrations.renaming import reversal_of
from airflow_rollback_provider.backends.warehouse.migrations.sandbox import Sandbox, SandboxReader
from airflow_rollback_provider.backends.warehouse.migrations.settings import Settings, naming, unheard
from airflow_rollback_provider.backends.warehouse.migrations.trials import Trials, check_given
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.core.changes import SqlChange
from airflow_rollback_provider.core.checks import Reader
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import MigrationPart, Mode, Role
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.sql.warehouse_ddl import read_ddl
from airflow_rollback_provider.sql.warehouse_ddl_parts import cut

_NEVER_RAN = UndoOutcome(applied=True, notes=("The statement had not run, so there was nothing to undo.",))


class Migrations:
    def __init__(self, session: Warehouse) -> None:
        self._session = session
        self._settings = Settings(session)
        self._change: tuple[MigrationPart, Change] | None = None
        self._reader: Reader | None = None

    @cached_property
    def _engine(self) -> Definitions:
        return self._session.definitions()

    @property
    def blind(self) -> bool:
        """A check has read a table as it still is."""
        return bool(self._change and self._change[1].reader and self._change[1].reader.blind)

    @contextmanager
    def inspecting(self) -> Iterator[Reader]:
        yield self._reader or (self._change and self._change[1].reader) or self._session

    def survey(self, part: MigrationPart) -> tuple[TablePlan, ...]:
        if _is_dml(part):
            return persist(self._session, lambda: self._rows(part).slices())
        if part.mode is not Mode.JOURNALED:
            return ()

        def work() -> tuple[TablePlan, ...]:
            with unheard(self._session):
                self._settings.run_all([one for one in part.statements if one.said.name == "USE"])
            return tuple(map(self._engine.outline, Planning(self._engine, part).existing(part.statements[-1].alters)))

        return persist(self._session, work)

    def apply(self, part: MigrationPart, key: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        session = self._session
        if _is_dml(part):
            return self._rows(part).apply(key, attempt, sealed)

        def work() -> str:
            if key and (winner := store.read_marker(session, key)):
                return winner
            with sandbox.room(self._engine), Sandbox(self._engine) as stand_ins:
                session.progress("Rehearsing the statement and its undo")
                finding = Trials(stand_ins, self._settings).run(part, stay=False)
            sealed(Planning(self._engine, part).for_real(finding, f"m{attempt}"))
            return session.commit(key, attempt, []) if key else attempt

        return persist(session, work)

    def finish(self, part: MigrationPart, plan: UndoPlan, undo_key: str) -> dict[str, str | None]:
        """The undo takes the same lease, so it comes wholly before this or wholly after."""
        session, (*leading, last) = self._session, part.statements
        assert plan.schema is not None
        inverse = plan.schema.inverse

        def work() -> dict[str, str | None]:
            with leases.holding(session, "/apply/".join(undo_key.rsplit("/undo/", 1)), _held(plan)) as lease:
                entries = Journal(session, inverse.token)
                if entries.get(UNDOING) or store.read_marker(session, undo_key):
                    raise RollbackError(Code.WRONG_STATE, "The step has been undone already.", "Run the saga again.")
                session.forget()
                self._settings.run_all([] if entries.get(DONE) else leading)
                with naming(last):
                    if part.mode is Mode.ACCEPTED:
                        return forward.run_accepted(session, last.text, entries)
                    if not inverse.shifts:
                        return {shapes.RAN: "yes"}
                    ddl = read_ddl(last.text, session.dialect)
                    return forward.Forward(self._engine, ddl, inverse, entries, lambda: _keep(lease)).run()

        return persist(session, work)

    def try_out(self, parts: Sequence[MigrationPart], then: Callable[[UndoPlan], None]) -> list[Tried]:
        def work() -> list[Tried]:
            with sandbox.room(self._engine), Sandbox(self._engine) as stand_ins:
                if len(parts) == 1 and parts[0].probe:
                    return [self._probe(stand_ins, parts[0], prove=True)]
                tried = self._try(stand_ins, parts)
                if tried and tried[-1].plan:
                    self._reader = SandboxReader(stand_ins)
                    try:
                        then(tried[-1].plan)
                    finally:
                        self._reader = None
                return tried

        return persist(self._session, work) if parts else []

    def undo(self, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
        session, plan = self._session, request.plan
        assert plan.schema is not None
        inverse, notes = plan.schema.inverse, plan.schema.notes

        def work() -> UndoOutcome | None:
            with leases.holding(session, request.key, _held(plan)) as lease:
                if store.read_marker(session, request.key):
                    return None
                session.forget()
                entries, outcome, reversal = Journal(session, inverse.token), _NEVER_RAN, None
                if expects := self._expects(plan, entries):
                    if not (inverse.expects or entries.get(DONE)):
                        entries.put(DONE, json.dumps(expects))  # a half undone table would no longer tell

                    def begin() -> None:
                        _keep(lease)
                        sealed(UndoOutcome(applied=False, redo=UndoPlan(())))

                    name, overwrite = f"u{shapes.digest(request.key)}", request.on_conflict == "overwrite"
                    reversal = reversal_of(self._engine, inverse, expects, entries, overwrite, name, begin)
                    outcome, redo = reversal.run()
                    if not outcome.applied:
                        return outcome
                    again = plans.plan_of(self._engine, redo, reversal.after) if redo else UndoPlan(())
                    outcome = replace(outcome, redo=again, notes=(*notes, *outcome.notes))
                elif inverse.shifts and inverse.shifts[0].remade:
                    self._engine.try_to([self._engine.drop(forward.probe_of(self._engine, inverse))])
                sealed(outcome)
                clearing = entries.clearing(BEGUN, DONE, *journal.OF_AN_UNDO)
                if session.commit(request.key, request.attempt, [lease.guard, clearing]) != request.attempt:
                    return None
                outcome = replace(outcome, jobs=tuple(session.jobs))
                if reversal:
                    reversal.tidy()
                return outcome

        self._engine.noting = True
        try:
            with unheard(session):
                return persist(session, work)
        finally:
            self._engine.noting = False

    def rehearse(self, request: UndoRequest) -> UndoOutcome:
        schema = request.plan.schema
        assert schema is not None
        if not schema.inverse.shifts:
            return UndoOutcome(applied=True)
        entries = Journal(self._session, schema.inverse.token)
        if not (expects := self._expects(request.plan, entries)):
            return _NEVER_RAN
        overwrite = request.on_conflict == "overwrite"
        outcome = reversal_of(self._engine, schema.inverse, expects, entries, overwrite, "dry").foresee()
        return replace(outcome, notes=schema.notes) if outcome.applied else outcome

    def discard(self, plans: Sequence[UndoPlan]) -> None:
        if plans:
            with suppress(RollbackError):
                sandbox.sweep(self._engine)

    def _expects(self, plan: UndoPlan, entries: Journal) -> dict[str, str | None] | None:
        assert plan.schema is not None
        inverse = plan.schema.inverse
        if not inverse.shifts and plan.schema.changes:
            raise RollbackError(
                Code.NOT_UNDOABLE,
                "The definition that it would bring back was not recorded, since it seems to hold a credential.",
                "Run the original change again.",
            )
        if not inverse.shifts:
            return None
        return inverse.expects or forward.outcome_of(self._engine, inverse.shifts[0], entries)

    def _rows(self, part: MigrationPart) -> Change:
        if self._change is None or self._change[0] is not part:
            try:
                self._change = (part, Change(self._session, SqlChange([one.text for one in part.statements])))
            except Unstageable as error:
                raise RollbackError(
                    Code.NOT_UNDOABLE,
                    f"The writes of the migration's DML cannot be told from other writers', because {error.why}.",
                    "Move that DML into a step of its own, or accept it by name to run it with no undo.",
                ) from None
        return self._change[1]

    def _try(self, stand_ins: Sandbox, parts: Sequence[MigrationPart], *, prove: bool = True) -> list[Tried]:
        """Once a statement has been left out, a failure may be only for want of it, and tells nothing."""
        tried: list[Tried] = []
        trials, stuck = Trials(stand_ins, self._settings), False
        for number, part in enumerate(parts, 1):
            self._session.progress(f"Rehearsing {number} of {len(parts)}")
            planning = Planning(self._engine, part, stand_ins)
            if part.probe:
                given = self._probe(stand_ins, part, prove=False).given_error if part.given and not stuck else None
                tried.append(Tried(given_error=given))
                continue
            try:
                tried.append(Tried(planning.untried() if stuck else planning.plan(trials.run(part, prove=prove))))
            except RollbackError as error:
                if error.transient:
                    raise
                if not stand_ins.blind:
                    return [*tried, Tried(error=error.problem)]
                stuck = True
                tried.append(Tried(planning.untried()))
        return tried

    def _probe(self, start: Sandbox, probe: MigrationPart, *, prove: bool) -> Tried:
        engine = self._engine
        with Sandbox(engine, start, frozen=bool(probe.given)) as before, Sandbox(engine, before) as stand_ins:
            if problem := self._try(stand_ins, probe.pieces, prove=prove)[-1].error:
                return Tried(error=problem)
            try:
                if probe.given:
                    given = cut(probe.given, self._session.dialect, MigrationPart(()))
                    check_given(before, Trials(stand_ins, self._settings), given)
            except RollbackError as error:
                return Tried(given_error=error.problem)
        return Tried()


def _is_dml(part: MigrationPart) -> bool:
    return part.mode is Mode.TRANSACTION and any(one.role is Role.WRITES for one in part.statements)


def _held(plan: UndoPlan) -> leases.Slices:
    return [(label, None) for label in plan.schema.objects] if plan.schema else []


def _keep(lease: leases.Lease) -> None:
    if lease.session.value(lease.guard.count):
        raise lease.guard.error
