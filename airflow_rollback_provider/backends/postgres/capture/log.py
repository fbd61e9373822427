"""Reads one table's log, and saves the undo of what it holds."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

from airflow_rollback_provider.backends.postgres.capture import folding, triggers
from airflow_rollback_provider.backends.rows import copies
from airflow_rollback_provider.backends.rows.comparison import Comparison
from airflow_rollback_provider.backends.rows.copies import checksum, hashed
from airflow_rollback_provider.backends.rows.saved import positions, save, usable_key
from airflow_rollback_provider.backends.rows.session import Scope
from airflow_rollback_provider.backends.rows.spelling import cells, commas, equal
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.outside import Tap
from airflow_rollback_provider.core.plans import TablePlan

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.postgres.session import PostgresSession

_READING = triggers.TEXT_SETTINGS | {"xmloption": "content", "array_nulls": "on"}


class Unlogged(Exception):
    """The log may lack some of the tool's writes. It says why."""


class Log:
    """Raises `Unlogged` unless the triggers were in place throughout, on the table that was copied."""

    def __init__(self, session: PostgresSession, comparison: Comparison, copy: TablePlan, tap: Tap) -> None:
        self._session, self._comparison, self._copy, self._tap = session, comparison, copy, tap
        table = session.find(copy.sql)
        if table is None or table.is_view or comparison.is_altered(table, copy):
            raise Unlogged(f"{copy.label} was altered, dropped or replaced")
        if not session.find(session.spell.saved(tap.log)) or not comparison.has_copy(copy):
            raise Unlogged(f"the log or the copy of {copy.label} was dropped")
        self._table = table
        self._image = session.spell.saved(copy.saved or "")
        self._entries = (
            f"(SELECT * FROM {session.spell.saved(tap.log)} WHERE via = {session.spell.literal(tap.trigger)})"
        )
        self._members = triggers.members(session, table, tap.trigger)
        self._written = dict(session.query(f"SELECT rel, bool_or(op = 'TRUNCATE') FROM {self._entries} x GROUP BY 1"))
        self._require_unbroken()

    @property
    def saw_the_tag(self) -> bool:
        """A statement that matched no row counts: it shows that the tool passes the tag on."""
        return bool(self._written)

    def slice_changed(self) -> bool:
        now = hashed(self._session, self._table, self._copy, self._copy.where)
        return self._copy.declared and checksum(self._session, now) != checksum(self._session, self._image)

    def save(self) -> TablePlan:
        session, comparison, table, copy = self._session, self._comparison, self._table, self._copy
        versions = self._versions()
        self._require_new_partitions_logged(versions)
        gone, new, _ = whole = folding.net(session, versions)
        plan = comparison.outline(table, copy, usable_key(session, table, copy.key, gone, new))
        if session.count(gone, "NOT inside") + session.count(new, "NOT inside"):
            comparison.strayed.append(f"it wrote rows of {copy.label} outside the slice")
            plan = replace(plan, where=None)
        if comparison.window.sole_writer and copy.declared and not self._explains_the_slice(whole):
            comparison.remains.append(
                f"the task says sole_writer=True, yet an untagged connection also wrote the slice of {copy.label}, "
                "and those writes are not undone"
            )
        key, folded = positions(table, plan.key), None
        if key and set(plan.key) == set(table.key) and session.count(f"(SELECT DISTINCT tx FROM {versions})") > 1:
            folded = folding.by_key(session, table, versions, key, positions(table, [*plan.volatile, *plan.stamped]))
        gone, new, unsure = folded or whole
        # A tally taken now would not show that others have already edited one of the tool's rows into another.
        intact = self._all_present(key, gone, new)
        plan = save(session, table, plan, gone, new, tally=intact)
        if not key and not intact:
            plan = comparison.doubt(table, plan, "TRUE")
        return self._doubt(plan, key, unsure) if unsure else plan

    def _doubt(self, plan: TablePlan, key: list[int], unsure: str) -> TablePlan:
        session = self._session
        condition = f"EXISTS (SELECT 1 FROM {unsure} u WHERE {equal('u.k', 'd.k', key)})"
        plan = self._comparison.doubt(self._table, plan, condition)
        marked = session.count(session.spell.saved(plan.saved), "rest < 0") if plan.saved else 0
        if unsaved := session.count(unsure) - marked:
            self._comparison.remains.append(
                f"the task and another writer took turns at {unsaved:,} rows of {plan.label}, which ended as it had "
                "found them; the other writer's edits there are not brought back"
            )
        return plan

    def _require_unbroken(self) -> None:
        tap, label = self._tap, self._copy.label
        if {*map(int, tap.versions), *self._written} - self._members.keys():
            raise Unlogged(f"a partition of {label} was detached or dropped")
        for oid, member in self._members.items():
            if member.version != tap.versions.get(str(oid), member.version) or member.states.get(tap.trigger) != "A":
                raise Unlogged(f"a capture trigger on {label} was disabled or dropped")
            if member.file != tap.files.get(str(oid), member.file) and not self._written.get(oid):
                raise Unlogged(f"{label} was emptied or rewritten, and no capture trigger saw it")

    def _require_new_partitions_logged(self, versions: str) -> None:
        """One may have been attached with rows in it, and has no trigger on TRUNCATE yet."""
        session = self._session
        if added := commas(str(oid) for oid in self._members if str(oid) not in self._tap.versions):
            rows = hashed(session, self._table, self._copy, f"tableoid IN ({added})")
            gone, new = (f"(SELECT h FROM {versions} WHERE r0 IN ({added}) AND step = {step})" for step in (-1, 1))
            if checksum(session, rows, gone) != checksum(session, new):
                raise Unlogged(f"a new partition of {self._copy.label} holds rows that no capture trigger saw")

    def _explains_the_slice(self, whole: folding.Folded) -> bool:
        session, copy = self._session, self._copy
        if not copies.is_lasting(session, copy):
            return True
        gone, new = (f"(SELECT h FROM {rows} x WHERE inside)" for rows in (whole.gone, whole.new))
        now = hashed(session, self._table, copy, copy.where)
        return checksum(session, now, gone) == checksum(session, self._image, new)

    def _all_present(self, key: list[int], gone: str, new: str) -> bool:
        session, table = self._session, self._table
        if not session.count(new):
            return True
        if key:
            absent = " AND ".join(
                f"NOT EXISTS (SELECT 1 FROM {rows} y WHERE {equal('x.c', 'y.c', key)})"
                for rows in (gone, session.spell.scan(table))
            )
            return not session.count(new, absent)
        signs = {self._image: 1, new: 1, hashed(session, table, self._copy, None): -1}
        moves = " UNION ALL ".join(f"SELECT h, {sign} AS n FROM {rows} x" for rows, sign in signs.items())
        ours = f"h IN (SELECT h FROM {new} z)"
        return not session.count(f"(SELECT 1 FROM ({moves}) y WHERE {ours} GROUP BY h HAVING sum(n) > 0)")

    def _versions(self) -> str:
        """Each version that was removed or made, in the table's types, with `f`, `k`, `h` and `inside`."""
        session, spell, table, copy = self._session, self._session.spell, self._table, self._copy
        parsed = self._parse()

        def typed(inside: str) -> str:
            values = commas(f"{quote(column.name)} AS c{i}" for i, column in enumerate(table.stored))
            columns = commas(["_rb_at, _rb_tx, _rb_rel, _rb_step", *(quote(column.name) for column in table.columns)])
            own = "_rb_at AS at, _rb_tx AS tx, _rb_rel AS r0, _rb_step AS step"
            rows = f"(SELECT {own}, {values}, {inside} FROM {parsed} AS {quote(table.name)}({columns}))"
            hashes = copies.with_hashes(session, table, copy, rows)
            return session.temp(f"SELECT *, {spell.fingerprint(cells(table, 'c'))} AS f FROM {hashes} x")

        try:
            with session.tentatively():
                versions = typed(Scope(table, copy.where).inside)
            if copies.is_lasting(session, copy):
                return versions
        except RollbackError as error:  # such as a condition that names the table's schema
            if error.transient:
                raise
            versions = typed("FALSE AS inside")
        # The condition may not mean now what it meant then, so a row that the slice held at either end is in it.
        held = f"SELECT k FROM {self._image} UNION SELECT k FROM {hashed(session, table, copy, copy.where)} x"
        session.execute(f"UPDATE {versions} SET inside = TRUE WHERE NOT inside AND k IN ({held})")
        return versions

    def _parse(self) -> str:
        """A partition may have its columns in another order. Domains are read as their base types, with no checks."""
        session, spell, table = self._session, self._session.spell, self._table
        orders = defaultdict(list)
        for oid, names in session.query(
            "SELECT attrelid, array_agg(attname::text ORDER BY attnum) FROM pg_catalog.pg_attribute "
            f"WHERE attrelid IN ({commas(map(str, {table.identity, *self._written}))}) AND attnum > 0 "
            "AND NOT attisdropped GROUP BY 1"
        ):
            orders[tuple(names)].append(str(oid))
        parts, place = [], {column.name: i for i, column in enumerate(table.columns)}
        for names, relations in orders.items():
            fields = commas(f"{spell.read(table.column(name))} AS v{place[name]}" for name in names)
            shape = session.temp(f"SELECT {fields} FROM {spell.rows_of(table)} LIMIT 0")
            rows = (
                f"SELECT at, tx, rel, step, CAST(version AS {shape}) AS r "
                f"FROM {self._entries} e, LATERAL (VALUES (-1, old), (1, new)) v(step, version) "
                f"WHERE rel IN ({commas(relations)}) AND version IS NOT NULL OFFSET 0"
            )
            parts.append(f"SELECT at, tx, rel, step, {commas(f'(r).v{i}' for i in place.values())} FROM ({rows}) x")
        session.execute(spell.set(_READING))
        parsed = session.temp(" UNION ALL ".join(parts))
        session.execute(spell.set(self._comparison.window.settings))
        return parsed
