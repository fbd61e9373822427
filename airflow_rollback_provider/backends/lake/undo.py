"""Undoes a step's rows: judge and write on the bench, then commit by a restore or by replacing files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.lake.bench import Bench
from airflow_rollback_provider.backends.lake.judging import Court, point_of
from airflow_rollback_provider.backends.lake.landing import Landing
from airflow_rollback_provider.backends.lake.layouts import added_columns
from airflow_rollback_provider.backends.lake.markers import Expected, marker_of
from airflow_rollback_provider.backends.lake.patch import Baseline, Patch
from airflow_rollback_provider.backends.lake.site import Site, point_at
from airflow_rollback_provider.backends.lake.tables import Version
from airflow_rollback_provider.backends.lake.ways import VACUUMED, Way, choose
from airflow_rollback_provider.backends.rows.session import Violation
from airflow_rollback_provider.backends.rows.transactions import refused
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.lakes import LakePoint
from airflow_rollback_provider.core.outcomes import UndoOutcome

NOT_THE_SAME = "the version before the step does not hold exactly what the undo must leave"


def inspected(way: Way, patch: Patch) -> tuple[Way, Landing | None]:
    """Read the candidate, and give it up unless it holds the right rows."""
    if way.earlier is None:
        return way, None
    try:
        landing = patch.restoring(way.earlier)
    except RollbackError as error:
        if error.code is not Code.NO_HISTORY:
            raise
        return Way(None, VACUUMED), None
    return (way, landing) if landing else (Way(None, NOT_THE_SAME), None)


def explained(outcome: UndoOutcome, head: Version, point: LakePoint | None, way: Way | None) -> UndoOutcome:
    """`way` is `None` where nothing is written."""
    left = added_columns(point, way.earlier if way and way.earlier else head)
    remains = [f"{head.label} keeps the column {name}, which was added while a protected task ran" for name in left]
    notes = [way.note(head.label)] if way else []
    return replace(outcome, notes=(*outcome.notes, *notes), remains=(*outcome.remains, *remains))


class LakeUndo:
    """The tables of a protected step are judged together and committed one by one. The last takes the marker."""

    def __init__(self, site: Site, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> None:
        self._site = site
        self._request = request
        self._sealed = sealed
        self._marker = marker_of(request.key)

    def run(self) -> UndoOutcome | None:
        if self._request.repeats and len(self._request.plan.lake) > 1:
            raise RollbackError(
                Code.NOT_UNDOABLE,
                "The step wrote several tables, and on a lake no commit spans two, so it cannot be reapplied.",
                "Clear its DAG run, to run the saga again.",
            )
        return self._site.persist(self._try)

    def _try(self) -> UndoOutcome | None:
        if self._site.markers.winner(self._marker):
            return None
        with self._site.bench() as bench:
            court = Court(self._site, bench, [self._request])
            self._site.reservations.require_free([court.mount(plan).version for plan in self._request.plan.written])
            return court.sit(lambda: self._judge_and_commit(bench, court))

    def _judge_and_commit(self, bench: Bench, court: Court) -> UndoOutcome | None:
        baselines = [Baseline(bench, court.mount(plan)) for plan in self._request.plan.written]
        landings: dict[int, Landing] = {}
        with bench.transaction():
            undo, outcome = court.judge(self._request)
            if not outcome.applied:
                # What looks like a conflict may be the work of another undo.
                return None if self._site.markers.winner(self._marker) else outcome
            try:
                undo.write()
                outcome = self._prepare(court, undo.seal(outcome), baselines, landings)
                self._sealed(outcome)
            except RollbackError as error:
                for landing in landings.values():
                    landing.drop()
                if isinstance(error, Violation):
                    return refused(outcome, error)
                raise
            return outcome if self._commit(bench, outcome, landings) else None

    def _prepare(
        self, court: Court, outcome: UndoOutcome, baselines: list[Baseline], landings: dict[int, Landing]
    ) -> UndoOutcome:
        plan, points = self._request.plan, []
        patches = [baseline.patch() for baseline in baselines]
        last = max((i for i, patch in enumerate(patches) if not patch.empty), default=0)
        for i, (table, patch) in enumerate(zip(plan.written, patches, strict=True)):
            head, point, way = patch.mount.version, point_of(plan, table), None
            if not patch.empty:
                way, landing = inspected(choose(self._site, head, point), patch)
                expected = Expected.of(patch.removed, patch.added, head)
                landings[i] = landing or replace(patch.landing(court.holders[table.label]), expected=expected)
            outcome = explained(outcome, head, point, way)
            own = marker_of(f"{self._request.key}/{self._request.attempt}/{head.name}/{table.label}")
            points.append(point_at(head, self._marker if i == last else own))
        assert outcome.redo is not None
        tables = tuple(replace(table, census=0, census_where=None) for table in outcome.redo.tables)
        return replace(outcome, redo=replace(outcome.redo, tables=tables, lake=tuple(points)))

    def _commit(self, bench: Bench, outcome: UndoOutcome, landings: dict[int, Landing]) -> bool:
        """Whether this attempt has the marker."""
        site, attempt, redo = self._site, self._request.attempt, outcome.redo
        assert redo is not None
        for table in self._request.plan.written if outcome.spares_rows else ():
            site.store.keep_settled(bench, table, self._marker, attempt)
        if not landings:
            return site.markers.settle(self._marker, attempt) == attempt
        try:
            while landings:
                landing = landings.pop(i := min(landings))
                saved, save = filter(None, [redo.tables[i].saved]), partial(site.store.keep, bench, redo.tables[i])
                winner = landing.land(site, redo.lake[i].marker, attempt, [*saved], save)
        finally:
            for landing in landings.values():
                landing.drop()
        return winner == attempt
