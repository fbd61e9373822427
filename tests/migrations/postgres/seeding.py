"""Puts rows into tables that it knows nothing about, by trying values until the constraints take them."""

from __future__ import annotations

import random
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

import psycopg
from psycopg import sql

ROWS, TRIES, PASSES = 3, 40, 6
_RELATIONS = """
    SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = %s AND nspname !~ '^(pg_|information_schema$|_rollback$)'
      AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND deptype = 'e')
    ORDER BY c.oid
"""
_COLUMNS = """
    SELECT quote_ident(attname), format_type(atttypid, atttypmod), b.typname::text, b.typcategory::text,
           attnotnull, atthasdef, ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = b.oid ORDER BY 1)
    FROM pg_attribute
    JOIN pg_type t ON t.oid = atttypid
    JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attidentity = ''
      AND coalesce(pg_get_expr(adbin, adrelid), '') NOT LIKE 'nextval%%'
    ORDER BY attnum
"""
_KEY_NAMES = """ARRAY(SELECT quote_ident(attname) FROM unnest({0}key) WITH ORDINALITY k (number, place)
                JOIN pg_attribute ON attrelid = {0}relid AND attnum = number ORDER BY place)"""
_REFERENCES = f"""
    SELECT {_KEY_NAMES.format("con")}, confrelid::regclass::text, {_KEY_NAMES.format("conf")}
    FROM pg_constraint WHERE conrelid = %s::regclass AND contype = 'f' ORDER BY conname
"""


@dataclass(frozen=True)
class _Column:
    name: str
    type: str
    base: str
    category: str
    required: bool
    defaulted: bool
    labels: list[str]


class Seeder:
    """:param connection: commits each statement."""

    def __init__(self, connection: psycopg.Connection, seed: int = 0) -> None:
        self._connection = connection
        self._random = random.Random(seed)
        self._count = 0
        self._seeded: dict[str, list[_Column]] = {}

    def fill(self) -> None:
        """Add rows to each table that has few, or whose columns have changed, so that new columns hold values."""
        for _ in range(PASSES):  # a child may come before its parent, and a trigger may make a table
            if not sum(self._fill(table) for table in self._relations("r")):
                break
        self._refresh()

    def empty(self) -> None:
        if tables := self._relations("r"):
            self._connection.execute(f"TRUNCATE {', '.join(tables)} CASCADE")
        self._refresh()

    def _relations(self, kind: str) -> list[str]:
        return [name for (name,) in self._connection.execute(_RELATIONS, [kind])]

    def _refresh(self) -> None:
        for view in self._relations("m"):
            with suppress(psycopg.DatabaseError):
                self._connection.execute(f"REFRESH MATERIALIZED VIEW {view}")

    def _fill(self, table: str) -> int:
        columns = [_Column(*row) for row in self._connection.execute(_COLUMNS, [table])]
        [(present,)] = self._connection.execute(f"SELECT count(*) FROM ONLY {table}")
        wanted = max(ROWS - present, int(self._seeded.get(table) != columns))
        if not wanted:
            return 0
        self._seeded[table] = columns
        parents = [
            (
                own,
                self._connection.execute(f"SELECT {'::text, '.join(theirs)}::text FROM {parent} ORDER BY 1").fetchall(),
            )
            for own, parent, theirs in self._connection.execute(_REFERENCES, [table]).fetchall()
        ]
        added = 0
        for attempt in range(TRIES):
            added += self._insert(table, columns, parents, sparse=min(attempt / 10, 0.7))
            if added == wanted:
                break
        return added

    def _insert(self, table: str, columns: list[_Column], parents: list, sparse: float) -> bool:
        values = {column.name: self._value(column) for column in columns}
        for own, keys in parents:
            values.update(zip(own, self._random.choice(keys) if keys else [None] * len(own), strict=True))
        given = [
            column
            for column in columns
            if (column.required and not column.defaulted) or self._random.random() >= sparse
        ]
        names = ", ".join(column.name for column in given)
        casts = ", ".join(f"{sql.quote(values[column.name])}::{column.type}" for column in given)
        try:
            self._connection.execute(
                f"INSERT INTO {table} {f'({names}) VALUES ({casts})' if given else 'DEFAULT VALUES'}"
            )
        except psycopg.DatabaseError:
            return False
        return True

    def _value(self, column: _Column) -> str | None:
        self._count += 1
        number = self._count
        if column.labels:
            return self._random.choice(column.labels)
        # Migrations often cast text to JSON, and hardly ever to anything else.
        document = f'{{"k": "v{number}"}}'
        by_type = {
            "text": document,
            "json": document,
            "jsonb": document,
            "uuid": str(uuid.UUID(int=number)),
            "bytea": f"\\x{number:08x}",
            "int2": str(number % 30_000),
            "numeric": f"{number % 90}.25",
        }
        by_category = {
            "A": "{}",
            "B": self._random.choice("tf"),
            "D": str(datetime(2020, 1, 1) + timedelta(hours=number, microseconds=number)),
            "I": f"10.0.{number // 256 % 256}.{number % 256}",
            "N": str(number),
            "R": "empty",
            "S": str(number),
            "T": f"{number} seconds",
        }
        return by_type.get(column.base) or by_category.get(column.category)
