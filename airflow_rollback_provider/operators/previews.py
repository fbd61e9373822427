"""Renders a saga's steps before they run, from the task that asks for their approval."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.approvals import Intent
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.policy import Consequence
from airflow_rollback_provider.operators.adoption import refusal_of, role_of
from airflow_rollback_provider.operators.membership import is_step
from airflow_rollback_provider.operators.rendering import Renderer, arguments_of

if TYPE_CHECKING:
    from airflow_rollback_provider.operators.saga_run import SagaRun
    from airflow_rollback_provider.service.intents import Move

_OWN_TO_A_TASK = ("task_instance_key_str", "try_number", "inlets", "inlet_events", "outlets", "task_state_store")
_EARLIER = "it takes an earlier step's result"


class NotKnownYet(Exception):
    """Its argument says why."""


class _FutureTry:
    """Stands for the task instance of a step that has not run. `lacked` says what it was asked and cannot know."""

    map_index = -1

    def __init__(self, real: Any, task: Any, inside: set[str]) -> None:
        self._real, self._inside = real, inside
        self.task, self.task_id, self.dag_id, self.run_id = task, task.task_id, real.dag_id, real.run_id
        self.lacked = ""

    def xcom_pull(self, task_ids: Any = None, *args: Any, **kwargs: Any) -> Any:
        named = [task_ids] if isinstance(task_ids, str) else list(task_ids or ())
        if not named or self._inside.intersection(named):
            self.lacked = _EARLIER
            return None
        return self._real.xcom_pull(task_ids, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.lacked = f"it uses ti.{name}"
        return ""


def may_be_irreversible(task: Any) -> bool:
    return bool(getattr(task, "accept", None)) or Consequence.IRREVERSIBLE in getattr(role_of(task), "consequences", ())


def moves_of(run: SagaRun) -> list[Move]:
    """In their order. One that only reads is left out."""
    from airflow_rollback_provider.service.intents import shown

    moves: list[Move | None] = []
    for task in filter(is_step, run.group.wiring.in_order()):
        try:
            moves.append(_preview(run, task))
        except NotKnownYet as unknown:
            templates = {"operator": task.operator_name, **arguments_of(task)}
            note = f"It is judged when its turn comes, since {str(unknown).rstrip('.')}."
            text = shown(templates, run.client.journal)
            moves.append(Intent(task.task_id, text=text, notes=(run.client.journal.hide(note),)))
    return [move for move in moves if move]


def _preview(run: SagaRun, task: Any) -> Move | None:
    from airflow.sdk import XComArg

    inside = {member.task_id for member in run.group.members}
    role: Any = role_of(task)
    if task.is_mapped or task.get_closest_mapped_task_group():
        raise NotKnownYet("it is mapped")
    if any(earlier.task_id in inside for earlier, _ in XComArg.iter_xcom_references([*arguments_of(task).values()])):
        raise NotKnownYet(_EARLIER)
    before = (each for each in task.get_flat_relatives(upstream=True) if each.task_id in inside)
    if getattr(task, "plans_from_files", False) and any(map(is_step, before)):
        raise NotKnownYet("it reads files or versions that an earlier step may change")
    twin = task.prepare_for_execution()
    ti = _FutureTry(run.context["ti"], twin, inside)
    try:
        context = _context_of(twin, ti, run.context)
        twin.render_template_fields(context)
        if ti.lacked:
            raise NotKnownYet(ti.lacked)
        if refusal := refusal_of(twin):
            raise refusal
        renderer = Renderer(twin, context)
        move: Move | None = role.preview(run, twin, renderer) if role else twin.preview(run, renderer)
        if ti.lacked:  # in its slices or its checks
            raise NotKnownYet(ti.lacked)
        if move:
            run.client.gate.intent(move)
    except NotKnownYet:
        raise
    except Exception as error:
        said = error.message if isinstance(error, RollbackError) else f"It raised {type(error).__name__}"
        raise NotKnownYet(ti.lacked or f"it cannot be rendered now. {said}") from None
    return move


def _context_of(task: Any, ti: _FutureTry, own: Mapping[str, Any]) -> Any:
    from airflow.sdk.definitions.param import process_params

    shared = {name: value for name, value in own.items() if name not in _OWN_TO_A_TASK}
    params = process_params(task.dag, task, own["dag_run"].conf, suppress_exception=False)
    return shared | {"task": task, "ti": ti, "task_instance": ti, "params": params}
