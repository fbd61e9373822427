"""How an engine spells the pieces of SQL that the shared statements are made of.

Every relation built here names a table's stored columns by position (`c0`, `c1`, ...), so that no name of the
user's can collide with one of ours. `r0` and `r1` say where a row is, for as long as the transaction lasts.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from airflow_rollback_provider import sql
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.tables import Column, Table

STORE = "_rollback"
MARKERS = quote(STORE, "marker")
TARGET = quote(STORE, "target")
RESERVATIONS = quote(STORE, "reservation")
CLOCK_SLACK = 60
ZONE_STEP = 900
WIDEST_ZONE = 14 * 3600
_CONSTANT = re.compile(
    r"""(CAST\()?(\(?-?[\d.]+\)?|true|false|'([^']|'')*'|ARRAY\[\])((::| AS )[\w ."]+(\([\d, ]+\))?(\[\])?)?\)?""", re.I
)


class Cell(NamedTuple):
    column: Column
    sql: str


def cells(table: Table, prefix: str, positions: Iterable[int] | None = None) -> list[Cell]:
    columns = table.stored
    return [Cell(columns[i], f"{prefix}{i}") for i in (range(len(columns)) if positions is None else positions)]


def all_of(conditions: Iterable[str]) -> str:
    return "(" + (" AND ".join(conditions) or "TRUE") + ")"


def any_of(conditions: Iterable[str]) -> str:
    return "(" + (" OR ".join(conditions) or "FALSE") + ")"


def equal(left: str, right: str, positions: Iterable[int]) -> str:
    """Equality as the engine's keys know it, between the columns with the two prefixes."""
    return all_of(f"{left}{i} = {right}{i}" for i in positions)


def commas(items: Iterable[str]) -> str:
    return ", ".join(items)


def constant_default(column: Column) -> str:
    """Its default if that is a literal, else NULL."""
    constant = column.default is not None and _CONSTANT.fullmatch(column.default)
    return f"CAST({column.default if constant else 'NULL'} AS {column.type})"


def within_clock(column: Column, seconds: str, since: float, now: str, *, zoned: bool) -> str:
    """A value with no time zone may have been read off the clock of any zone, and a date at any time of its day."""
    first, last = since - CLOCK_SLACK, f"{now} + {CLOCK_SLACK}"
    if zoned:
        return f"(({seconds} BETWEEN {first} AND {last}) IS TRUE)"
    is_date = column.type.lower() == "date"
    earliest = first - WIDEST_ZONE - 86_400 * is_date
    in_step = "TRUE" if is_date else f"CAST({seconds} - {earliest} AS bigint) % {ZONE_STEP} <= {last} - {first}"
    return f"(CASE WHEN {seconds} BETWEEN {earliest} AND {last} + {WIDEST_ZONE} THEN {in_step} ELSE FALSE END)"


class Spelling(ABC):
    dialect: ClassVar[str]
    text_type: ClassVar[str]
    row_id_width: ClassVar[int]
    updates_in_place: ClassVar[bool]
    """An updated row may keep its row id."""
    overriding: ClassVar[str] = ""
    """What lets an INSERT write an identity column."""

    @abstractmethod
    def temp(self, name: str) -> str: ...

    @abstractmethod
    def create_temp(self, name: str, select: str) -> str: ...

    @abstractmethod
    def analyze(self, name: str, columns: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def rows_of(self, table: Table) -> str:
        """The table in a FROM clause: its own rows, and those of its partitions."""

    @abstractmethod
    def row_id(self, table: Table, alias: str = "") -> list[str]: ...

    def has_row_id(self, table: Table) -> bool:
        return True

    @abstractmethod
    def same(self, column: Column, left: str, right: str) -> str:
        """Bit for bit the same, which `=` does not test: 0.0 and -0.0, 1.0 and 1.00, 'a' and 'A'. Never NULL."""

    @abstractmethod
    def fingerprint(self, row: Sequence[Cell]) -> str:
        """A cryptographic hash that stands for the row, as text."""

    @abstractmethod
    def likeness(self, row: Sequence[Cell]) -> str:
        """Bytes that are equal only for rows that are the same. Faster than a hash, and never kept."""

    @abstractmethod
    def quick_hash(self, row: Sequence[Cell]) -> str:
        """A whole number from 0 to 2^62, for where a collision can only make us more careful or miscount."""

    @abstractmethod
    def digest_term(self, row: Sequence[Cell]) -> str:
        """A number to be summed, which stays the same across versions of the engine."""

    @abstractmethod
    def is_plain(self, column: Column) -> bool:
        """A whole number or a point in time: it has a minimum, and `=` is exact."""

    @abstractmethod
    def is_text(self, column: Column) -> bool: ...

    @abstractmethod
    def is_stamp(self, column: Column, value: str, since: float) -> str:
        """The value is what the clock read at some time from `since` until now. Never NULL."""

    @abstractmethod
    def widens(self, old: str, new: str) -> bool:
        """Every value of the old type means the same in the new one."""

    @abstractmethod
    def set(self, settings: Mapping[str, str]) -> list[str]:
        """Statements that put the settings in force for this transaction."""

    @abstractmethod
    def write_together(self, deletes: list[str], updates: list[str], inserts: list[str]) -> list[str]:
        """Statements that run the writes in that order, and check foreign keys as late as the engine can."""

    @abstractmethod
    def signature(self, table: Table) -> str:
        """A query for a text that changes when statements written for the table would no longer be right."""

    @abstractmethod
    def assertion(self, count: str, message: str) -> str:
        """A statement of a script that fails with the message unless the query gives 0."""

    @abstractmethod
    def script(self, tables: Sequence[Table], statements: Sequence[str], temps: Sequence[str]) -> str:
        """One transaction that a person can run."""

    def parking_value(self, table: Table, column: Column, number: str, wanted: str) -> str | None:
        """A stand-in while unique values change places: one for each `number`, in no row and not in `wanted`."""
        return None

    def skips_equal_updates(self, column: Column) -> bool:
        """An UPDATE leaves the cell alone if the new value is equal but not the same, such as -0.0 for 0.0."""
        return False

    def advance_sequences(self, positions: Mapping[str, int]) -> list[str]:
        return []

    def detached(self, table: Table, partitions: Sequence[int]) -> str | None:
        """A query for the names of those that still exist, but outside the table."""
        return None

    def tune(self, *, keyless: bool = False) -> list[str]:
        """Statements that help the planner with ours, until the transaction ends."""
        return []

    def untune(self) -> list[str]:
        """Statements that take `tune` back, before the user's own SQL runs in the same transaction."""
        return []

    def flush_deferred(self) -> list[str]:
        """Statements that run now what would otherwise run at the commit."""
        return []

    def count_writes(self, name: str) -> list[str]:
        """Statements that note in the temporary table `name` how much this transaction has written so far."""
        return []

    def unexplained_writes(self, name: str, expected: Mapping[Table, str | None]) -> str | None:
        """A query for the tables written since `count_writes` other than as expected, if the engine counts writes.

        Each expectation is a query for the row versions `created` and `killed`; `None` allows anything.
        """
        return None

    def index(self, name: str, column: str) -> list[str]:
        """For finding ranges of sorted rows. An engine that keeps no statistics is taken to know where those lie."""
        return [f"CREATE INDEX ON {name} ({column})"] if self.analyze(name, [column]) else []

    def unsized(self, column: Column) -> str:
        """The column's type without a length at which a cast would silently cut values."""
        return column.type

    def literal(self, value: object) -> str:
        return sql.literal(value, self.dialect)

    def saved(self, name: str) -> str:
        return quote(STORE, name)

    def read(self, column: Column, alias: str = "") -> str:
        name = alias + quote(column.name)
        return name if column.declared_type in {"", column.type} else f"CAST({name} AS {column.type})"

    def scan(self, table: Table, where: str | None = None, extra: Sequence[str] = ()) -> str:
        """The table has no alias here, so that `where` may use its name."""
        items = [
            *(f"{part} AS r{i}" for i, part in enumerate(self.row_id(table))),
            *(f"{self.read(column)} AS c{i}" for i, column in enumerate(table.stored)),
            *extra,
        ]
        return f"(SELECT {commas(items)} FROM {self.rows_of(table)}{f' WHERE ({where})' if where else ''})"

    def same_place(self, left: str, right: str) -> str:
        return equal(f"{left}.r", f"{right}.r", range(self.row_id_width))

    def all_same(self, table: Table, left: str, right: str, positions: Iterable[int] | None = None) -> str:
        return all_of(self.same(cell.column, left + cell.sql, right + cell.sql) for cell in cells(table, "", positions))

    def delete_at(self, table: Table, rows: str) -> str:
        """Delete the row versions in the places of `rows`."""
        here = all_of(f"{part} = p.r{i}" for i, part in enumerate(self.row_id(table, "t.")))
        return f"DELETE FROM {self.rows_of(table)} AS t USING {rows} p WHERE {here}"

    def missing_from(self, table: Table, rows: str, others: str) -> str:
        """The row versions of one image of a table that another lacks."""
        if not self.has_row_id(table):
            return f"(SELECT * FROM {rows} x)"
        unchanged = self.all_same(table, "x.c", "y.c") if self.updates_in_place else "TRUE"
        match = f"SELECT 1 FROM {others} y WHERE {self.same_place('x', 'y')} AND {unchanged}"
        return f"(SELECT * FROM {rows} x WHERE NOT EXISTS ({match}))"

    def once(self, select: str) -> str:
        """A relation whose expressions are worked out once, however often they are used."""
        return f"({select})"
