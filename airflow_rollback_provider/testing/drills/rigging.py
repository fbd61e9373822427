"""Changes a parsed DAG so that it fails after one step, waits for no retry and tells nobody."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from airflow.sdk.execution_time import supervisor
from airflow.sdk.execution_time.supervisor import run_task_in_process

from airflow_rollback_provider.notifications.courier import Courier
from airflow_rollback_provider.operators.adoption import specialize
from airflow_rollback_provider.operators.failures import AirflowFailException
from airflow_rollback_provider.operators.membership import is_step, saga_of, sagas_in
from airflow_rollback_provider.testing.drills.cast import Cast
from airflow_rollback_provider.testing.drills.orders import Account, Moment

_INJECTED = "The drill fails the run here."
_QUIET: dict[str, Any] = {
    "retries": 0,
    "email": None,
    **{f"on_{event}_callback": [] for event in ("execute", "success", "failure", "retry", "skipped")},
}


@contextmanager
def rigged(cast: Cast, step: str, account: Account, pause: Callable[[Moment], None]) -> Iterator[set[str]]:
    """Yields the tasks that are only to be marked successful. What happens in the run is noted in `account`."""
    dag, task = cast.dag, cast.dag.get_task(step)
    idle, rivals = dag.task_dict.keys() - cast.running(step), cast.rivals(step)
    account.not_run = tuple(sorted(idle & task.get_flat_relative_ids(upstream=True)))
    excused = {each.task_id for rival in rivals for each in saga_of(dag.get_task(rival))}
    excused |= {saga.settle.task_id for saga in sagas_in(dag)}  # it only repeats what went wrong

    def run_task(*, ti: Any, task: Any) -> Any:
        """On Airflow 3.1, `dag.test()` does not give a failure callback the error."""
        result = run_task_in_process(ti=ti, task=task)
        counts = (ti.task_id == step or not account.reached) and ti.task_id not in excused
        if counts and result.state == "failed" and str(error := result.error) != _INJECTED:
            ours = isinstance(error, AirflowFailException)
            account.failures.setdefault(ti.task_id, str(error) if ours else f"{type(error).__name__}: {error}")
        return result

    def reach() -> None:
        account.reached = True
        pause(Moment.STEP_IS_DONE)
        _fail()

    dag.on_success_callback = dag.on_failure_callback = dag.deadline = None
    dag.has_on_success_callback = dag.has_on_failure_callback = False
    for each in dag.tasks:
        (each.partial_kwargs if each.is_mapped else vars(each)).update(_QUIET)
        if each.task_id in idle and is_step(each):
            specialize(each, is_saga_step=False)  # or the saga would look for it in the ledger
        elif each.task_id in rivals:
            _surround(each, after=_fail)
    _surround(saga_of(task).begin, before=lambda: pause(Moment.SAGA_BEGINS))
    _surround(task, before=lambda: pause(Moment.STEP_BEGINS), after=reach)
    with patch.object(supervisor, "run_task_in_process", run_task), patch.object(Courier, "send"):
        yield set(idle)


def _fail() -> None:
    raise AirflowFailException(_INJECTED)


def _surround(task: Any, before: Callable[[], None] = lambda: None, after: Callable[[], None] = lambda: None) -> None:
    """By the end of its own `post_execute`, a step is in the ledger as finished and checked."""
    base = task.operator_class

    def pre_execute(self: Any, context: Any) -> None:
        before()
        base.pre_execute(self, context)

    def post_execute(self: Any, context: Any, result: Any = None) -> None:
        base.post_execute(self, context, result)
        after()

    specialize(task, pre_execute=pre_execute, post_execute=post_execute)
