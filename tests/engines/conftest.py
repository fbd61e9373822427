"""Trials on each engine. Every database starts with the conformance suite's table `t`."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.testing.duckdb_harness import DuckDBHarness
from airflow_rollback_provider.testing.trial import Trial
from tests.conformance.databases import (
    duckdb_harness,
    harness_at,
    postgres_harness,
    reused_postgres,
    scratch,
    trial_on,
    watched_ledger,
)
from tests.conformance.quick_run import pytest_collection_modifyitems

__all__ = [
    "duckdb_harness",
    "postgres_harness",
    "pytest_collection_modifyitems",
    "reused_postgres",
    "scratch",
    "trial_on",
    "watched_ledger",
]


@pytest.fixture
def trial_class():
    return Trial


@pytest.fixture
def duck(trial_on, duckdb_harness):
    return trial_on(duckdb_harness)


@pytest.fixture
def duck_file(trial_on, scratch):
    """Nothing keeps the file open, so every call reads what the last one wrote to it."""
    return trial_on(DuckDBHarness(scratch / "closed.duckdb"))


@pytest.fixture
def pg(trial_on, postgres_harness):
    return trial_on(postgres_harness)


@pytest.fixture
def own_pg(trial_on, postgres_server, postgres_url):
    """In a database of its own, for a test that changes settings or privileges."""
    return trial_on(harness_at(postgres_server, postgres_url))


@pytest.fixture(params=["duck", "pg"])
def trial(request):
    return request.getfixturevalue(request.param)
