from __future__ import annotations

from urllib.parse import urlsplit

import airflow  # noqa: F401 (first imported in a test, it would keep logging to that test's captured stream)
import pytest

from tests.airflow_front.conftest import airflow_database, dags, ledger_path, mailbox, warehouse  # noqa: F401
from tests.cli.driver import Cli
from tests.operations.world import Pager, World


@pytest.fixture
def world(warehouse, monkeypatch: pytest.MonkeyPatch) -> World:  # noqa: F811
    if warehouse.is_postgres:
        monkeypatch.setenv("PGPASSWORD", urlsplit(warehouse.url).password)
    return World(warehouse)


@pytest.fixture
def pager(monkeypatch: pytest.MonkeyPatch) -> Pager:
    """The default route."""
    made = Pager()
    monkeypatch.setattr("builtins.rollback_test_pager", made, raising=False)
    monkeypatch.setenv("AIRFLOW__ROLLBACK__NOTIFY", "builtins.rollback_test_pager")
    return made


@pytest.fixture
def cli(ledger_path, capsys: pytest.CaptureFixture[str]) -> Cli:  # noqa: F811
    return Cli(str(ledger_path), capsys)
