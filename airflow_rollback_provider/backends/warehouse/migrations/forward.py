"""Runs one DDL statement for real: keep what it destroys, note that it has begun, run it, note what it left."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from airflow_rollback_provider.backends.warehouse.errors import Stopped
from airflow_rollback_provider.backends.warehouse.migrations import shapes
from airflow_rollback_provider.backends.warehouse.migrations.engine import SIZED, Definitions
from airflow_rollback_provider.backends.warehouse.migrations.journal import BEGUN, DONE, Journal
from airflow_rollback_provider.backends.warehouse.migrations.rows import Rows
from airflow_rollback_provider.backends.warehouse.migrations.settings import unheard
from airflow_rollback_provider.backends.warehouse.migrations.shapes import KEPT, LATE, Address
from airflow_rollback_provider.backends.warehouse.migrations.verdict import unbuildable
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import REHEARSE_ROWS, Field, Inverse, Shape, Shift

if TYPE_CHECKING:
    from airflow_rollback_provider.sql.warehouse_ddl import Ddl

COPIES = 3
DIGESTED_ROWS = 10 * REHEARSE_ROWS
"""Past this many rows a kept copy is only counted, since a digest reads all of it."""


def addresses(engine: Definitions, ddl: Ddl, home: Address | None = None) -> list[Address]:
    """Of its object, and of the other one that a rename or a swap changes."""
    assert ddl.target is not None
    found = [engine.locate(ddl.target.text, 2 if ddl.kind == "schema" else 3, home)]
    if ddl.other and ddl.action == "swap":
        found.append(engine.locate(ddl.other.text, 3, home))
    elif ddl.other and ddl.action == "rename":
        found.append(engine.renamed_to(found[0], ddl.other.text, home))
    if any(map(engine.is_ours, found)):
        raise RollbackError(
            Code.NOT_UNDOABLE, f"{ddl.name} changes the undo's own records.", "Leave those alone: `prune` drops them."
        )
    return found


def shifts_of(ddl: Ddl, places: list[Address], labels: list[str], found: list[Shape | None]) -> tuple[Shift, ...]:
    """None if IF EXISTS or IF NOT EXISTS leaves it nothing to do."""
    place, label, before = places[0], labels[0], found[0]
    if ddl.action in ("create", "undrop"):
        if before and ddl.lenient:
            return ()
        if before and not (ddl.replaces and before.kind == ddl.kind):
            raise RollbackError(
                Code.STATEMENT_FAILED, f"{label} exists already.", "Use another name, or drop it first."
            )
        return (Shift(label, place if before else (), place, before, anew=True),)
    if before is None and ddl.lenient:
        return ()
    for name, shape in zip(labels, found if ddl.action == "swap" else found[:1], strict=False):
        if shape is None:
            raise RollbackError(Code.NO_TABLE, f"There is no {ddl.kind} {name}.", "Check its name, and the role.")
    if ddl.action == "swap":
        return Shift(label, place, places[1], before), Shift(labels[1], places[1], place, found[1])
    if ddl.action == "rename" and found[1]:
        raise RollbackError(Code.STATEMENT_FAILED, f"{labels[1]} exists already.", "Use another name.")
    assert before is not None
    names = {column.name.lower(): column.name for column in before.columns} if ddl.source.dialect == "bigquery" else {}
    known = {column.name for column in before.columns}
    renamed = {new: name for new, old in ddl.renamed.items() if (name := names.get(old.lower(), old)) in known}
    return (Shift(label, place, () if ddl.action == "drop" else places[-1], before, renamed=renamed),)


def with_copies(ddl: Ddl, shift: Shift, token: str) -> Shift:
    """Name what the undo needs kept."""
    is_table = shift.before.kind == "table" if shift.before else ddl.kind == "table"
    loses = is_table and shift.before is not None and (shift.whole or bool(ddl.loses))
    fills = is_table and shift.anew and (ddl.copies or bool(ddl.query) or ddl.action == "undrop")
    return replace(shift, kept=f"{token}_kept" if loses else None, ours=f"{token}_ours" if fills else None)


def keep(engine: Definitions, name: str, source: Address, shape: Shape) -> Rows:
    engine.keep(engine.in_store(name), source, shape, Rows.at(engine, source).select())
    return Rows.at(engine, engine.in_store(name))


def receipt(kept: Rows, shape: Shape) -> str:
    return kept.tally(None if shape.size <= DIGESTED_ROWS else ())


def has_run(engine: Definitions, shift: Shift) -> bool:
    """Of a statement that was begun, going by its first shift."""
    before = shift.before
    if before is None:
        return engine.exists(shift.new)
    now = engine.read(shift.old)
    if now is None:
        return True
    if shift.renamed:
        return bool(shapes.lacking(before, now))
    if shift.old != shift.new:
        return now.made != before.made
    if not shift.anew:
        return any(shapes.is_foreseen(shift, facet) for facet in shapes.differences(before, now))
    if now.made != before.made or shapes.definition(now) != shapes.definition(before):
        return True
    if not shift.kept:
        return False
    # It looks the same, on an engine that may not tell a new table from the old.
    live, kept = Rows.at(engine, shift.old), Rows.at(engine, engine.in_store(shift.kept))
    if live.tally() == kept.tally():
        return False
    if not before.made:
        return True
    ours = f"SELECT h, cnt FROM {engine.sql(engine.in_store(shift.ours))} o" if shift.ours else ""
    return bool(live.against(kept.hashes(kept.names), live.names)[1]) and not (
        ours and live.against(ours, live.names)[1]
    )


def outcome_of(engine: Definitions, shift: Shift, journal: Journal) -> dict[str, str | None] | None:
    """What the statement left, if it has run."""
    if done := journal.get(DONE):
        return dict(json.loads(done))
    if not journal.get(BEGUN) or not has_run(engine, shift):
        return None
    return shapes.expectations(shift, engine.read(shift.new) if shift.new else None, only_foreseen=True)


def require_lossless(engine: Definitions, shift: Shift) -> None:
    assert shift.before is not None
    for column in shift.before.columns:
        old, new = SIZED.fullmatch(column.type), SIZED.fullmatch(kind := shift.retyped.get(column.name, column.type))
        if old and new and old[1] != new[1] and (count := Rows.at(engine, shift.old).unfit(column, kind)):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"{count:,} values of {column.name} in {shift.label} would not survive as {kind}.",
                "Add a column of the new type, fill it, and drop the old one: a dropped column's values are kept.",
            )


def probe_of(engine: Definitions, inverse: Inverse) -> Address:
    return (*inverse.shifts[0].old[:2], engine.spell.stored_name(f"_rb_{inverse.token}_probe"))


def require_room(engine: Definitions, inverse: Inverse) -> None:
    """Dropping or altering a table takes neither the right to create one, nor the right to grant on it."""
    shift, probe = inverse.shifts[0], probe_of(engine, inverse)
    assert shift.before is not None
    kind = shift.before.kind
    sample = Shape(kind, (Field("one", engine.spell.integer),), {"text": "AS SELECT 1 AS one"})
    grants = [facet for facet in shift.before.facets if shapes.sort_of(facet) == "grant" and " TO SHARE " not in facet]
    granting = engine.alter(probe, kind, grants[0], None, "") if grants else None
    try:
        engine.run([engine.drop(probe, kind), engine.create(probe, sample), *(granting or ())])
    except RollbackError as error:
        if error.transient:
            raise
        raise RollbackError(
            Code.NO_PRIVILEGE,
            f"The undo would have to make {shift.label} again with its grants, and this role cannot, so the "
            f"statement was not run. {error.message}",
            f"Let the role create {kind}s in {engine.label(shift.old[:2])}, and grant on them.",
        ) from None
    finally:
        engine.try_to([engine.drop(probe, kind)])


def run_accepted(session: Warehouse, text: str, journal: Journal) -> dict[str, str | None]:
    """Nothing tells whether such a statement has run, so it is never sent twice."""
    if not journal.get(DONE):
        if journal.get(BEGUN):
            raise RollbackError(
                Code.WRONG_STATE,
                "It was sent by an earlier try, and whether it ran is not known.",
                "Look in the warehouse's query history. Then undo the saga, and run what is left as a new one.",
            )
        journal.put(BEGUN)
        _send(session, text, text, journal)
        journal.put(DONE, "{}")
    return {shapes.RAN: "yes"}


def _send(session: Warehouse, text: str, written: str, journal: Journal) -> None:
    """A statement that the engine has refused has done nothing. After any other failure, only the catalog tells."""
    try:
        session.run_users(text, written)
    except RollbackError as error:
        if not (error.transient or isinstance(error, Stopped)):
            journal.clear(BEGUN)
        raise
    finally:
        session.forget()


@dataclass
class Forward:
    """`guard` raises if the lease has been lost."""

    engine: Definitions
    ddl: Ddl
    inverse: Inverse
    journal: Journal
    guard: Callable[[], None]

    def run(self) -> dict[str, str | None]:
        engine, shift, journal = self.engine, self.inverse.shifts[0], self.journal
        expects = outcome_of(engine, shift, journal)
        if expects is None:
            journal.clear(BEGUN)
            expects = self._run()
        if not journal.get(DONE):
            if shift.kept and shift.before:
                expects[KEPT] = receipt(Rows.at(engine, engine.in_store(shift.kept)), shift.before)
            journal.put(DONE, json.dumps(expects))
        engine.discard([f"{self.inverse.token}_stage"] if shift.ours else [])
        return expects

    def _run(self) -> dict[str, str | None]:
        engine, ddl, shift = self.engine, self.ddl, self.inverse.shifts[0]
        self._require_unchanged()
        if shift.remade:
            require_room(engine, self.inverse)
        if shift.retyped:
            require_lossless(engine, shift)
        written = ddl.spliced([])
        text, kept, stamp = self._prepare(shift)
        if not kept:
            self._begin()
        engine.session.progress(f"Running {ddl.name}")
        _send(engine.session, text, written, self.journal)
        if shift.ours and ddl.action == "undrop":
            rows = Rows.at(engine, shift.new)
            rows.remember(engine.in_store(shift.ours), rows.names)
        late = kept is not None and self._was_late(shift, kept, stamp)
        after = engine.read(shift.new) if shift.new else None
        return shapes.expectations(shift, after) | ({LATE: "yes"} if late else {})

    def _require_unchanged(self) -> None:
        first = self.inverse.shifts[0]
        if set(addresses(self.engine, self.ddl)) != {first.old, first.new} - {()}:
            raise RollbackError(
                Code.WRONG_TARGET,
                f"Its name no longer means {first.label}, so the statement was not run.",
                "Give the connection its earlier default schema again.",
            )
        for shift in self.inverse.shifts:
            now = self.engine.read(shift.old or shift.new)
            if shapes.differences(shift.before, now) or (now and shift.before and now.made != shift.before.made):
                raise RollbackError(
                    Code.SCHEMA_DRIFT,
                    f"Someone changed {shift.label} after the step was planned, so the statement was not run.",
                    "Undo the saga, and run it again from its beginning.",
                )

    def _begin(self) -> None:
        self.guard()
        self.journal.put(BEGUN)

    def _stage(self, ours: str) -> str:
        """Make the rows in the store first: in the table itself, they could not be told from a quick writer's."""
        engine, ddl, stage = self.engine, self.ddl, self.engine.in_store(f"{self.inverse.token}_stage")
        assert ddl.target is not None
        head = (ddl.tokens[0].start, ddl.target.end, f"{engine.staging_head()} {engine.sql(stage)}")
        engine.run([engine.drop(stage)])
        engine.session.progress("Making the new table's rows")
        with unheard(engine.session):
            engine.session.run_users(ddl.spliced([head, *ddl.without_grants, *ddl.without_retention]))
        engine.session.make_private(engine.sql(stage))
        rows = Rows.at(engine, stage)
        rows.remember(engine.in_store(ours), rows.names)
        return ddl.spliced([(ddl.query[0].start, ddl.query[-1].end, rows.select())] if ddl.query else [])

    def _prepare(self, shift: Shift) -> tuple[str, Rows | None, str]:
        """Returns the statement, the kept copy and its stamp. The last look is at whether that copy is still true.

        A query that reads the table which it replaces runs again if that has changed, or it would drop others' rows.
        """
        engine, text, before = self.engine, "", shift.before
        stages = shift.ours if self.ddl.action != "undrop" else None
        if not (shift.kept and before):
            return self._stage(stages) if stages else self.ddl.spliced([]), None, ""
        query = self.ddl.source.span(self.ddl.query).lower() if self.ddl.query else ""
        reads_itself = re.search(rf"(?<!\w){re.escape(shift.old[2].lower())}(?!\w)", query)
        for _ in range(COPIES):
            stamp = engine.stamp(shift.old)
            read = receipt(Rows.at(engine, shift.old), before) if reads_itself else None
            if reads_itself or not text:
                text = self._stage(stages) if stages else self.ddl.spliced([])
                stamp = stamp if reads_itself else engine.stamp(shift.old)
            engine.session.progress(f"Keeping a copy of {shift.label}")
            kept = keep(engine, shift.kept, shift.old, before)
            self._require_remakable(shift, before, shift.kept)
            live, expected = Rows.at(engine, shift.old), receipt(kept, before)
            self._require_unchanged()
            self._begin()
            if read in (None, expected) and receipt(live, before) == expected and engine.stamp(shift.old) == stamp:
                return text, kept, stamp
            self.journal.clear(BEGUN)
        raise RollbackError(
            Code.LOCKED,
            f"Others kept writing to {shift.label}, so no copy of it was complete. The statement was not run.",
            "Pause its writers for the migration.",
        )

    def _require_remakable(self, shift: Shift, before: Shape, kept: str) -> None:
        engine, why = self.engine, unbuildable(before) if shift.whole else ""
        if why and not engine.is_alike(engine.read(engine.in_store(kept), access=False), before):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"{shift.label} could not be made again from its copy: {why}. The statement was not run.",
                "Accept the statement by name to run it with no undo.",
            )

    def _was_late(self, shift: Shift, kept: Rows, stamp: str) -> bool:
        assert shift.before is not None
        if shift.whole:
            return self.engine.was_written(shift.old, stamp, kept.count())
        live = Rows.at(self.engine, shift.old)
        names = live.names if shift.before.size <= DIGESTED_ROWS else []
        return live.tally(names) != kept.tally(names)
