"""Runs a user's `COPY INTO` so that it loads the files that Snowflake would, had it heard of our loads and undos.

Only 14 of the 64 days of a table's load history can be read. So the table is asked instead, with a COPY that is
rolled back, which leaves no record.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from airflow_rollback_provider.backends.snowflake import load_record, stages
from airflow_rollback_provider.backends.snowflake.copy_text import Copy, purge_refusal
from airflow_rollback_provider.backends.snowflake.load_options import MOST_FILES
from airflow_rollback_provider.backends.warehouse.errors import Again
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.snowflake.session import SnowflakeSession

_NOTHING = "SELECT 'Copy executed with 0 files processed.' AS \"status\""


@dataclass
class Copying:
    """
    :param into: the staged copy of `table`, or else the table itself.
    :param emptied: the step has truncated the table, which wipes its load history.
    """

    session: SnowflakeSession
    copy: Copy
    written: str
    table: WarehouseTable
    into: str
    key: str
    emptied: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)

    @property
    def in_place(self) -> bool:
        return self.into == self.table.sql

    def run(self) -> list[str]:
        """Returns the statements that are to record, with the staged rows, what was loaded."""
        session, copy = self.session, self.copy
        if copy.is_set("PURGE"):
            raise purge_refusal()
        evolves = str(self.table.facts.get("enable_schema_evolution")).upper() in {"Y", "TRUE"}
        if evolves and copy.get("MATCH_BY_COLUMN_NAME") not in {None, "NONE"}:
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"{self.table.label} has schema evolution, so this COPY could alter its columns.",
                "Load it with BackfillOperator, which never does, and add columns with MigrationOperator.",
            )
        if copy.get("VALIDATION_MODE"):
            session.run_users(copy.sql(self.into), self.written)
            return []
        self.versions = stages.versions(session, copy, self._own_stage)
        if self.emptied or copy.is_set("FORCE"):
            return self._load([copy.sql(self.into, force=copy.is_set("FORCE"))])
        self.files = self._matching()
        loads = load_record.read(session, self.table, {file: self.versions[file] for file in self.files})
        ours = {load.file for load in loads if load.stands and not load.in_place}
        again = {load.file for load in loads if load.in_place} - {load.file for load in loads if load.stands}
        unknown = [file for file in self.files if file not in ours and file not in again]
        if self.in_place:
            self._require_same_rows(ours)
            return self._load([*self._statements(self.into, again, force=True), *self._statements(self.into, unknown)])
        due = {*again, *self._trial(self._statements(self.table.sql, unknown))}
        self._require_same_rows(set(self.files) - due)
        return self._load(list(self._statements(self.into, due)), due)

    def _matching(self) -> list[str]:
        """Every file that the statement names, loaded before or not."""
        copy = self.copy
        if self.versions and self.session.complete and stages.lists_alike(copy):
            return sorted(self.versions)
        rows = self._trial([copy.sql(self.table.sql, force=True, less="SIZE_LIMIT")])
        self.versions = {file: f"{count} rows" for file, count in rows.items()} | self.versions
        return sorted(rows)

    def _statements(self, table: str, files: Collection[str], *, force: bool = False) -> Iterator[str]:
        copy = self.copy
        if not files:
            return
        if len(files) == len(self.files):
            yield copy.sql(table, force=force)
            return
        location, start, internal = self._root
        if not all(file.startswith(start) for file in files):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                "Some of the COPY's files must be skipped, and their names in the stage cannot be told.",
                "Name a path that holds only new files.",
            )
        names = sorted(file.removeprefix(start) for file in files)
        if internal and not self.session.complete:  # a stand-in takes no FILES from an internal stage
            for name in names:
                yield copy.sql(table, location=f"{location}/{name}", force=force)
            return
        for first in range(0, len(names), MOST_FILES):
            yield copy.sql(table, location=location, files=names[first : first + MOST_FILES], force=force)

    def _trial(self, statements: Iterable[str]) -> dict[str, int]:
        """What the statements would load into the table itself."""
        found: dict[str, int] = {}
        for statement in statements:
            found |= stages.loaded(self.session.rolled_back(stages.harmless(self.session, statement)))
            if found and self.copy.get("SIZE_LIMIT") is not None:
                break
        return found

    def _load(self, statements: Sequence[str], due: set[str] | None = None) -> list[str]:
        """In place, the table's history must not come to list a file that our record lacks."""
        session, done = self.session, list[str]()
        load_record.prepare(session, self.key)
        with session.transaction() if self.in_place else nullcontext():
            for statement in [stages.harmless(session, statement) for statement in statements] or [_NOTHING]:
                done += stages.loaded(session.run_users(statement, self.written))
            if due is not None and not due.issuperset(done):
                raise Again(Code.LOCKED, "The files in the stage kept changing during the COPY.", "Try again.")
            record = load_record.additions(session, self.table, self.key, done, self.versions, in_place=self.in_place)
            if self.in_place:
                session.run([*record, "COMMIT"])
        return [] if self.in_place else record

    def _require_same_rows(self, skipped: Collection[str]) -> None:
        """TRUNCATE wipes a load history and DELETE does not, and nothing tells afterwards which it was."""
        if skipped and not self.copy.get("FORCE") and not self.session.query(f"SELECT 1 FROM {self.table.sql} LIMIT 1"):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"{self.table.label} is empty, although {len(skipped):,} of the COPY's files were loaded into it. "
                "It is not known whether it was truncated, so that they are due again.",
                "Write FORCE = TRUE to load them again, or FORCE = FALSE to skip them. Or TRUNCATE in the same step.",
            )

    @cached_property
    def _root(self) -> stages.Root:
        return stages.root(self.session, self.copy, self._own_stage, self.files[0])

    @property
    def _own_stage(self) -> str:
        return f"@{quote(self.table.database, self.table.schema)}.%{quote(self.table.name)}"
