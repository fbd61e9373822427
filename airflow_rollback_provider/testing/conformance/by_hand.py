"""The undo as a file that a person runs."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.changes import Slice, SqlChange
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    CREATE_S0,
    D1,
    D2,
    ROW1,
    ROW3,
    S0,
    ZERO,
    ZEROED,
    Cases,
)
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import BY_CALL, BY_HAND, Trial


class ByHandCases(Cases):
    def test_the_script_keeps_what_others_wrote_after_it_was_made(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(f"{ZERO}; DELETE FROM t WHERE id = 1; {ADD_ROW3}")
        script = trial.script(saga_id)
        db.execute(f"UPDATE t SET note = 'x' WHERE id = 2; INSERT INTO t VALUES (4, '{D2}', 40, 'd')")
        assert db.run_script(script)
        assert db.rows() == [ROW1, (2, D2, 20, "x"), (4, D2, 40, "d")]

    def test_the_ledger_catches_up_with_the_script(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(ZERO)
        assert db.run_script(trial.script(saga_id))
        assert trial.client.saga(saga_id).state is State.COMMITTED
        saga = trial.client.refresh(saga_id)
        assert saga.state is State.ROLLED_BACK
        assert [outcome.by_hand for _, outcome in saga.steps["change"].undos] == [True]
        assert trial.client.scripts(saga_id) == {}

    @pytest.mark.parametrize("first", [BY_HAND, BY_CALL])
    def test_the_script_changes_nothing_once_the_saga_is_undone(self, trial: Trial, db: Harness, first: str) -> None:
        saga_id = trial.commit(ZERO)
        script = trial.script(saga_id)
        if first == BY_HAND:
            db.run_script(script)
        else:
            trial.undo(saga_id)
        assert db.rows() == S0
        db.execute(ZERO)
        db.run_script(script)
        trial.undo(saga_id)
        assert db.rows() == ZEROED

    def test_a_conflict_stops_the_script_at_its_step(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.begin(f"{ZERO} WHERE id = 2", f"{ZERO} WHERE id = 1", ADD_ROW3)
        trial.client.commit(saga_id)
        script = trial.script(saga_id)
        db.execute("UPDATE t SET amt = 99 WHERE id = 1")
        assert not db.run_script(script)
        assert db.rows() == [(1, D1, 99, "a"), (2, D2, 0, "b")]
        assert trial.client.refresh(saga_id).state is State.UNDO_INCOMPLETE

        db.execute(f"{ZERO} WHERE id = 1")
        assert db.run_script(trial.script(saga_id))
        assert db.rows() == S0

    def test_the_script_changes_nothing_in_another_database(self, trial: Trial, db: Harness) -> None:
        script = trial.script(trial.commit(ZERO))
        with db.another() as other:
            other.execute(CREATE_S0)
            Trial(other, trial.ledger).commit(ZERO)
            assert not other.run_script(script)
            assert other.rows() == ZEROED

    def test_a_script_finishes_what_skip_left(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(ZERO)
        stale = trial.script(saga_id)
        db.execute("UPDATE t SET amt = 99 WHERE id = 1")
        trial.client.undo(saga_id, "skip")
        db.execute(ZERO)
        db.run_script(stale)
        assert db.query("SELECT amt FROM t WHERE id = 2") == [(0,)]
        assert db.run_script(trial.script(saga_id))
        assert db.rows() == [ROW1, (2, D2, 0, "b")]
        assert trial.client.refresh(saga_id).state is State.ROLLED_BACK

    def test_an_undo_by_hand_can_be_reapplied(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(f"{ZERO}; DELETE FROM t WHERE id = 1; {ADD_ROW3}")
        assert db.run_script(trial.script(saga_id))
        again = trial.reapply(saga_id)
        assert db.rows() == [(2, D2, 0, "b"), ROW3]
        trial.undo(again)
        assert db.rows() == S0

    def test_text_in_a_slice_or_a_step_name_stays_text_in_the_script(self, trial: Trial, db: Harness) -> None:
        text = "it's $$ 100%\nDELETE FROM t; -- */ :name \\q"
        saga_id = trial.begin()
        fence = Slice("t", "note = :note", parameters={"note": text})
        change = SqlChange("INSERT INTO t (id, note) VALUES (3, :note)", [fence], {"note": text})
        trial.client.run_step(saga_id, trial.step(change, text))
        assert db.rows() == [*S0, (3, None, None, text)]
        assert trial.end(saga_id, BY_HAND).state is State.ROLLED_BACK
        assert db.rows() == S0
