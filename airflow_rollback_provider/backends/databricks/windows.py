"""A protected step's window: the table's version when it opens, and what the commits since then changed."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from airflow_rollback_provider.backends.base import ABORTED
from airflow_rollback_provider.backends.databricks import committing, history
from airflow_rollback_provider.backends.databricks.claims import Claims
from airflow_rollback_provider.backends.databricks.errors import only_backfills
from airflow_rollback_provider.backends.databricks.history import Commit
from airflow_rollback_provider.backends.databricks.markers import Marker, Markers, Stage
from airflow_rollback_provider.backends.warehouse import store
from airflow_rollback_provider.backends.warehouse.comparison import Comparison, doubting, surviving
from airflow_rollback_provider.backends.warehouse.errors import Again, Stopped
from airflow_rollback_provider.backends.warehouse.patch import Patch, saved_columns
from airflow_rollback_provider.backends.warehouse.recording import Recording
from airflow_rollback_provider.backends.warehouse.scopes import Scope, declared_scopes
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outside import Protected, Window
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan

PAUSES = (1, 10, 30)


def open_window(
    session: Warehouse, work: Protected, holder: tuple[str, str], token: str, key: str, opened: Callable[[Window], None]
) -> str:
    if work.triggers:
        raise RollbackError(Code.BAD_ARGUMENT, "Capture triggers need Postgres.", "Leave out triggers=True.")
    if work.rebuilds:
        raise only_backfills("a step that rebuilds tables")
    scopes = list(declared_scopes(session, work.writes, None).values())
    if len(scopes) != 1:
        raise RollbackError(
            Code.NOT_UNDOABLE,
            "On Databricks a protected step writes one table, since no statement could undo two at once.",
            "Give each table a task of its own.",
        )
    (scope,), markers = scopes, Markers(session)
    table, spell = scope.table, session.spell
    row = markers.read(key)
    if row and not (row.is_unstarted and row.attempt == token):
        return row.attempt
    if row is None:
        markers.require_free(table.label)
    session.run(spell.rights(table))
    point = history.point(session, table)
    rows = spell.scan(history.as_of(table, int(point.before)), extra=[scope.inside])
    # Whatever would keep its rows from being read, compared or saved afterwards fails now.
    session.temp(f"SELECT x.*, {spell.hash_of(table, 'x.c')} AS f FROM {rows} x WHERE inside LIMIT 0")
    outline = replace(scope.outline(), columns=saved_columns(table), key=scope.key)
    window = Window(token, (outline,), (table.signature,), {}, point.at, work.sole_writer, lake=(point,))
    opened(window)
    row = markers.put(Marker(key, token, Stage.OPEN.value, label=table.label, saga=holder[0], step=holder[1]))
    if row is None:
        raise Again(Code.LOCKED, f"Other protected steps kept taking {table.label}.", "Try again.")
    if row.attempt != token:
        return row.attempt
    # Only now are other sagas kept out. What they committed until now is not the step's.
    Claims(session).require_no_restore(table.label)
    if (now := history.point(session, table)).before != point.before:
        opened(replace(window, began=now.at, lake=(now,)))
    return token if markers.start(row, int(now.before)) else ABORTED


def close_window(session: Warehouse, window: Window, key: str, attempt: str, sealed: Callable[[UndoPlan], None]) -> str:
    claims = Claims(session)
    if not (winner := claims.marker(key)):
        session.progress("Saving the undo")
        changes = Changes(session, window, f"{attempt}_{secrets.token_hex(4)}")
        patches = changes.compare()
        written = [patch for patch in patches if patch.plan.saved]
        for patch in written:
            committing.save(session, patch)
        sealed(changes.conclude([patch.plan for patch in patches]))
        winner = committing.record(session, key, attempt)
        if winner != attempt:
            with suppress(RollbackError):
                store.drop(session, [patch.plan.saved or "" for patch in written])
    claims.markers.release(window.token, window.tables[0].label)
    return winner


@dataclass
class Changes(Comparison):
    """Compares versions of the table, where a warehouse compares it with a copy."""

    exact: bool = False
    after: str = ""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def conclude(self, tables: Sequence[TablePlan]) -> UndoPlan:
        self.window = replace(self.window, sole_writer=self.window.sole_writer or self.exact)
        plan = super().conclude(tables)
        return replace(
            plan,
            attribution="exact" if self.exact else "window",
            objections=(*plan.objections, *self.doubts),
            notes=tuple(self.notes),
            lake=(replace(self.window.lake[0], after=self.after),),
        )

    def _table(self, copy: TablePlan, number: int) -> Patch | None:
        """Giving up loses the undo, so a statement that the server stopped is tried again."""
        for pause in PAUSES:
            try:
                return self._compared(copy, number)
            except Stopped:
                for said in (self.remains, self.strayed, self.notes, self.doubts):  # all of this, the only table
                    said.clear()
                time.sleep(pause)
                self.session.renew()
        return self._compared(copy, number)

    def _compared(self, copy: TablePlan, number: int) -> Patch | None:
        session, spell = self.session, self.session.spell
        table = self._comparable(copy, number)
        if table is None:
            return None
        unstarted = Markers(session).holds_unstarted(self.window.token, copy.label)
        commits, whole = ([], True) if unstarted else history.since(session, table.sql, int(self.window.lake[0].before))
        if not whole:
            raise RollbackError(Code.NO_HISTORY, "its log no longer goes back that far", "")
        plan, runs = replace(copy, columns=(), key=()), self._runs(commits)
        self.after = str(runs[-1][1]) if runs else self.window.lake[0].before
        if not runs:
            return Patch(table, plan, "")
        inside = [Scope(table, copy.where).inside]
        starts, ends = ([spell.scan(history.as_of(table, run[end]), extra=inside) for run in runs] for end in (0, 1))
        last = history.as_of(table, runs[-1][1])
        recording = Recording(session, last, _together(starts), _together(ends), None, applied=True)
        total, outside = recording.compare()
        if not total:
            return Patch(table, plan, "")
        recording.before, recording.after = starts[0], ends[-1]
        recording.choose_key([copy.key])
        left, vanished = self._keep_to_slice(recording, copy) if outside else (False, False)
        tangled = len(runs) > 1 and bool(copy.key) and not recording.key
        unsure = vanished or tangled
        plan = replace(plan, where=None if left else plan.where, saved=spell.stored_name(self.attempt), unsure=unsure)
        patch = recording.patch(plan, doubting(recording, every_row=tangled) if unsure else None)
        if len(runs) == 1:
            return patch
        if tangled:
            self.doubts.append(f"other writers may have changed the same rows of {copy.label} between its commits")
        # A tally taken now would count what others made of its rows in the meantime as having always been there.
        return replace(patch, plan=replace(patch.plan, census=0))

    def _runs(self, commits: Sequence[Commit]) -> list[tuple[int, int]]:
        """The versions before and after each unbroken run of the step's commits."""
        writes = [commit for commit in commits if not commit.is_upkeep]
        foreign = [commit for commit in writes if not commit.has_mark()]
        marked = [commit for commit in foreign if self.window.token in commit.metadata]
        # A sole writer's commits are its own even where it forgot the mark.
        self.exact = bool(marked) and not (self.window.sole_writer and len(marked) < len(foreign))
        if self.exact and len(marked) < len(foreign):
            self.notes.append(f"Commits without its mark are taken for other writers': {len(foreign) - len(marked):,}.")
        elif foreign and not self.exact:
            self.notes.append(
                "Its commits do not all carry its mark as userMetadata, so all in the window are counted."
            )
        own = {commit.version for commit in (marked if self.exact else foreign)}
        runs: list[tuple[int, int]] = []
        follows = False
        for commit in writes:
            if commit.version in own:
                runs.append((runs.pop()[0] if follows else commit.version - 1, commit.version))
            follows = commit.version in own
        return runs

    def _comparable(self, copy: TablePlan, number: int) -> WarehouseTable | None:
        table = self.session.find_planned(copy)
        columns = surviving(copy, table)
        if table is None or table.made != self.window.lake[0].table_id or len(columns) < len(copy.columns):
            self._give_up(copy, f"{copy.label} was dropped or lost a column or its type while a protected task ran")
            return None
        self.session.require_restorable(table)
        if table.signature != self.window.signatures[number]:
            self.remains.append(f"{copy.label} was altered while a protected task ran; only rows are undone")
        return replace(table, columns=tuple(columns))

    def _give_up(self, copy: TablePlan, why: str) -> None:
        why = why.replace("with its copy", "with its history")
        self._lose(f"{why}. Before the task it was at version {self.window.lake[0].before}")


def _together(images: Sequence[str]) -> str:
    return f"({' UNION ALL '.join(f'SELECT * FROM {rows} x' for rows in images)})"
