"""Reads a policy from TOML. Whatever it does not understand is an error, since a slip could loosen a rule."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.policy import Consequence, Level, Person, Policy, Rules
from airflow_rollback_provider.core.slips import slip_at

LONGEST_TEXT = 1 << 20
LONGEST_WAIT_MINUTES = 60 * 24 * 90

_ADDRESS = re.compile(r"[\w.+'-]+@[\w.-]+")
_CONN_ID = re.compile(r"[\w.-]+")


class _Fault(Exception):
    pass


@lru_cache(maxsize=4)
def parse_policy(text: str, where: str = "The policy") -> Policy:
    try:
        if len(text) > LONGEST_TEXT:
            raise _Fault(f"it is longer than the limit of {LONGEST_TEXT:,} characters")
        top = _table("the file", _toml(text), ("defaults", "domains", "people"))
        defaults = _values("[defaults]", top.get("defaults", {}), _RULES)
        domains = {
            name: _rules(name, defaults | _values(f"[domains.{name}]", given, _RULES))
            for name, given in _table("[domains]", top.get("domains", {})).items()
        }
        people = {
            name: Person(**_values(f"[people.{name}]", given, _PERSON))
            for name, given in _table("[people]", top.get("people", {})).items()
        }
        if not domains:
            raise _Fault("it has no [domains.NAME] table")
    except (_Fault, ValueError, RecursionError) as fault:
        raise unreadable(f"{where} cannot be used: {fault}.") from None
    return Policy(text, domains, people)


def unreadable(message: str) -> RollbackError:
    return RollbackError(
        Code.BAD_POLICY, message, "Mend it, and check it with `airflow-rollback policy`. Until then only undos run."
    )


def _toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+), column (\d+)", str(error))
        raise _Fault(f"{error}{slip_at(text, int(place[1]), int(place[2]), 'TOML') if place else ''}") from None


def _rules(name: str, values: dict[str, Any]) -> Rules:
    for required in ("level", "owner"):
        if required not in values:
            raise _Fault(f"[domains.{name}] has no {required}, and neither has [defaults]")
    return Rules(**values)


def _table(where: str, given: Any, known: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise _Fault(f"{where} is not a table")
    table: dict[str, Any] = {}
    for written, value in given.items():
        key = written.strip().casefold()
        if (
            key in table
            and all(isinstance(each, dict) for each in (value, table[key]))
            and not value.keys() & table[key]
        ):
            value = table[key] | value
        elif key in table:
            raise _Fault(f"{where} has {written!r} twice, in different letter case")
        if known is not None and key not in known:
            close = difflib.get_close_matches(key, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"its keys are {', '.join(known)}"
            raise _Fault(f"{where} has the unknown key {written!r} ({hint})")
        table[key] = value
    return table


def _values(where: str, given: Any, readers: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
    values = {}
    for key, value in _table(where, given, readers).items():
        try:
            values[key] = readers[key](value)
        except _Fault as fault:
            raise _Fault(f"{key} in {where} must be {fault}") from None
        except RollbackError as error:
            raise _Fault(f"{key} in {where}: {error.message} {error.fix.rstrip('.')}") from None
    return values


def _name(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise _Fault("a name in quotes")
    return value.strip()


def _matching(pattern: re.Pattern[str], what: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if not isinstance(value, str) or not pattern.fullmatch(value.strip()):
            raise _Fault(what)
        return value.strip()

    return read


def _several(read: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda value: tuple(dict.fromkeys(map(read, value if isinstance(value, list) else [value])))


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise _Fault("true or false, without quotes")
    return value


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value <= 1_000_000:
        raise _Fault("a whole number, 0 or more, without quotes")
    return value


def _minutes(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value <= LONGEST_WAIT_MINUTES:
        raise _Fault(f"a number above 0, and at most {LONGEST_WAIT_MINUTES:,}, without quotes")
    return float(value)


_RULES: dict[str, Callable[[Any], Any]] = {
    "level": Level.of,
    "owner": _name,
    "approvers": _several(_name),
    "escalate_to": _several(_name),
    "answer_minutes": _minutes,
    "bar_requester": _flag,
    "needs_person": _several(lambda value: Consequence.of(value).value),
    "trip_after": _count,
    "earn_after": _count,
}
_PERSON: dict[str, Callable[[Any], Any]] = {
    "email": _several(_matching(_ADDRESS, "an e-mail address, or a list of them")),
    "slack_webhook_conn_id": _matching(_CONN_ID, "the id of an Airflow connection, and never its URL"),
    "airflow_id": lambda value: str(value) if type(value) is int else _name(value),
}
