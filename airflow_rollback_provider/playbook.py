"""A saga to use again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from airflow.sdk import chain

from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.operators.membership import bad_dag
from airflow_rollback_provider.operators.rendering import as_tuple
from airflow_rollback_provider.task_group import SagaTaskGroup


@dataclass(frozen=True)
class Playbook:
    """Pre-checks, steps with their undos, and checks.

    :param steps: is given the group, and makes the tasks in it. If it returns a list, those run in that order.
    :param pre_checks: must pass before any step. Each names its `conn_id`.
    :param checks: judge what the steps wrote.
    """

    name: str
    steps: Callable[[SagaTaskGroup], Any]
    pre_checks: Sequence[Check] | Check = ()
    checks: Sequence[Check] | Check = ()

    def __post_init__(self) -> None:
        if not callable(self.steps):
            raise bad_dag(f"The steps of the playbook {self.name} are not a function.", "Give `lambda saga: [...]`.")

    def saga(self, group_id: str | None = None, **arguments: Any) -> SagaTaskGroup:
        """Add it to the current DAG. The arguments are those of `SagaTaskGroup`."""
        for name in ("pre_checks", "checks"):
            arguments[name] = (*as_tuple(getattr(self, name)), *as_tuple(arguments.get(name)))
        with SagaTaskGroup(group_id or self.name, **arguments) as saga:
            if isinstance(made := self.steps(saga), list | tuple):
                chain(*made)
        if not saga.members:
            raise bad_dag(f"The playbook {self.name} made no task.", "Create its tasks inside the function `steps`.")
        return saga
