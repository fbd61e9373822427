"""What an undo would come to: the dry run, and the look at all of a step's batches before any is undone."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from airflow_rollback_provider.backends.rows.undo import conflict_problem
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.folding import folded, sum_outcomes, sum_plans
from airflow_rollback_provider.core.outcomes import TableOutcome, UndoOutcome, left_behind
from airflow_rollback_provider.core.plans import TablePlan
from airflow_rollback_provider.core.saga import Saga, State, StepState
from airflow_rollback_provider.effects.dag_run import run_of
from airflow_rollback_provider.service import run_judging
from airflow_rollback_provider.service.compensating import foresee_in_turn
from airflow_rollback_provider.service.journal import Journal
from airflow_rollback_provider.service.results import Result, StepReport
from airflow_rollback_provider.service.targets import Targets
from airflow_rollback_provider.service.undo_requests import (
    UndoOptions,
    batch_requests,
    lets_earlier_go,
    request_for,
    undo_problem,
)

_Outcomes = dict[tuple[str, str], UndoOutcome]
_Queues = dict[tuple[str, str], list[Saga]]


@dataclass(frozen=True)
class Foresight:
    journal: Journal
    targets: Targets

    def rehearse(self, sagas: Sequence[Saga], options: UndoOptions) -> list[Result]:
        """What undoing the sagas in this order would come to."""
        queues: _Queues = {}
        seen: set[str] = set()
        work = list(self._work(sagas, queues, seen))
        ids = list(seen)
        outcomes: _Outcomes = {}
        by_target = sorted(work, key=lambda item: item[1].target.id if item[1].target else "")
        for _, group in groupby(by_target, key=lambda item: item[1].target and item[1].target.id):
            items = list(group)
            found = self._on_one_target(items, options, ids)
            outcomes |= {(saga.id, step.name): outcome for (saga, step), outcome in zip(items, found, strict=False)}
        results: list[Result] = []
        for saga in sagas:
            blocked = any(not (result.would_be and result.would_be.undone) for result in results)
            results.append(self._sum(saga, outcomes, queues, options, blocked=blocked))
        return results

    def batches(self, saga: Saga, name: str, options: UndoOptions, ignoring: Collection[str] = ()) -> UndoOutcome:
        """Judge what is left of a batched step, each batch in a transaction of its own."""
        steps = [step for step in reversed(saga.live) if step.batch_of == name and step.plan and step.plan.rows]
        if not steps:
            return UndoOutcome(applied=True)
        requests = batch_requests(self.journal, saga, steps, options, ignoring)
        whole = sum_plans([request.plan for request in requests])
        outcomes = []
        for number, (step, request) in enumerate(zip(steps, requests, strict=True), 1):
            self.targets.progress(f"Looking for conflicts in batch {number:,} of {len(steps):,} of {name}")
            with self.targets.reopen(step) as backend:
                outcomes.append(backend.foresee(request, whole) or UndoOutcome(applied=True))
        total = sum_outcomes(outcomes)
        writes = any(table.removed or table.reverted or table.restored for table in total.tables)
        if total.conflicts and not (options.on_conflict == "skip" and writes):
            problem = conflict_problem(total, "rulings" if options.rulings else options.on_conflict)
            return replace(total, applied=False, problem=problem, remains=())
        others = [table for table in whole.written if whole.batch and table.label != whole.batch.table]
        notes = [f"{table.label} is compared only as each batch is undone." for table in others]
        tables = (*total.tables, *map(_as_planned, others))
        return UndoOutcome(True, tables, notes=(*total.notes, *notes), remains=left_behind(total.tables))

    def _work(self, sagas: Sequence[Saga], queues: _Queues, seen: set[str]) -> Iterator[tuple[Saga, StepState]]:
        """In the place of a step that started a DAG run come the steps of that run's sagas."""
        for saga in sagas:
            if saga.id in seen:
                continue
            seen.add(saga.id)
            for step in folded(saga).live[::-1]:
                if run := run_of(step):
                    queue = [child for child in run_judging.to_undo(self.journal, saga, run) if child.id not in seen]
                    queues[saga.id, step.name] = queue
                    yield from self._work(queue, queues, seen)
                else:
                    yield saga, step

    def _sum(
        self, saga: Saga, outcomes: _Outcomes, queues: _Queues, options: UndoOptions, *, blocked: bool = False
    ) -> Result:
        reports = []
        for step in folded(saga).live[::-1]:
            outcome = None if blocked else outcomes.get((saga.id, step.name))
            if not blocked and (run := run_of(step)):
                undos = []
                for child in queues[saga.id, step.name]:
                    undos.append((child, result := self._sum(child, outcomes, queues, options)))
                    if not run_judging.lets_go(result, options.on_conflict):
                        break
                outcome = run_judging.foreseen(self.journal, self.targets, saga, run, undos, options.on_conflict)
            status = "skipped" if outcome is None else "ran" if outcome.applied else "failed"
            reports.append(StepReport(step.name, step.plan, outcome and replace(outcome, redo=None), status))
            blocked = outcome is None or not lets_earlier_go(step, outcome, options)
        return _result(saga, tuple(reversed(reports)))

    def _on_one_target(
        self, items: list[tuple[Saga, StepState]], options: UndoOptions, ids: list[str]
    ) -> list[UndoOutcome]:
        """Batches share no transaction, so what comes after them is judged with them still in place."""
        outcomes: list[UndoOutcome] = []
        in_place: set[str] = set()
        for _, group in groupby(items, key=lambda item: item[1].batch_of and (item[0].id, item[1].name)):
            todo = list(group)
            while todo:
                try:
                    found = self._together(todo, options, ids, alone=bool(in_place))
                except RollbackError as error:
                    found = [UndoOutcome(applied=False, problem=error.problem)]
                done, todo = todo[: len(found)], todo[len(found) :]
                for (_, step), outcome in zip(done, found, strict=True):
                    outcomes.append(_excused(step, outcome, in_place))
                if outcomes[-1] is found[-1] and (todo or not lets_earlier_go(done[-1][1], found[-1], options)):
                    return outcomes
                in_place |= {label for _, step in done if step.plan for label in step.plan.labels}
        return outcomes

    def _together(
        self, items: list[tuple[Saga, StepState]], options: UndoOptions, ids: list[str], *, alone: bool
    ) -> list[UndoOutcome]:
        saga, first = items[0]
        if first.target is None:
            return foresee_in_turn(self.targets, [step for _, step in items], options.on_conflict)
        if first.batch_of:
            return [self.batches(saga, first.name, options, ids)]
        requests = [request_for(self.journal, saga, step, options, ids) for saga, step in items]
        with self.targets.reopen(first) as backend:
            return backend.rehearse([replace(request, unresolved=()) if alone else request for request in requests])


def _excused(step: StepState, outcome: UndoOutcome, in_place: set[str]) -> UndoOutcome:
    """A conflict may be only with a later change of ours, which the real undo takes back first."""
    in_the_way = outcome.conflicts or outcome.left or (outcome.problem and outcome.problem.code == Code.SCHEMA_DRIFT)
    if not in_the_way or step.plan is None or in_place.isdisjoint(step.plan.labels):
        return outcome
    note = (
        f"Whether {step.name} has conflicts cannot be told yet. A later change wrote the same table, "
        "and a dry run cannot take batches back."
    )
    return UndoOutcome(True, tuple(map(_as_planned, step.plan.written)), notes=(note,))


def _as_planned(table: TablePlan) -> TableOutcome:
    return TableOutcome(table.label, table.inserted, table.updated, table.deleted)


def _result(saga: Saga, reports: tuple[StepReport, ...]) -> Result:
    if not reports:
        would_be = saga.state
    elif all(report.undo and report.undo.complete for report in reports):
        remains = saga.remains or any(report.undo and report.undo.remains for report in reports)
        would_be = State.COMPENSATED if remains else State.ROLLED_BACK
    elif any(report.undo and report.undo.applied for report in reports):
        would_be = State.UNDO_INCOMPLETE
    else:
        would_be = saga.state
    return Result(saga.id, saga.state, undo_problem(reports), reports, would_be=would_be)
