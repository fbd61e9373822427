from __future__ import annotations

from contextlib import ExitStack, closing

import pytest

from airflow_rollback_provider.ledger import Ledger


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    return f"sqlite:///{tmp_path}/ledger.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def open_ledger(url):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Ledger(url, **options)))


@pytest.fixture
def ledger(open_ledger):
    return open_ledger()


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("airflow_rollback_provider.ledger.ledger.PAGE", 3)
