"""BigQuery's SQL."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, timedelta

from airflow_rollback_provider.backends.bigquery import ingestion
from airflow_rollback_provider.backends.bigquery.partitions import INGESTION_TIME, backticked
from airflow_rollback_provider.backends.bigquery.table_text import fields_of
from airflow_rollback_provider.backends.rows.spelling import Cell, all_of, commas
from airflow_rollback_provider.backends.warehouse.spelling import (
    NUMBER_MASK,
    UNDONE,
    WarehouseSpelling,
    as_script,
)
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.tables import Column

_TIMES = ("DATE", "DATETIME", "TIMESTAMP", "TIME")
_NUMBERS = ("INT64", "NUMERIC", "BIGNUMERIC")
_EXACT = (*_TIMES, *_NUMBERS, "STRING", "BYTES", "BOOL")
_AS_TEXT = {"JSON": "TO_JSON_STRING", "BYTES": "TO_HEX"}


class BigQuerySpelling(WarehouseSpelling):
    dialect = "bigquery"
    integer = "INT64"
    now = "UNIX_SECONDS(CURRENT_TIMESTAMP())"
    now_ms = "UNIX_MILLIS(CURRENT_TIMESTAMP())"
    snapshots = True
    clones = False

    def quote(self, *parts: str) -> str:
        return INGESTION_TIME if parts == (INGESTION_TIME,) else backticked(*parts)

    def temp(self, name: str) -> str:
        return f"_SESSION.{name}"

    def create_temp(self, name: str, definition: str) -> str:
        return f"CREATE TEMP TABLE {name.removeprefix('_SESSION.')} {definition}"

    def create_stored(self, name: str, definition: str, *, replace: bool = True) -> str:
        verb = "CREATE OR REPLACE TABLE" if replace else "CREATE TABLE IF NOT EXISTS"
        return f"{verb} {self.stored(name)} {definition}"

    def text(self, column: Column, value: str) -> str:
        """As JSON, NULL and JSON's null are the same, and the emulator spells bytes in two ways."""
        value = _uncollated(column, value)
        if column.type in _AS_TEXT:
            return f"CASE WHEN {value} IS NULL THEN 'NULL' ELSE {_AS_TEXT[column.type]}({value}) END"
        return f"COALESCE(FORMAT('%T', {value}), 'NULL')" if _is_special(column) else f"TO_JSON_STRING({value})"

    def fingerprint(self, row: Sequence[Cell]) -> str:
        items = (self.text(*cell) if _is_special(cell.column) else _uncollated(*cell) for cell in row)
        return f"TO_HEX(SHA256(TO_JSON_STRING(STRUCT({commas(f'{item} AS v{i}' for i, item in enumerate(items))}))))"

    def number(self, text: str) -> str:
        return f"(FARM_FINGERPRINT({text}) & {NUMBER_MASK})"

    def total(self, number: str) -> str:
        return f"COALESCE(SUM(CAST({number} AS NUMERIC)), 0)"

    def is_exact(self, column: Column) -> bool:
        return column.type in _EXACT and not column.collated

    def is_text(self, column: Column) -> bool:
        return column.type == "STRING"

    def widens(self, old: str, new: str) -> bool:
        return old in _NUMBERS and new in _NUMBERS and _NUMBERS.index(new) > _NUMBERS.index(old)

    def pruning(self, table: WarehouseTable) -> list[Column]:
        return [column for column in table.stored if column.name == table.partition]

    def bound(self, column: Column, value: str) -> str:
        return {"TIMESTAMP": f"DATE({value}, 'UTC')", "DATETIME": f"DATE({value})"}.get(column.type, value)

    def between(self, column: Column, value: str, low: int | date, high: int | date) -> str:
        if column.type in {"DATE", "INT64"} or not (isinstance(low, date) and isinstance(high, date)):
            return super().between(column, value, low, high)
        before = [f"{value} < {_midnight(column, high + timedelta(days=1))}"] if high < date.max else []
        return all_of([f"{value} >= {_midnight(column, low)}", *before])

    def everywhere(self, table: WarehouseTable, alias: str) -> list[str]:
        if not (table.needs_filter and table.partition):
            return []
        column = table.column(table.partition)
        value = self.column(column, alias)
        lowest = "-9223372036854775807 - 1" if column.type == "INT64" else _midnight(column, date.min)
        return [f"({value} IS NULL OR {value} >= {lowest})"]

    def definition(self, column: Column, table: WarehouseTable) -> str:
        modes = [field.get("roundingMode") for field in fields_of(table.facts) if field["name"] == column.name]
        rounds = " OPTIONS (rounding_mode = 'ROUND_HALF_EVEN')" if modes == ["ROUND_HALF_EVEN"] else ""
        return super().definition(column, table) + rounds

    def unwritten(self, column: Column) -> str:
        """A table stores a NULL array as an empty one."""
        if column.type.startswith("ARRAY") and not column.default:
            return f"CAST([] AS {column.type})"
        return super().unwritten(column)

    def stand_in(self, hidden: Column) -> Column:
        return ingestion.STAND_IN

    def on_stage(self, text: str) -> str:
        return ingestion.on_stage(text)

    def assigned(self, column: Column, value: str) -> str:
        return f"CAST({value} AS {column.type})" if column.type in {*_TIMES, "NUMERIC", "BIGNUMERIC"} else value

    def assertion(self, count: str, message: str) -> str:
        return f"ASSERT ({count}) = 0 AS {self.literal(message)}"

    def signature(self, table: WarehouseTable) -> str:
        shape = self.number("column_name || ' ' || data_type")
        return (
            f"SELECT {self.total(shape)} FROM {backticked(table.database, table.schema)}.INFORMATION_SCHEMA.COLUMNS "
            f"WHERE table_name = {self.literal(table.name)}"
        )

    def script(self, before: Sequence[str], together: Sequence[str], temps: Sequence[str], *, atomic: bool) -> str:
        """A script ends at its first error."""
        drops = [f"DROP TABLE {name}" for name in temps]
        return as_script([*before, *([transaction(together)] if atomic else together), *drops, UNDONE])


def transaction(statements: Sequence[str]) -> str:
    """In a session, a transaction that fails stays open unless a handler ends it."""
    body = as_script(["BEGIN TRANSACTION", *statements, "COMMIT TRANSACTION"])
    # One that failed at its COMMIT may be over already, and that must not hide why.
    rollback = "BEGIN ROLLBACK TRANSACTION; EXCEPTION WHEN ERROR THEN SELECT 1; END"
    return f"BEGIN\n\n{body}EXCEPTION WHEN ERROR THEN\n{rollback};\nRAISE;\nEND"


def _is_special(column: Column) -> bool:
    return any(kind in column.type for kind in _AS_TEXT)


def _uncollated(column: Column, value: str) -> str:
    return f"COLLATE({value}, '')" if column.collated and column.type == "STRING" else value


def _midnight(column: Column, day: date) -> str:
    time = {"TIMESTAMP": " 00:00:00+00", "DATETIME": " 00:00:00"}.get(column.type, "")
    return f"{column.type} '{day}{time}'"
