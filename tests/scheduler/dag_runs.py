"""A DAG run, driven through the REST API as the UI would."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from tests.scheduler.cluster import Cluster
from tests.scheduler.waiting import eventually

BUSY = "('scheduled', 'queued', 'running', 'restarting', 'deferred', 'up_for_retry')"


@dataclass(frozen=True)
class Run:
    cluster: Cluster
    dag_id: str
    run_id: str

    @property
    def path(self) -> str:
        return f"dags/{self.dag_id}/dagRuns/{quote(self.run_id)}"

    @property
    def state(self) -> str:
        return self.cluster.api("GET", self.path)["state"]

    @property
    def tasks(self) -> dict[str, str]:
        found = self.cluster.api("GET", f"{self.path}/taskInstances?limit=100")["task_instances"]
        return {ti["task_id"] + f"[{ti['map_index']}]" * (ti["map_index"] >= 0): ti["state"] for ti in found}

    def task(self, task_id: str) -> dict[str, Any]:
        return self.cluster.api("GET", f"{self.path}/taskInstances/{task_id}")

    def xcom(self, task_id: str) -> Any:
        return self.cluster.api("GET", f"{self.path}/taskInstances/{task_id}/xcomEntries/return_value")["value"]

    def ends(self) -> str:
        """Its state, once it has one and none of its tasks is left to run."""
        ended = f"""SELECT FROM dag_run run WHERE (dag_id, run_id) = (%s, %s) AND state IN ('success', 'failed')
            AND NOT EXISTS (
                SELECT FROM task_instance WHERE (dag_id, run_id) = (run.dag_id, run.run_id) AND state IN {BUSY})"""
        eventually(lambda: self.cluster.peek(ended, self.dag_id, self.run_id), f"the end of {self.path}")
        return self.state

    def reaches(self, task_id: str, state: str) -> None:
        reached = "SELECT FROM task_instance WHERE (dag_id, run_id, task_id, state) = (%s, %s, %s, %s)"
        eventually(lambda: self.cluster.peek(reached, self.dag_id, self.run_id, task_id, state), f"{task_id} {state}")

    def defers(self, task_id: str, state: str = "deferred") -> None:
        """Airflow fails a task that resumes before the scheduler has heard the executor's report of its first part."""
        self.reaches(task_id, state)
        start = re.compile(rf"Worker startup parse complete .* dag_id={self.dag_id} .* task_id={re.escape(task_id)} ")
        report = f" for task instance TaskInstanceKey(dag_id='{self.dag_id}', task_id='{task_id}'"

        def heard() -> bool:
            log = self.cluster.logged("scheduler")
            return sum(log.count(f"with state {end}{report}") for end in ("success", "failed")) >= max(
                len(start.findall(log)), 1
            )

        eventually(heard, f"the executor's report of {task_id}")

    def asks(self, task_id: str) -> dict[str, Any]:
        """The form on which the task waits for a person."""
        self.defers(task_id, "awaiting_input")
        return self.cluster.api("GET", f"{self.path}/taskInstances/{task_id}/-1/hitlDetails")

    def answer(self, task_id: str, choice: str, user: str = "dana", **typed: Any) -> None:
        """With the form's own values, but for those that are typed."""
        values = {name: field["value"] for name, field in self.asks(task_id)["params"].items()} | typed
        body = {"chosen_options": [choice], "params_input": values}
        self.cluster.api("PATCH", f"{self.path}/taskInstances/{task_id}/-1/hitlDetails", body, user)

    def clear(self, task_id: str, *, downstream: bool = True, only_failed: bool = False) -> None:
        body = {"dag_run_id": self.run_id, "task_ids": [task_id], "dry_run": False}
        options = {"include_downstream": downstream, "only_failed": only_failed}
        self.cluster.api("POST", f"dags/{self.dag_id}/clearTaskInstances", body | options)

    def mark(self, state: str) -> None:
        self.cluster.api("PATCH", self.path, {"state": state})

    def mark_task(self, task_id: str, state: str) -> None:
        self.cluster.api("PATCH", f"{self.path}/taskInstances/{task_id}", {"new_state": state})

    def delete(self) -> None:
        self.cluster.api("DELETE", self.path)

    def kill(self, task_id: str) -> None:
        """SIGKILL for the task's own process."""
        pid = self.task(task_id)["pid"]
        [process] = [process for service in self.cluster.services for process in service.family() if process.pid == pid]
        process.kill()

    def age(self, interval: str) -> None:
        """As if it had begun that much earlier. A real `dagrun_timeout` would fall anywhere on a slow machine."""
        older = """UPDATE dag_run SET start_date = start_date - %s::interval
            WHERE (dag_id, run_id) = (%s, %s) RETURNING id"""
        assert self.cluster.peek(older, interval, self.dag_id, self.run_id)
