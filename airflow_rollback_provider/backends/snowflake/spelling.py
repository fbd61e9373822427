"""Snowflake's SQL."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta

from airflow_rollback_provider.backends.rows.spelling import Cell, all_of, commas
from airflow_rollback_provider.backends.warehouse.spelling import (
    NUMBER_MASK,
    RANGE_BOUNDS,
    UNDONE,
    WarehouseSpelling,
    as_script,
)
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.names import NamePart, quote
from airflow_rollback_provider.core.tables import Column

ZONE_MARGIN = timedelta(days=2)
_EXACT = re.compile(r"NUMBER\(.*|VARCHAR|BINARY|BOOLEAN|DATE|TIME(STAMP_[NL]TZ)?(\(\d\))?")
_PLAIN = re.compile(r"[A-Z_][A-Z0-9_$]*")


def display(*parts: str) -> str:
    """A name for people, as they would type it."""
    return ".".join(part.lower() if _PLAIN.fullmatch(part) else quote(part) for part in parts)


class SnowflakeSpelling(WarehouseSpelling):
    """`settings` are statements that a script starts with. With `one_case`, quoted names are in upper case too."""

    dialect = "snowflake"
    integer = "NUMBER(38,0)"
    now = "CAST(DATE_PART(EPOCH_SECOND, CURRENT_TIMESTAMP()) AS NUMBER(38,0))"
    now_ms = "DATE_PART(EPOCH_MILLISECOND, CURRENT_TIMESTAMP())"
    snapshots = False
    clones = True
    settings: Sequence[str] = ()
    one_case = False
    emulated = False
    collates = False

    def quote(self, *parts: str) -> str:
        return quote(*parts)

    def fold(self, part: NamePart) -> str:
        return part.text if part.quoted and not self.one_case else part.text.upper()

    def stored_name(self, name: str) -> str:
        return name.upper()

    def temp(self, name: str) -> str:
        return quote(name)

    def create_temp(self, name: str, definition: str) -> str:
        if self.emulated and definition.startswith("CLONE "):  # there a temporary clone would outlast its session
            definition = f"AS SELECT * FROM {definition.removeprefix('CLONE ')}"
        return f"CREATE TEMPORARY TABLE {name} {definition}"

    def create_stored(self, name: str, definition: str, *, replace: bool = True) -> str:
        """Transient, since only such a table can be the clone of any other."""
        verb = "CREATE OR REPLACE TRANSIENT TABLE" if replace else "CREATE TRANSIENT TABLE IF NOT EXISTS"
        return f"{verb} {self.stored(name)} {definition}"

    def text(self, column: Column, value: str) -> str:
        """A float's text is rounded, and JSON hides a member's type, so those go with their HASH."""
        kind = column.type.partition("(")[0]
        hashed = f"TO_VARCHAR(HASH({value}))"
        if kind == "TIMESTAMP_TZ":
            parts = (f"DATE_PART({part}, {value})" for part in ("EPOCH_NANOSECOND", "TIMEZONE_HOUR", "TIMEZONE_MINUTE"))
            return "(" + " || ':' || ".join(f"TO_VARCHAR({part})" for part in parts) + ")"
        if kind.startswith("TIMESTAMP"):
            return f"TO_VARCHAR(DATE_PART(EPOCH_NANOSECOND, {value}))"
        if kind in {"VARIANT", "OBJECT", "ARRAY", "MAP"}:
            variant = f"CAST({value} AS VARIANT)"
            return f"(TYPEOF({variant}) || TO_JSON({variant}) || {hashed})"
        return {
            "DATE": f"TO_VARCHAR({value}, 'YYYY-MM-DD')",
            "TIME": f"TO_VARCHAR({value}, 'HH24:MI:SS.FF9')",
            "BINARY": f"HEX_ENCODE({value})",
            "VARCHAR": f"COLLATE({value}, '')" if column.collated else value,
            "FLOAT": f"(TO_VARCHAR({value}) || ':' || {hashed})",
            "GEOGRAPHY": f"HEX_ENCODE(ST_ASEWKB({value}))",
            "GEOMETRY": f"HEX_ENCODE(ST_ASEWKB({value}))",
            "VECTOR": f"TO_JSON(CAST({value} AS ARRAY))",
        }.get(kind, f"TO_VARCHAR({value})")

    def fingerprint(self, row: Sequence[Cell]) -> str:
        texts = commas(f"COALESCE('=' || {self.text(*cell)}, '')" for cell in row)
        return f"SHA2(TO_JSON(ARRAY_CONSTRUCT({texts})), 256)"

    def number(self, text: str) -> str:
        return f"MOD(ABS(HASH({text})), {NUMBER_MASK + 1})"

    def same(self, column: Column, left: str, right: str) -> str:
        """DEFAULT_DDL_COLLATION may have given a collation to a table of ours."""
        return super().same(replace(column, collated=self.is_text(column)), left, right)

    def definition(self, column: Column, table: WarehouseTable) -> str:
        if self.collates and self.is_text(column) and not (column.collated or column.generated):
            column = replace(column, declared_type=f"{column.declared_type or column.type} COLLATE ''")
        return super().definition(column, table)

    def is_exact(self, column: Column) -> bool:
        return bool(_EXACT.fullmatch(column.type)) and not column.collated

    def is_text(self, column: Column) -> bool:
        return column.type == "VARCHAR"

    def pruning(self, table: WarehouseTable) -> list[Column]:
        times = [column for column in table.stored if column.type.startswith(("DATE", "TIMESTAMP"))]
        numbers = [column for column in table.stored if column.type == self.integer]
        return [*times[: RANGE_BOUNDS - 1], *sorted(numbers, key=lambda one: one.name not in table.key)][:RANGE_BOUNDS]

    def bound(self, column: Column, value: str) -> str:
        return f"CAST({value} AS DATE)" if column.type.startswith("TIMESTAMP") else value

    def between(self, column: Column, value: str, low: int | date, high: int | date) -> str:
        if not (isinstance(low, date) and isinstance(high, date)):
            return super().between(column, value, low, high)
        # A timestamp's day depends on a time zone.
        margin = ZONE_MARGIN if column.type != "DATE" else timedelta()
        after = [f"{value} >= {_day(low - margin)}"] if low - date.min > margin else []
        return all_of([*after, *([f"{value} <= {_day(high + margin)}"] if date.max - high > margin else [])])

    def moment(self, value: object) -> str:
        is_zoned = isinstance(value, datetime) and value.tzinfo
        return f"CAST({self.literal(value)} AS TIMESTAMP_LTZ)" if is_zoned else self.literal(value)

    def rights(self, table: WarehouseTable) -> list[str]:
        first = self.column(table.stored[0])
        return [
            f"DELETE FROM {table.sql} WHERE FALSE",
            f"UPDATE {table.sql} SET {first} = {first} WHERE FALSE",
            f"INSERT INTO {table.sql} ({first}) SELECT {first} FROM {table.sql} WHERE FALSE",
        ]

    def assertion(self, count: str, message: str) -> str:
        """Outside Snowflake Scripting, only a failed cast can raise. The count keeps it from being tried early."""
        text = f"{self.literal(message + ' Count: ')} || TO_VARCHAR(cnt)"
        return (
            f"SELECT CAST(CASE WHEN cnt = 0 THEN '0' ELSE {text} END AS NUMBER(38,0)) AS faults "
            f"FROM (SELECT ({count}) AS cnt) g"
        )

    def signature(self, table: WarehouseTable) -> str:
        shape = "column_name || ' ' || data_type || ' ' || COALESCE(TO_VARCHAR(numeric_scale), '')"
        return (
            f"SELECT {self.total(self.number(shape))} FROM {quote(table.database)}.INFORMATION_SCHEMA.COLUMNS "
            f"WHERE table_schema = {self.literal(table.schema)} AND table_name = {self.literal(table.name)}"
        )

    def script(self, before: Sequence[str], together: Sequence[str], temps: Sequence[str], *, atomic: bool) -> str:
        """A client may go on after an error. Then the transaction is aborted, and its COMMIT keeps nothing."""
        drops = [f"DROP TABLE IF EXISTS {name}" for name in temps]
        return as_script([*self.settings, *drops, *before, "BEGIN", *together, UNDONE, "COMMIT", *drops])


def _day(day: date) -> str:
    return f"TO_DATE('{day}', 'YYYY-MM-DD')"
