"""The cells of the three-way rule, and a model of it, with backfills for our writes."""

from __future__ import annotations

import random

import pytest

from airflow_rollback_provider.core.changes import Backfill, Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.rulings import Rulings
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance import model
from airflow_rollback_provider.testing.conformance.base import D1, D2, ROW1, ROW2, ROW3, S0
from airflow_rollback_provider.testing.conformance.keyless import BAG
from airflow_rollback_provider.testing.conformance.three_way import CLEAN, CONFLICTS, DELETE, INSERT, UPDATE, put
from airflow_rollback_provider.testing.harness import ordered
from airflow_rollback_provider.testing.trial import code_of, reasons_of
from tests.databricks.scene import load, rows_of

exhaustive = pytest.mark.exhaustive
OURS = {INSERT: [ROW1, ROW3], UPDATE: [(1, D2, 0, "a")], DELETE: [], put(1, D1, 0, "a"): [(1, D1, 0, "a")]}
QUICK = (
    "updated, they edited other cells",
    "inserted, they edited its key",
)


def cells(known):
    return pytest.mark.parametrize(
        "cell", [pytest.param(cell, id=name, marks=() if name in QUICK else exhaustive) for name, cell in known.items()]
    )


def play(scene, cell):
    """Row 2 is a clean change beside the cell's, which tells `stop` from `skip`."""
    saga_id = scene.commit(load("replace", *OURS[cell.ours], (2, D2, 0, "b")))
    scene.db.write(*(cell.theirs.split("; ") if cell.theirs else ()))
    return saga_id


def as_foreseen(scene, saga_id, mode):
    before = scene.db.operations()
    foreseen = scene.client.undo(saga_id, mode, dry_run=True)
    assert scene.db.operations() == before
    result = scene.client.undo(saga_id, mode)
    assert (foreseen.would_be, code_of(foreseen)) == (result.state, code_of(result))
    assert [step.undo.tables for step in foreseen.steps] == [step.undo.tables for step in result.steps]
    return result


@cells(CLEAN)
def test_a_clean_cell_is_undone(scene, db, cell):
    assert as_foreseen(scene, play(scene, cell), "stop").state is State.ROLLED_BACK
    assert db.rows() == ordered([*cell.undone, ROW2])


@cells(CONFLICTS)
def test_a_conflict_stops_the_undo_then_is_skipped_then_overwritten_then_brought_back(scene, db, cell):
    saga_id = play(scene, cell)
    now = db.rows()
    assert reasons_of(scene.blocked(saga_id, Code.CONFLICT)) == {cell.conflict: 1}

    skipped = scene.client.undo(saga_id, "skip")
    assert (skipped.state, reasons_of(skipped)) == (State.UNDO_INCOMPLETE, {cell.conflict: 1})
    assert db.rows() == [ROW2 if row[0] == 2 else row for row in now]

    scene.undo(saga_id, "overwrite", ending=cell.ending)
    assert db.rows() == ordered([*cell.undone, ROW2])
    assert scene.client.reapply(saga_id).state is State.COMMITTED
    assert db.rows() == now


@exhaustive
def test_a_later_saga_that_put_our_cell_back_holds_the_undo_until_it_is_undone(scene, db):
    first = scene.commit(load("merge", (1, D1, 0, "a")))
    second = scene.commit(load("merge", ROW1))
    assert reasons_of(scene.blocked(first, Code.CONFLICT)) == {Reason.BUILT_ON: 1}
    scene.undo(second)
    scene.undo(first)
    assert db.rows() == S0


@exhaustive
def test_a_dry_run_judges_each_step_as_the_later_undos_would_leave_the_table(scene, db):
    saga_id = scene.begin()
    scene.step(saga_id, load("append", ROW3), "add")
    scene.step(saga_id, load("merge", (3, D2, 0, "c")), "edit")
    scene.client.commit(saga_id)
    assert as_foreseen(scene, saga_id, "stop").state is State.ROLLED_BACK
    assert db.rows() == S0


@pytest.fixture
def bag(db):
    db.write("CREATE TABLE bag (n INT, note STRING)", f"INSERT INTO bag {rows_of(*BAG, names='n, note')}")


def reload_bag(scene, *rows):
    return scene.commit(Backfill(Slice("bag"), rows_of(*rows, names="n, note"), "replace"))


def test_without_a_key_copies_are_counted_and_theirs_survive(scene, db, bag):
    ours = [(1, "a"), (None, None), (None, None), (5, "e"), (5, "e")]
    saga_id = reload_bag(scene, *ours)
    assert db.rows("bag") == ordered(ours)
    db.write("INSERT INTO bag VALUES (5, 'e'), (7, 'g')")
    scene.undo(saga_id)
    assert db.rows("bag") == ordered([*BAG, (5, "e"), (7, "g")])


@exhaustive
def test_without_a_key_a_rewritten_row_that_they_edited_holds_the_table(scene, db, bag):
    saga_id = reload_bag(scene, (11, "a"), (12, None))
    db.write("UPDATE bag SET note = 'x' WHERE n = 12")
    assert Reason.COUNT_MOVED in reasons_of(scene.blocked(saga_id, Code.CONFLICT))


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=() if seed == 2 else exhaustive) for seed in range(30)])
def test_the_undo_agrees_with_the_model(scene, db, seed):
    rng = random.Random(seed)
    mode = ("skip", "stop", "overwrite")[seed % 3]

    def rows(keys):
        """`own` keeps rows from differing only in their keys, which the undo takes for an edited key."""
        cells = ((key, key, *(rng.choice([0, 1, 2, None]) for _ in "abc")) for key in keys)
        return rows_of(*cells, names="id, own, a, b, c")

    def read():
        return {row[0]: row[1:] for row in db.rows("p")}

    db.write("CREATE TABLE p (id INT, own INT, a INT, b INT, c INT)", f"INSERT INTO p {rows(rng.sample(range(12), 8))}")
    saga_id, steps = scene.begin(), []
    for number in range(rng.randint(1, 3)):
        before, how = read(), rng.choice(["replace", "merge"])
        scene.step(saga_id, Backfill(Slice("p", key="id"), rows(rng.sample(range(12), 7)), how), f"step{number}")
        steps.append((before, read()))
        for key in rng.sample(range(12), rng.randint(0, 3)):
            edit = f"UPDATE p SET {rng.choice('abc')} = {rng.randrange(3)} WHERE id = {key}"
            delete = f"DELETE FROM p WHERE id = {key}"
            db.write(*rng.choice([[edit], [edit], [delete], [delete, f"INSERT INTO p {rows([key])}"]]))
    scene.client.commit(saga_id)
    now = read()

    expected = model.undo(steps, now, mode)
    result = scene.client.undo(saga_id, mode)
    assert read() == expected.table
    assert (result.state is State.ROLLED_BACK) == (not (expected.conflicts or expected.missing))
    assert scene.client.undo(saga_id, "overwrite").undone
    assert read() == model.undo(steps, now, "overwrite").table
    assert len(db.rows("p")) == len(read())


def test_conflicts_are_settled_row_by_row(scene):
    saga_id = scene.commit(load("replace", (1, D1, 0, "a"), (2, D2, 0, "b")))
    scene.db.write("UPDATE t SET amt = 7")
    ((rows,),) = (tables.values() for tables in scene.client.sample(saga_id).values())
    result = scene.client.undo(saga_id, rulings=Rulings(keep=(rows[0].id,), restore=(rows[1].id,)))
    assert (result.state, scene.db.rows()) == (State.COMPENSATED, [(1, D1, 7, "a"), ROW2])
