"""A group of tasks that commits as a whole, or is undone, or goes to its owner."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, TypeVar

from airflow.sdk import AssetAlias, BaseOperator, TaskGroup

from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import SagaSpec, check_retention
from airflow_rollback_provider.notifications.escalate import EscalateWithUndo, notifiers_in
from airflow_rollback_provider.operators.lifecycle import (
    ApproveOperator,
    BeginOperator,
    CommitOperator,
    SettleOperator,
    UndoOperator,
)
from airflow_rollback_provider.operators.membership import enclosing_saga, is_read_only, is_step, skips_others
from airflow_rollback_provider.operators.rendering import as_tuple

T = TypeVar("T")
Generated = TypeVar("Generated", bound=BaseOperator)

# What `default_args` says of where a task runs (queue, executor, run_as_user) still applies.
_OWN_ARGS: dict[str, Any] = {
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
    if name in inspect.signature(BaseOperator.__init__).parameters
}
_FIXED_ARGS = {"task_id", "trigger_rule", "task_group", "dag"}


class SagaTaskGroup(TaskGroup):
    """Builds `begin >> approve >> steps >> commit`, with an undo task for each step and `settle` as teardowns.

    :param owner: the person who answers for the saga.
    :param notify: Airflow notifiers or callables; by default the route in `[rollback]`.
    :param checks: judge the whole saga before it commits.
    :param level: `L3`, the default, holds a failed check for the owner. `L4` undoes it.
    :param on_failure: `rollback` or `escalate`, when a task fails.
    :param on_check_failure: the same, when a check fails; by default as `level` says.
    :param on_conflict: `stop` or `skip`, when an automatic undo meets another writer's change.
    :param on_overlap: `refuse` forbids writing where a held saga has written.
    :param retention_days: for how long it can be undone; by default `[rollback] retention_days`.
    :param undo_attempts: tries at an automatic undo that meets a transient error.
    :param undo_args: operator arguments for the generated tasks.
    """

    is_saga = True

    def __init__(
        self,
        group_id: str,
        *,
        owner: str,
        domain: str = "default",
        notify: Any = None,
        checks: Sequence[Check] | Check = (),
        level: str | int | None = None,
        on_failure: str = "rollback",
        on_check_failure: str | None = None,
        on_conflict: str = "stop",
        on_overlap: str = "allow",
        retention_days: float | None = None,
        undo_attempts: int = 3,
        undo_args: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if not group_id:
            raise _bad_dag("A SagaTaskGroup has no group_id.", "Give it a name.")
        super().__init__(group_id=group_id, **kwargs)
        self._require_own_place()
        by_level = _on_check_failure(level)
        self.spec = SagaSpec(
            owner,
            domain,
            str(self.group_id),
            on_failure=on_failure,
            on_check_failure=by_level if on_check_failure is None else on_check_failure,
            on_conflict=on_conflict,
            on_overlap=on_overlap,
            undo_attempts=undo_attempts,
        )
        check_retention(retention_days or 0)
        self.retention_days = retention_days
        self.checks: tuple[Check, ...] = as_tuple(checks)
        self.outlets: dict[str, list[Any]] = {}
        self._notifiers = notifiers_in(notify)
        self._undo_args = dict(undo_args or {})
        if fixed := sorted(_FIXED_ARGS.intersection(self._undo_args)):
            raise _bad_dag(f"undo_args cannot set {', '.join(fixed)}.", "Leave that to the group.")
        self._read_only: set[str] = set()
        self._generated: set[str] = set()
        self._undos: dict[str, UndoOperator] = {}
        self._wired = False

        self.begin = self._generate(BeginOperator, "begin")
        self.approve = self._generate(ApproveOperator, "approve")
        # A fail_fast DAG allows no other rule than all_success. There, a skipped step keeps the saga from committing.
        self.commit = self._generate(CommitOperator, "commit", "all_success" if self.dag.fail_fast else "none_failed")
        self.settle = self._generate(SettleOperator, "settle")
        self.settle.as_teardown(setups=self.begin, on_failure_fail_dagrun=True)
        self.settle.on_failure_callback = [EscalateWithUndo(), *self.settle.on_failure_callback]
        for earlier, later in pairwise([self.begin, self.approve, self.commit, self.settle]):
            _link(earlier, later)
        for callback in self._dag_callbacks():
            callback.watch(self.dag)

    def read_only(self, task: T) -> T:
        """Vouch that a task, a `@task` call's result, a group or a list of them writes nothing that needs an undo."""
        for each in as_tuple(task):
            node = getattr(each, "operator", each)
            for found in node if isinstance(node, TaskGroup) else [node]:
                if not isinstance(getattr(found, "task_id", None), str):
                    raise _bad_dag(f"read_only was given a {type(found).__name__}.", "Call a @task function first.")
                self._read_only.add(found.task_id)
        return task

    @property
    def members(self) -> list[Any]:
        """The user's tasks."""
        return [task for task in self if task.task_id not in self._generated]

    @property
    def notifiers(self) -> list[Any]:
        """Its own, and those of an `EscalateWithUndo` on the DAG."""
        return notifiers_in([self._notifiers, self._dag_callbacks()])

    def blocks(self) -> tuple[str, ...]:
        """What does not happen unless the saga commits."""
        tasks = sorted(self.commit.get_flat_relative_ids(upstream=False) - self._generated)
        sagas = {task_id: enclosing_saga(self.dag.get_task(task_id)) for task_id in tasks}
        names = [str(saga.group_id) if saga else task_id for task_id, saga in sagas.items()]
        return (*dict.fromkeys(names), *(f"asset {getattr(asset, 'name', asset)}" for asset in self.commit.outlets))

    def get_roots(self) -> Any:
        yield self.begin

    def get_leaves(self) -> Any:
        yield self.commit

    def __enter__(self) -> SagaTaskGroup:
        super().__enter__()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)  # type: ignore[no-untyped-call]
        if kind is None:
            self.wire()

    def wire(self) -> None:
        """Put the generated tasks around the user's. It can be called again after more tasks or edges are added."""
        members = self.members
        for task in members:
            self._admit(task)
        self._unwire(members)
        inside = {task.task_id for task in members}
        for task in members:
            if inside.isdisjoint(task.upstream_task_ids):
                _link(self.approve, task)
            # A branch skips every direct successor that it does not choose, and that must not be `commit`.
            if not skips_others(task) or inside.isdisjoint(task.downstream_task_ids):
                _link(task, self.commit)
        steps = [task for task in self._in_order(members) if is_step(task)]
        teardowns = [*map(self._undo_of, reversed(steps)), self.settle]
        for task in [*(task for task in members if not skips_others(task)), self.commit]:
            _link(task, teardowns[0])
        for earlier, later in pairwise(teardowns):
            _link(earlier, later)
        if not members:
            _link(self.approve, self.commit)
        self._wired = True
        self.guard_border()

    def guard_border(self) -> None:
        """Make whatever precedes a task of the group precede `begin`, and whatever follows one follow `commit`."""
        for task in self.members if self._wired else ():
            self.cross_border(task.upstream_list, upstream=True)
            self.cross_border(task.downstream_list, upstream=False)
            for later in self._outside(task.downstream_list):
                if later.trigger_rule in ("one_success", "one_done"):  # it would not wait for `commit`
                    _unlink(task, later)

    def cross_border(self, tasks: Iterable[Any], *, upstream: bool) -> None:
        for task in self._outside(tasks) if self._wired else ():
            earlier, later = (task, self.begin) if upstream else (self.commit, task)
            if later.task_id in earlier.downstream_task_ids:
                continue
            if earlier.task_id in later.get_flat_relative_ids(upstream=False):
                raise _bad_dag(
                    f"{task.task_id} runs between tasks of the saga {self.group_id}, but is outside it.",
                    "Move it into the group, or before or after the whole group.",
                )
            _link(earlier, later)

    def _dag_callbacks(self) -> list[EscalateWithUndo]:
        return [each for each in as_tuple(self.dag.on_failure_callback) if isinstance(each, EscalateWithUndo)]

    def _outside(self, tasks: Iterable[Any]) -> Iterator[Any]:
        inside = {task.task_id for task in self}
        return iter([task for task in tasks if task.task_id not in inside])

    def _require_own_place(self) -> None:
        if outer := enclosing_saga(self):
            raise _bad_dag(
                f"The saga {self.group_id} is inside the saga {outer.group_id}.", "Make the inner one a TaskGroup."
            )
        if next(self.iter_mapped_task_groups(), None):
            raise _bad_dag(
                f"The saga {self.group_id} is inside a mapped task group.", "Map the steps inside one saga instead."
            )

    def _admit(self, task: Any) -> None:
        if not (is_step(task) or is_read_only(task) or task.task_id in self._read_only):
            raise _bad_dag(
                f"The saga {self.group_id} could not undo its task {task.task_id} ({task.operator_name}).",
                "Use BackfillOperator, SqlChangeOperator or MigrationOperator, move it out of the group, "
                "or call saga.read_only(task) inside the `with` block if it writes nothing.",
            )
        if is_step(task) and (task.is_setup or task.is_teardown):
            raise _bad_dag(f"The step {task.task_id} is a setup or a teardown.", "Make it an ordinary task.")
        if moved := [outlet for outlet in task.outlets if not isinstance(outlet, AssetAlias)]:
            task.outlets = [outlet for outlet in task.outlets if isinstance(outlet, AssetAlias)]
            self.outlets.setdefault(task.task_id, []).extend(moved)
            self.commit.outlets += [outlet for outlet in moved if outlet not in self.commit.outlets]

    def _unwire(self, members: list[Any]) -> None:
        ours = [self.approve, self.commit, self.settle, *self._undos.values()]
        for task in [*members, *ours]:
            for later in [*ours, *(members if task is self.approve else ())]:
                _unlink(task, later)

    def _in_order(self, members: list[Any]) -> list[Any]:
        tasks = {task.task_id: task for task in members}
        graph = {task_id: sorted(task.upstream_task_ids & tasks.keys()) for task_id, task in tasks.items()}
        try:
            return [tasks[task_id] for task_id in TopologicalSorter(graph).static_order()]
        except CycleError as error:
            raise _bad_dag(f"These tasks form a cycle: {' >> '.join(error.args[1])}.", "Remove an edge.") from None

    def _undo_of(self, step: Any) -> UndoOperator:
        if step.task_id not in self._undos:
            name = "undo_" + step.task_id.removeprefix(f"{self.group_id}.")
            undo = self._undos[step.task_id] = self._generate(UndoOperator, name, step_id=step.task_id)
            undo.as_teardown(setups=self.begin)
        return self._undos[step.task_id]

    def _generate(self, kind: type[Generated], name: str, rule: str = "all_success", **own: Any) -> Generated:
        task = kind(
            task_id=name if self.prefix_group_id else f"{self.group_id}.{name}",
            dag=self.dag,
            task_group=self,
            trigger_rule=rule,
            **(_OWN_ARGS | self._undo_args | own),
        )
        self._generated.add(task.task_id)
        return task


def _link(earlier: Any, later: Any) -> None:
    """Not `>>`, which would tell a step of its new edge, and so come back here."""
    earlier.downstream_task_ids.add(later.task_id)
    later.upstream_task_ids.add(earlier.task_id)


def _unlink(earlier: Any, later: Any) -> None:
    earlier.downstream_task_ids.discard(later.task_id)
    later.upstream_task_ids.discard(earlier.task_id)


def _on_check_failure(level: str | int | None) -> str | None:
    name = "L3" if level is None else "L" + str(level).upper().removeprefix("L")
    if name in ("L0", "L1", "L2"):
        raise RollbackError(
            Code.BAD_ARGUMENT,
            f"Level {name} needs a person's approval before the change, which this release cannot ask for.",
            "Use L3 or L4, and put an ApprovalOperator before the group.",
        )
    if name not in ("L3", "L4"):
        raise RollbackError(Code.BAD_ARGUMENT, f"level cannot be {level!r}.", "Use 'L3' or 'L4'.")
    return "rollback" if name == "L4" else None


def _bad_dag(message: str, fix: str) -> RollbackError:
    return RollbackError(Code.BAD_DAG, message, fix)
