"""Loads a backfill's rows: first into a temporary table, so that the source may read the slice that it replaces."""

from __future__ import annotations

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.backfills import bad_keys, empty_source, no_merge_key
from airflow_rollback_provider.backends.rows.files import find_files
from airflow_rollback_provider.backends.rows.session import Recorder, Scope, Session
from airflow_rollback_provider.backends.rows.spelling import all_of, any_of, commas
from airflow_rollback_provider.core.changes import Backfill
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import match_name, quote
from airflow_rollback_provider.core.tables import Column, Table


class Load:
    """Made in the open transaction, before the recorder starts."""

    def __init__(self, session: Session, backfill: Backfill, scope: Scope) -> None:
        self._session = session
        self._backfill = backfill
        self._scope = scope
        if backfill.load_options:
            raise RollbackError(Code.BAD_ARGUMENT, "Only a warehouse takes load_options.", "Leave them out.")
        if backfill.select is None:
            self._select = session.files(find_files(backfill.files))
        else:
            bound = sql.bind(backfill.select, backfill.parameters, session.dialect)
            self._select = sql.check_query(bound, session.dialect)
        names = session.column_names(self._select)
        targets = source_columns(scope.table, names, by_position=backfill.select is not None)
        aliases = commas(f"s{i}" for i in range(len(names)))
        self._stage = session.temp(f"SELECT * FROM (\n{self._select}\n) s({aliases}) LIMIT 0")
        staged = session.table(self._stage).columns
        self._values = {
            column.name: self._value(column, staged[i]) for i, column in enumerate(targets) if not column.generated
        }
        self._key = (scope.key or scope.table.key) if backfill.mode == "merge" else ()
        if backfill.mode == "merge" and (not self._key or not set(self._key) <= set(self._values)):
            raise no_merge_key(scope.table.label)

    def fill(self, recorder: Recorder) -> tuple[str, dict[str, str]]:
        """Read the source. Returns the relation `s` that holds it, and by column what is to be written."""
        table = self._scope.table
        recorder.run(sql.Statement(f"INSERT INTO {self._stage} SELECT * FROM (\n{self._select}\n) s", "write"))
        if not self._backfill.allow_empty and not self._session.value(f"SELECT 1 FROM {self._stage} LIMIT 1"):
            raise empty_source(table.label)
        if self._backfill.mode == "merge":
            self._require_distinct_keys()
        return f"{self._stage} s", self._values

    def run(self, recorder: Recorder) -> None:
        table, spell = self._scope.table, self._session.spell

        def write(text: str) -> None:
            recorder.run(sql.Statement(text, "write", ()))

        self.fill(recorder)
        unmatched = ""
        if self._backfill.mode == "replace":
            write(f"DELETE FROM {spell.rows_of(table)} WHERE ({self._scope.replaced or 'TRUE'})")
        elif self._backfill.mode == "merge":
            match = all_of(f"t.{quote(name)} = {self._values[name]}" for name in self._key)
            others = [name for name in self._values if name not in self._key and not table.column(name).always_identity]
            if others:
                assignments = commas(f"{quote(name)} = {self._values[name]}" for name in others)
                write(f"UPDATE {spell.rows_of(table)} AS t SET {assignments} FROM {self._stage} s WHERE {match}")
            unmatched = f" WHERE NOT EXISTS (SELECT 1 FROM {spell.rows_of(table)} t WHERE {match})"
        write(
            f"INSERT INTO {table.sql} ({commas(map(quote, self._values))}) {spell.overriding} "
            f"SELECT {commas(self._values.values())} FROM {self._stage} s{unmatched}"
        )

    def _value(self, target: Column, staged: Column) -> str:
        """A bare literal, like a field of a file, arrives as text, which not every engine assigns to other types."""
        spell = self._session.spell
        convert = spell.is_text(staged) and not spell.is_text(target)
        return f"CAST(s.{staged.name} AS {spell.unsized(target)})" if convert else f"s.{staged.name}"

    def _require_distinct_keys(self) -> None:
        values = [self._values[name] for name in self._key]
        missing = any_of(f"{value} IS NULL" for value in values)
        groups = f"(SELECT 1 FROM {self._stage} s GROUP BY {commas(values)} HAVING count(*) > 1 OR bool_or({missing}))"
        if bad := self._session.count(groups):
            raise bad_keys(bad, self._key)


def source_columns(table: Table, names: list[str], by_position: bool) -> list[Column]:
    """By name. A query whose expressions have no names may instead give every column, in order."""
    known = [column.name for column in table.columns]
    found = [match_name(name, known) for name in names]
    if None not in found and len(set(found)) == len(found):
        return [table.column(name) for name in names]
    in_order = len(names) == len(table.stored) and all(
        name in {None, column.name} for name, column in zip(found, table.stored, strict=True)
    )
    if by_position and in_order:
        return list(table.stored)
    odd = [name for name, match in zip(names, found, strict=True) if match is None or found.count(match) > 1]
    # The first line of a file with no header is data, which no message may quote.
    which = commas(map(quote, odd)) if by_position or any(found) else "any of its columns"
    raise RollbackError(
        Code.NO_COLUMN,
        f"The source does not fit {table.label}: no one column matches {which}.",
        f"Name the source's columns after the table's: {commas(known)}.",
    )
