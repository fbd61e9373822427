"""Other writers and other sagas at work during a change, for engines that several processes can open."""

from __future__ import annotations

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    D2,
    ON_D1,
    ON_D2,
    ROW1,
    ROW3,
    S0,
    ZERO,
    ZEROED,
    Cases,
)
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import Trial


class ConcurrentCases(Cases):
    def test_sagas_on_disjoint_slices_do_not_wait_for_each_other(self, trial: Trial, db: Harness) -> None:
        def first_day() -> str:
            return trial.commit(f"{ZERO} WHERE {ON_D1}", Slice("t", ON_D1))

        with trial.ledger.paused(Action.STEP_PREPARED, first_day) as first:
            second = trial.commit(f"{ZERO} WHERE {ON_D2}", Slice("t", ON_D2), lock_timeout=2)
            assert db.rows() == [ROW1, (2, D2, 0, "b")]
            trial.undo(second)
            assert db.rows() == S0
        assert trial.undo(first.result()).later == ()
        assert db.rows() == S0

    def test_what_others_write_to_the_slice_during_a_change_is_not_ours(self, trial: Trial, db: Harness) -> None:
        trial.ledger.before[Action.STEP_PREPARED] = lambda: db.execute(ADD_ROW3, f"{ZERO} WHERE id = 2")
        saga_id = trial.commit(f"{ZERO} WHERE id = 1", Slice("t"))
        assert db.rows() == [*ZEROED, ROW3]
        trial.undo(saga_id)
        assert db.rows() == [ROW1, (2, D2, 0, "b"), ROW3]

    def test_others_keep_writing_during_an_undo(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(f"{ZERO} WHERE id = 1", Slice("t"))
        trial.ledger.before[Action.UNDO_PREPARED] = lambda: db.execute(ADD_ROW3, f"{ZERO} WHERE id = 2")
        trial.undo(saga_id)
        assert db.rows() == [ROW1, (2, D2, 0, "b"), ROW3]
        trial.reapply(saga_id)
        assert db.rows() == [*ZEROED, ROW3]
