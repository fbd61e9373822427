"""Failures that people who run migrations have reported, and migrations among other sagas."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.saga import SagaSpec, State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    ROW3,
    S0,
    ZERO,
    by_call_and_by_failure,
)
from airflow_rollback_provider.testing.faults import Probe
from airflow_rollback_provider.testing.trial import code_of
from tests.migrations.postgres.cases import ENUM, RICH_NOTE, VIEWS, each

SERIES = (
    "CREATE TABLE n (id serial PRIMARY KEY, t_id int REFERENCES t); INSERT INTO n (t_id) SELECT id FROM t",
    "ALTER TABLE t ALTER amt TYPE numeric USING amt / 3.0, ADD a int DEFAULT 1; CREATE VIEW v AS SELECT t_id FROM n",
    "ALTER TABLE t RENAME TO u; ALTER TABLE u DROP note; UPDATE u SET a = 2",
    "DROP TABLE u, n CASCADE",
)


@by_call_and_by_failure
def test_a_dropped_column_comes_back_with_all_that_it_had(pg, way):
    pg.db.execute(RICH_NOTE)
    before = pg.dump()
    saga_id = pg.begin("ALTER TABLE t DROP COLUMN note")
    assert pg.end(saga_id, way).state is State.ROLLED_BACK
    pg.assert_is(before)
    assert pg.db.rows() == S0


@each("together", {"one file": True, "two steps": False}, {"one file"})
def test_a_unique_index_that_meets_duplicates_leaves_neither_column_nor_index(pg, together):
    before = pg.dump()
    statements = ["ALTER TABLE t ADD code int DEFAULT 1", "CREATE UNIQUE INDEX CONCURRENTLY i ON t (code)"]
    texts = ["; ".join(statements)] if together else statements
    result = pg.client.run_steps(SagaSpec("dana"), [pg.step(sql, f"step{n}") for n, sql in enumerate(texts)])
    assert (result.state, code_of(result)) == (State.ROLLED_BACK, Code.STATEMENT_FAILED)
    pg.assert_is(before)


@by_call_and_by_failure
def test_a_given_undo_runs_once_and_spares_their_row(pg, way):
    saga_id = pg.begin(Migration("UPDATE t SET amt = amt + 5", "UPDATE t SET amt = amt - 5"))
    pg.db.execute(ADD_ROW3)
    assert pg.end(saga_id, way).state is State.ROLLED_BACK
    assert pg.client.undo(saga_id).state is State.ROLLED_BACK
    assert pg.db.rows() == [*S0, ROW3]


@by_call_and_by_failure
def test_a_table_dropped_with_cascade_and_built_anew_comes_back_with_its_views(pg, way):
    pg.db.execute(VIEWS)
    before = pg.dump()
    saga_id = pg.begin("DROP TABLE t CASCADE; CREATE TABLE t (id int, x text); INSERT INTO t VALUES (1, 'new')")
    assert pg.end(saga_id, way).state is State.ROLLED_BACK
    pg.assert_is(before)
    assert pg.db.rows("w") == [(30,)]


@pytest.mark.slow
def test_a_failed_check_undoes_the_migration(pg):
    before = pg.dump()
    result = pg.run(Migration("ALTER TABLE t DROP note"), checks=[Probe(lambda _: False)], on_check_failure="rollback")
    assert code_of(result) == Code.CHECK_FAILED
    pg.assert_is(before)


@pytest.mark.slow
def test_migrations_are_undone_last_first(pg):
    done = [(pg.dump(), pg.migrate(sql)) for sql in SERIES]
    for before, saga_id in reversed(done):
        pg.restore(saga_id, before)


@pytest.mark.slow
@by_call_and_by_failure
def test_migrations_in_one_saga_are_undone_together(pg, way):
    before = pg.dump()
    assert pg.end(pg.begin(*SERIES), way).state is State.ROLLED_BACK
    pg.assert_is(before)


@pytest.mark.slow
def test_an_earlier_migration_waits_for_the_later_ones_or_cascades(pg):
    before = pg.dump()
    first, *later = map(pg.migrate, SERIES)
    assert pg.stopped(first, Code.SCHEMA_DRIFT, Code.CONFLICT).later
    result = pg.client.undo(first, cascade=True)
    assert (result.state, [done.saga_id for done in result.cascaded]) == (State.ROLLED_BACK, later[::-1])
    pg.assert_is(before)


LATER = {
    "table dropped": "DROP TABLE t",
    "column dropped": "ALTER TABLE t DROP note",
    "column retyped": "ALTER TABLE t ALTER amt TYPE text",
    "key dropped": "ALTER TABLE t DROP id",
    "renamed": "ALTER TABLE t RENAME amt TO n; ALTER TABLE t RENAME TO u",
    "label added": "ALTER TYPE mood ADD VALUE 'meh'",
}


@each("sql", LATER, {"table dropped"})
def test_a_change_to_rows_is_undone_after_a_later_migration_was(pg, sql):
    pg.db.execute(ENUM)
    before = pg.db.snapshot()
    change = pg.commit(f"UPDATE t SET amt = 0, note = 'x'; {ADD_ROW3}; DELETE FROM e WHERE id = 1")
    pg.undo(pg.migrate(sql))
    pg.undo(change)
    assert pg.db.query("SELECT id, day, amt, note FROM t") == S0
    assert pg.db.snapshot()["public.e"] == before["public.e"]


@pytest.mark.slow
def test_saved_rows_do_not_stand_in_the_way_of_later_ddl(pg):
    pg.db.execute(ENUM)
    before = pg.dump()
    saga_id = pg.migrate("DROP TABLE e")
    pg.db.execute("DROP TYPE mood", "CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad')")
    pg.restore(saga_id, before)


@pytest.mark.slow
def test_a_later_change_to_other_columns_outlives_the_undo(pg):
    saga_id = pg.migrate("ALTER TABLE t DROP note")
    change = pg.commit(ZERO)
    pg.undo(saga_id)
    assert pg.db.query("SELECT amt, note FROM t") == [(0, "a"), (0, "b")]
    pg.undo(change)
    assert pg.db.rows() == S0
