"""Refuses a step whose dates would select nothing, so that it does not pass as an empty success."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

import jinja2

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.operators.template_files import reading_any_encoding

_INTERVAL = {"data_interval_start", "data_interval_end"}
DATE_NAMES = {"ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz", "logical_date", *_INTERVAL}
_EXPRESSION = re.compile(r"\{[{%](.*?)[%}]\}", re.S)
_STRING = re.compile(r"""'[^']*'|"[^"]*\"""")
_NAME = re.compile(rf"(?:(?<![\w.])|(?<=dag_run\.))(?<!\|)(?<!\| )({'|'.join(sorted(DATE_NAMES))})\b(?!\s*=[^=])")
_INCLUDE = re.compile(r"""\{%[-+]?\s*include\s+["']([^"']+)""")
_HAS_FALLBACK = re.compile(r"\b(if|or|default|defined|set|for)\b")


def require_dates(task: Any, context: Mapping[str, Any], templates: Iterable[Any]) -> None:
    """`templates` are not rendered yet."""
    texts = list(_texts(list(templates)))
    texts += _included(task, texts)
    expressions = [_STRING.sub("", found) for text in texts for found in _EXPRESSION.findall(text)]
    used = _asked_by_function(task).union(*map(_NAME.findall, expressions))
    if not context.get("logical_date"):
        # A template that has a fallback, or sets names of its own, is left to Jinja.
        needed = _asked_by_function(task) if any(map(_HAS_FALLBACK.search, expressions)) else used
        if needed := needed - {name for name in DATE_NAMES if context.get(name)}:
            raise no_logical_date(f"{min(needed)} in task {task.task_id}")
    start = context.get("data_interval_start")
    if used >= _INTERVAL and start and start == context.get("data_interval_end"):
        raise RollbackError(
            Code.BAD_ARGUMENT,
            f"The data interval of this run is empty: it starts and ends at {start}. Task {task.task_id} uses both "
            "ends, and would select nothing.",
            'Give the DAG schedule=CronDataIntervalTimetable("@daily", "UTC"), or select by {{ ds }}.',
        )


def no_logical_date(needed_for: str) -> RollbackError:
    return RollbackError(
        Code.BAD_ARGUMENT,
        f"This run has no logical date, which is needed for {needed_for}.",
        "Trigger the run with a logical date, or take the date from a DAG param.",
    )


def _asked_by_function(task: Any) -> set[str]:
    """The dates that Airflow would pass to a Python task."""
    with suppress(AttributeError, TypeError, ValueError):
        signature = inspect.signature(task.python_callable)
        given = [*list(signature.parameters)[: len(task.op_args)], *task.op_kwargs]
        return DATE_NAMES.intersection(signature.parameters).difference(given)
    return set()


def _included(task: Any, texts: list[str]) -> list[str]:
    """The text of each file that a template includes by a constant name, at any depth."""
    found: dict[str, str] = {}
    queue = list(texts)
    while queue:
        for name in set(_INCLUDE.findall(queue.pop())) - found.keys():
            environment = reading_any_encoding(task.get_template_env())
            with suppress(jinja2.TemplateNotFound, RollbackError, UnicodeError):  # rendering reports it
                found[name] = environment.loader.get_source(environment, name)[0] if environment.loader else ""
                queue.append(found[name])
    return list(found.values())


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _texts(getattr(value, "__dict__", {}))
