"""Runs a change on the bench, saves its undo, and commits the files that differ."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.lake.bench import Bench
from airflow_rollback_provider.backends.lake.holders import Holders
from airflow_rollback_provider.backends.lake.markers import marker_of
from airflow_rollback_provider.backends.lake.patch import Baseline
from airflow_rollback_provider.backends.lake.site import Site, point_at
from airflow_rollback_provider.backends.lake.sources import localized
from airflow_rollback_provider.backends.lake.tables import Files, Version
from airflow_rollback_provider.backends.rows.backfill import Load
from airflow_rollback_provider.backends.rows.change import Change
from airflow_rollback_provider.backends.rows.saved import save
from airflow_rollback_provider.backends.rows.scopes import bound_condition
from airflow_rollback_provider.backends.rows.session import Changes, Scope
from airflow_rollback_provider.core.changes import Backfill, Parameters, Slice, SqlChange
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.tables import Table
from airflow_rollback_provider.sql.scans import Filter, condition_filter, scans


class _Elsewhere(Exception):
    """Files that were not on the bench hold keys that the change wrote."""

    def __init__(self, files: Files) -> None:
        self.files = files


def provide_subqueries(bench: Bench, slices: Sequence[Slice], parameters: Parameters) -> None:
    for piece in slices:
        if isinstance(piece, Slice) and (where := bound_condition(bench.dialect, piece, parameters)):
            bench.provide(f"SELECT 1 WHERE ({where})")


def with_default_key(bench: Bench, scope: Scope) -> None:
    """A lake enforces no key, so the table's own is tried like a declared one."""
    key = tuple(scope.table.column(name).name for name in bench.mount(scope.table.sql).version.key)
    scope.key = scope.key or (key if set(key).isdisjoint(scope.volatile) else ())


def holders_of(bench: Bench, scope: Scope, gone: str, new: str) -> Holders:
    names = [column.name for column in scope.table.stored]
    values = {name: f"c{names.index(name)}" for name in scope.key or names if name not in scope.volatile}
    items = ", ".join(values.values()) or "1"
    rows = f"(SELECT {items} FROM {gone} UNION ALL SELECT {items} FROM {new})"
    return Holders(bench, bench.mount(scope.table.sql).version, rows, values)


class BenchChange(Change):
    """Building one loads no file, but those that a subquery in a slice reads."""

    holders: Holders | None = None

    def __init__(self, bench: Bench, change: SqlChange | Backfill) -> None:
        provide_subqueries(
            bench, [*([change.into] if isinstance(change, Backfill) else []), *change.writes], change.parameters
        )
        super().__init__(bench, change)
        self._bench = bench
        scopes = self._scopes.all
        for scope in scopes:
            with_default_key(bench, scope)
        named = {bench.table(write.table).label for statement in self._statements for write in statement.writes}
        if len(named) > 1:
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"The change writes {' and '.join(sorted(named))}, and on a lake no commit spans two tables.",
                "Give each table a step of its own.",
            )
        self.scope = next(
            (scope for scope in scopes if scope.table.label in named), scopes[0] if self._backfill else None
        )
        self.mount = bench.mount(self.scope.table.sql) if self.scope else None
        if self.mount:
            self.mount.version.require_writable()

    def load(self) -> list[Filter]:
        """Returns what it reads of the table that it writes."""
        bench, backfill = self._bench, self._backfill
        texts = [statement.text for statement in self._statements]
        if backfill and backfill.select:
            texts.append(sql.bind(backfill.select, backfill.parameters, bench.dialect))
        # A setting, such as the time zone, may change what a condition means.
        whole = any(statement.kind == "setting" for statement in self._statements)
        texts.sort(key=lambda text: scans(text).opaque)
        reads = [wanted for text in texts for mount, wanted in bench.provide(text, whole=whole) if mount is self.mount]
        if backfill and backfill.mode == "replace" and self.scope and self.mount:
            reads.append(condition_filter(self.scope.replaced))
            bench.load_matching(self.mount, reads[-1])
        elif backfill and backfill.mode == "merge" and self.scope and self.mount:
            bench.load(self.mount, self._merged_into(backfill, self.scope, self.mount.version))
        return reads

    def _merged_into(self, backfill: Backfill, scope: Scope, version: Version) -> Files:
        """The files that hold the source's keys."""
        bench = self._bench
        with bench.transaction():
            rows, values = Load(bench, backfill, scope).fill(bench.recorder(()))
            keys = [
                f"CAST({values[name]} AS {scope.table.column(name).type}) AS k{i}" for i, name in enumerate(scope.key)
            ]
            named = {name: f"k{i}" for i, name in enumerate(scope.key)}
            return Holders(bench, version, f"(SELECT {', '.join(keys)} FROM {rows})", named).among(version.files)

    def _run(self, backfill: Backfill | None, statements: list[sql.Statement]) -> tuple[list[Changes], dict[str, int]]:
        changes, sequences = super()._run(backfill, statements)
        for scope, gone, new, _ in changes:
            if scope is self.scope and self.mount:
                self.holders = holders_of(self._bench, scope, gone, new)
                files = self.mount.version.files
                if found := self.holders.among({name: files[name] for name in files if name not in self.mount.loaded}):
                    raise _Elsewhere(found)
        return changes, sequences

    def _keep(self, table: Table, plan: TablePlan, gone: str, new: str, alone: bool) -> TablePlan:
        return save(self._bench, table, plan, gone, new, tally=False)


class LakeChange:
    def __init__(self, site: Site, change: SqlChange | Backfill) -> None:
        self._site = site
        self._change = change
        self._also: dict[str, object] = {}

    def slices(self) -> tuple[TablePlan, ...]:
        with self._site.bench() as bench:
            return BenchChange(bench, self._change).slices()

    def apply(self, key: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        site, marker = self._site, key and marker_of(key)
        if marker and (winner := site.markers.winner(marker)):
            return winner
        with tempfile.TemporaryDirectory(prefix="rollback-source-") as folder:
            if isinstance(self._change, Backfill) and self._change.source is not None:
                with site.bench() as bench:
                    columns = bench.mount(self._change.into.table).version.schema
                self._change = localized(site.lake, self._change, Path(folder), columns)
            return site.persist(lambda: self._try(marker, attempt, sealed))

    def _try(self, marker: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        while True:
            if marker and (winner := self._site.markers.winner(marker)):
                return winner
            try:
                with self._site.bench() as bench:
                    return self._on(bench, marker, attempt, sealed)
            except _Elsewhere as found:
                self._also |= found.files

    def _on(self, bench: Bench, marker: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        site, change = self._site, BenchChange(bench, self._change)
        mount = change.mount
        if mount and marker:
            site.reservations.require_free([mount.version])
        site.progress("Reading the files that may change")
        reads = change.load()
        if mount:
            bench.load(mount, {name: file for name, file in mount.version.files.items() if name in self._also})
        baseline, winner = mount and Baseline(bench, mount), attempt

        def publish(plan: UndoPlan) -> None:
            nonlocal winner
            if not (plan.rows and mount and baseline and change.holders):
                sealed(plan)
                winner = site.markers.settle(marker, attempt) if marker else attempt
                return
            site.progress("Writing the new files")
            landing = baseline.patch().landing(change.holders, _no_saga_wrote(bench, reads))
            try:
                sealed(replace(plan, lake=(point_at(mount.version, marker or ""),)))
            except RollbackError:
                landing.drop()
                raise
            if marker is None:
                landing.drop()
                return
            (table,) = plan.written
            winner = landing.land(site, marker, attempt, [table.saved or ""], lambda: site.store.keep(bench, table))

        change.apply(None, attempt, publish)
        return winner


def _no_saga_wrote(bench: Bench, reads: Sequence[Filter]) -> Callable[[Version, Version], bool]:
    """Sagas on one slice take turns, or two that replace it would both leave their rows."""

    def fits(known: Version, head: Version) -> bool:
        added = head.apart_from(known)
        if not any(bench.pruner.matching(head, added, wanted) for wanted in reads):
            return True
        try:
            return not any(commit.is_a_sagas for commit in head.commits_since(known.name))
        except RollbackError as error:
            if error.code is Code.NO_HISTORY:
                return False
            raise

    return fits
