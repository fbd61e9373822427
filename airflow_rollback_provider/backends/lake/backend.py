"""A back end for any table format that supplies a `Lake`."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from airflow_rollback_provider.backends.base import ABORTED, Backend, Capabilities, Finding, Tried, UndoRequest
from airflow_rollback_provider.backends.lake import migrating, windows
from airflow_rollback_provider.backends.lake.change import LakeChange
from airflow_rollback_provider.backends.lake.judging import Court
from airflow_rollback_provider.backends.lake.landing import Unconfirmed
from airflow_rollback_provider.backends.lake.markers import marker_of
from airflow_rollback_provider.backends.lake.reader import BenchReader
from airflow_rollback_provider.backends.lake.rehearsal import rehearse
from airflow_rollback_provider.backends.lake.reshaping import undo_migration
from airflow_rollback_provider.backends.lake.site import Site
from airflow_rollback_provider.backends.lake.tables import Lake
from airflow_rollback_provider.backends.lake.undo import LakeUndo
from airflow_rollback_provider.backends.rows.sample import read_sample
from airflow_rollback_provider.core.changes import BatchPart, Change, Limits, Listener
from airflow_rollback_provider.core.checks import Reader
from airflow_rollback_provider.core.downstream import BlastRadius
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.lakes import MARK_VARIABLE, Need, Needs, Vacuumed
from airflow_rollback_provider.core.migrations import MigrationPart
from airflow_rollback_provider.core.names import split_name
from airflow_rollback_provider.core.outcomes import SampleRow, UndoOutcome
from airflow_rollback_provider.core.outside import Protected, Window
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan, whole_table
from airflow_rollback_provider.core.ports import Progress, Source


class LakeBackend(Backend):
    dialect = "duckdb"
    capabilities = Capabilities(concurrent_processes=True, batches=False, enforced_keys=False, scripts=False)

    def __init__(self, source: Source, limits: Limits, progress: Progress) -> None:
        lake: Lake = source.connect()
        self._site = Site(lake, limits, progress, source.options.get("memory_limit"))
        self._migrating = False

    def close(self) -> None:
        self._site.lake.close()

    def identity(self) -> str | None:
        return self._site.store.identity()

    def instance(self) -> str:
        return self._site.lake.instance

    def has_moved_from(self, instance: str) -> bool:
        return instance.startswith("/") and not Path(instance).exists()

    def prepare(self) -> str:
        return self._site.store.prepare()

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        with self._site.bench() as bench:
            yield BenchReader(bench)

    @contextmanager
    def inspecting(self) -> Iterator[Reader]:
        with self.reading() if self._site.current is None else nullcontext(BenchReader(self._site.current)) as reader:
            yield reader

    def inspected_all(self) -> bool:
        return not self._migrating

    def dependent_views(self, labels: Sequence[str]) -> BlastRadius:
        return BlastRadius(tuple(labels), gaps=("views: those of the engines that read the lake are not known to it",))

    def survey(self, change: Change) -> tuple[TablePlan, ...]:
        if not isinstance(change, MigrationPart):
            return self._change(change).slices()
        with self._site.bench() as bench:
            head = migrating.target_of(bench, change)
        return (whole_table(head.sql),) if head else ()

    def apply(self, change: Change, key: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        self._migrating = isinstance(change, MigrationPart)
        if isinstance(change, MigrationPart):
            return migrating.migrate(self._site, change, key, attempt, sealed)
        return self._change(change).apply(key, attempt, sealed)

    def listen(self, listener: Listener) -> None:
        raise RollbackError(
            Code.UNKNOWN_ENGINE, "A stock SQL operator cannot run on a lake.", "Use SqlChangeOperator in its place."
        )

    def environment(self, window: Window) -> dict[str, str]:
        return {MARK_VARIABLE: window.token}

    def open_window(
        self, work: Protected, holder: tuple[str, str], token: str, key: str, opened: Callable[[Window], None]
    ) -> str:
        return windows.open_window(self._site, work, holder, token, key, opened)

    def close_window(
        self, window: Window, key: str, attempt: str, sealed: Callable[[UndoPlan], None], *, interrupted: bool
    ) -> str:
        return windows.close_window(self._site, window, key, attempt, sealed)

    def finish(self, part: MigrationPart, plan: UndoPlan, undo_key: str) -> dict[str, str | None]:
        raise AssertionError("On a lake, no statement runs after its commit.")

    def try_out(self, parts: Sequence[MigrationPart], then: Callable[[UndoPlan], None]) -> list[Tried]:
        self._migrating = True
        tried = migrating.try_out(self._site, parts)
        if tried and tried[-1].plan:
            then(tried[-1].plan)
        return tried

    def undo(self, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
        try:
            if request.plan.schema:
                return undo_migration(self._site, request, sealed)
            return LakeUndo(self._site, request, sealed).run()
        except Unconfirmed as error:
            return UndoOutcome(applied=False, problem=error.problem, touched=True)

    def rehearse(self, requests: Sequence[UndoRequest]) -> list[UndoOutcome]:
        return rehearse(self._site, requests)

    def foresee(self, request: UndoRequest, whole: UndoPlan) -> UndoOutcome | None:
        raise AssertionError("A lake has no batches.")

    def marker(self, key: str) -> str | None:
        return self._site.markers.winner(marker_of(key))

    def abort(self, key: str) -> str:
        return self._site.markers.settle(marker_of(key), ABORTED)

    def script(self, requests: Sequence[UndoRequest]) -> str:
        raise RollbackError(
            Code.NOT_UNDOABLE, "A lake runs no SQL, so its undo is not a script.", "Run `airflow-rollback undo`."
        )

    def sample(self, request: UndoRequest, limit: int, merged_only: bool) -> dict[str, list[SampleRow]]:
        request = replace(request, unresolved=())
        with self._site.bench() as bench:
            court = Court(self._site, bench, [request])

            def read() -> dict[str, list[SampleRow]]:
                with bench.transaction():
                    subjects = court.judge(request, verify=False)[0].program.subjects
                    return {subject.plan.label: read_sample(bench, subject, limit, merged_only) for subject in subjects}

            return court.sit(read)

    def discard(self, plans: Sequence[UndoPlan]) -> None:
        self._site.store.drop(table.saved for plan in plans for table in plan.written)
        points = [point for plan in plans for point in plan.lake]
        for table_id, name in {point.table_id: point.table for point in points}.items():
            if head := self._site.lake.identified(*self._place(name), table_id):
                head.release([point.marker for point in points if point.table_id == table_id])

    def vacuum(self, table: str, retain_hours: float | None, needs: Needs, *, dry_run: bool) -> Vacuumed:
        def located(table_id: str) -> list[Need]:
            spans = [(need, self._site.span(need.point)) for need in needs(table_id)]
            return [replace(need, point=replace(need.point, before=a, after=b)) for need, (a, b) in spans]

        return self._site.lake.open(*self._place(table)).vacuum(retain_hours, located, dry_run=dry_run)

    def diagnose(self, tables: Sequence[str]) -> list[Finding]:
        return [
            Finding("connection", self._site.lake.title),
            Finding.of("saved rows", self._try_store),
            *(Finding.of(f"table {name}", lambda name=name: self._try_table(name)) for name in tables),  # type: ignore[misc]
        ]

    def _place(self, name: str) -> tuple[str, str]:
        *path, table = (part.text for part in split_name(name))
        return ".".join(path) or self._site.lake.namespace, table

    def _change(self, change: Change) -> LakeChange:
        if isinstance(change, BatchPart | MigrationPart):
            raise RollbackError(
                Code.BAD_ARGUMENT, "A commit to a lake locks nothing, so it is not made in batches.", "Leave out batch."
            )
        return LakeChange(self._site, change)

    def _try_store(self) -> str:
        folder, name = self._site.store.folder, f"probe-{secrets.token_hex(6)}"
        try:
            kept = [folder.create(name, value) for value in (1, 2)]
        finally:
            with suppress(RollbackError):
                folder.delete(name)
        if kept != [1, 1]:
            message = f"{folder.place} overwrites a file that it was told only to create."
            raise RollbackError(Code.NOT_UNDOABLE, message, "Use a store that has conditional writes.")
        return f"{folder.place} is writable, and has conditional writes"

    def _try_table(self, name: str) -> str:
        with self._site.bench() as bench:
            head = bench.mount(name).version
        head.require_writable()
        matched = f"by ({', '.join(head.key)})" if head.key else "as whole rows, unless a slice gives a key"
        return f"can be changed and restored; rows are matched {matched}"
