"""Migrations beside other sessions, and workers that die in the middle of one."""

from __future__ import annotations

from contextlib import closing
from functools import partial

import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import ADD_ROW3, ROW3, S0
from airflow_rollback_provider.testing.faults import Killed, at_once, die
from airflow_rollback_provider.testing.trial import BY_CALL, code_of
from tests.migrations.postgres.cases import BAG, each
from tests.support import waits

SESSIONS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
WAITING = f"{SESSIONS} AND (wait_event_type = 'Lock' OR wait_event = 'PgSleep')"
GATE = "DO $$ BEGIN WHILE NOT pg_try_advisory_xact_lock_shared(7) LOOP PERFORM pg_sleep(0.02); END LOOP; END $$"
BUILD = "CREATE INDEX CONCURRENTLY i ON t (amt)"
INDEXES = "SELECT indisvalid FROM pg_index WHERE indrelid = 't'::regclass AND NOT indisprimary"
blocked_by = partial(waits.blocked_by, until=WAITING)


def test_a_migration_behind_a_long_transaction_lets_others_through_and_succeeds_later(pg):
    with blocked_by(pg.db, "SELECT * FROM t", lambda: pg.migrate("ALTER TABLE t DROP note")) as migration:
        assert pg.db.rows() == S0
        pg.db.execute(ADD_ROW3)
        assert not migration.done()
    pg.undo(migration.result())
    assert pg.db.rows() == [*S0, ROW3]


@pytest.mark.slow
def test_an_undo_behind_a_long_transaction_lets_others_through(pg):
    saga_id = pg.migrate("ALTER TABLE t DROP note")
    with blocked_by(pg.db, "SELECT * FROM t", lambda: pg.undo(saga_id)) as undo:
        assert pg.db.query("SELECT id FROM t") == [(1,), (2,)]
        assert not undo.done()
    undo.result()
    assert pg.db.rows() == S0


@each("sql", {"plain": "ALTER TABLE t DROP note", "hidden": "DO $$ BEGIN EXECUTE 'DROP TABLE ' || 't'; END $$"})
def test_a_migration_gives_up_when_the_table_stays_in_use(pg, sql):
    before = pg.dump()
    with closing(pg.db.connect()) as other:
        other.execute("BEGIN; SELECT * FROM t")
        result = pg.run(Migration(f"CREATE TABLE n (); {sql}"), lock_timeout=0.3)
    assert (result.state, code_of(result)) == (State.REFUSED, Code.LOCKED)
    pg.assert_is(before)


@each("sql", {"a column": "ALTER TABLE t DROP note", "the table": "DROP TABLE t"})
def test_a_row_that_commits_while_the_migration_waits_is_saved(pg, sql):
    with blocked_by(pg.db, ADD_ROW3, lambda: pg.migrate(sql)) as migration:
        pass
    pg.undo(migration.result())
    assert pg.db.rows() == [*S0, ROW3]


UNCOMMITTED = {
    "in our column": ("ALTER TABLE t ADD a int", "UPDATE t SET a = 7", "SELECT DISTINCT a FROM t"),
    "in our table": ("CREATE TABLE n (a int)", "INSERT INTO n VALUES (7)", "SELECT a FROM n"),
}


@each("ours, theirs, query", UNCOMMITTED, {"in our table"})
def test_a_value_that_commits_while_the_undo_waits_is_a_conflict(pg, ours, theirs, query):
    saga_id = pg.migrate(ours)
    with blocked_by(pg.db, theirs, lambda: pg.client.undo(saga_id)) as undo:
        pass
    assert (code_of(undo.result()), pg.db.query(query)) == (Code.CONFLICT, [(7,)])


MEANWHILE = {
    "new objects and rows": "CREATE TABLE o AS SELECT 1 AS a; CREATE TYPE k AS ENUM ('x'); UPDATE bag SET a = 0",
    "a dropped table": "DROP TABLE bag",
    "an altered table": "ALTER TABLE bag DROP b, ADD c int DEFAULT 1; COMMENT ON TABLE bag IS 'theirs'",
    "an unmodelled object": 'CREATE COLLATION o FROM "C"',
}


@each("theirs", MEANWHILE, {"new objects and rows"})
def test_what_another_session_does_meanwhile_is_not_taken_for_ours(pg, theirs):
    twin = pg.twin(BAG, theirs)
    sql = f"ALTER TABLE t DROP note; {GATE}; CREATE TABLE n (a int)"
    with blocked_by(pg.db, "SELECT pg_advisory_xact_lock(7)", lambda: pg.migrate(sql)) as migration:
        pg.db.execute(theirs)
    pg.restore(migration.result(), twin)


@pytest.mark.slow
def test_their_row_in_a_table_that_a_block_goes_on_to_drop_is_saved(pg):
    sql = f"{GATE}; DO $$ BEGIN EXECUTE 'DROP TABLE ' || 't'; END $$"
    with blocked_by(pg.db, "SELECT pg_advisory_xact_lock(7)", lambda: pg.migrate(sql)) as migration:
        pg.db.execute(ADD_ROW3)
    pg.undo(migration.result())
    assert pg.db.rows() == [*S0, ROW3]


@pytest.mark.slow
def test_two_attempts_at_one_step_apply_once(pg):
    before, saga_id = pg.dump(), pg.begin()
    step = pg.step("ALTER TABLE t ALTER amt TYPE bigint USING amt + 1")
    at_once(*[lambda: pg.client.run_step(saga_id, step)] * 2)
    assert pg.db.query("SELECT amt FROM t") == [(11,), (21,)]
    assert pg.end(saga_id, BY_CALL).state is State.ROLLED_BACK
    pg.assert_is(before)


def cut_off_build(pg, saga_id):
    """End the build's own session while it waits for a writer, when its index exists and is not valid."""
    building = f"{WAITING} AND query ILIKE 'CREATE INDEX CONCURRENTLY%' AND EXISTS ({INDEXES})"
    work = partial(pg.client.run_step, saga_id, pg.step(BUILD))
    with blocked_by(pg.db, "UPDATE t SET amt = amt", work, until=building) as build:
        pg.db.execute(ADD_ROW3, "DELETE FROM t WHERE id = 3")
        assert pg.db.query(f"SELECT pg_terminate_backend(pid, 10000) FROM ({building}) b") == [(True,)]
    with pytest.raises(RollbackError):
        build.result()


def test_a_build_that_was_cut_off_is_resumed(pg):
    before, saga_id = pg.dump(), pg.begin()
    cut_off_build(pg, saga_id)
    pg.client.run_step(saga_id, pg.step(BUILD))
    assert pg.db.query(INDEXES) == [(True,)]
    assert pg.end(saga_id, BY_CALL).state is State.ROLLED_BACK
    pg.assert_is(before)


@pytest.mark.slow
def test_a_build_that_was_cut_off_cannot_commit_and_leaves_nothing(pg):
    before, saga_id = pg.dump(), pg.begin()
    cut_off_build(pg, saga_id)
    with pytest.raises(RollbackError):
        pg.client.commit(saga_id)
    pg.restore(saga_id, before)


@pytest.mark.slow
def test_a_build_that_fails_on_a_taken_name_leaves_their_index(pg):
    pg.db.execute("CREATE INDEX i ON t (amt)")
    before = pg.dump()
    assert pg.attempt(BUILD).error
    pg.assert_is(before)


DROP_COLUMN, DROP_INDEX = "ALTER TABLE t DROP note", "DROP INDEX CONCURRENTLY old"
DEATHS = {
    "before the commit": (DROP_COLUMN, "after", Action.STEP_PREPARED),
    "after the commit": (DROP_COLUMN, "before", Action.STEP_APPLIED),
    "after a build's journal": (BUILD, "before", Action.STEP_APPLIED),
    "after a build": (BUILD, "before", Action.STEP_FINISHED),
    "before an index is dropped": (DROP_INDEX, "after", Action.STEP_APPLIED),
    "after an index is dropped": (DROP_INDEX, "before", Action.STEP_FINISHED),
}


@pytest.mark.parametrize("retried", [True, False], ids=["retried", "abandoned"])
@each("sql, when, action", DEATHS)
def test_a_worker_dies_in_a_step(pg, sql, when, action, retried):
    twin = pg.twin("CREATE INDEX old ON t (day)", sql)
    before, saga_id = pg.dump(), pg.begin()
    getattr(pg.ledger, when)[action] = die
    with pytest.raises(Killed):
        pg.client.run_step(saga_id, pg.step(sql))
    if retried:
        pg.client.run_step(saga_id, pg.step(sql))
        pg.assert_is(twin)
    assert pg.client.undo(saga_id).state in {State.ROLLED_BACK, State.REFUSED}
    pg.assert_is(before)


@each("when, action", {"before": ("after", Action.UNDO_PREPARED), "after": ("before", Action.UNDO_APPLIED)})
def test_a_worker_dies_at_the_commit_of_an_undo(pg, when, action):
    before = pg.dump()
    saga_id = pg.migrate("ALTER TABLE t DROP note, ADD a int")
    getattr(pg.ledger, when)[action] = die
    with pytest.raises(Killed):
        pg.client.undo(saga_id)
    pg.restore(saga_id, before)
