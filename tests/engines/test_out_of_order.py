"""Undos that come in another order than their changes, or in another place."""

import shutil

import pytest

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import ADD_ROW3, S0, ZERO, ZEROED
from airflow_rollback_provider.testing.duckdb_harness import DuckDBHarness
from airflow_rollback_provider.testing.trial import reasons_of


@pytest.mark.parametrize("mode", ["stop", "overwrite"])
def test_a_double_load_without_a_key_is_undone_last_first(trial, mode):
    trial.db.execute("CREATE TABLE k (n INTEGER)")
    first, _ = (trial.commit("INSERT INTO k VALUES (1), (2)") for _ in range(2))
    assert reasons_of(trial.blocked(first, Code.CONFLICT, mode)) == {"built_on": 2}
    trial.undo(first, cascade=True)
    assert trial.db.rows("k") == []


def test_a_later_saga_that_took_back_one_of_our_cells_holds_the_row(trial):
    first = trial.commit("UPDATE t SET amt = 0, note = 'z' WHERE id = 1")
    trial.commit("UPDATE t SET amt = 10 WHERE id = 1")
    assert reasons_of(trial.blocked(first, Code.CONFLICT)) == {"built_on": 1}


def test_a_script_does_not_take_a_later_sagas_write_for_its_own_undo(trial):
    first = trial.commit(ADD_ROW3)
    script = trial.script(first)
    trial.commit("DELETE FROM t WHERE id = 3")
    assert not trial.db.run_script(script)
    assert trial.client.refresh(first).state is State.COMMITTED


def test_a_script_that_others_helped_is_not_reapplied_over_them(trial):
    saga_id = trial.commit(ZERO)
    trial.db.execute("UPDATE t SET amt = 10 WHERE id = 1")
    assert trial.db.run_script(trial.script(saga_id))
    with pytest.raises(Exception, match=Code.NOT_UNDOABLE):
        trial.client.reapply(saga_id)
    assert trial.db.rows() == S0


@pytest.mark.parametrize("theirs", ["DELETE FROM t WHERE id = 101", "UPDATE t SET amt = 5 WHERE id = 101"])
def test_an_edited_key_is_one_row(trial, theirs):
    saga_id = trial.commit("UPDATE t SET id = 101 WHERE id = 1")
    trial.db.execute(theirs)
    trial.blocked(saga_id, Code.CONFLICT, "skip")


def test_a_copy_of_a_file_does_not_take_the_undo(duck_file, scratch):
    saga_id = duck_file.commit(ZERO)
    copy = DuckDBHarness(shutil.copy(scratch / "closed.duckdb", scratch / "copy.duckdb"))
    duck_file.blocked(saga_id, Code.WRONG_TARGET, db=copy.url)
    assert duck_file.client.run(copy.url, "DELETE FROM t WHERE id = 9").state is State.COMMITTED
    duck_file.undo(saga_id)
    assert (duck_file.db.rows(), copy.rows()) == (S0, ZEROED)


def test_a_copy_takes_the_undo_once_it_is_said_to_have_replaced_the_original(duck_file, scratch):
    saga_id = duck_file.commit(ZERO)
    copy = DuckDBHarness(shutil.copy(scratch / "closed.duckdb", scratch / "copy.duckdb"))
    duck_file.client.targets.moved = True
    duck_file.undo(saga_id, db=copy.url)
    assert copy.rows() == S0


def test_rows_that_left_with_their_partition_are_not_called_undone(pg):
    pg.db.execute("CREATE TABLE p (n int) PARTITION BY LIST (n); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)")
    saga_id = pg.commit("INSERT INTO p VALUES (1)")
    script = pg.script(saga_id)
    pg.db.execute("ALTER TABLE p DETACH PARTITION p1")
    assert not pg.db.run_script(script)
    pg.blocked(saga_id, Code.SCHEMA_DRIFT)
