"""CeleryExecutor with Redis, and workers that share a Postgres ledger but no folder."""

from __future__ import annotations

import shutil

from tests.airflow_front.warehouse import ORIGINAL
from tests.scheduler.judging import assert_rolled_back
from tests.scheduler.workers import start_worker

GENERATED = {"s.begin", "s.approve", "s.undo_b", "s.undo_a", "s.settle"}


def split_saga(scene, last: str = "") -> str:
    """The steps run on the worker `east`, and all that the group adds on `west`."""
    body = f"""
        with SagaTaskGroup("s", owner="dana", undo_args=on("west") | {{"retries": 0}}):
            add("a", 1, **on("east")) >> add("b", 2, **on("east"), {last})
    """
    return scene.write(body, settings=False)


def test_a_step_on_one_worker_is_undone_on_the_other(scene):
    dag_id = split_saga(scene, "post_execute=fail")
    east, west = start_worker(scene, "east"), start_worker(scene, "west")
    assert_rolled_back(scene, scene.trigger(dag_id), undone=["s.b", "s.a"])
    assert (east.ran, west.ran) == ({"s.a", "s.b"}, GENERATED)

    scene.mend()
    assert scene.trigger(dag_id, None).ends() == "success"
    assert (scene.states, scene.amounts()) == (["rolled_back", "committed"], ORIGINAL | {1: 11, 2: 21})


def test_a_python_step_is_undone_from_the_other_workers_copy_of_the_dag(scene):
    body = """
        with SagaTaskGroup("s", owner="dana", undo_args=on("west")) as saga:
            @saga.step(undo=lambda: note("undone", __file__), confirm=lambda: mark("undone").exists(), **on("east"))
            def call():
                pass

            call() >> add("b", 2, pre_execute=lambda _: (gate("b")(), fail()), **on("west"))
    """
    dag_id = scene.write(body, settings=False)
    east, west = start_worker(scene, "east"), start_worker(scene, "west")
    run = scene.trigger(dag_id)
    scene.reaches("b")
    east.service.kill()
    shutil.rmtree(east.home)
    scene.open("b")
    assert_rolled_back(scene, run, undone=["s.call"])
    assert scene.notes("undone") == [str(west.home / "dags" / f"{dag_id}.py")]


def test_a_worker_killed_in_mid_step_is_cleaned_up_after_by_the_other(scene):
    dag_id = split_saga(scene, "stalls=True")
    east, _ = start_worker(scene, "east"), start_worker(scene, "west")
    run = scene.trigger(dag_id)
    scene.stalls()
    east.service.kill()
    assert scene.amounts() == ORIGINAL | {1: 11}
    assert_rolled_back(scene, run, undone=["s.a"])
    assert not scene.stalled()


def test_a_worker_with_another_ledger_is_refused_before_any_change(scene):
    dag_id, other = split_saga(scene), scene.database()
    east, _ = start_worker(scene, "east", ledger_url=other), start_worker(scene, "west")
    run = scene.trigger(dag_id)
    assert (run.ends(), run.tasks["s.a"], scene.states, scene.amounts()) == ("failed", "failed", ["refused"], ORIGINAL)
    assert "same ledger" in east.log("s.a")
    assert [mail.to for mail in scene.mails] == [["dana@example.com"]]


def test_workers_with_the_default_ledger_are_refused_before_any_change(scene):
    dag_id = split_saga(scene)
    east, west = (start_worker(scene, name, ledger_url="") for name in ("east", "west"))
    run = scene.trigger(dag_id)
    assert (run.ends(), run.tasks["s.begin"], east.ran, scene.amounts()) == ("failed", "failed", set(), ORIGINAL)
    assert "Postgres" in west.log("s.begin")
