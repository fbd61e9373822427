"""Sets up the bench for undos, and judges them there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.lake.bench import Bench, Mount
from airflow_rollback_provider.backends.lake.holders import Holders
from airflow_rollback_provider.backends.lake.site import Site
from airflow_rollback_provider.backends.lake.tables import Files
from airflow_rollback_provider.backends.lake.ways import version_after
from airflow_rollback_provider.backends.rows import verdicts
from airflow_rollback_provider.backends.rows.program import MOST_LATER
from airflow_rollback_provider.backends.rows.saved import FINE_BUCKETS, census_name, census_of, other_keys
from airflow_rollback_provider.backends.rows.subject import map_subject
from airflow_rollback_provider.backends.rows.undo import Undo, damaged
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.lakes import LakePoint
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.sql.scans import condition_filter

T = TypeVar("T")


class _Untallied(Exception):
    """Rows that a step inserted are gone, so it matters whether other keys have appeared in its slice."""


def point_of(plan: UndoPlan, table: TablePlan) -> LakePoint | None:
    return next((point for point in plan.lake if point.label == table.label), None)


class Court:
    """Has on the bench the saved rows of the requests, and the files that hold their keys.

    A database tallies a slice's other keys with every change. Here that would cost a read of the whole slice, so it is
    done only when it is needed, from the files that differ from the step's own version.
    """

    def __init__(self, site: Site, bench: Bench, requests: Sequence[UndoRequest]) -> None:
        self._site = site
        self._bench = bench
        self.holders: dict[str, Holders] = {}
        self._doubted: dict[str | None, tuple[TablePlan, LakePoint | None]] = {}
        self._tallied: dict[str | None, TablePlan] = {}
        bench.create_store()
        for request in requests:
            self.admit(request)

    def mount(self, plan: TablePlan) -> Mount:
        return self._bench.mount(plan.sql)

    def sit(self, work: Callable[[], T]) -> T:
        """`work` calls `judge` in a transaction of its own. It is run again if more files are needed."""
        while True:
            try:
                return work()
            except _Untallied:
                self._tally_all()

    def judge(self, request: UndoRequest, *, verify: bool = True) -> tuple[Undo, UndoOutcome]:
        tables = tuple(self._tallied.get(table.saved, table) for table in request.plan.tables)
        undo = Undo(self._bench, replace(request, plan=replace(request.plan, tables=tables)))
        if verify:
            undo.verify_saved_rows()
        outcome = undo.judge()
        for subject in undo.program.subjects:
            plan = subject.plan
            if plan.inserted and plan.saved not in self._doubted and self._bench.value(verdicts.vanished(subject)):
                self._doubted[plan.saved] = (plan, point_of(request.plan, plan))
                raise _Untallied
        return undo, outcome

    def admit(self, request: UndoRequest) -> None:
        site, bench = self._site, self._bench
        for plan in request.plan.written:
            subject = map_subject(bench, plan, request.plan.began, request.volatile)
            mount = self.mount(plan)
            mount.version.require_writable()
            if not site.store.fetch(bench, plan, site.markers.winner):
                raise damaged(plan, "are missing")
            values = {subject.table.stored[i].name: f"k{i}" for i in subject.key or subject.strict}
            holders = self.holders[plan.label] = Holders(bench, mount.version, subject.saved(pending=False), values)
            site.progress("Reading the files that hold the step's rows")
            bench.load(mount, holders.among(mount.version.files))
            others = [other for other in (*request.unresolved, *request.later) if other.label == plan.label]
            kept = [other for other in request.kept if other.label == plan.label]
            for other in (*kept, *(others if len(others) <= MOST_LATER else ())):
                site.store.fetch(bench, other, site.markers.winner)

    def _tally_all(self) -> None:
        """All the files are loaded first, since each tally must cover the same ones as the bench."""
        found = [(plan, files) for plan, point in self._doubted.values() if (files := self._differing(plan, point))]
        self._tallied = {}
        for plan, (then, removed) in found:
            loaded = {name: file for name, file in then.items() if name in self.mount(plan).loaded}
            try:
                self._tallied[plan.saved] = self._tally(plan, {**loaded, **removed})
            except RollbackError as error:
                if error.code is not Code.NO_HISTORY:
                    raise

    def _differing(self, plan: TablePlan, point: LakePoint | None) -> tuple[Files, Files] | None:
        """Loads the slice's new files. Returns those of the step's version, and the slice's that it alone has."""
        bench, mount = self._bench, self.mount(plan)
        head, wanted = mount.version, condition_filter(_lasting(plan))
        if (then := version_after(self._site, head, point)) is None:
            return None
        bench.load(mount, bench.pruner.matching(head, head.apart_from(then), wanted))
        return then.files, bench.pruner.matching(then, then.apart_from(head), wanted)

    def _tally(self, plan: TablePlan, files: Files) -> TablePlan:
        bench, head = self._bench, self.mount(plan).version
        subject = map_subject(bench, plan, 0)
        if subject.altered:
            return plan
        plan = replace(plan, census=FINE_BUCKETS, census_where=_lasting(plan))
        then = bench.create(head, "_rb_then")
        try:
            bench.insert(then, head.rows(files))
            keys = other_keys(bench.spell, replace(subject.table, sql=then), plan, subject.sources, subject.key)
            census = bench.spell.saved(census_name(plan))
            bench.execute(f"CREATE OR REPLACE TABLE {census} AS {census_of(keys, plan.census)}")
        finally:
            bench.execute(f"DROP TABLE {then}")
            bench.forget()
        return plan


def _lasting(plan: TablePlan) -> str | None:
    return plan.where if plan.where and sql.is_lasting(plan.where, "duckdb") else None
