"""What a step may be told besides its work: where it writes, its checks and its limits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.changes import Batch, Limits, Slice
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.policy import Consequence
from airflow_rollback_provider.operators.adoption import Role
from airflow_rollback_provider.operators.previews import NotKnownYet
from airflow_rollback_provider.operators.rendering import Renderer, as_tuple

if TYPE_CHECKING:
    from airflow_rollback_provider.operators.saga_run import SagaRun
    from airflow_rollback_provider.service.intents import Move


@dataclass(frozen=True)
class StepRole(Role):
    is_step = True

    conn_id: str | None = None
    writes: Sequence[Slice] | Slice = ()
    checks: Sequence[Check] | Check = ()
    pre_checks: Sequence[Check] | Check = ()
    limits: Limits = field(default_factory=Limits)
    batch: Batch | None = None
    consequences: tuple[str, ...] = ()

    def preview(self, run: SagaRun, task: Any, renderer: Renderer) -> Move | None:
        """What the rendered task will ask of the service. `None` if it only reads."""
        raise NotKnownYet("its operator builds its statements as it runs")


@dataclass(frozen=True)
class StockRole(StepRole):
    """Of a stock operator, whose writes can be read from the task."""

    sole_writer: bool = False


def slices_of(task_id: str, writes: Any) -> tuple[Slice, ...]:
    if not all(isinstance(each, Slice) for each in as_tuple(writes)):
        raise RollbackError(
            Code.BAD_ARGUMENT, f"The writes of {task_id} are not slices.", "Give [Slice(table, where), ...]."
        )
    return as_tuple(writes)


def consequences_of(given: Sequence[str] | str) -> tuple[str, ...]:
    found = tuple(Consequence.of(each).value for each in as_tuple(given))
    if Consequence.IRREVERSIBLE in found:
        raise RollbackError(
            Code.BAD_ARGUMENT, "A step with an undo is not irreversible.", "Use saga.irreversible(task, reason)."
        )
    return found


def batch_of(task_id: str, batch: Any) -> Batch | None:
    if batch is not None and not isinstance(batch, Batch):
        raise RollbackError(
            Code.BAD_ARGUMENT, f"The batch of {task_id} is not a Batch.", 'Give batch=Batch(by="id", size=10_000).'
        )
    return batch
