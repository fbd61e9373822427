"""Filling a ledger, and reaching behind its back."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg

from airflow_rollback_provider.core.events import Draft, Event
from airflow_rollback_provider.ledger import Ledger


def draft(saga_id: str = "saga", action: str = "saga.begun", **fields: Any) -> Draft:
    return Draft(saga_id=saga_id, action=action, **{"actor": "dana", "tool": "test", "tenant": "default", **fields})


def fill(ledger: Ledger, count: int) -> list[Event]:
    return [ledger.append(draft(arguments={"n": n})) for n in range(count)]


@contextmanager
def raw_connection(url: str) -> Iterator[Any]:
    """The driver's own connection to a ledger's database, in autocommit."""
    if url.startswith("sqlite"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
    else:
        connection = psycopg.connect(url, autocommit=True)
    with closing(connection):
        yield connection


def raw_sql(url: str, *statements: str) -> list[tuple[Any, ...]]:
    """Returns the rows of the last statement."""
    with raw_connection(url) as connection:
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []
