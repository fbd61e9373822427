"""Reads tables and their rules from DuckDB's catalog."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.duckdb.spelling import DuckDBSpelling
from airflow_rollback_provider.backends.rows.rules import ForeignKey, RowCheck, Rules, Trigger, Unique
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import match_name, quote, split_name
from airflow_rollback_provider.core.tables import Column, Table

_NESTED = re.compile(r"\]$|^(STRUCT|MAP|UNION|TUPLE|VARIANT|GEOMETRY)")


def _literal(text: str) -> str:
    return sql.literal(text, "duckdb")


class Catalog:
    """Remembers what it has read until `forget`."""

    def __init__(self, query: Callable[[str], list[tuple[Any, ...]]]) -> None:
        self._query = query
        self._tables: dict[str, Table] = {}
        self._rules: dict[str, Rules] = {}
        self._lists: dict[str, list[tuple[Any, ...]]] = {}
        ((self.database, self._schema),) = query("SELECT current_database(), current_schema()")

    def forget(self) -> None:
        self._tables.clear()
        self._rules.clear()
        self._lists.clear()

    def qualified(self, schema: str, name: str) -> str:
        """Without the database, whose name changes with the file's, unless that would be ambiguous."""
        return quote(self.database, schema, name) if schema.lower() == self.database.lower() else quote(schema, name)

    def by_name(self, name: str) -> Table:
        if name not in self._tables:
            self._tables[name] = self._find(name)
        return self._tables[name]

    def rules(self, table: Table) -> Rules:
        if table.label not in self._rules:
            self._rules[table.label] = self._read_rules(table)
        return self._rules[table.label]

    def reached_from(self, tables: Sequence[Table]) -> list[Table]:
        """A trigger's text is its whole effect: DuckDB has no functions that write."""
        reached: dict[str, Table] = {}
        queue = list(tables)
        while queue:
            table = queue.pop()
            for trigger in self._triggers(table):
                for write in sql.trigger_writes(trigger.source, "duckdb"):
                    for written in self._candidates(write.table, table.schema):
                        if written.label not in reached:
                            reached[written.label] = written
                            queue.append(written)
        return list(reached.values())

    def _candidates(self, name: str, schema: str) -> list[Table]:
        """A bare name in a trigger may mean a table in its own schema or on the search path. Both are watched."""
        found, missing = [], None
        for spelling in [name, *([f"{quote(schema)}.{name}"] if len(split_name(name)) == 1 else [])]:
            try:
                found.append(self.by_name(spelling))
            except RollbackError as error:
                if error.code is not Code.NO_TABLE:
                    raise
                missing = error
        if missing and not found:
            raise missing
        return found

    def _list(self, function: str, columns: str) -> list[tuple[Any, ...]]:
        if function not in self._lists:
            self._lists[function] = self._query(
                f"SELECT schema_name, table_name, {columns} FROM {function}() WHERE database_name = current_database()"
            )
        return self._lists[function]

    def _constraints(self) -> list[tuple[Any, ...]]:
        columns = "constraint_type, constraint_column_names, expression, referenced_table, referenced_column_names"
        return self._list("duckdb_constraints", columns)

    def _triggers(self, table: Table) -> tuple[Trigger, ...]:
        rows = self._list("duckdb_triggers", "sql")
        return tuple(Trigger(text) for schema, name, text in rows if (schema, name) == (table.schema, table.name))

    def _find(self, name: str) -> Table:
        *path, last = (part.text for part in split_name(name))
        named = f"lower(table_name) = lower({_literal(last)})"
        found = self._query(
            f"SELECT * FROM (SELECT database_name, schema_name, table_name, FALSE, sql FROM duckdb_tables() UNION ALL "
            "SELECT database_name, schema_name, view_name, TRUE, '' FROM duckdb_views() WHERE NOT "
            f"internal) WHERE {named}"
        )
        homes = [("temp", "main"), (self.database, self._schema), (self.database, "main")]
        if len(path) == 1:
            homes = [(self.database, path[0]), (path[0], self._schema), (path[0], "main")]
        elif path:
            homes = [(path[0], path[1])]
        for database, schema in homes:
            here = {
                row[2]: row for row in found if (row[0].lower(), row[1].lower()) == (database.lower(), schema.lower())
            }
            if (match := match_name(last, here)) and here[match][0] in {self.database, "temp"}:
                return self._describe(*here[match])
        raise RollbackError(
            Code.NO_TABLE, f"There is no table {name} in this file.", "Check the name, its schema and the database."
        )

    def _describe(self, database: str, schema: str, name: str, is_view: bool, definition: str) -> Table:
        collated = "COLLATE" in definition.upper()
        columns = tuple(
            Column(
                title,
                kind,
                kind,
                kind,
                None,
                nullable,
                default,
                bool(generated),
                collated=collated and kind == "VARCHAR",
            )
            for title, kind, nullable, default, generated in self._query(
                "SELECT column_name, data_type, is_nullable, column_default, is_generated FROM duckdb_columns() "
                f"WHERE database_name = {_literal(database)} AND schema_name = {_literal(schema)} "
                f"AND table_name = {_literal(name)} ORDER BY column_index"
            )
        )
        if database != self.database:
            return Table(schema, name, quote(database, schema, name), columns, is_view=is_view)
        required = {column.name for column in columns if not column.nullable}
        keys = sorted(
            (kind != "PRIMARY KEY", len(names), names)
            for in_schema, on_table, kind, spelled, *_ in self._constraints()
            if (in_schema, on_table) == (schema, name)
            and kind in {"PRIMARY KEY", "UNIQUE"}
            and set(names := _own(spelled, columns)) <= required
        )
        return Table(schema, name, self.qualified(schema, name), columns, keys[0][2] if keys else (), is_view=is_view)

    def _read_rules(self, table: Table) -> Rules:
        keys, uniques, checks = [], [], []
        moving = {column.name for column in table.stored if _NESTED.search(column.type)}
        for schema, name, kind, spelled, expression, parent_name, referred in self._constraints():
            if schema != table.schema:
                continue
            if kind == "FOREIGN KEY" and table.name.lower() in {name.lower(), parent_name.lower()}:
                child, parent = (self.by_name(quote(schema, one)) for one in (name, parent_name))
                keys.append(ForeignKey(child, _own(spelled, child.columns), parent, _own(referred, parent.columns)))
            if name == table.name:
                names = _own(spelled, table.columns)
                if kind in {"PRIMARY KEY", "UNIQUE"}:
                    uniques.append(_unique(table, names))
                elif kind == "CHECK" and names:
                    checks.append(RowCheck(expression, names))
                if kind in {"PRIMARY KEY", "UNIQUE", "FOREIGN KEY"}:
                    moving.update(names)
        every = [column.name for column in table.columns]
        for schema, name, unique, terms in self._list(
            "duckdb_indexes", "is_unique, TRY_CAST(expressions AS VARCHAR[])"
        ):
            if (schema, name) == (table.schema, table.name) and terms:
                moving.update(one for one in every if any(one.lower() in term.lower() for term in terms))
                plain = tuple(found for term in terms if (found := match_name(term, every)))
                if unique and len(plain) == len(terms):
                    uniques.append(_unique(table, plain))
        return Rules(
            outgoing=tuple(key for key in keys if key.child.label == table.label),
            incoming=tuple(key for key in keys if key.parent.label == table.label),
            uniques=tuple(uniques),
            checks=tuple(checks),
            triggers=self._triggers(table),
            moving=frozenset(moving),
        )


def _unique(table: Table, names: tuple[str, ...]) -> Unique:
    return Unique(tuple(DuckDBSpelling().read(table.column(name)) for name in names), names)


def _own(spelled: Sequence[str], columns: Sequence[Column]) -> tuple[str, ...]:
    """A constraint spells a column as its author did, in any letter case."""
    return tuple(dict.fromkeys(match_name(name, (column.name for column in columns)) or name for name in spelled))
