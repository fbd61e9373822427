"""How a warehouse spells the pieces of SQL that the shared statements are made of.

Those statements keep to what both engines document: no correlated subquery, no `IS TRUE`, no row id. As elsewhere, a
table's stored columns are named by position (`c0`, `c1`, ...).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from datetime import date
from typing import ClassVar

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.spelling import Cell, all_of, cells, commas
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.names import NamePart
from airflow_rollback_provider.core.tables import Column

NUMBER_MASK = (1 << 40) - 1
RANGE_BOUNDS = 3
"""The most columns that `pruning` gives."""
UNDONE = "SELECT 'Undone, and confirmed by reading again.' AS outcome"


def count_where(condition: str) -> str:
    return f"COUNT(CASE WHEN {condition} THEN 1 END)"


def is_true(condition: str | None) -> str:
    return f"COALESCE(({condition}), FALSE)" if condition else "TRUE"


def as_script(statements: Iterable[str]) -> str:
    return "".join(f"{statement};\n\n" for statement in statements)


class WarehouseSpelling(ABC):
    dialect: ClassVar[str]
    integer: ClassVar[str]
    now: ClassVar[str]
    """The server's clock, in whole seconds since 1970."""
    now_ms: ClassVar[str]
    snapshots: ClassVar[bool]
    """All of a transaction's statements see the same rows."""
    clones: ClassVar[bool]
    """A clone is free, and has every row of its table."""

    def __init__(self, database: str, store: str) -> None:
        self.database = database
        self.store = store

    @abstractmethod
    def quote(self, *parts: str) -> str: ...

    @abstractmethod
    def temp(self, name: str) -> str: ...

    @abstractmethod
    def create_temp(self, name: str, definition: str) -> str:
        """`name` is from `temp`. `definition` is `AS SELECT ...`, a list of columns, or `CLONE ...`."""

    @abstractmethod
    def create_stored(self, name: str, definition: str, *, replace: bool = True) -> str:
        """A table in the store. Without `replace`, one that exists is left alone."""

    @abstractmethod
    def text(self, column: Column, value: str) -> str:
        """Text that is equal only for the same values, whatever the session's settings."""

    @abstractmethod
    def fingerprint(self, row: Sequence[Cell]) -> str:
        """A cryptographic hash that stands for the row, as text. Never NULL."""

    @abstractmethod
    def number(self, text: str) -> str:
        """A hash of text, from 0 to `NUMBER_MASK`."""

    @abstractmethod
    def is_exact(self, column: Column) -> bool:
        """`=` is true only for the same values, so the column can be part of a key."""

    @abstractmethod
    def is_text(self, column: Column) -> bool: ...

    @abstractmethod
    def pruning(self, table: WarehouseTable) -> list[Column]:
        """The whole numbers, dates and timestamps whose bounds may spare the engine from reading all of the table."""

    @abstractmethod
    def bound(self, column: Column, value: str) -> str:
        """For such a column: the number itself, or else its day."""

    @abstractmethod
    def assertion(self, count: str, message: str) -> str:
        """A statement that fails with the message unless the query gives 0."""

    @abstractmethod
    def signature(self, table: WarehouseTable) -> str:
        """A query for a number that changes with the table's columns."""

    @abstractmethod
    def script(self, before: Sequence[str], together: Sequence[str], temps: Sequence[str], *, atomic: bool) -> str:
        """For a person to run: statements that make the temporary tables, and then those of one transaction."""

    def stored_name(self, name: str) -> str:
        return name

    def stored(self, name: str) -> str:
        return self.quote(self.database, self.store, self.stored_name(name))

    def widens(self, old: str, new: str) -> bool:
        return False

    def between(self, column: Column, value: str, low: int | date, high: int | date) -> str:
        """A condition with constants, true at least wherever `bound` is between the two."""
        return f"({value} BETWEEN {self.literal(low)} AND {self.literal(high)})"

    def total(self, number: str) -> str:
        return f"COALESCE(SUM({number}), 0)"

    def everywhere(self, table: WarehouseTable, alias: str) -> list[str]:
        """Conditions that every row meets, for a table that cannot be read without one."""
        return []

    def turn(self, saved: str) -> list[str]:
        """Statements after which no other undo of the same saved rows can commit before this transaction."""
        return [f"UPDATE {saved} SET undone = undone WHERE rid = (SELECT MIN(rid) FROM {saved} s)"]

    def rights(self, table: WarehouseTable) -> list[str]:
        """Statements that write nothing, and fail unless the role may insert, update and delete."""
        return []

    def column(self, column: Column, alias: str = "") -> str:
        return f"{alias}.{self.quote(column.name)}" if alias else self.quote(column.name)

    def definition(self, column: Column, table: WarehouseTable) -> str:
        """In the CREATE TABLE of a stage."""
        start = f"{self.quote(column.name)} {column.declared_type or column.type}"
        if column.generated:
            return f"{start} AS ({column.default})"
        return start + (f" DEFAULT {column.default}" if column.default else "") + " NOT NULL" * (not column.nullable)

    def unwritten(self, column: Column) -> str:
        """What a row gets if an INSERT leaves the column out."""
        return f"CAST({column.default or 'NULL'} AS {column.type})"

    def assigned(self, column: Column, value: str) -> str:
        """A source's value, so that an INSERT takes it for the column even if it is text."""
        return value

    def stand_in(self, hidden: Column) -> Column:
        """What a stage has for a column that only the table itself can have."""
        return hidden

    def on_stage(self, text: str) -> str:
        """A condition or a statement, with the stand-ins of hidden columns."""
        return text

    def fold(self, part: NamePart) -> str:
        """A part of a name as the catalog has it."""
        return part.text

    def literal(self, value: object) -> str:
        return sql.literal(value, self.dialect)

    def moment(self, value: object) -> str:
        """What the server's clock has read, as a constant of the same type."""
        return self.literal(value)

    def same(self, column: Column, left: str, right: str) -> str:
        """Never NULL. Unlike `=`, it is defined for arrays and JSON, and true of two NaNs."""
        if not self.is_exact(column):
            left, right = self.text(column, left), self.text(column, right)
        return f"({left} IS NOT DISTINCT FROM {right})"

    def hash_of(self, table: WarehouseTable, prefix: str, positions: Iterable[int] | None = None) -> str:
        return self.fingerprint(cells(table, prefix, positions))

    def alias(self, table: WarehouseTable) -> str:
        """Its own name, which a slice may use, unless that would hide a column."""
        hides = any(column.name.lower() == table.name.lower() for column in table.columns)
        return "_t" if hides else self.quote(table.name)

    def scan(self, table: WarehouseTable, *conditions: str | None, extra: Sequence[str] = ()) -> str:
        alias = self.alias(table)
        items = [*(f"{self.column(column, alias)} AS c{i}" for i, column in enumerate(table.stored)), *extra]
        terms = [*(f"({condition})" for condition in conditions if condition), *self.everywhere(table, alias)]
        return f"(SELECT {commas(items)} FROM {table.sql} AS {alias} WHERE {all_of(terms)})"
