"""Dataclasses to plain JSON data and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def dump(value: Any) -> Any:
    """Plain JSON data. What JSON has no form for becomes its text."""
    if is_dataclass(value):
        return {field.name: dump(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return {str(key): dump(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [dump(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int | float) else None if callable(value) else str(value)


def load(kind: type[T], data: Any) -> T:
    """The reverse of `dump`. A field that the data lacks takes its default."""
    return cast("T", _load(kind, data))


def _load(kind: Any, data: Any) -> Any:
    return None if data is None else _loader(kind)(data)


@cache
def _loader(kind: Any) -> Callable[[Any], Any]:
    """Every read of a saga loads all its plans, so a type is inspected only once."""
    if get_origin(kind) is UnionType:
        return _loader(next(arg for arg in get_args(kind) if arg is not NoneType))
    if get_origin(kind) is tuple:
        each = get_args(kind)[0]
        return lambda data: tuple(_load(each, item) for item in data)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return lambda data: kind(**{name: _load(hints[name], item) for name, item in data.items() if name in hints})
    return lambda data: data
