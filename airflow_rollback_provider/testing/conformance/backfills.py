"""The three modes of a backfill."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.checks import SqlCheck
from airflow_rollback_provider.core.changes import Backfill, Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    D1,
    D2,
    ON_D2,
    ROW1,
    ROW3,
    S0,
    Cases,
    every_way,
)
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import Trial

DAY = Slice("t", ON_D2)
FIXED, LATE = (2, D2, 21, "b"), (4, D2, 40, "d")
SOURCE = "SELECT * FROM landing"
MODES = {
    "replace": (SOURCE, [ROW1, FIXED, LATE]),
    "append": (f"{SOURCE} WHERE id = 4", [*S0, ROW3, LATE]),
    "merge": (SOURCE, [ROW1, FIXED, ROW3, LATE]),
}


class BackfillCases(Cases):
    @pytest.fixture
    def landing(self, db: Harness) -> Harness:
        """The day has rows 2 and 3. Its source has row 2 with another amount, and row 4."""
        db.execute(
            ADD_ROW3,
            "CREATE TABLE landing (id INTEGER, day DATE, amt INTEGER, note VARCHAR)",
            f"INSERT INTO landing VALUES (2, '{D2}', 21, 'b'), (4, '{D2}', 40, 'd')",
        )
        return db

    @every_way
    @pytest.mark.parametrize("mode", MODES)
    def test_a_backfill_is_undone_around_their_writes(
        self, trial: Trial, landing: Harness, mode: str, way: str
    ) -> None:
        select, loaded = MODES[mode]
        saga_id = trial.begin(Backfill(DAY, select, mode))
        assert landing.rows() == loaded
        landing.execute(f"UPDATE t SET note = 'x' WHERE id = 2; INSERT INTO t VALUES (5, '{D2}', 50, 'e')")
        assert trial.end(saga_id, way).state is State.ROLLED_BACK
        assert landing.rows() == [ROW1, (2, D2, 20, "x"), ROW3, (5, D2, 50, "e")]

    @pytest.mark.parametrize("mode", MODES)
    def test_an_empty_source_fails_the_step(self, trial: Trial, landing: Harness, mode: str) -> None:
        no_nulls = SqlCheck("SELECT * FROM {slice} WHERE amt IS NULL")
        trial.refuse(Code.EMPTY_SOURCE, Backfill(DAY, f"{SOURCE} WHERE id < 0", mode), checks=[no_nulls])

    def test_an_empty_source_can_be_allowed(self, trial: Trial, landing: Harness) -> None:
        saga_id = trial.commit(Backfill(DAY, f"{SOURCE} WHERE id < 0", "replace", allow_empty=True))
        assert landing.rows() == [ROW1]
        trial.undo(saga_id)
        assert landing.rows() == [*S0, ROW3]

    @pytest.mark.parametrize("mode", MODES)
    @pytest.mark.parametrize("day", [f"'{D1}'", "NULL"])
    def test_a_source_row_outside_the_slice_is_refused(
        self, trial: Trial, landing: Harness, mode: str, day: str
    ) -> None:
        landing.execute(f"INSERT INTO landing VALUES (5, {day}, 50, 'e')")
        trial.refuse([Code.OUTSIDE_SLICE, Code.BAD_SOURCE], Backfill(DAY, f"{SOURCE} WHERE id > 3", mode))

    def test_merge_does_not_pull_a_row_in_from_another_day(self, trial: Trial, landing: Harness) -> None:
        landing.execute("UPDATE landing SET id = 1 WHERE id = 4")
        trial.refuse([Code.OUTSIDE_SLICE, Code.BAD_SOURCE], Backfill(DAY, SOURCE, "merge"))

    def test_merge_refuses_a_source_that_repeats_a_key(self, trial: Trial, landing: Harness) -> None:
        landing.execute("UPDATE landing SET id = 2")
        trial.refuse(Code.BAD_SOURCE, Backfill(DAY, SOURCE, "merge"))

    def test_merge_needs_a_key_and_takes_a_declared_one(self, trial: Trial, landing: Harness) -> None:
        landing.execute("CREATE TABLE loose AS SELECT * FROM t")
        assert "key" in trial.refuse(
            [Code.BAD_ARGUMENT, Code.NO_COLUMN], Backfill(Slice("loose", ON_D2), SOURCE, "merge")
        )
        trial.commit(Backfill(Slice("loose", ON_D2, key="id"), SOURCE, "merge"))
        assert landing.rows("loose") == MODES["merge"][1]

    def test_columns_are_matched_by_name(self, trial: Trial, landing: Harness) -> None:
        trial.commit(Backfill(DAY, "SELECT amt, day, id FROM landing", "replace"))
        assert landing.rows() == [ROW1, (2, D2, 21, None), (4, D2, 40, None)]

    def test_replace_can_read_the_rows_that_it_replaces(self, trial: Trial, db: Harness) -> None:
        trial.commit(Backfill(DAY, f"SELECT id, day, amt + 1 AS amt, note FROM t WHERE {ON_D2}", "replace"))
        assert db.rows() == [ROW1, FIXED]

    def test_reloading_the_same_rows_saves_none(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(Backfill(DAY, f"SELECT * FROM t WHERE {ON_D2}", "replace"))
        plan = trial.client.saga(saga_id).steps["change"].plan
        assert plan and (plan.rows, db.rows()) == (0, S0)

    def test_parameters_reach_the_slice_and_the_source(self, trial: Trial, landing: Harness) -> None:
        day = {"day": D2}
        trial.round_trip(
            Backfill(Slice("t", "day = :day", parameters=day), f"{SOURCE} WHERE day = :day", "replace", parameters=day)
        )
