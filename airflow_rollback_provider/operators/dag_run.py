"""Another DAG's run as a step."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseOperator

from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.dag_runs import ChildRun
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outside import Report
from airflow_rollback_provider.core.plans import Effect
from airflow_rollback_provider.effects.dag_run import effect_of
from airflow_rollback_provider.operators.adoption import adopt
from airflow_rollback_provider.operators.failures import as_task
from airflow_rollback_provider.operators.membership import bad_dag, saga_of
from airflow_rollback_provider.operators.outside import OutsidePerformance, OutsideRole
from airflow_rollback_provider.operators.rendering import Renderer, as_tuple
from airflow_rollback_provider.operators.step_run import StepRun

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_rollback_provider.operators.dag_run_start import Launch
    from airflow_rollback_provider.service.outside import Turn


class _RunPerformance(OutsidePerformance):
    def _leave(self, turn: Turn, error: BaseException) -> None:
        if failure := vars(self.task).get("_failure"):
            turn.report = Report(failure=failure)
        super()._leave(turn, error)


@dataclass(frozen=True)
class _RunRole(OutsideRole):
    performance = _RunPerformance

    def undo_text(self) -> str:
        return "The run is stopped, and its sagas are rolled back. What it did outside them remains."

    def work(self, step: StepRun, renderer: Renderer) -> Callable[[str], Effect]:
        from airflow_rollback_provider.operators.dag_run_start import Launch

        launch = Launch(step)
        run = launch.plan()
        vars(step.task)["_launch"] = launch, run
        return lambda _: effect_of(run)


class SagaDagRunOperator(BaseOperator):
    """Starts a run of another DAG, and waits for it. The undo stops that run, and rolls back its sagas.

    :param logical_date: a date or a time, `"now"`, or `None` for a run that has none.
    :param read_only: tasks or groups of that DAG, outside its sagas, that write nothing; `True` for all.
    :param api_conn_id: a connection to Airflow's REST API, through which a worker can mark the run failed.
    :param stop_timeout: seconds for which the undo waits until the run cannot write any more.
    :param skip_when_already_exists: skip, and not fail, if someone else's run has the logical date.
    :param deferrable: wait in the triggerer. Otherwise the task keeps its worker.
    """

    is_saga_step: ClassVar[bool] = True
    template_fields: Sequence[str] = ("trigger_dag_id", "logical_date", "conf", "note", "api_conn_id")
    template_fields_renderers: ClassVar[dict[str, str]] = {"conf": "py"}
    ui_color = "#ffefeb"

    def __init__(
        self,
        *,
        trigger_dag_id: str,
        logical_date: str | datetime | None = "now",
        conf: dict[str, Any] | str | None = None,
        note: str | None = None,
        poke_interval: float = 10,
        deferrable: bool = True,
        skip_when_already_exists: bool = False,
        fail_when_dag_is_paused: bool = True,
        read_only: Sequence[str] | str | bool = (),
        api_conn_id: str | None = None,
        stop_timeout: float = 300,
        checks: Sequence[Check] | Check = (),
        pre_checks: Sequence[Check] | Check = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.trigger_dag_id = trigger_dag_id
        self.logical_date = logical_date
        self.conf = conf
        self.note = note
        self.poke_interval = _seconds("poke_interval", poke_interval, least=0.1)
        self.deferrable = deferrable
        self.skip_when_already_exists = skip_when_already_exists
        self.fail_when_dag_is_paused = fail_when_dag_is_paused
        self.read_only: tuple[str, ...] = ("*",) if read_only is True else as_tuple(read_only or ())
        self.api_conn_id = api_conn_id
        self.stop_timeout = _seconds("stop_timeout", stop_timeout, least=0)
        if not all(isinstance(name, str) and name for name in self.read_only):
            raise bad_dag(
                f"The read_only of {self.task_id} is not a list of ids.", "Name tasks or groups, or give True."
            )
        if self.get_dag() is not None:
            saga_of(self)
            if isinstance(trigger_dag_id, str) and trigger_dag_id == self.dag_id:
                raise bad_dag(f"{self.task_id} would start its own DAG, without end.", "Move the work to another DAG.")
        adopt(self, _RunRole(checks=checks, pre_checks=pre_checks))

    def execute(self, context: Context) -> str:
        began = datetime.now(UTC)
        deadline = self.execution_timeout and began + self.execution_timeout
        return self._follow(context, deadline.isoformat() if deadline else None, start=True)

    def execute_complete(self, context: Context, event: Any = None, deadline: str | None = None) -> str:
        return self._follow(context, deadline, start=False)

    def _follow(self, context: Context, deadline: str | None, *, start: bool) -> str:
        launch: Launch
        run: ChildRun
        launch, run = vars(self)["_launch"]

        def follow() -> None:
            try:
                if start:
                    launch.start(run)
                    context["ti"].xcom_push(key="trigger_run_id", value=run.run_id)
                while (sight := launch.look(run)).going:
                    launch.require_wanted()
                    self._wait(run, deadline)
                launch.conclude(run, sight)
            except RollbackError as error:
                vars(self)["_failure"] = f"{error.message} {error.fix}"
                raise

        as_task(follow)
        return run.run_id

    def _wait(self, run: ChildRun, deadline: str | None) -> None:
        from airflow_rollback_provider.operators.dag_run_trigger import RunEndedTrigger

        if not self.deferrable:
            time.sleep(self.poke_interval)
            return
        # Airflow counts `execution_timeout` only while a worker has the task.
        left = max(datetime.fromisoformat(deadline) - datetime.now(UTC), timedelta(seconds=1)) if deadline else None
        trigger = RunEndedTrigger(run.dag_id, run.run_id, self.poke_interval)
        self.defer(trigger=trigger, method_name="execute_complete", kwargs={"deadline": deadline}, timeout=left)


def _seconds(name: str, given: Any, least: float) -> float:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if not isinstance(seconds, int | float) or not least <= seconds < float("inf"):
        raise RollbackError(Code.BAD_ARGUMENT, f"{name} cannot be {given!r}.", f"Give seconds, {least:g} or more.")
    return seconds
