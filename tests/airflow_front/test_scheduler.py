"""Sagas on a real scheduler, DAG processor and API server, with connections in Airflow's database."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx
import pytest

from airflow_rollback_provider import RollbackClient
from tests.airflow_front.inboxes import HOST, free_port
from tests.airflow_front.runs import EXAMPLES, dag_source
from tests.airflow_front.warehouse import BAD_DAY, DAY, RELOADED, SPOILED, stocked

pytestmark = pytest.mark.slow

KILLED = """
    import os, signal
    with SagaTaskGroup("s", owner="dana"):
        add("a", 1) >> add("b", 2, post_execute=lambda *_: os.kill(os.getpid(), signal.SIGKILL))
"""
TIMED_OUT = """
    with SagaTaskGroup("s", owner="dana"):
        add("a", 3) >> task.sensor(lambda: False, task_id="never", mode="reschedule", poke_interval=600)()
"""


def eventually(look: Callable[[], Any], seconds: float = 240) -> Any:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if found := look():
                return found
        except httpx.TransportError:
            pass
        time.sleep(1)
    pytest.fail(f"Nothing came of {look} in {seconds} s.")


@contextmanager
def running(home: Path, environment: dict[str, str], *command: str) -> Iterator[None]:
    with (home / f"{command[0]}.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "airflow", *command], env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture
def warehouse(postgres_url):
    return stocked(postgres_url)


@pytest.fixture
def api(tmp_path, warehouse, mailbox) -> Iterator[httpx.Client]:
    home, port = tmp_path / "home", free_port()
    dags = shutil.copytree(EXAMPLES, home / "dags")
    (dags / "killed.py").write_text(dag_source("killed", KILLED))
    (dags / "timed_out.py").write_text(
        dag_source(
            "timed_out", TIMED_OUT, "dagrun_timeout=timedelta(seconds=90), on_failure_callback=EscalateWithUndo()"
        )
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW_CONN_")} | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__API__BASE_URL": f"http://{HOST}:{port}",
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
    }
    subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], env=environment, check=True, capture_output=True)
    with ExitStack() as stack:
        stack.enter_context(running(home, environment, "api-server", "--host", HOST, "--port", str(port)))
        stack.enter_context(running(home, environment, "scheduler", "--skip-serve-logs"))
        stack.enter_context(running(home, environment, "dag-processor"))
        client = stack.enter_context(httpx.Client(base_url=f"http://{HOST}:{port}", trust_env=False, timeout=60))
        token = eventually(lambda: client.get("/auth/token").json()["access_token"])
        client.headers["Authorization"] = f"Bearer {token}"
        for name, given in [("warehouse", "--conn-uri"), ("smtp_default", "--conn-json")]:
            value = warehouse.connection if name == "warehouse" else mailbox.connection
            add = [sys.executable, "-m", "airflow", "connections", "add", name, given, value]
            subprocess.run(add, env=environment, check=True, capture_output=True)
        client.environment = environment
        yield client


def finished(api: httpx.Client, dag_id: str, day: str) -> tuple[str, dict[str, str]]:
    """The state of a new run, and those of its tasks."""
    runs = f"/api/v2/dags/{dag_id}/dagRuns"
    eventually(lambda: api.get(f"/api/v2/dags/{dag_id}").is_success)
    api.post(runs, json={"dag_run_id": day, "logical_date": f"{day}T00:00:00Z"}).raise_for_status()
    [state] = eventually(lambda: {api.get(f"{runs}/{day}").json()["state"]} & {"success", "failed"})
    tasks = api.get(f"{runs}/{day}/taskInstances").json()["task_instances"]
    return state, {task["task_id"]: task["state"] for task in tasks}


def test_commit_hold_and_rollback_on_a_real_scheduler(api, warehouse, mailbox):
    state, tasks = finished(api, "checked_backfill", DAY)
    assert (state, tasks["publish"], tasks["repair.undo_reload"]) == ("success", "success", "skipped")
    assert (warehouse.amounts(), mailbox.mails) == (RELOADED, [])
    events = api.get("/api/v2/assets/events").json()["asset_events"]
    assert [event["source_task_id"] for event in events] == ["repair.commit"]

    state, tasks = finished(api, "reload_orders", BAD_DAY)
    assert (state, tasks["repair.commit"], warehouse.amounts()) == (
        "failed",
        "upstream_failed",
        SPOILED | {4: 44, 6: 60},
    )
    [held] = mailbox.mails
    [saga_id] = re.findall(r"airflow-rollback undo (\w+)", held.text)
    undo = [sys.executable, "-m", "airflow", "rollback", "undo", saga_id]
    subprocess.run(undo, env=api.environment, check=True)
    assert warehouse.amounts() == RELOADED

    state, tasks = finished(api, "killed", DAY)
    assert (state, tasks["s.b"], tasks["s.undo_b"], tasks["s.undo_a"]) == ("failed", "failed", "success", "success")
    assert warehouse.amounts() == RELOADED

    assert finished(api, "timed_out", DAY)[0] == "failed"
    eventually(lambda: len(mailbox.mails) >= 3)
    assert warehouse.amounts() == RELOADED
    assert [mail.text.partition(".")[0] for mail in mailbox.mails] == ["BAD DATA IS LIVE", *["No bad data is live"] * 2]
    client = RollbackClient()
    assert [saga.state for saga in client.sagas()] == [*["rolled_back"] * 3, "committed"]
    assert not client.ledger.verify().faults
