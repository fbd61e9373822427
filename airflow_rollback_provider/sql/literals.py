"""Python values as SQL text."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql.limits import MAX_DEPTH
from airflow_rollback_provider.sql.tokens import check_dialect

_UNSENDABLE = re.compile(r"[\0\ud800-\udfff]")


def literal(value: object, dialect: str) -> str:
    check_dialect(dialect)
    return _render(value, dialect, 0)


def _render(value: object, dialect: str, depth: int) -> str:
    postgres = dialect == "postgres"
    match value:
        case None:
            return "NULL"
        case bool():
            return "TRUE" if value else "FALSE"
        case int():
            return _signed(f"{Decimal(value):f}")
        case float():
            return f"'{float.__repr__(value)}'::float8"
        case Decimal():
            return _decimal(value, postgres)
        case str():
            return _string(value, postgres)
        case bytes() | bytearray() | memoryview():
            return f"decode('{value.hex()}', 'hex')" if postgres else f"unhex('{value.hex()}')"
        case datetime():
            return f"'{datetime.isoformat(value, ' ')}'::timestamp{'' if value.utcoffset() is None else 'tz'}"
        case date():
            return f"'{date.isoformat(value)}'::date"
        case time():
            return f"'{time.isoformat(value)}'::time{'' if value.utcoffset() is None else 'tz'}"
        case timedelta():
            return _interval(value)
        case UUID():
            return f"'{value}'::uuid"
        case Mapping():
            return _string(_json(value), postgres) + ("::jsonb" if postgres else "::json")
        case list() | tuple():
            if depth >= MAX_DEPTH:
                raise RollbackError(Code.PAST_LIMIT, f"A parameter nests past {MAX_DEPTH} levels.", "Flatten it.")
            items = ", ".join([_render(item, dialect, depth + 1) for item in value])
            if isinstance(value, tuple):
                if not value:
                    raise _bad("is an empty tuple, and SQL has no empty IN list", "Pass a list, with = ANY(...).")
                return f"({items})"
            if not postgres:
                return f"[{items}]"
            if all(item is None or isinstance(item, str) for item in value):
                return _string("{" + ",".join(map(_array_item, value)) + "}", postgres)
            return f"(ARRAY[{items}])" if depth == 0 else f"ARRAY[{items}]"
    raise _bad(f"has the type {type(value).__name__}, which has no SQL form", "Convert it to text or a number.")


def _bad(what: str, fix: str) -> RollbackError:
    return RollbackError(Code.BAD_ARGUMENT, f"A parameter {what}.", fix)


def _signed(number: str) -> str:
    """Brackets keep `1-%s` from becoming a comment, and `%s::text` from casting before the sign."""
    return f"({number})" if number[0] == "-" else number


def _decimal(value: Decimal, postgres: bool) -> str:
    if not value.is_finite():
        return f"'{'NaN' if value.is_nan() else value}'::{'numeric' if postgres else 'float8'}"
    if abs(value.adjusted()) > 16_000:
        raise _bad("is a Decimal outside the range of SQL numbers", "Pass it as text.")
    text = f"{value:f}"
    if not postgres:
        text = re.sub(r"^(-?)0\.(?=\d{38})", r"\1.", text)
        if sum(map(str.isdigit, text)) > 38:
            raise _bad("is a Decimal of more than the 38 digits that DuckDB keeps", "Round it, or pass it as text.")
    return _signed(text)


def _string(value: str, postgres: bool) -> str:
    if _UNSENDABLE.search(value):
        raise _bad("holds a NUL or an undecodable character", "Remove it, or pass bytes.")
    # The methods of `str` itself: a subclass may override them, or print as something else.
    text = "".join(["'", str.replace(value, "'", "''"), "'"])
    return "E" + text.replace("\\", "\\\\") if postgres and "\\" in text else text


def _array_item(item: str | None) -> str:
    """For an untyped array, which Postgres reads as dates, UUIDs or an enum where the column needs that."""
    return "NULL" if item is None else '"' + str.replace(item, "\\", "\\\\").replace('"', '\\"') + '"'


def _interval(value: timedelta) -> str:
    months = getattr(value, "years", 0) * 12 + getattr(value, "months", 0)
    # pendulum overrides the fields, and counts its years as 365 days and its months as 30 in the base class.
    calendar = timedelta(days=getattr(value, "years", 0) * 365 + getattr(value, "months", 0) * 30)
    rest = timedelta.__sub__(value, calendar)
    if hasattr(value, "start"):  # pendulum's difference of two moments is an exact length
        months, rest = 0, timedelta.__sub__(value, timedelta())
    sign, rest = "-" if rest.days < 0 else "", abs(rest)
    head = f"{months} months " if months else ""
    # Postgres spreads a leading minus over unsigned fields under one IntervalStyle; DuckDB reads no plus sign.
    if months < 0 and not sign:
        return f"('{months} months'::interval + {_interval(rest)})"
    return f"'{head}{sign}{rest.days} days {sign}{rest.seconds}.{rest.microseconds:06} seconds'::interval"


def _json(value: Mapping[object, object]) -> str:
    def plain(item: object) -> str:
        if isinstance(item, date | time):
            return item.isoformat()
        if isinstance(item, UUID | Decimal):
            return str(item)
        raise TypeError

    try:
        return json.dumps(dict(value), ensure_ascii=False, allow_nan=False, default=plain)
    except (TypeError, ValueError, RecursionError):
        raise _bad("is a dict that cannot be written as JSON", "Keep to text, finite numbers and lists.") from None
