"""Whether anything that follows a saga can run without its commit."""

from __future__ import annotations

from graphlib import TopologicalSorter
from typing import Any

from airflow_rollback_provider.lint.findings import Rule
from airflow_rollback_provider.lint.inspection import Inspection

_NEED_EVERY_ONE = {"all_success", "none_failed", "none_failed_min_one_success"}
_FOR_A_FAILURE = {"one_failed", "all_failed", "all_skipped"}


def edges(seen: Inspection) -> None:
    """A saga makes what follows one of the user's tasks follow `commit` too. It cannot do so for its own tasks."""
    for saga in (each for each in seen.sagas if not each.remediation):
        inside, after = {task.task_id for task in saga}, _waiting_for(saga.commit)
        for task in (each for each in saga if each is not saga.settle):
            for later in task.downstream_list:
                if later.task_id not in inside | after and not later.is_teardown:
                    message = (
                        f"{later.task_id} follows {task.task_id}, and does not wait for {saga.group_id} to commit."
                    )
                    fix = f"Draw the edge from the whole saga: saga >> {later.task_id}."
                    seen.report(Rule.EDGE_BYPASSES_COMMIT, later, message, fix, seen.places.of_edge(task, later))


def _waiting_for(commit: Any) -> set[str]:
    """Not through a teardown, which runs whatever became of the saga."""
    found: set[str] = set()
    queue = list(commit.downstream_list)
    while queue:
        if (task := queue.pop()).task_id not in found and not task.is_teardown:
            found.add(task.task_id)
            queue += task.downstream_list
    return found


def trigger_rules(seen: Inspection) -> None:
    """Supposes that the saga has not committed, and follows which tasks that keeps from running."""
    ours = {task_id for saga in seen.sagas for task_id in saga.wiring.generated}
    ours |= {task.task_id for group in seen.remediations for task in group}
    order = list(TopologicalSorter({task.task_id: task.upstream_task_ids for task in seen.dag.tasks}).static_order())
    gates = [(saga, {saga.commit.task_id, saga.settle.task_id}) for saga in seen.sagas if not saga.remediation]
    for group, stopped in [*gates, *((group, {group.settle.task_id}) for group in seen.remediations)]:
        teardowns: set[str] = set()
        for task in map(seen.dag.get_task, order):
            rule = _rule(task)
            if (stopped | teardowns).isdisjoint(task.upstream_task_ids) or rule in _FOR_A_FAILURE:
                continue
            if task.is_teardown:
                teardowns |= {task.task_id} - ours
            elif stopped.isdisjoint(task.upstream_task_ids):
                _past_a_teardown(seen, group, task, seen.dag.get_task(min(teardowns & task.upstream_task_ids)))
            elif rule in _NEED_EVERY_ONE or (rule == "one_success" and task.upstream_task_ids <= stopped):
                stopped.add(task.task_id)
            else:
                for each in (each for each in _sources_of_rule(seen, task) if each.task_id not in ours):
                    harm = f"{each.task_id} can run though {group.group_id} has not committed"
                    message = f"With the trigger rule {rule}, {harm}."
                    fix = "Use all_success or none_failed. For a task that cleans up, use .as_teardown()."
                    seen.report(Rule.RULE_BYPASSES_COMMIT, each, message, fix, "trigger_rule")


def _sources_of_rule(seen: Inspection, task: Any) -> list[Any]:
    """A saga's `begin` takes the trigger rule of its first tasks."""
    first = [each for saga in seen.sagas if saga.begin is task for each in saga.approve.downstream_list]
    return [each for each in first if _rule(each) == _rule(task)] or [task]


def _past_a_teardown(seen: Inspection, group: Any, task: Any, teardown: Any) -> None:
    message = (
        f"{task.task_id} follows the teardown {teardown.task_id}, which runs though {group.group_id} has not committed."
    )
    fix = f"Make it wait for the saga too: saga >> {task.task_id}."
    seen.report(Rule.EDGE_BYPASSES_COMMIT, task, message, fix, seen.places.of_edge(teardown, task))


def _rule(task: Any) -> str:
    return str(getattr(task.trigger_rule, "value", task.trigger_rule))
