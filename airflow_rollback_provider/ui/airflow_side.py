"""What the inbox asks of Airflow: runs of the undo DAG, which do its work, and answers to Airflow's own forms."""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_rollback_provider.core.approvals import Approval
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.ui.access import UNDO_DAG


@dataclass(frozen=True)
class Job:
    """A run of the undo DAG. `outcome` is what its task has reported, once it has."""

    id: str
    form: dict[str, Any]
    by: str | None
    state: str
    queued_at: datetime
    outcome: dict[str, Any] | None

    @property
    def ended(self) -> bool:
        return self.state in {"success", "failed"}


def start_job(form: dict[str, Any], user: str) -> str:
    from airflow.api.common.trigger_dag import trigger_dag
    from airflow.models.dag import DagModel
    from airflow.utils.types import DagRunTriggeredByType

    with create_session(scoped=False) as session:
        dag = session.get(DagModel, UNDO_DAG)
        if dag is None or dag.is_stale or dag.is_paused:
            add = f"Add a DAG file with: from airflow_rollback_provider.dags import {UNDO_DAG}"
            paused = dag is not None and not dag.is_stale
            raise RollbackError(
                Code.NO_AIRFLOW,
                f"The DAG {UNDO_DAG}, which does this on a worker, is {'paused' if paused else 'not there'}.",
                "Unpause it." if paused else add,
            )
        run_id = f"inbox__{datetime.now(UTC):%Y%m%dT%H%M%S}_{secrets.token_hex(4)}"
        how = {"triggered_by": DagRunTriggeredByType.UI, "triggering_user_name": user}
        trigger_dag(UNDO_DAG, run_id=run_id, conf=form, session=session, **how)  # type: ignore[arg-type]
    return run_id


def find_job(saga_id: str, job_id: str) -> Job | None:
    from airflow.models.dagrun import DagRun
    from airflow.models.taskinstance import TaskInstance
    from airflow.models.xcom import XComModel
    from airflow.sdk.execution_time.xcom import XCom

    with create_session(scoped=False) as session:
        run = session.scalar(select(DagRun).where(DagRun.dag_id == UNDO_DAG, DagRun.run_id == job_id))
        if run is None or (run.conf or {}).get("saga_id") != saga_id:
            return None
        task = session.scalar(select(TaskInstance.state).filter_by(dag_id=UNDO_DAG, run_id=job_id))
        pushed = session.scalar(select(XComModel).filter_by(dag_id=UNDO_DAG, run_id=job_id, key="outcome"))
        outcome: Any = XCom.deserialize_value(pushed) if pushed else None
        while isinstance(outcome, str):
            outcome = json.loads(outcome)
        states = [str(getattr(each, "value", each)) for each in (task, run.state)]
        state = next(
            (each for each in states if each in {"success", "failed"}), "running" if task == "running" else "queued"
        )
        return Job(
            job_id, dict(run.conf or {}), run.triggering_user_name, state, run.queued_at or run.run_after, outcome
        )


def answer_form(saga: Saga, approval: Approval, choice: str, values: dict[str, Any], user: Any) -> None:
    """Through Airflow's own route, which checks who is assigned and wakes the task."""
    from airflow.api_fastapi.core_api.datamodels.hitl import UpdateHITLDetailPayload
    from airflow.api_fastapi.core_api.routes.public.hitl import update_hitl_detail

    task = _asking_task(saga, approval)
    with create_session(scoped=False) as session:
        update_hitl_detail(
            dag_run_id=task.pop("run_id"),
            **task,
            update_hitl_detail_payload=UpdateHITLDetailPayload(chosen_options=[choice], params_input=values),
            user=user,
            session=session,
        )


def is_answered(saga: Saga, approval: Approval) -> bool:
    """Airflow has an answer, which the task has yet to take to the ledger."""
    from airflow.models.hitl import HITLDetail
    from airflow.models.taskinstance import TaskInstance

    query = select(TaskInstance.id).filter_by(**_asking_task(saga, approval))
    with create_session(scoped=False) as session:
        at = session.scalar(select(HITLDetail.responded_at).where(HITLDetail.ti_id == query.scalar_subquery()))
    return at is not None and at >= approval.since


def _asking_task(saga: Saga, approval: Approval) -> dict[str, Any]:
    task_id, _, index = approval.asker.partition("[")
    run = {name: saga.spec.origin.get(name) for name in ("dag_id", "run_id")}
    return run | {"task_id": task_id, "map_index": int(index.rstrip("]") or -1)}
