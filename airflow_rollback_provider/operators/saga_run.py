"""One group in one DAG run: its saga in the ledger, and what Airflow says of its tasks."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import Saga, State, StepState
from airflow_rollback_provider.core.step_names import step_name, task_id_of, whole_step
from airflow_rollback_provider.operators.adoption import role_of
from airflow_rollback_provider.operators.membership import enclosing_saga, is_a, is_check, is_step
from airflow_rollback_provider.operators.rendering import Renderer

if TYPE_CHECKING:
    from airflow_rollback_provider.client import RollbackClient
    from airflow_rollback_provider.service.escalation_delivery import Delivery, Route
    from airflow_rollback_provider.task_group import SagaTaskGroup

log = logging.getLogger(__name__)

FINISHED = ("success", "failed", "skipped", "upstream_failed")
CLEAR_ALL = "Clear {} with Downstream, so that the whole saga runs again."


def passes_over(saga: Saga) -> bool:
    """A person has accepted it as it stands, and what follows it is to go on."""
    return saga.state is State.KEPT or (saga.released and saga.accepted)


class GroupRun:
    """A saga's group, or a remediation's."""

    def __init__(self, group: Any, context: Mapping[str, Any]) -> None:
        self.group = group
        self.context = context
        self.run_id: str = context["run_id"]
        self.key = f"{group.dag.dag_id}/{self.run_id}/{group.group_id}"

    @cached_property
    def client(self) -> RollbackClient:
        from airflow_rollback_provider.client import RollbackClient
        from airflow_rollback_provider.hooks.dag_files import find_functions, functions_in

        user = getattr(self.context.get("dag_run"), "triggering_user_name", None)
        client = RollbackClient(actor=user or "airflow", tool="airflow", progress=log.info)
        dag = self.group.dag
        client.targets.functions = lambda place: (
            functions_in(dag, place) if place["dag_id"] == dag.dag_id else find_functions(place)
        )
        return client

    def latest(self) -> Saga | None:
        return next(self.client.sagas(self.key), None)

    def saga(self) -> Saga:
        """The one that `begin` began. A worker whose ledger does not have it must do nothing."""
        saga, begin = self.latest(), self.group.begin.task_id
        begun = self.context["ti"].xcom_pull(task_ids=begin, map_indexes=-1)
        if saga and begun in {None, saga.id}:
            return saga
        where = f"The ledger {self.client.ledger.location}"
        if begun:
            raise RollbackError(
                Code.NO_SAGA,
                f"{where} does not have saga {begun}, which {begin} began, as the latest of {self.key}: "
                "this worker does not see the same ledger.",
                "Give every worker the same Postgres ledger, with [rollback] ledger_url.",
            )
        raise RollbackError(
            Code.NO_SAGA, f"{where} has no saga for {self.key}.", f"Let {begin} run; marking it does not begin one."
        )

    def states_of(self, tasks: Sequence[Any]) -> dict[str, str | None]:
        mapped = [task.task_id for task in tasks if task.is_mapped or task.get_closest_mapped_task_group()]
        plain = [task.task_id for task in tasks if task.task_id not in mapped]
        states = self._ask(plain) if plain else {}
        # Airflow calls index 1 of `load` "load_1", as it would a task of that name, so each is asked for alone.
        for task_id in mapped:
            for name, state in self._ask([task_id]).items():
                states[step_name(task_id, None if name == task_id else int(name.rpartition("_")[2]))] = state
        return states

    def origin(self, routes: list[Route]) -> dict[str, Any]:
        from airflow_rollback_provider.core.dag_runs import parent_of

        dag_run = self.context.get("dag_run")
        user = getattr(dag_run, "triggering_user_name", None)
        if parent := parent_of({"run_id": self.run_id}):
            with suppress(RollbackError):  # it may be in another ledger
                user = self.client.saga(parent).spec.origin.get("triggered_by")
        return {
            "dag_id": self.group.dag.dag_id,
            "run_id": self.run_id,
            "routes": dump(routes),
            "file": self.group.dag.fileloc,
            **{name: dump(getattr(dag_run, name, None)) for name in ("logical_date", "run_type", "backfill_id")},
            "triggered_by": user,
        }

    def routes(self, more: Sequence[Any] = ()) -> list[Route]:
        """The group's own. With none, the default route applies."""
        own = self.group.notifiers
        notifiers = [*own, *(notifier for notifier in more if not any(notifier is known for known in own))]
        return self.client.courier.adopt(self.group, notifiers, self.context)

    def escalate(self, saga_id: str, more: Sequence[Any] = ()) -> None:
        report(self.client.escalate(saga_id, self.routes(more), retry=False))

    def _ask(self, task_ids: list[str]) -> dict[str, str | None]:
        found = self.context["ti"].get_task_states(self.group.dag.dag_id, task_ids=task_ids, run_ids=[self.run_id])
        return dict(found.get(self.run_id, {}))


class SagaRun(GroupRun):
    group: SagaTaskGroup

    @cached_property
    def states(self) -> dict[str, str | None]:
        """Airflow's state for the user's tasks, `approve` and `commit`, by step name."""
        return self.states_of([*self.group.members, self.group.approve, self.group.commit])

    def to_come(self, task: Any) -> bool:
        return self.states.get(task.task_id) not in FINISHED

    def resumed(self) -> Saga:
        """The saga, running again if it was held and someone has cleared its failed tasks but not `begin`."""
        saga = self.saga()
        if saga.state is State.HELD and self.to_come(self.group.commit):
            # Otherwise the run never ended, and a person held the saga by asking for its undo.
            held = next(event for event in reversed(saga.events) if event.action == Action.SAGA_SETTLED)
            started = getattr(self.context.get("dag_run"), "start_date", None)
            if held.tool == "airflow" or (started and started > held.time):
                return self.client.begin(saga.spec)
        return saga

    def ending(self) -> Saga:
        """The saga, once the ledger knows what only Airflow has seen: for the tasks that come after the steps."""
        saga = self.saga()
        if not saga.active:
            return saga
        for name in {whole_step(step.name) for step in saga.steps.values() if step.parked}:
            if self.states.get(name) == "success":
                with suppress(RollbackError):  # it is in the ledger
                    self._finish_parked(saga, name)
        if all(step.idle for step in saga.steps.values()) and self._was_cut_short():
            return self.client.commit(saga.id)
        return self.client.saga(saga.id)

    def named(self, states: Iterable[str | None], task_ids: Iterable[str]) -> list[str]:
        wanted, among = set(states), set(task_ids)
        return [name for name, state in self.states.items() if state in wanted and task_id_of(name) in among]

    def cause(self) -> Problem | None:
        """The failure that Airflow has seen. The ledger knows more only of a step that reported its own."""
        members = self.group.members
        if failed := self.named(["failed"], (task.task_id for task in members if is_check(task))):
            return Problem(Code.CHECK_FAILED.value, f"The check {', '.join(failed)} failed.", "Read its log.")
        if failed := self.named(["failed"], (task.task_id for task in members)):
            return Problem(Code.TASK_FAILED.value, f"The task {', '.join(failed)} failed.", "Read its log.")
        return None

    def require_in_place(self, task_ids: Iterable[str]) -> None:
        """Raise unless the ledger bears out each of these steps that Airflow shows as successful."""
        steps = {task.task_id for task in self.group.members if is_step(task)}
        green = self.named(["success"], steps.intersection(task_ids))
        sagas = list(self.client.sagas(self.key)) if green else []
        for name in green:
            if (step := sagas[0].current(name)) and step.opening and not step.passed and sagas[0].active:
                self._finish_parked(sagas[0], name)
                sagas[0] = self.client.saga(sagas[0].id)
            saga = next((saga for saga in sagas if name in saga.steps), None)
            step = saga.current(name) if saga else None
            if saga and step and (step.idle or (saga.accepted and step.live) or (saga is sagas[0] and step.passed)):
                continue
            undone = saga and step and step.undos
            why = f"saga {saga.id} has undone it" if saga and undone else "it has not passed; marking does not pass it"
            raise RollbackError(
                Code.WRONG_STATE,
                f"Airflow shows {name} as successful, but {why}.",
                CLEAR_ALL.format(self.group.begin.task_id),
            )

    def group_checks(
        self, renderer: Renderer, pending: Collection[str] = ()
    ) -> tuple[Sequence[Check], list[tuple[Sequence[Check], set[str]]]]:
        """The group's, and each inner saga's with the names of its steps. Not of one with a `pending` task."""
        live = self.client.saga(self.saga().id).live

        def usable(checks: Sequence[Check], steps: Iterable[StepState]) -> Sequence[Check]:
            # A check that names no connection judges the saga's slices, and there may be none.
            has_slices = any(step.target for step in steps)
            return renderer.checks([check for check in checks if has_slices or getattr(check, "conn_id", None)])

        partial = []
        for inner in self.group.joined:
            tasks = {task.task_id for task in inner}
            steps = [step for step in live if task_id_of(step.name) in tasks]
            if tasks.isdisjoint(pending):
                partial.append((usable(inner.checks, steps), {step.name for step in steps}))
        return usable(() if pending else self.group.checks, live), partial

    def _was_cut_short(self) -> bool:
        """A short circuit skipped `commit`. Marking a run would skip it too."""
        gates = [task.task_id for task in self.group.members if is_a(task, {"ShortCircuitOperator"})]
        if not gates or self.states.get(self.group.commit.task_id) != "skipped" or self.cause():
            return False
        choices = [self.context["ti"].xcom_pull(task_ids=gate, key="skipmixin_key", map_indexes=-1) for gate in gates]
        return any(self.group.commit.task_id in choice.get("skipped", ()) for choice in choices if choice)

    def _finish_parked(self, saga: Saga, name: str) -> None:
        """A trigger can end a deferred task, and then no worker of its own is left to close and check it."""
        role = role_of(self.group.dag.get_task(task_id_of(name)))
        checks = Renderer(self.context["task"], self.context).checks(getattr(role, "checks", ()))  # type: ignore[arg-type]
        self.client.finish_parked(saga.id, name, checks, getattr(role, "limits", Limits()))


def steer(task: Any, context: Any) -> None:
    """Give a task's context the values that approvers have set."""
    group = enclosing_saga(task)
    if group and group.steer and (saga := SagaRun(group, context).latest()):
        context["params"].update(saga.steered)


def report(deliveries: Iterable[Delivery]) -> None:
    for delivery in deliveries:
        if delivery.problem:
            log.warning("The escalation of saga %s is kept for a retry. %s", delivery.saga_id, delivery.problem)
        else:
            log.info("The owner of saga %s was told by %s.", delivery.saga_id, delivery.route)
