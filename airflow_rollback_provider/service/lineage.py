"""Which sagas built on which."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from functools import cache

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.saga import Saga, TargetRef
from airflow_rollback_provider.service.family import descendants
from airflow_rollback_provider.service.horizon import Horizon
from airflow_rollback_provider.service.journal import Journal


def overlapping(
    journal: Journal, saga: Saga, target: TargetRef, plan: UndoPlan, after: int = 0
) -> Iterator[tuple[Saga, TablePlan]]:
    """Other sagas' writes, made after entry `after` and still in place, that may share rows with `plan`."""
    ids = journal.ledger.saga_ids(action=Action.STEP_APPLIED, resource=target.id, after=after, other_than=saga.id)
    return _sharing(map(journal.load, ids), target, plan, after)


def _sharing(others: Iterable[Saga], target: TargetRef, plan: UndoPlan, after: int) -> Iterator[tuple[Saga, TablePlan]]:
    dialect = backend_for(target.engine).dialect
    ours = {table.label: table for table in _footprint(plan)}
    disjoint = cache(sql.disjoint)
    for other in others:
        for step in other.live:
            if step.plan and step.target and step.target.id == target.id and step.order > after:
                for table in _footprint(step.plan, with_uses=True):
                    if table.label in ours and not disjoint(ours[table.label].where, table.where, dialect):
                        yield other, table


def _footprint(plan: UndoPlan, *, with_uses: bool = False) -> list[TablePlan]:
    """A migration's slice is all of each table, and each other object, that it touched."""
    written = {table.label: table for table in plan.written}
    objects = (*plan.schema.objects, *(plan.schema.uses if with_uses else ())) if plan.schema else ()
    return [written.get(label) or TablePlan("", "", label) for label in dict.fromkeys([*plan.labels, *objects])]


def built_on(journal: Journal, saga: Saga, *, transitive: bool = False) -> list[Saga]:
    """The later sagas that built on this one, or on those of the DAG runs that it started. Newest first."""
    found: dict[str, Saga] = {}
    queue = [saga, *descendants(journal, saga)]
    own = {each.id for each in queue}
    while queue:
        earlier = queue.pop()
        for target, plan, order in _first_writes(earlier):
            for other, _ in overlapping(journal, earlier, target, plan, order):
                if other.id not in own and other.id not in found:
                    found[other.id] = other
                    queue += [other, *descendants(journal, other)] if transitive else []
    return newest_first(found.values())


def built_on_within(journal: Journal, saga: Saga, horizon: Horizon) -> tuple[list[Saga], bool]:
    """Those of `built_on` that are within the horizon, and whether there may be more."""
    found: dict[str, Saga] = {}
    family, more = [saga, *descendants(journal, saga)], False
    own = {each.id for each in family}
    for target, plan, order in (write for each in family for write in _first_writes(each)):
        # The ledger's JSON escapes what is not ASCII, so it is searched for a plain stretch of each name.
        words = {["", *re.findall(r"[A-Za-z0-9_]+", table.label)][-1].lower() for table in _footprint(plan)}
        if words:
            span = (order, math.inf)
            others, beyond = horizon.later(journal.ledger, target.id, span, words, Action.STEP_PREPARED, own)
            found |= {other.id: other for other, _ in _sharing(others, target, plan, order)}
            more = more or beyond
    return newest_first(found.values()), more


def _first_writes(saga: Saga) -> Iterator[tuple[TargetRef, UndoPlan, int]]:
    """Whatever built on a later step with the same slices, such as a later batch, built on the first."""
    seen = set()
    for step in saga.live:
        if step.target and step.plan:
            slices = (step.target.id, *((table.label, table.where) for table in _footprint(step.plan)))
            if slices not in seen:
                seen.add(slices)
                yield step.target, step.plan, step.order


def newest_first(sagas: Iterable[Saga]) -> list[Saga]:
    return sorted(sagas, key=lambda other: other.live[-1].order, reverse=True)


def refuse_overlap(journal: Journal, saga: Saga, target: TargetRef, plan: UndoPlan) -> None:
    for other, table in overlapping(journal, saga, target, plan):
        if other.state.needs_person:
            raise RollbackError(
                Code.OVERLAP,
                f"This step would build on saga {other.id}, which is {other.state} and wrote to {table.label}.",
                f"Have {other.spec.owner} undo or keep that saga first: airflow-rollback show {other.id}",
            )
