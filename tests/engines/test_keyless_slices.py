"""In a table with no key, the slice says where to look for a row's copies. It must never hide one."""

from __future__ import annotations

import random
from collections import Counter

import pytest

from airflow_rollback_provider.core.changes import Backfill, Slice
from airflow_rollback_provider.core.errors import Code

BAG = "CREATE TABLE bag (n INTEGER, s VARCHAR); INSERT INTO bag VALUES (1, 'a'), (1, 'a'), (1, 'b'), (2, 'a')"
ROWS = [(1, "a"), (1, "a"), (1, "b"), (2, "a")]


@pytest.fixture
def bag(trial):
    trial.db.execute(BAG)
    return trial


def values(rows) -> str:
    return ", ".join(f"({n}, '{s}')" for n, s in rows)


@pytest.mark.parametrize(
    ("sql", "where"),
    [
        ("UPDATE bag SET n = 1 WHERE n = 2", None),
        ("UPDATE bag SET s = 'a' WHERE n = 1 AND s = 'b'", None),
        ("INSERT INTO bag VALUES (1, 'a')", "n = 1"),
        ("DELETE FROM bag WHERE n = 1; INSERT INTO bag VALUES (1, 'a')", "n = 1"),
    ],
)
def test_copies_that_the_step_did_not_write_are_counted(bag, sql, where):
    saga_id = bag.commit(sql, *[Slice("bag", where)] * bool(where))
    bag.undo(saga_id)
    assert bag.db.rows("bag") == ROWS


@pytest.mark.parametrize(("engine", "first"), [("duck", "rowid = 0"), ("pg", "ctid = '(0,1)'")])
@pytest.mark.parametrize("where", ["n = 1", "n = 1 AND {}"])
def test_one_of_two_copies_comes_back(request, engine, first, where):
    trial = request.getfixturevalue(engine)
    trial.db.execute(BAG)
    trial.undo(trial.commit(f"DELETE FROM bag WHERE n = 1 AND {first}", Slice("bag", where.format(first))))
    assert trial.db.rows("bag") == ROWS


def test_a_condition_that_fails_on_their_row_does_not_stop_the_undo(pg):
    pg.db.execute(BAG)
    saga_id = pg.commit("INSERT INTO bag VALUES (3, 'c')", Slice("bag", "n < 9 AND 6 / n = 2"))
    pg.db.execute("INSERT INTO bag VALUES (0, 'theirs')")
    pg.undo(saga_id)
    assert pg.db.rows("bag") == [(0, "theirs"), *ROWS]


def test_a_slice_that_has_come_to_mean_other_rows_hides_none_of_ours(own_pg):
    meaning = "CREATE OR REPLACE FUNCTION after(int, date) RETURNS boolean LANGUAGE sql AS 'SELECT $1 > {}'"
    own_pg.db.execute(BAG, meaning.format(2), "CREATE OPERATOR > (FUNCTION = after, LEFTARG = int, RIGHTARG = date)")
    saga_id = own_pg.commit("INSERT INTO bag VALUES (3, 'c')", Slice("bag", "n > DATE '2025-01-01'"))
    own_pg.db.execute(meaning.format(3))
    own_pg.undo(saga_id)
    assert own_pg.db.rows("bag") == ROWS


def test_their_value_in_an_added_column_is_a_conflict(bag):
    saga_id = bag.commit("INSERT INTO bag VALUES (3, 'c')", Slice("bag", "n = 3"))
    bag.db.execute("ALTER TABLE bag ADD COLUMN extra INTEGER", "UPDATE bag SET extra = 1 WHERE n = 3")
    bag.blocked(saga_id, Code.CONFLICT)


@pytest.mark.parametrize("seed", range(4))
def test_a_reload_with_repeated_rows_is_undone_around_their_new_ones(bag, seed):
    chance = random.Random(seed)
    old, loaded = ([(1, chance.choice("abcde")) for _ in range(chance.randint(1, 8))] for _ in range(2))
    bag.db.execute(f"INSERT INTO bag VALUES {values(old)}")
    select = f"SELECT * FROM (VALUES {values(loaded)}) v (n, s)"
    saga_id = bag.commit(Backfill(Slice("bag", "n = 1"), select, "replace"))
    theirs = [(1, "theirs"), (2, "a")]
    bag.db.execute(f"INSERT INTO bag VALUES {values(theirs)}")
    bag.undo(saga_id)
    assert Counter(bag.db.rows("bag")) == Counter([*ROWS, *old, *theirs])
