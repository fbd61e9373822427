"""A table as a back end's catalog describes it."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import display, match_name, quote


@dataclass(frozen=True)
class Column:
    """`type` is SQL for the type of the values: for a domain, its base type.

    `saved_type` holds those values without depending on any user object.
    `collated` text may be equal by `=` and still distinct to a key.
    `identity` survives a rename, where the engine has such a thing.
    """

    name: str
    type: str
    saved_type: str
    declared_type: str = ""
    identity: int | None = None
    nullable: bool = True
    default: str | None = None
    generated: bool = False
    always_identity: bool = False
    collated: bool = False


@dataclass(frozen=True)
class Table:
    """`sql` names it in any statement. `key` is its primary key, or else a unique key that allows no NULL."""

    schema: str
    name: str
    sql: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    identity: int | None = None
    is_view: bool = False
    partitioned: bool = False

    @property
    def label(self) -> str:
        return display(self.schema, self.name)

    @property
    def stored(self) -> tuple[Column, ...]:
        """The columns that can be written."""
        return tuple(column for column in self.columns if not column.generated)

    def column(self, name: str) -> Column:
        by_name = {column.name: column for column in self.columns}
        found = match_name(name, by_name)
        if found is None:
            raise RollbackError(
                Code.NO_COLUMN,
                f"{self.label} has no column {quote(name)}.",
                f"Use one of its columns: {', '.join(by_name)}.",
            )
        return by_name[found]
