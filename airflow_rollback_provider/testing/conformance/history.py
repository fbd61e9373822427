"""Undoing an undo, and undoing a saga that later ones built on."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.saga import SagaSpec, State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    D1,
    D2,
    ON_D1,
    ON_D2,
    ROW1,
    ROW2,
    S0,
    ZERO,
    ZEROED,
    Cases,
)
from airflow_rollback_provider.testing.faults import Probe
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import BY_FAILURE, Trial, code_of, reasons_of


class HistoryCases(Cases):
    def test_reapply_is_a_new_linked_saga_and_twice_is_once(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.begin("UPDATE t SET amt = amt + 1", ADD_ROW3, "UPDATE t SET amt = amt * 2")
        trial.end(saga_id, BY_FAILURE)
        db.execute("UPDATE t SET note = 'x' WHERE id = 2")
        again = trial.reapply(saga_id)
        assert trial.reapply(saga_id) == again != saga_id
        assert db.rows() == [(1, D1, 22, "a"), (2, D2, 42, "x"), (3, D2, 60, "c")]
        assert trial.client.saga(again).spec.reapplies == saga_id
        assert trial.client.saga(saga_id).state is State.ROLLED_BACK
        trial.undo(again)
        assert db.rows() == [ROW1, (2, D2, 20, "x")]

    def test_reapply_stops_at_a_conflict(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(ZERO)
        trial.undo(saga_id)
        db.execute("UPDATE t SET amt = 99 WHERE id = 1")
        result = trial.client.reapply(saga_id)
        assert db.rows() == [(1, D1, 99, "a"), ROW2]
        assert (result.state, result.conflicts) == (State.REFUSED, 1)
        trial.reapply(saga_id, "overwrite")
        assert db.rows() == ZEROED

    def test_reapply_takes_back_every_part_of_an_undo(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(ZERO)
        db.execute("UPDATE t SET amt = 99 WHERE id = 1")
        trial.client.undo(saga_id, "skip")
        trial.undo(saga_id, "overwrite")
        assert db.rows() == S0
        trial.reapply(saga_id)
        assert db.rows() == [(1, D1, 99, "a"), (2, D2, 0, "b")]

    def test_only_an_undo_can_be_reapplied(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit("UPDATE t SET amt = amt - 10 * id")
        with pytest.raises(RollbackError, match=Code.WRONG_STATE):
            trial.client.reapply(saga_id)
        assert db.rows() == ZEROED

    def test_a_later_saga_is_named_and_its_cells_are_kept(self, trial: Trial, db: Harness) -> None:
        first = trial.commit(f"{ZERO} WHERE {ON_D1}")
        later = trial.commit(f"UPDATE t SET note = 'x' WHERE {ON_D1}")
        trial.commit(f"{ZERO} WHERE {ON_D2}")
        assert trial.undo(first).later == (later,)
        assert db.rows() == [(1, D1, 10, "x"), (2, D2, 0, "b")]

    def test_cascade_undoes_later_sagas_first_and_spares_disjoint_ones(self, trial: Trial, db: Harness) -> None:
        first, second, third = (trial.commit(f"UPDATE t SET amt = amt + 1 WHERE {ON_D1}") for _ in range(3))
        trial.commit(f"{ZERO} WHERE {ON_D2}")
        assert trial.blocked(first, Code.CONFLICT).later == (third, second)

        foreseen = trial.client.undo(first, dry_run=True, cascade=True)
        assert (foreseen.would_be, db.rows()[0]) == (State.ROLLED_BACK, (1, D1, 13, "a"))

        result = trial.undo(first, cascade=True)
        assert db.rows() == [ROW1, (2, D2, 0, "b")]
        assert [(done.saga_id, done.state) for done in result.cascaded] == [
            (third, State.ROLLED_BACK),
            (second, State.ROLLED_BACK),
        ]

    def test_cascade_reaches_a_saga_that_built_only_on_a_later_one(self, trial: Trial, db: Harness) -> None:
        first = trial.commit(f"UPDATE t SET amt = 1 WHERE {ON_D1}")
        trial.commit("UPDATE t SET amt = 2")
        trial.commit(f"UPDATE t SET amt = 3 WHERE {ON_D2}")
        trial.undo(first, cascade=True)
        assert db.rows() == S0

    def test_cascade_stops_where_a_later_saga_has_a_conflict(self, trial: Trial, db: Harness) -> None:
        first, later = trial.commit(ZERO), trial.commit("UPDATE t SET note = 'later'")
        db.execute("UPDATE t SET note = 'x' WHERE id = 1")
        assert later in str(trial.blocked(first, Code.CONFLICT, cascade=True).error)

    @pytest.mark.parametrize(
        ("first", "later"),
        [
            (ADD_ROW3, "DELETE FROM t WHERE id = 3"),
            (f"{ZERO} WHERE id = 1", "UPDATE t SET amt = 10 WHERE id = 1"),
            ("DELETE FROM t WHERE id = 1", f"INSERT INTO t VALUES (1, '{D1}', 10, 'a')"),
        ],
        ids=["inserted", "updated", "deleted"],
    )
    def test_a_row_that_looks_done_only_through_a_later_saga_is_a_conflict(
        self, trial: Trial, db: Harness, first: str, later: str
    ) -> None:
        first_id, later_id = trial.commit(first), trial.commit(later)
        assert reasons_of(trial.blocked(first_id, Code.CONFLICT)) == {Reason.BUILT_ON: 1}
        trial.undo(later_id)
        assert trial.undo(first_id).later == ()
        assert db.rows() == S0

    def test_a_saga_can_refuse_to_build_on_a_held_one(self, trial: Trial, db: Harness) -> None:
        held = trial.run(f"{ZERO} WHERE {ON_D1}", checks=[Probe(lambda _: False)])
        spec = SagaSpec("dana", on_overlap="refuse")
        on_top = trial.client.run_steps(spec, [trial.step(f"DELETE FROM t WHERE {ON_D1}")])
        beside = trial.client.run_steps(spec, [trial.step(f"DELETE FROM t WHERE {ON_D2}")])
        assert db.rows() == [(1, D1, 0, "a")]
        assert (held.state, code_of(on_top), beside.state) == (State.HELD, Code.OVERLAP, State.COMMITTED)
