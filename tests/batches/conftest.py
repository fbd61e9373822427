"""What every engine must do in batches is in the conformance suite. Here is the rest."""

from contextlib import closing

import pytest

from airflow_rollback_provider.testing.conformance.base import CREATE_S0
from airflow_rollback_provider.testing.conformance.batches import SIX_ROWS
from airflow_rollback_provider.testing.faults import WatchedLedger
from airflow_rollback_provider.testing.trial import Trial
from tests.conformance.databases import duckdb_harness, postgres_harness, reused_postgres, scratch

__all__ = ["duckdb_harness", "postgres_harness", "reused_postgres", "scratch"]


@pytest.fixture
def db(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'duckdb')}_harness")


@pytest.fixture
def ledger(scratch):
    with closing(WatchedLedger(str(scratch / "ledger.db"))) as ledger:
        yield ledger


@pytest.fixture
def six(db, ledger):
    db.execute(CREATE_S0, SIX_ROWS)
    return Trial(db, ledger)
