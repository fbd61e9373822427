"""Loads a backfill's rows: first into a temporary table, so that the source is read once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.backfills import bad_keys, empty_source, no_merge_key
from airflow_rollback_provider.backends.rows.backfill import source_columns
from airflow_rollback_provider.backends.rows.spelling import all_of, any_of, commas
from airflow_rollback_provider.backends.warehouse.reads import Reads
from airflow_rollback_provider.backends.warehouse.scopes import NO_ROWS, Scope
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.spelling import is_true
from airflow_rollback_provider.backends.warehouse.stage import Stage, staged_reads
from airflow_rollback_provider.core.changes import Backfill
from airflow_rollback_provider.core.tables import Column
from airflow_rollback_provider.sql.staging import redirect, relations_read


class Load:
    def __init__(self, session: Warehouse, backfill: Backfill, scope: Scope) -> None:
        self._session = session
        self._backfill = backfill
        self._scope = scope
        self._key = scope.key if backfill.mode == "merge" else ()
        self._source = ""
        self._columns: list[Column] = []
        self.select = None
        self.reads = Reads(session)
        self._names: Sequence[str] | None = ()
        if backfill.select is not None:
            bound = sql.bind(backfill.select, backfill.parameters, session.dialect)
            self.select = sql.check_query(bound, session.dialect)
            self._names = relations_read(self.select, session.dialect)
            self.reads.require_repeatable(self._names or ())
        scope.inserts = True
        scope.copied = {"replace": scope.first, "merge": scope.where, "append": NO_ROWS}[backfill.mode]

    @property
    def starts_empty(self) -> bool:
        """Its stage needs none of the table's rows."""
        return self._backfill.mode == "replace" and not self.reads.names(self._names or (), self._scope.table)

    def run(self, stage: Stage) -> None:
        self.fill(staged_reads(self.reads, self._names or (), [stage]))
        if self._names is None or self.reads.bypass(self._names, self._scope.table):
            stage.require_unmoved()
        self._session.run(self.statements(stage))
        stage.touched()
        stage.number()

    def given(self) -> list[str]:
        """The columns that it surely loads."""
        return [column.name for column, _ in self._match(self.select)] if self.select else []

    def fill(self, redirected: Mapping[str, str] | None = None) -> None:
        """Read the source, in the table's own types."""
        session, spell, backfill, table = self._session, self._session.spell, self._backfill, self._scope.table
        files = [backfill.files] if isinstance(backfill.files, str) else list(map(str, backfill.files))
        select = self.select or session.load(table, files, backfill.load_options or {})
        pairs = self._match(select)
        self._columns = [column for column, _ in pairs if not column.generated]
        if backfill.mode == "merge" and (not self._key or not set(self._key) <= {c.name for c in self._columns}):
            raise no_merge_key(table.label)
        self._source = session.temp_name()
        select = redirect(select, session.dialect, None, redirected) if redirected else select
        shape = commas(f"{self._held(column)} {column.type}" for column in self._columns)
        values = commas(value for column, value in pairs if not column.generated and value) or "*"
        session.query(spell.create_temp(self._source, f"({shape})"))
        session.run_users(f"INSERT INTO {self._source} SELECT {values} FROM (\n{select}\n) _s")
        rows, repeats, strays = session.query(f"SELECT {commas(f'({count})' for count in self._counts())}")[0]
        if not rows and not backfill.allow_empty:
            raise empty_source(table.label)
        if repeats:
            raise bad_keys(repeats, self._key)
        if strays:
            raise self._scope.outside()

    def statements(self, stage: Stage | None = None) -> list[str]:
        """For the stage, which for a replace has only the rows to be replaced, or else for the table itself."""
        into = stage.table if stage else self._scope.table
        spell, statements, unmatched = self._session.spell, [], ""
        alias = spell.alias(into)

        def named(column: Column, alias: str = "") -> str:
            return spell.column(into.stored[self._scope.table.stored.index(column)], alias)

        if self._backfill.mode == "replace" and not (stage and self.starts_empty):
            rows = all_of([f"({'TRUE' if stage else self._scope.first or 'TRUE'})", *spell.everywhere(into, alias)])
            statements.append(f"DELETE FROM {into.sql} AS {alias} WHERE {rows}")
        if self._key:
            others = [column for column in self._columns if column.name not in self._key]
            assignments = commas(f"{named(column)} = _s.{self._held(column)}" for column in others)
            keys = map(self._scope.table.column, self._key)
            same = [f"{named(column, '_t')} = _s.{self._held(column)}" for column in keys]
            rows = all_of([*same, *spell.everywhere(into, "_t")])
            if others:
                statements.append(f"UPDATE {into.sql} AS _t SET {assignments} FROM {self._source} AS _s WHERE {rows}")
            unmatched = f" LEFT JOIN {spell.scan(into)} x ON {self._same_key} WHERE x.{self._keys[0]} IS NULL"
        names, values = commas(map(named, self._columns)), commas(f"_s.{self._held(c)}" for c in self._columns)
        return [*statements, f"INSERT INTO {into.sql} ({names}) SELECT {values} FROM {self._source} _s{unmatched}"]

    def _match(self, select: str) -> list[tuple[Column, str]]:
        """Each column that the query gives, and SQL for its value. That is empty where they go by position."""
        spell, table = self._session.spell, self._scope.table
        names = self._session.result(f"SELECT * FROM (\n{select}\n) _s LIMIT 0").names
        columns = source_columns(table, names, by_position=self.select is not None)
        named = all(name.lower() == column.name.lower() for name, column in zip(names, columns, strict=True))
        return [
            (column, spell.assigned(column, f"_s.{spell.quote(name)}") if named else "")
            for name, column in zip(names, columns, strict=True)
        ]

    def _held(self, column: Column) -> str:
        return f"c{self._scope.table.stored.index(column)}"

    @property
    def _keys(self) -> list[str]:
        return [self._held(self._scope.table.column(name)) for name in self._key]

    @property
    def _same_key(self) -> str:
        return all_of(f"x.{name} = _s.{name}" for name in self._keys)

    def _counts(self) -> list[str]:
        """Of the source's rows, its bad keys, and the rows outside the slice that have one of its keys."""
        scope, keys, counts = self._scope, self._keys, [f"SELECT COUNT(*) FROM {self._source} _s", "0", "0"]
        if keys:
            groups = f"SELECT {commas(keys)}, COUNT(*) AS cnt FROM {self._source} _s GROUP BY {commas(keys)}"
            counts[1] = f"SELECT COUNT(*) FROM ({groups}) y WHERE cnt > 1 OR {any_of(f'{k} IS NULL' for k in keys)}"
        if keys and scope.where:
            outside = self._session.spell.scan(scope.table, f"NOT {is_true(scope.where)}")
            counts[2] = f"SELECT COUNT(*) FROM {outside} x JOIN {self._source} _s ON {self._same_key}"
        return counts
