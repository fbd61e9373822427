"""What differs on a warehouse: changes are staged, there are no batches, and keys are not enforced."""

from __future__ import annotations

from airflow_rollback_provider.core.changes import Batch, Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    CREATE_S0,
    D1,
    ROW1,
    ROW2,
    ROW3,
    S0,
    ZERO,
    ZEROED,
    Cases,
)
from airflow_rollback_provider.testing.conformance.guards import TEMPORARY
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import Trial, reasons_of

TWIN = f"INSERT INTO t VALUES (1, '{D1}', 11, 'twin')"


class StagedCases(Cases):
    """These replace the cases of the same names."""

    def test_a_temporary_table_in_a_change_to_rows(self, trial: Trial, db: Harness) -> None:
        change = f"{ZERO}; {TEMPORARY}; UPDATE t SET amt = (SELECT SUM(amt) + 5 FROM scratch) WHERE id = 1"
        saga_id = trial.commit(change, Slice("t"))
        assert db.rows() == [(1, D1, 5, "a"), ZEROED[1]]
        trial.undo(saga_id)
        assert db.rows() == S0

    def test_the_script_changes_nothing_in_another_database(self, trial: Trial, db: Harness) -> None:
        """It names its tables in full, so it undoes its own saga from wherever in the account it is run."""
        script = trial.script(trial.commit(ZERO))
        with db.another() as other:
            other.execute(CREATE_S0)
            Trial(other, trial.ledger).commit(ZERO)
            assert other.run_script(script)
            assert (other.rows(), db.rows()) == (ZEROED, S0)

    def test_the_script_changes_nothing_under_another_store(self, trial: Trial, db: Harness) -> None:
        script = trial.script(trial.commit(ZERO))
        db.execute(f"UPDATE {db.quote(db.store, db.stored('target'))} SET id = 'another'")
        assert not db.run_script(script)
        assert db.rows() == ZEROED


class NoBatchCases(Cases):
    def test_a_change_in_batches_is_refused(self, trial: Trial) -> None:
        assert "batch" in trial.refuse([Code.BAD_ARGUMENT, Code.NOT_UNDOABLE], ZERO, batch=Batch("id", 1))


class UnenforcedKeyCases(Cases):
    def test_a_key_that_was_already_repeated_is_not_trusted(self, trial: Trial, db: Harness) -> None:
        db.execute(TWIN)
        trial.round_trip("UPDATE t SET amt = amt + 1")

    def test_a_change_that_repeats_a_key_is_undone_or_refused(self, trial: Trial, db: Harness) -> None:
        result = trial.run(f"{TWIN}; {ADD_ROW3}; {ADD_ROW3}")
        if result.state is not State.REFUSED:
            assert db.rows() == [ROW1, (1, D1, 11, "twin"), ROW2, ROW3, ROW3]
            trial.undo(str(result.saga_id))
        assert db.rows() == S0

    def test_their_row_under_our_new_key_survives(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(ADD_ROW3)
        db.execute(f"INSERT INTO t VALUES (3, '{D1}', 31, 'theirs')")
        assert reasons_of(trial.blocked(saga_id, Code.CONFLICT, "overwrite")) == {Reason.KEY_REPEATED: 1}
        trial.script_fails(saga_id)()
        assert db.rows() == [*S0, (3, D1, 31, "theirs"), ROW3]
