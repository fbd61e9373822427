"""Reads the values of flags."""

from __future__ import annotations

import math
import re
from argparse import ArgumentTypeError
from contextlib import suppress
from datetime import UTC, date, datetime, time

LARGEST = 10**15
LONGEST_WAIT = 2_000_000  # Postgres keeps a timeout as 32 bits of milliseconds

_NAME = r'(?:"(?:[^"]|"")*+"|[^,"])++'


def filled(text: str) -> str:
    """An empty value is usually an unset shell variable, and must not fall back on a default."""
    if not text.strip():
        raise ArgumentTypeError("it is empty")
    return text


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,16}", text.strip()) or int(text) > LARGEST:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 0 to {LARGEST:,}")
    return int(text)


def positive(text: str) -> int:
    if not (number := count(text)):
        raise ArgumentTypeError("it must be 1 or more")
    return number


def amount(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number <= LONGEST_WAIT:
        raise ArgumentTypeError(f"{text!r} is not a number from 0 to {LONGEST_WAIT:,}")
    return number


def first_moment(text: str) -> datetime:
    return _moment(text, time.min)


def last_moment(text: str) -> datetime:
    """A date stands for the whole of its day."""
    return _moment(text, time.max)


def _moment(text: str, time_of_day: time) -> datetime:
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time_of_day, UTC)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a date, such as 2024-03-01 or 2024-03-01T06:00+01:00") from None


def names(text: str) -> list[str]:
    found = [name.strip() for name in re.findall(_NAME, text)]
    if not re.fullmatch(f"{_NAME}(?:,{_NAME})*", text) or not all(found):
        raise ArgumentTypeError(f'{text!r} is not a list of columns, such as a,b or a,"odd,name"')
    return found


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise ArgumentTypeError("write it as NAME=VALUE")
    return name.strip(), value
