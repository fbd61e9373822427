"""A Delta table at one version."""

from __future__ import annotations

import copy
import json
import re
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import cached_property, partial
from itertools import groupby
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, Schema
from deltalake.transaction import RemoveAction

from airflow_rollback_provider.backends.delta import features
from airflow_rollback_provider.backends.delta.files import (
    DeltaFile,
    DeltaStaged,
    constraints_of,
    listed,
    read_file,
    require_removable,
    statistic,
)
from airflow_rollback_provider.backends.delta.log import Log
from airflow_rollback_provider.backends.delta.vacuuming import vacuum
from airflow_rollback_provider.backends.lake.errors import reaching
from airflow_rollback_provider.backends.lake.tables import (
    Commit,
    Field,
    Files,
    Mark,
    Staged,
    Version,
    named_key,
    unsupported,
)
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.lakes import Needs, Vacuumed

_LAST_CHARACTER = "\U0010ffff"


class DeltaVersion(Version):
    renames = False

    def __init__(self, namespace: str, table: str, log: Log, handle: DeltaTable) -> None:
        self.namespace, self.table, self.log, self.handle = namespace, table, log, handle
        features.require_readable(handle, self.label)
        metadata = handle.metadata()
        self.table_id, self.name = str(metadata.id), str(handle.version())
        self._partitions = list(metadata.partition_columns)
        self.partition = next(iter(self._partitions), None)
        self.key = named_key(metadata.configuration)
        self._protocol = repr([sorted(part) if isinstance(part, list) else part for part in handle.protocol()])
        properties = sorted(metadata.configuration.items())
        self.settings = (self._partitions, properties, metadata.name, metadata.description, self._protocol)
        self._take(handle.schema())
        self._stored = self.fields
        self.definition = repr([self.fields, self.settings])

    @cached_property
    def files(self) -> Files:
        with reaching(f"the log of {self.label}"):
            files = listed(self.handle)
        if any(re.match(r"/|[\w+]+:/", path) for path in files):
            raise unsupported(self.label, "has files outside its folder, as a shallow clone does", "Use a deep clone.")
        return files

    def latest(self) -> Self:
        return type(self)(self.namespace, self.table, self.log, self.log.load())

    def at(self, name: str) -> Self:
        return self if name == self.name else type(self)(self.namespace, self.table, self.log, self.log.load(int(name)))

    def commits_since(self, name: str) -> list[Commit]:
        return [self.log.commit(version) for version in range(int(name) + 1, int(self.name) + 1)]

    def find(self, mark: Mark, since: str) -> Commit | None:
        commits = map(self.log.commit, range(int(since) + 1, int(self.name) + 1))
        return next((commit for commit in commits if mark.text in commit.marks), None)

    def bounds(self, column: str, files: Files) -> tuple[pa.Array, pa.Array]:
        """Writers cut the bounds of a timestamp to milliseconds, and those of a string to a prefix."""
        kind, known = self.schema.field(column).type, column in self._partitions
        groups = [list(group) for _, group in groupby(files.values(), key=lambda file: id(file.actions))]

        def side(name: str) -> pa.Array:
            return pa.chunked_array([statistic(group, name, column, kind) for group in groups], kind).combine_chunks()

        low, high = (side("partition" if known else name) for name in ("min", "max"))
        if pa.types.is_timestamp(kind) and not known:
            return pc.subtract(low, timedelta(milliseconds=1)), pc.add(high, timedelta(milliseconds=1))
        if pa.types.is_string(kind) and not known:
            return low, pc.binary_join_element_wise(high, _LAST_CHARACTER, "")
        return low, high

    def read(self, file: Any, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        schema = self.schema if columns is None else pa.schema(map(self.schema.field, columns))
        return read_file(self.log.folder, file, schema, self.label)

    def require_writable(self) -> None:
        features.require_writable(self.handle, self.label)

    def stage(self, rows: Iterable[pa.Table]) -> Staged:
        return DeltaStaged(self.log, self.handle, self._schema, self.schema, rows)

    def commit(self, removed: Files, added: Staged | None, mark: Mark) -> str:
        """To lose a column, every file must be among those removed."""
        require_removable(removed, self.label)
        actions: list[Any] = [*added.uploaded()] if isinstance(added, DeltaStaged) else []
        if self.fields == self._stored:
            return self._write(mark.text, [*actions, *map(self._removal, removed.values())], "append")
        if self.fields[: len(self._stored)] != self._stored:
            return self._write(mark.text, actions, "overwrite")
        self.log.write(mark.text, partial(self.handle.alter.add_columns, self._schema.fields[len(self._stored) :]))
        return self._next

    def is_still(self, earlier: Self) -> bool:
        return self.definition == earlier.definition and self.files.keys() == earlier.files.keys()

    def can_restore(self, earlier: Self) -> bool:
        return self.settings == earlier.settings

    def restore(self, earlier: Self, mark: Mark) -> str:
        self.log.write(mark.text, partial(self.handle.restore, int(earlier.name)))
        return self._next

    def fence(self, mark: Mark) -> None:
        self._write(mark._replace(token="stopped").text, [], "append")

    def new_field(self, name: str, kind: pa.DataType, beside: Sequence[Field]) -> Field:
        try:
            (field,) = _fields(Schema.from_arrow(pa.schema([pa.field(name, kind)])))
        except Exception:
            raise RollbackError(Code.BAD_SQL, f"Delta has no type like {kind}.", "Use another type.") from None
        if "timestamp_ntz" in field.form and "timestampNtz" not in self._protocol:
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"A TIMESTAMP with no zone would raise the protocol of {self.label}, which no undo lowers.",
                "Use TIMESTAMPTZ.",
            )
        return field

    def reshaped(self, fields: Sequence[Field]) -> Self:
        other = copy.copy(self)
        described = [{"name": field.name, **json.loads(field.form)} for field in fields]
        other._take(Schema.from_json(json.dumps({"type": "struct", "fields": described})))
        return other

    def pinned(self) -> Collection[int]:
        texts = [*constraints_of(self.handle.metadata().configuration).values(), *self._partitions, *self.key]
        texts += [str(field.metadata.get("delta.generationExpression", "")) for field in self._schema.fields]
        named = " ".join(texts)
        return {field.id for field in self.fields if re.search(rf"(?<!\w){re.escape(field.name)}(?!\w)", named, re.I)}

    def vacuum(self, retain_hours: float | None, needs: Needs, *, dry_run: bool) -> Vacuumed:
        return vacuum(self, self.handle, retain_hours, needs(self.table_id), dry_run=dry_run)

    @property
    def _next(self) -> str:
        return str(int(self.name) + 1)

    def _take(self, schema: Schema) -> None:
        self._schema, self.schema, self.fields = schema, pa.schema(schema.to_arrow()), _fields(schema)

    def _write(self, mark: str, actions: list[Any], mode: str) -> str:
        self.log.write(
            mark, partial(self.handle.create_write_transaction, actions, mode, self._schema, self._partitions)
        )
        return self._next

    def _removal(self, file: DeltaFile) -> RemoveAction:
        """A reader of the change feed takes the partition's values from here."""
        values = {name: _partition_text(file.partition[name]) for name in self._partitions}
        size = file.actions["size_bytes"][file.place].as_py()
        return RemoveAction(unquote(file.path), True, int(time.time() * 1000), size, values)


def _fields(schema: Schema) -> tuple[Field, ...]:
    described = json.loads(schema.to_json())["fields"]
    names = [each.pop("name") for each in described]
    forms = (json.dumps(each, sort_keys=True) for each in described)
    return tuple(Field(zlib.crc32(name.encode()), name, form) for name, form in zip(names, forms, strict=True))


def _partition_text(value: pa.Scalar) -> str | None:
    plain = value.cast(pa.timestamp("us")) if pa.types.is_timestamp(value.type) else value
    text: str | None = plain.cast(pa.string()).as_py()
    return text
