"""What a migration needs from a warehouse's catalog and DDL."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

from airflow_rollback_provider.backends.warehouse.errors import Again
from airflow_rollback_provider.backends.warehouse.migrations.shapes import Address, sort_of
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.spelling import WarehouseSpelling
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Field, Shape
from airflow_rollback_provider.core.names import quote, split_name
from airflow_rollback_provider.core.plans import TablePlan

TRIAL = "trial_"
LITERAL = re.compile(r"-?[\d.]+|TRUE|FALSE|'(?:[^'\\]|\\.|'')*'", re.I | re.S)
SIZED = re.compile(r"(\w+)(?:\((\d+)(?:, ?(\d+))?\))?(?: COLLATE .*)?")


class Definitions(ABC):
    """A method that gives statements gives `None` where no ALTER has that effect."""

    fixed: ClassVar[tuple[str, ...]]
    """The facets that a table has from its creation, and a clone from its source."""
    perishing: ClassVar[tuple[str, ...]] = ()
    """The facets that a kept copy must not have."""
    renewed: ClassVar[tuple[str, ...]] = ()
    """The facets that count from a table's creation."""
    loses_in_a_rebuild: ClassVar[str]
    loses_in_a_rename: ClassVar[str] = ""

    def __init__(self, session: Warehouse) -> None:
        self.session = session
        self.noting = False
        """Whether the ids of its statements go into a receipt."""
        self.scratch = ""
        """The schema that a rehearsal uses while there is no store."""

    @property
    def spell(self) -> WarehouseSpelling:
        return self.session.spell

    @abstractmethod
    def label(self, address: Address) -> str: ...

    @abstractmethod
    def exists(self, address: Address) -> bool: ...

    @abstractmethod
    def home(self) -> Address:
        """The database and the schema that a short name is in."""

    @abstractmethod
    def read(self, address: Address, *, access: bool = True) -> Shape | None:
        """An address of two parts is a schema's. Without `access`, grants and the like are left out."""

    @abstractmethod
    def contents(self, schema: Address) -> list[str]:
        """The names of the objects in it."""

    @abstractmethod
    def create(self, address: Address, shape: Shape) -> str:
        """An empty table or a schema. A view is made in place of any that has the name."""

    @abstractmethod
    def create_from(self, address: Address, shape: Shape, select: str) -> list[str]:
        """A table with the rows: one statement, or a CREATE and an INSERT."""

    @abstractmethod
    def clone(self, address: Address, source: Address, shape: Shape, *, lasting: bool = False) -> str:
        """`lasting` for a table that goes back into use."""

    @abstractmethod
    def as_added(self, column: Field) -> Field | None:
        """The nearest to it that ADD COLUMN can make."""

    @abstractmethod
    def column(self, column: Field) -> str: ...

    @abstractmethod
    def alter_column(self, address: Address, now: Field, want: Field) -> list[str] | None: ...

    @abstractmethod
    def alter(self, address: Address, kind: str, facet: str, now: str | None, want: str | None) -> list[str] | None: ...

    @abstractmethod
    def rename(self, kind: str, old: Address, new: Address) -> str: ...

    @abstractmethod
    def drop_schema(self, address: Address, *, cascade: bool = False) -> str: ...

    @abstractmethod
    def cast(self, value: str, kind: str, *, safe: bool = False) -> str: ...

    @abstractmethod
    def require_rebuildable(self, address: Address, shape: Shape | None) -> None:
        """Raise if what has that name, or will have, has something that its shape leaves out and no undo restores."""

    @abstractmethod
    def compile_view(self, address: Address, shape: Shape) -> None:
        """Raise if the view could not be made now as it is. Changes nothing."""

    @abstractmethod
    def tags(self, address: Address) -> list[str]:
        """Its own and its columns', to be compared only. No shape has them."""

    def restores_tags(self, shape: Shape) -> bool:
        """Whether they come back when it is made again from its kept copy, or from its text."""
        return False

    def foreign_owner(self, shape: Shape) -> str:
        """Who owns it, if that keeps this role from dropping or altering it."""
        return ""

    def is_empty(self, schema: Address) -> bool:
        return all(map(self.session.is_temp, self.contents(schema)))

    def named(self, schema: Address, word: str) -> list[str]:
        """Its tables and views that have the word, of letters and digits, in their names."""
        return [name for name in self.contents(schema) if word.lower() in name.lower()]

    def renamed_to(self, old: Address, name: str, home: Address | None) -> Address:
        return self.locate(name, 3, old[:2])

    def expires_if_renamed(self, address: Address) -> bool:
        return False

    def is_streamed(self, address: Address) -> bool:
        """Some of its rows are in a buffer that no clone has, and that a rename would strand."""
        return False

    def stamp(self, address: Address) -> str:
        """Cheap to read, and changes when rows are written. Empty if the engine has nothing of the kind."""
        return ""

    def was_written(self, address: Address, stamp: str, rows: int) -> bool:
        """Whether the table that has just been dropped or replaced is seen to have changed since its copy of `rows`."""
        return False

    def casualties(self, address: Address) -> list[str]:
        """What is lost for good if the table is dropped, though it be made again."""
        return []

    def staging_head(self) -> str:
        return "CREATE TABLE"

    def sql(self, address: Address) -> str:
        return self.spell.quote(*address)

    def outline(self, address: Address) -> TablePlan:
        away = address[0] if address[0] != self.spell.database else None
        return TablePlan(address[1], address[2], self.label(address), database=away)

    def in_store(self, name: str) -> Address:
        return (self.spell.database, self.scratch or self.spell.store, self.spell.stored_name(name))

    def is_ours(self, address: Address) -> bool:
        """It is in the store, or in a rehearsal's own schema."""
        return address[1].lower().partition(f"_{TRIAL}")[0] == self.spell.store.lower()

    def locate(self, name: str, depth: int = 3, home: Address | None = None) -> Address:
        parts = [self.spell.fold(part) for part in split_name(name)]
        address = (*(home or self.home())[: max(depth - len(parts), 0)], *parts) if len(parts) < depth else (*parts,)
        if len(address) != depth or not all(address):
            raise RollbackError(
                Code.NO_TABLE,
                f"{name} does not say which {'schema' if depth == 2 else 'table'} it means.",
                "Write its whole name, or give the connection a default schema or dataset.",
            )
        return address

    def table(self, address: Address) -> WarehouseTable:
        return self.session.table(quote(*address))

    def run(self, statements: Sequence[str]) -> None:
        try:
            for statement in statements:
                (self.session.run_users if self.noting else self.session.query)(statement)
        finally:
            self.session.forget()

    def drop(self, address: Address, kind: str = "table") -> str:
        return self.drop_schema(address) if kind == "schema" else f"DROP {kind.upper()} IF EXISTS {self.sql(address)}"

    def add_column(self, address: Address, column: Field) -> str:
        return f"ALTER TABLE {self.sql(address)} ADD COLUMN {self.column(column)}"

    def drop_column(self, address: Address, name: str) -> str:
        return f"ALTER TABLE {self.sql(address)} DROP COLUMN {self.spell.quote(name)}"

    def rename_column(self, address: Address, old: str, new: str) -> str:
        return f"ALTER TABLE {self.sql(address)} RENAME COLUMN {self.spell.quote(old)} TO {self.spell.quote(new)}"

    def changes(self, address: Address, now: Shape, want: Shape) -> list[str] | None:
        """For all but the columns that only one of them has. What goes, goes first, and ownership last."""
        differing = [facet for facet in now.facets | want.facets if now.facets.get(facet) != want.facets.get(facet)]
        differing.sort(
            key=lambda facet: (sort_of(facet) == "owner", sort_of(facet) == "referenced", "FOREIGN" in facet)
        )
        replaced = [facet for facet in differing if facet in now.facets and sort_of(facet) in ("key", "grant")]
        going = [facet for facet in reversed(differing) if facet in replaced or facet not in want.facets]
        current = {column.name: column for column in now.columns}
        steps = [self.alter(address, want.kind, facet, now.facets[facet], None) for facet in going]
        steps += [
            self.alter_column(address, current[column.name], column)
            for column in want.columns
            if current.get(column.name, column) != column
        ]
        steps += [
            self.alter(address, want.kind, facet, None if facet in going else now.facets.get(facet), want.facets[facet])
            for facet in differing
            if facet in want.facets
        ]
        return None if None in steps else [statement for step in steps for statement in step or ()]

    def in_place(self, address: Address, now: Shape, want: Shape) -> list[str] | None:
        """As `changes`, once the columns that `now` lacks have been added."""
        names = {column.name for column in now.columns}
        added = [self.as_added(column) for column in want.columns if column.name not in names]
        whole = replace(now, columns=(*now.columns, *filter(None, added)))
        return None if None in added else self.changes(address, whole, want)

    def is_alike(self, copy: Shape | None, shape: Shape) -> bool:
        """Whether a clone of `copy` can be altered into `shape`."""
        same = copy is not None and all(copy.facets.get(facet) == shape.facets.get(facet) for facet in self.fixed)
        return same and copy is not None and copy.columns == shape.columns

    def keep(self, address: Address, source: Address, shape: Shape, select: str) -> None:
        """A private copy in the store that lasts: a clone where that has every row, else the rows of `select`."""
        self.run([self.drop(address)])
        if not self.is_streamed(source) and self.try_to([self.clone(address, source, shape)]):
            self.session.make_private(self.sql(address))
            facets = shape.facets.items()
            for facet, value in facets:
                if facet.startswith("key FOREIGN"):  # it would hold on to the other table
                    self.try_to(self.alter(address, "table", facet, value, None) or [])
            steps = [self.alter(address, "table", f, value, None) for f, value in facets if f in self.perishing]
            if self.try_to([statement for step in steps for statement in step or ()]):
                return
            self.run([self.drop(address)])
        if self.table(source).hidden:
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"{self.label(source)} cannot be cloned now, and a plain copy would lose each row's partition.",
                "Stop streaming into it and wait for its buffer to empty, or try again when the clone quota allows.",
            )
        self.run([f"{self.staging_head()} {self.sql(address)} AS {select}"])
        self.session.make_private(self.sql(address))

    def try_to(self, statements: Sequence[str]) -> bool:
        """False if the engine refuses."""
        try:
            self.run(statements)
        except RollbackError as error:
            if isinstance(error, Again) or error.code in (Code.UNREACHABLE, Code.OUTCOME_UNKNOWN):
                raise
            return False
        return True

    def discard(self, names: Sequence[str | None]) -> None:
        with suppress(RollbackError):
            self.run([self.drop(self.in_store(name)) for name in names if name])
