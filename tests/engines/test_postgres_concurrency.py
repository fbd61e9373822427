"""Changes and undos on a Postgres table that others are writing to."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    D1,
    D2,
    ROW1,
    ROW2,
    ROW3,
    S0,
    ZERO,
)
from airflow_rollback_provider.testing.faults import PATIENCE
from airflow_rollback_provider.testing.trial import BY_CALL, BY_HAND
from tests.support.waits import blocked_by

GATE = "SELECT pg_advisory_xact_lock_shared(7)"


def midway(trial, sql, *writes):
    """Hold a change at the `GATE` in its SQL."""
    return blocked_by(trial.db, "SELECT pg_advisory_xact_lock(7)", lambda: trial.commit(sql, *writes))


@pytest.mark.parametrize("table", ["t", "bag"])
def test_others_write_to_the_slice_between_our_statements(pg, table):
    pg.db.execute("CREATE TABLE bag AS SELECT * FROM t")
    sql = f"UPDATE {table} SET amt = 0 WHERE id = 1; {GATE}; INSERT INTO {table} (id) VALUES (4)"
    with midway(pg, sql, Slice(table)) as change:
        pg.db.execute(f"UPDATE {table} SET amt = 99 WHERE id = 2; INSERT INTO {table} VALUES (3, '{D2}', 30, 'c')")
    pg.undo(change.result())
    assert pg.db.rows(table) == [ROW1, (2, D2, 99, "b"), ROW3]


def test_their_edit_just_before_ours_is_what_the_undo_restores(pg):
    with midway(pg, f"{GATE}; UPDATE t SET amt = amt + 1") as change:
        pg.db.execute("UPDATE t SET amt = 50 WHERE id = 1")
    saga_id = change.result()
    assert pg.db.query("SELECT amt FROM t") == [(21,), (51,)]
    pg.undo(saga_id)
    assert pg.db.rows() == [(1, D1, 50, "a"), ROW2]


def test_truncate_saves_a_row_that_commits_while_it_waits(pg):
    with blocked_by(pg.db, ADD_ROW3, lambda: pg.commit("TRUNCATE t")) as change:
        pass
    assert pg.db.rows() == []
    pg.undo(change.result())
    assert pg.db.rows() == [*S0, ROW3]


def test_a_hidden_truncate_saves_a_row_that_commits_after_the_change_began(pg):
    sql = "DO $$ BEGIN PERFORM pg_advisory_xact_lock_shared(7); TRUNCATE t; END $$"
    with blocked_by(pg.db, "SELECT pg_advisory_xact_lock(7)", lambda: pg.run(sql, Slice("t"))) as change:
        pg.db.execute(ADD_ROW3)
    if change.result().state is State.COMMITTED:
        pg.undo(change.result().saga_id)
    assert pg.db.rows() == [*S0, ROW3]


@pytest.mark.parametrize("way", [BY_CALL, BY_HAND])
@pytest.mark.parametrize(
    ("theirs", "left"),
    [
        ("UPDATE t SET amt = 99 WHERE id = 3", ([*S0, (3, D2, 99, "c")], [])),
        ("INSERT INTO child VALUES (3)", ([*S0, ROW3], [(3,)])),
    ],
    ids=["edit", "child"],
)
def test_a_write_that_commits_while_the_undo_waits_is_a_conflict(pg, theirs, left, way):
    pg.db.execute("CREATE TABLE child (t int REFERENCES t ON DELETE CASCADE)")
    saga_id = pg.begin(ADD_ROW3)
    with blocked_by(pg.db, theirs, lambda: pg.end(saga_id, way)) as undo:
        pass
    assert (pg.db.rows(), pg.db.rows("child")) == left
    assert undo.result().state is State.COMMITTED


def test_an_overlapping_saga_waits_and_then_builds_on_the_first(pg):
    increment = "UPDATE t SET amt = amt + 1"
    with ThreadPoolExecutor(1) as pool, pg.ledger.paused(Action.STEP_PREPARED, lambda: pg.commit(increment)) as first:
        intended = threading.Event()
        pg.ledger.after[Action.STEP_INTENDED] = intended.set
        second = pool.submit(pg.commit, increment)
        assert intended.wait(PATIENCE)
    assert pg.db.query("SELECT amt FROM t") == [(12,), (22,)]
    pg.undo(second.result())
    pg.undo(first.result())
    assert pg.db.rows() == S0


def test_a_hot_row_starves_neither_the_change_nor_its_undo(pg):
    # Each of our updates dawdles after its snapshot is taken, so the other writer always gets to the row first.
    pg.db.execute(
        "ALTER TABLE t ADD hits int DEFAULT 0",
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql "
        "AS $$ BEGIN PERFORM pg_sleep(0.05); RETURN NULL; END $$",
        "CREATE TRIGGER dawdle BEFORE UPDATE OF amt ON t FOR EACH STATEMENT EXECUTE FUNCTION dawdle()",
    )
    started, finished = threading.Event(), threading.Event()

    def hammer():
        hits = 0
        with closing(pg.db.connect()) as connection:
            while not finished.wait(0.002):
                hits += connection.execute("UPDATE t SET hits = hits + 1 WHERE id = 1").rowcount
                started.set()
        return hits

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(hammer)
        try:
            assert started.wait(PATIENCE)
            pg.undo(pg.commit(ZERO))
        finally:
            finished.set()
    assert pg.db.rows() == [(*ROW1, writer.result()), (*ROW2, 0)]


def test_waits_are_bounded_by_the_timeouts(pg):
    with closing(pg.db.connect()) as other:
        other.execute("BEGIN; UPDATE t SET note = 'x' WHERE id = 2")
        pg.refuse(Code.LOCKED, ZERO, lock_timeout=0.2)
    pg.refuse([Code.STATEMENT_FAILED, Code.PAST_LIMIT], f"{ZERO}; SELECT pg_sleep(60)", statement_timeout=0.3)
