"""Migrations that go wrong, or come with their own undo."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code
from tests.migrations.duckdb.cases import INDEX, VIEWS


def test_a_dropped_column_comes_back_with_all_that_was_on_it(duck):
    duck.db.execute(
        "CREATE TABLE o (id INTEGER PRIMARY KEY, note VARCHAR NOT NULL DEFAULT 'n' CHECK (note <> ''), z INTEGER)",
        "INSERT INTO o VALUES (1, 'a', 1), (2, 'b', 2); COMMENT ON COLUMN o.note IS 'why'",
    )
    duck.cycle("ALTER TABLE o DROP COLUMN note")


def test_a_unique_index_that_fails_leaves_neither_it_nor_the_column(duck):
    duck.refused(Code.STATEMENT_FAILED, "ALTER TABLE t ADD c INTEGER DEFAULT 1; CREATE UNIQUE INDEX by_c ON t (c)")


def test_a_given_undo_runs_once_and_never_lowers_another_writers_row(duck):
    saga_id = duck.migrate("UPDATE t SET amt = amt + 5", undo_sql="UPDATE t SET amt = amt - 5")
    duck.db.execute("INSERT INTO t (id, amt) VALUES (3, 30)")
    for _ in range(2):
        duck.undo(saga_id)
        assert duck.db.query("SELECT id, amt FROM t") == [(1, 10), (2, 20), (3, 30)]


@pytest.mark.slow
def test_a_table_built_anew_under_a_view_comes_back_with_the_view(duck):
    duck.db.execute(VIEWS, INDEX)
    before = duck.export()
    duck.restore(duck.migrate("DROP TABLE t CASCADE; CREATE TABLE t AS SELECT 9 AS id, 99 AS amt"), before)
    assert duck.db.rows("w") == [(30,)]


@pytest.mark.slow
def test_a_given_undo_that_restores_is_the_one_that_runs(duck):
    before = duck.export()
    saga_id = duck.migrate("ALTER TABLE t RENAME amt TO n", undo_sql="ALTER TABLE t RENAME n TO amt")
    [step] = duck.restore(saga_id, before).steps
    assert "The given undo ran." in step.undo.notes


def test_a_given_undo_that_loses_the_values_is_refused(duck):
    error = duck.refused(Code.NOT_UNDOABLE, "ALTER TABLE t DROP note", undo_sql="ALTER TABLE t ADD note VARCHAR")
    assert "given undo" in error


@pytest.mark.slow
def test_a_given_undo_that_was_not_tried_on_rows_still_loses_no_values(duck):
    before = duck.export()
    saga_id = duck.migrate("ALTER TABLE t DROP note", undo_sql="ALTER TABLE t ADD note VARCHAR", rehearse_rows=0)
    duck.restore(saga_id, before)


def test_no_row_value_reaches_the_ledger(duck):
    duck.db.execute("UPDATE t SET note = 'confidential'")
    assert "confidential" not in duck.refused(Code.STATEMENT_FAILED, "ALTER TABLE t ALTER note TYPE INTEGER")
    duck.undo(duck.migrate("ALTER TABLE t DROP note"))
    entries = repr(list(duck.ledger.entries()))
    assert "DROP note" in entries
    assert "confidential" not in entries
