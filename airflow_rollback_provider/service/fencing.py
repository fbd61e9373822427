"""What keeps a saga from going on: a halt, or the saga that started its DAG run.

Both are judged under the ledger's lock, so there is no race.
"""

from __future__ import annotations

from airflow_rollback_provider.core.dag_runs import parent_of
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import NO_SAGA, Action, Draft, Event
from airflow_rollback_provider.core.halts import SWITCHES, require_unhalted, standing_halts
from airflow_rollback_provider.core.saga import SagaSpec, State
from airflow_rollback_provider.ledger.ledger import CrossGuard, Guard

_GOING_ON = {Action.SAGA_BEGUN, Action.SAGA_RESUMED, Action.STEP_INTENDED, Action.STEP_OPENED, Action.STEP_PREPARED}


def stopped_by(parent_id: str) -> Problem:
    return Problem(
        Code.RUN_FENCED.value,
        f"Saga {parent_id} started this DAG run, and has stopped it for its own undo.",
        f"To do the work again, run that saga again, or trigger a new run. See `airflow-rollback show {parent_id}`.",
    )


def fenced(spec: SagaSpec, draft: Draft, guard: Guard, location: str) -> Guard:
    """An entry with no guard of its own says what has happened, and is never refused."""
    commits = draft.action == Action.SAGA_SETTLED and draft.outcome == State.COMMITTED
    if not (commits or draft.action in _GOING_ON):
        return guard
    if draft.action != Action.SAGA_BEGUN:  # a halted saga begins, so that its refusal has a receipt
        guard = CrossGuard(
            NO_SAGA, SWITCHES, lambda events: require_unhalted(standing_halts(events), spec, draft.saga_id), guard
        )
    if (parent_id := parent_of(spec.origin)) is None:
        return guard
    key = f"{spec.origin.get('dag_id')}/{spec.origin['run_id']}"

    def require_open(events: list[Event]) -> None:
        if not events:
            raise RollbackError(
                Code.NO_SAGA,
                f"Saga {parent_id} started this DAG run, but is not in the ledger {location}, "
                "so it could not undo what the run does.",
                "Give the workers of both DAGs the same ledger, with [rollback] ledger_url.",
            )
        if any(event.action == Action.RUN_FENCED and event.resource == key for event in events):
            problem = stopped_by(parent_id)
            raise RollbackError(Code.RUN_FENCED, problem.message, problem.fix)

    return CrossGuard(parent_id, (Action.SAGA_BEGUN, Action.RUN_FENCED), require_open, guard)
