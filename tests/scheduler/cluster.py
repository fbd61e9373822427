"""One Airflow installation on loopback: API server, scheduler, DAG processor, triggerer and workers."""

from __future__ import annotations

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import psutil
import psycopg

from tests.airflow_front.inboxes import HOST
from tests.scheduler.waiting import eventually, signs_of_life
from tests.support import PostgresServer, free_port

ROOT = Path(__file__).parents[2]
USERS = {"dana": "admin", "tom": "admin", "vic": "viewer", "otto": "admin"}
INBOX_POLICY = """
[defaults]
owner = "dana"
[domains.default]
level = "L3"
[domains.finance]
level = "L2"
approvers = ["tom"]
"""
SETTINGS = {
    "core": {
        "dags_are_paused_at_creation": False,
        "hostname_callable": "socket.gethostname",
        "dagbag_import_timeout": 120,
        "parallelism": 36,  # more than can wait at gates at once
        "simple_auth_manager_users": ",".join(f"{user}:{role}" for user, role in USERS.items()),
    },
    "scheduler": {
        "max_dagruns_per_loop_to_schedule": 50,
        "scheduler_idle_sleep_time": 0.3,
        "task_instance_heartbeat_timeout": 60,
        "task_instance_heartbeat_timeout_detection_interval": 2,
        "trigger_timeout_check_interval": 2,
        "use_job_schedule": False,
    },
    "dag_processor": {
        "bundle_refresh_check_interval": 1,
        "dag_file_processor_timeout": 240,
        "min_file_process_interval": 3600,
        "parsing_processes": 4,
        "print_stats_interval": 0,
        "refresh_interval": 2,
        "stale_bundle_cleanup_interval": 0,
        "stale_dag_threshold": 3600,
    },
    "workers": {"execution_api_timeout": 60, "min_heartbeat_interval": 8},
    "celery": {"operation_timeout": 60, "sync_parallelism": 1},
    "logging": {"colored_console_log": False},
}


def variables(settings: dict[str, dict[str, Any]]) -> dict[str, str]:
    return {
        f"AIRFLOW__{section}__{name}".upper(): str(value)
        for section, options in settings.items()
        for name, value in options.items()
    }


@dataclass
class Service:
    """An Airflow command, and every process that it starts."""

    process: psutil.Popen
    log: Path

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)] if self.process.poll() is None else []

    def kill(self) -> None:
        """As a power cut would. All are stopped first, so that none reports the death of another."""
        family: set[psutil.Process] = set()
        while found := set(self.family()) - family:
            family |= found
            for process in found:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


@contextmanager
def running(environment: dict[str, str], *command: str, preload: bool = True) -> Iterator[Service]:
    home = Path(environment["AIRFLOW_HOME"])
    log, module = home / f"{command[0]}.log", "tests.scheduler.launch" if preload else "airflow"
    with log.open("w") as output:
        process = psutil.Popen(
            [sys.executable, "-m", module, *command],
            env=environment,
            cwd=home,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    service = Service(process, log)
    try:
        yield service
    finally:
        service.kill()


@dataclass
class Cluster:
    home: Path
    environment: dict[str, str]
    metadata: psycopg.Connection
    password: str
    inbox_settings: dict[str, str]
    services: list[Service] = field(default_factory=list)
    clients: dict[str, httpx.Client] = field(default_factory=dict)

    def api(self, method: str, path: str, body: Any = None, user: str = "dana") -> Any:
        response = self.clients[user].request(method, f"/api/v2/{path}", json=body)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def peek(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """Airflow's own tables. Waiting on the API would take the processor from the tasks."""
        self.require_alive()
        return self.metadata.execute(sql, parameters).fetchall()

    def logged(self, service: str) -> str:
        return (self.home / f"{service}.log").read_text()

    def require_alive(self) -> None:
        for service in self.services:
            assert service.process.poll() is None, f"{service.log} ends:\n{service.log.read_text()[-3000:]}"

    def log_in(self, client: httpx.Client, user: str, password: str) -> bool:
        self.require_alive()
        with suppress(httpx.TransportError):
            token = client.post("/auth/token", json={"username": user, "password": password}).json()["access_token"]
            client.headers["Authorization"] = f"Bearer {token}"
            self.clients[user] = client
        return user in self.clients


@contextmanager
def running_cluster(
    home: Path, postgres: PostgresServer, broker: str | None, preload: bool = True
) -> Iterator[Cluster]:
    """Tasks run on the LocalExecutor. Given a broker, they can ask for the CeleryExecutor."""
    (home / "dags").mkdir()
    port, password = free_port(), secrets.token_hex(12)
    (home / "simple_auth_manager_passwords.json.generated").write_text(json.dumps(dict.fromkeys(USERS, password)))
    with ExitStack() as stack:
        database = stack.enter_context(postgres.database()).url
        own = {
            "api": {"base_url": f"http://{HOST}:{port}", "secret_key": secrets.token_hex(32)},
            "api_auth": {"jwt_secret": secrets.token_hex(32)},
            "celery": {"broker_url": broker, "result_backend": broker} if broker else {},
            "core": {"executor": "LocalExecutor,CeleryExecutor" if broker else "LocalExecutor"},
            "database": {"sql_alchemy_conn": database.replace("postgresql:", "postgresql+psycopg:")},
        }
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        environment |= variables(SETTINGS) | variables(own) | {"AIRFLOW_HOME": str(home), "PYTHONPATH": str(ROOT)}
        with running(environment, "db", "migrate", preload=False) as migration:
            assert migration.process.wait() == 0, migration.log.read_text()
        metadata = stack.enter_context(psycopg.connect(database, autocommit=True))
        (policy := home / "inbox-policy.toml").write_text(INBOX_POLICY)
        inbox = {"ledger_url": stack.enter_context(postgres.database()).url, "policy_file": str(policy)}
        serving = variables({"rollback": inbox, "core": {"auth_manager": "tests.scheduler.auth.SimpleAuthManager"}})
        cluster = Cluster(home, environment, metadata, password, inbox)
        signs_of_life.append(lambda: cluster.peek("SELECT max(end_date) FROM task_instance"))
        stack.callback(signs_of_life.clear)
        cluster.services += [
            stack.enter_context(service)
            for service in [
                running(environment | serving, "api-server", "--host", HOST, "--port", str(port), preload=False),
                running(environment, "scheduler", "--skip-serve-logs", preload=preload),
                running(environment, "dag-processor", preload=preload),
                running(environment, "triggerer", "--skip-serve-logs", preload=False),
            ]
        ]
        # The server closes an idle connection, perhaps just as it is used again.
        options = {"trust_env": False, "timeout": 120, "headers": {"Connection": "close"}}
        for user in USERS:
            client = stack.enter_context(httpx.Client(base_url=own["api"]["base_url"], **options))
            eventually(lambda client=client, user=user: cluster.log_in(client, user, password), "the API server", 600)
        yield cluster
