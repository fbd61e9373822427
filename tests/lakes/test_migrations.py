"""Changes to the columns."""

import pyarrow as pa
import pytest

from airflow_rollback_provider import Migration
from airflow_rollback_provider.checks import Contract
from airflow_rollback_provider.core.changes import Step
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.lakes import KEY_PROPERTY
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import ADD_ROW3, D1, D2, ROW3, S0
from airflow_rollback_provider.testing.trial import reasons_of
from tests.lakes.kit import columns_of, is_delta, notes_of, only, version_of

ADD = "ALTER TABLE t ADD COLUMN extra VARCHAR"
OLD = ["id", "day", "amt", "note"]


def test_we_add_a_column_and_fill_it_and_the_undo_brings_back_the_old_columns(trial, db):
    saga_id = trial.begin()
    trial.client.run_step(saga_id, Step("add", db.target, Migration(ADD), [Contract({"extra": "varchar"})]))
    trial.client.run_step(saga_id, trial.step("UPDATE t SET extra = note"))
    trial.client.commit(saga_id)
    filled = db.rows()
    assert trial.client.undo(saga_id, dry_run=True).would_be is State.ROLLED_BACK
    assert "rewritten whole" not in notes_of(trial.undo(saga_id))
    assert (columns_of(db), db.rows()) == (OLD, S0)
    again = trial.reapply(saga_id)
    assert db.rows() == filled
    trial.undo(again)
    assert (columns_of(db), db.rows()) == (OLD, S0)


def test_an_added_column_is_dropped_around_their_rows_but_never_with_their_values(trial, db):
    version = version_of(db)
    [plan] = [step.plan for step in trial.run(ADD, dry_run=True).steps]
    assert version_of(db) == version
    assert ("rewrites the whole table" in " ".join(plan.schema.notes)) == is_delta(db)
    saga_id = trial.commit(ADD)
    db.execute(f"INSERT INTO t VALUES (3, '{D2}', 30, 'c', 'theirs')")
    assert reasons_of(trial.blocked(saga_id, Code.CONFLICT, "overwrite")) == {Reason.WOULD_DROP: 1}
    db.execute("UPDATE t SET extra = NULL", "ALTER TABLE t ADD COLUMN own INTEGER", "UPDATE t SET own = id")
    trial.undo(saga_id)
    assert (columns_of(db), db.rows()) == ([*OLD, "own"], [(*row, row[0]) for row in (*S0, ROW3)])


def test_a_column_of_an_empty_table_is_undone(trial, lake):
    lake.execute("CREATE TABLE t (n INTEGER)")
    trial.undo(trial.commit(f"{ADD}; ALTER TABLE t ADD COLUMN IF NOT EXISTS extra INTEGER"))
    assert columns_of(lake) == ["n"]


@pytest.mark.parametrize(
    ("sql", "code"),
    [
        ("ALTER TABLE t ADD COLUMN extra INTEGER DEFAULT 1", Code.NOT_UNDOABLE),
        (f"{ADD}; UPDATE t SET extra = 'x'", Code.NOT_UNDOABLE),
        ("DROP TABLE t", Code.NOT_UNDOABLE),
        ("ALTER TABLE t ADD COLUMN AMT INTEGER", Code.BAD_SQL),
        ("ALTER TABLE t ADD COLUMN extra INTERVAL", Code.BAD_SQL),
        ("ALTER TABLE missing ADD COLUMN extra INTEGER", Code.NO_TABLE),
    ],
)
def test_other_migrations_are_refused(trial, db, sql, code):
    trial.refuse(code, sql)


@only("delta")
@pytest.mark.parametrize("action", ["DROP COLUMN note", "RENAME COLUMN note TO n", "ALTER COLUMN amt TYPE BIGINT"])
def test_what_delta_needs_column_mapping_for_is_refused_before_the_run(trial, db, action):
    assert "column mapping" in trial.refuse(Code.NOT_UNDOABLE, f"ALTER TABLE t {action}")


@only("iceberg")
def test_a_rename_and_a_drop_are_undone_with_the_values(trial, db):
    saga_id = trial.commit("ALTER TABLE t RENAME COLUMN note TO remark; ALTER TABLE t DROP COLUMN amt")
    assert db.rows() == [(1, D1, "a"), (2, D2, "b")]
    db.execute(f"INSERT INTO t VALUES (3, '{D2}', 'c')")
    trial.undo(saga_id)
    assert (columns_of(db), db.rows()) == (OLD, [*S0, (3, D2, None, "c")])


@only("iceberg")
def test_rows_rewritten_since_a_drop_get_their_values_back(trial, db):
    saga_id = trial.commit("ALTER TABLE t DROP COLUMN amt")
    db.execute("UPDATE t SET note = 'x' WHERE id = 1")
    trial.undo(saga_id)
    assert db.rows() == [(1, D1, 10, "x"), S0[1]]


@only("iceberg")
def test_a_dropped_column_whose_values_cannot_be_placed_or_found_is_not_brought_back(trial, db):
    saga_id = trial.commit("ALTER TABLE t DROP COLUMN amt")
    db.execute("UPDATE t SET id = 7 WHERE id = 1")
    assert reasons_of(trial.blocked(saga_id, Code.CONFLICT)) == {Reason.KEY_MOVED: 1}
    db.vacuum("t")
    trial.blocked(saga_id, Code.NO_HISTORY, "overwrite")


@only("iceberg")
def test_dropped_values_go_back_to_the_right_one_of_two_rows_with_one_key(trial, db):
    db.execute(f"INSERT INTO t VALUES (3, '{D2}', 1, 'x'), (3, '{D2}', 2, 'y'), (3, '{D2}', 3, 'z')")
    saga_id = trial.commit("ALTER TABLE t DROP COLUMN amt")
    db.open("t").delete("note = 'x'")
    trial.undo(saga_id)
    assert db.rows() == [*S0, (3, D2, 2, "y"), (3, D2, 3, "z")]


@only("iceberg")
@pytest.mark.parametrize("where", ["id = 1", "TRUE"])
def test_a_drop_waits_for_a_later_saga_that_deleted_rows_without_their_values(trial, db, where):
    drop, delete = trial.commit("ALTER TABLE t DROP COLUMN amt"), trial.commit(f"DELETE FROM t WHERE {where}")
    assert set(reasons_of(trial.blocked(drop, Code.CONFLICT))) == {Reason.BUILT_ON}
    trial.undo(delete)
    trial.undo(drop)
    assert db.rows() == S0


@only("iceberg")
def test_an_added_column_is_not_dropped_with_their_values_on_another_branch(trial, db):
    saga_id = trial.commit(ADD)
    table = db.open("t")
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "audit").commit()
    table.append(pa.Table.from_pylist([{"id": 3, "extra": "theirs"}], table.schema().as_arrow()), branch="audit")
    assert reasons_of(trial.blocked(saga_id, Code.CONFLICT)) == {Reason.WOULD_DROP: 1}


@only("iceberg")
def test_a_column_that_the_key_property_names_is_not_renamed(trial, db):
    db.open("t").transaction().set_properties({KEY_PROPERTY: "id"}).commit_transaction()
    assert KEY_PROPERTY in trial.refuse(Code.BAD_SQL, "ALTER TABLE t RENAME COLUMN id TO k")


@only("iceberg")
def test_a_widened_type_needs_a_person_and_ends_compensated(trial, db):
    widen = "ALTER TABLE t ALTER COLUMN amt TYPE BIGINT"
    assert "accept=['1']" in trial.refuse(Code.NOT_UNDOABLE, widen)
    trial.refuse(Code.BAD_SQL, Migration(widen.replace("BIGINT", "VARCHAR"), accept=["1"], accepted_by="dana"))
    saga_id = trial.commit(Migration(widen, accept=["1"], accepted_by="dana"))
    db.execute(ADD_ROW3.replace("30", str(1 << 40)))
    assert trial.client.undo(saga_id).state is State.COMPENSATED
    trial.round_trip("UPDATE t SET amt = amt + 1 WHERE amt < 100")
