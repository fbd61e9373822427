"""A dry run of undos. Each is judged against the tables as those before it would leave them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.backends.warehouse.undo import Undo
from airflow_rollback_provider.backends.warehouse.writing import as_if_written
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outcomes import TableOutcome, UndoOutcome


def rehearse(
    session: Warehouse, requests: Sequence[UndoRequest], migration: Callable[[UndoRequest], UndoOutcome]
) -> list[UndoOutcome]:
    outcomes: list[UndoOutcome] = []
    tables: dict[str, WarehouseTable] = {}
    settled: set[str | None] = set()
    unseen: set[str] = set()
    written: set[str] = set()
    for number, request in enumerate(requests, 1):
        plan = request.plan
        request = replace(request, unresolved=tuple(one for one in request.unresolved if one.saved not in settled))
        try:
            outcome = migration(request) if plan.schema else _rows(session, request, tables, number < len(requests))
        except RollbackError as error:
            outcome = UndoOutcome(applied=False, problem=error.problem)
        in_the_way = outcome.conflicts or (outcome.problem and outcome.problem.code == Code.SCHEMA_DRIFT)
        if in_the_way and (written if plan.schema else unseen).intersection(plan.labels):
            outcome = _untold(request)
            unseen.update(plan.labels)
        outcomes.append(outcome)
        if not outcome.lets_earlier_go(request.on_conflict):
            break
        written.update(plan.labels)
        unseen.update(plan.labels if plan.schema else ())
        settled.update(table.saved for table in plan.written if outcome.complete)
    return outcomes


def _rows(session: Warehouse, request: UndoRequest, tables: dict[str, WarehouseTable], more: bool) -> UndoOutcome:
    undo = Undo(session, request, tables)
    undo.verify_saved_rows()
    outcome = undo.judge()
    if outcome.applied and more:
        tables |= {one.plan.label: as_if_written(session.spell, one) for one in undo.patches() if one.plan.saved}
    return outcome


def _untold(request: UndoRequest) -> UndoOutcome:
    """The conflict may be only with a later change of ours, which the real undo takes back first."""
    note = (
        f"Whether {', '.join(request.plan.labels)} has conflicts here cannot be told yet. A later step changed it too, "
        "and on a warehouse a dry run cannot take a migration back."
    )
    tables = (TableOutcome(one.label, one.inserted, one.updated, one.deleted) for one in request.plan.written)
    return UndoOutcome(True, tuple(tables), notes=(note,))
