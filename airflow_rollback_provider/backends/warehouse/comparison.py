"""Works out what another connection wrote, by comparing tables with the copies made before it started."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.saved import positions
from airflow_rollback_provider.backends.rows.spelling import commas, equal
from airflow_rollback_provider.backends.warehouse.patch import Patch
from airflow_rollback_provider.backends.warehouse.recording import Recording
from airflow_rollback_provider.backends.warehouse.scopes import Scope
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.spelling import count_where
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.outside import Window
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.tables import Column

MENDABLE = {Code.NO_PRIVILEGE, Code.PAST_LIMIT}


@dataclass
class Comparison:
    """`kept` are the copies that still hold what could not be saved. The others can go once the plan has committed."""

    session: Warehouse
    window: Window
    attempt: str
    remains: list[str] = field(default_factory=list)
    strayed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)

    def compare(self) -> list[Patch]:
        patches = []
        for number, copy in enumerate(self.window.tables):
            try:
                patches.append(self._table(copy, number))
            except RollbackError as error:
                if error.transient or error.code in MENDABLE:
                    raise
                # If closing could never succeed, the table would stay reserved for ever.
                self._give_up(copy, f"{copy.label} could not be compared with its copy ({error.message.rstrip('.')})")
        return [patch for patch in patches if patch]

    def conclude(self, tables: Sequence[TablePlan]) -> UndoPlan:
        window, objections = self.window, [*self.strayed, *self.remains]
        written = [table.label for table in tables if table.saved]
        if written and not window.sole_writer:
            objections.append(
                f"what changed in {commas(written)} while {'the step' if window.why else 'a protected task'} ran may "
                "include other writers' rows, since it does not say sole_writer=True"
            )
        return UndoPlan(
            tuple(tables),
            "window",
            began=window.began,
            remains=tuple(self.remains),
            strayed=tuple(self.strayed),
            objections=tuple(dict.fromkeys(objections)),
            kept=tuple(copy.saved for copy in window.tables if copy.saved),
            notes=(f"It ran in place, because {window.why}.",) if window.why else (),
            restore_points=tuple(map(self.session.revised, window.restore_points)),
        )

    def _table(self, copy: TablePlan, number: int) -> Patch | None:
        session, spell = self.session, self.session.spell
        table = self._comparable(copy, number)
        if table is None:
            return None
        inside = [Scope(table, copy.where).inside]
        before, frozen = spell.stored(copy.saved or ""), session.temp_name()
        if spell.clones:
            before = spell.scan(replace(table, sql=before), None, extra=inside)
            after = spell.scan(replace(table, sql=frozen), None, extra=inside)
            session.query(spell.create_temp(frozen, f"CLONE {table.sql}"))
        else:
            after = frozen
            session.query(spell.create_temp(frozen, f"AS SELECT * FROM {spell.scan(table, None, extra=inside)} x"))
        recording = Recording(session, table, before, after, None, applied=True)
        total, outside = recording.compare()
        plan = replace(copy, columns=(), key=(), saved=None)
        if not total:
            return Patch(table, plan, "")
        recording.choose_key([copy.key])
        left, vanished = self._keep_to_slice(recording, copy) if outside else (False, False)
        plan = replace(plan, where=None if left else plan.where, saved=spell.stored_name(f"{self.attempt}_{number}"))
        return recording.patch(replace(plan, unsure=vanished), doubting(recording) if vanished else None)

    def _keep_to_slice(self, recording: Recording, copy: TablePlan) -> tuple[bool, bool]:
        """Leave the moves of the rows that began in the slice, or are new there.

        Returns whether any has left it, and whether a row of the rest can no longer be found.
        """
        session, moves, statements = self.session, recording.moves, list[str]()
        key = positions(recording.table, recording.key)
        paired = f"SELECT m.*, m.inside AS began_inside, TRUE AS alone FROM {moves} m"
        if key:
            paired = (
                "SELECT m.*, CASE WHEN o.delta = -1 THEN o.inside ELSE m.inside END AS began_inside, "
                f"(o.delta IS NULL) AS alone FROM {moves} m LEFT JOIN {moves} o "
                f"ON {equal('o.c', 'm.c', key)} AND o.delta = 0 - m.delta"
            )
        paired = session.define(statements, paired)
        recording.moves = session.define(statements, f"SELECT * FROM {paired} m WHERE began_inside")
        kinds = ["NOT began_inside", "began_inside AND NOT inside", "delta = -1 AND NOT inside AND alone"]
        ((lost, left, vanished),) = session.run(
            [*statements, f"SELECT {commas(map(count_where, kinds))} FROM {paired} m"]
        )
        if lost:
            self._lose(f"rows of {copy.label} outside its slice changed while a protected task ran")
        if left and sql.is_lasting(copy.where or "TRUE", session.dialect):
            self.strayed.append(f"rows were moved out of the slice of {copy.label} while a protected task ran")
        return bool(left), bool(vanished)

    def _comparable(self, copy: TablePlan, number: int) -> WarehouseTable | None:
        """The table with the columns that were copied, if it still has them."""
        session, spell, label = self.session, self.session.spell, copy.label
        if not session.relation(quote(spell.database, spell.store, copy.saved or "")):
            self._lose(f"the copy of {label} was dropped while a protected task ran, so its writes are unknown")
            return None
        table = session.find_planned(copy)
        columns = surviving(copy, table)
        if table is None or len(columns) < len(copy.columns):
            self._give_up(copy, f"{label} was dropped or lost a column or its type while a protected task ran")
            return None
        session.require_restorable(table)
        if table.signature == self.window.signatures[number]:
            return table
        self.remains.append(f"{label} was altered or made anew while a protected task ran; only rows are undone")
        return replace(table, columns=tuple(columns))

    def _lose(self, what: str) -> None:
        self.strayed.append(what)
        self.remains.append(what)

    def _give_up(self, copy: TablePlan, why: str) -> None:
        spell = self.session.spell
        self.kept.append(copy.saved or "")
        numbered = "" if spell.clones else ", with the columns numbered from c0"
        self._lose(f"{why}. Its earlier rows are in {spell.store}.{copy.saved}{numbered}")


def surviving(copy: TablePlan, table: WarehouseTable | None) -> list[Column]:
    """The table's columns that have the name and the type of one that was copied."""
    now = {(column.name, column.type): column for column in table.stored} if table else {}
    return [column for old in copy.columns if (column := now.get((old.name, old.type)))]


def doubting(recording: Recording, *, every_row: bool = False) -> Callable[[str], list[str]]:
    """A row that looks new may be one from outside the slice, edited, whose old values are not saved."""
    doubted = "op = 'i'" if recording.key else f"(SELECT COUNT(*) FROM {recording.moves} m WHERE delta = 1) > 0"
    return lambda rows: [f"UPDATE {rows} SET unsure = TRUE WHERE {'TRUE' if every_row else doubted}"]
