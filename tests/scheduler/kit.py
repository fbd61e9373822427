"""What the scenes' DAG files import."""

# ruff: noqa: F401

from __future__ import annotations

import os
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.triggers.file import FileTrigger
from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, Asset, BaseOperator, TaskGroup, task, task_group

from airflow_rollback_provider import *  # noqa: F403
from airflow_rollback_provider import BackfillOperator, SqlChangeOperator, SqlCheck
from tests.scheduler.waiting import eventually

NO_NULLS = SqlCheck("SELECT * FROM {slice} WHERE amount IS NULL", name="no nulls")
RETRY = {"retries": 1, "retry_delay": timedelta(0)}


def warehouse() -> str:
    """The scene's connection."""
    return os.environ["SCENE"]


def raise_amount(order: int, source: str = "") -> str:
    return f"UPDATE raw.orders SET amount = amount + 1 {source and f'FROM {source}'} WHERE id = {order}"


def add(task_id: str, order: int, *, stalls: bool = False, **more):
    """A step that shows if it ran twice. One that stalls stays in its query until the scene lets it go."""
    sql = raise_amount(order, source="stall()" if stalls else "")
    return SqlChangeOperator(task_id=task_id, conn_id=warehouse(), sql=sql, **more)


def reload(**more):
    where = "order_date = '{{ ds }}'"
    usual = {"task_id": "reload", "conn_id": warehouse(), "table": "raw.orders", "where": where, "mode": "replace"}
    return BackfillOperator(**usual | {"select": f"SELECT * FROM landing.orders WHERE {where}"} | more)


def write(sql: str) -> None:
    """On a connection of the task's own, as any tool would."""
    PostgresHook(warehouse()).run(sql)


class Deferring(BaseOperator):
    """Writes order 1, waits in the triggerer for the gate `trigger`, and writes order 2."""

    def execute(self, context):
        write(raise_amount(1))
        self.defer(trigger=FileTrigger(str(mark("trigger.open")), poke_interval=0.5), method_name="go_on")

    def go_on(self, context, event):
        write(raise_amount(2))


def note(name: str, line: object) -> None:
    """An effect outside any database, which the test reads with `scene.notes`."""
    with mark(name).open("a") as file:
        print(line, file=file)


def publish():
    return EmptyOperator(task_id="publish")


def mark(name: str) -> Path:
    """A file through which a task and its test signal each other."""
    return Path(os.environ["SCENE_FOLDER"], name)


def gate(name: str):
    """A hook that waits until the test opens the gate."""

    def wait(*_):
        mark(f"{name}.reached").touch()
        eventually(mark(f"{name}.open").exists, f"the gate {name}", seconds=3600)

    return wait


def fail(*_):
    """A hook that fails until the test mends it."""
    if not mark("mended").exists():
        raise RuntimeError("This task is broken.")


def die_once(*_):
    """A hook that does what the kernel does to a task that takes too much memory."""
    if not mark("died").exists():
        mark("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def on(worker: str) -> dict[str, str]:
    """Operator arguments that send a task to one of the scene's Celery workers."""
    return {"executor": "CeleryExecutor", "queue": f"{os.environ['SCENE']}_{worker}"}
