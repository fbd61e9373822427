"""Writes that a statement does not name, for engines with row triggers and stored functions."""

from __future__ import annotations

from contextlib import suppress
from typing import ClassVar

import pytest

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    D1,
    D2,
    ROW3,
    S0,
    ZERO,
    ZEROED,
    Cases,
    by_call_and_by_failure,
    every_way,
)
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import BY_FAILURE, Trial


class RowTriggerCases(Cases):
    """A subclass gives, in its engine's SQL, what creates each of these on the table `t`."""

    total_trigger: ClassVar[str]
    """Keeps `total.amt` equal to the sum of `t.amt`, by adding each row's difference."""
    lowercase_trigger: ClassVar[str]
    """Lowercases `note` whenever a row is inserted or updated."""
    truncating_function: ClassVar[str]
    """`wipe()` truncates the table `other`, and returns 0."""

    @pytest.fixture
    def totalled(self, db: Harness) -> Harness:
        db.execute("CREATE TABLE total (id INTEGER PRIMARY KEY, amt INTEGER); INSERT INTO total VALUES (1, 30)")
        db.execute(self.total_trigger)
        return db

    @every_way
    def test_a_total_kept_by_a_trigger_is_restored_once(self, trial: Trial, totalled: Harness, way: str) -> None:
        saga_id = trial.begin(f"UPDATE t SET amt = 5; DELETE FROM t WHERE id = 1; {ADD_ROW3}")
        assert totalled.rows("total") == [(1, 35)]
        result = trial.end(saga_id, way)
        assert (totalled.rows(), totalled.rows("total"), result.state) == (S0, [(1, 30)], State.ROLLED_BACK)

    @every_way
    def test_a_total_that_they_moved_too_stays_true(self, trial: Trial, totalled: Harness, way: str) -> None:
        saga_id = trial.begin(ZERO)
        totalled.execute(ADD_ROW3)
        undone = trial.end(saga_id, way).state is State.ROLLED_BACK
        expected = ([*S0, ROW3], [(1, 60)]) if undone else ([*ZEROED, ROW3], [(1, 30)])
        assert (totalled.rows(), totalled.rows("total")) == expected

    def test_a_trigger_does_not_pass_a_fence(self, trial: Trial, totalled: Harness) -> None:
        assert "total" in trial.refuse(Code.OUTSIDE_SLICE, ZERO, Slice("t"))
        trial.round_trip(ZERO, Slice("t"), Slice("total"))

    @every_way
    def test_an_undo_that_a_trigger_spoils_changes_nothing(self, trial: Trial, db: Harness, way: str) -> None:
        db.execute("UPDATE t SET note = 'Mixed' WHERE id = 1", self.lowercase_trigger)
        saga_id = trial.begin("UPDATE t SET amt = 0, note = 'NEW'")
        result = trial.end(saga_id, way)
        assert db.rows() == [(1, D1, 0, "new"), (2, D2, 0, "new")]
        assert result.state is (State.UNDO_INCOMPLETE if way == BY_FAILURE else State.COMMITTED)
        trial.blocked(saga_id, Code.UNCONFIRMED)

    def test_what_a_trigger_rewrote_is_undone_as_ours(self, trial: Trial, db: Harness) -> None:
        db.execute(self.lowercase_trigger)
        trial.round_trip("UPDATE t SET note = 'NEW'; INSERT INTO t (id, note) VALUES (3, 'LOUD')")

    @by_call_and_by_failure
    def test_a_function_that_truncates_another_table_is_seen(self, trial: Trial, db: Harness, way: str) -> None:
        db.execute("CREATE TABLE other (n INTEGER); INSERT INTO other VALUES (1), (2)", self.truncating_function)
        sql = "UPDATE t SET amt = wipe()"
        trial.refuse([Code.OUTSIDE_SLICE, Code.NOT_UNDOABLE], sql, Slice("t"))
        saga_id = trial.begin()
        with suppress(RollbackError):
            trial.client.run_step(saga_id, trial.step(sql))
            assert trial.end(saga_id, way).state is State.ROLLED_BACK
        assert (db.rows(), db.rows("other")) == (S0, [(1,), (2,)])
