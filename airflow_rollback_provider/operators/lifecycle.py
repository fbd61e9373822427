"""The tasks that a `SagaTaskGroup` adds around its steps."""

from __future__ import annotations

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import Saga, SagaSpec, State
from airflow_rollback_provider.core.step_names import task_id_of
from airflow_rollback_provider.operators.adoption import role_of
from airflow_rollback_provider.operators.assets import announce, ask_as_task, declared
from airflow_rollback_provider.operators.entrances import is_entered
from airflow_rollback_provider.operators.failures import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSkipException,
    as_task,
)
from airflow_rollback_provider.operators.idle_undos import skip_idle_undos
from airflow_rollback_provider.operators.membership import conn_id_of, is_gate, is_step, saga_of
from airflow_rollback_provider.operators.rendering import Renderer
from airflow_rollback_provider.operators.saga_run import (
    CLEAR_ALL,
    FINISHED,
    GroupRun,
    SagaRun,
    passes_over,
    report,
    steer,
)

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_rollback_provider.service.escalation_delivery import Route

_LOOK_AGAIN = timedelta(seconds=10)


class SagaTask(BaseOperator):
    ui_color = "#eeeeee"

    def execute(self, context: Context) -> Any:
        as_task(lambda: steer(self, context))
        return as_task(lambda: self.perform(SagaRun(saga_of(self), context), context))

    def perform(self, run: SagaRun, context: Context) -> Any:
        raise NotImplementedError


class BeginOperator(SagaTask):
    """Begins the saga, or resumes a held one. Its XCom is the saga's id."""

    def prepare_template(self) -> None:
        """Airflow calls this once the DAG file has run: the last chance to see an edge or a task added late."""
        saga_of(self).wire()

    def perform(self, run: SagaRun, context: Context) -> str:
        from airflow_rollback_provider.operators.remedies import require_turn

        if run.group.wiring.begin_decides and not self._is_entered(run):
            raise AirflowSkipException("What precedes the saga's first tasks was skipped.")
        if committed := self._committed(run):
            self.log.info("Saga %s is %s already.", committed.id, committed.state)
            return committed.id
        if run.group.remediation:
            require_turn(GroupRun(run.group.remediation, context), run.group)
        self._require_shared_ledger(run)
        routes = run.routes()
        saga = run.client.begin(self._spec(run, routes))
        self.log.info("Saga %s is running, in the ledger %s.", saga.id, run.client.ledger.location)
        self._warn_of_silence(run, routes)
        try:
            self._validate_checks(run, context)
        except RollbackError as error:
            if not error.transient:
                # No teardown runs after a failed setup.
                run.client.settle(saga.id, error.problem)
                run.escalate(saga.id)
                raise
        return saga.id

    def _is_entered(self, run: SagaRun) -> bool:
        states: dict[str, list[str | None]] = {}
        for name, state in run.states_of(list(self.upstream_list)).items():
            states.setdefault(task_id_of(name), []).append(state)
        return is_entered(run.group.wiring.entrances, states)

    def _committed(self, run: SagaRun) -> Saga | None:
        """Clearing any task of the group clears this one too. That alone must not begin a saga that cannot end well."""
        last, group = run.latest(), run.group
        commit_stays = not run.to_come(group.commit)
        steps = {task.task_id for task in group.members if is_step(task)}
        steps_stay = all(state in FINISHED for name, state in run.states.items() if task_id_of(name) in steps)
        if last and last.accepted and last.released:
            return last
        if last and last.state is State.KEPT and not run.to_come(group.approve):
            return last
        if last and last.state is State.COMMITTED and (commit_stays or steps_stay):
            return last
        if last and commit_stays:
            raise RollbackError(
                Code.WRONG_STATE,
                f"{group.commit.task_id} was not cleared, so a rerun could never commit. Saga {last.id} is left as is.",
                CLEAR_ALL.format(self.task_id),
            )
        return None

    def _require_shared_ledger(self, run: SagaRun) -> None:
        """The tasks that follow would find out too, but only after one of them may have changed something."""
        from airflow.configuration import conf

        usual = conf.get("core", "executor", fallback="LocalExecutor").partition(",")[0]
        executors = {getattr(task, "executor", None) or usual for task in run.group}
        remote = sorted(name for name in executors if re.search("celery|kubernetes|edge|ecs|batch|lambda", name, re.I))
        if remote and run.client.ledger_source == "AIRFLOW_HOME":
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"With {remote[0]}, each worker would keep a ledger of its own ({run.client.ledger.location}), "
                "and one could not undo another's step.",
                "Set [rollback] ledger_url to a Postgres database that all workers reach.",
            )

    def _spec(self, run: SagaRun, routes: list[Route]) -> SagaSpec:
        from airflow_rollback_provider.core.dag_runs import parent_of
        from airflow_rollback_provider.operators.dag_run_layout import layout_of
        from airflow_rollback_provider.operators.remedies import remediation_of

        group, spec = run.group, run.group.spec
        origin = (
            run.origin(routes) | {"steps": [task.task_id for task in group.members if is_step(task)]} | declared(group)
        )
        if group.remediation:
            remediation = remediation_of(GroupRun(group.remediation, run.context))
            origin["remediation"], spec = remediation.saga.id, replace(spec, deadline=dump(remediation.deadline))
        if parent_of(origin):
            origin["layout"] = dump(layout_of(group.dag))
        days = run.client.retention_days if group.retention_days is None else group.retention_days
        return replace(spec, key=run.key, origin=origin, blocks=group.blocks(), retention_days=days)

    def _warn_of_silence(self, run: SagaRun, routes: list[Route]) -> None:
        from airflow_rollback_provider.service.escalation_delivery import NO_ROUTE

        courier, owner = run.client.courier, run.group.spec.owner
        problems = [courier.probe(route) for route in routes or courier.default_routes(owner)] or [NO_ROUTE]
        for problem in filter(None, problems):
            self.log.warning("If this saga fails, %s may not be told. %s", owner, problem)

    def _validate_checks(self, run: SagaRun, context: Context) -> None:
        from airflow_rollback_provider.hooks import dialect_of

        renderer = Renderer(self, context)
        used = list(filter(None, (_conn_id_of(task) for task in run.group.members if is_step(task))))
        for check in (check for group in (run.group, *run.group.joined) for check in group.checks):
            conn_id = getattr(check, "conn_id", None) or next(iter(used), None)
            templates = [conn_id, *(getattr(check, name) for name in getattr(check, "template_fields", ()))]
            if isinstance(conn_id, str) and "xcom" not in repr(templates).lower():  # no step has pushed one yet
                run.client.validate(renderer.checks(check), dialect_of(renderer.value("conn_id", conn_id)))


def _conn_id_of(task: Any) -> Any:
    return getattr(role_of(task), "conn_id", None) or conn_id_of(task)


class CommitOperator(SagaTask):
    """Runs the group's checks, and commits if the ledger shows every step as passed. It carries the steps' outlets."""

    def perform(self, run: SagaRun, context: Context) -> str:
        saga, group = run.resumed(), run.group
        if passes_over(saga):
            self.log.warning("Saga %s is %s, so what follows it goes on.", saga.id, saga.state)
            self.outlets = self.outlets if saga.state is State.KEPT else []
            return saga.id
        try:
            run.require_in_place(task.task_id for task in group.members)
            if cause := run.cause():
                raise RollbackError(Code(cause.code), cause.message, cause.fix)
            renderer = Renderer(self, context)
            checks, partial = run.group_checks(renderer)
            # With no step to judge, each goes by its own table, whatever the playbook wrote.
            validation = (renderer.checks(group.remediation.checks if group.remediation else ()), set[str]())
            saga = run.client.commit(saga.id, checks, [*partial, validation])
        except RollbackError as error:
            if not error.transient:
                run.client.stop(saga.id, error.problem)
            raise
        ran = {task_id_of(name) for name in run.named(["success"], group.outlets)}
        fired = [outlet for task_id in ran for outlet in group.outlets[task_id]]
        idle = [outlet for outlets in group.outlets.values() for outlet in outlets if outlet not in fired]
        self.outlets = [outlet for outlet in self.outlets if outlet not in idle]
        self.log.info("Saga %s has committed. To undo it: airflow-rollback undo %s", saga.id, saga.id)
        skip_idle_undos(run, saga)
        if self._gate_stayed_shut(run):
            raise AirflowSkipException("The saga's last tasks were all skipped, and so is what follows it.")
        return saga.id

    def _gate_stayed_shut(self, run: SagaRun) -> bool:
        """A sensor or a branch that lets no last task run is meant to stop what follows too."""
        members = run.group.members
        inside = {task.task_id for task in members}
        last = [task.task_id for task in members if inside.isdisjoint(task.downstream_task_ids)]
        return any(map(is_gate, members)) and not run.named(["success"], last)


class UndoOperator(SagaTask):
    """Undoes one step, after every step that the ledger recorded later. Skipped when there is nothing to undo."""

    ui_color = "#ffe9d6"
    step_id: str

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        from airflow_rollback_provider.operators.openlineage import lineage_of

        return lineage_of(self, task_instance, undoes=self.step_id)

    def perform(self, run: SagaRun, context: Context) -> None:
        saga = run.ending()
        if saga.state.unsettled:
            saga = run.client.stop(saga.id, run.cause())
        names = [step.name for step in saga.applied if task_id_of(step.name) == self.step_id]
        if doubts := [step.name for step in saga.in_doubt if task_id_of(step.name) == self.step_id]:
            raise AirflowFailException(f"It is not known what {doubts[0]} has done, so nothing is undone.")
        if not names or saga.accepted:
            skip_idle_undos(run, saga, after=self.task_id)
            raise AirflowSkipException("There is nothing to undo.")
        ask_as_task(run.client, context)
        if saga.state is State.UNDO_INCOMPLETE and not saga.holds:  # someone has cleared this task
            run.client.undo(saga.id, saga.spec.on_conflict, reason=f"{self.task_id} was cleared")
        saga = run.client.unwind(saga.id, names[0])
        steps = [saga.steps[name] for name in names]
        if all(step.undone for step in steps):
            for note in dict.fromkeys(note for step in steps if step.last_undo for note in step.last_undo.notes):
                self.log.warning("%s", note)
            if jobs := [job for step in steps if step.last_undo for job in step.last_undo.jobs]:
                self.log.info("Query and job ids of the undo: %s.", ", ".join(jobs))
            if remains := [effect for step in steps for effect in step.remains]:
                self.log.warning("%s is undone as far as it can be. What remains: %s", self.step_id, "; ".join(remains))
            else:
                self.log.info("%s is undone, and the restore is confirmed.", self.step_id)
            announce(run.client, self, [saga.id])  # `settle` cannot, since it fails
            return
        for step in steps:
            if step.live and step.last_undo:
                left = step.last_undo.problem or f"{step.last_undo.conflicts:,} rows are in conflict."
                raise AirflowFailException(f"The undo of {step.name} did not finish. {left}")
        raise AirflowSkipException("The saga is held for its owner." if saga.holds else "A later step is not undone.")


class SettleOperator(SagaTask):
    """Finishes what is left. Unless the saga committed, it tells the owner and fails the run."""

    def perform(self, run: SagaRun, context: Context) -> str:
        if run.to_come(run.group.commit):
            # Clearing only the failed tasks leaves the undo tasks finished. An edge from `commit` would do instead,
            # but then Airflow would judge the run by this task alone, and marking it would make the run green.
            raise AirflowRescheduleException(datetime.now(UTC) + _LOOK_AGAIN)  # type: ignore[no-untyped-call]
        saga = run.ending()
        if saga.state.unsettled:
            run.client.settle(saga.id, run.cause())
            saga = run.saga()
        if saga.released:
            run.client.passed_over(saga.id)
        if not saga.accepted:
            ask_as_task(run.client, context)
            self.log.warning("%s", run.client.escalation(saga.id).text)
            # Here, and not only in the failure callback, which Airflow kills after a few seconds.
            run.escalate(saga.id)
        self._retry_others(run, saga)
        if not saga.accepted:
            raise AirflowFailException(f"Saga {saga.id} is {saga.state}. {saga.stop.cause if saga.stop else ''}")
        return saga.id

    def _retry_others(self, run: SagaRun, saga: Saga) -> None:
        try:
            report(run.client.retry_in_passing(saga.id))
        except RollbackError as error:
            self.log.warning("Earlier escalations were not retried. %s", error)
