import pytest

from airflow_rollback_provider.testing.conformance import (
    CascadingKeyCases,
    ConcurrentCases,
    Conformance,
    ConstraintCases,
    PropertyCases,
    RowTriggerCases,
)


class OnPostgres:
    @pytest.fixture
    def harness(self, postgres_harness):
        return postgres_harness

    @pytest.fixture
    def ledger_url(self, scratch):
        return str(scratch / "ledger.db")


class TestPostgres(OnPostgres, Conformance, ConstraintCases, CascadingKeyCases, RowTriggerCases, ConcurrentCases):
    total_trigger = """
        CREATE FUNCTION add_up() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN UPDATE total SET amt = amt + coalesce(NEW.amt, 0) - coalesce(OLD.amt, 0); RETURN NULL; END $$;
        CREATE TRIGGER add_up AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION add_up()
    """
    lowercase_trigger = """
        CREATE FUNCTION hush() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN NEW.note := lower(NEW.note); RETURN NEW; END $$;
        CREATE TRIGGER hush BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION hush()
    """
    truncating_function = """
        CREATE FUNCTION wipe() RETURNS integer LANGUAGE plpgsql AS $$ BEGIN TRUNCATE other; RETURN 0; END $$
    """


@pytest.mark.slow
class TestPostgresWithMoreSeeds(OnPostgres, PropertyCases):
    seeds = range(12, 50)
