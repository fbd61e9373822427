"""Conflicts that come from constraints, for engines that enforce them."""

from __future__ import annotations

from dataclasses import dataclass

import pytest

from airflow_rollback_provider.core.changes import Backfill, Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    ZERO,
    Cases,
    every_way,
)
from airflow_rollback_provider.testing.conformance.three_way import undo_as_foreseen
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import BY_FAILURE, Trial, reasons_of


@dataclass(frozen=True)
class Clash:
    """`mend` is how a person settles it."""

    setup: str
    ours: str
    theirs: str
    reason: Reason
    mend: str


FAMILY = """
    CREATE TABLE parent (id INTEGER PRIMARY KEY);
    CREATE TABLE child (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES parent (id) {action});
    INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1, 1)
"""
CLASHES = {
    "their row refers to ours": Clash(
        FAMILY.format(action=""),
        "INSERT INTO parent VALUES (2)",
        "INSERT INTO child VALUES (2, 2)",
        Reason.REFERENCED,
        "DELETE FROM child WHERE id = 2",
    ),
    "they deleted the parent of our row": Clash(
        FAMILY.format(action=""),
        "DELETE FROM child",
        "DELETE FROM parent",
        Reason.PARENT_GONE,
        "INSERT INTO parent VALUES (1)",
    ),
    "they took the unique value of a deleted row": Clash(
        "CREATE TABLE u (id INTEGER PRIMARY KEY, code VARCHAR UNIQUE); INSERT INTO u VALUES (1, 'a')",
        "DELETE FROM u",
        "INSERT INTO u VALUES (2, 'a')",
        Reason.UNIQUE,
        "DELETE FROM u WHERE id = 2",
    ),
    "they took the unique value of an updated row": Clash(
        "CREATE TABLE u (id INTEGER PRIMARY KEY, a INTEGER, b INTEGER, UNIQUE (a, b)); INSERT INTO u VALUES (1, 1, 1)",
        "UPDATE u SET a = 2",
        "INSERT INTO u VALUES (2, 1, 1)",
        Reason.UNIQUE,
        "DELETE FROM u WHERE id = 2",
    ),
    "their cell and our old one break a check": Clash(
        "CREATE TABLE u (id INTEGER PRIMARY KEY, lo INTEGER, hi INTEGER, CHECK (lo <= hi));"
        "INSERT INTO u VALUES (1, 5, 9)",
        "UPDATE u SET lo = 1",
        "UPDATE u SET hi = 2",
        Reason.CONSTRAINT,
        "UPDATE u SET hi = 9",
    ),
}


class ConstraintCases(Cases):
    @pytest.mark.parametrize("clash", CLASHES.values(), ids=list(CLASHES))
    def test_a_constraint_conflict_stays_until_a_person_mends_it(self, trial: Trial, db: Harness, clash: Clash) -> None:
        db.execute(clash.setup)
        before = db.snapshot()
        saga_id = trial.commit(f"{clash.ours}; {ZERO}")
        db.execute(clash.theirs)
        now = db.snapshot()

        assert not db.run_script(trial.script(saga_id))
        for mode in ("stop", "overwrite"):
            result = undo_as_foreseen(trial, saga_id, mode)
            assert db.snapshot() == now
            assert (result.state, reasons_of(result)) == (State.COMMITTED, {clash.reason: 1}), result.error

        result = undo_as_foreseen(trial, saga_id, "skip")
        assert db.snapshot() == {name: before[name] if name.endswith(".t") else now[name] for name in now}
        assert (result.state, reasons_of(result)) == (State.UNDO_INCOMPLETE, {clash.reason: 1})

        db.execute(clash.mend)
        trial.undo(saga_id)
        assert db.snapshot() == before

    def test_an_automatic_undo_spares_the_parent_of_their_row(self, trial: Trial, db: Harness) -> None:
        db.execute(FAMILY.format(action=""))
        saga_id = trial.begin("INSERT INTO parent VALUES (2), (3)", on_conflict="skip")
        db.execute("INSERT INTO child VALUES (2, 2)")
        result = trial.end(saga_id, BY_FAILURE)
        assert (db.rows("parent"), db.rows("child")) == ([(1,), (2,)], [(1, 1), (2, 2)])
        assert (result.state, result.conflicts) == (State.UNDO_INCOMPLETE, 1)

    def test_a_row_held_back_holds_the_row_that_needs_its_unique_value(self, trial: Trial, db: Harness) -> None:
        db.execute(
            "CREATE TABLE u (id INTEGER PRIMARY KEY, code VARCHAR UNIQUE, n INTEGER); INSERT INTO u VALUES (1, 'a', 0)"
        )
        saga_id = trial.commit("DELETE FROM u; INSERT INTO u VALUES (2, 'a', 5), (3, 'c', 0)")
        db.execute("UPDATE u SET n = 1 WHERE id = 2")
        result = trial.client.undo(saga_id, "skip")
        assert db.rows("u") == [(2, "a", 1)]
        assert reasons_of(result) == {Reason.EDITED: 1, Reason.UNIQUE: 1}


class CascadingKeyCases(Cases):
    @every_way
    @pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
    def test_the_undo_does_not_cascade_into_their_child(self, trial: Trial, db: Harness, way: str, action: str) -> None:
        db.execute(FAMILY.format(action=f"ON DELETE {action}"))
        saga_id = trial.begin("INSERT INTO parent VALUES (2)")
        db.execute("INSERT INTO child VALUES (2, 2)")
        assert trial.end(saga_id, way, "overwrite").state is not State.ROLLED_BACK
        assert (db.rows("parent"), db.rows("child")) == ([(1,), (2,)], [(1, 1), (2, 2)])
        assert reasons_of(trial.blocked(saga_id, Code.CONFLICT)) == {Reason.REFERENCED: 1}

    @pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
    def test_a_cascade_is_followed(self, trial: Trial, db: Harness, action: str) -> None:
        db.execute(FAMILY.format(action=f"ON DELETE {action}"))
        trial.round_trip("DELETE FROM parent WHERE id = 1")

    def test_a_cascade_does_not_pass_a_fence(self, trial: Trial, db: Harness) -> None:
        db.execute(FAMILY.format(action="ON DELETE CASCADE"))
        reload = Backfill(Slice("parent", "id > 0"), "SELECT 2 AS id", "replace")
        assert "child" in trial.refuse(Code.OUTSIDE_SLICE, "DELETE FROM parent", Slice("parent"))
        assert "child" in trial.refuse(Code.OUTSIDE_SLICE, reload)
        trial.round_trip(reload, Slice("child"))
