"""Where in the user's files each DAG, group, task and edge was made. Airflow keeps no line, so it is watched."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, wraps
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from airflow.sdk import DAG, TaskGroup
from airflow.sdk.definitions._internal.node import DAGNode

from airflow_rollback_provider.lint.findings import Place

_PACKAGE = Path(__file__).parents[1]


class _Call(NamedTuple):
    file: str
    line: int
    span: tuple[int | None, ...]


class Places:
    """
    :ivar files: the user's files that had a part in the DAG file being loaded.
    """

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders
        self._file = ""
        self._made: dict[int, tuple[Any, list[_Call]]] = {}
        self._edges: dict[tuple[int, int], list[_Call]] = {}
        self._dags: list[Any] = []
        self._sql: dict[int, Any] = {}
        self.files: dict[str, None] = {}

    def watch(self) -> None:
        _before(DAG, "__attrs_post_init__", self._note_dag)
        _before(TaskGroup, "add", lambda group, node: self._note(node))
        _before(DAGNode, "_set_relatives", self._note_edges)
        _before(DAG, "resolve_template_files", self._note_sql)

    def begin(self, file: str) -> None:
        self._file, self._dags, self.files = file, [], {file: None}

    def is_users(self, file: str) -> bool:
        path = Path(file)
        if file == self._file or path == Path(self._file).resolve():
            return True
        inside = [path.relative_to(folder) for folder in self._folders if path.is_relative_to(folder)]
        is_installed = any("site-packages" in each.parts for each in inside)
        return bool(inside) and not is_installed and (_PACKAGE not in path.parents or "dags" in path.parts[-2:-1])

    def of(self, node: Any, argument: str | None = None, line: int = 1) -> list[Place]:
        """The call that made it, then the calls around that. `line` counts within the text of the argument."""
        calls = self._made.get(id(node), (node, []))[1]
        places = [Place(call.file, call.line) for call in calls] or [Place(self._file)]
        if calls and argument and (found := _line_of(calls[0], argument, line)):
            places.insert(0, Place(calls[0].file, found))
        code = getattr(getattr(node, "python_callable", None), "__code__", None)
        return [*places, Place(code.co_filename, code.co_firstlineno)] if code else places

    def of_edge(self, earlier: Any, later: Any) -> list[Place]:
        return [Place(call.file, call.line) for call in self._edges.get((id(earlier), id(later)), ())]

    def of_task_named(self, task_id: str | None) -> Place | None:
        """The last that was made."""
        named = [node for node, calls in self._made.values() if calls and vars(node).get("task_id") == task_id]
        return self.of(named[-1])[0] if task_id and named else None

    def of_dag_in(self, message: str) -> Place:
        """Of the file's DAG that it names, or else of its last."""
        named = [dag for dag in self._dags if dag.dag_id in re.findall(r"[\w.-]*\w", message)] or self._dags
        return self.of(named[-1])[-1] if named else Place(self._file)

    def sql_as_written(self, task: Any, now: Any) -> Any:
        """Airflow puts a file's text in the place of its name."""
        return self._sql.get(id(task), now)

    def _note(self, node: Any) -> None:
        self._made.setdefault(id(node), (node, self._calls()))

    def _note_dag(self, dag: Any) -> None:
        self._note(dag)
        self._dags.append(dag)

    def _note_edges(self, node: Any, task_or_task_list: Any, upstream: bool = False, edge_modifier: Any = None) -> None:
        others = task_or_task_list if isinstance(task_or_task_list, Sequence) else [task_or_task_list]
        calls = self._calls()
        for other in (end for each in others for end in getattr(each, "leaves" if upstream else "roots", ())):
            self._edges.setdefault((id(other), id(node)) if upstream else (id(node), id(other)), calls)

    def _note_sql(self, dag: Any) -> None:
        for task in dag.tasks:
            if not task.is_mapped and "sql" in vars(task):
                self._sql.setdefault(id(task), copy(task.sql))

    def _calls(self) -> list[_Call]:
        calls: list[_Call] = []
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_name != "process_file":
            code = frame.f_code
            if "site-packages" not in code.co_filename and self.is_users(code.co_filename):
                span = next(islice(code.co_positions(), frame.f_lasti // 2, None))
                calls.append(_Call(code.co_filename, frame.f_lineno or 1, span))
                self.files[code.co_filename] = None
            frame = frame.f_back
        return calls


def _before(kind: type, name: str, note: Callable[..., None]) -> None:
    method = getattr(kind, name)

    @wraps(method)
    def noting(*args: Any, **kwargs: Any) -> Any:
        note(*args, **kwargs)
        return method(*args, **kwargs)

    setattr(kind, name, noting)


def _line_of(call: _Call, argument: str, line: int) -> int | None:
    for keyword in _keywords(call.file).get((call.span[1], call.span[3]), ()):
        if keyword.arg == argument:
            value = keyword.value
            is_text = isinstance(value, ast.Constant | ast.JoinedStr)
            return min(value.lineno + (line - 1) * is_text, value.end_lineno or value.lineno)
    return None


@cache
def _keywords(file: str) -> dict[tuple[int | None, int | None], list[ast.keyword]]:
    """Of each call, by where it ends."""
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return {}
    return {
        (node.end_lineno, node.end_col_offset): node.keywords for node in ast.walk(tree) if isinstance(node, ast.Call)
    }
