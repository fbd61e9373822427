"""Records what a transaction writes on Postgres.

Postgres counts every row version that a transaction creates and kills. When those counts equal the versions found
in a slice, nothing was written outside it, and no scan of the rest was needed. When they differ, for whatever
reason, the change runs again with the whole table copied, where comparing is exact by itself.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from airflow_rollback_provider.backends.postgres.catalog import members_of
from airflow_rollback_provider.backends.postgres.errors import catalog_written
from airflow_rollback_provider.backends.postgres.spelling import WRITE_COUNTS
from airflow_rollback_provider.backends.rows.saved import positions
from airflow_rollback_provider.backends.rows.session import Beyond, Changes, Recorder, Scope
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql import Statement

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.postgres.session import PostgresSession

FIRST_USER_OID = 16384
MAX_MARKS = 20
_WORKERS = "max_parallel_workers_per_gather"
_OURS = "xmin = CAST(pg_current_xact_id() AS xid)"
_TRUNCATE_WRITES = "CAST(CAST('pg_class' AS regclass) AS oid), CAST(CAST('pg_index' AS regclass) AS oid)"
_OUR_LOCKS = (
    "SELECT c.oid, relfilenode, relkind::text, mode FROM pg_catalog.pg_locks JOIN "
    "pg_catalog.pg_class c ON c.oid = relation "
    "WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relpersistence <> 't' AND relkind IN ('r', 'f')"
)


def read_counts(session: PostgresSession) -> dict[int, tuple[int, int]]:
    rows = session.query(f"SELECT * FROM ({WRITE_COUNTS}) x WHERE created + killed > 0")
    return {oid: (created, killed) for oid, created, killed in rows}


def refuse_foreign_writes(session: PostgresSession) -> None:
    """They are in no count, and show only as a lock."""
    for oid, _, kind, mode in session.query(_OUR_LOCKS):
        if kind == "f" and mode not in {"AccessShareLock", "RowShareLock"}:
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"The change may write to the foreign table {session.catalog.by_oid(oid).label}. Nothing was changed.",
                "Run that part on the database that holds the rows.",
            )


def refuse_setval(session: PostgresSession, text: str) -> None:
    """No rollback takes a `setval` back, so it must be seen before it runs."""
    setters = session.query(
        f"SELECT proname::text FROM pg_catalog.pg_proc WHERE oid >= {FIRST_USER_OID} AND prosrc ~* '\\msetval\\s*\\('"
    )
    for (name,) in setters if not re.match(r"(?i)create|alter|drop|comment|grant|revoke", text) else ():
        if re.search(rf'(?i)\b{re.escape(name)}"?\s*\(', text):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"The function {name} calls setval, which cannot be undone. Nothing was changed.",
                "Set the sequence in a migration, with a setval of its own.",
            )


def owned_sequences(session: PostgresSession, owners: set[int]) -> dict[str, int]:
    """Where those of the tables' sequences stand that this role could set."""
    if not owners:
        return {}
    rows = session.query(
        "SELECT format('%s.%I', relnamespace::regnamespace, relname), "
        "CASE WHEN relkind <> 'S' THEN NULL WHEN has_sequence_privilege(c.oid, 'UPDATE') "
        "AND has_sequence_privilege(c.oid, 'SELECT, USAGE') THEN pg_sequence_last_value(c.oid) END "
        "FROM pg_catalog.pg_depend JOIN pg_catalog.pg_class c ON c.oid = objid "
        "WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid IN "
        f"({commas(map(str, owners))})"
    )
    return {name: position for name, position in rows if position is not None}


@dataclass
class _Watch:
    """`emptied` are the members that are truncated: their counts and row ids start afresh, so all their rows count."""

    scope: Scope
    members: set[int]
    emptied: dict[str, set[int]] = field(default_factory=dict)
    image: str = ""
    passing: str = ""

    @property
    def afresh(self) -> set[int]:
        return {oid for members in self.emptied.values() for oid in members}

    @property
    def counted(self) -> str:
        return f"r0 NOT IN ({commas(map(str, self.afresh))})" if self.emptied else "TRUE"

    @property
    def before(self) -> str:
        return f"(SELECT * FROM {self.image} x WHERE {self.counted})"


class PostgresRecorder(Recorder):
    def __init__(self, session: PostgresSession, scopes: Sequence[Scope]) -> None:
        self._session = session
        self._spell = session.spell
        self._settings = session.settings()
        self._watches = [self._start(scope) for scope in scopes]
        self._sequences = self._read_sequences()
        self._marks = 0
        self._baseline = read_counts(self._session)

    def run(self, statement: Statement) -> None:
        refuse_setval(self._session, statement.text)
        if self._marks < MAX_MARKS:
            self._mark_passing()
        if statement.kind == "truncate":
            self._truncate(statement)
        else:
            self._session.run_users(statement.text)

    def finish(self) -> list[Changes]:
        session = self._session
        session.execute(self._spell.flush_deferred())
        session.restore_settings(self._settings)
        session.execute(self._spell.tune())
        counts = self._counts()
        refuse_foreign_writes(session)
        watched = {oid for watch in self._watches for oid in watch.members}
        if unwatched := counts.keys() - watched:
            raise Beyond(session.written_tables([session.catalog.by_oid(oid).sql for oid in unwatched]))
        found = [(watch, self._changes(watch, counts)) for watch in self._watches]
        if unaccounted := [watch.scope.table for watch, changes in found if changes is None]:
            raise Beyond(unaccounted)
        return [changes for _, changes in found if changes]

    def sequences(self) -> dict[str, int]:
        now = self._read_sequences()
        return {name: position for name, position in self._sequences.items() if now.get(name) != position}

    def _start(self, scope: Scope) -> _Watch:
        session = self._session
        watch = _Watch(scope, self._members(scope.table.sql))
        for relation in scope.emptied:
            watch.emptied[relation] = self._members(relation) - watch.afresh
        # The statement that follows will use one core. Its copy is to take no more from other writers.
        workers = session.value(f"SHOW {_WORKERS}")
        session.execute(self._spell.set({_WORKERS: "0"}))
        with scope.hinting():
            watch.image = session.temp(self._rows(watch, scope.copied))
        session.execute(self._spell.set({_WORKERS: workers}))
        if scope.copied is not None:
            watch.passing = session.temp(f"SELECT r0, r1 FROM {watch.image} LIMIT 0")
        return watch

    def _rows(self, watch: _Watch, where: str | None) -> str:
        """Those that meet the condition, and all those of the emptied members."""
        scope = watch.scope
        parts = [f"SELECT * FROM {self._spell.scan(scope.table, where, [scope.inside])} x WHERE {watch.counted}"]
        for relation, members in watch.emptied.items():
            if members:
                rows = self._spell.scan(replace(scope.table, sql=relation, partitioned=True), None, [scope.inside])
                parts.append(f"SELECT * FROM {rows} x WHERE r0 IN ({commas(map(str, members))})")
        return " UNION ALL ".join(parts)

    def _changes(self, watch: _Watch, counts: dict[int, tuple[int, int]]) -> Changes | None:
        session, spell, scope = self._session, self._spell, watch.scope
        table = scope.table
        created, killed = self._versions(watch, counts)
        gone, dead = self._gone(watch, killed)
        swept = gone == watch.image and scope.is_all_copied
        if scope.copied is None:
            with scope.hinting():
                new = session.temp(
                    f"SELECT * FROM {spell.missing_from(table, f'({self._rows(watch, None)})', watch.before)} x"
                )
            return Changes(scope, gone, new, swept)
        alive = spell.scan(table)
        passing = session.count(spell.missing_from(table, f"(SELECT DISTINCT r0, r1 FROM {watch.passing})", alive))
        if dead + passing != killed:
            return None
        for where in self._places_to_look(scope, gone, created <= killed) if created else ["FALSE"]:
            with scope.hinting():
                new = session.temp(self._rows(watch, f"{_OURS} AND ({where})"))
            if session.count(new, watch.counted) + passing == created:
                return Changes(scope, gone, new, swept)
        return None

    def _gone(self, watch: _Watch, killed: int) -> tuple[str, int]:
        """The image's dead versions, and how many of them are in the counts. If all are dead, it is not copied."""
        session, spell, scope = self._session, self._spell, watch.scope
        gone, dead = watch.image, session.count(watch.before)
        missing = spell.missing_from(scope.table, watch.before, spell.scan(scope.table))
        session.execute(spell.analyze(watch.image, ["r0", "r1"]))
        if dead and (killed < dead or session.count(missing) != dead):
            gone = session.temp(
                f"SELECT * FROM {missing} x UNION ALL SELECT * FROM {watch.image} x WHERE NOT ({watch.counted})"
            )
            dead = session.count(gone, watch.counted)
        key = [f"c{i}" for i in positions(scope.table, scope.key or scope.table.key)]
        session.execute(spell.analyze(gone, key or ["r0"]))
        return gone, dead

    def _places_to_look(self, scope: Scope, gone: str, may_be_updates: bool) -> list[str]:
        """For the new row versions, cheapest first: in the slice or under the keys that left it, and then anywhere."""
        table = scope.table
        places = [place for place in (scope.where, scope.within) if place]
        if table.key and not scope.adds_only:
            ours = commas(self._spell.read(table.column(name)) for name in table.key)
            theirs = commas(f"g.c{i}" for i in positions(table, table.key))
            places.append(f"({ours}) IN (SELECT {theirs} FROM {gone} g)")
            if may_be_updates:
                with scope.hinting():
                    places.sort(key=lambda where: self._cost(self._spell.scan(table, where)))
        return [*places, "TRUE"]

    def _cost(self, rows: str) -> float:
        cost = re.search(r"\.\.([\d.]+) rows=", self._session.value(f"EXPLAIN SELECT * FROM {rows} x"))
        return float(cost[1]) if cost else 0

    def _mark_passing(self) -> None:
        """Note the versions made so far. One that a later statement kills is in neither image, but in both counts."""
        sliced = [watch for watch in self._watches if watch.passing and not watch.scope.adds_only]
        self._marks += 1
        counts = self._counts() if sliced and self._marks > 1 else {}
        for watch in sliced:
            if self._versions(watch, counts)[0]:
                rows = self._spell.scan(watch.scope.table, f"{_OURS} AND ({watch.scope.where})")
                with watch.scope.hinting():
                    self._session.execute(
                        f"INSERT INTO {watch.passing} SELECT r0, r1 FROM {rows} x WHERE {watch.counted}"
                    )

    def _truncate(self, statement: Statement) -> None:
        """Truncating writes to two catalogs and to no counter. It shows as a new file under a lock of ours."""
        session = self._session
        self._counts()
        files = dict(session.query("SELECT oid, relfilenode FROM pg_catalog.pg_class WHERE relkind = 'r'"))
        session.run_users(statement.text)
        afresh = {oid for watch in self._watches for oid in watch.afresh}
        emptied = {oid for oid, file, kind, _ in session.query(_OUR_LOCKS) if kind == "r" and files.get(oid) != file}
        if unexpected := [session.locate(session.catalog.by_oid(oid).sql) for oid in emptied - afresh]:
            raise Beyond([place.table for place in unexpected], unexpected)
        now = read_counts(self._session)
        for oid in [*session.query(f"SELECT {_TRUNCATE_WRITES}")[0], *emptied]:
            self._baseline[oid] = now.get(oid, (0, 0))

    def _versions(self, watch: _Watch, counts: dict[int, tuple[int, int]]) -> tuple[int, int]:
        each = [counts[oid] for oid in (watch.members - watch.afresh) & counts.keys()]
        return sum(created for created, _ in each), sum(killed for _, killed in each)

    def _counts(self) -> dict[int, tuple[int, int]]:
        counts = {}
        for oid, (created, killed) in read_counts(self._session).items():
            before = self._baseline.get(oid, (0, 0))
            if (created, killed) != before:
                if oid < FIRST_USER_OID:
                    raise catalog_written()
                counts[oid] = (created - before[0], killed - before[1])
        return counts

    def _members(self, relation: str) -> set[int]:
        return {oid for (oid,) in self._session.query(members_of(f"CAST({self._spell.literal(relation)} AS regclass)"))}

    def _read_sequences(self) -> dict[str, int]:
        """Those that RESTART IDENTITY could set back."""
        return owned_sequences(self._session, {oid for watch in self._watches for oid in watch.afresh})
