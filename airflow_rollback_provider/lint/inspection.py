"""One DAG under the rules: what they share, and what they have found."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from airflow_rollback_provider.lint.dialects import dialect_of
from airflow_rollback_provider.lint.findings import ERROR, WARNING, Finding, Place, Rule, Unchecked
from airflow_rollback_provider.lint.job import Job
from airflow_rollback_provider.lint.places import Places
from airflow_rollback_provider.lint.reading import Reading, read
from airflow_rollback_provider.lint.samples import Sample
from airflow_rollback_provider.lint.works import Text, Work, arguments, rendered
from airflow_rollback_provider.operators.membership import is_step, sagas_in
from airflow_rollback_provider.sql.masking import mask


class Inspection:
    def __init__(self, dag: Any, places: Places, job: Job) -> None:
        self.dag, self.places, self.job = dag, places, job
        self.date = datetime.fromisoformat(job.date)
        self.sagas = sagas_in(dag)
        self.remediations = [group for group in dag.task_group_dict.values() if getattr(group, "is_remediation", False)]
        self.findings: list[Finding] = []
        self.unchecked: list[Unchecked] = []
        self._readings: dict[int, Reading] = {}

    @cached_property
    def works(self) -> dict[Any, list[Work]]:
        """By task, and by group for a group's checks. The tasks that a saga generates have none."""
        generated = {task_id for saga in self.sagas for task_id in saga.wiring.generated}
        works: dict[Any, list[Work]] = {}
        for task in self.dag.tasks:
            if task.task_id not in generated:
                works[task.task_id] = [self._work(task, given) for given in arguments(task)]
        for group in [*(each for saga in self.sagas for each in (saga, *saga.joined)), *self.remediations]:
            conn_ids = (work.given["conn_id"] for task in group if is_step(task) for work in works[task.task_id])
            checks = {"checks": group.checks, "pre_checks": getattr(group, "pre_checks", ())}
            works[group.group_id] = [self._work(group.begin, {"conn_id": next(filter(None, conn_ids), None), **checks})]
        return works

    def all_works(self) -> list[tuple[Any, Work]]:
        """Each with its task or group."""
        nodes = self.dag.task_dict | self.dag.task_group_dict
        return [(nodes[name], work) for name, works in self.works.items() for work in works]

    def dialect(self, work: Work, conn_id: Any = None) -> str | None:
        return dialect_of(conn_id or work.values.get("conn_id"), None if conn_id else work.task, self.job.dialects)

    def reading(self, work: Work) -> Reading:
        if id(work) not in self._readings:
            self._readings[id(work)] = read(work, self.dialect(work))
        return self._readings[id(work)]

    def report(
        self,
        rule: Rule,
        node: Any,
        message: str,
        fix: str,
        at: Text | str | Sequence[Place] = (),
        *,
        warning: bool = False,
        shared: bool = False,
        line: int | None = None,
    ) -> None:
        """`at` is the argument at fault, or its SQL. The line in that is by default the one that `message` names."""
        named = re.search(r"\bline (\d+), column", message)
        line = line or (int(named[1]) if named else 1)
        if isinstance(at, Text) and at.file:
            places = [Place(at.file, line), *self.places.of(node, at.argument)]
        elif isinstance(at, Text):
            places = self.places.of(node, at.argument, line)
        else:
            places = self.places.of(node, at) if isinstance(at, str) else [*at, *self.places.of(node)]
        first, severity, task_id = places[0], WARNING if warning else ERROR, getattr(node, "task_id", None)
        self.findings.append(
            Finding(
                rule, severity, first.file, first.line, mask(message), fix, self.dag.dag_id, task_id, (*places,), shared
            )
        )

    def pass_over(self, node: Any, reason: str) -> None:
        place = self.places.of(node)[0]
        self.unchecked.append(
            Unchecked(place.file, place.line, self.dag.dag_id, getattr(node, "task_id", None), reason)
        )

    def _work(self, task: Any, given: Mapping[str, Any]) -> Work:
        if "sql" in given and "configuration" not in given:
            given = {**given, "sql": self.places.sql_as_written(task, given["sql"])}
        work = rendered(task, given, Sample(task, self.date, mapped=given.get("params")))
        self.places.files |= dict.fromkeys(text.file for text in work.texts if text.file)
        return work
