"""A real Postgres server for the tests, and fresh databases on it."""

from __future__ import annotations

import os
import secrets
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support.postgres_programs import OLDEST, major_version, obtain, unprivileged

VARIABLE = "ROLLBACK_TEST_POSTGRES"
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "full_page_writes": "off",
    "max_connections": "300",
    "timezone": "UTC",
}


@dataclass(frozen=True)
class Database:
    url: str
    admin_url: str


@dataclass(frozen=True)
class PostgresServer:
    """`bindir` holds psql and pg_dump. `admin_url` logs in as a superuser."""

    bindir: Path
    admin_url: str

    @contextmanager
    def database(self) -> Iterator[Database]:
        """An empty database, owned by a new ordinary role. Both are dropped afterwards."""
        name, password = f"test_{secrets.token_hex(6)}", f"pw{secrets.token_hex(10)}"
        admin = urlsplit(self.admin_url)._replace(path=f"/{name}")
        owner = admin._replace(netloc=f"{name}:{password}@{admin.netloc.rpartition('@')[2]}")
        self._run(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'", f"CREATE DATABASE {name} OWNER {name}")
        try:
            yield Database(owner.geturl(), admin.geturl())
        finally:
            self._run(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)", f"DROP ROLE IF EXISTS {name}")

    def _run(self, *statements: str) -> None:
        with psycopg.connect(self.admin_url, autocommit=True) as connection:
            for statement in statements:
                connection.execute(statement)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running_postgres(settings: Mapping[str, str] | None = None) -> Iterator[PostgresServer]:
    """The server that `ROLLBACK_TEST_POSTGRES` names, or one that lasts for the block."""
    named = os.environ.get(VARIABLE, "")
    if "://" in named:
        yield PostgresServer(obtain(), named)
        return
    bindir = Path(named).absolute() if named else obtain()
    if major_version(bindir) < OLDEST:
        raise RuntimeError(f"{VARIABLE} must be a superuser URL, or the bin folder of Postgres {OLDEST} or later.")
    # Not pytest's own temporary folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="rollback-postgres-") as folder:
        password = _create_cluster(bindir, Path(folder))
        process, url = _start(bindir, Path(folder), password, settings)
        try:
            yield PostgresServer(bindir, url)
        finally:
            _stop(process)


def _create_cluster(bindir: Path, folder: Path) -> str:
    password = secrets.token_hex(12)
    (folder / "password").write_text(password)
    if account := unprivileged():
        for path in (folder, folder / "password"):
            os.chown(path, account["user"], account["group"])
    options = ["--username=postgres", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
    command = [bindir / "initdb", "--pgdata=data", "--no-sync", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **account)
    if done.returncode:
        raise RuntimeError(f"initdb failed:\n{done.stderr}")
    return password


def _start(
    bindir: Path, folder: Path, password: str, settings: Mapping[str, str] | None = None
) -> tuple[subprocess.Popen[bytes], str]:
    log = folder / "server.log"
    for _ in range(3):  # another process may take the port first
        port = free_port()
        url = f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
        options = [f"--{name}={value}" for name, value in {**SETTINGS, **(settings or {}), "port": port}.items()]
        with log.open("wb") as output:
            process = subprocess.Popen(
                [bindir / "postgres", "-D", "data", *options],
                cwd=folder,
                env={**os.environ, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **unprivileged(),
            )
        deadline = time.monotonic() + 60
        while process.poll() is None and time.monotonic() < deadline:
            if "ready to accept connections" in log.read_text():
                return process, url
            time.sleep(0.05)
        _stop(process)
    raise RuntimeError(f"Postgres did not start:\n{log.read_text()}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGQUIT)  # immediate shutdown: the data is thrown away
    process.wait(timeout=60)
