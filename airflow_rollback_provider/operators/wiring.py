"""The tasks that a saga generates, and the edges that tie them to the user's."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from datetime import timedelta
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, TypeVar

from airflow.sdk import BaseOperator, TriggerRule

from airflow_rollback_provider.operators.approve import ApproveOperator
from airflow_rollback_provider.operators.branching import teach_border
from airflow_rollback_provider.operators.entrances import Entrance, entrances, rule_of_begin
from airflow_rollback_provider.operators.lifecycle import (
    BeginOperator,
    CommitOperator,
    SettleOperator,
    UndoOperator,
)
from airflow_rollback_provider.operators.membership import bad_dag, enclosing_saga, is_step, skips_others

Generated = TypeVar("Generated", bound=BaseOperator)

_KNOWN_ARGS = inspect.signature(BaseOperator.__init__).parameters
# What `default_args` says of where a task runs (queue, executor, run_as_user) still applies.
OWN_ARGS: dict[str, Any] = {
    name: value
    for name, value in {
        "retries": 2,
        "retry_delay": timedelta(seconds=20),
        "retry_exponential_backoff": False,
        "pool_slots": 1,
        "do_xcom_push": True,
        **dict.fromkeys(("depends_on_past", "wait_for_downstream", "multiple_outputs"), False),
        **dict.fromkeys(("execution_timeout", "max_retry_delay", "retry_policy", "pool", "email")),
        **dict.fromkeys(("max_active_tis_per_dag", "max_active_tis_per_dagrun", "map_index_template")),
        **dict.fromkeys(("pre_execute", "post_execute", "inlets", "outlets")),
        **dict.fromkeys(f"on_{event}_callback" for event in ("execute", "failure", "success", "retry", "skipped")),
    }.items()
    if name in _KNOWN_ARGS
}
_FIXED_ARGS = {"task_id", "trigger_rule", "task_group", "dag"}


class Wiring:
    """`border` holds the edges that it drew between the group and other tasks. `undos` are in their order.

    `begin_decides`: no trigger rule says when the saga begins, so `begin` runs to find out.
    """

    def __init__(self, group: Any, undo_args: Mapping[str, Any]) -> None:
        if fixed := sorted(_FIXED_ARGS.intersection(undo_args)):
            raise bad_dag(f"undo_args cannot set {', '.join(fixed)}.", "Leave that to the group.")
        self._group = group
        self._undo_args = dict(undo_args)
        self._undos: dict[str, UndoOperator] = {}
        self._wired = False
        self.undos: list[UndoOperator] = []
        self.generated: set[str] = set()
        self.border: set[tuple[str, str]] = set()
        self.begin_decides = False

        self.begin = self._generate(BeginOperator, "begin")
        self.gates = [self._generate(ApproveOperator, name) for name in ["review"] * bool(group.steer) + ["approve"]]
        self.approve = self.gates[-1]
        # A fail_fast DAG allows no other rule than all_success. There, a skipped step keeps the saga from committing.
        self.commit = self._generate(CommitOperator, "commit", "all_success" if group.dag.fail_fast else "none_failed")
        self.settle = self._generate(SettleOperator, "settle")
        self.settle.as_teardown(setups=self.begin, on_failure_fail_dagrun=True)
        for earlier, later in pairwise([self.begin, *self.gates, self.commit, self.settle]):
            link(earlier, later)

    @property
    def members(self) -> list[Any]:
        return [task for task in self._group if task.task_id not in self.generated]

    @property
    def entrances(self) -> set[Entrance]:
        begin = self.begin.task_id
        before_group = {task_id for task_id in self.begin.upstream_task_ids if (task_id, begin) not in self.border}
        return entrances(self.members, {task.task_id for task in self._group}, before_group)

    def has_undo(self, task_id: str) -> bool:
        return task_id in self._undos

    def wire(self) -> None:
        members = self.members
        self._unwire(members)
        inside = {task.task_id for task in members}
        for task in members:
            if inside.isdisjoint(task.upstream_task_ids):
                link(self.approve, task)
            # A branch skips every direct successor that it does not choose, and that must not be `commit`.
            if not skips_others(task) or inside.isdisjoint(task.downstream_task_ids):
                link(task, self.commit)
        steps = [task for task in self.in_order() if is_step(task)]
        self.undos = [self._undo_of(step) for step in reversed(steps)]
        teardowns = [*self.undos, self.settle]
        for task in [*(task for task in members if not skips_others(task)), self.commit]:
            link(task, teardowns[0])
        for earlier, later in pairwise(teardowns):
            link(earlier, later)
        if not members:
            link(self.approve, self.commit)
        self._wired = True
        self.guard_border()
        self._hold_back_teardowns(teardowns)
        if not self._group.dag.fail_fast:
            rule = rule_of_begin(self._group.group_id, self.entrances, self.begin.upstream_task_ids)
            self.begin.trigger_rule, self.begin_decides = TriggerRule(rule or "none_failed"), rule is None

    def guard_border(self) -> None:
        """Make whatever precedes a task of the group precede `begin`, and whatever follows one follow `commit`."""
        if not self._wired:
            return
        inside = {task.task_id for task in self._group}
        for task in self.members:
            if task.upstream_task_ids <= inside and task.downstream_task_ids <= inside:
                continue
            self.cross_border(task.upstream_list, upstream=True)
            self.cross_border(task.downstream_list, upstream=False)
            for later in self._outside(task.downstream_list):
                if skips_others(task):
                    teach_border(task)
                elif later.trigger_rule in ("one_success", "one_done"):  # it would not wait for `commit`
                    _unlink(task, later)

    def cross_border(self, tasks: Iterable[Any], *, upstream: bool) -> None:
        for task in self._outside(tasks) if self._wired else ():
            earlier, later = (task, self.begin) if upstream else (self.commit, task)
            if later.task_id in earlier.downstream_task_ids:
                continue
            if earlier.task_id in later.get_flat_relative_ids(upstream=False):
                raise bad_dag(
                    f"{task.task_id} runs between tasks of the saga {self._group.group_id}, but is outside it.",
                    "Move it into the group, or before or after the whole group.",
                )
            link(earlier, later)
            self.border.add((earlier.task_id, later.task_id))
            if skips_others(earlier):
                teach_border(earlier)

    def _hold_back_teardowns(self, ours: list[Any]) -> None:
        """One that follows the group may take away what an undo needs, such as a tunnel."""
        for task in self._outside(self.commit.get_flat_relatives(upstream=False)):
            if task.is_teardown and not isinstance(task, UndoOperator | SettleOperator):
                # `settle` fails the run only while no other task that can do so follows it.
                for earlier in ours[-2:-1] if task.on_failure_fail_dagrun else [self.settle]:
                    link(earlier, task)
                    self.border.add((earlier.task_id, task.task_id))

    def _outside(self, tasks: Iterable[Any]) -> list[Any]:
        return [task for task in tasks if not self._holds(task)]

    def _holds(self, task: Any) -> bool:
        saga = enclosing_saga(task)
        return saga is not None and saga.group_id == self._group.group_id

    def _unwire(self, members: list[Any]) -> None:
        ours = {task.task_id: task for task in (self.approve, self.commit, self.settle, *self._undos.values())}
        for task in [*members, *ours.values()]:
            for later in [ours[task_id] for task_id in task.downstream_task_ids if task_id in ours]:
                _unlink(task, later)
        for task in members:
            _unlink(self.approve, task)

    def in_order(self) -> list[Any]:
        tasks = {task.task_id: task for task in self.members}
        graph = {task_id: sorted(task.upstream_task_ids & tasks.keys()) for task_id, task in tasks.items()}
        try:
            return [tasks[task_id] for task_id in TopologicalSorter(graph).static_order()]
        except CycleError as error:
            raise bad_dag(f"These tasks form a cycle: {' >> '.join(error.args[1])}.", "Remove an edge.") from None

    def _undo_of(self, step: Any) -> UndoOperator:
        if step.task_id not in self._undos:
            name = "undo_" + step.task_id.removeprefix(f"{self._group.group_id}.")
            undo = self._undos[step.task_id] = self._generate(UndoOperator, name)
            undo.step_id = step.task_id
            undo.as_teardown()
            link(self.begin, undo)
        return self._undos[step.task_id]

    def _generate(self, kind: type[Generated], name: str, rule: str = "all_success") -> Generated:
        task = kind(
            task_id=name if self._group.prefix_group_id else f"{self._group.group_id}.{name}",
            dag=self._group.dag,
            task_group=self._group,
            trigger_rule=rule,
            **(OWN_ARGS | self._undo_args),
        )
        self.generated.add(task.task_id)
        return task


def link(earlier: Any, later: Any) -> None:
    """Not `>>`, which would tell a step of its new edge, and so come back here."""
    earlier.downstream_task_ids.add(later.task_id)
    later.upstream_task_ids.add(earlier.task_id)


def _unlink(earlier: Any, later: Any) -> None:
    earlier.downstream_task_ids.discard(later.task_id)
    later.upstream_task_ids.discard(earlier.task_id)
