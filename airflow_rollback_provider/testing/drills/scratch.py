"""A database that stands in for a connection's real one."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from fnmatch import fnmatchcase
from typing import Any, ClassVar

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import display, quote
from airflow_rollback_provider.sql.files import read_text
from airflow_rollback_provider.testing.drills.pictures import Picture, Table

Seed = str | os.PathLike[str] | Callable[[Any], object]

_STORE = "_rollback"


class Scratch(ABC):
    """`url` is for `RollbackClient` and the command line; `connection` is as `AIRFLOW_CONN_…` takes it."""

    url: str
    connection: str
    columns_query: ClassVar[str]
    """Gives the schema, table, name and definition of each column."""
    objects_query: ClassVar[str]
    """Gives the kind, schema, table or name, detail and definition of everything else."""
    digest: ClassVar[str]

    def __init__(self, label: str) -> None:
        self.label = label

    @abstractmethod
    def connect(self) -> Any:
        """A DuckDB or psycopg connection that commits each statement. Close it before a drill."""

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        """Run statements, and return a query's rows."""
        with closing(self.connect()) as connection:
            cursor = connection.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    def seed(self, *seeds: Seed) -> None:
        """Each is SQL, the path of a file of SQL, or a function that is given a connection."""
        for seed in seeds:
            if callable(seed):
                with closing(self.connect()) as connection:
                    seed(connection)
            elif isinstance(seed, os.PathLike) or (isinstance(seed, str) and _names_a_file(seed)):
                self.run(read_text(seed))
            elif isinstance(seed, str):
                self.run(seed)
            else:
                raise RollbackError(
                    Code.BAD_ARGUMENT,
                    f"The seed of {self.label} is a {type(seed).__name__}.",
                    "Give SQL, a .sql file's path, or a function that takes a connection.",
                )

    def picture(self, ignore: Sequence[str] = ()) -> Picture:
        """`ignore` holds patterns for `schema.table` and `schema.table.column`."""

        def counts(*parts: str) -> bool:
            return parts[0] != _STORE and not any(fnmatchcase(".".join(parts), pattern) for pattern in ignore)

        picture, tables = Picture(), dict[tuple[str, str], dict[str, str]]()
        with self._reading() as connection:
            for schema, table, column, definition in connection.execute(self.columns_query).fetchall():
                if counts(schema, table):
                    columns = tables.setdefault((schema, table), {})
                    if counts(schema, table, column):
                        columns[column] = definition
            for name, columns in tables.items():
                cells = ", ".join(self.digest.format(quote(column)) for column in columns) or "NULL"
                rows = connection.execute(f"SELECT {cells} FROM {quote(*name)}").fetchall()
                picture.tables[f"{self.label}: table {display(*name)}"] = Table(columns, rows)
            for kind, schema, table, detail, definition in connection.execute(self.objects_query).fetchall():
                if counts(*(parts := [schema, table] if table else [schema])):
                    picture.others[f"{self.label}: {kind} {display(*parts)} {detail}".strip()] = definition
        return picture

    @abstractmethod
    def save(self) -> None:
        """Keep a copy, for `restore`."""

    @abstractmethod
    def restore(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _reading(self) -> AbstractContextManager[Any]:
        """A connection that sees what is committed, even while a task has the database open."""


def _names_a_file(text: str) -> bool:
    return text.lower().endswith(".sql") and "\n" not in text
