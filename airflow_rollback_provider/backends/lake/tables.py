"""What the shared logic needs from a table format."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import pyarrow as pa

from airflow_rollback_provider.backends.lake.objects import Folder
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.lakes import KEY_PROPERTY, Needs, Vacuumed
from airflow_rollback_provider.core.names import display, quote

Files: TypeAlias = Mapping[str, Any]
"""The format's own record of each data file, by an id that changes whenever the file's rows do."""

OWN_MARK = "saga-"
"""How the mark starts on a commit of our own. A protected step's is its token."""
_OWN_MARK = re.compile(rf"{OWN_MARK}[0-9a-f]{{24}}-\d+-[\w-]+")


class Raced(Exception):
    """The commit did not happen, because the table was no longer at the version that it named."""


class Mark(NamedTuple):
    """One try at committing under a marker. Of the tries with the same `gate`, only one can."""

    marker: str
    round: int
    token: str

    @property
    def gate(self) -> str:
        return f"{self.marker}-{self.round}"

    @property
    def text(self) -> str:
        return f"{OWN_MARK}{self.gate}-{self.token}"


class Commit(NamedTuple):
    before: str
    after: str
    marks: tuple[str, ...] = ()

    @property
    def is_a_sagas(self) -> bool:
        return any(map(_OWN_MARK.fullmatch, self.marks))


@dataclass(frozen=True)
class Field:
    """A column. `id` outlasts a rename where the format has ids. `form` is the rest, in the format's own JSON."""

    id: int
    name: str
    form: str


class Staged(ABC):
    """Data files that are written, and in no version yet."""

    files: Files

    @abstractmethod
    def read(self) -> Iterator[pa.Table]: ...

    @abstractmethod
    def drop(self) -> None:
        """Only once it is certain that no commit has them. Never raises."""


class Version(ABC):
    """A table as it was at one moment. It never changes: `latest` gives another."""

    renames: ClassVar[bool]
    """Columns have ids, so they can be renamed and dropped."""
    namespace: str
    table: str
    table_id: str
    name: str
    schema: pa.Schema
    fields: tuple[Field, ...]
    key: tuple[str, ...]
    partition: str | None
    definition: str
    """Equal for two versions if files written for one suit the other."""
    settings: object = None
    """All of the definition but the columns, where the format's history has it."""

    @property
    def label(self) -> str:
        return display(self.namespace, self.table)

    @property
    def sql(self) -> str:
        return quote(self.namespace, self.table)

    @property
    def title(self) -> str:
        return f"version {self.name}"

    @property
    @abstractmethod
    def files(self) -> Files: ...

    @abstractmethod
    def latest(self) -> Self:
        """Through a new handle."""

    @abstractmethod
    def at(self, name: str) -> Self:
        """Raises `NO_HISTORY` if it is no longer kept."""

    @abstractmethod
    def commits_since(self, name: str) -> list[Commit]:
        """Oldest first, up to this version. Raises `NO_HISTORY` if one cannot be read."""

    @abstractmethod
    def find(self, mark: Mark, since: str) -> Commit | None: ...

    @abstractmethod
    def bounds(self, column: str, files: Files) -> tuple[pa.Array, pa.Array]:
        """For each file, a value at or below all of the column's, and one at or above. NULL where none is known."""

    @abstractmethod
    def read(self, file: Any, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """A file of any version, in this one's columns. Raises `NO_HISTORY` if the file is gone."""

    @abstractmethod
    def require_writable(self) -> None:
        """Raise unless a change to the rows could be made and undone."""

    @abstractmethod
    def stage(self, rows: Iterable[pa.Table]) -> Staged: ...

    @abstractmethod
    def commit(self, removed: Files, added: Staged | None, mark: Mark) -> str:
        """Replace files, and return the new version. Like every write here, it raises `Raced` or `OUTCOME_UNKNOWN`."""

    @abstractmethod
    def is_still(self, earlier: Self) -> bool:
        """Nothing that was committed since would be lost by restoring a version from before `earlier`."""

    @abstractmethod
    def can_restore(self, earlier: Self) -> bool: ...

    @abstractmethod
    def restore(self, earlier: Self, mark: Mark) -> str: ...

    @abstractmethod
    def fence(self, mark: Mark) -> None:
        """Make every commit fail that has the mark's gate, and names this version or an earlier one."""

    @abstractmethod
    def new_field(self, name: str, kind: pa.DataType, beside: Sequence[Field]) -> Field: ...

    @abstractmethod
    def reshaped(self, fields: Sequence[Field]) -> Self:
        """The same files under other columns. Its `commit` changes the schema too."""

    @abstractmethod
    def pinned(self) -> Collection[int]:
        """The fields that a partitioning, a key or a constraint rests on."""

    @abstractmethod
    def vacuum(self, retain_hours: float | None, needs: Needs, *, dry_run: bool) -> Vacuumed: ...

    def retyped(self, field: Field, kind: pa.DataType) -> Field | None:
        """`None` if the format does not allow it."""
        return None

    def branches(self) -> list[Self]:
        """The tips of the other branches, which share the table's columns."""
        return []

    def hold(self, marker: str, role: str) -> None:  # noqa: B027
        """Keep this version from expiring, where the format can, until `release`."""

    def release(self, markers: Collection[str]) -> None:  # noqa: B027
        """Let go of what was held, or committed, under the markers."""

    def apart_from(self, other: Version) -> Files:
        return {name: file for name, file in self.files.items() if name not in other.files}

    def rows(self, files: Files, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        for file in files.values():
            yield from self.read(file, columns)


class Lake(ABC):
    """The tables that one connection reaches."""

    title: str
    instance: str
    namespace: str
    """The one that a bare name is in."""
    store: Folder

    @abstractmethod
    def open(self, namespace: str, table: str) -> Version:
        """The latest version. Names may be in another letter case. Raises `NO_TABLE`."""

    @abstractmethod
    def names(self, namespace: str) -> list[str]:
        """Of all that may be a table in it."""

    def identified(self, namespace: str, table: str, table_id: str) -> Version | None:
        """The table that had this name, even if it has been renamed within its namespace."""

        def candidates() -> Iterator[str]:
            yield table
            yield from self.names(namespace)

        for name in candidates():
            try:
                if (found := self.open(namespace, name)).table_id == table_id:
                    return found
            except RollbackError as error:
                if error.transient or (name == table and error.code is not Code.NO_TABLE):
                    raise
        return None

    @abstractmethod
    def folder(self, url: str) -> Folder:
        """Another place, with the connection's credentials."""

    def close(self) -> None:  # noqa: B027
        pass


def named_key(properties: Mapping[str, str]) -> tuple[str, ...]:
    """The columns that a table's properties give as its key."""
    return tuple(filter(None, map(str.strip, properties.get(KEY_PROPERTY, "").split(","))))


def no_table(label: str, place: str) -> RollbackError:
    return RollbackError(Code.NO_TABLE, f"There is no table {label} in {place}.", "Check the name and its namespace.")


def unsupported(label: str, what: str, fix: str) -> RollbackError:
    return RollbackError(Code.NOT_UNDOABLE, f"{label} {what}, so it cannot be changed or read safely here.", fix)
