"""One try of a step's task: what must hold before any kind of step starts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.changes import Step
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import State, StepState
from airflow_rollback_provider.core.step_names import step_name, whole_step
from airflow_rollback_provider.operators.asking import Asker
from airflow_rollback_provider.operators.membership import saga_of
from airflow_rollback_provider.operators.saga_run import SagaRun, passes_over

if TYPE_CHECKING:
    from airflow.sdk import Context


class StepRun:
    def __init__(self, task: Any, context: Context) -> None:
        self.task = task
        self.run = SagaRun(saga_of(task), context)
        self.client = self.run.client
        self.saga = self.run.resumed()
        self.name = step_name(task.task_id, context["ti"].map_index)
        self.permitted = Asker(self.run, task, self.saga.id).permitted

    def apply(self, step: Step) -> None:
        self.permitted(lambda: self.client.run_step(self.saga.id, step))

    def passed_over(self) -> bool:
        """Whether a person has let the run go on with the saga as it stands."""
        if passes_over(self.saga):
            self.task.log.warning("Saga %s is %s, so %s is not run.", self.saga.id, self.saga.state, self.name)
        return passes_over(self.saga)

    @contextmanager
    def admitting(self, refusal: RollbackError | None = None) -> Iterator[None]:
        """Raise unless the step may start. That, or a refusal from the block, is recorded."""
        try:
            if self.saga.state is State.COMMITTED:
                raise RollbackError(
                    Code.WRONG_STATE,
                    f"Saga {self.saga.id} has committed, and {self.task.task_id} was cleared alone, so nothing would "
                    "check a rerun.",
                    f"Clear {self.task.task_id} with Downstream.",
                )
            self.run.require_in_place(self.task.get_flat_relative_ids(upstream=True))
            if refusal:
                raise refusal
            yield
        except RollbackError as error:
            self.client.fail_step(self.saga.id, self.name, error)
            raise

    def parts(self, *, afresh: bool = True) -> list[StepState]:
        """The ledger's steps for this one: a migration's parts, batches, or tries."""
        saga = self.client.saga(self.saga.id) if afresh else self.saga
        return [step for step in saga.steps.values() if whole_step(step.name) == self.name]

    def report(self) -> dict[str, Any]:
        """Log what the step wrote and how its checks went. Returns the counts."""
        parts, log = [part for part in self.parts() if part.live], self.task.log
        tables = [table for part in parts if part.plan for table in part.plan.tables]

        def totals(label: str | None) -> dict[str, int]:
            counted = [table for table in tables if label in {None, table.label}]
            return {kind: sum(getattr(table, kind) for table in counted) for kind in ("inserted", "updated", "deleted")}

        for label in dict.fromkeys(table.label for table in tables):
            counts = ", ".join(f"{count:,} {kind}" for kind, count in totals(label).items())
            log.info("%s: %s, in saga %s.", label, counts, self.saga.id)
        for part in parts:
            if part.opening and part.plan and part.plan.schema:
                for change in part.plan.schema.changes:
                    log.info("It %s %s %s.", change.action, change.kind, change.name)
            for note in part.plan.notes if part.plan else ():
                log.warning("%s", note)
            self._report_warehouse(part)
            for objection in part.objections:
                log.info("On a failure the saga is held, not undone: %s.", objection)
            for result in part.checks:
                say = log.info if result.passed else log.warning
                say("Check %s: expected %s; observed %s.", result.name, result.expected, result.observed)
        return {"saga_id": self.saga.id, **totals(None)}

    def _report_warehouse(self, part: StepState) -> None:
        from airflow_rollback_provider.service import second_line

        plan, log = part.plan, self.task.log
        if part.jobs:
            log.info("Query and job ids: %s.", ", ".join(part.jobs))
        if plan is None:
            return
        if plan.estimated_bytes is not None:
            log.info("%s.", second_line.estimate(plan.estimated_bytes))
        for point in plan.restore_points:
            copy = f" To copy it as it was: {point.statement}" if point.statement else ""
            log.info("Restore point: %s.%s", second_line.standing(point), copy)
        for warning in second_line.shortfalls(plan.restore_points, self.saga.spec.retention_days):
            log.warning("%s", warning)
