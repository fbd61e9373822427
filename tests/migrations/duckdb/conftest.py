"""Trials on DuckDB. Every database starts with the conformance suite's table `t`."""

from __future__ import annotations

from contextlib import closing

import pytest

from airflow_rollback_provider.testing.conformance.base import CREATE_S0
from airflow_rollback_provider.testing.faults import WatchedLedger
from tests.conformance.databases import duckdb_harness, scratch
from tests.migrations.duckdb.exports import ExportTrial

__all__ = ["duckdb_harness", "scratch"]


@pytest.fixture
def duck(duckdb_harness, scratch):
    duckdb_harness.execute(CREATE_S0)
    with closing(WatchedLedger(str(scratch / "ledger.db"))) as ledger:
        yield ExportTrial(duckdb_harness, ledger)
