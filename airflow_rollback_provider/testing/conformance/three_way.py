"""Every cell of the three-way merge of before, after and now, under every way to meet a conflict."""

from __future__ import annotations

from dataclasses import dataclass

import pytest

from airflow_rollback_provider.core.changes import Slice, SqlChange
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.rulings import Rulings
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.service.results import Result
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    D1,
    D2,
    ON_D1,
    ON_D2,
    ROW1,
    ROW2,
    ROW3,
    S0,
    ZERO,
    Cases,
    every_way,
)
from airflow_rollback_provider.testing.harness import Harness, Row, ordered
from airflow_rollback_provider.testing.trial import BY_HAND, Trial, code_of, reasons_of


@dataclass(frozen=True)
class Cell:
    """`undone` is the table, apart from row 2, once the undo is done or has overwritten the conflict."""

    ours: str
    theirs: str | None
    undone: list[Row]
    conflict: Reason | None = None

    @property
    def ending(self) -> State:
        """A row of ours that is not under its key may be under another, so nothing confirms that it is undone."""
        return State.COMPENSATED if self.conflict in {Reason.KEY_MOVED, Reason.DELETED} else State.ROLLED_BACK


INSERT = ADD_ROW3
UPDATE = f"UPDATE t SET amt = 0, day = '{D2}' WHERE id = 1"
DELETE = "DELETE FROM t WHERE id = 1"
DELETE3 = "DELETE FROM t WHERE id = 3"


def put(key: int, day: object, amt: int, note: str) -> str:
    return f"DELETE FROM t WHERE id = {key}; INSERT INTO t VALUES ({key}, '{day}', {amt}, '{note}')"


CLEAN = {
    "inserted, untouched": Cell(INSERT, None, [ROW1]),
    "inserted, they deleted it": Cell(INSERT, DELETE3, [ROW1]),
    "inserted, they put the same row back": Cell(INSERT, put(*ROW3), [ROW1]),
    "inserted, they added another": Cell(INSERT, put(4, D2, 40, "d"), [ROW1, (4, D2, 40, "d")]),
    "updated, untouched": Cell(UPDATE, None, [ROW1]),
    "updated, they edited other cells": Cell(UPDATE, "UPDATE t SET note = NULL WHERE id = 1", [(1, D1, 10, None)]),
    "updated, they put the old values back": Cell(UPDATE, f"UPDATE t SET amt = 10, day = '{D1}' WHERE id = 1", [ROW1]),
    "updated, they put one old value back": Cell(UPDATE, "UPDATE t SET amt = 10 WHERE id = 1", [ROW1]),
    "updated, they reloaded it with our cells": Cell(UPDATE, put(1, D2, 0, "x"), [(1, D1, 10, "x")]),
    "reloaded, they edited other cells": Cell(
        put(1, D1, 0, "a"), "UPDATE t SET note = 'x' WHERE id = 1", [(1, D1, 10, "x")]
    ),
    "deleted, untouched": Cell(DELETE, None, [ROW1]),
    "deleted, they put the same row back": Cell(DELETE, put(*ROW1), [ROW1]),
}
CONFLICTS = {
    "inserted, they edited it": Cell(INSERT, "UPDATE t SET note = NULL WHERE id = 3", [ROW1], Reason.EDITED),
    "inserted, they put another row back": Cell(INSERT, put(3, D2, 99, "c"), [ROW1], Reason.EDITED),
    "inserted, they edited its key": Cell(
        INSERT, "UPDATE t SET id = 4 WHERE id = 3", [ROW1, (4, D2, 30, "c")], Reason.KEY_MOVED
    ),
    "updated, they edited our cell": Cell(
        UPDATE, "UPDATE t SET amt = NULL, note = 'x' WHERE id = 1", [(1, D1, 10, "x")], Reason.EDITED
    ),
    "updated, they deleted it": Cell(UPDATE, DELETE, [], Reason.DELETED),
    "updated, they edited its key": Cell(UPDATE, "UPDATE t SET id = 4 WHERE id = 1", [(4, D2, 0, "a")], Reason.DELETED),
    "updated, they reloaded it with other cells": Cell(UPDATE, put(1, D2, 99, "a"), [ROW1], Reason.EDITED),
    "deleted, they put another row back": Cell(DELETE, put(1, D1, 10, "x"), [ROW1], Reason.KEY_TAKEN),
}

clean_cells = pytest.mark.parametrize("cell", CLEAN.values(), ids=list(CLEAN))
conflict_cells = pytest.mark.parametrize("cell", CONFLICTS.values(), ids=list(CONFLICTS))


def _play(trial: Trial, cell: Cell) -> str:
    """Row 2 is a clean change beside the cell's, which tells `stop` from `skip`."""
    saga_id = trial.begin(f"{cell.ours}; {ZERO} WHERE id = 2")
    trial.client.commit(saga_id)
    if cell.theirs:
        trial.db.execute(cell.theirs)
    return saga_id


def undo_as_foreseen(trial: Trial, saga_id: str, mode: str) -> Result:
    """A dry run, which must change nothing, and then the undo, which must end as the dry run said."""
    before, state = trial.db.snapshot(), trial.client.saga(saga_id).state
    foreseen = trial.client.undo(saga_id, mode, dry_run=True)
    assert (trial.db.snapshot(), foreseen.state) == (before, state)
    result = trial.client.undo(saga_id, mode)
    assert (foreseen.would_be, code_of(foreseen)) == (result.state, code_of(result))
    assert [step.undo and step.undo.tables for step in foreseen.steps] == [
        step.undo and step.undo.tables for step in result.steps
    ]
    return result


class ThreeWayCases(Cases):
    @clean_cells
    @pytest.mark.parametrize("mode", ["stop", "skip", "overwrite"])
    def test_a_clean_cell_is_undone(self, trial: Trial, db: Harness, cell: Cell, mode: str) -> None:
        result = undo_as_foreseen(trial, _play(trial, cell), mode)
        assert db.rows() == ordered([*cell.undone, ROW2])
        assert (result.state, result.conflicts) == (State.ROLLED_BACK, 0)

    @clean_cells
    def test_a_clean_cell_is_undone_by_hand(self, trial: Trial, db: Harness, cell: Cell) -> None:
        result = trial.end(_play(trial, cell), BY_HAND)
        assert db.rows() == ordered([*cell.undone, ROW2])
        assert result.state is State.ROLLED_BACK

    @conflict_cells
    def test_a_conflict_stops_the_script_and_the_undo_and_is_skipped(
        self, trial: Trial, db: Harness, cell: Cell
    ) -> None:
        saga_id = _play(trial, cell)
        now = db.rows()
        trial.script_fails(saga_id)()
        assert db.rows() == now

        stopped = undo_as_foreseen(trial, saga_id, "stop")
        assert db.rows() == now
        assert (stopped.state, code_of(stopped)) == (State.COMMITTED, Code.CONFLICT)
        assert reasons_of(stopped) == {cell.conflict: 1}

        skipped = undo_as_foreseen(trial, saga_id, "skip")
        assert db.rows() == [ROW2 if row[0] == 2 else row for row in now]
        assert (skipped.state, reasons_of(skipped)) == (State.UNDO_INCOMPLETE, {cell.conflict: 1})

    @conflict_cells
    def test_a_conflict_is_overwritten_and_what_it_held_is_saved(self, trial: Trial, db: Harness, cell: Cell) -> None:
        saga_id = _play(trial, cell)
        now = db.rows()
        result = undo_as_foreseen(trial, saga_id, "overwrite")
        assert db.rows() == ordered([*cell.undone, ROW2])
        assert (result.state, result.conflicts) == (cell.ending, 0)
        trial.reapply(saga_id)
        assert db.rows() == now

    @every_way
    def test_a_row_that_they_moved_out_of_the_slice_is_still_found(self, trial: Trial, db: Harness, way: str) -> None:
        saga_id = trial.begin(SqlChange(f"{ZERO} WHERE {ON_D1}", [Slice("t", ON_D1)]))
        db.execute(f"UPDATE t SET day = '{D2}'")
        trial.end(saga_id, way)
        assert db.rows() == [(1, D2, 10, "a"), ROW2]

    def test_a_new_row_outside_the_slice_does_not_look_like_an_edited_key(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(ADD_ROW3, Slice("t", ON_D2))
        db.execute(DELETE3, put(4, D1, 40, "d"))
        trial.undo(saga_id)
        assert db.rows() == [*S0, (4, D1, 40, "d")]

    def test_an_edited_key_is_noticed_though_they_also_deleted_a_row(self, trial: Trial, db: Harness) -> None:
        saga_id = trial.commit(ADD_ROW3, Slice("t"))
        db.execute(DELETE, "UPDATE t SET id = 4 WHERE id = 3")
        assert reasons_of(trial.blocked(saga_id, Code.CONFLICT)) == {Reason.KEY_MOVED: 1}

    def test_a_key_that_they_repeated_is_a_conflict_even_under_overwrite(self, trial: Trial, db: Harness) -> None:
        db.execute("CREATE TABLE loose AS SELECT * FROM t")
        saga_id = trial.commit("UPDATE loose SET amt = 0", Slice("loose", key="id"))
        db.execute(f"INSERT INTO loose VALUES (1, '{D1}', 0, 'x')")
        for mode in ("stop", "overwrite"):
            assert reasons_of(trial.blocked(saga_id, Code.CONFLICT, mode)) == {Reason.KEY_REPEATED: 1}
        trial.script_fails(saga_id)()
        trial.client.undo(saga_id, "skip")
        assert db.rows("loose") == [(1, D1, 0, "a"), (1, D1, 0, "x"), ROW2]

    @every_way
    def test_a_volatile_column_is_not_compared(self, trial: Trial, db: Harness, way: str) -> None:
        saga_id = trial.begin(
            SqlChange(f"UPDATE t SET amt = 0, note = 'ours'; {ADD_ROW3}", [Slice("t", volatile="note")])
        )
        db.execute("UPDATE t SET note = 'touched'")
        assert trial.end(saga_id, way).state is State.ROLLED_BACK
        assert db.query("SELECT id, amt FROM t") == [(1, 10), (2, 20)]

    def test_conflicts_are_settled_row_by_row(self, trial: Trial, db: Harness) -> None:
        db.execute(ADD_ROW3)
        saga_id = trial.commit(ZERO, Slice("t", key="id"))
        db.execute("UPDATE t SET amt = 7 WHERE id < 3")

        def ids() -> dict[object, str]:
            ((rows,),) = (tables.values() for tables in trial.client.sample(saga_id).values())
            return {next(iter((row.now or {}).values())): row.id for row in rows}

        seen = ids()
        trial.blocked(saga_id, Code.CONFLICT, rulings=Rulings(keep=(seen["1"],)))
        db.execute("UPDATE t SET amt = 8 WHERE id = 2")
        trial.blocked(saga_id, Code.CONFLICT, "keep", rulings=Rulings(restore=(seen["2"],)))
        result = trial.client.undo(saga_id, rulings=Rulings(keep=(seen["1"], seen["3"]), restore=(ids()["2"],)))
        assert db.rows() == [(1, D1, 7, "a"), ROW2, ROW3]
        assert (result.state, result.error, result.conflicts) == (State.COMPENSATED, None, 0)
        trial.reapply(saga_id)
        assert db.query("SELECT id, amt FROM t") == [(1, 7), (2, 8), (3, 0)]
