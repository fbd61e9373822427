"""DuckDB's SQL."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from airflow_rollback_provider.backends.rows.spelling import Cell, Spelling, all_of, commas, within_clock
from airflow_rollback_provider.core.tables import Column, Table

_SIGNED = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
_PLAIN = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|DATE|TIMESTAMP(_\w+| WITH TIME ZONE)?")
_DIGITS_IN_64_BITS = 18
_ORDER = "'ASC NULLS LAST'"
_BETWEEN = ", '|', "
_DECIMAL = re.compile(r"DECIMAL\((\d+),(\d+)\)")


class DuckDBSpelling(Spelling):
    dialect = "duckdb"
    text_type = "VARCHAR"
    row_id_width = 1
    updates_in_place = True

    def temp(self, name: str) -> str:
        return f"temp.main.{name}"

    def create_temp(self, name: str, select: str) -> str:
        return f"CREATE TEMP TABLE {name} AS {select}"

    def analyze(self, name: str, columns: Sequence[str]) -> list[str]:
        return []

    def rows_of(self, table: Table) -> str:
        return table.sql

    def read(self, column: Column, alias: str = "") -> str:
        """Without its collation: DuckDB's keys ignore that, so 'a' and 'A' can be two rows that `=` would confuse."""
        value = super().read(column, alias)
        return f"decode(encode({value}))" if column.collated else value

    def has_row_id(self, table: Table) -> bool:
        return all(column.name.lower() != "rowid" for column in table.columns)

    def row_id(self, table: Table, alias: str = "") -> list[str]:
        if self.has_row_id(table):
            return [f"{alias}rowid"]
        return [self.fingerprint([Cell(column, self.read(column, alias)) for column in table.stored])]

    def exact(self, cell: Cell) -> list[str]:
        """Values that are equal only when the cells are the same. Text alone hides a union's or variant's member."""
        return [cell.sql] if _is_exact(cell.column) else [f"encode({text})" for text in _texts(cell)]

    def same(self, column: Column, left: str, right: str) -> str:
        pairs = zip(self.exact(Cell(column, left)), self.exact(Cell(column, right)), strict=True)
        return all_of(f"{one} IS NOT DISTINCT FROM {other}" for one, other in pairs)

    def fingerprint(self, row: Sequence[Cell]) -> str:
        return f"sha256({_text(row)})"

    def likeness(self, row: Sequence[Cell]) -> str:
        typed = [Cell(column, f"CAST({sql} AS {column.type})" if _is_exact(column) else sql) for column, sql in row]
        values = [value for cell in typed for value in self.exact(cell)] or ["0"]
        return f"create_sort_key({commas(f'{value}, {_ORDER}' for value in values)})"

    def quick_hash(self, row: Sequence[Cell]) -> str:
        """DuckDB hashes a 128-bit number as the XOR of its halves' hashes, which is the same for 0 and -1."""
        values = [
            f"create_sort_key({value}, {_ORDER})" if _is_wide(cell.column) else value
            for cell in row
            for value in self.exact(cell)
        ]
        return f"CAST(hash({commas(values or ['0'])}) >> 2 AS BIGINT)"

    def digest_term(self, row: Sequence[Cell]) -> str:
        """MD5 is quicker than SHA-256, and no weaker once either is cut to 60 bits and summed."""
        parts = (
            cell.sql if _is_exact(cell.column) and cell.column.type != "BLOB" else f"strlen({text}), ':', {text}"
            for cell in row
            for text in _texts(cell)
        )
        return f"CAST(md5_number(concat({_BETWEEN.join(parts)})) & {(1 << 60) - 1} AS BIGINT)"

    def is_plain(self, column: Column) -> bool:
        return bool(_PLAIN.fullmatch(column.type.upper()))

    def is_text(self, column: Column) -> bool:
        return column.type == "VARCHAR"

    def is_stamp(self, column: Column, value: str, since: float) -> str:
        zoned = column.type.startswith(("TIMESTAMP WITH", "TIMESTAMPTZ"))
        return within_clock(column, f"epoch({value})", since, "epoch(now())", zoned=zoned)

    def widens(self, old: str, new: str) -> bool:
        if old in _SIGNED and new in _SIGNED:
            return _SIGNED.index(new) > _SIGNED.index(old)
        was, now = _DECIMAL.fullmatch(old), _DECIMAL.fullmatch(new)
        return bool(was and now and was[2] == now[2] and int(now[1]) >= int(was[1]))

    def skips_equal_updates(self, column: Column) -> bool:
        return column.type in {"FLOAT", "DOUBLE", "INTERVAL"}

    def set(self, settings: Mapping[str, str]) -> list[str]:
        return [f"SET SESSION TimeZone = {self.literal(settings['TimeZone'])}"] if "TimeZone" in settings else []

    def write_together(self, deletes: list[str], updates: list[str], inserts: list[str]) -> list[str]:
        return [*deletes, *updates, *inserts]

    def signature(self, table: Table) -> str:
        here = "database_name = current_database()"
        this = f"schema_name = {self.literal(table.schema)} AND table_name = {self.literal(table.name)}"
        return (
            "SELECT concat((SELECT string_agg(column_name || ' ' || data_type, ', ' ORDER BY column_index) "
            f"FROM duckdb_columns() WHERE {here} AND {this}), "
            f"(SELECT sha256(string_agg(sql, '' ORDER BY sql)) FROM duckdb_triggers() WHERE {here} AND {this}))"
        )

    def assertion(self, count: str, message: str) -> str:
        return f"SET VARIABLE _rb_guard = (SELECT CASE WHEN ({count}) <> 0 THEN error({self.literal(message)}) END)"

    def script(self, tables: Sequence[Table], statements: Sequence[str], temps: Sequence[str]) -> str:
        """Any error aborts the transaction, so what follows a failed guard does not run and COMMIT keeps nothing."""
        drops = [f"DROP TABLE {name}" for name in temps]
        done = "SELECT 'Undone, and confirmed by reading again.' AS result"
        return "".join(f"{statement};\n\n" for statement in ["BEGIN", *statements, *drops, done, "COMMIT"])


def _is_exact(column: Column) -> bool:
    kind = column.type
    return bool(_PLAIN.fullmatch(kind.upper()) or _DECIMAL.fullmatch(kind)) or kind in {"BOOLEAN", "UUID", "BLOB"}


def _is_wide(column: Column) -> bool:
    decimal = _DECIMAL.fullmatch(column.type)
    return int(decimal[1]) > _DIGITS_IN_64_BITS if decimal else column.type.upper() in {"HUGEINT", "UHUGEINT", "UUID"}


def _texts(cell: Cell) -> list[str]:
    column, value = cell
    texts = [f"CAST({value} AS VARCHAR)"]
    if "UNION(" in column.type or "VARIANT" in column.type:
        texts.append(f"CAST(to_json({value}) AS VARCHAR)")
    if "VARIANT" in column.type:
        texts.append(f"CAST(try(variant_to_parquet_variant(CAST({value} AS VARIANT))) AS VARCHAR)")
    if column.type == "VARIANT":
        texts.append(f"variant_typeof({value})")
    return texts


def _text(row: Sequence[Cell]) -> str:
    return f"CAST(to_json([{commas(text for cell in row for text in _texts(cell))}]) AS VARCHAR)"
