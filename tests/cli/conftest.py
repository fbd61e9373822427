from __future__ import annotations

from pathlib import Path

import airflow  # noqa: F401 (first imported in a test, it would keep logging to that test's captured stream)
import pytest

from tests.cli.driver import ORDERS, Cli, Database


@pytest.fixture
def cli(tmp_path: Path, capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch) -> Cli:
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "PGPASSWORD"):
        monkeypatch.delenv(name, raising=False)
    return Cli(str(tmp_path / "ledger.db"), capsys)


@pytest.fixture
def db(tmp_path: Path) -> Database:
    """DuckDB, with the table `orders`."""
    database = Database(f"duckdb:///{tmp_path / 'shop.duckdb'}")
    database.sql(ORDERS)
    return database


@pytest.fixture
def pg(postgres_url: str) -> Database:
    database = Database(postgres_url)
    database.sql(ORDERS)
    return database


@pytest.fixture(params=["db", "pg"], ids=["duckdb", "postgres"])
def either(request: pytest.FixtureRequest) -> Database:
    return request.getfixturevalue(request.param)
