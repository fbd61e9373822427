"""The context of a made-up run, in which templates are rendered. What only a real run knows has a stand-in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

import pendulum
from airflow.sdk import Context
from airflow.sdk.execution_time import macros

MARK = "rollback_unknown"
"""How a stand-in is rendered: a word that can be a name, or stand inside quotes."""


class Unknown:
    """Whatever is asked of it is unknown too, apart from `known`. `asked` hears of each use."""

    def __init__(self, asked: list[str], source: str, known: Mapping[str, Any] | None = None) -> None:
        self._asked, self._source, self._known = asked, source, known or {}

    def _more(self, *args: Any, **kwargs: Any) -> Unknown:
        self._asked.append(self._source)
        return Unknown(self._asked, self._source)

    __call__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __floordiv__ = _more

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("_", "jinja_")) or name in {"unsafe_callable", "alters_data", "resolve"}:
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: Any) -> Any:
        return self._known[name] if isinstance(name, str) and name in self._known else self._more()

    def __iter__(self) -> Iterator[Unknown]:
        yield self._more()

    def __repr__(self) -> str:
        self._more()
        return MARK


class _Params(dict[str, Any]):
    """Notes which are read. With `others`, it may hold any key."""

    def __init__(self, values: Mapping[str, Any], read: set[str], others: Unknown | None = None) -> None:
        super().__init__(values)
        self._read, self._others = read, others

    def __missing__(self, name: str) -> Unknown:
        if self._others is None:
            raise KeyError(name)
        self._read.discard(name)
        return self._others()

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return super().get(name, default)

    def items(self) -> Any:
        self._read.update(self)
        return super().items()

    def values(self) -> Any:
        self._read.update(self)
        return super().values()


class _Conf(_Params):
    """A run's conf may hold any key."""

    def __init__(self, values: Mapping[str, Any], read: set[str], asked: list[str]) -> None:
        super().__init__(values, read)
        self._asked = asked

    def __missing__(self, name: str) -> Unknown:
        return Unknown(self._asked, f"dag_run.conf[{name!r}]")

    def __bool__(self) -> bool:
        return True


def params_of(task: Any) -> dict[str, Any]:
    """Airflow's `Param`s, the task's over the DAG's."""
    return {name: holder.get_param(name) for holder in (task.dag.params, task.params) for name in holder or ()}


class Sample:
    """
    :param conf: what the run was triggered with.
    :param mapped: the params that a mapped task is expanded with, or a stand-in for them.
    :ivar asked: the sources of the stand-ins that were used.
    :ivar read: the names that were looked up in `params` or in `dag_run.conf`.
    """

    def __init__(self, task: Any, date: datetime, conf: Mapping[str, Any] | None = None, mapped: Any = None) -> None:
        self.asked: list[str] = []
        self.read: set[str] = set()
        start = pendulum.instance(date)
        end, run_id = start + timedelta(days=1), f"scheduled__{start.isoformat()}"
        values = {name: self._default(name, param) for name, param in params_of(task).items()}
        values |= {**(conf or {}), **(mapped if isinstance(mapped, Mapping) else {})}
        run = {"logical_date": start, "data_interval_start": start, "data_interval_end": end, "run_id": run_id}
        ids = {"dag_id": task.dag_id, "task_id": task.task_id, "run_id": run_id}
        ti = Unknown(self.asked, "an earlier task's result", ids | {"try_number": 1, "map_index": -1})
        others = None if isinstance(mapped, Mapping | None) else ti
        given = _Conf(conf or {}, self.read, self.asked)
        self.context: Any = {
            **{name: Unknown(self.asked, name) for name in Context.__annotations__},
            **run,
            "dag": task.dag,
            "task": task,
            "ti": ti,
            "task_instance": ti,
            "var": Unknown(self.asked, "a variable"),
            "conn": Unknown(self.asked, "a connection"),
            "macros": Unknown(self.asked, "a plugin's macro", vars(macros)),
            "params": _Params(values, self.read, others),
            "dag_run": Unknown(self.asked, "dag_run", ids | run | {"run_after": end, "conf": given}),
            "ds": start.strftime("%Y-%m-%d"),
            "ds_nodash": start.strftime("%Y%m%d"),
            "ts": start.isoformat(),
            "ts_nodash": start.strftime("%Y%m%dT%H%M%S"),
            "ts_nodash_with_tz": start.isoformat().replace("-", "").replace(":", ""),
        }

    def _default(self, name: str, param: Any) -> Any:
        """One with no default, or an empty one, is there to be filled in."""
        value = param.resolve(suppress_exception=True)
        return Unknown(self.asked, f"the param {name}") if value in (None, "", [], {}) else value
