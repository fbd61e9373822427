from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pytest

from tests.airflow_front.inboxes import Mailbox, Slack, running_mailbox, running_slack
from tests.airflow_front.runs import Dags
from tests.airflow_front.warehouse import Warehouse, stocked


@pytest.fixture(autouse=True)
def ledger_path(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """A ledger for each test, in a folder whose name needs quoting. Tasks export their context, so that is reset."""
    path = tmp_path / "Dana's files" / "ledger.db"
    monkeypatch.setenv("AIRFLOW__ROLLBACK__LEDGER_URL", str(path))
    monkeypatch.setattr("airflow_rollback_provider.service.escalation_delivery.PAUSES", (0.01, 0.01))
    yield path
    for name in [name for name in os.environ if name.startswith("AIRFLOW_CTX_")]:
        del os.environ[name]


@pytest.fixture(scope="session")
def airflow_database() -> None:
    from airflow.sdk.execution_time import supervisor
    from airflow.utils.db import initdb

    initdb()
    # Airflow 3.1's `dag.test()` builds its API anew for each task, which takes seconds. Later versions keep it.
    supervisor.in_process_api_server = cache(supervisor.in_process_api_server)


@pytest.fixture
def dags(airflow_database: None) -> Iterator[Dags]:
    """Emptied after each test, since `dag.test()` parses all of it."""
    folder = Path(os.environ["AIRFLOW_HOME"], "dags")
    folder.mkdir(exist_ok=True)
    yield Dags(folder)
    shutil.rmtree(folder)


@pytest.fixture
def warehouse(request: pytest.FixtureRequest, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Warehouse:
    """The connection `warehouse`: DuckDB, unless the test asks for "postgres"."""
    on_postgres = getattr(request, "param", "duckdb") == "postgres"
    made = stocked(request.getfixturevalue("postgres_url") if on_postgres else tmp_path / "shop.duckdb")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", made.connection)
    return made


@pytest.fixture
def mailbox(monkeypatch: pytest.MonkeyPatch) -> Iterator[Mailbox]:
    """The connection `smtp_default`, and the default route."""
    with running_mailbox() as running:
        monkeypatch.setenv("AIRFLOW_CONN_SMTP_DEFAULT", running.connection)
        monkeypatch.setenv("AIRFLOW__ROLLBACK__NOTIFY_EMAIL", "{owner}@example.com")
        yield running


@pytest.fixture
def slack(monkeypatch: pytest.MonkeyPatch) -> Iterator[Slack]:
    """The webhook connection `slack_default`."""
    with running_slack() as running:
        monkeypatch.setenv("AIRFLOW_CONN_SLACK_DEFAULT", running.connection)
        yield running
