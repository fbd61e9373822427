"""Works out what another connection wrote, by comparing slices with copies made before it started.

A copy has the slice's cells, and in `k` a hash of each row's key. Beside it, `<name>_r` has that hash and one of the
whole row for the rest of the table. It shows a write outside the slice, and tells a row that moved in from a new one.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from airflow_rollback_provider.backends.rows import reservations
from airflow_rollback_provider.backends.rows.attempts import persist
from airflow_rollback_provider.backends.rows.markers import commit_with_marker, read_marker
from airflow_rollback_provider.backends.rows.rules import stamped_columns
from airflow_rollback_provider.backends.rows.saved import positions, save, usable_key
from airflow_rollback_provider.backends.rows.scopes import Scopes
from airflow_rollback_provider.backends.rows.session import Scope, Session
from airflow_rollback_provider.backends.rows.spelling import STORE, cells, commas
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outside import Protected, Window
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.tables import Table


def open_window(
    session: Session, work: Protected, holder: tuple[str, str], token: str, key: str, opened: Callable[[Window], None]
) -> str:
    if work.triggers:
        raise RollbackError(Code.BAD_ARGUMENT, "Capture triggers need Postgres.", "Leave out triggers=True.")
    watched = Scopes(session, work.writes, (), None)
    # Whole tables: another saga's write to the rest would look like this step's write outside its slice.
    slices = [(scope.table, None) for scope in watched.all]
    prefix = "w" + hashlib.sha256(key.encode(errors="replace")).hexdigest()[:14]

    def copy(fenced: bool) -> str:
        with session.holding(slices), session.transaction([table for table, _ in slices]):
            if winner := read_marker(session, key):
                return winner
            watched.refresh()
            session.progress("Copying the rows that may change")
            tables = tuple(_copy(session, scope, f"{prefix}_{i}") for i, scope in enumerate(watched.all))
            signatures = tuple(_signature(session, scope.table) for scope in watched.all)
            reservations.reserve(session, token, holder, slices)
            opened(Window(token, tables, signatures, session.settings(), session.clock(), work.sole_writer))
            commit_with_marker(session, key, token)
            return token

    return persist(session, copy)


def close_window(session: Session, window: Window, key: str, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
    def compare(fenced: bool) -> str:
        found = [table for plan in window.tables if (table := session.find(plan.sql)) and not table.is_view]
        with session.transaction(found):
            if winner := read_marker(session, key):
                return winner
            session.execute(session.spell.set(window.settings))
            session.progress("Saving the undo")
            plan = _Comparison(session, window, attempt).plan()
            reservations.release(session, window.token)
            sealed(plan)
            commit_with_marker(session, key, attempt)
            return attempt

    return persist(session, compare)


def _copy(session: Session, scope: Scope, name: str) -> TablePlan:
    spell, table = session.spell, scope.table
    if lacking := [right for right in ("INSERT", "UPDATE", "DELETE") if not session.may(table, right)]:
        raise RollbackError(
            Code.NO_PRIVILEGE,
            f"The undo may need {', '.join(lacking)} on {table.label}, which this role lacks. The task was not run.",
            f"GRANT {', '.join(lacking)} ON {table.label} to the role.",
        )
    if not table.key and not spell.has_row_id(table):
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"{table.label} has no primary key, and its column rowid hides the engine's own. The task was not run.",
            "Give it a primary key, or rename that column.",
        )
    plan = TablePlan(
        table.schema,
        table.name,
        table.label,
        scope.where,
        table.identity,
        tuple(replace(column, default=None, declared_type="") for column in table.stored),
        key=scope.key or table.key,
        volatile=scope.volatile,
        declared=scope.declared,
        direct=scope.declared,
        saved=name,
    )
    values = commas(f"CAST(c{i} AS {column.saved_type}) AS c{i}" for i, column in enumerate(table.stored))
    copies = {name: f"SELECT k, {values} FROM {_hashed(session, table, plan, scope.where)} x"}
    if scope.where is not None:
        copies[_rest(plan)] = f"SELECT k, h FROM {_hashed(session, table, plan, None)} x WHERE NOT inside"
    for copy, select in copies.items():
        session.execute(f"CREATE TABLE {spell.saved(copy)} AS {select}")
        session.make_private(spell.saved(copy))
    return plan


def _rest(plan: TablePlan) -> str:
    return f"{plan.saved}_r"


def _hashed(session: Session, table: Table, plan: TablePlan, where: str | None) -> str:
    spell = session.spell
    key = spell.quick_hash(cells(table, "c", positions(table, plan.key) or None))
    rows = spell.scan(table, where, [Scope(table, plan.where).inside])
    return f"(SELECT *, {key} AS k, {spell.quick_hash(cells(table, 'c'))} AS h FROM {rows} y)"


def _signature(session: Session, table: Table) -> str:
    definition = f"{session.value(session.spell.signature(table))} {table.key}"
    return hashlib.sha256(definition.encode(errors="replace")).hexdigest()[:16]


@dataclass
class _Comparison:
    session: Session
    window: Window
    attempt: str
    remains: list[str] = field(default_factory=list)
    strayed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)

    def plan(self) -> UndoPlan:
        session, window = self.session, self.window
        pairs = enumerate(zip(window.tables, window.signatures, strict=True))
        tables = [self._table(copy, signature, f"{self.attempt}_{i}") for i, (copy, signature) in pairs]
        for copy in window.tables:
            names = [name for name in (copy.saved or "", _rest(copy)) if name not in self.kept]
            session.execute(f"DROP TABLE IF EXISTS {session.spell.saved(name)}" for name in names)
        objections = list(dict.fromkeys([*self.strayed, *self.remains]))
        if not window.sole_writer and (written := [table.label for table in tables if table and table.saved]):
            objections.append(
                f"what changed in {commas(written)} while a protected task ran may include other writers' rows, "
                "since it does not say sole_writer=True"
            )
        return UndoPlan(
            tuple(table for table in tables if table and (table.saved or table.declared)),
            "window",
            window.settings,
            window.began,
            remains=tuple(self.remains),
            strayed=tuple(self.strayed),
            objections=tuple(objections),
            kept=tuple(self.kept),
        )

    def _lose(self, what: str) -> None:
        self.strayed.append(what)
        self.remains.append(what)

    def _table(self, copy: TablePlan, signature: str, name: str) -> TablePlan | None:
        session, spell = self.session, self.session.spell
        table = self._comparable(copy, signature)
        if table is None:
            return None
        image = spell.saved(copy.saved or "")
        values = commas(f"CAST(c{i} AS {column.type}) AS c{i}" for i, column in enumerate(table.stored))
        before = f"(SELECT {values} FROM {image} x)"
        after = session.temp(f"SELECT * FROM {_hashed(session, table, copy, copy.where)} x")
        plan = replace(copy, identity=None, columns=(), key=(), saved=name)
        if copy.where is not None and self._follow_moves(table, copy, after):
            plan = replace(plan, where=None)
        key = usable_key(session, table, copy.key, before, after)
        triggers = session.rules(table).triggers
        stamped = tuple(column for column in stamped_columns(table, triggers, list(triggers)) if column not in key)
        plan = save(session, table, replace(plan, key=key, stamped=stamped), before, after)
        if plan.saved and plan.where != copy.where:
            self.strayed.append(f"rows were moved out of the slice of {copy.label} while a protected task ran")
        return plan

    def _comparable(self, copy: TablePlan, signature: str) -> Table | None:
        """The table with the columns that were copied, if it still has them."""
        session, label = self.session, copy.label
        copies = [copy.saved or "", *([_rest(copy)] if copy.where is not None else [])]
        if not all(session.find(session.spell.saved(name)) for name in copies):
            self._lose(f"the copy of {label} was dropped while a protected task ran, so its writes are unknown")
            return None
        table = session.find(copy.sql)
        now = {(column.name, column.type): column for column in table.stored} if table and not table.is_view else {}
        columns = [column for old in copy.columns if (column := now.get((old.name, old.type)))]
        if table is None or len(columns) < len(copy.columns):
            self.kept.append(copies[0])
            self._lose(
                f"{label} was dropped or lost a column or its type while a protected task ran. Its earlier rows are "
                f"in {STORE}.{copy.saved}, with the columns numbered from c0"
            )
            return None
        if _signature(session, table) != signature:
            self.remains.append(f"{label} was altered or made anew while a protected task ran; only rows are undone")
        key = table.key if set(table.key) <= {column.name for column in columns} else ()
        return replace(table, columns=(*columns, *(column for column in table.columns if column.generated)), key=key)

    def _follow_moves(self, table: Table, copy: TablePlan, after: str) -> bool:
        """Make `after` the rows that began in the slice or are new there. Returns whether any has left it."""
        session, spell = self.session, self.session.spell
        image, rest = spell.saved(copy.saved or ""), spell.saved(_rest(copy))
        others = session.temp(f"SELECT k, h FROM {_hashed(session, table, copy, None)} x WHERE NOT inside")
        for rows in (after, others):
            session.execute(spell.analyze(rows, ["k"]))

        def crossed(rows: str, origin: str, *elsewhere: str) -> str:
            absent = "".join(f" AND NOT EXISTS (SELECT 1 FROM {other} o WHERE o.k = x.k)" for other in elsewhere)
            return session.temp(f"SELECT k, h FROM {rows} x WHERE k IN (SELECT k FROM {origin}){absent}")

        came, left = crossed(after, rest, others, image), crossed(others, image, after, rest)
        total = "SELECT count(*), coalesce(sum(h), 0) FROM {} x"
        stayed = f"SELECT h FROM {others} x WHERE NOT EXISTS (SELECT 1 FROM {left} o WHERE o.k = x.k)"
        outside = f"({stayed} UNION ALL SELECT h FROM {came})"
        if session.query(total.format(outside)) != session.query(total.format(rest)):
            self._lose(f"rows of {copy.label} outside its slice changed while a protected task ran")
        session.execute(f"DELETE FROM {after} WHERE k IN (SELECT k FROM {came})")
        if not session.count(left):
            return False
        moved = f"{_hashed(session, table, copy, None)} x WHERE NOT inside AND k IN (SELECT k FROM {left})"
        session.execute(f"INSERT INTO {after} SELECT * FROM {moved}")
        return True
