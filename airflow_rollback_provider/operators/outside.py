"""Tasks that do their own work: protected ones, Python steps and irreversible ones."""

from __future__ import annotations

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.changes import Target
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outside import Ending, OutsideStep, Protected
from airflow_rollback_provider.core.plans import Effect
from airflow_rollback_provider.core.policy import Consequence
from airflow_rollback_provider.core.step_names import task_id_of
from airflow_rollback_provider.effects.python import call, digest_of, named_by, unfilled
from airflow_rollback_provider.hooks.dag_files import place_of
from airflow_rollback_provider.operators import exits
from airflow_rollback_provider.operators.adoption import Performance, refusal_of, role_of
from airflow_rollback_provider.operators.bigquery_labels import labelling
from airflow_rollback_provider.operators.dates import require_dates
from airflow_rollback_provider.operators.failures import as_task
from airflow_rollback_provider.operators.membership import is_a, is_step, reaches_out
from airflow_rollback_provider.operators.query_tags import tagging_queries
from airflow_rollback_provider.operators.rendering import Renderer, arguments_of
from airflow_rollback_provider.operators.saga_run import SagaRun
from airflow_rollback_provider.operators.shown import settings_of, shown_of
from airflow_rollback_provider.operators.step_run import StepRun
from airflow_rollback_provider.operators.terms import StepRole, slices_of

if TYPE_CHECKING:
    from airflow_rollback_provider.service.outside import Turn

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class OutsidePerformance(Performance):
    role: OutsideRole
    _turn: Turn | None = None
    _stands_by = False
    _executed = False
    _put_off: Callable[[], None] | None = None
    _result: Any = None

    def before(self, own: Callable[[], None]) -> None:
        """Only `execute` is given a person's answer. So a step that needs one starts there, hooks and all."""
        if not as_task(self._enter):
            self._put_off = own
        elif not self._stands_by:
            with self._working():
                own()

    def execute(self, own: Callable[[], Any]) -> Any:
        if not hasattr(self, "_step"):
            raise RuntimeError(f"{self.task.task_id} is a step of a saga, and must be run by Airflow's task runner.")
        if self._put_off:
            as_task(lambda: self._step.permitted(self._take_turn))
            if not self._stands_by:
                with self._working():
                    self._put_off()
        if not self._stands_by:
            with self._working():
                self._result = own()
            self._executed = True
        elif self._turn and self._turn.done and (skips := self._turn.done.skips) is not None:
            self._finish()
            exits.skip_again(skips)
        return self._result

    def after(self, own: Callable[[], None]) -> None:
        if not self._stands_by:
            with self._working():
                own()
        self._finish()

    def _enter(self) -> bool:
        """False if it must wait for a person."""
        from airflow_rollback_provider.service.gate import ApprovalNeeded

        task, role, ti = self.task, self.role, self.context["ti"]
        self._step = step = StepRun(task, self.context)
        if step.passed_over():
            known = step.saga.current(step.name)
            self._stands_by, self._result = True, known.closing.result if known and known.closing else None
            return True
        with step.admitting(refusal_of(task)):
            renderer = Renderer(task, self.context)
            self._outside = role.step(task, step.name, str(ti.id), role.work(step, renderer), renderer)
        try:
            self._take_turn()
        except ApprovalNeeded:
            return False
        return True

    def _take_turn(self) -> None:
        step, task = self._step, self.task
        self._turn = turn = step.client.enter(step.saga.id, self._outside)
        self.context["idempotency_key"] = turn.idempotency_key  # type: ignore[typeddict-unknown-key]
        if turn.done:
            self._stands_by, self._result = True, turn.done.result
            lost = " What it returned is not kept." if self._result is None else ""
            task.log.warning(
                "%s has finished already, in saga %s, and is not run again.%s", step.name, step.saga.id, lost
            )

    def _finish(self, skips: Any = None) -> None:
        turn, self._turn = self._turn, None
        if turn is not None:
            as_task(lambda: turn.finish(self._kept(), skips))
            as_task(self._step.report)

    def _kept(self) -> Any:
        """What any other operator returns may be rows of a table, which the ledger must not hold."""
        needed = self.task.do_xcom_push or isinstance(self.role, PythonRole)
        return self._result if needed and is_a(self.task, {"PythonOperator"}) else None

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with labelling(str(self.context["ti"].id)), tagging_queries():
                yield
        except BaseException as error:
            if (skips := exits.skips_of(error)) is not None:
                self._finish(skips)
            elif self._turn is not None:
                turn, self._turn = self._turn, None
                self._leave(turn, error)
            raise

    def _leave(self, turn: Turn, error: BaseException) -> None:
        if exits.parks(error):
            as_task(lambda: turn.park(may_end=exits.may_end_without_worker(self.task, error)))
            return
        try:
            # If only a hook failed, the work was done, and must not be taken for a clean failure.
            turn.fail(Ending.LOST if self._executed else exits.ending_of(self.task, error))
        except RollbackError as failure:
            self.task.log.warning("What the task wrote will be looked at later. %s", failure)


@dataclass(frozen=True)
class OutsideRole(StepRole):
    performance = OutsidePerformance

    def work(self, step: StepRun, renderer: Renderer) -> Protected | Callable[[str], Effect]:
        raise NotImplementedError

    def undo_text(self) -> str:
        return ""

    def contents(self, task: Any) -> str:
        """A digest of what decides its work, and is not among its arguments."""
        function = getattr(task, "python_callable", None)
        return f"{task.operator_name} {digest_of(function) if function else ''}"

    def preview(self, run: SagaRun, task: Any, renderer: Renderer) -> OutsideStep:
        return self.step(task, task.task_id, "", lambda _: Effect(), renderer)

    def step(
        self, task: Any, name: str, token: str, work: Protected | Callable[[str], Effect], renderer: Renderer
    ) -> OutsideStep:
        checks, pre_checks = renderer.checks(self.checks), renderer.checks(self.pre_checks)
        step = OutsideStep(
            name, token, work, digest_of_arguments(task, token), reaches_out(task), checks, pre_checks, self.limits
        )
        settings = settings_of(task, renderer.context)
        return replace(
            step,
            consequences=self.consequences,
            shown=shown_of(task) | settings,
            undo=self.undo_text(),
            contents=f"{self.contents(task)} {json.dumps(settings, sort_keys=True)}",
        )


@dataclass(frozen=True)
class ProtectedRole(OutsideRole):
    sole_writer: bool = False
    triggers: bool = False
    rebuilds: bool = False

    def work(self, step: StepRun, renderer: Renderer) -> Protected:
        return self._protected(step.task, renderer)

    def preview(self, run: SagaRun, task: Any, renderer: Renderer) -> OutsideStep:
        return self.step(task, task.task_id, "", self._protected(task, renderer), renderer)

    def _protected(self, task: Any, renderer: Renderer) -> Protected:
        target = Target(conn_id=renderer.value("conn_id", self.conn_id))
        writes = slices_of(task.task_id, renderer.value("writes", self.writes))
        require_dates(task, renderer.context, renderer.templates)
        return Protected(target, writes, self.sole_writer, self.triggers, rebuilds=self.rebuilds)


@dataclass(frozen=True)
class IrreversibleRole(OutsideRole):
    reason: str = ""
    consequences: tuple[str, ...] = (Consequence.IRREVERSIBLE.value,)

    def undo_text(self) -> str:
        return f"There is none: {self.reason}"

    def work(self, step: StepRun, renderer: Renderer) -> Callable[[str], Effect]:
        """A trigger rule may have let the task start, so what precedes it is looked at here."""
        run, task = step.run, step.task
        before = task.get_flat_relative_ids(upstream=True)
        if cause := run.cause():
            raise RollbackError(
                Code(cause.code), f"{step.name} is irreversible, and is not run. {cause.message}", cause.fix
            )
        # In a mapped group, the other indexes go at their own pace.
        group = task.get_closest_mapped_task_group()
        index, beside = step.name.removeprefix(task.task_id), {each.task_id for each in group or ()}
        for name, state in run.states.items():
            earlier = task_id_of(name) in before and (task_id_of(name) not in beside or name.endswith(index))
            if earlier and state not in {"success", "skipped", "removed"}:
                raise RollbackError(
                    Code.WRONG_STATE,
                    f"{step.name} is irreversible, and is not run, because {name} has not passed.",
                    "Give it, and the tasks before it, a trigger rule that waits for success.",
                )
        undoable = [each for each in run.group.members if is_step(each) and not isinstance(role_of(each), type(self))]
        step.client.check(step.saga.id, *run.group_checks(renderer, {each.task_id for each in undoable} - before))
        return lambda _: Effect(step.client.journal.hide(self.reason))


@dataclass(frozen=True)
class PythonRole(OutsideRole):
    """`functions` are `undo`, and `confirm` if there is one."""

    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    capture: Callable[..., Any] | None = None

    def undo_text(self) -> str:
        names = {role: getattr(function, "__name__", role) for role, function in self.functions.items()}
        confirmed = f"{names['confirm']} confirms it" if "confirm" in names else "nothing confirms it"
        return f"The function {names['undo']} is called, and {confirmed}."

    def contents(self, task: Any) -> str:
        return " ".join([super().contents(task), *map(digest_of, self.functions.values())])

    def work(self, step: StepRun, renderer: Renderer) -> Callable[[str], Effect]:
        context, arguments = renderer.context, _arguments(step.task)
        plain = {name: dump(context.get(name)) for name in ("ds", "logical_date", "run_id", "params")}

        def effect(key: str) -> Effect:
            values: dict[str, Any] = {"idempotency_key": key, "saga_id": step.saga.id}
            at_hand = {**context, "context": context, **arguments, **values}
            for name in {name for function in self.functions.values() for name in named_by(function)}:
                if name in at_hand and name not in {"captured", "result"}:
                    own = name in arguments or name in values
                    values[name] = at_hand[name] if own else plain if name == "context" else dump(at_hand[name])
            for role, function in self.functions.items():
                _require_fillable(
                    step, role, unfilled(function, {*values, "result", "captured"}), 1 + bool(self.capture)
                )
            values["captured"] = None
            if self.capture:
                _require_fillable(step, "capture", unfilled(self.capture, at_hand), len(arguments))
                values["captured"] = call(self.capture, at_hand, *arguments.values())
            digests = {role: digest_of(function) for role, function in self.functions.items()}
            return Effect("", place_of(step.task), digests, values, captures=self.capture is not None)

        return effect


def _require_fillable(step: StepRun, role: str, names: list[str], spare: int) -> None:
    if names[spare:]:
        raise RollbackError(
            Code.BAD_ARGUMENT,
            f"The {role} function of {step.name} takes {names[spare]}, for which there is no value.",
            "Name its parameters after the step's own, or captured, result or idempotency_key.",
        )


def _arguments(task: Any) -> dict[str, Any]:
    by_position = zip(inspect.signature(task.python_callable).parameters, task.op_args, strict=False)
    return {name: _plain(value) for name, value in [*by_position, *task.op_kwargs.items()]}


def _plain(value: Any) -> Any:
    """The results of a mapped task arrive as a lazy sequence."""
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str | bytes | tuple) else value


def digest_of_arguments(task: Any, token: str) -> str:
    """Of its arguments, without the token of this try, which may tag a connection."""

    def stable(value: Any) -> Any:
        if isinstance(value, Mapping):
            return sorted([str(key), json.dumps(stable(item))] for key, item in value.items())
        if isinstance(value, set | frozenset):
            return sorted(json.dumps(stable(item)) for item in value)
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return list(map(stable, value))
        return _ADDRESS.sub("", repr(value)).replace(token, "")

    return hashlib.sha256(json.dumps(stable(arguments_of(task))).encode()).hexdigest()
