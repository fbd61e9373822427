"""A step's batches, summed up into one step for people and checks to read. No undo can be run from the sums."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.outcomes import TableOutcome, UndoOutcome, left_behind
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.saga import Saga, StepState

T = TypeVar("T", TablePlan, TableOutcome)

_WRITES = ("inserted", "updated", "deleted")
_UNDOS = ("removed", "reverted", "restored", "already", "merged", "overwritten", "left")


def folded(saga: Saga) -> Saga:
    """A batch that is in doubt stays a step of its own."""
    groups: dict[str, list[StepState]] = defaultdict(list)
    for step in saga.steps.values():
        if step.batch_of and step.replaced_by:
            continue
        groups[step.name if step.in_doubt and step.name != step.batch_of else step.batch_of or step.name].append(step)
    return replace(saga, steps={name: _step(name, own) if own[0].batch_of else own[0] for name, own in groups.items()})


def sum_plans(plans: Sequence[UndoPlan]) -> UndoPlan:
    def table(parts: list[TablePlan]) -> TablePlan:
        first = next((part for part in parts if part.saved), parts[0])
        return replace(
            first,
            where=first.where if all(part.where == first.where for part in parts) else None,
            changed=tuple(dict.fromkeys(name for part in parts for name in part.changed)),
            **_totals(parts, _WRITES),
        )

    return replace(plans[-1], tables=tuple(map(table, _by_label(one for plan in plans for one in plan.tables))))


def sum_outcomes(outcomes: Sequence[UndoOutcome]) -> UndoOutcome:
    def table(parts: list[TableOutcome]) -> TableOutcome:
        conflicts = sum((Counter(part.conflicts) for part in parts), Counter[str]())
        return TableOutcome(parts[0].label, conflicts=dict(sorted(conflicts.items())), **_totals(parts, _UNDOS))

    problems = [outcome.problem for outcome in outcomes if outcome.problem]
    applied = [outcome for outcome in outcomes if outcome.applied]
    others = (text for outcome in applied for text in outcome.remains if text not in left_behind(outcome.tables))
    left = left_behind(map(table, _by_label(one for outcome in applied for one in outcome.tables)))
    return UndoOutcome(
        applied=any(outcome.applied for outcome in outcomes) and not problems,
        tables=tuple(map(table, _by_label(one for outcome in outcomes for one in outcome.tables))),
        problem=min(problems, key=lambda problem: problem.code == Code.CONFLICT, default=None),
        notes=tuple(dict.fromkeys(note for outcome in outcomes for note in outcome.notes)),
        by_hand=any(outcome.by_hand for outcome in outcomes),
        remains=(*dict.fromkeys(others), *left),
    )


def _step(name: str, parts: list[StepState]) -> StepState:
    last = next((part for part in parts if part.name == name), parts[-1])
    applied = sorted((part for part in parts if part.plan and not part.only_marks_ranges), key=lambda part: part.order)
    whole = replace(
        last,
        name=name,
        checks=tuple(result for part in parts for result in part.checks),
        error=next((part.error for part in parts if part.error), None),
    )
    if not applied or last.in_doubt:
        return whole
    whole.plan, whole.order = sum_plans([part.plan for part in applied if part.plan]), applied[-1].order
    whole.finished = last.finished
    if undos := [part.undos[-1][1] for part in applied if part.undos]:
        further = (text for part in applied if part.undos for text in part.lasting[len(part.undos[-1][1].remains) :])
        whole.lasting = (*sum_outcomes(undos).remains, *further)
    statuses = {part.undo_status for part in applied}
    whole.undo_status = next((status for status in ("failed", "ran", "skipped") if status in statuses), None)
    whole.last_undo, whole.undos = _last_undo(name, applied), []
    if whole.last_undo and (seqs := [seq for part in applied for seq, _ in part.undos]):
        whole.undos = [(max(seqs), whole.last_undo)]
        whole.undo_status = "failed" if whole.last_undo.problem else "ran"
    return whole


def _last_undo(name: str, parts: list[StepState]) -> UndoOutcome | None:
    outcomes = [part.last_undo for part in parts if part.last_undo]
    if not outcomes:
        return None
    total, undone = sum_outcomes(outcomes), sum(part.undone for part in parts)
    if undone == len(parts) or not any(part.undos and part.plan and part.plan.rows for part in parts):
        return replace(total, applied=undone == len(parts))
    problem = total.problem
    if len(outcomes) == len(parts) and (problem is None or problem.code == Code.CONFLICT):
        return replace(total, applied=True, problem=None)  # conflicts were skipped
    note = f"{undone:,} of the {len(parts):,} batches of {name} are undone."
    if problem:
        message = re.sub(r"(?<=[Nn]othing) (?=was changed)", " more ", problem.message)
        return replace(total, problem=replace(problem, message=f"{message} {note}"))
    return replace(total, applied=False, notes=(*total.notes, note))


def _by_label(tables: Iterable[T]) -> Iterable[list[T]]:
    groups: dict[str, list[T]] = defaultdict(list)
    for table in tables:
        groups[table.label].append(table)
    return groups.values()


def _totals(parts: Sequence[T], names: Sequence[str]) -> dict[str, Any]:
    return {name: sum(getattr(part, name) for part in parts) for name in names}
