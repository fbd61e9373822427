"""Skips the undo tasks that have nothing to do, so that none takes a turn on a worker only to find that out.

Unlike `SkipMixin`, it leaves no XCom by which Airflow would skip them again once they are cleared.
"""

from __future__ import annotations

import logging
from itertools import takewhile
from typing import TYPE_CHECKING

from airflow_rollback_provider.core.step_names import task_id_of

if TYPE_CHECKING:
    from airflow_rollback_provider.core.saga import Saga
    from airflow_rollback_provider.operators.saga_run import SagaRun

log = logging.getLogger(__name__)


def skip_idle_undos(run: SagaRun, saga: Saga, after: str | None = None) -> None:
    """From the first undo task, or the one that follows `after`, up to one whose step may need it.

    A skip beyond that one would let the tasks behind it, and `settle`, start while it works.
    """
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import SkipDownstreamTasks

    if saga.active:
        return
    undos = run.group.wiring.undos
    following = undos[[undo.task_id for undo in undos].index(after) + 1 :] if after else undos
    started = set() if saga.accepted else {task_id_of(name) for name in saga.steps}
    if not (idle := list(takewhile(lambda undo: undo.step_id not in started, following))):
        return
    try:
        # Airflow 3.1 would also overwrite the state of a task that is running or has ended.
        if waiting := [task_id for task_id, state in run.states_of(idle).items() if state is None]:
            task_runner.SUPERVISOR_COMMS.send(SkipDownstreamTasks(tasks=[*waiting]))
            log.info("Skipped, with nothing to undo: %s.", ", ".join(sorted(waiting)))
    except Exception as error:
        log.warning("The undo tasks that have nothing to do will run in turn: %s", error)
