"""Postgres' SQL."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import count

from airflow_rollback_provider.backends.rows.spelling import Cell, Spelling, commas, within_clock
from airflow_rollback_provider.core.tables import Column, Table

# What this transaction has written to each table, catalogs included, whoever asked: a statement, cascade or trigger.
WRITE_COUNTS = (
    "SELECT oid AS rel, pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid) AS created, "
    "pg_stat_get_xact_tuples_deleted(oid) + pg_stat_get_xact_tuples_updated(oid) AS killed "
    "FROM pg_catalog.pg_class WHERE relkind IN ('r', 'm') AND relpersistence <> 't'"
)

INTEGERS = ("smallint", "integer", "bigint")
_TEXTS = {"text", "character varying"}
_TIME = re.compile(r"date|timestamp(\(\d\))? with(out)? time zone")
_SIZE = re.compile(r"\(([\d,-]+)\)")
_TUNED = {
    "random_page_cost": "least(1.1, CAST(current_setting('random_page_cost') AS numeric))",
    "work_mem": "greatest(65536, pg_size_bytes(current_setting('work_mem')) / 1024)",
    "default_statistics_target": "10",
    "enable_nestloop": "true",
    "enable_mergejoin": "true",
}


def _bare(kind: str) -> str:
    return _SIZE.sub("", kind)


class PostgresSpelling(Spelling):
    dialect = "postgres"
    text_type = "text"
    row_id_width = 2
    updates_in_place = False
    overriding = "OVERRIDING SYSTEM VALUE"

    def temp(self, name: str) -> str:
        return f"pg_temp.{name}"

    def create_temp(self, name: str, select: str) -> str:
        return f"CREATE TEMP TABLE {name} ON COMMIT DROP AS {select}"

    def analyze(self, name: str, columns: Sequence[str]) -> list[str]:
        return [f"ANALYZE {name} ({commas(columns)})"]

    def rows_of(self, table: Table) -> str:
        # A child by inheritance can have columns and keys of its own, so it is a table of its own here.
        return table.sql if table.partitioned else f"ONLY {table.sql}"

    def row_id(self, table: Table, alias: str = "") -> list[str]:
        return [f"{alias}tableoid", f"{alias}ctid"]

    def same(self, column: Column, left: str, right: str) -> str:
        if self.is_plain(column) or column.type in {"boolean", "uuid", "bytea"}:
            return f"({left} IS NOT DISTINCT FROM {right})"
        if _bare(column.type) == "numeric":
            return f"({left} IS NOT DISTINCT FROM {right} AND scale({left}) IS NOT DISTINCT FROM scale({right}))"
        if column.type != column.saved_type or _bare(column.type) in _TEXTS:
            return f'(CAST({left} AS text) COLLATE "C" IS NOT DISTINCT FROM CAST({right} AS text) COLLATE "C")'
        return f"record_image_eq(ROW({left}), ROW({right}))"

    def fingerprint(self, row: Sequence[Cell]) -> str:
        return f"encode(sha256(convert_to(CAST(ROW({commas(cell.sql for cell in row)}) AS text), 'UTF8')), 'hex')"

    def likeness(self, row: Sequence[Cell]) -> str:
        """The binary form is quicker to make than text. It is used where a dump and restore cannot alter it."""

        def value(column: Column, sql: str) -> str:
            if self.is_plain(column) or _bare(column.type) in {"boolean", "uuid", "bytea", "numeric"}:
                return f"CAST({sql} AS {_bare(column.type)})"
            return f"CAST({sql if _bare(column.type) in _TEXTS else f'ROW({sql})'} AS text)"

        return f"record_send(ROW({commas(value(*cell) for cell in row) or '0'}))"

    def quick_hash(self, row: Sequence[Cell]) -> str:
        """By each cell's text, since a value may be hashed once in its own type and once as the text that is saved.

        A cast to text would drop the trailing spaces that tell two values of `bpchar` apart.
        """
        texts = (f"CAST({f'ROW({sql})' if column.type == 'bpchar' else sql} AS text)" for column, sql in row)
        terms = [f'coalesce(hashtextextended({text} COLLATE "C", {i}), 0)' for i, text in enumerate(texts, 1)]
        return f"(hashint4extended(0, {' # '.join(terms) or 0}) & {(1 << 62) - 1})"

    def digest_term(self, row: Sequence[Cell]) -> str:
        start = f"encode(substr(sha256({self.likeness(row)}), 1, 8), 'hex')"
        return f"CAST(CAST('x' || {start} AS bit(60)) AS bigint)"

    def is_plain(self, column: Column) -> bool:
        return column.type in INTEGERS or bool(_TIME.fullmatch(column.type))

    def is_text(self, column: Column) -> bool:
        return _bare(column.type) in {"text", "character varying", "character", "bpchar"}

    def unsized(self, column: Column) -> str:
        bare = _bare(column.type)
        return {"bit": "varbit", "bit[]": "varbit[]", "character[]": "bpchar[]"}.get(bare, bare)

    def is_stamp(self, column: Column, value: str, since: float) -> str:
        now = "extract(epoch FROM clock_timestamp())"
        return within_clock(column, f"extract(epoch FROM {value})", since, now, zoned="with time zone" in column.type)

    def widens(self, old: str, new: str) -> bool:
        if old in INTEGERS and new in INTEGERS:
            return INTEGERS.index(new) > INTEGERS.index(old)
        was, now = ([int(n) for n in size[1].split(",")] if (size := _SIZE.search(kind)) else [] for kind in (old, new))
        if {_bare(old), _bare(new)} <= _TEXTS or _bare(old) == _bare(new) == "numeric":
            return not now or (bool(was) and now[0] >= was[0] and now[1:] == was[1:])
        return False

    def set(self, settings: Mapping[str, str]) -> list[str]:
        calls = [f"set_config({self.literal(name)}, {self.literal(value)}, true)" for name, value in settings.items()]
        return [f"SELECT {commas(calls)}"] if calls else []

    def write_together(self, deletes: list[str], updates: list[str], inserts: list[str]) -> list[str]:
        """One statement, because foreign keys are checked at its end. Reading each count runs the writes in order."""
        writes = [*deletes, *updates, *inserts]
        if len(writes) < 2:
            return writes
        parts = ",\n".join(f"_rb_write{i} AS ({write} RETURNING 1)" for i, write in enumerate(writes))
        return [f"WITH {parts}\nSELECT {commas(f'(SELECT count(*) FROM _rb_write{i})' for i in range(len(writes)))}"]

    def detached(self, table: Table, partitions: Sequence[int]) -> str | None:
        if not partitions:
            return None
        return (
            f"SELECT CAST(relname AS text) FROM pg_catalog.pg_class WHERE oid IN ({commas(map(str, partitions))}) "
            f"AND relkind = 'r' AND pg_partition_root(oid) IS DISTINCT FROM to_regclass({self.literal(table.sql)})"
        )

    def once(self, select: str) -> str:
        return f"({select} OFFSET 0)"

    def tune(self, *, keyless: bool = False) -> list[str]:
        """The rows that we look up were used a moment ago, so an index beats a scan sooner than usual.

        Nothing tells the planner how many whole rows will match. It expects one, and would loop or sort to join them.
        """
        settings = _TUNED | dict.fromkeys(("enable_nestloop", "enable_mergejoin"), str(not keyless))
        calls = (f"set_config('{name}', CAST({value} AS text), true)" for name, value in settings.items())
        return [f"SELECT {commas(calls)}"]

    def untune(self) -> list[str]:
        return [f"SELECT {commas(f'set_config({self.literal(name)}, NULL, true)' for name in _TUNED)}"]

    def delete_at(self, table: Table, rows: str) -> str:
        return f"{super().delete_at(table, rows)} AND t.ctid = ANY (ARRAY(SELECT r1 FROM {rows} q))"

    def flush_deferred(self) -> list[str]:
        return ["SET CONSTRAINTS ALL IMMEDIATE"]

    def parking_value(self, table: Table, column: Column, number: str, wanted: str) -> str | None:
        held = f"SELECT {self.read(column)} FROM {self.rows_of(table)}"
        highest = f"(SELECT max(v) FROM ({held} UNION ALL {wanted}) x(v))"
        if column.nullable and column.declared_type == column.type:
            return "NULL"
        if _bare(column.type) in {*INTEGERS, "numeric", "date", "double precision"}:
            return f"{highest} + CAST({number} AS integer)"
        if _TIME.fullmatch(column.type):
            return f"{highest} + {number} * interval '1 second'"
        if self.is_text(column) or _bare(column.type).endswith("citext") or column.type == "uuid":
            return f"CAST(CAST(gen_random_uuid() AS text) AS {column.type})"
        return None

    def advance_sequences(self, positions: Mapping[str, int]) -> list[str]:
        return [
            f"SELECT setval(seqrelid, {position}) FROM pg_catalog.pg_sequence "
            f"WHERE seqrelid = to_regclass({self.literal(name)}) AND CASE WHEN seqrelid = "
            f"to_regclass({self.literal(name)}) "
            f"THEN coalesce(({position} - pg_sequence_last_value(seqrelid)) * sign(seqincrement) > 0, true) END"
            for name, position in positions.items()
        ]

    def count_writes(self, name: str) -> list[str]:
        # Made first and filled second, since making it writes to the catalogs.
        return [
            self.create_temp(name, f"{WRITE_COUNTS} LIMIT 0"),
            f"INSERT INTO {name} SELECT * FROM ({WRITE_COUNTS}) x WHERE created + killed > 0",
        ]

    def unexplained_writes(self, name: str, expected: Mapping[Table, str | None]) -> str | None:
        anything = "SELECT CAST(NULL AS bigint) AS created, CAST(NULL AS bigint) AS killed"
        each = [
            f"SELECT CAST({self.literal(table.sql)} AS regclass) AS rel, x.* FROM ({query or anything}) x"
            for table, query in expected.items()
        ]
        allowed = " UNION ALL ".join(each) or f"SELECT CAST(NULL AS regclass) AS rel, x.* FROM ({anything}) x LIMIT 0"
        allowed = (
            "SELECT coalesce(pg_partition_root(rel), rel) AS root, "
            "CASE WHEN count(created) = count(*) THEN sum(created) END AS created, "
            f"CASE WHEN count(killed) = count(*) THEN sum(killed) END AS killed FROM ({allowed}) x GROUP BY 1"
        )
        written = (
            "SELECT coalesce(pg_partition_root(rel), rel) AS root, sum(created) AS created, sum(killed) AS killed "
            f"FROM (SELECT * FROM ({WRITE_COUNTS}) x WHERE created + killed > 0 "
            f"UNION ALL SELECT rel, -created, -killed FROM {name}) x GROUP BY 1"
        )
        return (
            f"SELECT CAST(w.root AS text) FROM ({written}) w LEFT JOIN ({allowed}) a ON a.root = w.root "
            "WHERE (a.root IS NULL AND w.created + w.killed > 0) OR a.created <> w.created OR a.killed <> w.killed"
        )

    def signature(self, table: Table) -> str:
        return (
            "SELECT string_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum) "
            "|| min(attrelid) || current_setting('track_counts') || CAST(row_security_active(min(attrelid)) AS text) "
            f"FROM pg_catalog.pg_attribute WHERE attrelid = to_regclass({self.literal(table.sql)}) "
            "AND attnum > 0 AND NOT attisdropped"
        )

    def assertion(self, count: str, message: str) -> str:
        return f"IF ({count}) <> 0 THEN\n  RAISE EXCEPTION '%', {self.literal(message)};\nEND IF"

    def script(self, tables: Sequence[Table], statements: Sequence[str], temps: Sequence[str]) -> str:
        """One DO block, so that no client setting can carry on past a failed guard."""
        lock = f"LOCK TABLE {commas(table.sql for table in tables)} IN SHARE ROW EXCLUSIVE MODE"
        body = "".join(f"{_in_block(statement)};\n\n" for statement in [lock, *statements])
        tag = next(tag for tag in (f"$undo{n or ''}$" for n in count()) if tag not in body)
        return (
            "SET client_encoding = 'UTF8';\nBEGIN ISOLATION LEVEL READ COMMITTED;\n"
            "SET LOCAL lock_timeout = '30s';\nSET LOCAL jit = off;\n"
            f"DO {tag}\n#variable_conflict use_column\nDECLARE _rb_unused record;\nBEGIN\n\n"
            f"{body}RAISE NOTICE 'Undone, and confirmed by reading again.';\nEND\n{tag};\nCOMMIT;\n"
        )


def _in_block(statement: str) -> str:
    if statement.startswith("SELECT "):
        return "PERFORM " + statement.removeprefix("SELECT ")
    return f"{statement} INTO _rb_unused" if statement.startswith("WITH ") else statement
