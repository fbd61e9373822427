import time

import pytest

from airflow_rollback_provider.backends.rows import program
from airflow_rollback_provider.core.changes import Batch
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.service import looking
from airflow_rollback_provider.testing.conformance.batches import AMOUNTS, BY_ID, INCREMENT, amounts, batched, watch
from airflow_rollback_provider.testing.faults import Killed, at_once, die
from airflow_rollback_provider.testing.trial import code_of, reasons_of
from tests.batches.engines import on_postgres


def test_a_conflict_that_arises_on_the_way_stops_the_undo_there(six, db):
    saga_id = six.commit(INCREMENT, batch=BY_ID)
    watch(six, "Undoing batch 2 of 3", lambda: db.execute("UPDATE t SET amt = -1 WHERE id = 6"))
    result = six.client.undo(saga_id)
    assert (result.state, code_of(result), result.conflicts) == (State.UNDO_INCOMPLETE, Code.CONFLICT, 1)
    assert "1 of the 3 batches of change are undone" in str(result.error)
    assert amounts(db) == [11, 21, 51, -1, 70, 80]


def test_an_inserted_row_that_may_have_moved_to_another_range_is_a_conflict(six, db):
    saga_id = six.commit("INSERT INTO t (id) SELECT id + 1000 FROM t", batch=Batch("id", 3))
    db.execute("UPDATE t SET id = 77777 WHERE id = 1001")
    assert reasons_of(six.blocked(saga_id, Code.CONFLICT)) == {"key_moved": 1}


@pytest.mark.slow
@on_postgres
@pytest.mark.parametrize("action", [Action.UNDO_PREPARED, Action.UNDO_APPLIED])
def test_a_killed_undo_is_resumed(six, db, action):
    saga_id = six.commit(INCREMENT, batch=BY_ID)
    watch(six, "Undoing batch 2", lambda: six.ledger.before.update({action: die}))
    with pytest.raises(Killed):
        six.client.undo(saga_id)
    assert six.client.saga(saga_id).state is State.UNDO_INCOMPLETE
    assert amounts(db)[:2] + amounts(db)[4:] == [11, 21, 70, 80]
    at_once(lambda: six.client.undo(saga_id), lambda: six.client.undo(saga_id))
    assert (six.client.saga(saga_id).state, amounts(db)) == (State.ROLLED_BACK, AMOUNTS)


@pytest.mark.slow
def test_the_change_its_undo_and_its_reapply_pause_between_batches(six, db, monkeypatch):
    changed = []

    def sleep(seconds):
        changed.extend([sum(amounts(db)) - sum(AMOUNTS)] * (seconds == 77))

    monkeypatch.setattr(time, "sleep", sleep)
    saga_id = six.commit(INCREMENT, batch=Batch("id", 2, pause=77))
    six.undo(saga_id)
    again = six.reapply(saga_id)
    assert (changed, amounts(db, 1)) == ([2, 4, 4, 2, 2, 4], AMOUNTS)
    six.undo(again)
    assert amounts(db) == AMOUNTS


@pytest.mark.slow
def test_a_steps_own_undo_task_takes_back_all_its_batches(six, db):
    saga_id = six.begin("UPDATE t SET amt = amt + 100")
    six.client.run_step(saga_id, batched(six))
    six.client.unwind(saga_id, "change")
    assert amounts(db, 100) == AMOUNTS


@pytest.mark.slow
def test_a_dry_run_blames_no_conflict_on_the_sagas_own_batches(six, db):
    saga_id = six.begin("UPDATE src SET amt = 0", "UPDATE t SET amt = amt + 100")
    six.client.run_step(saga_id, batched(six))
    six.client.commit(saga_id)
    result = six.client.undo(saga_id, dry_run=True)
    assert (result.would_be, [step.name for step in result.steps]) == (
        State.ROLLED_BACK,
        ["step1", "step2", "change"],
    )
    db.execute("UPDATE src SET amt = 7 WHERE id = 5")
    assert six.client.undo(saga_id, dry_run=True).would_be is State.UNDO_INCOMPLETE
    assert amounts(db, 101) == AMOUNTS


@pytest.mark.slow
@on_postgres
def test_many_batches_are_undone_by_hand_one_script_after_another(six, db, monkeypatch):
    monkeypatch.setattr(looking, "MOST_SCRIPTED", 2)
    saga_id = six.commit(INCREMENT, batch=BY_ID)
    assert not six.client.escalation(saga_id).attachments
    assert (part := six.script(saga_id)).startswith("-- PART")
    assert db.run_script(part)
    assert (six.client.refresh(saga_id).state, amounts(db)) == (State.UNDO_INCOMPLETE, [11, 21, 50, 60, 70, 80])
    assert db.run_script(six.script(saga_id))
    assert (six.client.refresh(saga_id).state, amounts(db)) == (State.ROLLED_BACK, AMOUNTS)


@pytest.mark.slow
def test_an_earlier_saga_is_held_by_just_the_rows_that_many_later_batches_wrote(six, db, monkeypatch):
    monkeypatch.setattr(program, "MOST_LATER", 2)
    earlier = six.commit("UPDATE t SET amt = 0 WHERE id > 1")
    six.commit("UPDATE t SET amt = 5 WHERE id <> 900", batch=BY_ID)
    db.execute("UPDATE t SET amt = 0 WHERE id > 1")
    assert reasons_of(six.blocked(earlier, Code.CONFLICT)) == {"built_on": 4}
