"""Resizing a Snowflake warehouse as a step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseOperator

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import Effect
from airflow_rollback_provider.core.policy import Consequence
from airflow_rollback_provider.core.ports import Source
from airflow_rollback_provider.core.saga import TargetRef
from airflow_rollback_provider.core.step_names import task_id_of
from airflow_rollback_provider.effects import warehouse_size
from airflow_rollback_provider.effects.built_in import Standing, built_in
from airflow_rollback_provider.hooks.connections import AirflowConnections
from airflow_rollback_provider.operators.adoption import adopt
from airflow_rollback_provider.operators.failures import as_task
from airflow_rollback_provider.operators.membership import saga_of
from airflow_rollback_provider.operators.outside import OutsideRole
from airflow_rollback_provider.operators.rendering import Renderer
from airflow_rollback_provider.operators.saga_run import SagaRun
from airflow_rollback_provider.operators.step_run import StepRun

if TYPE_CHECKING:
    from airflow.sdk import Context


@dataclass(frozen=True)
class _ResizeRole(OutsideRole):
    consequences: tuple[str, ...] = (Consequence.SPEND.value,)

    def undo_text(self) -> str:
        return "The size that it had is restored, unless someone has resized it since."

    def work(self, step: StepRun, renderer: Renderer) -> Callable[[str], Effect]:
        task = step.task
        size, source = warehouse_size.size_of(task.size), task.source()
        target = TargetRef(source.engine, source.location, "", task.conn_id, task.hook_params or None)
        return lambda _: warehouse_size.effect_of(warehouse_size.find(source, task.warehouse), size, target)


class WarehouseResizeOperator(BaseOperator):
    """Sets the size of a Snowflake warehouse. The undo restores the size it had, unless someone has resized it since.

    :param size: such as `LARGE`, `X-Large` or `2X-Large`.
    :param wait: end only when all of its compute is there.
    :param role: one with MODIFY on the warehouse, if the connection's has not.
    """

    is_saga_step: ClassVar[bool] = True
    template_fields: Sequence[str] = ("conn_id", "warehouse", "size", "role")
    ui_color = "#d7ecff"

    def __init__(
        self, *, conn_id: str, warehouse: str, size: str, wait: bool = True, role: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(size, str) and "{" not in size:
            warehouse_size.size_of(size)
        self.conn_id = conn_id
        self.warehouse = warehouse
        self.size = size
        self.wait = wait
        self.role = role
        if self.get_dag() is not None:
            saga_of(self)
        adopt(self, _ResizeRole())

    @property
    def hook_params(self) -> Mapping[str, str]:
        return {"role": self.role} if self.role else {}

    def source(self) -> Source:
        return AirflowConnections().resolve(self.conn_id, self.hook_params)

    def execute(self, context: Context) -> None:
        as_task(self._resize)

    def scale_back(self, task_id: str | None = None, **kwargs: Any) -> BaseOperator:
        """A teardown after the saga, which restores the size however that has ended: committed or held too."""
        saga = saga_of(self)
        name = task_id or "_".join([*(str(each).rpartition(".")[2] for each in (saga.group_id, self.task_id)), "back"])
        task = ScaleBackOperator(
            task_id=name, step_id=self.task_id, dag=self.dag, task_group=saga.parent_group, **kwargs
        )
        task.as_teardown()
        task.set_upstream(saga.settle)
        return task

    def _resize(self) -> None:
        source, size = self.source(), warehouse_size.size_of(self.size)
        before = warehouse_size.find(source, self.warehouse)
        if before.size != size:
            warehouse_size.resize(source, before.name, size, wait=self.wait)
        if (now := warehouse_size.find(source, self.warehouse).size) != size:
            raise RollbackError(
                Code.UNCONFIRMED,
                f"Read again, the warehouse {before.name} is {now}, and not {size}.",
                "Find out what else resizes it.",
            )
        self.log.info("The warehouse %s was %s, and is %s.", before.name, before.size, size)


class ScaleBackOperator(BaseOperator):
    """Made by `WarehouseResizeOperator.scale_back`."""

    ui_color = "#eeeeee"

    def __init__(self, *, step_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step_id = step_id

    def execute(self, context: Context) -> None:
        as_task(lambda: self._restore(SagaRun(saga_of(self.dag.get_task(self.step_id)), context)))

    def _restore(self, run: SagaRun) -> None:
        for step in reversed(run.ending().live):
            if task_id_of(step.name) == self.step_id and step.plan and step.plan.effect:
                size = built_in(step.plan.effect, run.client.targets.reach)
                if size.look().standing is Standing.IN_PLACE:
                    size.undo()
                self.log.info("%s", size.look().text)
