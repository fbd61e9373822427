"""Fixtures that give a harness for each engine."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.testing.conformance.base import CREATE_S0
from airflow_rollback_provider.testing.duckdb_harness import DuckDBHarness
from airflow_rollback_provider.testing.faults import WatchedLedger
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.postgres_harness import PostgresHarness
from airflow_rollback_provider.testing.trial import Trial
from tests.support.postgres import PostgresServer

MEMORY = "/dev/shm"


def harness_at(server: PostgresServer, url: str) -> PostgresHarness:
    @contextmanager
    def new_database() -> Iterator[str]:
        with server.database() as database:
            yield database.url

    return PostgresHarness(url, server.bindir / "psql", new_database)


@pytest.fixture(scope="session")
def reused_postgres(postgres_server: PostgresServer) -> Iterator[PostgresHarness]:
    with postgres_server.database() as database:
        yield harness_at(postgres_server, database.url)


@pytest.fixture
def postgres_harness(reused_postgres: PostgresHarness) -> PostgresHarness:
    """Emptying a database takes a tenth of the time that making one does."""
    schemas = reused_postgres.query("SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'")
    reused_postgres.execute(*(f"DROP SCHEMA {quote(name)} CASCADE" for (name,) in schemas), "CREATE SCHEMA public")
    return reused_postgres


@pytest.fixture
def scratch() -> Iterator[Path]:
    """In memory where the system offers it: the ledger and DuckDB sync every commit to disk."""
    with tempfile.TemporaryDirectory(dir=MEMORY if os.access(MEMORY, os.W_OK) else None) as folder:
        yield Path(folder)


@pytest.fixture
def duckdb_harness(scratch: Path) -> Iterator[DuckDBHarness]:
    """An idle connection keeps the file open, since opening and closing it costs more than most cases do."""
    harness = DuckDBHarness(scratch / "warehouse.duckdb")
    with harness.connect() as idle:
        idle.execute("SET threads = 1")
        yield harness


@pytest.fixture
def watched_ledger(scratch: Path) -> Iterator[WatchedLedger]:
    with closing(WatchedLedger(str(scratch / "ledger.db"))) as ledger:
        yield ledger


@pytest.fixture
def trial_on(trial_class: type[Trial], watched_ledger: WatchedLedger) -> Callable[[Harness], Trial]:
    """Gives a database the conformance suite's table `t`. A conftest supplies `trial_class`."""

    def start(db: Harness) -> Trial:
        db.execute(CREATE_S0)
        return trial_class(db, watched_ledger)

    return start
