"""Real DAG runs in this process, which can be cleared and marked as in the UI."""

from __future__ import annotations

import secrets
import shutil
import textwrap
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from airflow_rollback_provider import RollbackClient
from airflow_rollback_provider.core.saga import Saga
from tests.airflow_front.warehouse import DAY

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "example_dags"
HEADER = """\
from datetime import timedelta
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, TaskGroup, task, task_group
from airflow_rollback_provider import *

def add(task_id, order, amount=1, **more):
    sql = f"UPDATE raw.orders SET amount = amount + {amount} WHERE id = {order}"
    return SqlChangeOperator(task_id=task_id, conn_id="warehouse", sql=sql, **more)

def reload(**more):
    where = "order_date = '{{ ds }}'"
    usual = dict(task_id="reload", conn_id="warehouse", table="raw.orders", where=where, mode="replace")
    return BackfillOperator(**usual | {"select": "SELECT * FROM landing.orders WHERE " + where} | more)

def stock(task_id, sql, **more):
    return SQLExecuteQueryOperator(task_id=task_id, conn_id="warehouse", sql=sql, **more)

def broken():
    return SqlChangeOperator(task_id="broken", conn_id="warehouse", sql="DELETE FROM raw.missing")

def write(sql):
    from airflow.sdk import BaseHook
    BaseHook.get_hook("warehouse").run(sql)

NO_NULLS = SqlCheck("SELECT * FROM {slice} WHERE amount IS NULL", name="no nulls")
"""


def dag_source(dag_id: str, body: str, dag_args: str = "") -> str:
    return f"{HEADER}\nwith DAG({dag_id!r}, {dag_args}) as dag:\n{textwrap.indent(textwrap.dedent(body), '    ')}"


@dataclass(frozen=True)
class Run:
    dag: Any
    run_id: str

    @property
    def state(self) -> str:
        with _session() as session:
            return str(self._record(session).state)

    @property
    def tasks(self) -> dict[str, str]:
        with _session() as session:
            found = self._record(session).get_task_instances(session=session)
            return {ti.task_id + f"[{ti.map_index}]" * (ti.map_index >= 0): ti.state for ti in found}

    @property
    def sagas(self) -> list[Saga]:
        """Newest first."""
        return [saga for saga in RollbackClient().sagas() if saga.spec.origin.get("run_id") == self.run_id]

    @property
    def saga(self) -> Saga:
        return self.sagas[0]

    def tries(self, task_id: str) -> int:
        with _session() as session:
            return self._record(session).get_task_instance(task_id, session=session).try_number

    def xcom(self, task_id: str, key: str = "return_value") -> Any:
        with _session() as session:
            ti = self._record(session).get_task_instance(task_id, session=session)
            return ti.xcom_pull(task_id, key=key, session=session)

    def asset_events(self) -> list[tuple[str, str]]:
        from airflow.models.asset import AssetEvent

        with _session() as session:
            events = session.query(AssetEvent).filter_by(source_run_id=self.run_id)
            return sorted((event.asset.name, event.source_task_id) for event in events)

    def clear(self, task_id: str, *, downstream: bool = True, only_failed: bool = False) -> None:
        with _session() as session:
            whole = self._record(session).dag
            part = whole.partial_subset(task_ids=[task_id], include_downstream=downstream, include_upstream=False)
            whole.clear(task_ids=list(part.task_dict), run_id=self.run_id, only_failed=only_failed, session=session)
        self._go_on()

    def mark_success(self, task_id: str) -> None:
        with _session() as session:
            whole = self._record(session).dag
            whole.set_task_instance_state(task_id=task_id, run_id=self.run_id, state="success", session=session)
        self._go_on()

    def _go_on(self) -> None:
        """The loop of `dag.test()`, which cannot take up a run that exists."""
        from airflow.sdk.definitions.dag import _run_task

        with _session() as session:
            record = self._record(session)
            record.state = "running"
            session.commit()
            while record.state == "running":
                session.expire_all()
                ready, _ = record.update_state(session=session)
                for ti in ready:
                    ti.try_number += 1
                    ti.state = "scheduled"
                session.commit()
                for ti in ready:
                    _run_task(ti=ti, task=self.dag.get_task(ti.task_id))

    def _record(self, session: Any) -> Any:
        from airflow.models.dagbag import DBDagBag
        from airflow.models.dagrun import DagRun

        record = session.query(DagRun).filter_by(dag_id=self.dag.dag_id, run_id=self.run_id).one()
        record.dag = DBDagBag().get_latest_version_of_dag(self.dag.dag_id, session=session)
        return record


@dataclass(frozen=True)
class Dags:
    """The DAGs folder."""

    folder: Path

    def example(self, name: str, dag_id: str | None = None) -> Any:
        shutil.copytree(EXAMPLES, self.folder, ignore=shutil.ignore_patterns("*.py"), dirs_exist_ok=True)
        return self._load(name, (EXAMPLES / f"{name}.py").read_text(), dag_id)

    def write(self, body: str, dag_args: str = "") -> Any:
        name = f"dag_{secrets.token_hex(4)}"
        return self._load(name, dag_source(name, body, dag_args))

    def _load(self, name: str, source: str, dag_id: str | None = None) -> Any:
        from airflow_rollback_provider.hooks.dag_files import dag_bag

        path = self.folder / f"{name}.py"
        path.write_text(source)
        bag = dag_bag(path)
        assert not bag.import_errors, bag.import_errors
        return bag.dags[dag_id or name]


def run_dag(dag: Any, day: str | None = DAY, /, **conf: Any) -> Run:
    date = datetime.fromisoformat(day).replace(tzinfo=UTC) if day else None
    return Run(dag, dag.test(logical_date=date, run_conf=conf).run_id)


def _session() -> Any:
    from airflow.utils.session import create_session

    return create_session(scoped=False)
