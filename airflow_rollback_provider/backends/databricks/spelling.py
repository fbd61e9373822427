"""Databricks' SQL."""

from __future__ import annotations

import re
from collections.abc import Sequence

from airflow_rollback_provider.backends.databricks.errors import no_scripts
from airflow_rollback_provider.backends.rows.spelling import Cell, commas
from airflow_rollback_provider.backends.warehouse.spelling import (
    NUMBER_MASK,
    RANGE_BOUNDS,
    WarehouseSpelling,
)
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.tables import Column

_ORDERED = ("DATE", "BIGINT", "INT", "SMALLINT", "TINYINT")
_EXACT = (*_ORDERED, "DECIMAL", "STRING", "BINARY", "BOOLEAN", "TIMESTAMP", "TIMESTAMP_NTZ")
# Left to itself, TO_JSON keeps milliseconds only, in the session's time zone.
_JSON = (
    "MAP('timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS', 'timestampNTZFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS', "
    "'timeZone', 'UTC', 'ignoreNullFields', 'false')"
)


def quote(*parts: str) -> str:
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def kind_of(column: Column) -> str:
    return re.split(r"\W", column.type, maxsplit=1)[0].upper()


class DatabricksSpelling(WarehouseSpelling):
    """Its temporary tables are Delta tables in the store, since not every kind of compute has others."""

    dialect = "databricks"
    integer = "BIGINT"
    now = "UNIX_SECONDS(CURRENT_TIMESTAMP())"
    now_ms = "UNIX_MILLIS(CURRENT_TIMESTAMP())"
    snapshots = True
    clones = False

    def quote(self, *parts: str) -> str:
        return quote(*parts)

    def stored_name(self, name: str) -> str:
        return name.lower()

    def temp(self, name: str) -> str:
        return self.stored(name)

    def create_temp(self, name: str, definition: str) -> str:
        return f"CREATE TABLE {name} {_allowing_defaults(definition)}"

    def create_stored(self, name: str, definition: str, *, replace: bool = True) -> str:
        create = "CREATE OR REPLACE TABLE" if replace else "CREATE TABLE IF NOT EXISTS"
        return f"{create} {self.stored(name)} {_allowing_defaults(definition)}"

    def text(self, column: Column, value: str) -> str:
        kind = kind_of(column)
        if kind in {"ARRAY", "MAP", "STRUCT"}:
            return f"TO_JSON({value}, {_JSON})"
        if kind == "BINARY" or column.collated:
            return f"HEX(CAST({value} AS BINARY))"
        return {
            "STRING": value,
            "TIMESTAMP": f"CAST(UNIX_MICROS({value}) AS STRING)",
            "VARIANT": f"(SCHEMA_OF_VARIANT({value}) || TO_JSON({value}))",
        }.get(kind, f"CAST({value} AS STRING)")

    def fingerprint(self, row: Sequence[Cell]) -> str:
        return f"SHA2(TO_JSON(ARRAY({commas(self.text(*cell) for cell in row)})), 256)"

    def number(self, text: str) -> str:
        return f"PMOD(XXHASH64({text}), {NUMBER_MASK + 1})"

    def total(self, number: str) -> str:
        """A sum of BIGINTs would overflow past eight million rows."""
        return f"COALESCE(SUM(CAST({number} AS DECIMAL(28, 0))), 0)"

    def is_exact(self, column: Column) -> bool:
        return kind_of(column) in _EXACT and not column.collated

    def is_text(self, column: Column) -> bool:
        return kind_of(column) == "STRING"

    def pruning(self, table: WarehouseTable) -> list[Column]:
        def rank(column: Column) -> tuple[bool, bool]:
            return column.name != table.partition, kind_of(column) != "DATE"

        return sorted((column for column in table.stored if kind_of(column) in _ORDERED), key=rank)[:RANGE_BOUNDS]

    def bound(self, column: Column, value: str) -> str:
        return value

    def rights(self, table: WarehouseTable) -> list[str]:
        return [f"DELETE FROM {table.sql} WHERE FALSE"]

    def assertion(self, count: str, message: str) -> str:
        """One row, whose `ok` is true. It raises only where that is read."""
        ok = f"CASE WHEN cnt = 0 THEN TRUE ELSE CAST(RAISE_ERROR({self.literal(message)}) AS BOOLEAN) END"
        return f"SELECT {ok} AS ok FROM ({count}) g"

    def signature(self, table: WarehouseTable) -> str:
        """Here it is 0, and does not compile once the table has other columns."""
        both = (
            f"SELECT {items} FROM {table.sql} WHERE FALSE" for items in ("*", commas(map(self.column, table.columns)))
        )
        return f"SELECT COUNT(*) FROM ({' UNION ALL '.join(both)}) x"

    def script(self, before: Sequence[str], together: Sequence[str], temps: Sequence[str], *, atomic: bool) -> str:
        raise no_scripts()


def _allowing_defaults(definition: str) -> str:
    """A table made from a query inherits its columns' defaults, which Delta refuses without this feature."""
    allowed = "TBLPROPERTIES ('delta.feature.allowColumnDefaults' = 'supported') "
    return allowed * definition.startswith("AS ") + definition
