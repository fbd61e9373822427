"""What several tests ask of an ending."""

from __future__ import annotations

from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import Saga
from tests.airflow_front.warehouse import ORIGINAL
from tests.scheduler.dag_runs import Run
from tests.scheduler.scene import Scene

LIVE, CLEAN = "BAD DATA IS LIVE", "No bad data is live"


def steps_of(saga: Saga, action: Action) -> list[str]:
    return [event.arguments["step"] for event in saga.events if event.action == action]


def assert_rolled_back(scene: Scene, run: Run, undone: list[str] | set[str], *, blocks: bool = True) -> None:
    """The run failed, the table is as it was, and the owner knows. A list of `undone` steps gives their order."""
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["rolled_back"], ORIGINAL)
    assert type(undone)(steps_of(scene.saga, Action.UNDO_APPLIED)) == undone
    assert (scene.told, scene.mails[0].to) == ([CLEAN], ["dana@example.com"])
    if blocks:
        assert run.tasks.get("publish") != "success"
