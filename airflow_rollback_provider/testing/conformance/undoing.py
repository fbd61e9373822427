"""Undoing a saga: whose writes go, in which order, and what is reported."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.saga import SagaSpec, State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    CREATE_S0,
    D1,
    D2,
    FAILS,
    ROW1,
    ROW2,
    ROW3,
    S0,
    ZERO,
    ZEROED,
    Cases,
    by_call_and_by_failure,
    every_way,
)
from airflow_rollback_provider.testing.harness import Harness, Row
from airflow_rollback_provider.testing.trial import BY_CALL, BY_FAILURE, Trial, code_of

THEIRS = ("UPDATE t SET amt = 99 WHERE id = 1", "UPDATE t SET note = 'x' WHERE id = 2", ADD_ROW3)


class UndoCases(Cases):
    @by_call_and_by_failure
    def test_skip_undoes_the_clean_rows_and_leaves_the_rest_to_a_person(
        self, trial: Trial, db: Harness, way: str
    ) -> None:
        saga_id = trial.begin(ZERO, on_conflict="skip")
        db.execute(*THEIRS)
        result = trial.end(saga_id, way, "skip")
        assert db.rows() == [(1, D1, 99, "a"), (2, D2, 20, "x"), ROW3]
        assert (result.state, result.conflicts) == (State.UNDO_INCOMPLETE, 1)

    @pytest.mark.parametrize(("way", "state"), [(BY_CALL, State.COMMITTED), (BY_FAILURE, State.UNDO_INCOMPLETE)])
    def test_stop_changes_nothing(self, trial: Trial, db: Harness, way: str, state: State) -> None:
        saga_id = trial.begin(ZERO)
        db.execute(*THEIRS)
        result = trial.end(saga_id, way)
        assert db.rows() == [(1, D1, 99, "a"), (2, D2, 0, "x"), ROW3]
        assert (result.state, result.conflicts) == (state, 1)

    @every_way
    def test_a_second_undo_spares_our_value_written_by_another(self, trial: Trial, db: Harness, way: str) -> None:
        saga_id = trial.begin(ZERO)
        trial.end(saga_id, way)
        assert db.rows() == S0
        db.execute(ZERO)
        trial.undo(saga_id)
        assert db.rows() == ZEROED

    def test_an_undo_after_skip_touches_only_what_was_left(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(ZERO)
        db.execute("UPDATE t SET amt = 99 WHERE id = 1")
        assert trial.client.undo(saga_id, "skip").conflicts == 1
        assert trial.blocked(saga_id, Code.CONFLICT, "skip").conflicts == 1
        db.execute(ZERO)
        trial.undo(saga_id)
        assert db.rows() == [ROW1, (2, D2, 0, "b")]

    @every_way
    def test_steps_are_undone_last_in_first_out(self, trial: Trial, db: Harness, way: str) -> None:
        saga_id = trial.begin(ADD_ROW3, "UPDATE t SET amt = amt * 2", "DELETE FROM t WHERE amt > 20")
        assert db.rows() == [(1, D1, 20, "a")]
        assert trial.end(saga_id, way).state is State.ROLLED_BACK
        assert db.rows() == S0

    def test_a_step_that_fails_halfway_leaves_nothing_and_undoes_those_before(self, trial: Trial, db: Harness) -> None:
        steps = [trial.step(ZERO, "zero"), trial.step(f"DELETE FROM t WHERE id = 1; {ADD_ROW3}; {FAILS}", "fails")]
        result = trial.client.run_steps(SagaSpec("dana"), steps)
        assert db.rows() == S0
        assert (result.state, code_of(result)) == (State.ROLLED_BACK, Code.STATEMENT_FAILED)

    @pytest.mark.parametrize(("mode", "rest", "status"), [("stop", [ROW3], "skipped"), ("skip", [], "ran")])
    def test_a_conflict_holds_earlier_steps_only_under_stop(
        self, trial: Trial, db: Harness, mode: str, rest: list[Row], status: str
    ) -> None:
        saga_id = trial.begin(ADD_ROW3, f"{ZERO} WHERE id = 1", f"{ZERO} WHERE id = 2")
        db.execute("UPDATE t SET amt = 99 WHERE id = 1")
        result = trial.end(saga_id, BY_CALL, mode)
        assert db.rows() == [(1, D1, 99, "a"), ROW2, *rest]
        assert result.state is State.UNDO_INCOMPLETE
        assert result.steps[0].undo_status == status

    def test_skip_keeps_an_earlier_step_off_a_row_that_a_later_one_has_not_restored(
        self, trial: Trial, db: Harness
    ) -> None:
        saga_id = trial.begin(ZERO, "DELETE FROM t WHERE id = 1")
        db.execute(f"INSERT INTO t VALUES (1, '{D1}', 0, 'theirs')")
        trial.end(saga_id, BY_CALL, "skip")
        assert db.rows() == [(1, D1, 0, "theirs"), ROW2]
        trial.undo(saga_id, "overwrite")
        assert db.rows() == S0

    def test_a_dry_run_sees_each_step_as_the_later_undos_would_leave_it(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.begin(ZERO, "UPDATE t SET amt = 5", "DELETE FROM t")
        trial.client.commit(saga_id)
        head, saved = trial.ledger.head(), db.store_tables()
        result = trial.client.undo(saga_id, dry_run=True)
        assert (result.state, result.would_be, result.conflicts) == (State.COMMITTED, State.ROLLED_BACK, 0)
        assert (db.rows(), trial.ledger.head(), db.store_tables()) == ([], head, saved)

    @by_call_and_by_failure
    def test_a_change_of_no_rows_is_undone_without_a_write(self, trial: Trial, db: Harness, way: str) -> None:
        saga_id = trial.begin("UPDATE t SET amt = amt; DELETE FROM t WHERE id = 3")
        db.execute(ZERO, ADD_ROW3)
        assert trial.end(saga_id, way).state is State.ROLLED_BACK
        assert db.rows() == [*ZEROED, ROW3]

    def test_the_undo_of_a_change_of_no_rows_can_be_foreseen(self, trial: Trial, db: Harness) -> None:
        result = trial.client.undo(trial.commit("DELETE FROM t WHERE id = 3"), dry_run=True)
        assert (result.would_be, result.error) == (State.ROLLED_BACK, None)

    def test_a_later_saga_that_dropped_our_column_goes_first(self, trial: Trial, db: Harness) -> None:
        ours, later = trial.commit(ZERO), trial.commit("ALTER TABLE t DROP COLUMN amt")
        trial.blocked(ours, Code.CONFLICT)
        trial.undo(later)
        trial.undo(ours)
        assert db.query("SELECT amt FROM t ORDER BY id") == [(10,), (20,)]

    def test_one_saga_spans_two_databases(self, trial: Trial, db: Harness) -> None:
        with db.another() as other:
            other.execute(CREATE_S0)
            saga_id = trial.begin(ZERO)
            trial.client.run_step(saga_id, Trial(other, trial.ledger).step("DELETE FROM t", "there"))
            assert (db.rows(), other.rows()) == (ZEROED, [])
            assert not db.capabilities.scripts or len(trial.client.scripts(saga_id)) == 2
            trial.end(saga_id, BY_FAILURE)
            assert (db.rows(), other.rows()) == (S0, S0)

    def test_the_counts_are_those_of_the_rows(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(f"{ZERO}; DELETE FROM t WHERE id = 1; {ADD_ROW3}; INSERT INTO t (id) VALUES (4), (5)")
        db.execute("UPDATE t SET note = 'x' WHERE id = 2; DELETE FROM t WHERE id = 5")
        [step] = trial.undo(saga_id).steps
        assert step.plan and step.undo
        [plan], [undo] = step.plan.written, step.undo.tables
        assert (plan.inserted, plan.updated, plan.deleted, plan.changed) == (3, 1, 1, (db.stored("amt"),))
        assert (undo.removed, undo.reverted, undo.restored, undo.already, undo.merged) == (2, 1, 1, 1, 1)

    def test_a_sample_shows_conflicts_first_and_lists_merged_rows(self, trial: Trial, db: Harness) -> None:
        db.execute(ADD_ROW3)
        saga_id = trial.commit(ZERO)
        db.execute("UPDATE t SET amt = 99 WHERE id = 3; UPDATE t SET note = 'x' WHERE id = 2")
        key, amt = db.stored("id"), db.stored("amt")
        [[first]] = trial.client.sample(saga_id, 1)["change"].values()
        assert (first.before, first.after) == ({key: "3", amt: "30"}, {key: "3", amt: "0"})
        assert first.now and first.now[amt] == "99"
        [[merged]] = trial.client.sample(saga_id, merged_only=True)["change"].values()
        assert merged.before == {key: "2", amt: "20"}
        trial.client.undo(saga_id, "skip")
        [[settled]] = trial.client.sample(saga_id, merged_only=True)["change"].values()
        assert settled.before == merged.before
        trial.undo(saga_id, "overwrite")
        [listed] = trial.client.sample(saga_id, merged_only=True)["change"].values()
        assert [row.before for row in listed] == [merged.before]

    def test_a_partly_undone_saga_can_be_kept_as_it_stands(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(ZERO)
        db.execute("UPDATE t SET amt = 99 WHERE id = 1")
        trial.client.undo(saga_id, "skip")
        assert trial.client.keep(saga_id, "99 is right").state is State.KEPT
        assert db.rows() == [(1, D1, 99, "a"), ROW2]
