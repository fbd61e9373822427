"""A run of dbt as a step."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.changes import Target, one_of
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.effects.dbt.job import COMMANDS, DbtJob
from airflow_rollback_provider.operators.adoption import refusal_of, refuse_later
from airflow_rollback_provider.operators.dates import require_dates
from airflow_rollback_provider.operators.failures import AirflowException
from airflow_rollback_provider.operators.rendering import Renderer
from airflow_rollback_provider.operators.saga_run import SagaRun
from airflow_rollback_provider.operators.step import StepOperator
from airflow_rollback_provider.operators.step_run import StepRun

if TYPE_CHECKING:
    import jinja2
    from airflow.sdk import Context

    from airflow_rollback_provider.service.dbt import DbtRun
    from airflow_rollback_provider.service.intents import Move

_FLAGS = {"true": True, "1": True, "false": False, "0": False, "none": False, "": False}


class DbtBuildOperator(StepOperator):
    """Runs dbt, having captured the relations that dbt says it will build. Its tests and contracts are checks.

    :param conn_id: the database that dbt writes. Unless you give a profile, one is made from it.
    :param project_dir: absolute, or from the DAG's folder. It is read only when the task runs.
    :param command: `build`, `run`, `seed` or `snapshot`.
    :param profiles_dir: with this or `profile`, the profile is your own. It must lead to the database of `conn_id`.
    :param schema: the target schema of the profile that is made.
    :param dbt_executable: the `dbt` of another environment.
    :param env: variables for dbt, on top of the worker's.
    :param writes: whole tables that hooks and macros write besides.
    :param sole_writer: nobody else writes those relations while dbt runs, so they may be restored without asking.
    """

    template_fields: Sequence[str] = (
        *("conn_id", "project_dir", "select", "exclude", "selector", "command", "full_refresh", "vars", "target"),
        *("profiles_dir", "profile", "schema", "dbt_executable", "env", "threads", "event_time_start"),
        *("event_time_end", "writes"),
    )
    ui_color = "#ffd9cc"
    plans_from_files = True

    def __init__(
        self,
        *,
        conn_id: str,
        project_dir: str | os.PathLike[str],
        select: str | Sequence[str] | None = None,
        command: str = "build",
        exclude: str | Sequence[str] | None = None,
        selector: str | None = None,
        full_refresh: bool | str = False,
        vars: Mapping[str, Any] | None = None,
        target: str | None = None,
        profiles_dir: str | os.PathLike[str] | None = None,
        profile: str | None = None,
        schema: str | None = None,
        dbt_executable: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        threads: int | str | None = None,
        event_time_start: str | date | None = None,
        event_time_end: str | date | None = None,
        sole_writer: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, sole_writer=sole_writer, **kwargs)
        if isinstance(command, str) and "{" not in command:
            one_of("command", command, COMMANDS)
        if self.batch is not None:
            raise RollbackError(Code.BAD_ARGUMENT, f"{self.task_id} cannot run in batches.", "Use a microbatch model.")
        self.project_dir = _text(project_dir)
        self.select = select
        self.command = command
        self.exclude = exclude
        self.selector = selector
        self.full_refresh = full_refresh
        self.vars = vars
        self.target = target
        self.profiles_dir = _text(profiles_dir)
        self.profile = profile
        self.schema = schema
        self.dbt_executable = _text(dbt_executable)
        self.env = env
        self.threads = threads
        self.event_time_start = event_time_start
        self.event_time_end = event_time_end
        self._running: DbtRun | None = None

    def job(self) -> DbtJob:
        """From its rendered fields."""
        refresh = _FLAGS.get(str(self.full_refresh).strip().lower())
        if refresh is None:
            raise RollbackError(
                Code.BAD_ARGUMENT, f"full_refresh cannot be {self.full_refresh!r}.", "Give True or False."
            )
        threads: Any = int(self.threads) if isinstance(self.threads, str) and self.threads.isdecimal() else self.threads
        program = self.dbt_executable
        return DbtJob(
            self._place(self.project_dir),
            self.command,
            self.select,
            self.exclude,
            self.selector,
            refresh,
            self.vars,
            self.target,
            self._place(self.profiles_dir) if self.profiles_dir else None,
            self.profile,
            self.schema,
            str(self._place(program)) if program and os.sep in program else program,
            self.env,
            threads,
            self.event_time_start,
            self.event_time_end,
        )

    def on_kill(self) -> None:
        if self._running:
            self._running.kill()

    def _place(self, path: str) -> Path:
        return Path(self.dag.folder, Path(path).expanduser()).absolute()

    def _do_render_template_fields(
        self,
        parent: Any,
        template_fields: Iterable[str],
        context: Context,
        jinja_env: jinja2.Environment,
        seen_oids: set[int],
    ) -> None:
        """Here `select` is not SQL: `models/orders.sql` is a selector, and no file to read."""
        others = [name for name in template_fields if name != "select" or parent is not self]
        super()._do_render_template_fields(parent, others, context, jinja_env, seen_oids)
        if parent is self and not refusal_of(self):
            try:
                require_dates(self, context, [self.select])
                self.select = Renderer(self, context, jinja_env, seen_oids).value("the selection", self.select)
            except RollbackError as error:
                refuse_later(self, error)

    def preview(self, run: SagaRun, renderer: Renderer) -> Move:
        with self._listed(run, self.task_id, "preview", renderer) as listing:
            return listing.outside

    def _listed(self, run: SagaRun, name: str, token: str, renderer: Renderer) -> AbstractContextManager[DbtRun]:
        from airflow_rollback_provider.hooks.dbt import profile_of
        from airflow_rollback_provider.service.dbt import DbtStep, listed

        step = DbtStep(
            name,
            token,
            Target(conn_id=self.conn_id),
            self.job(),
            self.slices(),
            self.sole_writer,
            renderer.checks(self.checks),
            renderer.checks(self.pre_checks),
            self.limits,
            partial(profile_of, self.conn_id),
            self.consequences,
        )
        return listed(run.client, step, partial(self.log.info, "%s."))

    def _run(self, context: Context) -> dict[str, Any]:
        run = StepRun(self, context)
        if run.passed_over():
            return run.report()
        with ExitStack() as held:
            with run.admitting(refusal_of(self)):
                listing = self._listed(run.run, run.name, str(context["ti"].id), Renderer(self, context))
                self._running = running = held.enter_context(listing)
            try:
                run.permitted(lambda: running.perform(run.saga.id))
            except RollbackError as error:
                if error.code is not Code.TASK_FAILED:
                    raise
                # As with any protected task, a failure of the tool leaves the task its retries.
                raise AirflowException(str(error)) from None
        return run.report()


def _text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path
