"""Google's stock job operators as exact steps. Their own `execute` runs; only the submitting of the job is ours."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.changes import Limits, SqlChange, Step, Target
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.operators.adoption import Performance, Role, refusal_of
from airflow_rollback_provider.operators.dates import require_dates
from airflow_rollback_provider.operators.failures import as_task
from airflow_rollback_provider.operators.membership import is_a
from airflow_rollback_provider.operators.outside import IrreversibleRole, OutsidePerformance, digest_of_arguments
from airflow_rollback_provider.operators.rendering import Renderer
from airflow_rollback_provider.operators.step_run import StepRun
from airflow_rollback_provider.operators.terms import StockRole, slices_of

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_rollback_provider.backends.bigquery.configured import Job
    from airflow_rollback_provider.core.saga import StepState


@dataclass(frozen=True)
class _Finished:
    """What the operators ask of a job."""

    job_id: str
    configuration: Mapping[str, Any]
    state = "DONE"
    errors = error_result = None

    def running(self) -> bool:
        return False

    def result(self, **_: Any) -> None:
        return None

    def to_api_repr(self) -> dict[str, Any]:
        return {"configuration": self.configuration}


class JobPerformance(Performance):
    role: StockJob

    def __init__(self, role: Role, task: Any, context: Context) -> None:
        super().__init__(role, task, context)
        self._around = Performance(role, task, context)
        self._exports = isinstance(task.configuration, Mapping) and _kinds(task.configuration) == {"extract"}
        if self._exports:
            reason = "an extract job writes files, which no undo removes"
            terms = IrreversibleRole(checks=self.role.checks, pre_checks=self.role.pre_checks, reason=reason)
            self._around = OutsidePerformance(terms, task, context)

    def before(self, own: Callable[[], None]) -> None:
        self._around.before(own)

    def execute(self, own: Callable[[], Any]) -> Any:
        return self._around.execute(own) if self._exports else as_task(lambda: self._execute(own))

    def after(self, own: Callable[[], None]) -> None:
        self._around.after(own)

    def _execute(self, own: Callable[[], Any]) -> Any:
        from airflow_rollback_provider.backends.bigquery.configured import OTHERWISE, Job

        task, role = self.task, self.role
        self._step = step = StepRun(task, self.context)
        self._made_from = digest_of_arguments(task, "")
        self._afresh = bool(getattr(task, "force_delete", False))
        given = {name: getattr(task, name) for name in ("project_id", "location", "impersonation_chain")}
        self._hook_params = {name: value for name, value in given.items() if value}
        if step.passed_over():
            return None
        with step.admitting(refusal_of(task)):
            if getattr(task, "external_table", False):
                raise RollbackError(
                    Code.NOT_UNDOABLE,
                    f"{step.name} creates an external table through the API, where no undo can follow it.",
                    f"Use a MigrationOperator with CREATE EXTERNAL TABLE. {OTHERWISE}",
                )
            renderer = Renderer(task, self.context)
            self._writes = slices_of(step.name, renderer.value("writes", role.writes))
            require_dates(task, self.context, renderer.templates)
            self._checks, self._pre_checks = renderer.checks(role.checks), renderer.checks(role.pre_checks)
            idle = not is_a(task, {"GCSToBigQueryOperator"}) and Job(task.configuration).writes_nothing
        if not idle:
            # With `durable`, a rerun after an undo would find the old job, and take the work for done.
            with _set(task, _submit_job=self._submit, deferrable=False, durable=False, force_delete=False):
                return own()
        result = own()
        if self._checks or self._pre_checks or any(part.plan for part in step.parts()):
            self._commit(self._target(None), SqlChange("SELECT 1", self._writes), role.limits)
        else:
            step.client.pass_step(step.saga.id, step.name)
        return result

    def _submit(self, hook: Any, job_id: str) -> _Finished:
        from airflow_rollback_provider.backends.bigquery.configured import Job

        task, step = self.task, self._step
        task.job_id = None  # for `on_kill`, there is no job yet
        with step.admitting():
            job = Job(task.configuration, self._afresh)
            job.require_undoable()
            limits, target = job.within(self.role.limits), self._target(job.default_dataset)
            change = None if job.fills_table else job.statements(self._writes)
        if change is None:
            # The ledger keeps a step from running twice. A fixed id would keep it from running after an undo too.
            ran = self._fill(job, job_id if task.force_rerun else f"{job_id}_{secrets.token_hex(4)}", target, limits)
        else:
            ran = self._commit(target, change, limits)
        shown = {key: value for key, value in job.settings.items() if key == "destinationTable" and value}
        project = {"projectId": task.project_id or hook.project_id}
        return _Finished(ran or job_id, {job.kind: {key: project | table for key, table in shown.items()}})

    def _fill(self, job: Job, job_id: str, target: Target, limits: Limits) -> str | None:
        from airflow_rollback_provider.backends.bigquery import scratch
        from airflow_rollback_provider.backends.bigquery.session import BigQuerySession
        from airflow_rollback_provider.backends.bigquery.table_jobs import TableJob, recorded

        task, step, targets = self.task, self._step, self._step.client.targets
        with ExitStack() as stack:
            with step.admitting():
                source = targets.resolve(target)
                if source.engine != "bigquery":
                    raise RollbackError(
                        Code.UNKNOWN_ENGINE, f"{target.conn_id!r} is not a Google connection.", "Correct gcp_conn_id."
                    )
                backend = stack.enter_context(targets.open(source, limits))
                session = stack.enter_context(backend.reading())
                assert isinstance(session, BigQuerySession)
                if begun := self._begun():
                    change, ran = recorded(begun[0].request, job) or (SqlChange(["SELECT 1"]), None)  # is refused
                else:
                    filling = TableJob(session, job, self._writes)
                    say = task.log.warning if filling.replaces_all else task.log.info
                    say("The %s job %s.", job.kind, filling.summary)
                    backend.prepare()
                    task.job_id = None if job.kind == "copy" else job_id
                    change, ran = filling.run(job_id)
                    task.job_id = None
            session.scratch.clear()
            try:
                committed = self._commit(target, change, limits)
            finally:
                # Otherwise a later try goes on with the same statements, which read the scratch table.
                begun = self._begun()
                if not begun or any(part.name == step.name and part.plan for part in begun):
                    session.scratch += scratch.named_in(change.sql[-1])
        return ran or committed

    def _begun(self) -> list[StepState]:
        return [part for part in self._step.parts() if part.plan or part.in_doubt]

    def _target(self, dataset: str | None) -> Target:
        hook_params = self._hook_params | ({"dataset": dataset} if dataset else {})
        return Target(conn_id=self.task.gcp_conn_id, hook_params=hook_params)

    def _commit(self, target: Target, change: SqlChange | Migration, limits: Limits) -> str | None:
        """Returns the id of the last job that it took."""
        step, role = self._step, self.role
        whole = Step(
            step.name,
            target,
            change,
            self._checks,
            self._pre_checks,
            limits,
            batch=role.batch,
            sole_writer=role.sole_writer,
            consequences=role.consequences,
            made_from=self._made_from,
        )
        step.apply(whole)
        step.report()
        return next((job for part in reversed(step.parts()) for job in reversed(part.jobs)), None)


@dataclass(frozen=True)
class StockJob(StockRole):
    performance = JobPerformance


def _kinds(configuration: Mapping[str, Any]) -> set[str]:
    return {"query", "load", "copy", "extract"}.intersection(configuration)


@contextmanager
def _set(task: Any, **values: Any) -> Iterator[None]:
    """Past `__setattr__`, which would take them for the operator's arguments."""
    before = {name: vars(task)[name] for name in values if name in vars(task)}
    vars(task).update(values)
    try:
        yield
    finally:
        for name in values:
            del vars(task)[name]
        vars(task).update(before)
