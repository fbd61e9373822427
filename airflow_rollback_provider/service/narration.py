"""What a saga's steps and their undos did, as lines of an escalation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.outcomes import REASONS, Reason, UndoOutcome
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.saga import Saga, State, StepState
from airflow_rollback_provider.service import second_line


def writes(saga: Saga) -> Iterator[str]:
    for step in saga.steps.values():
        plan = _plan(step)
        if effect := plan.effect if plan else step.opening and step.opening.effect:
            kind = f"irreversible: {effect.reason}" if effect.reason else f"{effect.title}{_fate(step)}"
            yield f"Step: {step.name}, {kind}"
        if plan is None:
            rows = "rows may have changed (in doubt)" if step.open else "no rows changed"
            change = step.request.get("change", {})
            for wanted in filter(None, [change.get("into"), *change.get("writes", ())]):
                yield f"Table: {wanted['table']}, {_slice(wanted['where'])}: {rows}"
            continue
        rebuilt = plan.schema if plan.attribution == "window" else None
        shown = plan.written or (() if rebuilt and plan.labels else plan.tables[:1])
        for table in shown:
            yield f"Table: {table.label}, {_slice(table.where)}: {_counts([table])}{_fate(step)}"
        listed = {table.label for table in shown}
        for label in (label for label in plan.labels if label not in listed):
            if rebuilt and not any(f"{change.name}.".startswith(f"{label}.") for change in rebuilt.changes):
                yield f"Table: {label}: no rows or columns changed"
            else:
                yield f"Table: {label}: its definition changed{_fate(step)}"


def schema_changes(saga: Saga) -> Iterator[str]:
    for step in saga.steps.values():
        plan = _plan(step)
        for change in plan.schema.changes if plan and plan.schema else ():
            detail = f": {change.detail}" if change.detail else ""
            yield f"{change.action} {change.kind} {change.name}{detail}{_fate(step)}"


def notes(saga: Saga) -> Iterator[str]:
    for step in saga.steps.values():
        if plan := _plan(step):
            yield from (f"{step.name}: {note}" for note in plan.notes)
            if plan.estimated_bytes is not None:
                yield f"{step.name}: {second_line.estimate(plan.estimated_bytes)}."


def jobs(saga: Saga) -> Iterator[str]:
    for step in saga.steps.values():
        if step.jobs:
            yield f"{step.name}: {second_line.job_list(step.jobs)}"
        if step.last_undo and step.last_undo.jobs:
            yield f"undo of {step.name}: {second_line.job_list(step.last_undo.jobs)}"


def _plan(step: StepState) -> UndoPlan | None:
    return step.plan or next((plan for _, plan in reversed(step.prepared.values())), None)


def _fate(step: StepState) -> str:
    if step.undone and step.plan and step.plan.calls_back and step.remains:
        return " (undone as far as it can be)" if step.plan.built_in else " (its undo ran, unconfirmed)"
    return " (in doubt)" if step.in_doubt else " (undone)" if step.undone else " (partly undone)" * bool(step.undos)


def _slice(where: str | None) -> str:
    return f"where {where if len(where) <= 300 else where[:297] + '...'}" if where else "the whole table"


def _counts(tables: Iterable[TablePlan]) -> str:
    plans = list(tables)
    kinds = ("inserted", "updated", "deleted")
    return "rows: " + ", ".join(f"{sum(getattr(plan, kind) for plan in plans):,} {kind}" for kind in kinds)


def attempts(saga: Saga) -> Iterator[str]:
    """Of a remediation."""
    for event in saga.events:
        if event.action == Action.PLAYBOOK_TRIED:
            tried, why = event.arguments["saga_id"], event.arguments["why"]
            yield f"{event.resource}: {f'saga {tried} is ' if tried else ''}{event.outcome}" + (
                f". {why}" if why else ""
            )


def actions(saga: Saga) -> Iterator[str]:
    for step in saga.steps.values():
        yield f"{step.name}: {_step_action(step)}" + (
            f"; tried again as {step.replaced_by}" if step.replaced_by else ""
        )
    for name in saga.spec.origin.get("steps", ()):
        if not any(known == name or known.startswith((f"{name}[", f"{name}#")) for known in saga.steps):
            yield f"{name}: changed nothing in this saga"
    if saga.checks:
        yield f"the group's checks: {'failed' if any(result.blocks for result in saga.checks) else 'passed'}"
    for step in reversed(saga.applied):
        yield f"undo of {step.name}: {_undo_action(saga, step)}"


def _step_action(step: StepState) -> str:
    if step.idle:
        return "only read, and needs no undo"
    if step.open:
        return "waits for work elsewhere" if step.parked else "started, and is still running or was cut off"
    if step.plan and step.plan.effect and not step.finished:
        return "was cut off, and may have taken effect" if step.outcome_unknown else "failed, and may have taken effect"
    if step.plan and step.plan.batch and not step.finished:
        return f"committed some of its batches ({_counts(step.plan.tables)})" + (
            f": {step.error}" if step.error else ""
        )
    if step.plan and not step.finished:
        return f"started outside a transaction, and did not finish{f': {step.error}' if step.error else ''}"
    if step.plan:
        failed = sum(result.blocks for result in step.checks)
        verdict = f"; {failed} of {len(step.checks)} checks failed" if failed else ""
        verdict = verdict or ("; its checks did not run" if not step.checked else "; checks passed" * bool(step.checks))
        schema = f"schema changes: {len(step.plan.schema.changes):,}; " if step.plan.schema else ""
        whose = "; by any writer while it ran" if step.plan.attribution == "window" else ""
        whose += f"; in {step.plan.batch.count:,} batches" if step.plan.batch else ""
        what = "" if step.plan.effect else f" ({schema}{_counts(step.plan.tables)}{whose})"
        return f"ran{what}{verdict}" + (f"; {step.error.message}" if step.error else "")
    if step.withdrawn:
        return "ran, failed its checks, and was taken back before anyone could see its rows"
    if step.in_doubt:
        return "reached its commit, and the outcome is not known"
    return f"failed, and changed nothing: {step.error}" if step.error else "started, and changed nothing"


def _undo_action(saga: Saga, step: StepState) -> str:
    outcome, effect = step.last_undo, step.plan.effect if step.plan else None
    if effect and effect.reason:
        return "there is none, and its effect remains"
    if step.undo_status == "skipped":
        return "skipped, because the undo of a later step did not finish"
    if outcome is None:
        return "skipped, because the saga is held for its owner" if saga.state is State.HELD else "not run"
    if outcome.by_hand:
        return "ran by hand"
    if effect:
        confirmed = "not confirmed, since it has no confirm function" if step.remains else "confirmed"
        confirmed = "some of its effects remain" if effect.kind and step.remains else confirmed
        ran = "ran" if effect.kind else "its function ran"
        ending = f"{ran}; {confirmed}." if outcome.applied else f"failed: {outcome.problem}"
        return " ".join([ending, *(note for note in outcome.notes if note not in ending)])
    if not outcome.applied and step.undos and step.batch_of:
        return " ".join(["did not finish.", *outcome.notes, _conflicts(outcome) or str(outcome.problem or "")])
    if not outcome.applied:
        return f"failed, and changed nothing: {_conflicts(outcome) or outcome.problem}"
    kinds = ("removed", "reverted", "restored")
    done = ", ".join(f"{sum(getattr(table, kind) for table in outcome.tables):,} {kind}" for kind in kinds)
    schema = step.plan.schema if step.plan else None
    if schema and schema.remains and step.plan and step.plan.empty:
        return "there is none, and its effect remains"
    reversed_ = f"schema changes: {len(schema.changes):,} reversed; " if schema else ""
    return f"ran ({reversed_}rows: {done}); {_conflicts(outcome) or 'confirmed'}"


def _conflicts(outcome: UndoOutcome) -> str:
    return "; ".join(
        f"{rows:,} in conflict in {table.label} ({REASONS[Reason(reason)]})"
        for table in outcome.tables
        for reason, rows in table.conflicts.items()
        if rows
    )


def standing(step: StepState) -> str:
    if step.idle:
        return "it only read, and needs no undo"
    if step.open:
        return "waiting for work elsewhere" if step.parked else "still running, or cut off"
    if step.in_doubt:
        return "not known to have committed"
    if step.plan is None:
        return "withdrawn before it committed" if step.withdrawn else "not applied"
    if effect := step.plan.effect:
        ran = "ran" if step.finished else "did not finish, and may have taken effect"
        if effect.reason:
            return f"irreversible; it {ran}"
        partly = "undone as far as it can be" if effect.kind else "its undo ran, unconfirmed"
        undone = partly if step.remains else "undone, and confirmed"
        return f"{effect.title}; {undone if step.undone else f'it {ran}'}"
    if step.undone:
        again = f", and tried again as {step.replaced_by}" if step.replaced_by else ""
        return ("undone as far as it can be" if step.remains else "undone") + again
    if step.plan.batch and not step.undos:
        return f"in place: {'all' if step.finished else 'some'} of its {step.plan.batch.count:,} batches"
    if not step.finished and not step.plan.batch:
        return "started outside a transaction, and not finished" + " (window attribution)" * (
            step.plan.attribution == "window"
        )
    return "partly undone" if step.undos else f"in place ({step.plan.attribution} attribution)"


def statements(change: dict[str, Any]) -> str:
    if "select" in change:
        return f"-- {change['mode']} into {change['into']['table']}\n{change['select']}"
    sql = change.get("sql", "")
    return sql if isinstance(sql, str) else ";\n".join(sql)


def span(seconds: float) -> str:
    size, unit = next(
        pair for pair in ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s")) if seconds >= pair[0] or pair[0] == 1
    )
    return f"{seconds / size:.1f} {unit}"
