"""Keeps the demo's Airflow running on loopback, and ends every process of it afterwards."""

from __future__ import annotations

import http.client
import json
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil

from airflow_rollback_provider.cli.demo.home import PATIENCE, Home
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.ui import PREFIX

HOST = "127.0.0.1"
USER = "dana"
UNDO_DAG_ID = "rollback_undo"
_UNDO_DAG_FILE = f"from airflow_rollback_provider.dags import {UNDO_DAG_ID}  # noqa: F401\n"
_POLL = 0.5


def free_port(wanted: int | None) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, wanted or 0))
        except (OSError, OverflowError) as error:
            why = getattr(error, "strerror", "There is no such port")
            raise RollbackError(
                Code.BAD_ARGUMENT, f"Port {wanted} cannot be used: {why}.", "Leave out --port."
            ) from None
        return int(probe.getsockname()[1])


class Server:
    """Made before the story is told, so that the escalation links to the inbox."""

    def __init__(self, home: Home, port: int) -> None:
        self.url = f"http://{HOST}:{port}{PREFIX}/"
        self.password = secrets.token_urlsafe(12)
        self._home, self._port = home, port
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        passwords = home.path / "passwords.json"
        passwords.touch(0o600)
        passwords.write_text(json.dumps({USER: self.password}), encoding="utf-8")
        (home.path / "dags" / "undo.py").write_text(_UNDO_DAG_FILE, encoding="utf-8")
        home.configure(
            AIRFLOW__API__BASE_URL=f"http://{HOST}:{port}",
            AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION="False",
            AIRFLOW__CORE__HOSTNAME_CALLABLE="socket.gethostname",
            AIRFLOW__CORE__PARALLELISM="2",
            AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE=str(passwords),
            AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS=f"{USER}:admin",
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        shared = {
            "AIRFLOW__API__SECRET_KEY": secrets.token_hex(32),
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
            "no_proxy": HOST,
            "NO_PROXY": HOST,
        }
        with ExitStack() as stack:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
            stack.callback(self._end)
            for command in (
                ("api-server", "--host", HOST, "--port", str(self._port)),
                ("scheduler", "--skip-serve-logs"),
                ("dag-processor",),
            ):
                self._processes[command[0]] = self._home.start(command, shared)
            yield

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while not (self._home.has_dag(UNDO_DAG_ID) and self._answers()):
            if time.monotonic() > deadline:
                raise self._home.failure(f"Airflow was not ready after {PATIENCE} seconds.")
            self._rest()

    def wait_for_ctrl_c(self) -> None:
        with suppress(KeyboardInterrupt):
            while True:
                self._rest()

    def _rest(self) -> None:
        time.sleep(_POLL)
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise self._home.failure(f"Airflow's {name} has stopped.")

    def _answers(self) -> bool:
        connection = http.client.HTTPConnection(HOST, self._port, timeout=10)
        with closing(connection), suppress(OSError, http.client.HTTPException, ValueError, KeyError):
            connection.request("GET", "/api/v2/monitor/health")
            return bool(json.load(connection.getresponse())["scheduler"]["status"] == "healthy")
        return False

    def _end(self) -> None:
        """A task has a process group of its own. All are stopped first, so that none starts another meanwhile."""
        before = signal.signal(signal.SIGINT, signal.SIG_IGN)
        family: set[psutil.Process] = set()
        while found := set(self._family()) - family:
            family |= found
            for member in found:
                with suppress(psutil.NoSuchProcess):
                    member.suspend()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        for process in self._processes.values():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # the orphans of one that has died
            process.wait()
        signal.signal(signal.SIGINT, before)

    def _family(self) -> Iterator[psutil.Process]:
        for process in self._processes.values():
            if process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    yield (parent := psutil.Process(process.pid))
                    yield from parent.children(recursive=True)
