"""Twice is once: retries, races, and workers that die around a commit."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import pytest

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    D1,
    D2,
    ON_D2,
    ROW3,
    S0,
    ZERO,
    ZEROED,
    Cases,
    by_call_and_by_failure,
)
from airflow_rollback_provider.testing.faults import Killed, at_once, die
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import BY_CALL, Trial

INCREMENT = "UPDATE t SET amt = amt + 1"
INCREMENTED = [(1, D1, 11, "a"), (2, D2, 21, "b")]


def _dies(trial: Trial, work: Callable[[], object], before: Action | None = None, after: Action | None = None) -> None:
    if before:
        trial.ledger.before[before] = die
    if after:
        trial.ledger.after[after] = die
    with pytest.raises(Killed):
        work()


class RetryCases(Cases):
    @by_call_and_by_failure
    def test_a_step_that_dies_after_its_commit_is_not_run_again(self, trial: Trial, db: Harness, way: str) -> None:
        db.execute("CREATE TABLE bag (n INTEGER)")
        saga_id, step = trial.begin(), trial.step("INSERT INTO bag VALUES (1), (1), (2)")
        _dies(trial, lambda: trial.client.run_step(saga_id, step), before=Action.STEP_APPLIED)
        assert db.rows("bag") == [(1,), (1,), (2,)]
        trial.client.run_step(saga_id, step)
        assert db.rows("bag") == [(1,), (1,), (2,)]
        trial.end(saga_id, way)
        assert db.rows("bag") == []

    def test_a_step_that_dies_before_its_commit_is_run_again(self, trial: Trial, db: Harness) -> None:
        saga_id, step = trial.begin(), trial.step(INCREMENT)
        _dies(trial, lambda: trial.client.run_step(saga_id, step), after=Action.STEP_PREPARED)
        assert db.rows() == S0
        trial.client.run_step(saga_id, step)
        trial.client.run_step(saga_id, step)
        assert db.rows() == INCREMENTED
        trial.end(saga_id, BY_CALL)
        assert db.rows() == S0

    @pytest.mark.parametrize(
        ("death", "state"),
        [({"after": Action.STEP_PREPARED}, State.REFUSED), ({"before": Action.STEP_APPLIED}, State.ROLLED_BACK)],
        ids=["never committed", "committed"],
    )
    def test_settling_learns_the_outcome_of_a_commit(
        self, trial: Trial, db: Harness, death: dict[str, Action], state: State
    ) -> None:
        saga_id = trial.begin()
        _dies(trial, lambda: trial.client.run_step(saga_id, trial.step(INCREMENT)), **death)
        assert trial.client.saga(saga_id).in_doubt
        assert (trial.client.settle(saga_id).state, db.rows()) == (state, S0)

    def test_a_worker_that_commits_late_leaves_nothing_behind(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.begin()
        sweeper = RollbackClient(trial.ledger, actor="sweeper", lock_timeout=0.2)
        with trial.ledger.paused(Action.STEP_PREPARED, lambda: trial.client.run_step(saga_id, trial.step(INCREMENT))):
            with suppress(RollbackError):
                sweeper.refresh(saga_id, db=db.url)
            verdict = sweeper.settle(saga_id).state
        # A sweeper that could not fence the worker must have left the saga open.
        if verdict is State.UNDO_INCOMPLETE:
            verdict = trial.client.undo(saga_id).state
        assert db.rows() == S0
        assert verdict in {State.REFUSED, State.ROLLED_BACK}

    def test_a_step_cannot_commit_once_its_saga_has_ended(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.begin()
        trial.ledger.before[Action.STEP_PREPARED] = lambda: trial.client.settle(saga_id)
        with pytest.raises(RollbackError, match=Code.WRONG_STATE):
            trial.client.run_step(saga_id, trial.step(INCREMENT))
        assert (trial.client.saga(saga_id).state, db.rows()) == (State.REFUSED, S0)

    def test_a_retry_with_other_sql_is_refused(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.begin(INCREMENT)
        with pytest.raises(RollbackError, match=Code.WRONG_STATE):
            trial.client.run_step(saga_id, trial.step(ZERO, "step1"))
        assert db.rows() == INCREMENTED

    @by_call_and_by_failure
    def test_attempts_that_start_at_once_apply_once(self, trial: Trial, db: Harness, way: str) -> None:
        saga_id = trial.begin()
        steps = at_once(*[lambda: trial.client.run_step(saga_id, trial.step(INCREMENT))] * 3)
        assert db.rows() == INCREMENTED
        assert len({step.attempt for step in steps}) == 1
        trial.end(saga_id, way)
        assert db.rows() == S0

    def test_an_attempt_that_starts_during_anothers_commit_applies_nothing(self, trial: Trial, db: Harness) -> None:
        saga_id, step = trial.begin(), trial.step(INCREMENT)
        with trial.ledger.paused(Action.STEP_INTENDED, lambda: trial.client.run_step(saga_id, step)) as slow:
            winner = trial.client.run_step(saga_id, step)
        assert (slow.result().attempt, db.rows()) == (winner.attempt, INCREMENTED)

    def test_undos_that_start_at_once_undo_once(self, trial: Trial, db: Harness) -> None:
        db.execute("CREATE TABLE bag (n INTEGER); INSERT INTO bag VALUES (1), (2)")
        saga_id = trial.commit("INSERT INTO bag VALUES (1); DELETE FROM bag WHERE n = 2")
        at_once(*[lambda: trial.undo(saga_id)] * 3)
        assert db.rows("bag") == [(1,), (2,)]
        assert len(trial.client.saga(saga_id).steps["change"].undos) == 1

    def test_an_undo_that_dies_after_its_commit_is_not_run_again(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(ZERO)
        _dies(trial, lambda: trial.client.undo(saga_id), before=Action.UNDO_APPLIED)
        assert db.rows() == S0
        db.execute(ZERO)
        trial.undo(saga_id)
        assert db.rows() == ZEROED

    def test_an_undo_that_dies_before_its_commit_is_run_again(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(ZERO)
        _dies(trial, lambda: trial.client.undo(saga_id), after=Action.UNDO_PREPARED)
        assert (trial.client.refresh(saga_id).state, db.rows()) == (State.COMMITTED, ZEROED)
        trial.undo(saga_id)
        assert db.rows() == S0

    def test_sagas_that_race_on_one_slice_take_turns(self, trial: Trial, db: Harness) -> None:
        saga_ids = at_once(*[lambda: trial.commit(INCREMENT)] * 3)
        assert db.rows() == [(1, D1, 13, "a"), (2, D2, 23, "b")]
        first = min(saga_ids, key=lambda saga_id: trial.client.saga(saga_id).applied[0].order)
        trial.undo(first, cascade=True)
        assert db.rows() == S0

    def test_a_saga_waits_for_one_that_holds_an_overlapping_slice(self, trial: Trial, db: Harness) -> None:
        day, late = Slice("t", ON_D2), f"INSERT INTO t VALUES (4, '{D2}', 40, 'd')"
        trial.commit(ZERO, Slice("t"))
        with trial.ledger.paused(Action.STEP_PREPARED, lambda: trial.commit(ADD_ROW3, day)) as holder:
            trial.refuse(Code.LOCKED, late, day, lock_timeout=0.2)
        holder.result()
        trial.commit(late, day, lock_timeout=0.2)
        assert db.rows() == [*ZEROED, ROW3, (4, D2, 40, "d")]
