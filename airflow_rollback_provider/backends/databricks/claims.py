"""Learns from a table's history what became of a claim, in its own worker or in another, and makes that final."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, replace

from airflow_rollback_provider.backends.base import ABORTED
from airflow_rollback_provider.backends.databricks import history
from airflow_rollback_provider.backends.databricks.confirming import is_confirmed
from airflow_rollback_provider.backends.databricks.history import FENCE, Commit
from airflow_rollback_provider.backends.databricks.markers import Marker, Markers
from airflow_rollback_provider.backends.warehouse import store
from airflow_rollback_provider.backends.warehouse.errors import Again
from airflow_rollback_provider.backends.warehouse.patch import CHANGED
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.codec import dump, load
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import TablePlan

GRACE = 60.0
"""The most seconds for which another attempt's claim on the same key is waited for, before it is revoked."""
POLL = 2.0
SETTLED = "s"
"""The `op` of the saved rows that list what a partial undo has dealt with."""


@dataclass(frozen=True)
class Work:
    """
    :param undoes: it counts only once it is confirmed.
    :param settles: the saved rows of which it undoes a part.
    :param restores: the version that it restores, if it is no MERGE.
    """

    plan: TablePlan
    table_id: str
    undoes: bool = False
    settles: str = ""
    restores: int | None = None

    @property
    def text(self) -> str:
        """Without the slice, whose text may hold a credential."""
        return json.dumps(dump(replace(self, plan=replace(self.plan, where=None, census_where=None))))

    @classmethod
    def of(cls, claim: Marker) -> Work:
        return load(cls, json.loads(claim.work))


class Claims:
    def __init__(self, session: Warehouse) -> None:
        self._session = session
        self.markers = Markers(session)

    def marker(self, key: str) -> str | None:
        """Never disturbs a statement that may still commit. An unconfirmed undo is left for the next one to report."""
        row = self.markers.read(key)
        if row and row.is_claim:
            try:
                self.adopt(row, reports=False)
            except RollbackError as error:
                if error.code is not Code.UNCONFIRMED:
                    raise
            row = self.markers.read(key)
        return row.attempt if row and not row.is_claim else None

    def require_no_restore(self, label: str) -> None:
        """A RESTORE has no mark, so a window would take it for its task's."""
        for claim in self.markers.claims_on(label):
            if Work.of(claim).restores is not None and not self.marker(claim.name):
                message = f"Another saga's undo is restoring {label}."
                raise Again(Code.LOCKED, message, "Try again when that undo has ended, or after a sweep.")

    def abort(self, key: str) -> str:
        while True:
            row = self.markers.read(key) or self.markers.put(Marker(key, ABORTED))
            if row and not row.is_claim:
                return row.attempt
            if row:
                self.end(row)

    def clear(self, key: str, attempt: str) -> str | None:
        """What the marker holds. If that is nothing, no earlier try can commit under the key any more."""
        deadline = time.monotonic() + min(self._session.patience, GRACE)
        while (row := self.markers.read(key)) and row.is_claim:
            if row.attempt == attempt or time.monotonic() >= deadline:
                self.end(row)
            elif not self.adopt(row):
                self._session.progress("Waiting for another worker that is writing the same step")
                time.sleep(max(min(POLL, deadline - time.monotonic()), 0))
        return row.attempt if row else None

    def end(self, claim: Marker) -> None:
        """Revoking stops a statement that has yet to start. A change of metadata fails one that is running."""
        if self.adopt(claim):
            return
        self.markers.revoke(claim)
        table, literal = self._table(claim), self._session.spell.literal
        self._session.query(f"ALTER TABLE {table.sql} SET TBLPROPERTIES ('{FENCE}' = {literal(claim.mark)})")
        if not self.adopt(claim):
            self.withdraw(claim)

    def withdraw(self, claim: Marker) -> None:
        """For a statement that has not committed, and never will."""
        self.markers.remove(claim)
        row = self.markers.read(claim.name)
        if row is None or row.mark != claim.mark:
            store.drop(self._session, [Work.of(claim).plan.saved or ""])

    def adopt(self, claim: Marker, *, committed: bool = False, reports: bool = True) -> bool:
        """Finish the claim if its statement has committed. Raises `UNCONFIRMED` for an undo that does not count."""
        work, table = Work.of(claim), self._table(claim)
        commits, whole = history.since(self._session, table.sql, claim.version)
        ours = next((commit for commit in commits if _is_ours(commit, claim, work)), None)
        if ours is None and not committed:
            if whole and table.made == work.table_id:
                return False
            raise self._untold(claim)
        if ours and work.restores is not None and self._was_taken_back(claim, ours, commits):
            self.withdraw(claim)
            return True
        confirmed = not work.undoes or is_confirmed(self._session, table, work.plan, ours.version if ours else None)
        if confirmed is None:
            raise self._untold(claim)
        if not confirmed:
            if reports:
                self.markers.remove(claim)
            raise RollbackError(
                Code.UNCONFIRMED,
                f"The undo was written, but read again some rows of {claim.label} were not as they should be. "
                f"What it replaced is in {self._session.spell.store}.{work.plan.saved}.",
                "Another writer has probably appended rows with the same keys. Undo again, to see them as conflicts.",
            )
        if work.settles:
            stored = self._session.spell.stored
            dealt = f"SELECT rid FROM {stored(work.plan.saved or '')} WHERE op = '{SETTLED}'"
            self._session.query(f"UPDATE {stored(work.settles)} SET undone = TRUE WHERE {CHANGED} AND rid IN ({dealt})")
        self.markers.finish(claim, ours.version if ours else -1)
        return True

    def _was_taken_back(self, claim: Marker, restore: Commit, commits: list[Commit]) -> bool:
        """A RESTORE that erased a racing commit never counts, and blocks the undo until a person has reversed it."""
        erased = [commit.version for commit in commits if commit.version < restore.version and not commit.is_upkeep]
        if not erased:
            return False
        if any(commit.version > restore.version and commit.restores(restore.version - 1) for commit in commits):
            return True
        raise RollbackError(
            Code.UNCONFIRMED,
            f"Another writer committed to {claim.label} just before the RESTORE, which has erased that write "
            f"(version {', '.join(map(str, erased))}).",
            f"Stop its writers, see in DESCRIBE HISTORY that nothing has followed version {restore.version}, and run "
            f"RESTORE TABLE {self._table(claim).sql} TO VERSION AS OF {restore.version - 1}. Then undo again.",
        )

    def _table(self, claim: Marker) -> WarehouseTable:
        table = self._session.find_planned(Work.of(claim).plan)
        if table is None:
            raise self._untold(claim)
        return table

    def _untold(self, claim: Marker) -> RollbackError:
        return RollbackError(
            Code.NO_HISTORY,
            f"A write to {claim.label} was interrupted, and the table or its history since version {claim.version} is "
            "gone, so it cannot be told whether that committed.",
            f"Look at the table. In {self._session.spell.store}.marker, set stage = 'done' where mark = '{claim.mark}' "
            "if the write is there, and else delete that row.",
        )


def _is_ours(commit: Commit, claim: Marker, work: Work) -> bool:
    return commit.has_mark(claim.mark) if work.restores is None else commit.restores(work.restores)
