"""Lets a branch choose by the edges that its author drew.

Airflow spares every task that follows a chosen one. With a saga's edges, all that follows the group follows each of its
tasks, and `begin`, which nobody chooses, would be skipped.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from airflow_rollback_provider.operators.adoption import specialize
from airflow_rollback_provider.operators.membership import enclosing_saga, sagas_in


def teach_border(task: Any) -> None:
    base = task.operator_class
    if getattr(base, "knows_saga_borders", False):
        return

    def skip_all_except(self: Any, ti: Any, branch_task_ids: str | Iterable[str] | None) -> None:
        dag = ti.task.dag
        chosen = [branch_task_ids] if isinstance(branch_task_ids, str) else list(branch_task_ids or ())
        if not all(isinstance(task_id, str) and dag.has_task(task_id) for task_id in chosen):
            base.skip_all_except(self, ti, chosen)  # for its error
        followed = _followed(dag, ti.task, chosen)
        direct = ti.task.downstream_task_ids
        ti.xcom_push(key="skipmixin_key", value={"followed": sorted(direct & followed)})
        self._set_state_to_skipped([(task_id, ti.map_index) for task_id in sorted(direct - followed)], ti.map_index)

    specialize(task, knows_saga_borders=True, skip_all_except=skip_all_except)


def _followed(dag: Any, branch: Any, chosen: list[str]) -> set[str]:
    added = {edge for saga in sagas_in(dag) for edge in saga.wiring.border}
    followed, queue = set(), list(chosen)
    while queue:
        if (task_id := queue.pop()) not in followed:
            followed.add(task_id)
            queue += [later for later in dag.get_task(task_id).downstream_task_ids if (task_id, later) not in added]
    own = enclosing_saga(branch)
    entered = {saga.begin.task_id for task_id in followed if (saga := enclosing_saga(dag.get_task(task_id)))}
    entered |= {saga.begin.task_id for saga in sagas_in(dag) if saga.wiring.begin_decides}
    return followed | entered | ({own.commit.task_id} if own else set())
