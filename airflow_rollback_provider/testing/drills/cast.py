"""Which of a DAG's tasks a drill runs, and after which steps it fails the run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from graphlib import TopologicalSorter
from typing import Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.operators.adoption import role_of
from airflow_rollback_provider.operators.membership import conn_id_of, enclosing_saga, is_a, is_step, saga_of, sagas_in
from airflow_rollback_provider.operators.outside import IrreversibleRole
from airflow_rollback_provider.testing.drills.orders import Choice
from airflow_rollback_provider.testing.drills.verdict import no_stand_in


class Cast:
    """`steps` are those to drill, in the order of the graph."""

    def __init__(self, dag: Any, choice: Choice) -> None:
        self.dag = dag
        if not sagas_in(dag):
            raise RollbackError(
                Code.BAD_DAG, f"The DAG {dag.dag_id} has no saga to drill.", "Put its changes in a SagaTaskGroup."
            )
        self._run, self._skip = self._named("run", choice.run), self._named("skip", choice.skip)
        graph = {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks}
        tasks = map(dag.get_task, TopologicalSorter(graph).static_order())
        self.steps = [task.task_id for task in tasks if is_step(task) and self._is_let_in(task)]
        if choice.steps is not None:
            for name in choice.steps:
                if self._named("steps", [name]).isdisjoint(self.steps):
                    raise RollbackError(
                        Code.BAD_ARGUMENT,
                        f"steps= names {name}, which is no step that the drill runs.",
                        f"Choose from {', '.join(self.steps)}. An irreversible task must be in run= too.",
                    )
            self.steps = [step for step in self.steps if step in self._named("steps", choice.steps)]
        if not self.steps:
            raise RollbackError(
                Code.BAD_DAG,
                f"No step of {dag.dag_id} is left to drill.",
                "Drill a saga that has a step with an undo, and leave that step out of skip=.",
            )
        for task_id in sorted({task_id for step in self.steps for task_id in self.running(step)}):
            self._require_contained(dag.get_task(task_id))

    def running(self, step: str) -> set[str]:
        """The tasks that do their work: those of the step's saga, of the sagas before it, and those asked for."""
        saga = saga_of(self.dag.get_task(step))
        before = saga.approve.get_flat_relative_ids(upstream=True)
        sagas = [other for other in sagas_in(self.dag) if other.begin.task_id in before]
        found = {task_id for other in sagas for task_id in other.wiring.generated}
        found |= {task.task_id for other in sagas for task in other.members if self._is_let_in(task)}
        outside = {task.task_id for task in self.dag.tasks if not enclosing_saga(task)}
        remedies = {task.task_id for other in sagas for task in other.remediation or ()}
        return found | (outside & (remedies | (self._run - self._skip)))

    def rivals(self, step: str) -> set[str]:
        """The steps of a remediation's other playbooks. They fail too, or this one might not get its turn."""
        saga = saga_of(self.dag.get_task(step))
        return {task.task_id for task in saga.remediation or () if is_step(task)} - {task.task_id for task in saga}

    def _is_let_in(self, task: Any) -> bool:
        irreversible = isinstance(role_of(task), IrreversibleRole)
        return task.task_id not in self._skip and (task.task_id in self._run or not irreversible)

    def _named(self, argument: str, names: Iterable[str]) -> set[str]:
        found: set[str] = set()
        for name in names:
            if name in self.dag.task_dict:
                found.add(name)
            elif name in self.dag.task_group_dict:
                found |= {task.task_id for task in self.dag.task_group_dict[name]}
            else:
                ours = {task_id for saga in sagas_in(self.dag) for task_id in saga.wiring.generated}
                raise RollbackError(
                    Code.BAD_ARGUMENT,
                    f"{argument}= names {name!r}, and {self.dag.dag_id} has no such task or group.",
                    f"Choose from {', '.join(sorted(self.dag.task_dict.keys() - ours))}.",
                )
        return found

    def _require_contained(self, task: Any) -> None:
        name = task.task_id
        if is_a(task, {"SagaDagRunOperator", "TriggerDagRunOperator"}):
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"{name} starts a run of another DAG, which the drill's Airflow does not have.",
                f"Pass skip=[{name!r}], and drill that DAG by itself.",
            )
        if name not in self._run and (place := _own_place(task)):
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"{name} names its own {place}, which may be the real one.",
                f"Pass run=[{name!r}] once that leads to a scratch copy, or else skip=[{name!r}].",
            )
        conn_id = getattr(role_of(task), "conn_id", None) or conn_id_of(task)
        plain = is_step(task) and isinstance(conn_id, str) and "{" not in conn_id
        if plain and f"AIRFLOW_CONN_{conn_id.upper()}" not in os.environ:
            raise no_stand_in(conn_id, name)


def _own_place(task: Any) -> str | None:
    """The argument by which one of our operators reaches something without a connection."""
    arguments = getattr(task, "partial_kwargs", None) or vars(task)
    for kind, names in (("GitChangeOperator", ("repo", "checkout")), ("DbtBuildOperator", ("profiles_dir", "profile"))):
        if is_a(task, {kind}):
            return "arguments" if task.is_mapped else next(filter(arguments.get, names), None)
    return None
