"""Conflicts that a person settles, all at once or row by row."""

import pytest

from airflow_rollback_provider.core.changes import Batch
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.rulings import MOST_RULINGS, Rulings
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import ADD_ROW3, D1, D2, ROW1, ROW2, S0, ZERO

SOME_ID = "0123456789abcdef-1-01234567"


def conflicts(trial, saga_id):
    """Their ids, by step, table and first cell."""
    return {
        (step, label.rpartition(".")[2], int(next(iter((row.before or row.after).values())))): row.id
        for step, tables in trial.client.sample(saga_id, 50).items()
        for label, rows in tables.items()
        for row in rows
        if row.verdict not in {"clean", "done"}
    }


def settle(trial, saga_id, mode="stop", keep=(), restore=(), *, left, **options):
    """An undo that must close the saga, as its dry run says."""
    rulings, before = Rulings(tuple(keep), tuple(restore)), trial.db.snapshot()
    foreseen = trial.client.undo(saga_id, mode, True, rulings=rulings, **options)
    assert trial.db.snapshot() == before
    result = trial.client.undo(saga_id, mode, rulings=rulings, **options)
    state = State.COMPENSATED if left else State.ROLLED_BACK
    assert (foreseen.would_be, result.state, result.error) == (state, state, None)
    assert [sum(step.undo.left for step in each.steps) for each in (foreseen, result)] == [left, left]
    return result


def committed(trial, *changes):
    saga_id = trial.begin(*changes)
    trial.client.commit(saga_id)
    return saga_id


@pytest.mark.parametrize(
    "lists",
    [
        {"keep": ("1') OR TRUE --",)},
        {"keep": (SOME_ID + "\n",)},
        {"restore": SOME_ID},
        {"restore": (1,)},
        {"keep": (SOME_ID,), "restore": (SOME_ID[:-1] + "f",)},
        {"keep": tuple(f"0123456789abcdef-{n}-01234567" for n in range(MOST_RULINGS + 1))},
    ],
)
def test_bad_rulings_are_refused(lists):
    with pytest.raises(RollbackError, match=Code.BAD_ARGUMENT):
        Rulings(**lists)


def test_rulings_do_not_go_with_skip_nor_a_strange_row_with_overwrite(duck):
    saga_id = duck.commit(ZERO)
    with pytest.raises(RollbackError, match=Code.BAD_ARGUMENT):
        duck.client.undo(saga_id, "skip", rulings=Rulings(keep=(SOME_ID,)))
    duck.blocked(saga_id, Code.BAD_ARGUMENT, "overwrite", rulings=Rulings(keep=(SOME_ID,)))


def test_keeping_all_closes_a_partly_undone_saga(trial):
    saga_id = trial.commit(ZERO)
    trial.db.execute("UPDATE t SET amt = 7 WHERE id = 1")
    assert trial.client.undo(saga_id, "skip").state is State.UNDO_INCOMPLETE
    settle(trial, saga_id, "keep", left=1)
    assert trial.client.undo(saga_id, "overwrite").state is State.COMPENSATED
    assert trial.db.rows() == [(1, D1, 7, "a"), ROW2]
    trial.reapply(saga_id)
    assert trial.db.rows() == [(1, D1, 7, "a"), (2, D2, 0, "b")]


def test_keeping_with_no_conflict_rolls_back(duck):
    settle(duck, duck.commit(ZERO), "keep", left=0)
    assert duck.db.rows() == S0


@pytest.mark.parametrize("mode", ["stop", "keep", "overwrite"])
def test_inserted_and_deleted_rows(trial, mode):
    saga_id = trial.commit(f"DELETE FROM t; {ADD_ROW3}; INSERT INTO t VALUES (4, NULL, 4, 'd')")
    trial.db.execute("UPDATE t SET amt = 7; INSERT INTO t VALUES (1, NULL, 8, 'x'), (2, NULL, 9, 'y')")
    theirs, ids = trial.db.rows(), {key: one for (_, _, key), one in conflicts(trial, saga_id).items()}
    keep, restore = [ids[2], ids[4]] * (mode != "keep"), [ids[1], ids[3]] * (mode != "overwrite")
    settle(trial, saga_id, mode, keep, restore, left=2)
    assert trial.db.rows() == [ROW1, (2, None, 9, "y"), (4, None, 7, "d")]
    (intent,) = (event for event in trial.client.saga(saga_id).events if event.action == Action.UNDO_INTENDED)
    assert intent.arguments["rulings"] == {"keep": [i[:-9] for i in keep], "restore": [i[:-9] for i in restore]}
    trial.reapply(saga_id)
    assert trial.db.rows() == theirs


def test_a_table_without_a_key(trial):
    trial.db.execute("CREATE TABLE k (n INTEGER); INSERT INTO k VALUES (1), (2)")
    saga_id = trial.commit("UPDATE k SET n = n + 10")
    trial.db.execute("UPDATE k SET n = 99 WHERE n = 11")
    ids = {key: one for (_, _, key), one in conflicts(trial, saga_id).items()}
    settle(trial, saga_id, keep=[ids[1], ids[11]], restore=[ids[2], ids[12]], left=2)
    assert trial.db.rows("k") == [(2,), (99,)]


def test_a_kept_row_holds_back_the_rows_that_it_refers_to(pg):
    pg.db.execute(
        "CREATE TABLE a (id INTEGER PRIMARY KEY);"
        "CREATE TABLE b (id INTEGER PRIMARY KEY, a INTEGER REFERENCES a ON DELETE CASCADE);"
        "CREATE TABLE c (id INTEGER PRIMARY KEY, b INTEGER REFERENCES b ON DELETE CASCADE, n INTEGER)"
    )
    saga_id = pg.commit(
        "INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (1, 1), (2, 2); INSERT INTO c VALUES (1, 1, 0), (2, 2, 0)"
    )
    pg.db.execute("UPDATE c SET n = 7")
    ids = {(table, key): one for (_, table, key), one in conflicts(pg, saga_id).items()}
    assert len(ids) == 6
    pg.blocked(saga_id, Code.CONFLICT, rulings=Rulings((ids["c", 1],), (ids["c", 2],)))
    pg.blocked(saga_id, Code.CONFLICT, "keep", rulings=Rulings(restore=(ids["a", 1],)))
    settle(pg, saga_id, "keep", restore=[ids["c", 2]], left=3)
    assert [pg.db.rows(table) for table in "abc"] == [[(1,)], [(1, 1)], [(1, 1, 7)]]


def test_batches(trial):
    trial.db.execute("INSERT INTO t SELECT n, NULL, n, 'n' FROM generate_series(3, 6) AS s (n)")
    saga_id = trial.commit(ZERO, batch=Batch("id", 2))
    trial.db.execute("UPDATE t SET amt = -1 WHERE id IN (1, 3, 5)")
    ids = {key: one for (_, _, key), one in conflicts(trial, saga_id).items()}
    trial.blocked(saga_id, Code.CONFLICT, rulings=Rulings((ids[5],), (ids[3],)))
    result = settle(trial, saga_id, keep=[ids[1], ids[5]], restore=[ids[3]], left=2)
    assert trial.db.query("SELECT id, amt FROM t") == [(1, -1), (2, 20), (3, 3), (4, 4), (5, -1), (6, 6)]
    (line,) = folded(trial.client.saga(saga_id)).remains
    assert line.startswith("2 rows of") and result.steps[0].remains == [line]


def test_an_unruled_conflict_in_an_earlier_step_stops_them_all(trial):
    saga_id = committed(trial, ZERO, "UPDATE t SET note = 'ours'")
    trial.db.execute("UPDATE t SET amt = 7 WHERE id = 1")
    seen = Rulings(restore=(conflicts(trial, saga_id)["step1", "t", 1],))
    trial.db.execute("UPDATE t SET amt = 8 WHERE id = 2")
    assert trial.client.undo(saga_id, dry_run=True, rulings=seen).would_be is State.COMMITTED
    assert trial.blocked(saga_id, Code.CONFLICT, rulings=seen).conflicts == 1
    trial.db.execute("UPDATE t SET amt = 0 WHERE id = 2; UPDATE t SET amt = 9 WHERE id = 1")
    trial.blocked(saga_id, Code.CONFLICT, rulings=seen)
    # The undo of step2 changes the row, which does not void the ruling.
    settle(trial, saga_id, restore=conflicts(trial, saga_id).values(), left=0)
    assert trial.db.rows() == S0


def test_a_kept_row_is_not_undone_by_an_earlier_step(trial):
    saga_id = committed(trial, ZERO, "UPDATE t SET amt = 5, note = 'ours'")
    trial.db.execute("UPDATE t SET amt = 0, note = 'theirs' WHERE id = 1")
    settle(trial, saga_id, keep=[conflicts(trial, saga_id)["step2", "t", 1]], left=2)
    assert trial.db.rows() == [(1, D1, 0, "theirs"), ROW2]


def test_a_cascade_takes_only_the_sagas_agreed_to_and_their_own_rulings(trial):
    first, second = trial.commit(f"{ZERO} WHERE id = 1"), trial.commit("UPDATE t SET note = 'ours'")
    trial.db.execute("UPDATE t SET amt = 7, note = 'theirs' WHERE id = 1")
    trial.blocked(first, Code.WRONG_STATE, "overwrite", cascade=True, later=[])
    restore = tuple(conflicts(trial, first).values())
    trial.blocked(first, Code.CONFLICT, cascade=True, rulings=Rulings(restore=restore))
    settle(trial, first, "keep", restore=restore, left=0, cascade=True, later=[second])
    assert trial.db.rows() == [(1, D1, 10, "theirs"), ROW2]
    assert trial.client.saga(second).state is State.COMPENSATED


def test_a_migrations_conflict_is_not_kept(trial):
    saga_id = trial.commit(f"ALTER TABLE t ADD COLUMN extra INTEGER; {ZERO}")
    trial.db.execute("UPDATE t SET amt = 7 WHERE id = 1")
    trial.blocked(saga_id, Code.CONFLICT, "keep")
