"""Whatever ends a run, its saga ends in a true state, and a run that was rolled back is not green."""

from __future__ import annotations

import re

import pytest

from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL, RELOADED, SPOILED
from tests.scheduler.judging import LIVE, assert_rolled_back
from tests.scheduler.waiting import eventually

BETWEEN_STEPS = """
    with SagaTaskGroup("s", owner="dana") as saga:
        add("a", 1) >> add("b", 2, pre_execute=gate("b"))
    saga >> publish()
"""


def test_a_sound_run_commits_and_only_then_announces_its_asset(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana") as saga:
            reload(checks=[NO_NULLS], outlets=[Asset("orders")])
        saga >> publish()
    """)
    assert (run.ends(), scene.states, scene.amounts(), scene.mails) == ("success", ["committed"], RELOADED, [])
    assert (run.tasks["publish"], run.tasks["s.undo_reload"]) == ("success", "skipped")
    events = scene.cluster.api("GET", f"assets/events?source_dag_id={run.dag_id}")["asset_events"]
    assert [event["source_task_id"] for event in events] == ["s.commit"]


def test_a_failed_check_holds_and_the_mailed_command_undoes(scene):
    run = scene.start(
        """
        with SagaTaskGroup("s", owner="dana") as saga:
            reload(checks=[NO_NULLS])
        saga >> publish()
        """,
        day=BAD_DAY,
    )
    assert (run.ends(), scene.states, scene.amounts(), scene.told) == ("failed", ["held"], SPOILED, [LIVE])
    assert run.tasks["publish"] == "upstream_failed"
    [saga_id] = re.findall(r"airflow-rollback undo (\w+)", scene.mails[0].text)
    scene.command("airflow", "rollback", "undo", saga_id)
    assert (scene.states, scene.amounts()) == (["rolled_back"], ORIGINAL)


@pytest.mark.parametrize("engine", ["postgres", "duckdb"])
def test_a_step_killed_after_its_commit_is_undone_by_another_process(scene, engine):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana") as saga:
            add("a", 1) >> add("b", 2, post_execute=die_once)
        saga >> publish()
    """)
    assert_rolled_back(scene, run, undone=["s.b", "s.a"])
    assert [run.tasks[name] for name in ("s.b", "s.undo_b", "s.undo_a")] == ["failed", "success", "success"]


def test_the_retry_of_a_step_killed_after_its_commit_does_not_apply_it_twice(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana"):
            add("a", 1, post_execute=die_once, **RETRY)
    """)
    assert (run.ends(), scene.states, scene.amounts()) == ("success", ["committed"], ORIGINAL | {1: 11})
    assert (run.task("s.a")["try_number"], scene.mails) == (2, [])


@pytest.mark.parametrize("state", ["failed", "success"])
def test_a_run_marked_between_two_steps_is_rolled_back(scene, state):
    run = scene.start(BETWEEN_STEPS)
    scene.reaches("b")
    run.mark(state)
    run.reaches("s.settle", "failed")
    scene.open("b")
    assert_rolled_back(scene, run, undone=["s.a"], blocks=state == "failed")


@pytest.mark.parametrize("state", ["failed", "success"])
def test_a_step_marked_before_it_wrote_does_not_pass(scene, state):
    run = scene.start(BETWEEN_STEPS)
    scene.reaches("b")
    run.mark_task("s.b", state)
    run.reaches("s.settle", "failed")
    scene.open("b")
    assert_rolled_back(scene, run, undone=["s.a"])


def test_marking_commit_successful_does_not_make_the_run_green(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana"):
            add("a", 1) >> add("b", 2, pre_execute=lambda context: (gate("b")(), fail()))
    """)
    scene.reaches("b")
    run.mark_task("s.commit", "success")
    scene.open("b")
    assert_rolled_back(scene, run, undone=["s.a"])


def test_a_killed_undo_task_is_made_up_for_in_the_right_order(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana", undo_args={"retries": 0}):
            add("a", 1) >> add("b", 2, post_execute=lambda *_: (gate("b")(), fail()))
    """)
    scene.reaches("b")
    with scene.locking(2):
        scene.open("b")
        scene.blocks()
        run.kill("s.undo_b")
    assert_rolled_back(scene, run, undone=["s.b", "s.a"])
    assert run.tasks["s.undo_b"] == "failed"


def test_a_killed_settle_is_retried_and_the_owner_is_told_once(scene):
    run = scene.start("""
        kill_settle = lambda context: context["ti"].task_id == "s.settle" and die_once()
        with SagaTaskGroup("s", owner="dana", undo_args={"pre_execute": kill_settle, **RETRY}):
            add("a", 1, post_execute=fail)
    """)
    assert_rolled_back(scene, run, undone=["s.a"])
    assert run.task("s.settle")["try_number"] == 2


def test_the_dags_callback_settles_at_dagrun_timeout(scene):
    run = scene.start(BETWEEN_STEPS, "dagrun_timeout=timedelta(hours=1), on_failure_callback=EscalateWithUndo()")
    scene.reaches("b")
    run.age("1 hour")
    eventually(lambda: scene.mails, "the owner to be told")
    scene.open("b")
    assert_rolled_back(scene, run, undone=["s.a"])
    assert run.tasks["s.settle"] == "skipped"


def test_an_undo_that_meets_another_writer_goes_to_a_person_and_can_be_cleared(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana"):
            add("a", 1, post_execute=lambda *_: (gate("a")(), fail()))
    """)
    scene.reaches("a")
    scene.warehouse.run("UPDATE raw.orders SET amount = 99 WHERE id = 1")
    scene.open("a")
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["undo_incomplete"], ORIGINAL | {1: 99})
    assert (run.tasks["s.undo_a"], len(scene.mails)) == ("failed", 1)
    scene.warehouse.run("UPDATE raw.orders SET amount = 11 WHERE id = 1")
    run.clear("s.undo_a")
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["rolled_back"], ORIGINAL)
