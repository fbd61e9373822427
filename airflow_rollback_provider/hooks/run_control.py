"""Looks at a DAG run and stops it, by the best way that is open to this process."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from airflow_rollback_provider.core.dag_runs import FINISHED, MISSING, ChildRun, RunSight, TaskSight
from airflow_rollback_provider.hooks.rest import RestRuns
from airflow_rollback_provider.hooks.runs import DatabaseRuns, TaskRuns, asking, database_session, find_run
from airflow_rollback_provider.service.sweeping import DELETED

_TASK_RUNNER = "airflow.sdk.execution_time.task_runner"
_INDEXED = re.compile(r"(.+)_\d+")
_NOT_BEGUN = {None, "scheduled", "queued", "upstream_failed", "removed"}


def supervisor() -> Any:
    """The line to Airflow that a task or a callback has. `None` in any other process."""
    return getattr(sys.modules.get(_TASK_RUNNER), "SUPERVISOR_COMMS", None)


def in_dag_test() -> bool:
    """`dag.test()` runs its tasks in the process that has Airflow's database."""
    return type(supervisor()).__name__ == "InProcessSupervisorComms"


class AirflowRuns:
    """Tasks and callbacks have the task API, which cannot stop a run. Commands and `dag.test()` have the database."""

    def __init__(self, is_ours: Callable[[], bool]) -> None:
        self._is_ours = is_ours

    @property
    def may_wait(self) -> bool:
        return supervisor() is None or _task() is not None

    def look(self, run: ChildRun) -> RunSight:
        if supervisor() is None:
            return DatabaseRuns(self._is_ours).look(run)
        if in_dag_test():
            return DatabaseRuns(lambda: True).look(run) if _exists(run) else RunSight(MISSING)
        return look_as_task(run)

    def stop(self, run: ChildRun) -> bool:
        if supervisor() is None or in_dag_test():
            DatabaseRuns(self._is_ours).fail(run)
            if in_dag_test():  # no scheduler would run its teardowns
                with database_session() as session:
                    find_run(session, run).set_state("failed")
            return True
        if run.api_conn_id:
            RestRuns(run.api_conn_id).fail(run)
        return bool(run.api_conn_id)


def look_as_task(run: ChildRun) -> RunSight:
    """A callback may ask only for the states of tasks, and takes the run's from those."""
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance as Api

    ti = _task()
    state = TaskRuns(ti).state(run.dag_id, run.run_id) if ti else None
    if state == DELETED:
        return RunSight(MISSING)
    with asking("Airflow's API server", "Check the API server, and try again."):
        states = _task_states(Api, run)
        # Airflow skips a running task when its run times out. From 3.2 on, its duration shows that.
        timed = None
        if ti and hasattr(Api, "get_task_breadcrumbs"):
            timed = {each["task_id"] for each in Api.get_task_breadcrumbs(run.dag_id, run.run_id) if each["duration"]}
    tasks = []
    for task_id, now in states:
        if now == "skipped":
            started = None if timed is None else task_id in timed
        else:
            started = now not in _NOT_BEGUN or task_id in (timed or ())
        tasks.append(TaskSight(task_id, now, started))
    if state is None:
        state = MISSING if not tasks else "failed" if all(task.state in FINISHED for task in tasks) else "running"
    return RunSight(state, tuple(tasks))


def _task_states(api: Any, run: ChildRun) -> list[tuple[str, str | None]]:
    """Airflow calls index 1 of `load` "load_1", as it would a task of that name, so `load` is asked for alone."""

    def ask(*task_ids: str) -> dict[str, str | None]:
        answer = api.get_task_states(run.dag_id, task_ids=list(task_ids) or None, run_ids=[run.run_id])
        return {name: getattr(state, "value", state) for name, state in answer.get(run.run_id, {}).items()}

    named = ask()
    stems = sorted({found[1] for name in named if (found := _INDEXED.fullmatch(name))})
    mapped = {name: (stem, state) for stem in stems for name, state in ask(stem).items() if name != stem}
    states = [*mapped.values(), *(item for item in named.items() if item[0] not in mapped)]
    if mapped and api.get_ti_count(run.dag_id, run_ids=[run.run_id]) > len(states):  # an index hides a task
        states += [(name, own[name]) for name in mapped if name in (own := ask(name))]
    return states


def _exists(run: ChildRun) -> bool:
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    return RuntimeTaskInstance.get_dr_count(run.dag_id, run_ids=[run.run_id]) > 0


def _task() -> Any:
    """`None` in a callback."""
    from airflow.sdk import get_current_context

    with suppress(RuntimeError):
        return get_current_context()["ti"]
    return None
