"""What every step of a saga shares."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseOperator

from airflow_rollback_provider.core.changes import Backfill, Batch, Limits, Parameters, Slice, SqlChange, Step, Target
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.saga import StepState
from airflow_rollback_provider.core.step_names import whole_step
from airflow_rollback_provider.operators.adoption import refusal_of, refuse_later
from airflow_rollback_provider.operators.asking import keep_answer
from airflow_rollback_provider.operators.dates import require_dates
from airflow_rollback_provider.operators.failures import as_task
from airflow_rollback_provider.operators.links import SagaLink
from airflow_rollback_provider.operators.membership import enclosing_saga, saga_of
from airflow_rollback_provider.operators.rendering import Renderer, as_tuple
from airflow_rollback_provider.operators.saga_run import SagaRun, steer
from airflow_rollback_provider.operators.step_run import StepRun
from airflow_rollback_provider.operators.terms import batch_of, consequences_of, slices_of

if TYPE_CHECKING:
    import jinja2
    from airflow.sdk import Context

    from airflow_rollback_provider.service.intents import Move


class StepOperator(BaseOperator):
    """A change that commits together with its undo. Its XCom holds the saga's id and row counts.

    :param writes: slices that it may write. A write outside them is refused.
    :param parameters: values for the placeholders in its SQL.
    :param checks: judge its rows once they are written.
    :param pre_checks: must pass before it writes.
    :param max_rows: a change of more rows is refused.
    :param lock_timeout: seconds to wait for each lock.
    :param statement_timeout: seconds for which a statement may run.
    :param batch: commit the change one key range at a time.
    :param max_bytes: on BigQuery, the most that any one of its jobs may bill.
    :param sole_writer: for SQL that a warehouse can only run as a `window`: nobody else writes there meanwhile.
    :param consequence: a class that its SQL does not show, such as `spend`.
    """

    is_saga_step: ClassVar[bool] = True
    template_fields: Sequence[str] = ("conn_id", "writes", "parameters")
    operator_extra_links = (SagaLink(),)
    ui_color = "#d7ecff"
    _made_from: Any = None

    def __init__(
        self,
        *,
        conn_id: str,
        writes: Sequence[Slice] | Slice = (),
        parameters: Parameters = None,
        checks: Sequence[Check] | Check = (),
        pre_checks: Sequence[Check] | Check = (),
        max_rows: int | None = None,
        lock_timeout: float | None = None,
        statement_timeout: float | None = None,
        batch: Batch | None = None,
        max_bytes: int | None = None,
        sole_writer: bool = False,
        consequence: Sequence[str] | str = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.writes = writes
        self.parameters = parameters
        self.checks = checks
        self.pre_checks = pre_checks
        self.limits = Limits(max_rows, lock_timeout, statement_timeout, max_bytes)
        self.sole_writer = sole_writer
        self.batch = batch_of(self.task_id, batch)
        self.consequences = consequences_of(consequence)
        if self.get_dag() is not None:
            saga_of(self)

    def change(self) -> SqlChange | Backfill | Migration:
        """What the step does, from its rendered fields."""
        raise NotImplementedError

    def statements(self, field: str) -> str | tuple[str, ...]:
        texts = as_tuple(getattr(self, field))
        if not all(isinstance(text, str) for text in texts):
            raise RollbackError(
                Code.BAD_ARGUMENT, f"The {field} of {self.task_id} is not text.", "Give SQL, a .sql file, or a list."
            )
        return texts[0] if len(texts) == 1 else texts

    def slices(self) -> tuple[Slice, ...]:
        return slices_of(self.task_id, self.writes)

    def execute(self, context: Context) -> dict[str, Any]:
        return as_task(lambda: self._run(context))

    def saga_answered(self, context: Context, **resumed_with: Any) -> dict[str, Any]:
        keep_answer(self, resumed_with)
        return self.execute(context)

    def preview(self, run: SagaRun, renderer: Renderer) -> Move:
        """What it will ask of the service, from its rendered fields."""
        parts = [step for step in run.saga().steps.values() if whole_step(step.name) == self.task_id]
        return self._step(self.task_id, self._change_in(run, parts, renderer), renderer)

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """OpenLineage's listener calls it after a failure too."""
        from airflow_rollback_provider.operators.openlineage import lineage_of

        return lineage_of(self, task_instance)

    def set_upstream(self, task_or_task_list: Any, edge_modifier: Any = None) -> None:
        super().set_upstream(task_or_task_list, edge_modifier)
        if group := enclosing_saga(self):
            group.wiring.guard_border()

    def set_downstream(self, task_or_task_list: Any, edge_modifier: Any = None) -> None:
        super().set_downstream(task_or_task_list, edge_modifier)
        if group := enclosing_saga(self):
            group.wiring.guard_border()

    def update_relative(self, other: Any, upstream: bool = True, edge_modifier: Any = None) -> None:
        """Airflow calls this when the other side draws the edge, and before the edge exists."""
        super().update_relative(other, upstream, edge_modifier)
        if group := enclosing_saga(self):
            group.wiring.cross_border(other.leaves if upstream else other.roots, upstream=upstream)

    def _do_render_template_fields(
        self,
        parent: Any,
        template_fields: Iterable[str],
        context: Context,
        jinja_env: jinja2.Environment,
        seen_oids: set[int],
    ) -> None:
        """The one hook that mapped tasks go through too. A failure waits for `execute`, where the ledger hears it."""
        if parent is not self:
            super()._do_render_template_fields(parent, template_fields, context, jinja_env, seen_oids)
            return
        renderer = Renderer(self, context, jinja_env, seen_oids)
        try:
            steer(self, context)
            for name in template_fields:
                setattr(self, name, renderer.value(name, getattr(self, name)))
            require_dates(self, context, renderer.templates)
        except RollbackError as error:
            refuse_later(self, error)

    def _run(self, context: Context) -> dict[str, Any]:
        run = StepRun(self, context)
        if run.passed_over():
            return run.report()
        with run.admitting(refusal_of(self)):
            renderer = Renderer(self, context)
            change = self._change_in(run.run, run.parts(afresh=False), renderer)
            step = self._step(run.name, change, renderer)
        try:
            run.apply(step)
        finally:
            if isinstance(change, Migration):
                with suppress(RollbackError):
                    self._log_plans(change, run.parts())
        return run.report()

    def _step(self, name: str, change: SqlChange | Backfill | Migration, renderer: Renderer) -> Step:
        checks, pre_checks = renderer.checks(self.checks), renderer.checks(self.pre_checks)
        step = Step(name, Target(conn_id=self.conn_id), change, checks, pre_checks, self.limits, batch=self.batch)
        return replace(step, sole_writer=self.sole_writer, consequences=self.consequences, made_from=self._made_from)

    def _change_in(self, run: SagaRun, parts: list[StepState], renderer: Renderer) -> SqlChange | Backfill | Migration:
        """`parts` are what the ledger has of earlier tries."""
        return self.change()

    def _log_plans(self, migration: Migration, parts: list[StepState]) -> None:
        from airflow_rollback_provider import plan_text

        for part in parts:
            if part.plan and part.plan.schema:
                self.log.info("The plan of %s:\n%s", part.name, plan_text.text(part.plan))
        if migration.undo_sql is not None and plan_text.ignores_given_undo(part.plan for part in parts):
            self.log.warning(plan_text.UNDO_NOT_USED)
