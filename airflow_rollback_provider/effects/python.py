"""A Python step's own functions: what they are given, and whether their code has changed."""

from __future__ import annotations

import ast
import copy
import functools
import hashlib
import inspect
import logging
import textwrap
from collections.abc import Callable, Container, Mapping
from typing import Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import Effect

log = logging.getLogger(__name__)

_Kind = inspect.Parameter
_SPREAD = (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)


def digest_of(function: Callable[..., Any]) -> str:
    """Of its own code, without comments and layout. What it calls is not followed."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    try:
        text = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, TypeError, SyntaxError):
        code = getattr(function, "__code__", None)
        constants = [value for value in code.co_consts if not inspect.iscode(value)] if code else []
        text = repr((code.co_code, code.co_names, constants)) if code else type(function).__qualname__
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def named_by(function: Callable[..., Any]) -> list[str]:
    return [one.name for one in inspect.signature(function).parameters.values() if one.kind not in _SPREAD]


def unfilled(function: Callable[..., Any], known: Container[str]) -> list[str]:
    """The parameters that need a value, and name none."""
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind not in _SPREAD and p.default is p.empty and p.name not in known]


def call(function: Callable[..., Any], values: Mapping[str, Any], *spare: Any) -> Any:
    """Give it the values that it names, or all with `**`. Parameters that name none take `spare`, in order."""
    parameters = inspect.signature(function).parameters.values()
    given = dict(zip(unfilled(function, values), spare, strict=False))
    given |= {name: values[name] for name in named_by(function) if name in values}
    ordered = [given.pop(p.name, p.default) for p in parameters if p.kind is _Kind.POSITIONAL_ONLY]
    takes_all = any(one.kind is _Kind.VAR_KEYWORD for one in parameters)
    return function(*ordered, **({**values, **given} if takes_all else given))


def call_back(role: str, function: Callable[..., Any], effect: Effect, result: Any) -> Any:
    """Run `undo` or `confirm`. An error's text may quote anything, so it goes only to the log."""
    values = copy.deepcopy({**effect.values, "result": result})
    try:
        return call(function, values, *([values["captured"]] if effect.captures else []), values["result"])
    except Exception as error:
        log.exception("The %s function failed.", role)
        raise RollbackError(
            Code.TASK_FAILED,
            f"The {role} function raised {type(error).__name__}.",
            "Read its traceback in the log, mend the cause, and undo again.",
        ) from None
