"""A step that commits one range of keys at a time."""

from __future__ import annotations

from tests.airflow_front.warehouse import ORIGINAL
from tests.scheduler.judging import CLEAN

IN_BATCHES = """
    with SagaTaskGroup("s", owner="dana"):
        SqlChangeOperator(
            task_id="fix",
            conn_id=warehouse(),
            sql="UPDATE raw.orders SET amount = amount + 1",
            batch=Batch("id", 2, pause=0.1),
            {more}
        )
"""


def killed_in_its_third_batch(scene, more: str = ""):
    with scene.locking(5):
        run = scene.start(IN_BATCHES.format(more=more))
        scene.blocks()
        assert scene.amounts() == ORIGINAL | {1: 11, 2: 21, 3: 31, 4: 41}
        run.kill("s.fix")
    return run


def test_a_retry_resumes_the_batches_and_the_whole_can_be_undone(scene):
    run = killed_in_its_third_batch(scene, "**RETRY")
    assert (run.ends(), scene.states, run.task("s.fix")["try_number"]) == ("success", ["committed"], 2)
    assert scene.amounts() == {order: amount + 1 for order, amount in ORIGINAL.items()}
    scene.command("airflow-rollback", "undo", scene.saga.id)
    assert (scene.states, scene.amounts()) == (["rolled_back"], ORIGINAL)


def test_without_a_retry_the_committed_batches_are_undone(scene):
    run = killed_in_its_third_batch(scene)
    assert (run.ends(), scene.states, scene.amounts(), scene.told) == ("failed", ["rolled_back"], ORIGINAL, [CLEAN])
