"""What the undo of a DAG run takes in, what stands in its way, and what its sagas' undos add up to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from airflow_rollback_provider.core.dag_runs import ChildRun, RunControl, RunSight, parent_of
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.effects.dag_run import Tasks
from airflow_rollback_provider.service.family import ancestors, children, descendants, notes
from airflow_rollback_provider.service.journal import Journal
from airflow_rollback_provider.service.lineage import built_on
from airflow_rollback_provider.service.results import Result
from airflow_rollback_provider.service.targets import Targets


def control(targets: Targets) -> RunControl:
    if targets.runs is None:
        raise RollbackError(Code.NO_AIRFLOW, "This process cannot see Airflow's DAG runs.", "Use RollbackClient.")
    return targets.runs


def unfinished(saga: Saga) -> bool:
    return bool(saga.live or saga.in_doubt) or saga.state.unsettled


def to_undo(journal: Journal, parent: Saga, run: ChildRun) -> list[Saga]:
    """Newest first. A backfill's runs may have written in another order than their steps ended in."""
    found = {saga.id: saga for saga in children(journal, parent, run) if unfinished(saga)}
    for saga in list(found.values()):
        for later in built_on(journal, saga, transitive=True):
            line = [later, *ancestors(journal, later)]
            found |= {other.id: other for other in line if parent_of(other.spec.origin) == parent.id}
    return sorted(found.values(), key=lambda saga: saga.live[-1].order if saga.live else 0, reverse=True)


def cautions(journal: Journal, parent: Saga, sagas: Sequence[Saga]) -> Iterator[str]:
    """Why only a person may have these sagas of its runs undone."""
    root = [parent, *ancestors(journal, parent)][-1]
    ours = {root.id, *(saga.id for saga in sagas)}
    for child in sagas:
        for saga in (each for each in (child, *descendants(journal, child)) if each.live):
            yield from (f"{title(saga)}: {objection}" for objection in saga.objections)
            if saga.state is State.KEPT:
                yield f"{title(saga)} was kept by a person"
            if saga.spec.reapplies:
                yield f"{title(saga)} is a person's reapply of saga {saga.spec.reapplies}"
        for later in built_on(journal, child):
            if ours.isdisjoint(saga.id for saga in (later, *ancestors(journal, later))):
                yield f"the later saga {later.id} has built on {title(child)}"


def remains(journal: Journal, parent: Saga, run: ChildRun, sight: RunSight) -> tuple[str, ...]:
    endings = notes(parent, Action.RUN_ENDED, run)
    seen = [event.arguments["ran"] for event in (*endings, *notes(parent, Action.RUN_STOPPED, run))]
    started = bool(notes(parent, Action.RUN_STARTED, run))
    return tuple(Tasks(run, children(journal, parent, run)).remains(sight, seen, started=started, ended=bool(endings)))


def summed(run: ChildRun, undos: Sequence[tuple[Saga, Result]], more: Sequence[str], on_conflict: str) -> UndoOutcome:
    """`undos` are in the order in which they ran, or would."""
    steps = [step for _, result in undos for step in reversed(result.steps) if step.undo]
    tables = tuple(table for step in steps if step.undo for table in step.undo.tables)
    said = [*more, *(text for step in steps if step.undo for text in step.undo.notes)]
    for saga, result in undos:
        if result.undone and result.steps:
            verb = f"would be {result.would_be}" if result.would_be else f"is {result.state}"
            said.append(f"{title(saga).replace('s', 'S', 1)} {verb}.")
    outcome = UndoOutcome(True, tables, notes=tuple(dict.fromkeys(said)))
    stuck = [(saga, result, result.error) for saga, result in undos if result.error]
    if not stuck:
        return outcome
    saga, result, error = stuck[-1]
    # With `skip`, the code of a conflict would let the parent's earlier steps go.
    hides = on_conflict == "skip" and error.code == Code.CONFLICT and not lets_go(result, on_conflict)
    code = Code.SCHEMA_DRIFT.value if hides else error.code
    message = f"The {run} is not undone, because {title(saga)} is not. {error.message}"
    fix = f"{error.fix} `airflow-rollback show {saga.id}` has the details."
    return replace(outcome, applied=False, problem=Problem(code, message, fix))


def foreseen(
    journal: Journal,
    targets: Targets,
    parent: Saga,
    run: ChildRun,
    undos: Sequence[tuple[Saga, Result]],
    on_conflict: str,
) -> UndoOutcome:
    try:
        sight = control(targets).look(run)
    except RollbackError as error:
        return UndoOutcome(applied=False, problem=error.problem)
    said = [f"Take care: {text}." for text in cautions(journal, parent, [saga for saga, _ in undos])]
    if sight.going:
        said.append(f"The {run} is {sight.state}, and would be stopped first. Until then it may do more.")
    outcome = summed(run, undos, said, on_conflict)
    unjudged = next((saga for saga, result in undos if saga.in_doubt or (result.steps and not result.undone)), None)
    if unjudged and not outcome.problem:
        outcome = replace(outcome, notes=(*outcome.notes, f"The undo of {title(unjudged)} cannot be foreseen yet."))
    nested = (text for _, result in undos for step in result.steps if step.undo for text in step.undo.remains)
    known = remains(journal, parent, run, sight)
    return replace(outcome, remains=(*known, *(text for text in nested if not any(text in each for each in known))))


def lets_go(result: Result, on_conflict: str) -> bool:
    """Whether the sagas before this one are undone too. Their rows were saved for a schema that a migration hides."""
    if result.error is None:
        return True
    left = (step.plan for step in result.steps if not (step.undo and step.undo.complete))
    return on_conflict == "skip" and result.error.code == Code.CONFLICT and not any(p and p.schema for p in left)


def title(saga: Saga) -> str:
    name = "/".join(filter(None, [saga.spec.origin.get("dag_id"), saga.spec.name]))
    return f"saga {saga.id} ({name})"
