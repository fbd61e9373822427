"""Isolates the tests from the machine's Airflow and from the network, and supplies Postgres and the emulators."""

from __future__ import annotations

import gc
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.missing import MISSING, missing
from tests.support.postgres import VARIABLE, Database, PostgresServer, running_postgres
from tests.support.programs import NotInstalledError
from tests.support.quiet import NO_TELEMETRY
from tests.support.thinning import thin_out

pytest_plugins = ["tests.support.sampling", "tests.support.warehouses.fixtures"]

# SQLite and DuckDB sync every commit, so temporary files are kept in memory where there is room to spare.
MEMORY = "/dev/shm"
if "TMPDIR" not in os.environ and os.access(MEMORY, os.W_OK):
    _memory = os.statvfs(MEMORY)
    if _memory.f_bavail * _memory.f_frsize > 8 << 30 and not _memory.f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = MEMORY

# Airflow reads its settings when it is first imported, which is before any fixture runs.
AIRFLOW_HOME = tempfile.mkdtemp(prefix="rollback-airflow-")
for variable in [name for name in os.environ if name.startswith(("AIRFLOW_", "OTEL_"))]:
    del os.environ[variable]
os.environ.update(NO_TELEMETRY, AIRFLOW_HOME=AIRFLOW_HOME)

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=500, derandomize=False)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    thin_out(items)


def pytest_collection_finish() -> None:
    gc.freeze()  # or each full collection walks all that Airflow and Great Expectations have imported


def pytest_unconfigure() -> None:
    shutil.rmtree(AIRFLOW_HOME, ignore_errors=True)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    skips = (report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in Counter(text.partition(MISSING)[2] for text in skips if MISSING in text).items():
        terminalreporter.write_sep("!", f"{count} TESTS DID NOT RUN", red=True, bold=True)
        terminalreporter.write_line(reason, red=True)


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[PostgresServer]:
    """One for each xdist worker."""
    with ExitStack() as stack:
        try:
            server = stack.enter_context(running_postgres())
        except NotInstalledError as error:
            missing(f"No Postgres ({error}). Install it, or set {VARIABLE} to a superuser URL or a bin folder.")
        yield server


@pytest.fixture
def postgres_database(postgres_server: PostgresServer) -> Iterator[Database]:
    with postgres_server.database() as database:
        yield database


@pytest.fixture
def postgres_url(postgres_database: Database) -> str:
    """A fresh, empty database, as the ordinary role that owns it."""
    return postgres_database.url


@pytest.fixture
def postgres_admin_url(postgres_database: Database) -> str:
    """The database of `postgres_url`, as a superuser."""
    return postgres_database.admin_url
