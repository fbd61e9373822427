"""Keeps a tool from running where the undo could not make again what it will replace."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.backends.warehouse.errors import Again, Stopped
from airflow_rollback_provider.backends.warehouse.migrations import forward, shapes
from airflow_rollback_provider.backends.warehouse.migrations.engine import Definitions
from airflow_rollback_provider.backends.warehouse.migrations.shapes import UNREAD, Address
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Inverse, Shape, Shift

_MOST_NAMED = 10


def require_restorable(
    engine: Definitions, shifts: Sequence[Shift], replaces: Sequence[str] | None, token: str
) -> None:
    """With no `replaces`, any relation may be replaced, and none is sure to be."""
    _require_compiling(engine, shifts)
    replaced = None if replaces is None else set(map(engine.locate, replaces))
    samples: dict[tuple[Address, str], Shift] = {}
    for shift in shifts:
        if not shift.before or (replaced is not None and shift.old not in replaced):
            continue
        if owner := engine.foreign_owner(shift.before):
            raise RollbackError(
                Code.NO_PRIVILEGE,
                f"{shift.label} belongs to the role {owner}, so this role could not undo its rebuild.",
                "Give the connection the role that builds it, or one that has been granted that role.",
            )
        if replaced is not None:
            _require_no_loss(shift, shift.before)
        place = (shift.old[:2], shift.before.kind)
        if place not in samples or "grant" in map(shapes.sort_of, shift.before.facets):
            samples[place] = shift
    # A table and a view are tried in each schema, with a grant if any has one.
    for shift in samples.values():
        forward.require_room(engine, Inverse(shifts=(shift,), token=token))


def _require_no_loss(shift: Shift, shape: Shape) -> None:
    if shift.foregone:
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"The task would replace {shift.label}, so it was not run. {shift.foregone[0]}",
            "Consume and drop the stream first, or build the relation in a task that is marked with saga.irreversible.",
        )
    if UNREAD in shape.facets:
        raise RollbackError(
            Code.NO_PRIVILEGE,
            f"The task would replace {shift.label}, whose grants this role cannot all read and put back, so it was not "
            "run.",
            "Grant bigquery.tables.getIamPolicy on it, and move any grant with a condition to its dataset.",
        )


def _require_compiling(engine: Definitions, shifts: Sequence[Shift]) -> None:
    """Neither warehouse makes a view that does not compile, and the change that broke it is undone only later."""
    broken: dict[str, str] = {}
    for shift in shifts:
        try:
            if shift.before and shift.before.kind == "view":
                engine.compile_view(shift.old, shift.before)
        except RollbackError as error:
            if error.transient or isinstance(error, Again | Stopped):
                raise
            broken[shift.label] = error.message
    if broken:
        more = f" and {len(broken) - _MOST_NAMED} more" if len(broken) > _MOST_NAMED else ""
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"An undo could not make {commas(list(broken)[:_MOST_NAMED])}{more} again, since that does not compile "
            f"now. The task was not run. {next(iter(broken.values()))}",
            "Drop each such view first. If a migration breaks it, drop it there, ahead of the statement that does.",
        )
