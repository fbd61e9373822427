"""With capture triggers, only a tagged connection's writes are undone. The harness's connections have no tag."""

from __future__ import annotations

import random

import psycopg
import pytest

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import ADD_ROW3, D1, D2, ON_D1, ON_D2, ROW1, ROW2, ROW3, ZERO
from airflow_rollback_provider.testing.trial import code_of, reasons_of
from tests.engines.protected import captured
from tests.engines.test_postgres_types import GROUPS, USER_OBJECTS
from tests.engines.typed_tables import _fill

slow = pytest.mark.slow
ADD_ONE = "UPDATE t SET amt = amt + 1 WHERE id = 1"
ODD_SETTINGS = """
    SET extra_float_digits = -3; SET datestyle = 'SQL, DMY'; SET intervalstyle = sql_standard;
    SET timezone = 'Asia/Kolkata'; SET bytea_output = escape
"""


def test_untagged_writes_in_the_slice_survive(pg):
    with captured(pg) as step:
        step.tool(ADD_ONE)
        pg.db.execute("UPDATE t SET note = 'theirs' WHERE id = 1", "UPDATE t SET amt = 5 WHERE id = 2", ADD_ROW3)
        step.tool(
            ADD_ONE, "DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (4)", "UPDATE t SET amt = 4 WHERE id = 4"
        )
        step.tool("BEGIN", "DELETE FROM t", "ROLLBACK")
    assert (step.plan.attribution, step.plan.objections, step.plan.rows) == ("exact", (), 3)
    result = step.settle()
    assert (result.state, result.steps[0].undo.tables[0].merged) == (State.ROLLED_BACK, 1)
    assert pg.db.rows() == [(1, D1, 10, "theirs"), (2, D2, 5, "b"), ROW3]
    pg.client.prune(older_than_days=0)
    assert pg.db.store_tables() == {"target", "marker", "lease", "reservation"}


@pytest.mark.parametrize(
    ("first", "theirs", "second", "left"),
    [
        (ZERO, "UPDATE t SET amt = 7", ZERO, [(1, D1, 7, "a")]),
        pytest.param(ZERO, "UPDATE t SET amt = 7", "DELETE FROM t", [(1, D1, 7, "a")], marks=slow),
        pytest.param("DELETE FROM t", "INSERT INTO t VALUES (1)", ZERO, [(1, None, None, None)], marks=slow),
        pytest.param(ZERO, "DELETE FROM t", "INSERT INTO t VALUES (1)", [], marks=slow),
    ],
)
def test_turns_at_one_cell_are_a_conflict_and_overwriting_leaves_theirs(pg, first, theirs, second, left):
    pg.db.execute("DELETE FROM t WHERE id = 2")
    with captured(pg) as step:
        step.tool(first)
        pg.db.execute(theirs)
        step.tool(second)
    after, result = pg.db.rows(), step.settle()
    assert (result.state, reasons_of(result), pg.db.rows()) == (State.UNDO_INCOMPLETE, {"unsure": 1}, after)
    assert (pg.db.run_script(pg.script(step.saga_id)), pg.db.rows()) == (False, after)
    pg.undo(step.saga_id, "overwrite")
    assert pg.db.rows() == left


@slow
def test_their_edit_of_a_row_that_the_tool_added_and_removed_is_reported(pg):
    with captured(pg) as step:
        step.tool(ADD_ROW3)
        pg.db.execute("UPDATE t SET note = 'theirs' WHERE id = 3")
        step.tool("DELETE FROM t WHERE id = 3")
    assert step.settle().state is State.COMPENSATED


@slow
def test_writers_that_keep_to_their_own_columns_never_conflict(pg):
    pg.db.execute("CREATE TABLE k AS SELECT n AS id, 0 AS a, 0 AS b FROM generate_series(1, 40) n")
    pg.db.execute("ALTER TABLE k ADD PRIMARY KEY (id); CREATE TABLE theirs AS TABLE k")
    chance = random.Random(0)
    with captured(pg, Slice("k")) as step:
        for _ in range(8):
            ours, theirs, gone = (tuple(chance.sample(range(1, 41), size)) for size in (15, 15, 2))
            step.tool(f"UPDATE k SET a = a + {chance.choice([-1, 1])} WHERE id IN {ours}")
            pg.db.execute(
                f"WITH u AS (UPDATE k SET b = b + 1 WHERE id IN {theirs} RETURNING id) "
                "UPDATE theirs SET b = b + 1 WHERE id IN (TABLE u)"
            )
            step.tool(f"DELETE FROM k WHERE id IN {gone}")
    assert step.settle().state is State.ROLLED_BACK
    assert pg.db.rows("k") == pg.db.rows("theirs")


@slow
@pytest.mark.parametrize("triggers", [False, True])
def test_many_rows_are_compared_and_folded(pg, triggers):
    """A join that is quadratic here does not end."""
    pg.db.execute("CREATE TABLE k (id int PRIMARY KEY, a int, b int)")
    pg.db.execute("INSERT INTO k SELECT n, 0, 0 FROM generate_series(1, 20000) n")
    with captured(pg, Slice("k", "id <= 4000"), triggers=triggers, sole_writer=not triggers) as step:
        step.tool("UPDATE k SET a = 1 WHERE id <= 4000")
        pg.db.execute("UPDATE k SET b = 1 WHERE id <= 4000")
        step.tool("DELETE FROM k WHERE id <= 2000; INSERT INTO k SELECT -n, 0, 0 FROM generate_series(1, 2000) n")
    assert step.settle().state is State.ROLLED_BACK
    assert pg.db.query("SELECT count(*), min(id), sum(a), sum(b) FROM k") == [(20000, 1, 0, 4000 * triggers)]


@pytest.mark.parametrize(
    ("key", "ours", "theirs"),
    [
        ("", "INSERT INTO bag VALUES (3, 3)", "UPDATE bag SET n = 4 WHERE id = 3"),
        pytest.param("", "INSERT INTO bag VALUES (1, 1)", "DELETE FROM bag WHERE ctid = '(0,2)'", marks=slow),
        pytest.param("PRIMARY KEY", "INSERT INTO bag VALUES (3, 3)", "UPDATE bag SET id = 4 WHERE id = 3", marks=slow),
    ],
)
def test_a_new_row_that_others_changed_before_the_close_is_a_conflict(pg, key, ours, theirs):
    pg.db.execute(f"CREATE TABLE bag (id int {key}, n int); INSERT INTO bag VALUES (1, 1)")
    with captured(pg, Slice("bag")) as step:
        step.tool(ours)
        pg.db.execute(theirs)
    after = pg.db.rows("bag")
    assert (step.settle().state, pg.db.rows("bag")) == (State.UNDO_INCOMPLETE, after)


@pytest.mark.parametrize("key", [None, pytest.param("id", marks=slow)])
def test_a_table_with_no_primary_key(pg, key):
    pg.db.execute("CREATE TABLE bag (id int, n int); INSERT INTO bag VALUES (1, 1), (1, 1), (NULL, 2), (3, 3)")
    with captured(pg, Slice("bag", key=key)) as step:
        step.tool("UPDATE bag SET n = n + 1", "UPDATE bag SET n = n + 1")
        pg.db.execute("INSERT INTO bag VALUES (9, 9)")
    assert step.settle().state is State.ROLLED_BACK
    assert pg.db.rows("bag") == [(1, 1), (1, 1), (3, 3), (9, 9), (None, 2)]


@pytest.mark.parametrize(
    "group", [name if name == "user defined" else pytest.param(name, marks=slow) for name in GROUPS]
)
def test_values_are_exact_whatever_the_tools_settings(pg, group):
    cells = [(kind, value) for kind, values in GROUPS[group].items() for value in values]
    pg.db.execute(USER_OBJECTS)
    _fill(pg.db, "typed", GROUPS[group], cells, "PRIMARY KEY")
    with captured(pg, Slice("typed")) as step:
        step.tool(ODD_SETTINGS, "SET search_path = pg_temp", "UPDATE public.typed SET id = -1 - id")
    assert step.plan.attribution == "exact"
    step.rolls_back()


def test_every_kind_of_write_is_captured_in_whatever_order_triggers_fire(pg):
    pg.db.execute(
        """CREATE TABLE k (id int PRIMARY KEY DEFERRABLE, n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
        INSERT INTO k VALUES (1, 1), (2, 2), (3, 3);
        CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN UPDATE k SET n = 51 WHERE id = NEW.id; RETURN NULL; END';
        CREATE TRIGGER "A" AFTER UPDATE ON k FOR EACH ROW WHEN (NEW.n = 50) EXECUTE FUNCTION again()"""
    )
    with captured(pg, Slice("k", "twice > 0"), Slice("t")) as step:
        step.tool(
            "UPDATE k SET id = id + 1",
            "UPDATE k SET n = 50 WHERE id = 2",
            "INSERT INTO t VALUES (1), (5) ON CONFLICT (id) DO UPDATE SET amt = 99",
            "DO 'BEGIN DELETE FROM t WHERE id = 2; END'",
        )
        with psycopg.connect(pg.db.url) as tool, tool.cursor().copy("COPY t (id) FROM STDIN") as copy:
            copy.write_row([6])
        step.tool("MERGE INTO t USING (SELECT 7 AS id) s ON s.id = t.id WHEN NOT MATCHED THEN INSERT VALUES (s.id)")
    assert (step.plan.attribution, step.plan.strayed) == ("exact", ())
    step.round_trip()


def test_truncate_is_captured_with_its_sequence(pg):
    pg.db.execute("CREATE TABLE k (id serial PRIMARY KEY, x int); INSERT INTO k (x) VALUES (1), (2), (3)")
    with captured(pg, Slice("k")) as step:
        with pytest.raises(psycopg.Error, match="cannot see"):
            step.tool("BEGIN ISOLATION LEVEL REPEATABLE READ", "TRUNCATE k")
        step.tool("TRUNCATE k RESTART IDENTITY", "INSERT INTO k (x) VALUES (7); UPDATE k SET x = lastval() + 10")
        assert pg.db.rows("k") == [(1, 11)]
    assert step.plan.attribution == "exact"
    step.rolls_back()
    assert pg.db.query("INSERT INTO k DEFAULT VALUES RETURNING id") == [(4,)]


def test_a_write_outside_the_slice_fails_the_step_and_is_undone(pg):
    with captured(pg, Slice("t", ON_D2)) as step:
        step.tool(f"UPDATE t SET day = '{D2}', amt = 0")
    assert pg.client.saga(step.saga_id).steps["tool"].error.code == Code.OUTSIDE_SLICE
    step.rolls_back()


@slow
@pytest.mark.parametrize("where", ["id IN (SELECT id FROM todo)", "public.t.id = 1"])
def test_a_condition_that_cannot_be_put_to_logged_rows(pg, where):
    pg.db.execute("CREATE TABLE todo AS SELECT 1 AS id")
    with captured(pg, Slice("t", where), Slice("todo")) as step:
        step.tool(ADD_ONE, "DELETE FROM todo")
    assert (step.plan.attribution, step.plan.strayed) == ("exact", ())
    step.rolls_back()


def test_cascades_and_triggers_into_undeclared_tables_are_captured(pg):
    pg.db.execute(
        """CREATE TABLE child (id int PRIMARY KEY, t_id int REFERENCES t ON DELETE CASCADE);
        INSERT INTO child VALUES (1, 1), (2, 2);
        CREATE TABLE "Seen" (id int);
        CREATE FUNCTION note(int) RETURNS void LANGUAGE sql AS 'INSERT INTO "Seen" VALUES ($1)';
        CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM note(OLD.id); RETURN NULL; END';
        CREATE TRIGGER see AFTER DELETE ON child FOR EACH ROW EXECUTE FUNCTION see()"""
    )
    with captured(pg) as step:
        step.tool("DELETE FROM t WHERE id = 1")
        pg.db.execute("DELETE FROM child WHERE id = 2")
    assert "public.child" in step.plan.strayed[0]
    assert step.settle().state is State.ROLLED_BACK
    assert [pg.db.rows(name) for name in ("t", "child", '"Seen"')] == [[ROW1, ROW2], [(1, 1)], [(2,)]]


@slow
def test_a_stamp_that_both_writers_set_raises_no_doubt(pg):
    pg.db.execute(
        """CREATE DOMAIN small AS int; ALTER TABLE t ALTER amt TYPE small, ADD edited timestamptz;
        CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.edited := now(); RETURN NEW; END';
        CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stamp()"""
    )
    with captured(pg) as step:
        step.tool(ADD_ONE)
        pg.db.execute("UPDATE t SET note = 'theirs' WHERE id = 1")
        step.tool(ADD_ONE, "ALTER DOMAIN small ADD CHECK (VALUE <> 11)")
    assert (step.plan.attribution, step.settle().state) == ("exact", State.ROLLED_BACK)
    assert pg.db.query("SELECT id, day, amt, note FROM t") == [(1, D1, 10, "theirs"), ROW2]


def test_only_the_slice_is_reserved(pg):
    with captured(pg, Slice("t", ON_D2)) as step:
        step.tool(f"{ZERO} WHERE {ON_D2}")
        assert code_of(pg.run(f"{ZERO} WHERE {ON_D2}", lock_timeout=0)) == Code.LOCKED
        with captured(pg, Slice("t", ON_D1)) as beside:
            beside.tool(f"UPDATE t SET note = 'beside' WHERE {ON_D1}")
        pg.commit(f"UPDATE t SET amt = 7 WHERE {ON_D1}")
    assert step.settle().state is State.ROLLED_BACK
    assert pg.db.rows() == [(1, D1, 7, "beside"), ROW2]


@slow
def test_a_tool_that_found_nothing_to_do_is_not_blamed_for_others(pg):
    with captured(pg) as step:
        step.tool(f"{ZERO} WHERE id = 9")
        pg.db.execute(ADD_ROW3)
    assert (step.settle().state, pg.db.rows()) == (State.ROLLED_BACK, [ROW1, ROW2, ROW3])


def test_a_sole_writer_that_tagged_only_some_connections_is_not_rolled_back(pg):
    with captured(pg, sole_writer=True) as step:
        step.tool(ADD_ONE)
        pg.db.execute(ADD_ROW3)
    assert (step.settle().state, pg.db.rows()) == (State.COMPENSATED, [ROW1, ROW2, ROW3])


def test_duckdb_has_no_capture(duck):
    with pytest.raises(RollbackError, match="need Postgres"):
        captured(duck)
