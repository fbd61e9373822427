"""A stock `SQLExecuteQueryOperator` as an exact step. Its own `execute` runs; only its hook's `run` is ours."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from io import StringIO
from typing import Any

from airflow_rollback_provider.core.changes import Parameters, SqlChange, Step, Target
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.operators.adoption import Performance, refusal_of
from airflow_rollback_provider.operators.dates import require_dates
from airflow_rollback_provider.operators.failures import as_task
from airflow_rollback_provider.operators.outside import digest_of_arguments
from airflow_rollback_provider.operators.reading import READ_ONLY_VIOLATION, when_file_is_free
from airflow_rollback_provider.operators.rendering import Renderer, as_tuple, names_a_file
from airflow_rollback_provider.operators.saga_run import SagaRun
from airflow_rollback_provider.operators.step_run import StepRun
from airflow_rollback_provider.operators.terms import StockRole, slices_of


class _Results:
    """Gives the handler the cursor of each statement that the hook would have shown it, and no other."""

    def __init__(self, units: list[list[str]], handler: Callable[[Any], Any] | None, dialect: str) -> None:
        self._handler = handler
        self._ids: dict[str, list[str]] = defaultdict(list)
        self._every = [text for unit in units for text in unit]
        self._seen: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
        self._shown: list[int | None] = []
        start = 0
        for unit in units:
            # Of several statements sent at once, Postgres and Snowflake show the first, and the others the last.
            first = dialect in ("postgres", "snowflake")
            self._shown.append(start + (0 if first else len(unit) - 1) if unit else None)
            start += len(unit)
        self._wanted = {self._every[place] for place in self._shown if place is not None}

    def __call__(self, text: str, cursor: Any) -> None:
        if query_id := getattr(cursor, "sfqid", None):
            self._ids[text].append(query_id)
        if self._handler and text in self._wanted:
            self._seen[text].append((self._handler(cursor), cursor.description))

    @property
    def heard(self) -> bool:
        return bool(self._seen)

    @property
    def query_ids(self) -> list[str]:
        """Snowflake's, one for each statement."""
        known = ((self._ids[text], self._every[place:].count(text)) for place, text in enumerate(self._every))
        return [ids[-from_end] for ids, from_end in known if len(ids) >= from_end]

    def of_each_unit(self) -> list[tuple[Any, Any]]:
        """From the last try of the transaction."""
        return [(None, None) if place is None else self._at(place) for place in self._shown]

    def _at(self, place: int) -> tuple[Any, Any]:
        text = self._every[place]
        from_end, seen = self._every[place:].count(text), self._seen.get(text, [])
        return seen[-from_end] if len(seen) >= from_end else (None, None)


class _Records:
    """A cursor whose rows are dicts, as the Snowflake hook gives with `return_dictionaries`."""

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def fetchall(self) -> list[dict[str, Any]]:
        return list(iter(self.fetchone, None))

    def fetchone(self) -> dict[str, Any] | None:
        row = self._cursor.fetchone()
        return row and dict(zip((column[0] for column in self._cursor.description), row, strict=True))


class StockSqlPerformance(Performance):
    role: StockRole

    def execute(self, own: Callable[[], Any]) -> Any:
        return as_task(lambda: self._execute(own))

    def _execute(self, own: Callable[[], Any]) -> Any:
        self._step = StepRun(self.task, self.context)
        self._made_from = digest_of_arguments(self.task, "")  # before the hook adds to them
        if refusal := refusal_of(self.task):
            with self._step.admitting(refusal):
                pass
        return self.perform(own)

    def perform(self, own: Callable[[], Any]) -> Any:
        task = self.task
        hook, target = _hook_of(task)
        self.take_over(hook, target)
        vars(task)["get_db_hook"] = lambda: hook
        try:
            return own()
        finally:
            del vars(task)["get_db_hook"], vars(hook)["run"]

    def take_over(self, hook: Any, target: Target) -> None:
        self._hook, self._target = hook, target
        self._plain_run, hook.run = hook.run, self._run

    def read(self, sql: Any, autocommit: bool, parameters: Any, **given: Any) -> Any:
        return self._plain_run(sql, autocommit, parameters, **given)

    def _run(
        self,
        sql: str | Iterable[str],
        autocommit: bool = False,
        parameters: Any = None,
        handler: Callable[[Any], Any] | None = None,
        split_statements: bool | None = None,
        return_last: bool = True,
        **more: Any,
    ) -> Any:
        from airflow.providers.common.sql.hooks.handlers import return_single_query_results

        from airflow_rollback_provider.sql.idle import Idle, idleness

        step, role, hook = self._step, self.role, self._hook
        sql = sql if isinstance(sql, str) else list(sql)
        if split_statements is None:
            usual = inspect.signature(self._plain_run).parameters.get("split_statements")
            split_statements = usual is not None and usual.default is True
        texts = sql if isinstance(sql, list) else _split(hook, sql) if split_statements else [sql]
        if parameters is not None and not isinstance(parameters, Mapping | Sequence):
            parameters = list(parameters)
        try:
            dialect, units = self._read(texts, parameters)
        except RollbackError as error:
            fix = f"{error.fix} If the task writes nothing, say so with saga.read_only(task)."
            with step.admitting(RollbackError(error.code, error.message, fix)):
                raise
        idle = None if role.checks or role.pre_checks else idleness([one for unit in units for one in unit], dialect)
        if idle and not any(part.plan for part in step.parts(afresh=False)):
            given = {"handler": handler, "split_statements": split_statements, "return_last": return_last, **more}
            try:
                if idle is Idle.READS and dialect == "postgres":
                    return self._idle(lambda: self._read_only(sql, parameters=parameters, **given))
                return self._idle(lambda: self.read(sql, autocommit, parameters, **given))
            except Exception as error:
                if getattr(error, "sqlstate", None) != READ_ONLY_VIOLATION:
                    raise
                self.task.log.info("The query writes, so it is run with an undo.")
        handle = (lambda cursor: handler(_Records(cursor))) if handler and more.get("return_dictionaries") else handler
        results = _Results(units, handle, dialect) if handler or dialect == "snowflake" else None
        if not step.passed_over():
            self._change([text for text, unit in zip(texts, units, strict=True) if unit], parameters, dialect, results)
        if results and dialect == "snowflake":
            hook.query_ids = results.query_ids
        if results is None or handler is None:
            return None
        if not results.heard:
            self.task.log.warning("The statements were not run in this try, so their results are not known.")
        each = results.of_each_unit()
        single = return_single_query_results(sql, return_last, split_statements)
        hook.descriptions = [description for _, description in (each[-1:] if single else each)]
        return each[-1][0] if single else [result for result, _ in each]

    def _read(self, texts: list[str], parameters: Parameters) -> tuple[str, list[list[str]]]:
        from airflow_rollback_provider.backends import backend_for
        from airflow_rollback_provider.sql import bind_all
        from airflow_rollback_provider.sql.idle import statement_texts

        if name := next((text for text in texts if names_a_file(text) and " " not in text), None):
            raise RollbackError(
                Code.BAD_FILE,
                f"Airflow did not read {name!r}: it takes sql= for a file only if it ends in .sql, in lower case.",
                "Rename the file, and give its name without a template.",
            )
        dialect = backend_for(self._step.client.targets.resolve(self._target).engine).dialect
        return dialect, [statement_texts(text, dialect) for text in bind_all(texts, parameters, dialect)]

    def _idle(self, run: Callable[[], Any]) -> Any:
        step = self._step
        if step.saga.accepted:
            return when_file_is_free(run, self.task.log, self.role.limits.lock_timeout)
        with step.admitting():
            result = when_file_is_free(run, self.task.log, self.role.limits.lock_timeout)
        step.client.pass_step(step.saga.id, step.name)
        return result

    def _read_only(self, sql: Any, **given: Any) -> Any:
        """A function that a query calls may write. Then Postgres refuses it, and nothing has happened."""
        hook, connect = self._hook, self._hook.get_conn

        def get_conn() -> Any:
            connection = connect()
            connection.rollback()
            connection.read_only = True
            return connection

        hook.get_conn = get_conn
        try:
            return self._plain_run(sql, autocommit=False, **given)
        finally:
            del vars(hook)["get_conn"]

    def _change(self, texts: list[str], parameters: Parameters, dialect: str, results: _Results | None) -> None:
        from airflow_rollback_provider.service.redaction import Secrets

        step = self._step
        with step.admitting():
            hook_params = dict(self._target.hook_params or {})
            if Secrets(None, step.client.journal.hide).data(hook_params) != hook_params:
                raise RollbackError(
                    Code.BAD_ARGUMENT,
                    f"The hook_params of {step.name} seem to hold a credential, and its undo would have to keep them.",
                    "Move that setting into the connection's extras.",
                )
            whole = _step_of(
                step.name, self.role, Renderer(self.task, self.context), self._target, texts, parameters, dialect
            )
        step.apply(replace(whole, listener=results, made_from=self._made_from))
        step.report()


def _step_of(
    name: str,
    role: StockRole,
    renderer: Renderer,
    target: Target,
    texts: list[str],
    parameters: Parameters,
    dialect: str,
) -> Step:
    from airflow_rollback_provider.sql import is_migration

    writes = slices_of(name, renderer.value("writes", role.writes))
    require_dates(renderer.task, renderer.context, renderer.templates)
    change: SqlChange | Migration = SqlChange(texts, writes, parameters)
    if is_migration(texts, parameters, dialect):
        if writes:
            raise RollbackError(
                Code.BAD_ARGUMENT, f"{name} is a migration, which writes= cannot fence.", "Leave it out."
            )
        change = Migration(texts, parameters=parameters)
    step = Step(name, target, change, renderer.checks(role.checks), renderer.checks(role.pre_checks), role.limits)
    return replace(step, batch=role.batch, sole_writer=role.sole_writer, consequences=role.consequences)


def _hook_of(task: Any) -> tuple[Any, Target]:
    hook_params = dict(task.hook_params or {})  # making the hook adds the connection's extras to them
    hook = task.get_db_hook()
    if task.database and hook.conn_type == "snowflake":
        hook_params["schema"] = hook.schema  # which is where the operator puts it
    elif task.database and getattr(hook, "database", None):
        hook_params["database"] = hook.database
    return hook, Target(conn_id=getattr(hook, hook.conn_name_attr), hook_params=hook_params)


def _split(hook: Any, sql: str) -> list[str]:
    """As the hook's own `run` does."""
    if hook.conn_type != "snowflake":
        return list(hook.split_sql_string(sql))
    from snowflake.connector.util_text import split_statements

    return [text for text, _ in split_statements(StringIO(sql)) if text]


@dataclass(frozen=True)
class StockSql(StockRole):
    performance = StockSqlPerformance

    def preview(self, run: SagaRun, task: Any, renderer: Renderer) -> Step | None:
        from airflow_rollback_provider.backends import backend_for
        from airflow_rollback_provider.sql import bind_all
        from airflow_rollback_provider.sql.idle import idleness, statement_texts

        made_from, texts = digest_of_arguments(task, ""), list(as_tuple(task.sql))
        task.hook_params = dict(task.hook_params or {})  # the task itself is still to run, perhaps in this process
        _, target = _hook_of(task)
        dialect = backend_for(run.client.targets.resolve(target).engine).dialect
        statements = [
            one for text in bind_all(texts, task.parameters, dialect) for one in statement_texts(text, dialect)
        ]
        if not (self.checks or self.pre_checks) and idleness(statements, dialect):
            return None
        step = _step_of(task.task_id, self, renderer, target, texts, task.parameters, dialect)
        return replace(step, made_from=made_from)
