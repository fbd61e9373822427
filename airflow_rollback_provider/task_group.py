"""A group of tasks that commits as a whole, or is undone, or goes to its owner."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from airflow.sdk import AssetAlias, TaskGroup

from airflow_rollback_provider.core.changes import Batch, Limits, Slice
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.policy import same_name
from airflow_rollback_provider.core.saga import SagaSpec, check_retention
from airflow_rollback_provider.notifications.escalate import EscalateWithUndo, notifiers_in, on_dag
from airflow_rollback_provider.operators.adoption import Alike, Role, role_of
from airflow_rollback_provider.operators.asking import FIELDS
from airflow_rollback_provider.operators.casting import cast, protection, stock_role
from airflow_rollback_provider.operators.membership import (
    bad_dag,
    enclosing_saga,
    is_a,
    is_check,
    is_read_only,
    is_step,
)
from airflow_rollback_provider.operators.reading import CheckRole
from airflow_rollback_provider.operators.rendering import as_tuple
from airflow_rollback_provider.operators.terms import StepRole, batch_of, consequences_of
from airflow_rollback_provider.operators.wiring import Wiring

T = TypeVar("T")


class SagaTaskGroup(TaskGroup):
    """Builds `begin >> approve >> steps >> commit`, with an undo task for each step and `settle` as teardowns.

    Inside another saga it generates no task, and joins that one with its checks and notifiers.

    :param owner: the person who answers for the saga.
    :param notify: Airflow notifiers or callables; by default the route in `[rollback]`.
    :param checks: judge the whole saga before it commits.
    :param pre_checks: must pass before any step. Each names its `conn_id`.
    :param level: `L0` to `L4`. It counts only where it is stricter than the policy's for `domain`.
    :param steer: the DAG's params that an approver may change.
    :param on_failure: `rollback` or `escalate`, when a task fails.
    :param on_check_failure: the same, when a check fails; by default `rollback` only at L4.
    :param on_conflict: `stop` or `skip`, when an automatic undo meets another writer's change.
    :param on_overlap: `refuse` forbids writing where a held saga has written.
    :param retention_days: for how long it can be undone; by default `[rollback] retention_days`.
    :param undo_attempts: tries at an automatic undo that meets a transient error.
    :param undo_args: operator arguments for the generated tasks.
    """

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
        pre_checks: Sequence[Check] | Check = (),
        steer: Sequence[str] | str = (),
        **kwargs: Any,
    ) -> None:
        if not group_id:
            raise bad_dag("A SagaTaskGroup has no group_id.", "Give it a name.")
        super().__init__(group_id=group_id, **kwargs)
        self.spec = SagaSpec(
            owner,
            domain,
            str(self.group_id),
            on_failure=on_failure,
            on_check_failure=on_check_failure,
            on_conflict=on_conflict,
            on_overlap=on_overlap,
            undo_attempts=undo_attempts,
            level=None if level is None else str(level),
        )
        check_retention(retention_days or 0)
        self.retention_days = retention_days
        self.checks: tuple[Check, ...] = as_tuple(checks)
        self.pre_checks: tuple[Check, ...] = as_tuple(pre_checks)
        self.steer: tuple[str, ...] = as_tuple(steer)
        self.remediation: Any = None
        self._require_usable()
        self.outlets: dict[str, list[Any]] = {}
        self._notifiers = notifiers_in(notify)
        self.joined: list[SagaTaskGroup] = []
        outer = enclosing_saga(self)
        self.is_saga = outer is None
        if outer is None and next(self.iter_mapped_task_groups(), None):
            raise bad_dag(
                f"The saga {self.group_id} is inside a mapped task group.", "Map the group inside one saga instead."
            )
        self.wiring: Wiring = outer.wiring if outer else Wiring(self, undo_args or {})
        self.begin, self.approve = self.wiring.begin, self.wiring.approve
        self.commit, self.settle = self.wiring.commit, self.wiring.settle
        if outer:
            outer._take_in(self)
            return
        self.settle.on_failure_callback = [EscalateWithUndo(), *self.settle.on_failure_callback]
        for callback in on_dag(self.dag):
            callback.watch(self.dag)

    def protect(
        self,
        task: T,
        conn_id: str | None = None,
        writes: Sequence[Slice] | Slice = (),
        checks: Sequence[Check] | Check = (),
        sole_writer: bool = False,
        *,
        triggers: bool = False,
        rebuilds: bool = False,
        pre_checks: Sequence[Check] | Check = (),
        max_rows: int | None = None,
        lock_timeout: float | None = None,
        statement_timeout: float | None = None,
        max_bytes: int | None = None,
        batch: Batch | None = None,
        consequence: Sequence[str] | str = (),
    ) -> T:
        """Make any task a step: all that changes in `writes` while it runs is taken for its work.

        A stock SQL, load or job operator stays an exact step, and gets the fence, checks and limits.

        :param conn_id: the database that it writes; by default the task's own.
        :param sole_writer: nobody else writes the slices meanwhile, so it may be undone without asking its owner.
        :param triggers: on Postgres, tell its writes from others' with capture triggers.
        :param rebuilds: it may also make, replace, alter or drop the tables and views in `writes`, as dbt does.
        :param consequence: its class, such as `deletes` or `spend`, where that is not `compensable`.
        """
        limits = Limits(max_rows, lock_timeout, statement_timeout, max_bytes)
        terms = StepRole(conn_id, writes, checks, pre_checks, limits, batch_of("a protected task", batch))
        terms = replace(terms, consequences=consequences_of(consequence))
        return cast(self, "protect", task, lambda found: protection(found, terms, sole_writer, triggers, rebuilds))

    def step(
        self,
        undo: Callable[..., Any],
        capture: Callable[..., Any] | None = None,
        confirm: Callable[..., Any] | None = None,
        *,
        checks: Sequence[Check] | Check = (),
        pre_checks: Sequence[Check] | Check = (),
        consequence: Sequence[str] | str = (),
        **task_args: Any,
    ) -> Callable[[Callable[..., Any]], Any]:
        """Like `@task`, for a function that has its own undo. Each of the functions is given the values that it names.

        :param undo: takes the step back, also one that failed part of the way.
        :param capture: runs first. What it returns is recorded, and is `captured` to the other two.
        :param confirm: says whether the step is undone. Without it, the saga ends `compensated`.
        """
        from airflow.sdk import task as task_decorator

        from airflow_rollback_provider.operators.outside import PythonRole

        functions = {"undo": undo, **({} if confirm is None else {"confirm": confirm})}
        for name, function in {**functions, **({} if capture is None else {"capture": capture})}.items():
            _require_plain_function(name, function)
        role = PythonRole(checks=checks, pre_checks=pre_checks, functions=functions, capture=capture)
        role = replace(role, consequences=consequences_of(consequence))

        def decorate(function: Callable[..., Any]) -> Any:
            _default_key(function)
            return cast(self, "step", task_decorator(function, **task_args), lambda _: role)

        return decorate

    def irreversible(self, task: T, reason: str) -> T:
        """Let in a task that has no undo. It runs only once all before it has passed its checks."""
        from airflow_rollback_provider.operators.outside import IrreversibleRole

        if not isinstance(reason, str) or not reason.strip():
            raise bad_dag("An irreversible task has no reason.", "Say what it does that cannot be taken back.")
        return cast(self, "irreversible", task, lambda _: IrreversibleRole(reason=reason))

    def read_only(self, task: T) -> T:
        """Vouch that a task, a `@task` call's result, a group or a list of them writes nothing that needs an undo."""
        return cast(self, "read_only", task, lambda found: CheckRole() if is_check(found) else Role())

    @property
    def members(self) -> list[Any]:
        """The user's tasks."""
        return [task for task in self if task.task_id not in self.wiring.generated]

    @property
    def notifiers(self) -> list[Any]:
        """Its own, its inner sagas', and those of an `EscalateWithUndo` on the DAG."""
        return notifiers_in([self._notifiers, [inner._notifiers for inner in self.joined], on_dag(self.dag)])

    @property
    def all_pre_checks(self) -> list[Check]:
        return [check for group in (self, *self.joined) for check in group.pre_checks]

    def blocks(self) -> tuple[str, ...]:
        """What does not happen unless the saga commits."""
        tasks = sorted(self.commit.get_flat_relative_ids(upstream=False) - self.wiring.generated)
        sagas = {task_id: enclosing_saga(self.dag.get_task(task_id)) for task_id in tasks}
        names = [str(saga.group_id) if saga else task_id for task_id, saga in sagas.items()]
        return (*dict.fromkeys(names), *(f"asset {getattr(asset, 'name', asset)}" for asset in self.commit.outlets))

    def get_roots(self) -> Any:
        yield from [self.begin] if self.is_saga else super().get_roots()

    def get_leaves(self) -> Any:
        yield from [self.commit] if self.is_saga else super().get_leaves()

    def __enter__(self) -> SagaTaskGroup:
        super().__enter__()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)  # type: ignore[no-untyped-call]
        if kind is None:
            self.wire()

    def wire(self) -> None:
        """Put the generated tasks around the user's. It can be called again after more tasks or edges are added."""
        if self.is_saga:
            adopt_alike = Alike()
            for task in self.members:
                self._admit(task, adopt_alike)
            self.wiring.wire()

    def _require_usable(self) -> None:
        if not all(getattr(check, "conn_id", None) for check in self.pre_checks):
            raise bad_dag(f"A pre-check of the saga {self.group_id} has no database.", "Give each a conn_id.")
        for name in self.steer:
            if name in FIELDS or name not in self.dag.params:
                raise bad_dag(
                    f"{name!r} cannot be steered in the saga {self.group_id}.",
                    f"Name params of the DAG, other than {' and '.join(FIELDS)}.",
                )

    def _take_in(self, inner: SagaTaskGroup) -> None:
        """Where the two differ, the choice that leaves more to a person applies to both."""
        if inner.steer or not (inner.spec.domain == "default" or same_name(inner.spec.domain, self.spec.domain)):
            raise bad_dag(
                f"The saga {inner.group_id} joins {self.group_id}, and so cannot have a domain or steer= of its own.",
                "Give those to the outer group, or put the two sagas one after the other.",
            )
        self.joined.append(inner)
        self.spec = replace(self.spec, level=min(filter(None, (self.spec.level, inner.spec.level)), default=None))
        for name, careful in (("on_failure", "escalate"), ("on_check_failure", "escalate"), ("on_overlap", "refuse")):
            if getattr(inner.spec, name) == careful:
                self.spec = replace(self.spec, **{name: careful})  # type: ignore[arg-type]

    def _admit(self, task: Any, adopt_alike: Alike) -> None:
        if role_of(task) is None and not is_step(task):
            if stock := stock_role(task):
                adopt_alike(task, stock)
            elif is_check(task):
                adopt_alike(task, CheckRole())
            elif not is_read_only(task):
                raise bad_dag(
                    f"The saga {self.group_id} could not undo its task {task.task_id} ({task.operator_name}).",
                    "Inside the `with` block, call saga.protect(task, conn_id=, writes=) if it writes tables, "
                    "saga.read_only(task) if it writes nothing, or saga.irreversible(task, reason). "
                    "For a function with an undo of its own, use @saga.step.",
                )
        if is_a(task, {"ApprovalOperator"}) and not task.is_mapped:
            task.ignore_downstream_trigger_rules = True  # so that a rejection skips `commit` too
        if is_step(task) and (task.is_setup or task.is_teardown):
            raise bad_dag(f"The step {task.task_id} is a setup or a teardown.", "Make it an ordinary task.")
        if moved := [outlet for outlet in task.outlets if not isinstance(outlet, AssetAlias)]:
            task.outlets = [outlet for outlet in task.outlets if isinstance(outlet, AssetAlias)]
            self.outlets.setdefault(task.task_id, []).extend(moved)
            self.commit.outlets += [outlet for outlet in moved if outlet not in self.commit.outlets]


def _require_plain_function(name: str, function: Any) -> None:
    """Calling any of the others would not run it."""
    lazy = inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function)
    if not callable(function) or lazy or hasattr(function, "operator_class"):
        raise bad_dag(f"The {name} of a step is not a plain function.", "Give one with no @task, async or yield.")


def _default_key(function: Any) -> None:
    """Airflow binds a task's arguments when the DAG is parsed, long before there is a key."""
    signature = inspect.signature(function)
    parameters = [p.replace(default=None) if p.name == "idempotency_key" else p for p in signature.parameters.values()]
    try:
        function.__signature__ = signature.replace(parameters=parameters)
    except ValueError:
        raise bad_dag(f"{function.__name__} takes idempotency_key too early.", "Make it the last parameter.") from None
