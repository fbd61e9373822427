"""Tables with no usable key, whose rows are compared as a multiset."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    S0,
    ZERO,
    Cases,
    every_way,
)
from airflow_rollback_provider.testing.harness import Harness, ordered
from airflow_rollback_provider.testing.trial import Trial, reasons_of

BAG = [(1, "a"), (1, "a"), (2, None), (None, None)]


class KeylessCases(Cases):
    @pytest.fixture
    def bag(self, db: Harness) -> Harness:
        db.execute(
            "CREATE TABLE bag (n INTEGER, note VARCHAR)",
            "INSERT INTO bag VALUES (1, 'a'), (1, 'a'), (2, NULL), (NULL, NULL)",
        )
        return db

    @pytest.mark.parametrize("key", [None, "n"], ids=["no key", "repeated and NULL key"])
    def test_copies_are_counted(self, trial: Trial, bag: Harness, key: str | None) -> None:
        trial.round_trip(
            "INSERT INTO bag VALUES (1, 'a'), (NULL, NULL), (5, 'e'), (5, 'e'); UPDATE bag SET note = 'z' WHERE n = 2",
            Slice("bag", key=key),
        )

    @every_way
    def test_their_copy_of_our_row_survives(self, trial: Trial, bag: Harness, way: str) -> None:
        saga_id = trial.begin("INSERT INTO bag VALUES (1, 'a')")
        bag.execute("INSERT INTO bag VALUES (1, 'a'), (7, 'g')")
        assert trial.end(saga_id, way).state is State.ROLLED_BACK
        assert bag.rows("bag") == ordered([*BAG, (1, "a"), (7, "g")])

    @every_way
    def test_a_deleted_row_that_they_put_back_is_not_doubled(self, trial: Trial, bag: Harness, way: str) -> None:
        saga_id = trial.begin("DELETE FROM bag WHERE n IS NOT NULL")
        bag.execute("INSERT INTO bag VALUES (2, NULL)")
        assert trial.end(saga_id, way).state is State.ROLLED_BACK
        assert bag.rows("bag") == BAG

    @every_way
    def test_an_inserted_row_that_they_deleted_is_done(self, trial: Trial, bag: Harness, way: str) -> None:
        saga_id = trial.begin("INSERT INTO bag VALUES (5, 'e'), (6, 'f')")
        bag.execute("DELETE FROM bag WHERE n = 5")
        assert trial.end(saga_id, way).state is State.ROLLED_BACK
        assert bag.rows("bag") == BAG

    def test_an_inserted_row_that_they_edited_is_a_conflict(self, trial: Trial, bag: Harness) -> None:
        saga_id = trial.commit("INSERT INTO bag VALUES (5, 'e'), (6, 'f')")
        bag.execute("UPDATE bag SET note = 'x' WHERE n = 5")
        assert trial.blocked(saga_id, Code.CONFLICT).conflicts
        trial.script_fails(saga_id)()
        trial.undo(saga_id, "overwrite", ending=State.COMPENSATED)
        assert bag.rows("bag") == ordered([*BAG, (5, "x")])

    @pytest.mark.parametrize("theirs", ["UPDATE bag SET note = 'x' WHERE n = 12", "DELETE FROM bag WHERE n = 12"])
    def test_one_rewritten_row_gone_holds_the_whole_table(self, trial: Trial, bag: Harness, theirs: str) -> None:
        saga_id = trial.commit("UPDATE bag SET n = n + 10")
        bag.execute(theirs)
        now = bag.rows("bag")
        assert Reason.COUNT_MOVED in reasons_of(trial.blocked(saga_id, Code.CONFLICT))
        trial.script_fails(saga_id)()
        assert trial.client.undo(saga_id, "skip").state is not State.ROLLED_BACK
        assert bag.rows("bag") == now

    def test_overwriting_does_not_confirm_a_row_that_left_the_slice(self, trial: Trial, bag: Harness) -> None:
        saga_id = trial.commit("UPDATE bag SET note = 'ours' WHERE n < 10", Slice("bag", "n < 10"))
        bag.execute("UPDATE bag SET n = 50 WHERE n = 2")
        trial.undo(saga_id, "overwrite", ending=State.COMPENSATED)
        assert bag.rows("bag") == ordered([*BAG, (50, "ours")])

    def test_a_held_table_does_not_hold_the_others_under_skip(self, trial: Trial, bag: Harness) -> None:
        saga_id = trial.commit(f"UPDATE bag SET n = n + 10; {ZERO}")
        bag.execute("DELETE FROM bag WHERE n = 12")
        assert trial.client.undo(saga_id, "skip").state is State.UNDO_INCOMPLETE
        assert (bag.rows(), bag.rows("bag")) == (S0, [(11, "a"), (11, "a"), (None, None)])
