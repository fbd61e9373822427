"""Trials on DuckDB. Every database starts with the conformance suite's table `t`."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.testing.conformance.base import CREATE_S0
from tests.conformance.databases import duckdb_harness, scratch, watched_ledger
from tests.migrations.duckdb.exports import ExportTrial

__all__ = ["duckdb_harness", "scratch", "watched_ledger"]


@pytest.fixture
def duck(duckdb_harness, watched_ledger):
    duckdb_harness.execute(CREATE_S0)
    return ExportTrial(duckdb_harness, watched_ledger)
