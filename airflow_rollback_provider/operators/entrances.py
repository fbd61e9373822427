"""When a saga begins: whenever one of its first tasks would have run outside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from airflow_rollback_provider.operators.membership import bad_dag

_PLAIN = "all_success"
_BEARS_SKIPS = ("none_failed", "none_failed_min_one_success")
# `approve` precedes a first task too, and always succeeds.
_UNMEETABLE = ("all_failed", "all_skipped")


class Entrance(NamedTuple):
    """What one of the first tasks waits for outside the group."""

    after: frozenset[str]
    rule: str


def entrances(members: Sequence[Any], inside: set[str], before_group: set[str]) -> set[Entrance]:
    ids = {task.task_id for task in members}
    found = set()
    for task in members:
        if ids.isdisjoint(task.upstream_task_ids):
            after = frozenset(task.upstream_task_ids - inside | before_group)
            found.add(Entrance(after, getattr(task.trigger_rule, "value", task.trigger_rule) if after else _PLAIN))
    return found or {Entrance(frozenset(before_group), _PLAIN)}


def rule_of_begin(group_id: str, ways: set[Entrance], upstream: set[str]) -> str | None:
    """`None` if no one rule will do, and `begin` must look at its upstream tasks itself."""
    rules = {way.rule for way in ways}
    if ways == {Entrance(frozenset(upstream), min(rules))} and rules.isdisjoint(_UNMEETABLE):
        return min(rules)
    if rules == {_PLAIN} or (len(ways) == 1 and rules <= {*_BEARS_SKIPS}):
        return None
    raise bad_dag(
        f"The first tasks of the saga {group_id} have trigger rules ({', '.join(sorted(rules))}) that its begin "
        "task cannot follow.",
        "Put an EmptyOperator with that rule before the group, and leave the rule out inside it.",
    )


def is_entered(ways: set[Entrance], states: Mapping[str, Sequence[str | None]]) -> bool:
    """`states` are those of each upstream task's instances, none of which has failed."""

    def opens(way: Entrance) -> bool:
        seen = [state for task_id in way.after for state in states.get(task_id, ())]
        return "skipped" not in seen if way.rule == _PLAIN else way.rule == "none_failed" or "success" in seen

    return any(map(opens, ways))
