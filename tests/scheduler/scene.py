"""One test's corner of the cluster: its own DAGs, warehouse, ledger and mailbox."""

from __future__ import annotations

import json
import subprocess
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psycopg

from airflow_rollback_provider import RollbackClient
from airflow_rollback_provider.core.saga import Saga
from tests.airflow_front.inboxes import Mail, running_mailbox
from tests.airflow_front.warehouse import DAY, Warehouse, stocked
from tests.scheduler.cluster import Cluster, variables
from tests.scheduler.dag_runs import Run
from tests.scheduler.waiting import eventually
from tests.support import PostgresServer

# A sequence, since a running query sees it change.
STALL = """
CREATE SEQUENCE go_on;
CREATE FUNCTION stall() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN WHILE NOT (SELECT is_called FROM go_on) LOOP PERFORM pg_sleep(0.2); END LOOP; RETURN true; END $$
"""
SESSIONS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND "
TURNS = {dag_id: threading.Lock() for dag_id in ("rollback_sweeper", "rollback_undo")}


class Scene:
    """`settings` are its `[rollback]` options. Its DAG files set them, so that a sweep sees no other test's sagas."""

    def __init__(self, name: str, cluster: Cluster, postgres: PostgresServer, stack: ExitStack, engine: str) -> None:
        self.name, self.cluster, self.postgres, self.stack = name, cluster, postgres, stack
        self.folder = cluster.home.parent / name
        self.folder.mkdir()
        self.runs: list[Run] = []
        self.mailbox = stack.enter_context(running_mailbox())
        self._connect(f"{name}_smtp", json.loads(self.mailbox.connection))
        if engine == "postgres":
            self.warehouse: Warehouse = stocked(self.database())
            self.warehouse.run(STALL)
            url = urlsplit(self.warehouse.url)
            parts = {"host": url.hostname, "port": url.port, "login": url.username, "password": url.password}
            self._connect(name, {"conn_type": "postgres", "schema": url.path[1:], **parts})
        else:
            self.warehouse = stocked(self.folder / "shop.duckdb")
            self._connect(name, json.loads(self.warehouse.connection))
        self.settings: dict[str, Any] = {
            "ledger_url": self.database() if engine == "postgres" else str(self.folder / "ledger.db"),
            "notify_email": "{owner}@example.com",
            "notify_smtp_conn_id": f"{name}_smtp",
        }

    def database(self) -> str:
        return self.stack.enter_context(self.postgres.database()).url

    def api_connection(self) -> str:
        """The id of a new connection to this cluster's REST API."""
        url = self.cluster.environment["AIRFLOW__API__BASE_URL"]
        self._connect(
            f"{self.name}_api", {"conn_type": "http", "host": url, "login": "dana", "password": self.cluster.password}
        )
        return f"{self.name}_api"

    @property
    def environment(self) -> dict[str, str]:
        return variables({"rollback": self.settings}) | {"SCENE": self.name, "SCENE_FOLDER": str(self.folder)}

    def write(self, body: str, dag_args: str = "", suffix: str = "", *, settings: bool = True) -> str:
        """Adds a DAG, whose body has the names of `kit.py`. Without `settings`, each worker's own apply."""
        dag_id = self.name + suffix
        source = f"with DAG({dag_id!r}, {dag_args}):\n{textwrap.indent(textwrap.dedent(body), '    ')}"
        self.install(dag_id, f"from tests.scheduler.kit import *\n{source}", settings=settings)
        return dag_id

    def install(self, dag_id: str, source: str, *, settings: bool = True) -> None:
        environment = {name: value for name, value in self.environment.items() if settings or "SCENE" in name}
        draft, path = self.folder / "draft", self.cluster.home / "dags" / f"{dag_id}.py"
        draft.write_text(f"# An Airflow DAG\nimport os\nos.environ.update({environment!r})\n{source}")
        draft.rename(path)
        parsed = """SELECT NULL FROM serialized_dag WHERE dag_id = %s
            UNION ALL SELECT stacktrace FROM import_error WHERE filename = %s"""
        [(error,), *_] = eventually(lambda: self.cluster.peek(parsed, dag_id, path.name), f"the DAG {dag_id}")
        assert not error, error

    def trigger(self, dag_id: str, day: str | None = DAY, user: str = "dana", **conf: Any) -> Run:
        body = {"dag_run_id": f"{self.name}_{len(self.runs)}", "logical_date": day and f"{day}T00:00:00Z", "conf": conf}
        self.cluster.api("POST", f"dags/{dag_id}/dagRuns", body, user)
        self.runs.append(Run(self.cluster, dag_id, body["dag_run_id"]))
        return self.runs[-1]

    def start(self, body: str, dag_args: str = "", day: str | None = DAY, user: str = "dana") -> Run:
        return self.trigger(self.write(body, dag_args), day, user)

    def shipped(self, dag_id: str, user: str = "dana", **conf: Any) -> Run:
        """A finished run of a DAG that the provider ships. There is one of each, so the scenes take turns."""
        with TURNS[dag_id]:
            self.install(dag_id, f"from airflow_rollback_provider.dags import {dag_id}")
            run = self.trigger(dag_id, None, user, **conf)
            run.ends()
        return run

    def sweep(self) -> None:
        run = self.shipped("rollback_sweeper")
        assert run.state == "success", run.tasks

    def sweeps_until_settled(self, sweep: Callable[[], Any] | None = None) -> None:
        """A sweep spares a saga while the process of its step lives, and Airflow takes a while to end one."""
        eventually(lambda: not self.client.attended(self.saga), "the step's worker to end")
        (sweep or self.sweep)()

    def spawn(self, program: str, *words: str) -> subprocess.Popen[str]:
        """Starts `airflow` or `airflow-rollback` on the scheduler's machine."""
        process = subprocess.Popen(
            [Path(sys.executable).with_name(program), *words],
            env=self.cluster.environment | self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def command(self, *words: str) -> str:
        process = self.spawn(*words)
        output, errors = process.communicate(timeout=900)
        assert process.returncode == 0, output + errors
        return output

    def answer(self, *words: str) -> Any:
        return json.loads(self.command("airflow-rollback", *words, "--json"))

    @cached_property
    def client(self) -> RollbackClient:
        client = RollbackClient(self.settings["ledger_url"])
        self.stack.callback(client.ledger.close)
        return client

    @property
    def sagas(self) -> list[Saga]:
        """Oldest first."""
        return list(self.client.sagas())[::-1]

    @property
    def saga(self) -> Saga:
        [only] = self.sagas
        return only

    @property
    def states(self) -> list[str]:
        return [saga.state.value for saga in self.sagas]

    @property
    def mails(self) -> list[Mail]:
        return self.mailbox.mails

    @property
    def told(self) -> list[str]:
        """The first sentence of each mail."""
        return [mail.text.partition(".")[0] for mail in self.mails]

    def amounts(self) -> dict[int, int | None]:
        return self.warehouse.amounts()

    def reaches(self, gate: str) -> None:
        eventually((self.folder / f"{gate}.reached").exists, f"a task at the gate {gate}")

    def open(self, gate: str) -> None:
        (self.folder / f"{gate}.open").touch()

    def notes(self, name: str) -> list[str]:
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def mend(self) -> None:
        (self.folder / "mended").touch()

    def stalled(self) -> list[Any]:
        """The queries that are in `stall()` or `pg_sleep`."""
        return self.warehouse.run(SESSIONS + r"state = 'active' AND query ~ '(stall|pg_sleep)\('")

    def stalls(self, count: int = 1) -> None:
        eventually(lambda: len(self.stalled()) >= count, "a query to stall")

    def let_go(self) -> None:
        """Lets every stalled query go on, and waits for its end."""
        self.warehouse.run("SELECT nextval('go_on')")
        eventually(lambda: not self.stalled(), "the stalled queries to end")

    @contextmanager
    def locking(self, order: int) -> Iterator[None]:
        """Another writer holds a row, so that whoever wants it waits."""
        with psycopg.connect(self.warehouse.url) as connection:
            connection.execute("SELECT FROM raw.orders WHERE id = %s FOR UPDATE", [order])
            yield

    def blocks(self) -> None:
        eventually(lambda: self.warehouse.run(SESSIONS + "wait_event_type = 'Lock'"), "a query to wait for a lock")

    def check_the_end(self) -> None:
        """What holds after every test."""
        assert not any(saga.state.unsettled for saga in self.sagas)
        assert not self.client.ledger.verify().faults

    def report(self) -> str:
        lines = [f"Logs are under {self.cluster.home.parent}, by the name {self.name}."]
        tasks = """SELECT task_id, state FROM task_instance WHERE strpos(dag_id || run_id, %s) > 0
            ORDER BY run_id, start_date LIMIT 40"""
        lines.append(", ".join(f"{task} {state}" for task, state in self.cluster.metadata.execute(tasks, [self.name])))
        logs = (log for log in self.cluster.home.parent.glob("**/attempt=*.log") if self.name in str(log))
        for log in sorted(logs)[:80]:
            for entry in map(json.loads, log.read_text().splitlines()):
                if entry.get("level") in ("error", "critical"):
                    causes = [f"{cause['exc_type']}: {cause['exc_value']}" for cause in entry.get("error_detail", ())]
                    lines.append(f"{log.parent.name}/{log.name}: {entry['event']} {' <- '.join(causes)}"[:600])
        for saga in self.sagas[:3]:
            lines.append(f"{saga.id} {saga.state}: " + " ".join(str(event.action) for event in saga.events))
        return "\n".join(lines)

    def _connect(self, conn_id: str, fields: dict[str, Any]) -> None:
        extra = json.dumps(fields.pop("extra", {}))
        self.cluster.api("POST", "connections", {"connection_id": conn_id, "extra": extra, **fields})
