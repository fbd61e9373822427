"""Celery workers, each with a home of its own, as on separate machines."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.scheduler.cluster import Service, running, variables
from tests.scheduler.scene import Scene


@dataclass(frozen=True)
class Worker:
    home: Path
    service: Service

    @property
    def ran(self) -> set[str]:
        """The tasks that left a log here."""
        return {folder.name.removeprefix("task_id=") for folder in self.home.glob("logs/*/*/task_id=*")}

    def log(self, task_id: str) -> str:
        return "".join(path.read_text() for path in self.home.glob(f"logs/*/*/task_id={task_id}/*.log"))


def start_worker(scene: Scene, name: str, **settings: str) -> Worker:
    """It takes the tasks that are `on(name)`. It has a copy of the scene's DAGs, but no way into Airflow's database."""
    home = scene.folder / name
    (home / "dags").mkdir(parents=True)
    for path in (scene.cluster.home / "dags").glob(f"{scene.name}*.py"):
        shutil.copy(path, home / "dags")
    environment = scene.cluster.environment | {"AIRFLOW_HOME": str(home)}
    environment |= variables({"core": {"executor": "CeleryExecutor"}, "rollback": scene.settings | settings})
    del environment["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"]
    options = ["--concurrency", "2", "--skip-serve-logs", "--without-mingle", "--without-gossip"]
    queue = f"{scene.name}_{name}"
    service = running(environment, "celery", "worker", "--queues", queue, "--celery-hostname", queue, *options)
    return Worker(home, scene.stack.enter_context(service))
