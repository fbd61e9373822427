"""Windows with no triggers, on tables and conditions that make the comparison hard."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import ADD_ROW3, D1, ON_D1, ON_D2, ROW2, S0, ZERO
from airflow_rollback_provider.testing.harness import STORE
from tests.engines import test_duckdb_types, test_postgres_types
from tests.engines.protected import Protecting, as_tool, sleeping
from tests.engines.test_postgres_privileges import STORAGE, grant, guest, guest_login
from tests.engines.typed_tables import _fill
from tests.support.waits import until

__all__ = ["grant", "guest", "guest_login"]

slow = pytest.mark.slow
TYPES = [
    *(
        ("pg", test_postgres_types.USER_OBJECTS, group)
        for group in test_postgres_types.GROUPS.items()
        if group[0] != "arrays"
    ),
    *(("duck", test_duckdb_types.MOOD, group) for group in test_duckdb_types.GROUPS.items()),
]
CHILDREN = """
    CREATE TABLE child (id int PRIMARY KEY, t_id int REFERENCES t ON DELETE {}, note text);
    INSERT INTO child VALUES (1, 1, 'a'), (2, 2, 'b')
"""
WORKER = """
import subprocess, sys
from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.changes import Slice, Target
from airflow_rollback_provider.core.outside import OutsideStep, Protected

ledger, saga_id, url, psql = sys.argv[1:]
turn = RollbackClient(ledger).enter(saga_id, OutsideStep("tool", saga_id, Protected(Target(url), [Slice("t")], True)))
subprocess.run([psql, url, "-c", "DELETE FROM t WHERE id = 1", "-c", "UPDATE t SET amt = 0 FROM pg_sleep(120)"])
"""


@slow
@pytest.mark.parametrize(
    ("engine", "objects", "samples"),
    [pytest.param(*case, group, id=f"{case[0]} {name}") for *case, (name, group) in TYPES],
)
def test_values_come_back_exactly(request, engine, objects, samples):
    trial = request.getfixturevalue(engine)
    trial.db.execute(objects)
    old = [(kind, value) for kind, values in samples.items() for value in values[:2]]
    _fill(trial.db, "typed", samples, old * 2, "PRIMARY KEY")
    _fill(trial.db, "staged", samples, [(kind, value) for kind, values in samples.items() for value in values[1::-1]])
    with Protecting(trial, Slice("typed", f"id < {len(old)}")) as step:
        trial.db.execute(f"DELETE FROM typed WHERE id < {len(old)}; INSERT INTO typed SELECT * FROM staged")
    assert step.plan.rows == len(old)
    step.rolls_back()


def test_several_slices_and_tables_are_undone_reapplied_and_pruned(trial):
    trial.db.execute(
        "CREATE TABLE k (id int, n int); INSERT INTO k VALUES (1, 1), (1, 2), (NULL, 3), (1, 9), (NULL, 9)"
    )
    with Protecting(trial, Slice("t", ON_D1), Slice("k", "n < 9", key="id"), Slice("t", ON_D2)) as step:
        trial.db.execute(ZERO, ADD_ROW3, "UPDATE k SET n = n + 1 WHERE n < 9", "INSERT INTO k VALUES (NULL, 0)")
    step.round_trip()
    trial.client.prune(older_than_days=0)
    assert trial.db.store_tables() <= {"target", "marker", "lease", "reservation"}


def test_rows_that_drift_across_a_condition_are_not_writes(trial):
    trial.db.execute("CREATE TABLE todo AS SELECT 1 AS id")
    with Protecting(trial, Slice("t", "id IN (SELECT id FROM todo) AND day < now()"), Slice("todo")) as step:
        trial.db.execute(f"{ZERO} WHERE id = 1", "UPDATE todo SET id = 2")
    assert not step.plan.strayed
    step.rolls_back()


def test_a_condition_that_stops_working_does_not_leave_the_table_reserved(trial):
    trial.db.execute("CREATE TABLE todo AS SELECT 1 AS id")
    with Protecting(trial, Slice("t", "id IN (SELECT id FROM todo)")) as step:
        trial.db.execute(f"{ZERO} WHERE id = 1", "DROP TABLE todo")
    assert step.undo().state is State.COMPENSATED
    assert trial.db.query(f"SELECT c0, c2 FROM {STORE}.{step.plan.kept[0]}") == [(1, 10)]
    trial.commit(ZERO, lock_timeout=0)


def test_a_key_that_came_with_a_new_table_is_not_trusted_for_the_old_rows(trial):
    trial.db.execute("CREATE TABLE k (id int, n int); INSERT INTO k VALUES (1, 1), (1, 2)")
    with Protecting(trial, Slice("k")) as step:
        trial.db.execute("DROP TABLE k; CREATE TABLE k (id int PRIMARY KEY, n int); INSERT INTO k VALUES (1, 1)")
    assert (step.plan.tables[0].deleted, step.plan.tables[0].updated) == (1, 0)
    assert step.undo().conflicts == 1


@slow
def test_a_table_that_is_swapped_for_a_new_one_gets_its_rows_back(trial):
    with Protecting(trial, Slice("t", ON_D1)) as step:
        trial.db.execute(
            "CREATE TABLE fresh AS SELECT note, amt * (id - 1) AS amt, day, id FROM t",
            "DROP TABLE t; ALTER TABLE fresh RENAME TO t",
        )
    assert step.undo().state is State.COMPENSATED
    assert trial.db.query("SELECT id, day, amt, note FROM t") == S0


@slow
def test_parents_and_children_are_restored_together(trial):
    trial.db.execute(CHILDREN.format("NO ACTION"))
    with Protecting(trial, Slice("child"), Slice("t")) as step:
        trial.db.execute("DELETE FROM child WHERE id = 1", "DELETE FROM t WHERE id = 1")
    step.rolls_back()


@slow
def test_new_parents_and_children_are_removed_or_left_whole(trial):
    """DuckDB cannot remove both in one transaction."""
    trial.db.execute(CHILDREN.format("NO ACTION"))
    with Protecting(trial, Slice("child"), Slice("t")) as step:
        trial.db.execute(ADD_ROW3, "INSERT INTO child VALUES (3, 3, 'c')")
    after, able = trial.db.snapshot(), trial.db.capabilities.cascading_keys
    expected = (State.ROLLED_BACK, step.before) if able else (State.UNDO_INCOMPLETE, after)
    assert (step.settle().state, trial.db.snapshot()) == expected


@slow
@pytest.mark.parametrize(
    ("change", "state"),
    [
        ("ALTER TYPE mood ADD VALUE 'new'", State.ROLLED_BACK),
        ("ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'", State.COMPENSATED),
        ("ALTER DOMAIN small ADD CHECK (VALUE < 5)", State.HELD),
    ],
)
def test_a_type_that_changes_meanwhile(pg, change, state):
    pg.db.execute("CREATE TYPE mood AS ENUM ('ok', 'bad'); CREATE DOMAIN small AS int")
    pg.db.execute("CREATE TABLE k (id int PRIMARY KEY, m mood, n small); INSERT INTO k VALUES (1, 'ok', 9)")
    with Protecting(pg, Slice("k"), sole_writer=False) as step:
        pg.db.execute("UPDATE k SET m = 'bad', n = 1", change)
    assert step.undo().state is state
    assert pg.db.rows("k") == [(1, "ok", 9) if state is State.ROLLED_BACK else (1, "bad", 1)]


@pytest.mark.parametrize("action", ["CASCADE", pytest.param("SET NULL", marks=slow)])
def test_a_cascade_into_an_undeclared_table_is_held_and_undone_alone(pg, action):
    pg.db.execute(CHILDREN.format(action))
    with Protecting(pg) as step:
        pg.db.execute("DELETE FROM t WHERE id = 1")
        pg.db.execute("UPDATE child SET note = 'theirs' WHERE id = 2; INSERT INTO child VALUES (3, 2, 'c')")
    assert step.undo().state is State.ROLLED_BACK
    assert (pg.db.rows(), pg.db.rows("child")) == (S0, [(1, 1, "a"), (2, 2, "theirs"), (3, 2, "c")])


def test_truncate_cascade_is_never_rolled_back(pg):
    pg.db.execute(CHILDREN.format("NO ACTION"))
    with Protecting(pg) as step:
        pg.db.execute("CREATE TEMP TABLE was AS TABLE t; TRUNCATE t CASCADE; INSERT INTO t TABLE was")
    assert (step.undo().state, "public.child" in step.plan.remains[0]) == (State.COMPENSATED, True)


@slow
def test_an_inheriting_table_is_watched(pg):
    pg.db.execute("CREATE TABLE heir () INHERITS (t); INSERT INTO heir VALUES (7, NULL, 70)")
    with Protecting(pg) as step:
        pg.db.execute(ZERO)
    assert (step.undo().state, pg.db.snapshot()) == (State.ROLLED_BACK, step.before)


@pytest.mark.parametrize(
    ("statement", "state"),
    [
        pytest.param("UPDATE total SET n = n + NEW.amt - OLD.amt", State.ROLLED_BACK, marks=slow),
        ("EXECUTE 'UPDATE total SET n = n + $1' USING NEW.amt - OLD.amt", State.COMPENSATED),
    ],
)
def test_a_triggers_writes_are_watched_or_said_to_be_unknown(pg, statement, state):
    pg.db.execute(
        "CREATE TABLE total (id int PRIMARY KEY, n int); INSERT INTO total VALUES (1, 30)",
        f"CREATE FUNCTION add() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {statement}; RETURN NULL; END$$",
        "CREATE TRIGGER add AFTER UPDATE ON t FOR EACH ROW WHEN (NEW.amt = 0) EXECUTE FUNCTION add()",
    )
    with Protecting(pg) as step:
        pg.db.execute(ZERO)
    assert step.undo().state is state
    assert pg.db.rows("total") == [(1, 30 if state is State.ROLLED_BACK else 0)]


@slow
def test_a_truncated_partition_and_its_sequence(pg):
    pg.db.execute(
        "CREATE TABLE p (id serial, part int) PARTITION BY LIST (part)",
        "CREATE TABLE one PARTITION OF p FOR VALUES IN (1); CREATE TABLE rest PARTITION OF p DEFAULT",
        "INSERT INTO p (part) VALUES (1), (1), (2)",
    )
    with Protecting(pg, Slice("one")) as step:
        pg.db.execute("TRUNCATE one; ALTER SEQUENCE p_id_seq RESTART; INSERT INTO p (part) VALUES (1)")
    step.rolls_back()
    assert pg.db.query("INSERT INTO p (part) VALUES (1) RETURNING id") == [(4,)]


@slow
def test_the_roles_date_style_does_not_matter(own_pg):
    own_pg.db.execute("ALTER ROLE CURRENT_USER SET datestyle = 'SQL, DMY'")
    with Protecting(own_pg, Slice("t", ON_D1)) as step:
        own_pg.db.execute(f"{ZERO} WHERE {ON_D1}")
    step.rolls_back()


@slow
def test_a_role_that_could_not_undo_a_cascade_is_refused(guest, grant, own_pg):
    own_pg.db.execute(CHILDREN.format("CASCADE"))
    grant(STORAGE, "ALL ON t", "SELECT ON child")
    with pytest.raises(RollbackError, match=r"on public\.child"):
        Protecting(guest)


@pytest.mark.parametrize("ending", ["finish", "fail"])
def test_a_query_that_outlives_its_task_under_another_name_is_awaited(pg, ending):
    step = Protecting(pg)
    with ThreadPoolExecutor(1) as pool:
        query = pool.submit(as_tool, pg.db.url, "SET application_name = own", f"{ZERO} FROM pg_sleep(1) WHERE id = 1")
        until(lambda: sleeping(pg.db) or query.done())
        getattr(step.turn, ending)()
    assert pg.db.rows() == [(1, D1, 0, "a"), ROW2]
    assert (step.settle().state, pg.db.rows()) == (State.ROLLED_BACK, S0)


@slow
def test_the_psql_of_a_killed_worker_is_stopped_before_the_undo(pg, scratch):
    saga_id = pg.begin()
    with subprocess.Popen(
        [sys.executable, "-c", WORKER, scratch / "ledger.db", saga_id, pg.db.url, pg.db.psql]
    ) as worker:
        try:
            until(lambda: sleeping(pg.db))
        finally:
            os.kill(worker.pid, signal.SIGKILL)
    pg.client.refresh(saga_id, db=pg.db.url)
    assert (pg.client.settle(saga_id).state, pg.db.rows(), sleeping(pg.db)) == (State.ROLLED_BACK, S0, [])
