import pytest

from airflow_rollback_provider.testing.conformance import Conformance, ConstraintCases, PropertyCases


class OnDuckDB:
    @pytest.fixture
    def harness(self, duckdb_harness):
        return duckdb_harness

    @pytest.fixture
    def ledger_url(self, scratch):
        return str(scratch / "ledger.db")


class TestDuckDB(OnDuckDB, Conformance, ConstraintCases):
    pass


@pytest.mark.slow
class TestDuckDBWithMoreSeeds(OnDuckDB, PropertyCases):
    seeds = range(12, 50)
