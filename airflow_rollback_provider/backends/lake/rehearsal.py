"""The dry run of undos: each is judged and written on one bench, on top of those before it."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.lake.bench import Bench
from airflow_rollback_provider.backends.lake.judging import Court, point_of
from airflow_rollback_provider.backends.lake.patch import Baseline
from airflow_rollback_provider.backends.lake.reshaping import Reshaping
from airflow_rollback_provider.backends.lake.site import Site
from airflow_rollback_provider.backends.lake.tables import Version
from airflow_rollback_provider.backends.lake.undo import explained, inspected
from airflow_rollback_provider.backends.lake.ways import Way, choose
from airflow_rollback_provider.backends.rows.session import Violation
from airflow_rollback_provider.backends.rows.transactions import refused
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.outcomes import TableOutcome, UndoOutcome
from airflow_rollback_provider.core.plans import TablePlan


def rehearse(site: Site, requests: Sequence[UndoRequest]) -> list[UndoOutcome]:
    migrated: set[str] = set()
    judged: list[UndoRequest] = []
    for request in requests:
        if request.plan.schema:
            migrated.update(request.plan.labels)
        elif migrated.isdisjoint(request.plan.labels):
            judged.append(request)
    with site.bench() as bench:
        court, faults = Court(site, bench, ()), {}
        for request in judged:
            try:
                court.admit(request)
            except RollbackError as error:
                faults[request.key] = UndoOutcome(applied=False, problem=error.problem)
        return court.sit(lambda: _Rehearsal(site, bench, court).run(requests, judged, faults))


class _Rehearsal:
    def __init__(self, site: Site, bench: Bench, court: Court) -> None:
        self._site = site
        self._bench = bench
        self._court = court
        self._baselines = {mount.table.label: Baseline(bench, mount) for mount in bench.mounts.values()}
        self._heads: dict[str, Version | None] = {}
        """For each table written so far, the version that it would be back at, if any."""
        self._rehearsed: list[tuple[UndoRequest, UndoOutcome]] = []

    def run(
        self, requests: Sequence[UndoRequest], judged: Sequence[UndoRequest], faults: dict[str, UndoOutcome]
    ) -> list[UndoOutcome]:
        outcomes: list[UndoOutcome] = []
        with self._bench.transaction():
            for request in requests:
                try:
                    if request.key in faults:
                        outcomes.append(faults[request.key])
                    elif request.plan.schema:
                        outcomes.append(self._migration(request))
                    else:
                        outcomes.append(self._rows(request) if request in judged else _untold(request))
                except RollbackError as error:
                    outcomes.append(UndoOutcome(applied=False, problem=error.problem))
                if not outcomes[-1].lets_earlier_go(request.on_conflict):
                    break
        return outcomes

    def _migration(self, request: UndoRequest) -> UndoOutcome:
        if request.plan.empty:
            return UndoOutcome(applied=True)
        (point,) = request.plan.lake
        head = self._heads.get(point.label)
        is_told = head is not None or point.label not in self._heads
        self._heads[point.label] = None
        return Reshaping(self._site, request, head).judge() if is_told else _untold(request)

    def _rows(self, request: UndoRequest) -> UndoOutcome:
        undo, outcome = self._court.judge(request.after(self._rehearsed))
        if not outcome.applied:
            return outcome
        try:
            undo.write()
        except Violation as violation:
            return refused(outcome, violation)
        undo.mark_settled(outcome)
        self._rehearsed.append((request, outcome))
        writes = {table.label for table in outcome.tables if table.removed or table.reverted or table.restored}
        for table in request.plan.written:
            way = self._way(request, table) if table.label in writes else None
            outcome = explained(outcome, self._court.mount(table).version, point_of(request.plan, table), way)
        return outcome

    def _way(self, request: UndoRequest, table: TablePlan) -> Way:
        """The patch is that of all the undos so far, and so is right for a candidate that takes them all back."""
        head = self._heads.get(table.label, self._court.mount(table).version)
        way = Way(None, "the undo of a later step commits first")
        if head is not None:
            way = choose(self._site, head, point_of(request.plan, table))
        if way.earlier:
            way, _ = inspected(way, self._baselines[table.label].patch())
        self._heads[table.label] = way.earlier
        return way


def _untold(request: UndoRequest) -> UndoOutcome:
    tables = [TableOutcome(table.label, table.inserted, table.updated, table.deleted) for table in request.plan.written]
    note = f"Whether it has conflicts in {', '.join(request.plan.labels)} can be told only once later steps are undone."
    return UndoOutcome(True, tuple(tables), notes=(note,))
