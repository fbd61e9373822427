"""Restoring or reversing, races for the commit, compaction, and commits that did not do what they said."""

import pytest
from deltalake import DeltaTable

from airflow_rollback_provider.backends.iceberg.version import IcebergVersion
from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import ADD_ROW3, D1, D2, ROW2, ROW3, S0, ZERO, ZEROED
from airflow_rollback_provider.testing.faults import Killed
from airflow_rollback_provider.testing.trial import code_of, reasons_of
from tests.lakes.kit import data_files, is_delta, notes_of, only, version_of


def test_with_nothing_after_us_each_step_is_restored_as_the_dry_run_said(trial, db):
    files = data_files(db)
    saga_id = trial.begin(ZERO, ADD_ROW3, "DELETE FROM t WHERE id = 1")
    trial.client.commit(saga_id)
    version = version_of(db)
    foreseen = trial.client.undo(saga_id, dry_run=True)
    assert version_of(db) == version
    assert notes_of(foreseen).count("because nothing was committed after the step") == 3
    assert notes_of(trial.undo(saga_id)) == notes_of(foreseen)
    assert (db.rows(), data_files(db)) == (S0, files)


def test_after_another_commit_only_our_rows_are_reversed(trial, db):
    saga_id = trial.commit(ZERO)
    db.execute(ADD_ROW3)
    foreseen = trial.client.undo(saga_id, dry_run=True)
    assert "reverses only the step's own rows, because others have committed since" in notes_of(foreseen)
    assert notes_of(trial.undo(saga_id)) == notes_of(foreseen)
    assert db.rows() == [*S0, ROW3]


def test_a_commit_that_comes_just_before_the_restore_is_not_erased(trial, db, monkeypatch):
    saga_id = trial.commit(ZERO)
    owner = DeltaTable if is_delta(db) else IcebergVersion
    restore = owner.restore

    def late(*args, **options):
        db.execute(ADD_ROW3)
        return restore(*args, **options)

    monkeypatch.setattr(owner, "restore", late)
    assert "reverses only" in notes_of(trial.undo(saga_id))
    assert db.rows() == [*S0, ROW3]


def test_an_undo_that_loses_the_race_for_its_files_is_judged_again(trial, db):
    saga_id = trial.commit(ZERO)
    db.execute(ADD_ROW3)
    trial.ledger.before[Action.UNDO_PREPARED] = lambda: db.execute("UPDATE t SET amt = 99 WHERE id = 1")
    assert reasons_of(trial.client.undo(saga_id)) == {Reason.EDITED: 1}
    assert db.rows() == [(1, D1, 99, "a"), ZEROED[1], ROW3]


def test_a_key_that_is_appended_during_the_undo_is_seen(trial, db):
    saga_id = trial.commit("DELETE FROM t WHERE id = 1")
    trial.ledger.before[Action.UNDO_PREPARED] = lambda: db.execute(f"INSERT INTO t VALUES (1, '{D2}', 5, 'x')")
    assert reasons_of(trial.client.undo(saga_id)) == {Reason.KEY_TAKEN: 1}
    assert db.rows() == [(1, D2, 5, "x"), ROW2]


def test_a_commit_that_came_just_before_ours_is_not_erased_by_the_restore(trial, db):
    trial.ledger.before[Action.STEP_PREPARED] = lambda: db.execute(ADD_ROW3)
    assert "restores" in notes_of(trial.undo(trial.commit(ZERO)))
    assert db.rows() == [*S0, ROW3]


@pytest.mark.parametrize("vacuumed", [False, True])
def test_the_undo_works_after_compaction_and_after_an_outside_vacuum(trial, db, vacuumed):
    saga_id = trial.commit(f"{ZERO} WHERE id = 1; DELETE FROM t WHERE id = 2; {ADD_ROW3}")
    db.execute(f"INSERT INTO t VALUES (4, '{D2}', 40, 'd')")
    db.compact("t")
    if vacuumed:
        db.vacuum("t")
    trial.undo(saga_id)
    assert db.rows() == [*S0, (4, D2, 40, "d")]


def test_a_vacuumed_candidate_is_reported_before_the_table_is_touched(trial, db):
    saga_id = trial.commit(ZERO)
    db.vacuum("t")
    version = version_of(db)
    assert "a vacuum or an expiry has removed the version before it" in notes_of(
        trial.client.undo(saga_id, dry_run=True)
    )
    assert version_of(db) == version
    trial.undo(saga_id)
    assert db.rows() == S0


def test_without_its_history_a_vanished_row_goes_to_a_person(trial, db):
    saga_id = trial.commit(ADD_ROW3, Slice("t"))
    db.execute("DELETE FROM t WHERE id = 3")
    db.vacuum("t")
    assert reasons_of(trial.blocked(saga_id, Code.CONFLICT)) == {Reason.KEY_MOVED: 1}


@only("delta")
@pytest.mark.parametrize("killed", [False, True])
def test_a_restore_that_reports_success_and_leaves_the_rows_deleted_is_never_rolled_back(
    trial, db, monkeypatch, killed
):
    saga_id = trial.commit("DELETE FROM t WHERE id = 1")

    def hollow(table, version, **options):
        table.create_write_transaction([], "append", table.schema(), **options)
        if killed:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(DeltaTable, "restore", hollow)
        if killed:
            with pytest.raises(Killed):
                trial.client.undo(saga_id)
        else:
            result = trial.client.undo(saga_id)
            assert (result.state, code_of(result)) == (State.UNDO_INCOMPLETE, Code.UNCONFIRMED)
    assert trial.client.refresh(saga_id).state is not State.ROLLED_BACK
    assert db.rows() == [ROW2]
    trial.undo(saga_id)
    assert db.rows() == S0


@pytest.mark.parametrize("error", [Killed, OSError])
@pytest.mark.parametrize("retried", [False, True])
def test_a_commit_whose_reply_is_lost_is_found_by_its_mark(trial, db, monkeypatch, error, retried):
    owner, name = (DeltaTable, "create_write_transaction") if is_delta(db) else (type(db.catalog), "commit_table")
    commit, saga_id, step = getattr(owner, name), trial.begin(), trial.step("UPDATE t SET amt = amt + 1")

    def unanswered(*args, **options):
        commit(*args, **options)
        raise error

    with monkeypatch.context() as patch, pytest.raises(BaseException, match=f"^$|{Code.OUTCOME_UNKNOWN}"):
        patch.setattr(owner, name, unanswered)
        trial.client.run_step(saga_id, step)
    db.execute(ADD_ROW3)
    if retried:
        trial.client.run_step(saga_id, step)
    assert db.query("SELECT amt FROM t") == [(11,), (21,), (30,)]
    assert (trial.client.settle(saga_id).state, db.rows()) == (State.ROLLED_BACK, [*S0, ROW3])


def test_an_unanswered_commit_to_a_table_renamed_since_is_not_taken_for_none(trial, db, monkeypatch):
    owner, name = (DeltaTable, "create_write_transaction") if is_delta(db) else (type(db.catalog), "commit_table")
    commit, saga_id = getattr(owner, name), trial.begin()

    def unanswered(*args, **options):
        commit(*args, **options)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, name, unanswered)
        trial.client.run_step(saga_id, trial.step(ZERO))
    db.rename("t", "u")
    assert trial.client.settle(saga_id).state is State.UNDO_INCOMPLETE
    db.rename("u", "t")
    assert (trial.undo(saga_id).state, db.rows()) == (State.ROLLED_BACK, S0)


def test_a_worker_that_is_stopped_on_the_brink_of_its_commit_loses_it(trial, db, monkeypatch):
    owner, name = (DeltaTable, "create_write_transaction") if is_delta(db) else (type(db.catalog), "commit_table")
    commit, saga_id, settled = getattr(owner, name), trial.begin(), []

    def late(*args, **options):
        monkeypatch.undo()
        settled.append(trial.client.settle(saga_id).state)
        return commit(*args, **options)

    monkeypatch.setattr(owner, name, late)
    with pytest.raises(Exception, match=Code.WRONG_STATE):
        trial.client.run_step(saga_id, trial.step(ZERO))
    assert (settled, db.rows(), db.store_tables()) == ([State.REFUSED], S0, set())
