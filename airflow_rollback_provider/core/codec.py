"""Dataclasses to plain JSON data and back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")

_hints = cache(get_type_hints)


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
    if data is None:
        return None
    if get_origin(kind) is UnionType:
        return _load(next(arg for arg in get_args(kind) if arg is not NoneType), data)
    if get_origin(kind) is tuple:
        return tuple(_load(get_args(kind)[0], item) for item in data)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = _hints(kind)
        return kind(**{name: _load(hints[name], item) for name, item in data.items() if name in hints})
    return data
