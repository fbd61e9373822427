"""An Iceberg table at one snapshot of its main branch. Every snapshot is read in the table's present columns."""

from __future__ import annotations

import copy
import json
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, Self

import pyarrow as pa
from pyiceberg.exceptions import NoSuchTableError, ResolveError
from pyiceberg.io.pyarrow import _pyarrow_to_schema_without_ids, schema_to_pyarrow
from pyiceberg.schema import Schema, assign_fresh_schema_ids, promote
from pyiceberg.table import Table, update
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Snapshot, ancestors_of
from pyiceberg.types import NestedField

from airflow_rollback_provider.backends.iceberg import tags
from airflow_rollback_provider.backends.iceberg.commits import Committer
from airflow_rollback_provider.backends.iceberg.expiring import expire
from airflow_rollback_provider.backends.iceberg.files import IcebergStaged, bound, listed, read_file, require_faithful
from airflow_rollback_provider.backends.lake import tables
from airflow_rollback_provider.backends.lake.errors import gone, reaching
from airflow_rollback_provider.backends.lake.tables import Commit, Field, Files, Mark, Staged, Version
from airflow_rollback_provider.core.lakes import MARK_KEY, Needs, Vacuumed


class IcebergVersion(Version):
    renames = True

    def __init__(self, handle: Table, manifests: dict[str, Any]) -> None:
        self.handle, self._manifests, self._metadata = handle, manifests, handle.metadata
        self.namespace, self.table = ".".join(handle.name()[:-1]), handle.name()[-1]
        self.table_id = str(self._metadata.table_uuid)
        self._snapshot = handle.current_snapshot()
        self.name = str(self._snapshot.snapshot_id) if self._snapshot else ""
        self.definition = f"{self._metadata.current_schema_id} {self._metadata.default_spec_id}"
        self._committer = Committer(handle, self.label)
        self._files: Files | None = None
        self._reshaping: tuple[update.TableUpdate, ...] = ()
        self._describe()

    @property
    def title(self) -> str:
        return f"snapshot {self.name}"

    @property
    def files(self) -> Files:
        if self._files is None:
            with reaching(f"a manifest of {self.label}"):
                self._files = listed(self.handle, self._snapshot, self._manifests, self.label) if self._snapshot else {}
        return self._files

    def latest(self) -> Self:
        with reaching(f"the metadata of {self.label}"):
            try:
                return type(self)(self.handle.catalog.load_table(self.handle.name()), self._manifests)
            except NoSuchTableError:
                raise tables.no_table(self.label, "its catalog") from None

    def at(self, name: str) -> Self:
        if name == self.name:
            return self
        other = copy.copy(self)
        other.name, other._files = name, None
        other._snapshot = self._metadata.snapshot_by_id(int(name)) if name else None
        if name and other._snapshot is None:
            raise gone(f"Snapshot {name} of {self.label}")
        return other

    def commits_since(self, name: str) -> list[Commit]:
        commits: list[Commit] = []
        reached = self.name
        for snapshot in ancestors_of(self._snapshot, self._metadata):
            if reached == name:
                break
            mark = snapshot.summary[MARK_KEY] if snapshot.summary else None
            reached = str(snapshot.parent_snapshot_id or "")
            if not (reached or self._is_first(snapshot)):
                raise gone(f"The history of {self.label} before snapshot {snapshot.snapshot_id}")
            commits.append(Commit(reached, str(snapshot.snapshot_id), (mark,) if mark else ()))
        if reached != name:
            raise gone(f"The history of {self.label} since snapshot {name}")
        return commits[::-1]

    def find(self, mark: Mark, since: str) -> Commit | None:
        before, after = (self._metadata.refs.get(tags.PREFIX + name) for name in (mark.gate, tags.own(mark)))
        if before is None or after is None:
            return None
        snapshot = self._metadata.snapshot_by_id(after.snapshot_id)
        is_first = before == after and snapshot and snapshot.summary and snapshot.summary[MARK_KEY] == mark.text
        return Commit("" if is_first else str(before.snapshot_id), str(after.snapshot_id))

    def bounds(self, column: str, files: Files) -> tuple[pa.Array, pa.Array]:
        field = self._metadata.schema().fields[self.schema.get_field_index(column)]
        low, high = (
            [bound(self._metadata, task, field, upper=side) for task in files.values()] for side in (False, True)
        )
        return pa.array(low, self.schema.field(column).type), pa.array(high, self.schema.field(column).type)

    def read(self, file: Any, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        schema = self._metadata.schema()
        if columns is not None:
            schema = Schema(*(schema.fields[self.schema.get_field_index(name)] for name in columns))
        return read_file(self._metadata, self.handle.io, schema, file, self.label)

    def require_writable(self) -> None:
        require_faithful(self.schema, self.label)
        if self._metadata.format_version > 2:
            what = f"is in format version {self._metadata.format_version}, which pyiceberg does not write"
            raise tables.unsupported(self.label, what, "Change this table outside a saga.")
        if other := {task.file.file_format.value for task in self.files.values()} - {"PARQUET"}:
            raise tables.unsupported(self.label, f"has {min(other)} files", "Rewrite them as Parquet.")

    def stage(self, rows: Iterable[pa.Table]) -> Staged:
        return IcebergStaged(self._metadata, self.handle.io, rows, self.label)

    def commit(self, removed: Files, added: Staged | None, mark: Mark) -> str:
        made, updates = int(self.name or 0), ()
        if removed or added or not self._snapshot:
            made, updates = self._committer.new_snapshot(self._metadata, removed, added.files if added else {}, mark)
        return self._committer.marked(mark, made, [*self._reshaping, *updates])

    def is_still(self, earlier: Self) -> bool:
        return self.name == earlier.name

    def can_restore(self, earlier: Self) -> bool:
        return bool(earlier.name)

    def restore(self, earlier: Self, mark: Mark) -> str:
        return self._committer.move_back(int(earlier.name), mark)

    def fence(self, mark: Mark) -> None:
        if tags.PREFIX + mark.gate not in self._metadata.refs:
            self.commit({}, None, mark._replace(token=f"stopped-{time.time():.0f}"))

    def branches(self) -> list[Self]:
        refs = (ref for name, ref in self._metadata.refs.items() if name != MAIN_BRANCH)
        return [self.at(str(ref.snapshot_id)) for ref in refs if ref.snapshot_ref_type == SnapshotRefType.BRANCH]

    def hold(self, marker: str, role: str) -> None:
        if self._snapshot:
            self._committer.retag([tags.tag(f"{marker}-{role}", self._snapshot.snapshot_id)])

    def release(self, markers: Collection[str]) -> None:
        refs = self.latest()._metadata.refs
        self._committer.untag(sorted(tags.of_markers(refs, markers) | tags.spent(refs)))

    def new_field(self, name: str, kind: pa.DataType, beside: Sequence[Field]) -> Field:
        last = max(self._metadata.last_column_id, Schema(*map(_nested, beside)).highest_field_id)
        plain = _pyarrow_to_schema_without_ids(pa.schema([pa.field(name, kind)]))
        return _field(assign_fresh_schema_ids(plain, count(last + 1).__next__).fields[0])

    def retyped(self, field: Field, kind: pa.DataType) -> Field | None:
        old, new = _nested(field), _nested(self.new_field(field.name, kind, ())).field_type
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        with suppress(ResolveError):
            if old.field_type == new or (is_number and promote(old.field_type, new)):
                return _field(old.model_copy(update={"field_type": new}))
        return None

    def reshaped(self, fields: Sequence[Field]) -> Self:
        if tuple(fields) == self.fields:
            return self
        other, metadata = copy.copy(self), self.handle.metadata
        wanted = Schema(*map(_nested, fields), identifier_field_ids=metadata.schema().identifier_field_ids)
        number = next((old.schema_id for old in metadata.schemas if old == wanted), None)
        other._reshaping = (update.SetCurrentSchemaUpdate(schema_id=-1 if number is None else number),)
        if number is None:
            wanted = wanted.model_copy(update={"schema_id": max(old.schema_id for old in metadata.schemas) + 1})
            other._reshaping = (update.AddSchemaUpdate(schema=wanted), *other._reshaping)
        other._metadata = update.update_table_metadata(metadata, other._reshaping)
        other._describe()
        return other

    def pinned(self) -> Collection[int]:
        metadata = self._metadata
        partitions = {part.source_id for spec in metadata.partition_specs for part in spec.fields}
        order = {part.source_id for part in self.handle.sort_order().fields}
        return partitions | order | {field.id for field in self.fields if field.name in self.key}

    def vacuum(self, retain_hours: float | None, needs: Needs, *, dry_run: bool) -> Vacuumed:
        doomed, held_by = expire(self, self._metadata, retain_hours, needs(self.table_id))
        if not dry_run:
            self.release(())
            self._committer.expire(doomed)
        return Vacuumed(self.label, len(doomed), "snapshots", dry_run, held_by)

    def _is_first(self, snapshot: Snapshot) -> bool:
        """pyiceberg's expiry blanks the parent of a snapshot. In format version 1, all sequence numbers are 0."""
        with reaching(f"a manifest of {self.label}"):
            return (snapshot.sequence_number or 0) <= 1 and all(
                one.added_snapshot_id == snapshot.snapshot_id
                and not (one.existing_files_count or one.deleted_files_count)
                for one in snapshot.manifests(self.handle.io)
            )

    def _describe(self) -> None:
        schema = self._metadata.schema()
        self.schema = schema_to_pyarrow(schema, include_field_ids=False)
        self.fields = tuple(map(_field, schema.fields))
        names = {field.id: field.name for field in self.fields}
        named = tables.named_key(self._metadata.properties)
        ids = schema.identifier_field_ids
        self.key = named or (tuple(names[one] for one in ids) if set(ids) <= names.keys() else ())
        self.partition = next((names.get(part.source_id) for part in self._metadata.spec().fields), None)


def _field(nested: NestedField) -> Field:
    described = json.loads(nested.model_dump_json())
    return Field(described.pop("id"), described.pop("name"), json.dumps(described, sort_keys=True))


def _nested(field: Field) -> NestedField:
    return NestedField.model_validate({"id": field.id, "name": field.name, **json.loads(field.form)})
