"""Judges an undo on one version of the table, chooses between MERGE and RESTORE, and commits it."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.databricks import committing, history
from airflow_rollback_provider.backends.databricks.claims import Claims, Work
from airflow_rollback_provider.backends.databricks.markers import Marker, Markers
from airflow_rollback_provider.backends.rows.subject import drift
from airflow_rollback_provider.backends.rows.verdicts import IN_CONFLICT
from airflow_rollback_provider.backends.warehouse.attempts import persist
from airflow_rollback_provider.backends.warehouse.patch import Patch
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.backends.warehouse.undo import Undo
from airflow_rollback_provider.backends.warehouse.writing import as_if_written, mismatches
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.plans import UndoPlan


class Judged:
    """One try at an undo. In a dry run, `stand_ins` are the tables as the undos before it would leave them."""

    def __init__(
        self, session: Warehouse, request: UndoRequest, stand_ins: dict[str, WarehouseTable] | None = None
    ) -> None:
        self._session = session
        self._request = request
        self.table = _same_table(session, request.plan)
        self.point = history.point(session, self.table, request.key)
        self._follows = self.table.label in (stand_ins or {})
        seen = {self.table.label: history.as_of(self.table, int(self.point.before))} | (stand_ins or {})
        # Each try saves under a name of its own, since whoever ends one drops what it had saved.
        undo = Undo(session, replace(request, attempt=f"{request.attempt}_{secrets.token_hex(4)}"), seen)
        undo.verify_saved_rows()
        self.outcome = undo.judge()
        self.patch: Patch | None = None
        self.restores: int | None = None
        self._work = undo.reversals[0].work
        if self.outcome.applied:
            (self.patch,) = undo.patches()
            way = self._choose(self.patch) if self.patch.plan.saved else "nothing needs to be written"
            self.outcome = replace(self.outcome, notes=(*self.outcome.notes, f"{self.table.label}: {way}."))

    def commit(self, patch: Patch) -> str:
        session, request = self._session, self._request
        if not patch.plan.saved:
            return committing.record(session, request.key, request.attempt)
        settles = (request.plan.written[0].saved or "") if self.outcome.spares_rows else ""
        # A reapply is a change: once it has committed, it must be recorded so that it can be undone.
        work = Work(patch.plan, self.table.made, request.repeats is None, settles, self.restores)
        claim = Marker(request.key, request.attempt, version=int(self.point.before))
        settled = f"SELECT rid FROM {self._work} w WHERE NOT ({IN_CONFLICT})" if settles else ""
        return committing.commit(session, claim, work, patch, self.table, settled=settled)

    def _choose(self, patch: Patch) -> str:
        """Sets `restores`, and says which way is taken and why."""
        session, request, now = self._session, self._request, int(self.point.before)
        merge = "only our rows are reversed, by one guarded MERGE, because"
        marker = Markers(session).read(request.plan.lake[0].marker)
        if request.repeats or marker is None or marker.version < 0:
            return f"{merge} this is not the undo of one commit of ours"
        if self._follows or marker.version != now:
            return f"{merge} other commits came after ours (version {marker.version})"
        if session.source.options.get("restore", "").lower() not in ("true", "1"):
            return f"{merge} a RESTORE could erase a racing commit, and the connection does not set rollback_restore"
        candidate = history.as_of(self.table, now - 1)
        try:
            differs = session.value(mismatches(session.spell, replace(patch, table=candidate), after=True))
        except RollbackError as error:
            if error.code is not Code.NO_HISTORY:
                raise
            return f"{merge} version {now - 1} can no longer be read: a vacuum has removed it. The saved rows suffice"
        if differs or self.outcome.spares_rows or patch.plan.rows != request.plan.rows:
            return f"{merge} version {now - 1} is not what the undo must leave"
        self.restores = now - 1
        return (
            f"RESTORE to version {now - 1}, because nothing came after our commit and that version has the saved rows"
        )


def undo(session: Warehouse, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
    prepared: list[UndoOutcome] = []

    def won(winner: str) -> UndoOutcome | None:
        return replace(prepared[-1], jobs=tuple(session.jobs)) if winner == request.attempt else None

    def work() -> UndoOutcome | None:
        claims = Claims(session)
        if winner := claims.clear(request.key, request.attempt):
            return won(winner)
        if not request.plan.written:  # the reapply of an undo that found nothing to write
            prepared.append(UndoOutcome(applied=True, redo=request.plan))
            sealed(prepared[-1])
            return won(committing.record(session, request.key, request.attempt))
        claims.markers.require_free(request.plan.written[0].label)
        judged = Judged(session, request)
        if judged.patch is None:
            return judged.outcome
        redo = UndoPlan((judged.patch.plan,), request.plan.attribution, began=judged.point.at, lake=(judged.point,))
        prepared.append(replace(judged.outcome, redo=redo))
        sealed(prepared[-1])
        session.progress("Writing the undo, and confirming it by reading again")
        session.jobs.clear()
        return won(judged.commit(judged.patch))

    session.forget()
    try:
        return persist(session, work)
    except RollbackError as error:
        if error.code is not Code.UNCONFIRMED or request.repeats:
            raise
        return UndoOutcome(applied=False, problem=error.problem, touched=True)


def rehearse(session: Warehouse, requests: Sequence[UndoRequest]) -> list[UndoOutcome]:
    outcomes: list[UndoOutcome] = []
    stand_ins: dict[str, WarehouseTable] = {}
    settled: set[str | None] = set()
    for request in requests:
        request = replace(request, unresolved=tuple(one for one in request.unresolved if one.saved not in settled))
        try:
            outcomes.append(_foresee(session, request, stand_ins))
        except RollbackError as error:
            outcomes.append(UndoOutcome(applied=False, problem=error.problem))
        if not outcomes[-1].lets_earlier_go(request.on_conflict):
            break
        settled.update(table.saved for table in request.plan.written if outcomes[-1].complete)
    return outcomes


def _foresee(session: Warehouse, request: UndoRequest, stand_ins: dict[str, WarehouseTable]) -> UndoOutcome:
    if not request.plan.written:
        return UndoOutcome(applied=True)
    judged = Judged(session, request, stand_ins)
    if judged.patch and judged.patch.plan.saved:
        stand_ins[judged.table.label] = as_if_written(session.spell, judged.patch)
    return judged.outcome


def _same_table(session: Warehouse, plan: UndoPlan) -> WarehouseTable:
    (written,) = plan.written
    table = session.find_planned(written)
    if table is None or table.made != plan.lake[0].table_id:
        what = "the table no longer exists" if table is None else "another table now has its name"
        raise drift(written, what, "Bring it back with UNDROP TABLE or a rename, and undo again.")
    return table
