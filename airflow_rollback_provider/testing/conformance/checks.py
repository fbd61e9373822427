"""What a failed check does to a change."""

from __future__ import annotations

from typing import Any

import pytest

from airflow_rollback_provider.checks import Expectations, SqlCheck
from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.checks import Reader
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.saga import SagaSpec, State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    D1,
    D2,
    ON_D1,
    ON_D2,
    S0,
    ZERO,
    ZEROED,
    Cases,
)
from airflow_rollback_provider.testing.faults import Probe
from airflow_rollback_provider.testing.harness import Harness, Row, ordered
from airflow_rollback_provider.testing.trial import Trial, code_of

NO_ZEROS = SqlCheck("SELECT * FROM {slice} WHERE amt = 0", name="no zeros")
SOUND: list[dict[str, Any]] = [
    {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "amt"}},
    {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "id"}},
    {"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 1}},
]


class CheckCases(Cases):
    def test_a_failed_check_holds_the_change_for_its_owner(self, trial: Trial, db: Harness) -> None:
        result = trial.run(ZERO, checks=[NO_ZEROS])
        assert (result.state, code_of(result), db.rows()) == (State.HELD, Code.CHECK_FAILED, ZEROED)
        trial.undo(str(result.saga_id))
        assert db.rows() == S0

    def test_with_rollback_a_second_connection_never_sees_the_bad_rows(self, trial: Trial, db: Harness) -> None:
        seen: list[tuple[list[Row], list[Row]]] = []

        def look(reader: Reader) -> bool:
            seen.append((ordered(reader.query("SELECT * FROM t")), db.rows()))
            return True

        result = trial.run(ZERO, checks=[Probe(look), NO_ZEROS, Probe(look)], on_check_failure="rollback")
        assert seen == [(ZEROED, S0)] * 2
        assert (result.state, code_of(result), db.rows()) == (State.ROLLED_BACK, Code.CHECK_FAILED, S0)
        assert not trial.client.saga(str(result.saga_id)).applied

    def test_a_change_that_passes_before_its_commit_is_kept_and_undoable(self, trial: Trial) -> None:
        trial.round_trip("UPDATE t SET amt = 5", checks=[NO_ZEROS, Expectations(SOUND)], on_check_failure="rollback")

    def test_a_check_that_the_engine_rejects_rolls_the_change_back(self, trial: Trial, db: Harness) -> None:
        broken = SqlCheck("SELECT * FROM t WHERE CAST(note AS INTEGER) > 0")
        result = trial.run(ZERO, checks=[broken], on_check_failure="rollback")
        assert (result.state, db.rows()) == (State.ROLLED_BACK, S0)
        assert [check.errored for check in result.checks] == [True]

    def test_a_check_judges_the_slice_alone(self, trial: Trial, db: Harness) -> None:
        db.execute(f"{ZERO} WHERE {ON_D1}")
        trial.commit(f"UPDATE t SET amt = 5 WHERE {ON_D2}", Slice("t", ON_D2), checks=[NO_ZEROS])
        assert db.rows() == [(1, D1, 0, "a"), (2, D2, 5, "b")]

    def test_a_failed_pre_check_refuses_the_change(self, trial: Trial, db: Harness) -> None:
        db.execute(ZERO)
        trial.refuse(Code.CHECK_FAILED, "UPDATE t SET amt = 5", pre_checks=[NO_ZEROS])

    def test_a_failed_check_on_the_group_undoes_every_step(self, trial: Trial, db: Harness) -> None:
        steps = [trial.step(ADD_ROW3, "add"), trial.step(ZERO, "zero")]
        result = trial.client.run_steps(SagaSpec("dana", on_check_failure="rollback"), steps, [NO_ZEROS])
        assert (result.state, len(result.steps), db.rows()) == (State.ROLLED_BACK, 2, S0)

    @pytest.mark.parametrize(
        ("kind", "column"),
        [("expect_column_values_to_not_be_nul", "amt"), ("expect_column_mean_to_be_between", "missing")],
        ids=["misspelt", "raises"],
    )
    def test_one_broken_expectation_of_four_fails_by_name(
        self, trial: Trial, db: Harness, kind: str, column: str
    ) -> None:
        bounds = {"min_value": 0} if "between" in kind else {}
        suite = Expectations([*SOUND, {"type": kind, "kwargs": {"column": column, **bounds}}])
        result = trial.run(ZERO, checks=[suite], on_check_failure="rollback")
        assert db.rows() == S0
        assert result.state in {State.REFUSED, State.ROLLED_BACK}
        assert kind in str(result.error)
