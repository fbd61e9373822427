"""Whether what someone types into a trigger form can become SQL. Each param is marked, to see where it goes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from airflow.sdk import Param

from airflow_rollback_provider.lint.findings import Rule
from airflow_rollback_provider.lint.inspection import Inspection
from airflow_rollback_provider.lint.samples import Sample, params_of
from airflow_rollback_provider.lint.works import Text, Work, rendered
from airflow_rollback_provider.operators.membership import enclosing_saga

_CANARY = "rollbackcanary"
_NOT_TEXT = {"date", "date-time", "time", "duration", "uuid"}
_MOST_CHOICES = 20
_FIX = (
    "Write :name in the SQL, and pass parameters={'name': '{{ params.name }}'}. "
    "Or give the Param an enum, a pattern, a date format or a number's type."
)


def free_text(seen: Inspection) -> None:
    for node, work in seen.all_works():
        if not any("{" in str(template) for template in work.templates):
            continue
        params = params_of(work.task)
        for name, text in dict(_leaks(seen, work, params)).items():
            param = params.get(name)
            # A value that a task sets, or a bare number, is not offered as text. Only a run's conf can make it so.
            is_offered = param is None or (name in seen.dag.params and (param.schema or _holds_text(param.value)))
            what = f"The param {name}" if param else f"dag_run.conf[{name!r}]"
            how = "takes any text" if is_offered else "has no type, so a run's conf can make it any text"
            message = (
                f"{what} {how}, and is rendered into the SQL of {getattr(node, 'task_id', None) or node.group_id}."
            )
            is_ours = enclosing_saga(work.task) or node is not work.task
            seen.report(Rule.FREE_TEXT_IN_SQL, node, message, _FIX, text, warning=not (is_offered and is_ours))


def _leaks(seen: Inspection, work: Work, params: dict[str, Any]) -> Iterator[tuple[str, Text]]:
    def render(conf: dict[str, Any]) -> tuple[set[str], Work]:
        sample = Sample(work.task, seen.date, conf, work.given.get("params"))
        return sample.read, rendered(work.task, work.given, sample)

    read, _ = render({})
    others = [{name: choice} for name in sorted(read & params.keys()) for choice in _choices(params[name])]
    for conf in [{}, *others]:
        for name in sorted(render(conf)[0] - conf.keys()):
            for value in _marked(params.get(name)):
                texts = render(conf | {name: value})[1].all_sql
                yield from ((name, text) for text in texts if _CANARY in text.sql.lower())


def _choices(param: Any) -> list[Any]:
    """The values that may take a template down another branch."""
    return [not param.value] if isinstance(param.value, bool) else list(param.schema.get("enum", ()))[:_MOST_CHOICES]


def _marked(param: Any) -> list[Any]:
    """Marked values, of each shape in which the param lets through text that could end a string or a condition."""
    if param is None:
        return [_CANARY, [_CANARY]]
    if param.schema.get("format") in _NOT_TEXT:
        return []
    usual = param.value
    start = usual if isinstance(usual, str) else ""

    def shapes(text: str) -> list[Any]:
        keys = usual if isinstance(usual, dict) else ()
        return [text, [text], *({**usual, key: text} for key in keys)]

    tried = zip(*(shapes(text) for text in (f"{start}'", "'", f"{start} OR true", f"{start[:-1]}'")), strict=True)
    return [
        marked for marked, values in zip(shapes(_CANARY), tried, strict=True) if any(_takes(param, v) for v in values)
    ]


def _takes(param: Any, value: Any) -> bool:
    try:
        Param(schema=param.schema).resolve(value)
    except Exception:
        return False
    return True


def _holds_text(value: Any) -> bool:
    return not isinstance(value, int | float)
