"""Follows Postgres' catalog through a transaction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from airflow_rollback_provider.backends.migrations.engine import Comparison, Difference, Move, Tracker
from airflow_rollback_provider.backends.postgres.recorder import (
    FIRST_USER_OID,
    read_counts,
    refuse_foreign_writes,
    refuse_setval,
)
from airflow_rollback_provider.backends.postgres.schema.delta import Delta
from airflow_rollback_provider.backends.postgres.schema.inverse import Undoing
from airflow_rollback_provider.backends.postgres.schema.queries import MODELLED_CATALOGS
from airflow_rollback_provider.backends.postgres.schema.sequences import Position, make_transactional, never_rewound
from airflow_rollback_provider.backends.postgres.schema.snapshot import Item, take_snapshot
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Inverse, MigrationStatement, Program
from airflow_rollback_provider.core.tables import Table

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.postgres.session import PostgresSession

_CHEAP = ("DROP ", "COMMENT ", "GRANT ", "REVOKE ", "SET ", "CREATE OR REPLACE ", "CREATE VIEW ", "CREATE TRIGGER ")


def _oid(item: Item) -> int:
    return int(item.id.split(":")[1])


def _unmodelled(what: str) -> RollbackError:
    return RollbackError(
        Code.NOT_UNDOABLE,
        f"The migration changes {what}, which its undo could neither restore nor confirm. Nothing was changed.",
        "Make that a statement of its own, and accept it by name to run it with no undo.",
    )


class PostgresTracker(Tracker):
    _delta: Delta
    _written: set[str]

    def __init__(self, session: PostgresSession, watched: Sequence[Table]) -> None:
        self._session = session
        old = self._old = take_snapshot(session)
        self.start = old.digests
        ids = {f"pg_class:{table.identity}" for table in watched}
        self._positions = {
            item.id: Position(*session.query(f"SELECT last_value, is_called FROM {old.sql(item)}")[0])
            for item in old.items.values()
            if item.kind == "sequence"
            and (item.id in ids or ((item.props["owned_by"] or "").rpartition(":")[0] in ids and self._may_read(item)))
        }
        self._stale = {
            one: self._is_stale(old.items[one])
            for one in ids & old.items.keys()
            if old.items[one].kind == "materialized view"
        }
        names = commas(f"'{name}'" for name in MODELLED_CATALOGS)
        self._modelled = {
            oid for (oid,) in session.query(f"SELECT CAST(CAST(n AS regclass) AS oid) FROM unnest(ARRAY[{names}]) n")
        }
        self._first = self._last = read_counts(session)
        self._extensions = self._read_extensions()

    def run(self, statement: MigrationStatement) -> None:
        session = self._session
        for expression in statement.sequences:
            query = (
                "SELECT CAST(CAST(seqrelid AS regclass) AS text), seqcache FROM pg_catalog.pg_sequence "
                f"WHERE seqrelid = CAST({expression} AS regclass)"
            )
            session.execute(make_transactional(name, cache) for name, cache in session.query(query))
        refuse_setval(session, statement.text)
        with never_rewound(session) if statement.said.name.startswith(("DO", "CALL")) else nullcontext():
            session.run_users(statement.text)
        session.hurry()
        self._require_modelled()

    def call(self, program: Program) -> None:
        program(self._session)
        self._session.hurry()
        self._require_modelled()

    def run_own(self, statements: Iterable[str], inverse: Inverse) -> None:
        self._session.execute(statements)
        self._require_modelled()

    def compare(self) -> Comparison:
        self._require_modelled()
        refuse_foreign_writes(self._session)
        old, new = self._old, take_snapshot(self._session)
        counted = {f"pg_class:{oid}" for oid in self._changed(self._first) if oid >= FIRST_USER_OID}
        rewritten = {one for one, file in new.files.items() if old.files.get(one) != file}
        self._written = (counted | rewritten) & new.items.keys()
        delta = self._delta = Delta(old, new, self._written)
        for owner in old.residue.keys() & new.residue.keys():
            if old.residue[owner] != new.residue[owner] and owner not in delta.altered:
                raise _unmodelled(
                    "an object of the system" if owner == "system" else f"part of the {old.address(old.items[owner])}"
                )
        if old.strangers != new.strangers:
            raise _unmodelled(f"an entry of {min(old.strangers ^ new.strangers).partition(':')[0]}")
        for one in counted - new.items.keys():
            if new.whole(one) not in delta.created and self._session.renamed(int(one.split(":")[1])):
                raise _unmodelled("the rows of a table that belongs to an extension or to the undo's own records")
        tables = tuple(new.sql(new.items[one]) for one in sorted(self._written) if new.items[one].kind == "table")
        return Comparison(new.digests, frozenset(delta.addresses(with_rebuilt=False)), tables)

    def difference(self) -> Difference:
        delta, old, new = self._delta, self._old, self._delta.new
        if holders := delta.holds_rows_of():
            raise _unmodelled(f"the values of the {old.address(holders[0])}, whose type is a table's row")
        for one in delta.to_create:
            if old.items[one].kind == "extension" and any(old.whole(file) == one for file in old.files):
                raise _unmodelled(f"the tables of the {old.address(old.items[one])}")
        emptied = [old.items[one] for one in sorted(delta.to_create | (self._written & old.items.keys()))]
        sequences = [item for item in emptied if item.kind == "sequence"]
        views = [item for item in emptied if item.kind == "materialized view"]
        undoing = Undoing(
            delta,
            {item.id: self._positions[item.id] for item in sequences if item.id in self._positions},
            {item.id for item in views} - delta.to_create,
        )
        changed = delta.to_create | delta.to_drop | delta.to_alter | self._written
        tables = {
            snapshot.table_of(snapshot.items[one]).id
            for snapshot in (old, new)
            for one in changed & snapshot.items.keys()
        }
        tables = {one for one in tables if (new.items.get(one) or old.items[one]).kind == "table"}
        addresses = delta.addresses(with_rebuilt=True)
        lasting = [item for item in new.items.values() if item.id in tables]
        unread = [item for item in (*sequences, *views) if item.id not in self._positions | self._stale]
        goes = [new.items[one] for one in delta.to_drop if new.items[one].kind in ("sequence", "materialized view")]
        return Difference(
            [move for one in sorted(tables) if (move := self._move(one, undoing))],
            Inverse(
                expects={address: new.digests.get(address) for address in sorted(addresses)},
                restores={address: old.digests.get(address) for address in sorted(addresses)},
                prepare=undoing.prepare,
                finish=undoing.finish,
                recasts=undoing.recasts,
                tables=tuple(map(new.sql, lasting)),
                holding_data=tuple(sorted(map(new.sql, goes))),
                emptiable=any(not statement.startswith(_CHEAP) for statement in undoing.finish),
            ),
            tuple(delta.changes()),
            notes=tuple(self._notes(undoing, sequences)),
            remains=[
                f"{old.address(item)} was stale, and comes back refreshed from the rows as they were at this step's "
                "undo; refresh it again if an earlier step wrote them"
                for item in views
                if self._stale.get(item.id)
            ],
            dependents=delta.blast_radius(tables & old.items.keys()),
            objects={
                side.label(side.table_of(side.items[one])) for side in (old, new) for one in changed & side.items.keys()
            },
            uses={
                new.label(new.table_of(new.items[needed]))
                for one in changed & new.items.keys()
                for needed in new.needs[one]
            },
            unread=[old.sql(item) for item in unread],
        )

    def _move(self, one: str, undoing: Undoing) -> Move | None:
        delta, old, new = self._delta, self._old, self._delta.new
        was, now = old.items.get(one), new.items.get(one)
        after = self._session.catalog.by_oid(_oid(now)) if now else None
        if (was or now or old.items[one]).definition:
            return None  # partitioned: its partitions hold the rows
        stored = [column for column in old.columns(was) if not column.props["generated"]] if was else []
        if was and not stored and after is None:
            return None
        kept = {column.name: new.items[column.id].name for column in stored if column.id not in delta.to_create}
        as_text = frozenset(column.name for column in undoing.as_text if column.parent == one)
        lost = as_text | {column.name for column in stored if now and column.name not in kept}
        written = one in self._written
        # A column that is no longer generated is new to the undo, and has a value of its own in each row.
        uniform = not written and not any(column.id in delta.rebuilt for column in new.children[one])
        return Move(old.sql(was) if was else None, after, kept, lost, as_text, written, uniform)

    def _notes(self, undoing: Undoing, sequences: list[Item]) -> Iterator[str]:
        old = self._old
        for column in undoing.added:
            siblings = old.columns(old.parent(column))
            later = siblings[siblings.index(column) + 1 :]
            out_of_turn = any(
                other not in undoing.added or (column.props["generated"] and not other.props["generated"])
                for other in later
            )
            if out_of_turn:
                yield f"{old.label(column)} comes back as the last column, not in its old position."
        for item in sequences:
            if item.id not in self._delta.to_create:
                yield f"{old.address(item)} is only ever moved forward by the undo."

    def _may_read(self, sequence: Item) -> bool:
        return bool(self._session.value(f"SELECT has_sequence_privilege(CAST({_oid(sequence)} AS oid), 'SELECT')"))

    def _is_stale(self, view: Item) -> bool:
        if not view.props["populated"]:
            return False
        held, fresh = (
            f"SELECT CAST(x.* AS text) FROM {rows} x" for rows in (self._old.sql(view), f"({view.definition})")
        )
        return bool(
            self._session.value(f"SELECT EXISTS (({held} EXCEPT ALL {fresh}) UNION ALL ({fresh} EXCEPT ALL {held}))")
        )

    def _read_extensions(self) -> list[object]:
        return list(self._session.query("SELECT oid FROM pg_catalog.pg_extension ORDER BY 1"))

    def _changed(self, since: dict[int, tuple[int, int]]) -> list[int]:
        return [oid for oid, counts in self._last.items() if since.get(oid) != counts]

    def _require_modelled(self) -> None:
        """Making or dropping an extension writes to other catalogs, and is undone as a whole."""
        previous, self._last = self._last, read_counts(self._session)
        others = [oid for oid in self._changed(previous) if oid < FIRST_USER_OID and oid not in self._modelled]
        known, self._extensions = self._extensions, self._read_extensions()
        if others and known == self._extensions:
            raise _unmodelled(f"the catalog {commas(self._session.catalog.by_oid(oid).name for oid in others)}")
