"""Works out a backfill's patch from one version of its table, and commits it."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable
from dataclasses import replace

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.backfills import bad_keys, empty_source, no_merge_key
from airflow_rollback_provider.backends.databricks import committing, history
from airflow_rollback_provider.backends.databricks.claims import Claims, Work
from airflow_rollback_provider.backends.databricks.markers import Marker
from airflow_rollback_provider.backends.rows.backfill import source_columns
from airflow_rollback_provider.backends.rows.change import require_within_limit
from airflow_rollback_provider.backends.rows.saved import positions
from airflow_rollback_provider.backends.rows.spelling import commas, equal
from airflow_rollback_provider.backends.warehouse.patch import Patch, repeated
from airflow_rollback_provider.backends.warehouse.reach import with_keys
from airflow_rollback_provider.backends.warehouse.recording import Recording, compared_whole
from airflow_rollback_provider.backends.warehouse.scopes import NO_ROWS, Scope, declared_scopes
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.changes import Backfill
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import UndoPlan


class Load:
    """Making one refuses what cannot run. `patch` is what its latest try would write."""

    def __init__(self, session: Warehouse, backfill: Backfill) -> None:
        self._session = session
        self._backfill = backfill
        self.scope: Scope = next(
            iter(declared_scopes(session, [backfill.into, *backfill.writes], backfill.parameters).values())
        )
        self.patch: Patch | None = None
        table = self.scope.table
        self._select = self._query()
        self._names = session.result(f"SELECT * FROM (\n{self._select}\n) _s LIMIT 0").names
        columns = source_columns(table, self._names, by_position=backfill.select is not None)
        self._given = [table.stored.index(column) for column in columns]
        self._key = positions(table, self.scope.key) if backfill.mode == "merge" else []
        if len(self._given) < len(table.stored) and table.facts["hides_defaults"]:
            raise RollbackError(
                Code.NO_COLUMN,
                f"The source leaves out columns of {table.label}, and information_schema does not show their defaults.",
                "Select every column.",
            )
        if backfill.mode == "merge" and not (self._key and set(self._key) <= set(self._given)):
            raise no_merge_key(table.label)

    def apply(self, key: str | None, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
        session, table = self._session, self.scope.table
        if key is None:
            session.create_schema()
        else:
            claims = Claims(session)
            if winner := claims.clear(key, attempt):
                return winner
            claims.markers.require_free(table.label)
        point = history.point(session, table, key or "")
        seen = history.as_of(table, int(point.before))
        session.progress("Reading the source")
        source = self._read()
        session.progress("Working out the undo")
        self.patch = patch = self._difference(seen, source, f"{attempt}_{secrets.token_hex(4)}")
        loose = patch.plan.saved and self.scope.key and not patch.plan.key
        notes = (compared_whole(table.label),)
        plan = UndoPlan((patch.plan,), began=point.at, notes=notes if loose else (), lake=(point,))
        require_within_limit(session.limits, plan)
        sealed(plan)
        if key is None:
            return attempt
        if not patch.plan.saved:
            return committing.record(session, key, attempt)
        session.progress("Saving the undo, and writing the change")
        claim = Marker(key, attempt, version=int(point.before))
        guards = [self._slice_moved(seen)] if self._backfill.mode == "replace" else []
        return committing.commit(session, claim, Work(patch.plan, table.made), patch, table, guards=guards)

    def _query(self) -> str:
        session, backfill = self._session, self._backfill
        if backfill.select is not None:
            return sql.check_query(sql.bind(backfill.select, backfill.parameters, session.dialect), session.dialect)
        given: object = backfill.source
        files = list(given) if isinstance(given, list | tuple) else [given]
        if not all(isinstance(path, str | os.PathLike) for path in files):
            raise RollbackError(
                Code.BAD_SOURCE,
                "Databricks cannot read rows that are held in this process.",
                "Write them as Parquet files to a volume, and give those as source=.",
            )
        return session.load(self.scope.table, list(map(str, files)), backfill.load_options or {})

    def _read(self) -> str:
        """The source, read once into a table with the target's own types."""
        session, table, spell = self._session, self.scope.table, self._session.spell
        source = session.temp_name()
        shape = commas(f"c{i} {table.stored[i].declared_type}" for i in self._given)
        session.query(spell.create_temp(source, f"({shape})"))
        session.run_users(f"INSERT INTO {source} SELECT * FROM (\n{self._select}\n) _s")
        repeating = f"({repeated(self._key, source)})" if self._key else "0"
        ((rows, repeats),) = session.query(f"SELECT (SELECT COUNT(*) FROM {source} x), {repeating}")
        if not rows and not self._backfill.allow_empty:
            raise empty_source(table.label)
        if repeats:
            raise bad_keys(repeats, self.scope.key)
        return source

    def _difference(self, seen: WarehouseTable, source: str, name: str) -> Patch:
        session, spell, scope = self._session, self._session.spell, self.scope
        copied = {"replace": scope.first, "merge": None, "append": NO_ROWS}[self._backfill.mode]
        before, joined = spell.scan(seen, copied, extra=[scope.inside]), ""
        if self._key:
            before = with_keys(before, self._key, source)
            joined = f" LEFT JOIN {before} o ON {equal('o.c', 's.c', self._key)}"

        def cell(i: int) -> str:
            if i in self._given:
                return f"s.c{i}"
            new = spell.unwritten(seen.stored[i])
            return f"CASE WHEN o.inside IS NULL THEN {new} ELSE o.c{i} END" if self._key else new

        # A default may differ at each reading, so rows that take one are stored before they are compared.
        made = f"SELECT {commas(f'{cell(i)} AS c{i}' for i in range(len(seen.stored)))} FROM {source} s{joined}"
        made = f"({made})" if len(self._given) == len(seen.stored) else session.temp(made)
        named = commas(f"c{i} AS {spell.column(column)}" for i, column in enumerate(seen.stored))
        after = spell.scan(replace(seen, sql=f"(SELECT {named} FROM {made} x)"), extra=[scope.inside])
        recording = Recording(session, seen, before, after, copied)
        total, outside = recording.compare()
        if outside:
            raise scope.outside()
        if not total:
            return Patch(seen, scope.outline(), "")
        recording.choose_key(scope.keys)
        return recording.patch(replace(scope.outline(), saved=spell.stored_name(name)))

    def _slice_moved(self, seen: WarehouseTable) -> str:
        """A query that gives 0 while the slice is as it was read. Else two replacements could both leave their rows."""
        spell, scope = self._session.spell, self.scope
        total = spell.total(spell.number(spell.hash_of(seen, "x.c")))
        tally = f"SELECT CAST(COUNT(*) AS STRING) || ':' || CAST({total} AS STRING) FROM"
        then = self._session.value(f"{tally} {spell.scan(seen, scope.first)} x")
        now = f"{tally} {spell.scan(scope.table, scope.first)} x"
        return f"SELECT CASE WHEN ({now}) = {spell.literal(then)} THEN 0 ELSE 1 END"
