"""The one plan of a step that rebuilt many relations, with its shifts in the order in which they are undone."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

from airflow_rollback_provider.backends.rows.comparison import shared_window
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.backends.warehouse.migrations import shapes
from airflow_rollback_provider.backends.warehouse.migrations.engine import Definitions
from airflow_rollback_provider.backends.warehouse.rebuilds.difference import Difference
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.migrations import Inverse, SchemaChange, SchemaPlan, Shape, Shift
from airflow_rollback_provider.core.plans import RestorePoint, UndoPlan
from airflow_rollback_provider.sql.staging import relations_read

MOST_TABLES = 50
MOST_COLUMNS = 500
"""Past either, one transaction could be more than BigQuery takes."""
Piece: TypeAlias = tuple[Shift, Shape | None, SchemaPlan]


def plan_of(found: Difference) -> UndoPlan:
    """Where only rows differ, and one transaction can put them back, it is the plan of any other window."""
    engine, window, pieces = found.engine, found.window, _in_order(found.engine, found.shifts)
    written = [table for table in found.tables if table.saved]
    too_many = len(written) > MOST_TABLES or sum(len(table.columns) for table in written) > MOST_COLUMNS
    piecewise = bool(pieces) or (len(written) > 1 and (found.alone or too_many))
    objections, notes = list(found.remains), []
    changed = dict.fromkeys([*(table.label for table in written), *(shift.label for shift, _, _ in pieces)])
    if changed and not window.sole_writer:
        objections.append(shared_window(list(changed)))
    if found.remade:
        notes.append(f"It replaced {commas(found.remade)}. For each, {engine.loses_in_a_rebuild}.")
    saved = {table.saved for table in written}
    kept = (*(shift.kept for shift in window.shifts if shift.kept), *(one for one in found.needed if one not in saved))
    return UndoPlan(
        tuple(found.tables),
        "window",
        began=window.began,
        schema=_together(pieces, found.prefix) if piecewise else None,
        remains=tuple(dict.fromkeys(found.remains)),
        objections=tuple(dict.fromkeys(objections)),
        kept=tuple(dict.fromkeys(kept)),
        notes=tuple(notes),
        restore_points=tuple(_revised(engine, point) for point in window.restore_points),
    )


def _together(pieces: Sequence[Piece], token: str) -> SchemaPlan:
    each = [words for _, _, words in pieces]
    inverse = Inverse(
        # The service lists the rows between the two, and they go first.
        finish=tuple(statement for one in each for statement in one.inverse.prepare),
        doomed=tuple(doomed for one in each for doomed in one.inverse.doomed),
        shifts=tuple(replace(shift, foreseen=()) for shift, _, _ in pieces),
        token=token,
        piecewise=True,
    )
    return SchemaPlan(
        changes=tuple(map(_change, pieces)),
        inverse=inverse,
        notes=tuple(note for one in each for note in one.notes),
        objects=tuple(label for one in each for label in one.objects),
        uses=tuple(dict.fromkeys(label for one in each for label in one.uses)),
        touched={label: rows for one in each for label, rows in one.touched.items()},
    )


def _change(piece: Piece) -> SchemaChange:
    shift, after, words = piece
    if shift.before and after and shift.before.kind != after.kind:
        return replace(words.changes[0], detail=f"by a {after.kind}")
    return words.changes[0]


def _in_order(engine: Definitions, pieces: Sequence[Piece]) -> list[Piece]:
    """A table goes before those that it refers to. A view is made after all that it reads."""

    def refers(one: Piece, other: Piece) -> bool:
        keys = [text for facet, text in (one[1].facets if one[1] else {}).items() if shapes.sort_of(facet) == "key"]
        return any(f"REFERENCES {engine.sql(other[0].new or other[0].old)} " in text for text in keys)

    schemas = [piece for piece in pieces if len(piece[0].new) == 2]
    views = [piece for piece in pieces if piece[0].before and piece[0].before.kind == "view"]
    rest = [piece for piece in pieces if piece not in schemas and piece not in views]
    reads = {shift.old: _reads(engine, shift) for shift, _, _ in views}
    return [
        *_sorted(rest, lambda one, other: refers(other, one)),
        *_sorted(views, lambda one, other: reads[one[0].old](other[0].old)),
        *schemas,
    ]


def _reads(engine: Definitions, view: Shift) -> Callable[[shapes.Address], bool]:
    """Where its old text cannot be read with certainty, it may read whatever it names."""
    text = view.before.facets["text"] if view.before else ""
    names = relations_read(f"CREATE VIEW v {text}", engine.session.dialect)
    try:
        if names is not None:
            return {engine.locate(name, 3, view.old[:2]) for name in names}.__contains__
    except RollbackError:
        pass
    return lambda address: bool(re.search(rf"(?<!\w){re.escape(address[2])}(?!\w)", text, re.I))


def _sorted(pieces: Sequence[Piece], follows: Callable[[Piece, Piece], bool]) -> list[Piece]:
    earlier = {
        i: {j for j, other in enumerate(pieces) if i != j and follows(one, other)} for i, one in enumerate(pieces)
    }
    while True:
        try:
            return [pieces[i] for i in TopologicalSorter(earlier).static_order()]
        except CycleError as cycle:
            first, second = cycle.args[1][:2]
            earlier[second].discard(first)


def _revised(engine: Definitions, point: RestorePoint) -> RestorePoint:
    try:
        return engine.session.revised(point)
    except RollbackError as error:
        if error.transient:
            raise
        return point
