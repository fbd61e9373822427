import pytest

from airflow_rollback_provider.core.changes import Backfill, Batch, Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.batches import AMOUNTS, BY_ID, INCREMENT, amounts
from tests.batches.engines import on_postgres

pytestmark = [on_postgres, pytest.mark.slow]


def trigger(when, body):
    return f"""
        CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
        CREATE TRIGGER act {when} UPDATE ON t FOR EACH ROW EXECUTE FUNCTION act()
    """


def test_a_trigger_that_moves_rows_into_a_later_batch_is_refused(six, db):
    db.execute(trigger("BEFORE", "NEW.id := NEW.id + 100"))
    assert "beyond the batch's range" in six.refuse(Code.BAD_ARGUMENT, INCREMENT, batch=BY_ID)


def test_a_total_that_every_batch_writes_is_no_conflict(six, db):
    db.execute("CREATE TABLE total (id int PRIMARY KEY, n int); INSERT INTO total VALUES (1, 0)")
    db.execute(trigger("AFTER", "UPDATE total SET n = n + NEW.amt - OLD.amt"))
    saga_id = six.commit(INCREMENT, batch=Batch("id", 3))
    assert db.rows("total") == [(1, 6)]
    six.undo(saga_id)
    assert (db.rows("total"), amounts(db)) == ([(1, 0)], AMOUNTS)


def test_a_unique_value_that_a_later_batch_took_is_no_conflict(six, db):
    db.execute("ALTER TABLE t ADD UNIQUE (amt)")
    six.undo(six.commit("UPDATE t SET amt = amt - 10", batch=Batch("id", 3)))
    assert amounts(db) == AMOUNTS


def test_functions_and_partitions_do_not_hide_a_read_or_a_write(six, db):
    db.execute(
        "CREATE FUNCTION top() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT max(amt) FROM public.t); END $$",
        "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS $$ DELETE FROM src RETURNING 3 $$",
        "CREATE TABLE p (id int, n int) PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF p DEFAULT",
    )
    assert "(as top)" in six.refuse(Code.BAD_ARGUMENT, "UPDATE t SET amt = top()", batch=BY_ID)
    assert "(as rest)" in six.refuse(Code.BAD_ARGUMENT, "UPDATE p SET n = (SELECT count(*) FROM rest)", batch=BY_ID)
    assert "writes to" in six.refuse(Code.BAD_ARGUMENT, "INSERT INTO t (id) SELECT wipe()", batch=BY_ID)


def test_a_load_keeps_user_types_collations_and_partitions(six, db):
    db.execute(
        """CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE DOMAIN code AS varchar(3) COLLATE "und-x-icu";
        CREATE TABLE p (k code PRIMARY KEY, m mood, n numeric(4, 1)) PARTITION BY HASH (k);
        CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE p1 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO p VALUES ('a', 'ok', 1), ('B', 'ok', 1), ('c', 'ok', 1)"""
    )
    before = db.snapshot()
    select = "SELECT k, 'sad' AS m, 1.26 AS n FROM unnest(ARRAY['B', 'D', 'e']) k"
    result = six.run(Backfill(Slice("p"), select, "replace"), batch=Batch("k", 2))
    assert result.state is State.COMMITTED, result.error
    assert db.query("SELECT k, m::text, n::text FROM p") == [(k, "sad", "1.3") for k in "BDe"]
    six.undo(result.saga_id)
    assert db.snapshot() == before
    six.refuse(Code.BAD_ARGUMENT, "DELETE FROM p", batch=Batch("m", 2))
