"""What a task or a group would do, as far as its arguments tell, with its templates rendered."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any, NamedTuple

from airflow.sdk.definitions.param import DagParam

from airflow_rollback_provider.checks.expectations import Expectations
from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.lint.samples import MARK, Sample
from airflow_rollback_provider.operators.adoption import role_of
from airflow_rollback_provider.operators.membership import conn_id_of, is_a
from airflow_rollback_provider.operators.rendering import Renderer, as_tuple, names_a_file
from airflow_rollback_provider.operators.terms import slices_of

MOST_MAPPED = 20
_OWN = ("writes", "checks", "pre_checks", "parameters", "sole_writer", "accept", "accepted_by")
_BACKFILL = ("table", "where", "select", "source")
_QUOTED = re.compile(r"--.*|'[^']*'|`[^`]*`")
_BARE = re.compile(rf"(?<![a-z_])(?<![a-z_]\.){MARK}(?![a-z_.])", re.I)
_SURELY_BROKEN = re.compile(r"failed \((UndefinedError|Template\w+)")


class Text(NamedTuple):
    """`file` is the one that it was read from."""

    argument: str
    sql: str
    file: str | None = None


@dataclass
class Work:
    """
    :ivar given: the arguments as they were written.
    :ivar values: those that could be rendered.
    :ivar faults: why each of the others could not.
    :ivar unknown: what only a real run knows.
    """

    task: Any
    given: Mapping[str, Any]
    values: dict[str, Any] = field(default_factory=dict)
    texts: list[Text] = field(default_factory=list)
    faults: dict[str, RollbackError] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)
    templates: list[Any] = field(default_factory=list)

    def sql(self, argument: str) -> list[Text]:
        return [text for text in self.texts if text.argument == argument]

    @property
    def slices(self) -> tuple[Slice, ...]:
        own = (Slice(self.values["table"], self.values["where"]),) if {"table", "where"} <= self.values.keys() else ()
        return (*own, *self.values.get("writes", ()))

    @property
    def has_known_shape(self) -> bool:
        """No stand-in could be more than a value in quotes, or a part of a name."""
        texts = (_QUOTED.sub("''", text.sql) for text in self.all_sql)
        return self.given.keys() - {"params"} <= self.values.keys() and not any(map(_BARE.search, texts))

    @property
    def all_sql(self) -> Iterator[Text]:
        """With the conditions of its slices, and the SQL of its checks."""
        yield from self.texts
        yield from (Text("writes", each.where) for each in self.values.get("writes", ()) if each.where)
        for name in ("checks", "pre_checks"):
            texts = (getattr(check, part, None) for check in self.values.get(name, ()) for part in ("sql", "where"))
            yield from (Text(name, str(text)) for text in texts if text)


def arguments(task: Any) -> list[dict[str, Any]]:
    """Those that the rules read. A task that is mapped over a literal list has a set for each of its first items."""
    base = dict(getattr(task, "partial_kwargs", None) or vars(task))
    expansions = list(islice(_expansions(task), MOST_MAPPED)) or [{}]
    return [_chosen(task, {**base, **own}) | {"params": _later(own.get("params"))} for own in expansions]


def _expansions(task: Any) -> Iterator[Mapping[str, Any]]:
    given = getattr(getattr(task, "expand_input", None), "value", {})
    if isinstance(given, Mapping):
        choices = [each if isinstance(each, list | tuple) else [_later(each)] for each in given.values()]
        yield from (dict(zip(given, chosen, strict=True)) for chosen in product(*choices))
    elif isinstance(given, list) and all(isinstance(each, Mapping) for each in given):
        yield from given
    else:
        names = ("sql", *_BACKFILL, "checks", "parameters")
        yield {"params": _Later(), **{name: _Later() for name in names if task.partial_kwargs.get(name) is None}}


def _chosen(task: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    role, is_ours = role_of(task), is_a(task, {"StepOperator"})
    names = (
        (*_OWN, "undo_sql", *(_BACKFILL if is_a(task, {"BackfillOperator"}) else ())) if is_ours else ("parameters",)
    )
    found = {name: given[name] for name in names if name in given}
    if "sql" in task.template_fields and given.get("sql") is not None and not is_a(task, {"BackfillOperator"}):
        found["sql"] = given["sql"]
    if is_a(task, {"BigQueryInsertJobOperator"}) and isinstance(job := given.get("configuration"), Mapping):
        found["configuration"] = job
        if isinstance(query := job.get("query"), Mapping) and query.get("query"):
            found["sql"] = query["query"]
    found |= {name: getattr(role, name) for name in _OWN if hasattr(role, name)}
    return found | {"conn_id": getattr(role, "conn_id", None) or conn_id_of(task) or given.get("conn_id")}


class _Later:
    """Stands for an earlier task's result."""


def _later(value: Any) -> Any:
    if isinstance(value, DagParam):
        return f"{{{{ params[{value._name!r}] }}}}"
    if isinstance(value, list | tuple):
        return [_later(each) for each in value]
    if isinstance(value, dict):
        return {key: MARK if isinstance(_later(each), _Later) else _later(each) for key, each in value.items()}
    is_result = hasattr(value, "iter_references") and not isinstance(value, os.PathLike)
    return _Later() if is_result else value


def rendered(task: Any, given: Mapping[str, Any], sample: Sample) -> Work:
    work, renderer = Work(task, given), Renderer(task, sample.context)
    for name in (each for each in given if each != "params"):
        before, value = len(sample.asked), _later(given[name])
        if any(isinstance(each, _Later) for each in as_tuple(value)):
            work.unknown.append("an earlier task's result")
            continue
        try:
            _render(work, renderer, name, value)
        except RollbackError as error:
            has_code = task.dag.user_defined_macros or task.dag.user_defined_filters
            if error.code is Code.BAD_ARGUMENT and (sample.asked[before:] or has_code):
                if not _SURELY_BROKEN.search(error.message):
                    work.unknown += sample.asked[before:] or ["a macro of the DAG"]
                    continue
            elif MARK in error.message:
                work.unknown += sample.asked[before:]
                continue
            work.faults[name] = error
        if name not in {"conn_id", "source", "parameters"}:
            work.unknown += sample.asked[before:]
    work.templates = renderer.templates
    return work


def _render(work: Work, renderer: Renderer, name: str, value: Any) -> None:
    if name in {"checks", "pre_checks"}:
        work.values[name] = renderer.checks(value)
        for check in work.values[name]:
            if isinstance(check, Expectations):
                check.read_once()
    elif name == "writes":
        work.values[name] = slices_of(work.task.task_id, renderer.value(name, value))
    elif name in {"sql", "undo_sql", "select", "where"}:
        texts = [Text(name, str(renderer.value(name, each)), _file(renderer, each)) for each in as_tuple(value)]
        work.texts += texts
        work.values[name] = texts[0].sql if texts else None
    else:
        work.values[name] = value if name == "configuration" or callable(value) else renderer.value(name, value)


def _file(renderer: Renderer, value: Any) -> str | None:
    with suppress(RollbackError):
        return str(renderer.find(os.fspath(value))) if names_a_file(value) else None
    return None
