"""The undo DAG's trigger form."""

from __future__ import annotations

from airflow_rollback_provider.core.events import Action
from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL, SPOILED


def held(scene):
    run = scene.start(
        """
        with SagaTaskGroup("s", owner="dana") as saga:
            reload(checks=[NO_NULLS])
        saga >> publish()
        """,
        day=BAD_DAY,
    )
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["held"], SPOILED)
    return run


def decide(scene, **form) -> str:
    return scene.shipped("rollback_undo", "tom", saga_id=scene.sagas[0].id, **form).state


def test_a_dry_run_and_a_conflict_change_nothing_and_the_undo_names_who_asked(scene):
    held(scene)
    assert (decide(scene, dry_run=True), scene.states, scene.amounts()) == ("success", ["held"], SPOILED)
    scene.warehouse.run("UPDATE raw.orders SET amount = 99 WHERE id = 7")
    assert (decide(scene), scene.states, scene.amounts()) == ("failed", ["held"], SPOILED | {7: 99})
    assert decide(scene, on_conflict="overwrite", reason="wrong feed") == "success"
    assert (scene.states, scene.amounts()) == (["rolled_back"], ORIGINAL)
    assert [event.actor for event in scene.saga.events if event.action == Action.UNDO_APPLIED] == ["tom"]
    assert any(event.arguments.get("reason") == "wrong feed" for event in scene.saga.events)


def test_undo_and_rerun_loads_the_mended_source(scene):
    run = held(scene)
    scene.warehouse.run("UPDATE landing.orders SET amount = 1 WHERE amount IS NULL")
    assert decide(scene, action="undo_and_rerun") == "success"
    assert (run.ends(), run.tasks["publish"], scene.states) == ("success", "success", ["rolled_back", "committed"])
    assert scene.amounts() == SPOILED | {7: 1, 9: 1}


def test_keep_lets_downstream_continue_without_loading_again(scene):
    run = held(scene)
    scene.warehouse.run("UPDATE landing.orders SET amount = 1 WHERE amount IS NULL")
    assert decide(scene, action="keep_and_continue", reason="the gaps are real") == "success"
    assert (run.ends(), run.tasks["publish"], scene.states, scene.amounts()) == (
        "success",
        "success",
        ["kept"],
        SPOILED,
    )
    assert [event.actor for event in scene.saga.events if event.action == Action.SAGA_KEPT] == ["tom"]
