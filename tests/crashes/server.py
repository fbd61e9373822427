"""A Postgres server of the test's own, which it may crash and start again on the same port."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from airflow_rollback_provider.testing.faults import PATIENCE
from tests.conformance.databases import MEMORY
from tests.support.missing import missing
from tests.support.postgres import SETTINGS, VARIABLE, _create_cluster, _stop, free_port
from tests.support.postgres_programs import obtain, unprivileged
from tests.support.programs import NotInstalledError

# A small server starts, and drops a database, sooner.
_SMALL = {"shared_buffers": "16MB", "max_connections": "30", "autovacuum": "off", "wal_level": "minimal"}


class Server:
    def __init__(self, bindir: Path, folder: Path) -> None:
        self._bindir, self._folder, self.port = bindir, folder, free_port()
        self.admin_url = f"postgresql://postgres:{_create_cluster(bindir, folder)}@127.0.0.1:{self.port}/postgres"
        # Lets a role with an MD5 password log in, which costs a fraction of what SCRAM does.
        (folder / "data" / "pg_hba.conf").write_text("host all all 127.0.0.1/32 md5\n")

    def start(self) -> None:
        settings = {**SETTINGS, **_SMALL, "max_wal_senders": 0, "port": self.port}
        log = self._folder / "server.log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [self._bindir / "postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items())],
                cwd=self._folder,
                env={**os.environ, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **unprivileged(),
            )
        deadline = time.monotonic() + PATIENCE
        while "ready to accept connections" not in log.read_text():
            assert self._process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)
        self.admin = psycopg.connect(self.admin_url, autocommit=True)

    def crash(self) -> None:
        """An immediate shutdown: no checkpoint, and no goodbye to any client."""
        _stop(self._process)
        with suppress(AttributeError):
            self.admin.close()

    def restart(self) -> None:
        self.crash()
        self.start()


@contextmanager
def memory_folder() -> Iterator[Path]:
    roomy = os.access(MEMORY, os.W_OK) and (room := os.statvfs(MEMORY)).f_bavail * room.f_frsize > 2 << 30
    with tempfile.TemporaryDirectory(prefix="rollback-crashes-", dir=MEMORY if roomy else None) as folder:
        yield Path(folder)


@contextmanager
def own_server() -> Iterator[Server]:
    named = os.environ.get(VARIABLE, "")
    try:
        bindir = Path(named).absolute() if named and "://" not in named else obtain()
    except NotInstalledError as error:
        missing(f"No Postgres ({error}). Install it, or set {VARIABLE} to its bin folder.")
    with memory_folder() as folder:
        server = Server(bindir, folder)
        try:
            server.start()
            yield server
        finally:
            server.crash()
