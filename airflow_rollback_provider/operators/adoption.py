"""Puts a saga around a task that was not written for one.

The task gets a subclass, under the same name. Airflow's hooks would not do: none runs when a task fails,
and none can keep a finished step from running again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.operators.asking import RESUME, keep_answer
from airflow_rollback_provider.operators.dates import require_dates
from airflow_rollback_provider.operators.links import with_saga_link
from airflow_rollback_provider.operators.template_files import reading_any_encoding

if TYPE_CHECKING:
    import jinja2
    from airflow.sdk import Context

_FACETS = "get_openlineage_facets_on_"


class Performance:
    """One run of an adopted task on a worker. Each phase is given the task's own part in it."""

    def __init__(self, role: Role, task: Any, context: Context) -> None:
        self.role = role
        self.task = task
        self.context = context

    def before(self, own: Callable[[], None]) -> None:
        own()

    def execute(self, own: Callable[[], Any]) -> Any:
        return own()

    def after(self, own: Callable[[], None]) -> None:
        own()


class Role:
    """What a task is to its saga. This one leaves it alone."""

    is_step = False
    performance: type[Performance] = Performance


def role_of(task: Any) -> Role | None:
    role: Role | None = getattr(task.operator_class, "saga_role", None)
    return role


def refusal_of(task: Any) -> RollbackError | None:
    """Why its templates were not rendered."""
    refusal: RollbackError | None = vars(task).get("_saga_refusal")
    return refusal


def refuse_later(task: Any, error: RollbackError) -> None:
    vars(task)["_saga_refusal"] = error


def was_told_to_stop(task: Any) -> bool:
    """On SIGTERM Airflow only calls `on_kill`, and the task then fails with an ordinary error."""
    return "_saga_killed" in vars(task)


def adopt(task: Any, role: Role) -> None:
    """`task` may also be a mapped task, or a `@task` function that has not been called."""
    _enter(task, _class_for(task, role))


class Alike:
    """Adopts tasks into roles that were given no arguments. Those of one operator share a subclass."""

    def __init__(self) -> None:
        self._classes: dict[tuple[type, type[Role]], type] = {}

    def __call__(self, task: Any, role: Role) -> None:
        key = (task.operator_class, type(role))
        if key not in self._classes:
            self._classes[key] = _class_for(task, role)
        _enter(task, self._classes[key])


def specialize(task: Any, **attributes: Any) -> None:
    _become(task, _subclass(task.operator_class, attributes))


def _class_for(task: Any, role: Role) -> type:
    base = task.operator_class
    attributes = {"saga_role": role, "is_saga_step": role.is_step, **({} if role_of(task) else _wrappers(base))}
    if role.is_step:
        # Either would let Airflow pass the task without a worker.
        attributes |= {"start_from_trigger": False, "inherits_from_empty_operator": False}
        attributes["operator_extra_links"] = with_saga_link(base.operator_extra_links)
    return _subclass(base, attributes)


def _enter(task: Any, subclass: Any) -> None:
    if subclass.is_saga_step:
        if getattr(task, "is_mapped", False):
            task.operator_extra_links = with_saga_link(task.operator_extra_links)
        for holder in (getattr(task, "__dict__", {}), getattr(task, "partial_kwargs", {})):
            if holder.get("start_from_trigger"):
                holder["start_from_trigger"] = False
        if getattr(task, "is_mapped", False):
            task.start_from_trigger = task._is_empty = False
    _become(task, subclass)


def _subclass(base: type, attributes: dict[str, Any]) -> type:
    names = {"__module__": base.__module__, "__qualname__": base.__qualname__, "__doc__": base.__doc__}
    return type(base)(base.__name__, (base,), names | attributes)


def _become(task: Any, subclass: type) -> None:
    if isinstance(task, task.operator_class):
        object.__setattr__(task, "__class__", subclass)
    else:
        task.operator_class = subclass


def _wrappers(base: Any) -> dict[str, Any]:
    def performance(task: Any, context: Context) -> Performance:
        if "_saga_performance" not in vars(task):
            vars(task)["_saga_performance"] = task.saga_role.performance(task.saga_role, task, context)
        found: Performance = vars(task)["_saga_performance"]
        return found

    def pre_execute(task: Any, context: Context) -> None:
        def own() -> None:
            _run(task, vars(task).get("_pre_execute_hook"), context)
            _run(task, base.pre_execute, context, on=task)

        performance(task, context).before(own)

    def execute(task: Any, context: Context, *args: Any, **kwargs: Any) -> Any:
        result = performance(task, context).execute(partial(base.execute, task, context, *args, **kwargs))
        vars(task)["_saga_result"] = result
        return result

    def resume_execution(task: Any, next_method: str, next_kwargs: Any, context: Context) -> Any:
        if next_method == RESUME:
            keep_answer(task, next_kwargs)
            return execute(task, context)
        own = partial(base.resume_execution, task, next_method, next_kwargs, context)
        vars(task)["_saga_result"] = result = performance(task, context).execute(own)
        return result

    def post_execute(task: Any, context: Context, result: Any = None) -> None:
        def own() -> None:
            _run(task, vars(task).get("_post_execute_hook"), context, vars(task).get("_saga_result"))
            _run(task, base.post_execute, context, on=task)

        performance(task, context).after(own)

    def on_kill(task: Any) -> None:
        vars(task)["_saga_killed"] = True
        base.on_kill(task)

    def get_template_env(task: Any, *args: Any, **kwargs: Any) -> jinja2.Environment:
        return reading_any_encoding(base.get_template_env(task, *args, **kwargs))

    def render(
        task: Any, parent: Any, template_fields: Iterable[str], context: Context, jinja_env: Any, *args: Any, **kw: Any
    ) -> None:
        from airflow_rollback_provider.operators.saga_run import steer

        jinja_env = reading_any_encoding(jinja_env)  # a mapped task brings its own
        own = partial(base._do_render_template_fields, task, parent, template_fields, context, jinja_env, *args, **kw)
        if parent is not task or not task.saga_role.is_step:
            if parent is task:
                steer(task, context)
            own()
            return
        try:
            steer(task, context)
            require_dates(task, context, [getattr(task, name, None) for name in template_fields])
            own()
        except RollbackError as error:
            refuse_later(task, error)

    def lineage(*methods: str) -> Callable[[Any, Any], Any]:
        """The first of `methods` that the operator has is the one that OpenLineage would have called."""

        def facets(task: Any, task_instance: Any) -> Any:
            from airflow_rollback_provider.operators.openlineage import lineage_of

            name = next((name for name in methods if hasattr(base, _FACETS + name)), None)
            own = getattr(base, _FACETS + name)(task, *[task_instance] * (name != "start")) if name else None
            return lineage_of(task, task_instance, own) if task.saga_role.is_step else own

        return facets

    return {
        f"{_FACETS}complete": lineage("complete", "start"),
        f"{_FACETS}failure": lineage("failure", "complete", "start"),
        "pre_execute": pre_execute,
        "execute": execute,
        "resume_execution": resume_execution,
        "post_execute": post_execute,
        "on_kill": on_kill,
        "get_template_env": get_template_env,
        "_do_render_template_fields": render,
        "_pre_execute_hook": _hidden("_pre_execute_hook"),
        "_post_execute_hook": _hidden("_post_execute_hook"),
    }


def _hidden(name: str) -> property:
    """Airflow finds no hook, since it is run inside the step instead."""
    return property(lambda task: None, lambda task, hook: vars(task).__setitem__(name, hook))


def _run(task: Any, hook: Callable[..., Any] | None, context: Context, *more: Any, on: Any = None) -> None:
    """As Airflow runs it: a hook may yield asset metadata."""
    from airflow.sdk.execution_time.callback_runner import create_executable_runner
    from airflow.sdk.execution_time.context import context_get_outlet_events

    if hook is not None:
        runner = create_executable_runner(hook, context_get_outlet_events(context), logger=task.log)
        runner.run(*([on] if on else []), context, *more)
