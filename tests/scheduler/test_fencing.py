"""An undo never overlaps a write, and sagas wait for each other only where they write the same rows."""

from __future__ import annotations

import pytest

from tests.airflow_front.warehouse import BAD_DAY, DAY, ORIGINAL, RELOADED, SPOILED
from tests.scheduler.judging import assert_rolled_back
from tests.scheduler.waiting import eventually

STALLING = """
    with SagaTaskGroup("s", owner="dana") as saga:
        add("a", 1) >> add("b", 2, stalls=True)
    saga >> publish()
"""


def test_the_query_of_a_killed_task_is_cancelled(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana"):
            add("a", 1) >> SqlChangeOperator(task_id="b", conn_id=warehouse(), sql=raise_amount(2, "pg_sleep(3600)"))
    """)
    scene.stalls()
    run.kill("s.b")
    assert_rolled_back(scene, run, undone=["s.a"])
    assert not scene.stalled()


@pytest.mark.parametrize("marked", ["run", "step"])
def test_a_step_that_is_marked_failed_in_its_query_never_writes(scene, marked):
    run = scene.start(STALLING)
    scene.stalls()
    run.mark("failed") if marked == "run" else run.mark_task("s.b", "failed")
    assert_rolled_back(scene, run, undone=["s.a"])
    assert not scene.stalled()
    scene.let_go()
    assert scene.amounts() == ORIGINAL


def test_execution_timeout_ends_the_query_and_rolls_back(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana"):
            add("a", 1) >> add("b", 2, stalls=True, execution_timeout=timedelta(seconds=30))
    """)
    scene.stalls()
    assert_rolled_back(scene, run, undone=["s.a"])
    assert not scene.stalled()


def test_a_step_cleared_in_its_query_applies_once(scene):
    run = scene.start(STALLING)
    scene.stalls()
    first = scene.stalled()
    run.clear("s.b")
    eventually(lambda: set(scene.stalled()) - set(first), "the second try's query")
    scene.let_go()
    assert (run.ends(), scene.states, scene.amounts()) == ("success", ["committed"], ORIGINAL | {1: 11, 2: 21})


def test_a_failed_branch_is_undone_only_after_its_sibling_has_written(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana"):
            add("slow", 2, stalls=True)
            add("broken", 1, post_execute=lambda *_: (gate("broken")(), fail()))
    """)
    scene.stalls()
    scene.open("broken")
    run.reaches("s.broken", "failed")
    assert scene.amounts() == ORIGINAL | {1: 11}
    scene.let_go()
    assert_rolled_back(scene, run, undone=["s.slow", "s.broken"])


def test_sagas_on_different_days_run_side_by_side(scene):
    dag_id = scene.write("""
        with SagaTaskGroup("s", owner="dana"):
            reload(select="SELECT o.* FROM landing.orders o, stall() WHERE order_date = '{{ ds }}'")
    """)
    runs = [scene.trigger(dag_id, day) for day in (DAY, BAD_DAY)]
    scene.stalls(2)
    scene.let_go()
    assert [run.ends() for run in runs] == ["success"] * 2
    assert scene.amounts() == SPOILED | {order: RELOADED[order] for order in (4, 6)}


def test_sagas_on_the_same_slice_queue(scene):
    dag_id = scene.write("""
        with SagaTaskGroup("s", owner="dana"):
            add("a", 1, stalls=True, writes=[Slice("raw.orders", "id = 1")])
    """)
    runs = [scene.trigger(dag_id, day) for day in (DAY, BAD_DAY)]
    scene.stalls()
    eventually(lambda: sum("s.a" in saga.steps for saga in scene.sagas) == 2, "both steps to start")
    assert len(scene.stalled()) == 1
    scene.let_go()
    assert ([run.ends() for run in runs], scene.amounts()) == (["success"] * 2, ORIGINAL | {1: 12})
    later = max(scene.sagas, key=lambda saga: saga.steps["s.a"].order)
    scene.command("airflow-rollback", "undo", later.id)
    assert scene.amounts() == ORIGINAL | {1: 11}
