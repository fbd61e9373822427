"""The failure callback that hands a saga's owner its undo."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk import DAG, BaseNotifier

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.operators.rendering import as_tuple
from airflow_rollback_provider.operators.saga_run import GroupRun

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_rollback_provider.task_group import SagaTaskGroup

log = logging.getLogger(__name__)


def notifiers_in(notify: Any) -> list[Any]:
    """Notifiers and callables as a flat list, each once."""
    if notify is None:
        return []
    if isinstance(notify, EscalateWithUndo):
        return list(notify.notifiers)
    if isinstance(notify, list | tuple):
        return list({id(found): found for each in notify for found in notifiers_in(each)}.values())
    if isinstance(notify, type) or not callable(notify):
        raise RollbackError(
            Code.BAD_ARGUMENT,
            f"notify holds a {type(notify).__name__}, which is not a notifier.",
            'Give notifiers, such as SmtpNotifier(to="dana@example.com"), or functions that take the context.',
        )
    return [notify]


def on_dag(dag: DAG) -> list[EscalateWithUndo]:
    return [each for each in as_tuple(dag.on_failure_callback) if isinstance(each, EscalateWithUndo)]


class EscalateWithUndo(BaseNotifier):
    """Settles the sagas of a failed run, and tells each one's owner once on each route.

    A `SagaTaskGroup` installs it on `settle`. As a DAG's `on_failure_callback` it also covers `dagrun_timeout`.

    :param notify: notifiers or callables, in addition to each group's own.
    """

    def __init__(self, notify: Any = None) -> None:
        super().__init__()
        self.notifiers: Sequence[Any] = notifiers_in(notify)
        self._dags: dict[str, Callable[[], DAG]] = {}

    def watch(self, dag: DAG) -> None:
        """`dag.test()` gives a DAG's callback only the serialized DAG, which has no notifiers."""
        self._dags[dag.dag_id] = lambda: dag  # a function, which a deep copy of default_args does not follow

    def __call__(self, *args: Any) -> None:
        self.notify(args[0])

    def notify(self, context: Context) -> None:
        dag = context["dag"]
        if not isinstance(dag, DAG) and dag.dag_id in self._dags:
            dag = self._dags[dag.dag_id]()
        for kind in ("is_saga", "is_remediation"):
            for group in dag.task_group_dict.values():
                if getattr(group, kind, False):
                    self._escalate(cast("SagaTaskGroup", group), {**context, "dag": dag})

    def _escalate(self, group: SagaTaskGroup, context: Mapping[str, Any]) -> None:
        # Only a DAG's callback has a reason. After any other task, the group's teardowns are still to come.
        if "reason" not in context and context["ti"].task_id != group.settle.task_id:
            return
        run = GroupRun(group, context)
        try:
            saga = run.latest()
            if saga is None and (saga_id := _begun_elsewhere(run)):
                raise RollbackError(
                    Code.NO_SAGA,
                    f"{group.begin.task_id} began saga {saga_id}, but the ledger here, {run.client.ledger.location}, "
                    "does not have it.",
                    "Give every worker and the DAG processor the same [rollback] ledger_url.",
                )
            if saga is None or _is_a_rerun(saga, context):
                return
            if saga.state.unsettled:
                why = f"The run ended ({context.get('reason', 'settle failed')}) before the saga could commit."
                run.client.settle(saga.id, RollbackError(Code.TASK_FAILED, why, "Read the run's logs.").problem)
            run.escalate(saga.id, self.notifiers)
        except RollbackError as error:
            self.log.error("Saga %s could not be settled. %s", run.key, error)
            self._without_ledger(run, error)

    def _without_ledger(self, run: GroupRun, error: RollbackError) -> None:
        """With no ledger there is no receipt, so this may be sent twice. Silence would be worse."""
        from airflow_rollback_provider.notifications.courier import Courier
        from airflow_rollback_provider.service.dispatch import person
        from airflow_rollback_provider.service.escalation import compose_blind
        from airflow_rollback_provider.settings import read_settings

        courier, owner = Courier(read_settings()), run.group.spec.owner
        notifiers = notifiers_in([run.group.notifiers, self])
        routes = courier.adopt(run.group, notifiers, run.context) or courier.default_routes(owner)
        user = person(getattr(run.context.get("dag_run"), "triggering_user_name", None))
        for route in [*routes, *courier.copy_routes(user, owner, routes)]:
            try:
                courier.send(route, compose_blind(run.key, owner, error.problem))
            except RollbackError as failure:
                self.log.error("%s", failure)


def _begun_elsewhere(run: GroupRun) -> str | None:
    """The id in the XCom of `begin`, unless `settle` has succeeded, which it does only for a committed saga."""
    from airflow.sdk.execution_time.xcom import XCom

    def returned(task_id: str) -> Any:
        return XCom.get_one(key="return_value", dag_id=run.group.dag.dag_id, task_id=task_id, run_id=run.run_id)

    try:
        saga_id = returned(run.group.begin.task_id)
        return str(saga_id) if saga_id and not returned(run.group.settle.task_id) else None
    except Exception as error:
        log.warning("Cannot learn whether %s began a saga: %s", run.key, error)
        return None


def _is_a_rerun(saga: Saga, context: Mapping[str, Any]) -> bool:
    """A callback can come late, when someone has already cleared the run and the saga is running again."""
    ended = getattr(context.get("dag_run" if "reason" in context else "ti"), "end_date", None)
    started = max(event.time for event in saga.events if event.action in {Action.SAGA_BEGUN, Action.SAGA_RESUMED})
    return saga.state.unsettled and ended is not None and started > ended
