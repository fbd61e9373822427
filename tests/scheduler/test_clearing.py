"""Clearing any task of a saga that has ended."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.events import Action
from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL
from tests.scheduler.judging import LIVE, assert_rolled_back, steps_of

BOTH = ORIGINAL | {1: 11, 2: 21}
BREAKS_AT_B = """
    with SagaTaskGroup("s", owner="dana") as saga:
        add("a", 1) >> add("b", 2, pre_execute=fail)
    saga >> publish()
"""


def rolled_back_and_mended(scene):
    run = scene.start(BREAKS_AT_B)
    assert_rolled_back(scene, run, undone=["s.a"])
    scene.mend()
    return run


@pytest.mark.parametrize("task_id", ["s.begin", "s.a"])
def test_a_rolled_back_saga_cleared_from_its_start_captures_afresh(scene, task_id):
    run = rolled_back_and_mended(scene)
    scene.warehouse.run("UPDATE raw.orders SET amount = 100 WHERE id = 1")
    run.clear(task_id)
    assert (run.ends(), scene.states, scene.amounts()) == ("success", ["rolled_back", "committed"], BOTH | {1: 101})
    scene.command("airflow-rollback", "undo", scene.sagas[1].id)
    assert scene.amounts() == ORIGINAL | {1: 100}


@pytest.mark.parametrize("task_id", ["s.b", "s.commit", "s.undo_a", "s.settle"])
def test_a_rolled_back_saga_cleared_later_on_is_never_green(scene, task_id):
    run = rolled_back_and_mended(scene)
    run.clear(task_id)
    assert (run.ends(), scene.amounts(), run.tasks["publish"]) == ("failed", ORIGINAL, "upstream_failed")
    assert set(scene.states) <= {"rolled_back", "refused"}


def test_marking_the_failed_step_of_a_rolled_back_saga_does_not_make_it_green(scene):
    run = rolled_back_and_mended(scene)
    run.mark_task("s.b", "success")
    run.clear("s.commit")
    assert (run.ends(), scene.amounts(), run.tasks["publish"]) == ("failed", ORIGINAL, "upstream_failed")


def test_a_committed_saga_is_left_as_it_is_by_a_clear_of_any_one_task(scene):
    scene.mend()
    run = scene.start(BREAKS_AT_B)
    assert run.ends() == "success"
    for task_id in ["s.begin", "s.approve", "s.commit", "s.undo_a", "s.settle", "s.b"]:
        run.clear(task_id, downstream=False)
        run.ends()
        assert (task_id, scene.states, scene.amounts()) == (task_id, ["committed"], BOTH)
    assert run.tasks["s.b"] == "failed"


def test_a_committed_step_cleared_with_downstream_runs_in_a_new_saga(scene):
    scene.mend()
    run = scene.start(BREAKS_AT_B)
    assert run.ends() == "success"
    run.clear("s.b")
    assert (run.ends(), scene.states, scene.amounts()) == ("success", ["committed"] * 2, BOTH | {2: 22})


@pytest.mark.parametrize("only_failed", [False, True])
def test_clearing_the_failed_task_of_a_held_saga_resumes_it(scene, only_failed):
    run = scene.start(BREAKS_AT_B.replace('owner="dana"', 'owner="dana", on_failure="escalate"'))
    assert (run.ends(), scene.states, scene.amounts(), scene.told) == ("failed", ["held"], ORIGINAL | {1: 11}, [LIVE])
    scene.mend()
    run.clear("s.b", only_failed=only_failed)
    assert (run.ends(), run.tasks["publish"]) == ("success", "success")
    assert (scene.states, scene.amounts()) == (["committed"], BOTH)
    assert (steps_of(scene.saga, Action.STEP_APPLIED), run.task("s.a")["try_number"]) == (["s.a", "s.b"], 1)


def test_a_saga_held_by_its_check_commits_once_the_rows_are_mended(scene):
    run = scene.start(
        """
        with SagaTaskGroup("s", owner="dana"):
            add("a", 1) >> reload(checks=[NO_NULLS])
        """,
        day=BAD_DAY,
    )
    assert (run.ends(), scene.states) == ("failed", ["held"])
    scene.warehouse.run("UPDATE raw.orders SET amount = 0 WHERE amount IS NULL")
    mended = scene.amounts()
    run.clear("s.reload")
    assert (run.ends(), scene.states, scene.amounts(), mended[1]) == ("success", ["committed"], mended, 11)


def test_clearing_the_failed_step_of_a_kept_saga_lets_downstream_run_and_not_the_step(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana") as saga:
            add("a", 1, checks=[SqlCheck("SELECT * FROM raw.orders WHERE amount = 11")])
        saga >> publish()
    """)
    assert (run.ends(), scene.states) == ("failed", ["held"])
    scene.command("airflow-rollback", "keep", scene.saga.id, "--reason", "the check is wrong")
    run.clear("s.a")
    assert (run.ends(), run.tasks["publish"]) == ("success", "success")
    assert (scene.states, scene.amounts()) == (["kept"], ORIGINAL | {1: 11})
