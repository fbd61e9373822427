"""The undo is proven before the change, and the plan says what the change reaches."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.saga import State
from tests.migrations.postgres.cases import BAG, CHILD, ENUM, SERIAL, TRIGGER, VIEWS, each
from tests.migrations.postgres.migration_trial import schema_plan


def rehearse(pg, *migrations):
    """Returns the rehearsals, once it is seen that they kept nothing."""
    before = pg.dump()
    named = [(f"m{n}", Migration(m) if isinstance(m, str) else m) for n, m in enumerate(migrations)]
    rehearsals = pg.client.rehearse(pg.db.url, named)
    pg.assert_is(before)
    assert (pg.db.store_tables(), list(pg.ledger.entries())) == (set(), [])
    return rehearsals


def test_a_dry_run_gives_the_plan_and_keeps_nothing(pg):
    before = pg.dump()
    result = pg.run(Migration("ALTER TABLE t DROP note; ALTER TABLE t RENAME amt TO n"), dry_run=True)
    plan = schema_plan(result)
    assert (result.would_be, result.saga_id) == (State.COMMITTED, None)
    assert sorted((change.action, change.kind) for change in plan.changes) == [
        ("dropped", "column"),
        ("renamed", "column"),
    ]
    assert [lock for lock in plan.locks if lock.endswith("t: ACCESS EXCLUSIVE")]
    assert result.steps[0].plan.rows == 2
    assert "2 rows" in plan.proof
    pg.assert_is(before)


def test_the_plan_lists_what_depends_on_the_change_and_the_rows_touched(pg):
    pg.db.execute(
        CHILD, VIEWS, TRIGGER, BAG, "CREATE VIEW unrelated AS SELECT * FROM bag", "ALTER VIEW w RENAME TO totals"
    )
    plan = schema_plan(pg.run(Migration("ALTER TABLE t RENAME TO u"), dry_run=True))
    dependents = " ".join(plan.dependents)
    assert [name for name in ("totals", "child_t_id_fkey", "shout", "unrelated") if name in dependents] == [
        "totals",
        "child_t_id_fkey",
        "shout",
    ]
    assert {name.removeprefix("public."): rows for name, rows in plan.touched.items()} == {"t": 2}


@pytest.mark.slow
def test_a_rename_saves_no_rows(pg):
    result = pg.attempt("ALTER TABLE t RENAME amt TO n; ALTER TABLE t RENAME TO u")
    assert {change.action for change in schema_plan(result).changes} == {"renamed"}
    assert result.steps[0].plan.rows == 0


def test_a_series_is_rehearsed_in_order(pg):
    pg.db.execute(ENUM)
    rehearsals = rehearse(
        pg,
        "CREATE TABLE n AS SELECT * FROM t; ALTER TABLE n ADD PRIMARY KEY (id); ALTER TYPE mood ADD VALUE 'meh'",
        "CREATE INDEX CONCURRENTLY i ON n (amt); UPDATE e SET m = 'meh'",
        "ALTER TABLE n DROP amt",
    )
    assert [(one.name, one.error, one.tried) for one in rehearsals] == [(f"m{n}", None, True) for n in range(3)]
    assert [plan.rows for plan in rehearsals[-1].plans] == [2]


@pytest.mark.slow
def test_a_series_stops_at_its_first_failure(pg):
    first, second, third = rehearse(pg, "ALTER TABLE t DROP note", "CREATE UNIQUE INDEX ON t ((1))", "DROP TABLE t")
    assert (first.error, second.error.code, third.tried) == (None, Code.STATEMENT_FAILED, False)


SEQUENCE_MOVES = {
    "restart": "ALTER SEQUENCE s_id_seq RESTART",
    "setval": "SELECT setval('s_id_seq', 1); CREATE INDEX ON t (amt)",
    "truncate": "TRUNCATE s RESTART IDENTITY",
}


@each("sql", SEQUENCE_MOVES)
def test_neither_a_rehearsal_nor_a_failure_leaves_a_sequence_set_back(pg, sql):
    pg.db.execute(SERIAL)
    assert rehearse(pg, sql)[0].error is None
    pg.refused(Code.STATEMENT_FAILED, f"{sql}; SELECT 1 / 0")


@pytest.mark.slow
def test_past_the_bound_only_the_schema_is_rehearsed_and_the_rows_are_still_saved(pg):
    pg.db.execute("INSERT INTO t SELECT n, NULL, n, n FROM generate_series(3, 500) n", CHILD)
    before = pg.dump()
    result = pg.attempt("ALTER TABLE t DROP note, ALTER amt TYPE bool USING amt > 9", rehearse_rows=10)
    assert "rehearse_rows" in schema_plan(result).proof
    assert pg.db.query("SELECT (SELECT count(*) FROM t), count(*) FROM child") == [(500, 3)]
    pg.finish_cycle(result.saga_id, before)


BAD_UNDOS = {
    "loses the values": ("ALTER TABLE t DROP note", "ALTER TABLE t ADD note varchar"),
    "does nothing": ("ALTER TABLE t ADD a int", "SELECT 1"),
    "fails": ("ALTER TABLE t ADD a int", "ALTER TABLE t DROP b"),
    "another type": ("ALTER TABLE t ALTER amt TYPE bigint", "ALTER TABLE t ALTER amt TYPE smallint"),
    "rounds": ("UPDATE t SET amt = amt / 3", "UPDATE t SET amt = amt * 3"),
    "forgets an index": ("ALTER TABLE t ADD a int; CREATE INDEX ON t (amt)", "ALTER TABLE t DROP a"),
    "drops more": ("ALTER TABLE t ADD a int", "ALTER TABLE t DROP a; DROP TABLE bag"),
    "writes elsewhere": ("ALTER TABLE t ADD a int", "ALTER TABLE t DROP a; UPDATE bag SET a = 0"),
    "writes other cells": ("ALTER TABLE t ADD a int", "ALTER TABLE t DROP a; UPDATE t SET amt = 0"),
    "retypes other cells": (
        "ALTER TABLE t ADD a int",
        "ALTER TABLE t DROP a; ALTER TABLE bag ALTER a TYPE int USING 0",
    ),
    "makes another column anew": (
        "ALTER TABLE t ADD a int",
        "ALTER TABLE t DROP a; ALTER TABLE bag DROP b, ADD b text",
    ),
}


@each("sql, undo_sql", BAD_UNDOS, {"loses the values"})
def test_a_given_undo_that_does_not_restore_is_refused(pg, sql, undo_sql):
    pg.db.execute(BAG)
    assert "given undo" in pg.refused(Code.NOT_UNDOABLE, sql, undo_sql=undo_sql)


@pytest.mark.slow
def test_a_bad_given_undo_is_reported_and_the_series_goes_on(pg):
    first, second = rehearse(pg, Migration(*BAD_UNDOS["loses the values"]), "ALTER TABLE t ADD note int")
    assert (first.error, first.given_error.code) == (None, Code.NOT_UNDOABLE)
    assert (second.tried, second.error) == (True, None)


@pytest.mark.slow
def test_a_given_undo_that_restores_is_the_one_that_runs(pg):
    pg.db.execute("CREATE SEQUENCE calls")
    before = pg.dump()
    saga_id = pg.migrate("ALTER TABLE t ADD a int", undo_sql="ALTER TABLE t DROP a; SELECT nextval('calls')")
    [(rehearsed,)] = pg.db.query("SELECT nextval('calls')")
    pg.restore(saga_id, before)
    assert pg.db.query("SELECT last_value FROM calls") > [(rehearsed,)]


OVERREACHING = {
    "deletes their row": ("INSERT INTO t (id) VALUES (9)", "DELETE FROM t WHERE id > 2", 100),
    "rewrites their row": (
        "ALTER TABLE t ALTER amt TYPE bigint USING amt * 2",
        "ALTER TABLE t ALTER amt TYPE int USING amt / 2",
        100,
    ),
    "was too large to rehearse": ("ALTER TABLE t DROP note", "ALTER TABLE t ADD note varchar", 0),
}


@each("sql, undo_sql, bound", OVERREACHING, {"deletes their row"})
def test_a_given_undo_that_would_do_harm_gives_way_to_the_derived_one(pg, sql, undo_sql, bound):
    theirs = "INSERT INTO t (id, amt) VALUES (3, 30)"
    twin = pg.twin("", theirs)
    saga_id = pg.migrate(sql, undo_sql=undo_sql, rehearse_rows=bound)
    pg.db.execute(theirs)
    pg.restore(saga_id, twin)


@pytest.mark.slow
def test_a_given_undo_does_not_drop_their_values(pg):
    saga_id = pg.migrate("ALTER TABLE t ADD a int", undo_sql="ALTER TABLE t DROP a CASCADE")
    pg.db.execute("UPDATE t SET a = 7")
    pg.stopped(saga_id, Code.CONFLICT)
    pg.db.execute("UPDATE t SET a = NULL; CREATE VIEW o AS SELECT a FROM t")
    pg.stopped(saga_id, Code.CONFLICT)
