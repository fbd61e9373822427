"""Follows DuckDB's catalog through a transaction. Columns have no identity, so each statement is watched."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import duckdb

from airflow_rollback_provider.backends.duckdb.schema.inverse import Pair, Undoing
from airflow_rollback_provider.backends.duckdb.schema.snapshot import Entry, Snapshot, read_columns, take_snapshot
from airflow_rollback_provider.backends.migrations.engine import Comparison, Difference, Move, Tracker
from airflow_rollback_provider.backends.rows.session import Depended
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Inverse, MigrationStatement, Program, SchemaChange
from airflow_rollback_provider.core.names import display, quote, split_name
from airflow_rollback_provider.core.tables import Table

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.duckdb.session import DuckDBSession


def _label(entry: Entry) -> str:
    return entry.address.removeprefix(f"{entry.kind} ")


def _mentions(text: str, after: str, name: str) -> bool:
    return bool(re.search(rf'({after}|\.)\s*"?{re.escape(name)}"?(?![\w.])', text, re.I))


def _reads(view: Entry, name: str) -> bool:
    return _mentions(view.definition.partition(" AS ")[2], "FROM|JOIN|,", name)


class DuckDBTracker(Tracker):
    _new: Snapshot

    def __init__(self, session: DuckDBSession) -> None:
        self._session = session
        self._old = take_snapshot(session)
        self.start = self._old.digests
        self._names = {one: [column.name for column in columns] for one, columns in self._old.columns.items()}
        self._origins = {one: {name: name for name in names} for one, names in self._names.items()}
        self._links: dict[str, str] = {}
        self._written: set[int] = set()
        self._restored: list[str] = []

    def run(self, statement: MigrationStatement) -> None:
        session = self._session
        session.forget()
        tables = [table for name in statement.rewrites if (table := session.find(name))]
        self._written |= self._ids([*tables, *session.reached_from(tables)])
        session.run_users(statement.text)
        if statement.said.name.startswith("ALTER"):
            self._follow_columns()

    def call(self, program: Program) -> None:
        raise RollbackError(
            Code.NOT_UNDOABLE,
            "On DuckDB, what a program writes cannot be seen.",
            "Give the SQL itself. For Alembic, use offline mode.",
        )

    def run_own(self, statements: Iterable[str], inverse: Inverse) -> None:
        self._links = inverse.links
        self._session.execute(statements)
        if statements is inverse.finish:
            self._require_views_bind(inverse)

    def note_written(self, tables: Iterable[str]) -> None:
        self._restored += tables

    def compare(self) -> Comparison:
        old = self._old
        new = self._new = take_snapshot(self._session)
        self._written |= self._ids([self._session.table(name) for name in self._restored])
        touched = {a for a in old.digests.keys() | new.digests.keys() if old.digests.get(a) != new.digests.get(a)}
        touched |= {entry.address for one, entry in new.entries.items() if one not in old.entries}
        written = [
            e
            for one, e in new.entries.items()
            if e.kind == "table" and (one in self._written or one not in old.entries)
        ]
        return Comparison(new.digests, frozenset(touched), tuple(map(self._sql, written)))

    def difference(self) -> Difference:
        old, new, pairs = self._old, self._new, list(self._pairs())
        undoing = Undoing(self._session, old, new, pairs, self._written)
        moved = [pair for pair in pairs if pair.was.id in undoing.rebuilt or pair.now.id in self._written]
        paired = {entry.id for pair in pairs for entry in (pair.was, pair.now)}
        made = [entry for entry in undoing.goes if entry.kind == "table" and entry.id not in paired]
        lost = [entry for entry in undoing.comes if entry.kind == "table" and entry.id not in paired]
        addresses = sorted({entry.address for entry in (*undoing.goes, *undoing.comes)})
        links = {pair.now.address: pair.was.address for pair in undoing.rebuilt.values()}
        links |= {
            f"{pair.now.address} {quote(now)}": was
            for pair in undoing.rebuilt.values()
            for was, now in pair.columns.items()
        }
        return Difference(
            [
                *(self._move(pair, undoing) for pair in moved),
                *(Move(self._sql(entry), None) for entry in lost),
                *(Move(None, self._session.table(self._sql(entry))) for entry in made),
            ],
            Inverse(
                expects={address: new.digests.get(address) for address in addresses},
                restores={address: old.digests.get(address) for address in addresses},
                prepare=undoing.prepare,
                finish=undoing.finish,
                recasts=undoing.recasts,
                tables=tuple(self._sql(entry) for entry in (*(pair.now for pair in moved), *made)),
                links=links,
                emptiable=bool(undoing.rebuilt),
                fragile=any(
                    entry.kind == "table" and _mentions(entry.definition, "REFERENCES", entry.name)
                    for entry in undoing.comes
                ),
            ),
            tuple(self._changes(pairs, undoing)),
            notes=[
                f"The undo makes {_label(pair.was)} again, which copies all its rows."
                for pair in undoing.rebuilt.values()
            ],
            dependents=self._dependents([*(pair.was for pair in moved), *lost]),
            objects=set(map(_label, (*undoing.goes, *undoing.comes))),
            uses={
                _label(used) for entry in undoing.goes for used in new.entries.values() if self._rests_on(entry, used)
            },
        )

    def _require_views_bind(self, inverse: Inverse) -> None:
        """DuckDB lets a view's tables change under it. One that works as committed must work after the undo."""
        names = [split_name(address.split(" ", 1)[1])[-1].text for address in inverse.expects]
        views = [
            entry
            for entry in self._old.entries.values()
            if entry.kind == "view" and entry.address not in inverse.expects
        ]
        for view in (view for view in views if any(name.lower() in view.definition.lower() for name in names)):
            query = f"SELECT * FROM {self._sql(view)} LIMIT 0"
            with closing(self._session.connection.cursor()) as committed, suppress(duckdb.Error):
                committed.execute(query)
                try:
                    self._session.query(query)
                except RollbackError:
                    raise Depended(Code.CONFLICT, f"The {view.address} would no longer work.", "") from None

    def _sql(self, entry: Entry) -> str:
        return self._session.catalog.qualified(entry.schema, entry.name)

    def _ids(self, tables: Sequence[Table]) -> set[int]:
        names = {(table.schema, table.name) for table in tables}
        rows = (
            self._session.query("SELECT table_oid, schema_name, table_name FROM duckdb_tables() WHERE NOT temporary")
            if names
            else []
        )
        return {one for one, *name in rows if tuple(name) in names}

    def _follow_columns(self) -> None:
        """One ALTER does one thing, so a name that changes in place is a rename."""
        for one, columns in read_columns(self._session)[0].items():
            if one in self._origins:
                was, now = self._names[one], [column.name for column in columns]
                renamed = dict(zip(was, now, strict=True)) if len(was) == len(now) else {name: name for name in now}
                self._origins[one] = {
                    renamed[name]: origin for name, origin in self._origins[one].items() if name in renamed
                }
                self._names[one] = now

    def _pairs(self) -> Iterator[Pair]:
        old, new = self._old, self._new
        for was in (entry for entry in old.entries.values() if entry.kind == "table"):
            if now := new.by_address.get(self._links.get(was.address, "")):
                keys = {column.name: f"{was.address} {quote(column.name)}" for column in old.columns[was.id]}
                yield Pair(was, now, {name: self._links[key] for name, key in keys.items() if key in self._links})
            elif now := new.entries.get(was.id):
                yield Pair(was, now, {origin: name for name, origin in self._origins[was.id].items()})

    def _rests_on(self, entry: Entry, used: Entry) -> bool:
        if used.kind == "schema":
            return entry.schema == used.schema
        return (entry.id, used.id) in self._new.needs or (entry.kind == "view" and _reads(entry, used.name))

    def _move(self, pair: Pair, undoing: Undoing) -> Move:
        stored = [column.name for column in undoing.stored(pair.was)]
        as_text = frozenset(column.name for column, _ in undoing.retyped(pair))
        kept = {name: pair.columns[name] for name in stored if name in pair.columns}
        after = self._session.table(self._sql(pair.now))
        return Move(
            self._sql(pair.was),
            after,
            kept,
            as_text | (set(stored) - kept.keys()),
            as_text,
            pair.now.id in self._written,
        )

    def _changes(self, pairs: list[Pair], undoing: Undoing) -> Iterator[SchemaChange]:
        old, new = self._old, self._new
        paired = {entry.id for pair in pairs for entry in (pair.was, pair.now)}
        for entry in undoing.comes:
            now = new.entries.get(entry.id) or new.by_address.get(entry.address)
            if entry.id in paired:
                continue
            if now is None or entry.kind == "table":
                yield SchemaChange("dropped", entry.kind, _label(entry))
            elif now.address != entry.address:
                yield SchemaChange("renamed", entry.kind, _label(entry), f"to {_label(now)}")
            elif now.id != entry.id or old.digest(entry) != new.digest(now):
                yield SchemaChange("altered", entry.kind, _label(entry), "definition")
        for entry in undoing.goes:
            if entry.id not in paired | old.entries.keys() and (
                entry.kind == "table" or entry.address not in old.by_address
            ):
                yield SchemaChange("created", entry.kind, _label(entry))
        for pair in undoing.rebuilt.values():
            found = list(self._table_changes(pair, undoing))
            altered = old.digest(pair.was) != new.digest(pair.now)
            yield from found or [SchemaChange("altered", "table", _label(pair.was), "definition")] * altered

    def _table_changes(self, pair: Pair, undoing: Undoing) -> Iterator[SchemaChange]:
        table = _label(pair.was)
        if pair.was.name != pair.now.name:
            yield SchemaChange("renamed", "table", table, f"to {_label(pair.now)}")
        for column in self._old.columns[pair.was.id]:
            name, now = f"{table}.{display(column.name)}", pair.columns.get(column.name)
            if now != column.name:
                yield SchemaChange("renamed" if now else "dropped", "column", name, f"to {display(now)}" if now else "")
        for column, kind in undoing.retyped(pair):
            yield SchemaChange("altered", "column", f"{table}.{display(column.name)}", f"{column.type} to {kind}")
        for column in self._new.columns[pair.now.id]:
            if column.name not in pair.columns.values():
                yield SchemaChange("created", "column", f"{_label(pair.now)}.{display(column.name)}")

    def _dependents(self, tables: list[Entry]) -> list[str]:
        """DuckDB does not record what a view reads, so its text is searched."""
        old, ids = self._old, {table.id for table in tables}
        found = {
            f"foreign key of {_label(entry)}" if entry.kind == "table" else entry.address
            for one, needed in old.needs
            if needed in ids and (entry := old.entries.get(one)) and entry.kind in ("table", "trigger")
        }
        queue = list(tables)
        while queue:
            name = queue.pop().name
            for view in (
                entry for entry in old.entries.values() if entry.kind == "view" and entry.address not in found
            ):
                if _reads(view, name):
                    found.add(view.address)
                    queue.append(view)
        return sorted(found)
