"""Keeps credentials in users' statements and parameters out of the ledger."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from airflow_rollback_provider import sql
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan

_SECRET_NAME = re.compile(r"passw(or)?d|secret|token|api_?key|private_key|credential", re.I)
_IN_A_COMMAND = re.compile(
    r"""(\b(?:bearer|authorization:\s*(?:basic|token)?)\s+(?!bearer\b)|(?<!\S)(?:-u|--user)[ =]['"]?[^\s:]{1,200}:"""
    r"""|(?<!\S)--?[\w-]{0,40}(?:pass|secret|token|key)[\w-]{0,40}[ =]|(?:pass|password|secret|token|key)=)"""
    r"""(?:'[^']*'|"[^"]*"|[^\s'"]+)""",
    re.I,
)
_MASK = "***"
LARGEST_VALUES = 1 << 20


class Secrets:
    """Those of one change, given as plain data: parameters named like a secret, and whatever `hide` knows."""

    def __init__(self, change: Any, hide: Callable[[str], str]) -> None:
        self._hide = hide
        values = {value for value in _secret_values(change) if value}
        self._values = sorted(values | {value.replace("'", "''") for value in values}, key=len, reverse=True)

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, _MASK)
        return self._hide(sql.mask(text))

    def data(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            return {name: _MASK if _SECRET_NAME.search(name) else self.data(value) for name, value in data.items()}
        if isinstance(data, list):
            return [self.data(item) for item in data]
        return self.text(data) if isinstance(data, str) else data

    def plan(self, plan: UndoPlan) -> UndoPlan:
        if self._in_definitions(plan):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                "A definition that the undo would restore seems to hold a credential, which the ledger must not.",
                "Take the credential out of it first, or accept the statement by name to run it with no undo.",
            )
        return replace(plan, tables=tuple(map(self._table, plan.tables)))

    def outcome(self, outcome: UndoOutcome) -> UndoOutcome:
        """An undo is never refused for this. Its own undo keeps the saved rows, and loses its statements."""
        redo = outcome.redo
        if redo is None or redo.schema is None or not self._in_definitions(redo):
            return outcome
        inverse = replace(redo.schema.inverse, prepare=(), finish=(), shifts=())
        note = "What it dropped seems to hold a credential, so it is not recorded and cannot be reapplied."
        redo = replace(redo, schema=replace(redo.schema, inverse=inverse))
        return replace(outcome, redo=redo, notes=(*outcome.notes, note))

    def _in_definitions(self, plan: UndoPlan) -> bool:
        schema = plan.schema
        texts = (*schema.inverse.prepare, *schema.inverse.finish, *schema.given) if schema else ()
        shapes = [dump(shift.before) for shift in schema.inverse.shifts] if schema else []
        return any(self.text(text) != text for text in (*texts, *_texts(shapes)))

    def _table(self, table: TablePlan) -> TablePlan:
        """A masked condition would pick other rows, so the slice is recorded as the whole table."""
        if table.where is None or self.text(table.where) == table.where:
            return table
        return replace(table, where=None, census=0, census_where=None)


def mask_command(text: str) -> str:
    """The usual ways to give a credential on a command line."""
    return _IN_A_COMMAND.sub(rf"\g<1>{_MASK}", text)


def _secret_values(data: Any) -> Iterator[str]:
    for name, value in data.items() if isinstance(data, Mapping) else enumerate(data if isinstance(data, list) else ()):
        if isinstance(value, str) and _SECRET_NAME.search(str(name)):
            yield value
        else:
            yield from _secret_values(value)


def why_unrecordable(value: Any, hide: Callable[[str], str]) -> str | None:
    """Of what a user's function returned or is to be given, which is of no use once masked."""
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        return "is not JSON data"
    if len(text) > LARGEST_VALUES:
        return f"is larger than {LARGEST_VALUES:,} characters"
    if _has_odd_keys(value):
        return "has keys that are not text, which JSON would not give back"
    secret = any(_secret_values(value)) or any(hide(sql.mask(each)) != each for each in _texts(value))
    return "seems to hold a secret" if secret else None


def _has_odd_keys(value: Any) -> bool:
    if isinstance(value, dict):
        return any(not isinstance(key, str) or _has_odd_keys(item) for key, item in value.items())
    return isinstance(value, list | tuple) and any(map(_has_odd_keys, value))


def _texts(value: Any) -> list[str]:
    items = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [value] if isinstance(value, str) else [text for item in items for text in _texts(item)]
