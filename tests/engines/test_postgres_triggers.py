"""What Postgres triggers write is undone like our own writes."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    D2,
    ROW1,
    ROW3,
    S0,
    ZERO,
    ZEROED,
)
from airflow_rollback_provider.testing.trial import BY_CALL, BY_HAND

MIXED = f"UPDATE t SET amt = 0; DELETE FROM t WHERE id = 1; {ADD_ROW3}"
CELLS = "SELECT id, day, amt, note FROM t"
LOG = "CREATE TABLE log (id serial PRIMARY KEY, op text, at timestamptz DEFAULT now())"
LOG_IT = "INSERT INTO log (op) VALUES (TG_OP); RETURN NULL"


def trigger(when, body, each="FOR EACH ROW", kind=""):
    return f"""
        CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;
        CREATE {kind} TRIGGER fire {when} ON t {each} EXECUTE FUNCTION fire()
    """


@pytest.mark.parametrize("way", [BY_CALL, BY_HAND])
@pytest.mark.parametrize(
    ("kind", "clock"),
    [
        ("timestamptz", "now()"),
        ("timestamptz(0)", "clock_timestamp()"),
        ("timestamp", "now() AT TIME ZONE 'Asia/Tokyo'"),
    ],
)
def test_updated_at_needs_no_declaring(pg, kind, clock, way):
    pg.db.execute(
        f"ALTER TABLE t ADD touched {kind} DEFAULT '2013-01-01'",
        trigger("BEFORE INSERT OR UPDATE", f"NEW.touched := {clock}; RETURN NEW"),
    )
    saga_id = pg.begin(MIXED)
    pg.db.execute("UPDATE t SET note = 'x' WHERE id = 2")
    result = pg.end(saga_id, way)
    assert pg.db.query(CELLS) == [ROW1, (2, D2, 20, "x")]
    assert result.state is State.ROLLED_BACK


@pytest.mark.parametrize("event", ["INSERT OR UPDATE", "INSERT"])
def test_a_clock_trigger_that_only_the_undo_fires(pg, event):
    pg.db.execute(
        "ALTER TABLE t ADD touched timestamptz DEFAULT '2013-01-01'",
        trigger(f"BEFORE {event}", "NEW.touched := now(); RETURN NEW"),
    )
    pg.undo(pg.commit("DELETE FROM t"))
    assert pg.db.query(CELLS) == S0


def test_a_time_that_the_statement_itself_sets_is_restored_and_compared(pg):
    pg.db.execute("ALTER TABLE t ADD paid timestamptz DEFAULT '2013-01-01'", trigger("BEFORE UPDATE", "RETURN NEW"))
    pg.round_trip("UPDATE t SET paid = now()")
    saga_id = pg.commit("UPDATE t SET paid = now()")
    pg.db.execute("UPDATE t SET paid = '2014-01-01' WHERE id = 1")
    assert pg.blocked(saga_id, Code.CONFLICT).conflicts == 1


def test_a_version_counter_must_be_called_volatile(pg):
    pg.db.execute(
        "ALTER TABLE t ADD version int DEFAULT 1",
        trigger("BEFORE UPDATE", "NEW.version := OLD.version + 1; RETURN NEW"),
    )
    saga_id = pg.commit(ZERO)
    assert "version" in str(pg.blocked(saga_id, Code.UNCONFIRMED).error)
    pg.undo(saga_id, volatile=["version"])
    assert pg.db.query(CELLS) == S0
    pg.undo(pg.commit(ZERO, Slice("t", volatile="version")))
    assert pg.db.query(CELLS) == S0


@pytest.mark.parametrize("way", [BY_CALL, BY_HAND])
@pytest.mark.parametrize(
    ("each", "kind"),
    [("FOR EACH ROW", ""), ("FOR EACH STATEMENT", ""), ("DEFERRABLE INITIALLY DEFERRED FOR EACH ROW", "CONSTRAINT")],
    ids=["row", "statement", "deferred"],
)
def test_an_audit_log_keeps_only_their_entries(pg, each, kind, way):
    pg.db.execute(LOG, trigger("AFTER INSERT OR UPDATE OR DELETE", LOG_IT, each, kind))
    saga_id = pg.begin(MIXED)
    ours = set(pg.db.rows("log"))
    pg.db.execute("UPDATE t SET note = 'x' WHERE id = 2")
    theirs = set(pg.db.rows("log")) - ours
    pg.end(saga_id, way)
    assert pg.db.rows() == [ROW1, (2, D2, 20, "x")]
    assert set(pg.db.rows("log")) == theirs


def test_a_log_that_only_the_undo_writes_to_is_left_as_it_was(pg):
    pg.db.execute(LOG, trigger("AFTER DELETE", LOG_IT))
    pg.undo(pg.commit(ADD_ROW3))
    assert (pg.db.rows(), pg.db.rows("log")) == (S0, [])


@pytest.mark.parametrize("way", [BY_CALL, BY_HAND])
def test_a_trigger_that_the_undo_fires_does_not_cost_their_rows(pg, way):
    pg.db.execute(
        "CREATE TABLE notes (t int)", trigger("AFTER DELETE", "DELETE FROM notes WHERE t = OLD.id; RETURN NULL")
    )
    saga_id = pg.begin(ADD_ROW3)
    pg.db.execute("INSERT INTO notes VALUES (3)")
    undone = pg.end(saga_id, way).state is State.ROLLED_BACK
    assert (pg.db.rows(), pg.db.rows("notes")) == (S0 if undone else [*S0, ROW3], [(3,)])


def test_a_deferred_trigger_does_not_slip_past_a_fence(pg):
    pg.db.execute(LOG, trigger("AFTER UPDATE", LOG_IT, "DEFERRABLE INITIALLY DEFERRED FOR EACH ROW", "CONSTRAINT"))
    pg.refuse(Code.OUTSIDE_SLICE, ZERO, Slice("t"))


def test_a_trigger_that_writes_other_rows_of_the_table_is_followed(pg):
    echo = "UPDATE t SET note = NEW.amt WHERE id = 2; RETURN NULL"
    pg.db.execute("UPDATE t SET note = '10'", trigger("AFTER UPDATE", echo, "FOR EACH ROW WHEN (OLD.amt <> NEW.amt)"))
    pg.round_trip(f"{ZERO} WHERE id = 1")


@pytest.mark.parametrize(
    "body", ["RETURN NULL", "RAISE 'no deleting %', OLD.note || 'hush'"], ids=["swallows", "raises"]
)
def test_a_trigger_that_forbids_the_undo_leaves_everything(pg, body):
    saga_id = pg.commit(f"{ZERO}; {ADD_ROW3}")
    pg.db.execute(trigger("BEFORE DELETE", body))
    result = pg.client.undo(saga_id)
    assert not pg.db.run_script(pg.script(saga_id))
    assert (result.state, pg.db.rows()) == (State.COMMITTED, [*ZEROED, ROW3])
    assert result.error and "hush" not in repr([result, list(pg.ledger.entries())])
