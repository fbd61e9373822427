"""Tables on which the obvious undo would fail, or hit the wrong row."""

import pytest

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.testing.conformance.base import ADD_ROW3

CHILD = "CREATE TABLE c (p int REFERENCES k (id) ON DELETE CASCADE); INSERT INTO c VALUES (1), (2)"


def trigger(event, body, arguments=""):
    return (
        f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;"
        f"CREATE TRIGGER g {event} ON t FOR EACH ROW EXECUTE FUNCTION f({arguments})"
    )


@pytest.mark.parametrize(
    ("setup", "change"),
    [
        ("ALTER TABLE t ADD CHECK (amt > 10) NOT VALID", "UPDATE t SET amt = 11 WHERE id = 1"),
        (
            "CREATE TABLE k (id int PRIMARY KEY); ALTER TABLE t ADD FOREIGN KEY (amt) REFERENCES k NOT VALID",
            "DELETE FROM t",
        ),
        (trigger("BEFORE DELETE", "RAISE 'append only'"), ADD_ROW3),
        (
            "CREATE TABLE k (id int PRIMARY KEY, n int NOT NULL UNIQUE CHECK (n < 3));"
            f"INSERT INTO k VALUES (1, 1), (2, 2); {CHILD}",
            "UPDATE k SET n = 0 WHERE id = 1; UPDATE k SET n = 1 WHERE id = 2; UPDATE k SET n = 2 WHERE id = 1",
        ),
    ],
    ids=["unvalidated check", "unvalidated foreign key", "append only", "swap with no room"],
)
def test_a_change_whose_undo_could_never_run_is_refused(pg, setup, change):
    pg.db.execute(setup)
    assert "trial of its undo" in pg.refuse(Code.NOT_UNDOABLE, change)


def test_a_unique_column_that_allows_null_serves_as_the_key_of_a_parent(pg):
    pg.db.execute(f"CREATE TABLE k (id int UNIQUE, n int); INSERT INTO k VALUES (1, 0), (2, 0); {CHILD}")
    pg.round_trip("UPDATE k SET n = 1")


@pytest.mark.parametrize("body", ["NEW.note := md5(NEW.note)", "NEW.day := now()"])
def test_what_an_insert_trigger_does_to_a_restored_row_is_taken_back(pg, body):
    pg.db.execute(trigger("BEFORE INSERT", body))
    before = pg.db.snapshot()
    pg.undo(pg.commit("DELETE FROM t"))
    assert pg.db.snapshot() == before


@pytest.mark.parametrize(
    ("body", "arguments"),
    [("PERFORM now()", "'paid_at'"), ("UPDATE k SET paid_at = now()", ""), ("IF NEW.paid_at = now() THEN END IF", "")],
)
def test_their_time_is_not_taken_for_a_triggers_stamp(pg, body, arguments):
    pg.db.execute("ALTER TABLE t ADD paid_at timestamptz; CREATE TABLE k (paid_at timestamptz)")
    pg.db.execute(trigger("BEFORE UPDATE", body, arguments))
    saga_id = pg.commit("INSERT INTO t (id) VALUES (3)")
    pg.db.execute("UPDATE t SET paid_at = now() WHERE id = 3")
    pg.blocked(saga_id, Code.CONFLICT)


def test_keys_that_a_collation_calls_equal_are_two_rows(duck):
    duck.db.execute("CREATE TABLE k (id VARCHAR COLLATE NOCASE PRIMARY KEY, n INT); INSERT INTO k VALUES ('A', 5)")
    duck.round_trip("INSERT INTO k VALUES ('a', 1)")


def test_an_error_that_quotes_a_row_is_reported_without_it(trial):
    trial.db.execute("UPDATE t SET note = 'hush'")
    message = trial.refuse(Code.STATEMENT_FAILED, "UPDATE t SET day = CAST(now() AT TIME ZONE note AS date)")
    assert "hush" not in message + repr(list(trial.ledger.entries()))


def test_a_secret_parameter_in_a_condition_stays_out_of_the_ledger(trial):
    trial.db.execute("UPDATE t SET note = 'hush' WHERE id = 1")
    trial.round_trip("DELETE FROM t WHERE note = :token", parameters={"token": "hush"})
    assert "hush" not in repr(list(trial.ledger.entries()))
