"""Other writers, lost replies and kills, at exact statements."""

from __future__ import annotations

from itertools import count

import pytest
from databricks.sql.exc import RequestError

from airflow_rollback_provider.core.changes import Backfill, Slice
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import D1, D2, ON_D2, ROW1, ROW2, ROW3, S0
from airflow_rollback_provider.testing.faults import Killed, die
from airflow_rollback_provider.testing.trial import code_of, reasons_of
from tests.databricks.scene import THE_MERGE, load

exhaustive = pytest.mark.exhaustive
STOPPED = Problem(Code.TASK_FAILED.value, "The task was killed.", "Read its log.")
ZEROED = (2, D2, 0, "b")
THEIRS = (9, D2, 90, "z")
APPEND = f"INSERT INTO t VALUES (9, '{D2}', 90, 'z')"


@pytest.fixture
def log(db):
    """With no key, nothing but the marker keeps an append from being applied twice."""
    db.write("CREATE TABLE log (n INT)")
    return Backfill(Slice("log"), "SELECT 1 AS n", "append")


def lose():
    raise RequestError("The reply was lost.")


@pytest.mark.parametrize("moment", ["before", pytest.param("during", marks=exhaustive)])
def test_an_undo_that_loses_a_race_is_judged_again_and_keeps_their_edit(scene, db, moment):
    saga_id = scene.commit(load("merge", ZEROED, ROW3))
    getattr(db, moment)[THE_MERGE] = lambda: db.write("UPDATE t SET note = 'theirs' WHERE id = 2")
    scene.undo(saga_id)
    assert db.rows() == [ROW1, (2, D2, 20, "theirs")]
    assert db.operations()[2:] == ["MERGE", "UPDATE", "MERGE"]
    assert len(db.stored()) == 2


@exhaustive
def test_a_row_that_enters_the_slice_just_before_a_replace_is_saved_with_the_rest(scene, db):
    db.before[THE_MERGE] = lambda: db.write(APPEND)
    saga_id = scene.commit(load("replace", ROW3, where=ON_D2))
    assert db.rows() == [ROW1, ROW3]
    scene.undo(saga_id)
    assert db.rows() == [*S0, THEIRS]


@exhaustive
def test_a_column_that_is_added_just_before_the_write_is_saved_too(scene, db):
    db.before[THE_MERGE] = lambda: db.write("ALTER TABLE t ADD COLUMN x INT", "UPDATE t SET x = 7")
    scene.undo(scene.commit(load("replace", ROW3, where=ON_D2)))
    assert db.rows() == [(*ROW1, 7), (*ROW2, 7)]


@pytest.mark.parametrize("moment", ["after", pytest.param("before", marks=exhaustive)])
def test_a_lost_connection_at_the_write_applies_it_once(scene, db, log, moment):
    getattr(db, moment)[THE_MERGE] = lose
    scene.commit(log)
    assert db.rows("log") == [(1,)]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_retry_after_a_kill_at_the_write_applies_it_once(scene, db, log, moment):
    saga_id = scene.begin()
    getattr(db, moment)[THE_MERGE] = die
    with pytest.raises(Killed):
        scene.step(saga_id, log)
    scene.step(saga_id, log)
    assert db.rows("log") == [(1,)]
    assert len(db.stored()) == 1


@pytest.mark.parametrize("moment", ["before", "during"])
def test_a_write_cannot_commit_once_its_saga_has_been_settled(scene, db, log, moment):
    saga_id, settled = scene.begin(), []
    getattr(db, moment)[THE_MERGE] = lambda: settled.append(scene.client.settle(saga_id, STOPPED).state)
    with pytest.raises(RollbackError):
        scene.step(saga_id, log)
    assert (settled, db.rows("log"), db.stored()) == ([State.REFUSED], [], set())


@exhaustive
@pytest.mark.parametrize("moment", ["before", "during"])
def test_two_workers_on_one_step_have_the_effect_of_one(scene, db, log, moment):
    saga_id = scene.begin()
    getattr(db, moment)[THE_MERGE] = lambda: scene.step(saga_id, log)
    scene.step(saga_id, log)
    assert db.rows("log") == [(1,)]
    scene.client.commit(saga_id)
    scene.undo(saga_id)
    assert db.rows("log") == []


@pytest.mark.parametrize("killed", [True, pytest.param(False, marks=exhaustive)])
def test_an_undo_that_does_not_confirm_is_never_taken_for_done(scene, db, killed):
    saga_id = scene.commit(load("replace", ROW1))
    db.during[THE_MERGE] = lambda: db.write(f"INSERT INTO t VALUES (2, '{D2}', 99, 'theirs')")
    if killed:
        db.after[THE_MERGE] = die
        with pytest.raises(Killed):
            scene.client.undo(saga_id)
        assert scene.client.refresh(saga_id).state is not State.ROLLED_BACK
    result = scene.client.undo(saga_id)
    assert (result.state, code_of(result)) == (State.UNDO_INCOMPLETE, Code.UNCONFIRMED)
    assert reasons_of(scene.blocked(saga_id, Code.CONFLICT)) == {Reason.KEY_REPEATED: 1}
    assert db.rows() == [*S0, (2, D2, 99, "theirs")]


@exhaustive
def test_their_copy_of_our_row_that_slips_in_under_the_undo_survives(scene, db, log):
    saga_id = scene.commit(log)
    db.during[THE_MERGE] = lambda: db.write("INSERT INTO log VALUES (1)")
    scene.undo(saga_id)
    assert db.rows("log") == [(1,)]


@exhaustive
def test_a_partial_undo_that_was_killed_after_its_write_is_finished_by_the_next(scene, db):
    saga_id = scene.commit(load("merge", (1, D1, 0, "a"), ZEROED))
    db.write("UPDATE t SET amt = 5 WHERE id = 1")
    db.after[THE_MERGE] = die
    with pytest.raises(Killed):
        scene.client.undo(saga_id, "skip")
    db.write("UPDATE t SET amt = 0")
    scene.undo(saga_id)
    assert db.rows() == [ROW1, ZEROED]


@exhaustive
def test_a_killed_undo_with_no_key_is_not_repeated_once_its_versions_are_vacuumed(scene, db, log):
    saga_id = scene.commit(log)
    db.after[THE_MERGE] = die
    with pytest.raises(Killed):
        scene.client.undo(saga_id)
    db.write("INSERT INTO log VALUES (1)", "VACUUM log RETAIN 0 HOURS")
    for _ in range(2):
        scene.blocked(saga_id, Code.NO_HISTORY)


@exhaustive
def test_an_undo_that_was_not_confirmed_cannot_be_reapplied(scene, db):
    saga_id = scene.commit(load("replace", ROW1))
    db.during[THE_MERGE] = lambda: db.write(f"INSERT INTO t VALUES (2, '{D2}', 99, 'theirs')")
    assert code_of(scene.client.undo(saga_id)) == Code.UNCONFIRMED
    db.write("DELETE FROM t WHERE note = 'theirs'")
    scene.undo(saga_id)
    with pytest.raises(RollbackError, match="not confirmed"):
        scene.client.reapply(saga_id)


@exhaustive
def test_a_write_whose_history_is_gone_goes_to_a_person(scene, db, log):
    saga_id = scene.begin()
    db.after[THE_MERGE] = die
    with pytest.raises(Killed):
        scene.step(saga_id, log)
    db.write("INSERT INTO log VALUES (2)")
    del db.tables["shop.log"].commits[:-1]
    with pytest.raises(RollbackError, match="cannot be told"):
        scene.step(saga_id, log)
    assert db.rows("log") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (["UPDATE {saved} SET b2 = 99"], Code.SAVED_ROWS_DAMAGED),
        pytest.param(["DROP TABLE {saved}"], Code.SAVED_ROWS_DAMAGED, marks=exhaustive),
        pytest.param(
            ["CREATE TABLE u AS SELECT * FROM t", "DROP TABLE t", "CREATE TABLE t AS SELECT * FROM u"],
            Code.SCHEMA_DRIFT,
            marks=exhaustive,
        ),
    ],
)
def test_an_undo_that_has_lost_what_it_needs_says_so_before_it_writes(scene, db, damage, code):
    saga_id = scene.commit(load("merge", ZEROED))
    (saved,) = db.stored()
    db.write(*(statement.format(saved=f"_rollback.`{saved.partition('.')[2]}`") for statement in damage))
    scene.blocked(saga_id, code)


def kills(db):
    """Each turn of the caller's loop is killed after one more write than the last. It ends with one that is not."""
    for point in count():
        left, pattern = [point], r"^(MERGE|UPDATE|DELETE|INSERT|CREATE|ALTER)"

        def tick(left=left, pattern=pattern):
            left[0] -= 1
            if left[0] < 0:
                die()
            db.after[pattern] = tick

        yield lambda tick=tick, pattern=pattern: db.after.update({pattern: tick})
        if db.after.pop(pattern, None):
            assert point > 5
            return


def survives(db, arm, work):
    arm()
    try:
        work()
    except Killed:
        return False
    return True


@exhaustive
@pytest.mark.parametrize("recovery", ["retry", "settle"])
def test_a_kill_after_any_write_of_a_step(scene, db, log, recovery):
    for arm in kills(db):
        saga_id = scene.begin()
        if survives(db, arm, lambda saga_id=saga_id: scene.step(saga_id, log)):
            continue
        if recovery == "retry":
            scene.step(saga_id, log)
            assert db.rows("log") == [(1,)]
        assert scene.client.settle(saga_id, STOPPED).state in (State.ROLLED_BACK, State.REFUSED)
        assert db.rows("log") == []


@exhaustive
def test_a_kill_after_any_write_of_an_undo(scene, db, log):
    for turn, arm in enumerate(kills(db)):
        saga_id = scene.commit(log)
        db.write("INSERT INTO log VALUES (1)")
        if not survives(db, arm, lambda saga_id=saga_id: scene.client.undo(saga_id)):
            scene.undo(saga_id)
        assert db.rows("log") == [(1,)] * (turn + 1)
