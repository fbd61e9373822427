"""Undo tasks that have nothing to do reach no worker."""

from __future__ import annotations

from tests.airflow_front.warehouse import ORIGINAL


def test_commit_skips_the_undo_tasks_and_a_cleared_run_that_fails_is_still_undone(scene):
    def undos():
        return [(ti["state"], ti["try_number"]) for ti in (run.task(f"s.undo_{name}") for name in "cba")]

    scene.mend()
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana"):
            add("a", 1) >> add("b", 2, pre_execute=fail) >> add("c", 3)
    """)
    assert (run.ends(), undos(), run.xcom("s.settle")) == ("success", [("skipped", 0)] * 3, scene.saga.id)

    (scene.folder / "mended").unlink()
    run.clear("s.a")
    assert (run.ends(), undos()) == ("failed", [("skipped", 1), ("skipped", 0), ("success", 1)])
    assert (scene.states, scene.amounts()) == (["committed", "rolled_back"], ORIGINAL | {1: 11, 2: 21, 3: 31})
