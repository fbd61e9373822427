"""Whether a row meets a condition, knowing some of its columns and none of their types. `None` is "cannot tell"."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice, product
from typing import Any, TypeAlias

from sqlglot import exp

Value: TypeAlias = Decimal | datetime | str
Row: TypeAlias = Mapping[str, Value]

_MOST_ROWS = 5_000
_OTHER = "\0another value"
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}


def holds(condition: Any, row: Row) -> bool | None:
    if condition is None:
        return True
    node = condition.unnest()
    if isinstance(node, exp.And | exp.Or):
        return _joined((holds(part, row) for part in node.flatten()), decided_by=isinstance(node, exp.Or))
    if isinstance(node, exp.Not):
        return None if (inner := holds(node.this, row)) is None else not inner
    if isinstance(node, exp.Boolean):
        return bool(node.this)
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        ends = ((exp.GTE, node.args["low"]), (exp.LTE, node.args["high"]))
        return _joined((_compare(kind, node.this, end, row) for kind, end in ends), decided_by=False)
    if isinstance(node, exp.In) and node.expressions:
        return _joined((_compare(exp.EQ, node.this, each, row) for each in node.expressions), decided_by=True)
    return _compare(type(node), node.this, node.expression, row) if type(node) in _COMPARISONS else None


def value_of(node: Any, row: Row) -> Value | None:
    node = node.unalias().unnest()
    if isinstance(node, exp.Column):
        return None if node.table else row.get(node.name.lower())
    if isinstance(node, exp.Cast) and node.this.is_string and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
        moment = value_of(node.this, row)
        if not isinstance(moment, datetime):
            return None
        return datetime.combine(moment.date(), time()) if node.to.is_type("date") else moment
    if isinstance(node, exp.Neg):
        return -inner if isinstance(inner := value_of(node.this, row), Decimal) else None
    if not isinstance(node, exp.Literal):
        return None
    with suppress(ValueError):
        if _DAY.match(node.name):
            return datetime.fromisoformat(node.name)
    # A column may ignore case and padding.
    return Decimal(node.name) if re.fullmatch(r"-?\d+(\.\d+)?", node.name) else str(node.name).strip().casefold()


def telling_rows(fence: Any, other: Any) -> Iterator[Row]:
    """Values for the columns of `fence`: each constant that the two compare them with, and its neighbours."""
    constants: dict[str, set[Value]] = {column.name.lower(): set() for column in fence.find_all(exp.Column)}
    for test in (test for tree in (fence, other) if tree for test in tree.find_all(exp.Between, exp.In, *_COMPARISONS)):
        operands = list(test.iter_expressions())
        values = {value for each in operands if (value := value_of(each, {})) is not None}
        for name in {each.unnest().name.lower() for each in operands if isinstance(each.unnest(), exp.Column)}:
            constants.get(name, set()).update(values)
    choices = {name: _around(values) for name, values in constants.items() if values}
    rows = [dict(zip(choices, values, strict=True)) for values in islice(product(*choices.values()), _MOST_ROWS + 1)]
    yield from rows if len(rows) <= _MOST_ROWS else ()


def _around(values: set[Value]) -> set[Value]:
    """Beside a whole day the column may be a date, and beside a whole number an integer. Then nothing lies between."""
    found: set[Value] = set()
    by_day = any(isinstance(value, datetime) and value.time() == time() for value in values)
    for value in values:
        if isinstance(value, datetime) and date.min < value.date() < date.max:
            moment = datetime.combine(value.date(), time(), value.tzinfo) if by_day else value
            found |= {moment + timedelta(days=days) for days in (-1, 0, 1)}
        else:
            found |= {value - 1, value, value + 1} if isinstance(value, Decimal) else {value, _OTHER}
    return found


def _compare(kind: type, left: Any, right: Any, row: Row) -> bool | None:
    one, other = value_of(left, row), value_of(right, row)
    if one is None or other is None or type(one) is not type(other):
        return None
    if isinstance(one, str) and kind not in (exp.EQ, exp.NEQ):
        return None  # their order is the collation's
    if isinstance(one, datetime) and isinstance(other, datetime) and (one.tzinfo is None) != (other.tzinfo is None):
        return None
    return _COMPARISONS[kind](one, other)


def _joined(parts: Iterable[bool | None], *, decided_by: bool) -> bool | None:
    found = set(parts)
    return decided_by if decided_by in found else None if None in found else not decided_by
